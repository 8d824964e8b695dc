"""A vertex and a fragment shader that change together are judged by the picture that they draw."""

import pytest

from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import sides

VERTEX = """#version 450
layout(location = 0) in vec4 position;
layout(location = 1) in vec2 uv;
layout(binding = 0) uniform U {{ mat4 mvp; }};
{}
void main() {{
    gl_Position = mvp * position;
    {}
}}
"""
FRAGMENT = """#version 450
layout(location = 0) out vec4 colour;
{}
void main() {{
    {}
}}
"""
PACKED = (
    (
        "layout(location = 0) out <<vec2 a; layout(location = 1) out float b;|vec3 p;>>",
        "<<a = uv; b = uv.x * uv.y;|p = vec3(uv, uv.x * uv.y);>>",
    ),
    ("layout(location = 0) in <<vec2 a; layout(location = 1) in float b;|vec3 p;>>", "colour = vec4(<<a, b|p>>, 1.0);"),
)
NO_PERSPECTIVE = (
    ("layout(location = 0) <<noperspective|>> out vec2 at;", "at = uv<<| * gl_Position.w>>;"),
    ("layout(location = 0) <<noperspective|>> in vec2 at;", "colour = vec4(at<<| * gl_FragCoord.w>>, 0.0, 1.0);"),
)
REMOVED = (
    ("layout(location = 0) out vec2 at; <<layout(location = 1) out float spare;|>>", "at = uv; <<spare = 1.0;|>>"),
    ("layout(location = 0) in vec2 at;", "colour = vec4(at, 0.0, 1.0);"),
)
CLIPPED = (
    (
        "layout(location = 0) flat out vec2 at; <<|layout(location = 1) out float d;>>",
        "at = uv; <<gl_ClipDistance[0]|d>> = uv.x - 0.25;",
    ),
    (
        "layout(location = 0) flat in vec2 at; <<|layout(location = 1) in float d;>>",
        "<<|if (d < 0.0) discard;>> colour = vec4(at, 0.0, 1.0);",
    ),
)
SWAPPED = (
    ("layout(location = 0) flat out vec2 at;", "at = <<uv|uv.yx>>;"),
    ("layout(location = 0) flat in vec2 at;", "colour = vec4(<<at|at.yx>>, 0.0, 1.0);"),
)
CASE = 'shader = "a/s.frag"\nvertex = "a/s.vert"\nrewrite = "b/s.frag"\nvertex_rewrite = "b/s.vert"\n'


def write(folder, program, fault=("", "")):
    for template, parts, stage in zip((VERTEX, FRAGMENT), program, ("vert", "frag"), strict=True):
        original, rewrite = (each.text for each in sides(GlslSource(template.format(*parts), stage, "")))
        for tree, text in (("a", original), ("b", rewrite.replace(*fault))):
            (folder / tree).mkdir(exist_ok=True)
            (folder / tree / f"s.{stage}").write_text(text)
    (folder / "pair.toml").write_text(CASE)


def check(cli, *flags):
    return cli("check", "pair.toml", *flags, report=True).results["pair.toml"]


@pytest.mark.parametrize(
    ("program", "fault"),
    [
        (PACKED, ("vec3(uv, uv.x * uv.y)", "vec3(uv.x * uv.y, uv)")),
        pytest.param(NO_PERSPECTIVE, (" * gl_Position.w", ""), marks=pytest.mark.slow),
        pytest.param(NO_PERSPECTIVE, (" * gl_FragCoord.w", ""), marks=pytest.mark.slow),
        pytest.param(PACKED, ("mvp * position", "mvp * position * vec4(1, 1, 0.9999, 1)"), marks=pytest.mark.slow),
        pytest.param(REMOVED, ("at = uv;", "at = uv.xx;"), marks=pytest.mark.slow),
        pytest.param(CLIPPED, ("d < 0.0", "d < 0.25"), marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_pair_is_same_and_a_fault_in_either_stage_shows(program, fault, tmp_path, cli):
    write(tmp_path, program)
    result = check(cli, "--tolerance", "vulkan")
    assert result["verdict"] == "same", result["reason"]
    write(tmp_path, program, fault)
    result = check(cli, "--tolerance", "vulkan")
    assert result["verdict"] == "differs", result["reason"]
    assert "as found on" in cli("replay", result["witness"]["bundle"]).stdout


def test_rewrites_that_do_not_fit_each_other_are_a_finding(tmp_path, cli):
    write(tmp_path, PACKED, ("location = 0) out vec3", "location = 2) out vec3"))
    assert "the input p at location 0 was fed by the vertex shader and is now read, but not" in check(cli)["reason"]


def test_stages_that_expect_two_things_in_the_same_bytes_are_a_finding(tmp_path, cli):
    fragment = "layout(binding = 0) uniform U { <<mat4 mvp;|>> vec4 tint; };", "colour = tint;"
    write(tmp_path, (("", ""), fragment))
    assert "U.tint was apart from U.mvp and is now with it at byte 0" in check(cli, "--remap")["reason"]


@pytest.mark.slow
def test_stages_whose_varyings_look_as_before_are_one_program_only_if_the_case_says_so(tmp_path, cli):
    write(tmp_path, SWAPPED)
    assert check(cli)["verdict"] == "differs"
    (tmp_path / "pair.toml").write_text(CASE + "linked = true\n")
    assert check(cli)["verdict"] == "same"


@pytest.mark.slow
def test_a_project_names_the_pair_for_two_trees(tmp_path, cli):
    write(tmp_path, PACKED)
    (tmp_path / "pair.toml").unlink()
    assert cli("diff", "a", "b").returncode == 1
    (tmp_path / "a" / "gpuval.toml").write_text('[[programs]]\nvertex = "s.vert"\nfragment = "s.frag"\n')
    results = cli("diff", "a", "b", "--project", "a/gpuval.toml", report=True).results
    assert {name: result["verdict"] for name, result in results.items()} == {"s.frag": "same", "s.vert": "same"}
