"""Vertex shaders by themselves, beside a fragment shader, and on a device that cannot store from them."""

import pytest
from msgspec.structs import replace

import gpuval
from gpuval.base.errors import UnsupportedError
from gpuval.findings.bundle import save
from gpuval.pool.devices import DevicePool
from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import binary, compile_all, diff, pool_for, replay, sides, vertex
from tests.check.test_reproducer import first_expect_of_rewrite, first_miss, member

MANY = "layout(location = 1) out vec4 many[14];"
FILL = "for (int k = 0; k < 14; k++) many[k] = position * float(k);"
# The pair, and what its witness names.
WRONG = {
    "position": (vertex("gl_Position.z = <<gl_Position.z|gl_Position.z * 0.5>>;"), "gl_Position"),
    "a vertex that is clipped away": (vertex("if (gl_Position.w < 0.0) shade.x = <<1.0|2.0>>;"), "shade"),
    "point size": (vertex("gl_PointSize = <<p.gain|max(p.gain, 1.0)>>;"), "gl_PointSize"),
    "clip distance": (vertex("gl_ClipDistance[0] = 1.0; gl_ClipDistance[1] = position.<<x|y>>;"), "gl_ClipDistance"),
    "an output that is no longer written": (
        vertex("<<gl_PointSize = 1.0;|if (p.mode != 9u) gl_PointSize = 1.0;>>"),
        "gl_PointSize",
    ),
    "the last of many varyings": (vertex(f"{FILL} many[13].w += <<0.0|1.0>>;", MANY), "many"),
    "a member of a block": (
        vertex("o.a = 1; o.b = position.<<xy|yx>>;", "layout(location = 1) out O { flat int a; vec2 b; } o;"),
        "o.b",
    ),
    "a signed attribute": (
        vertex("shade.x = float(<<joint.w|uint(joint.w)>>);", "layout(location = 1) in ivec4 joint;"),
        "shade",
    ),
    "a matrix attribute": (
        vertex("shade = <<model|transpose(model)>> * position;", "layout(location = 1) in mat4 model;"),
        "shade",
    ),
    "an attribute in a component": (
        vertex(
            "shade.x = <<a|b>>; shade.y = a + b;",
            "layout(location = 1) in float a; layout(location = 1, component = 2) in float b;",
        ),
        "shade",
    ),
    "a vertex index of 16 bits": (vertex("shade.x = float(gl_VertexIndex<<| & 0xffff>>);"), "shade"),
    "the instance": (vertex("shade.x = float(<<gl_InstanceIndex|0>>);"), "shade"),
    "the first vertex, in the low bits": (
        vertex("shade.x = float(gl_VertexIndex <<-|+>> gl_BaseVertex & 3);"),
        "shade",
    ),
    "the first instance": (
        vertex("shade.x = float(<<gl_InstanceIndex - gl_BaseInstance|gl_InstanceIndex>>);"),
        "shade",
    ),
    "the view": (vertex("shade.x = float(<<gl_ViewIndex|0>>);", "", "EXT_multiview"), "shade"),
    "a rare mode": (vertex("if (p.mode == 7331u) shade *= <<2.0|3.0>>;"), "shade"),
    "a store": (vertex("seen[gl_VertexIndex] = <<1|2>>;", "layout(binding = 1) buffer Seen { int seen[]; };"), "seen"),
}
RIGHT = {
    "a sum for a product": vertex("shade = <<position * 2.0|position + position>>;"),
    "many varyings": vertex(f"{FILL} many[13] = <<position * 2.0|position + position>>;", MANY),
    "varyings grouped another way": vertex(
        "<<ab = position.xy;|a = position.x; b = position.y;>>",
        "layout(location = 1) out <<vec2 ab|float a; layout(location = 1, component = 1) out float b>>;",
    ),
    "an output that was undefined": vertex(
        "if (p.mode == 1u) extra = 1.0; <<|else extra = 0.0;>>", "layout(location = 1) out float extra;"
    ),
    "a table of three corners": vertex("shade.x = float[](1.0, 2.0, 4.0)[gl_VertexIndex] <<* 2.0|/ 0.5>>;"),
}
TINT = """#version 450
layout(location = 0) in vec4 shade;
layout(location = 0) out vec4 color;
void main() { color = shade; }"""
COVER = """#version 450
layout(location = 0) out vec4 shade;
void main() {
    gl_Position = vec4(vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) * 4.0 - 1.0, 0.0, 1.0);
    shade = vec4(float(gl_VertexIndex + 1) / 8.0);
}
"""
SWAPS_DIVISION = "tests/data/faults/swaps_division.py"


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*(source for source, _ in WRONG.values()), *RIGHT.values()])


@pytest.fixture(scope="module")
def validating(device, layer):
    with pool_for(device, validate=True) as pool:
        yield pool


@pytest.mark.table
@pytest.mark.parametrize("name", WRONG)
@pytest.mark.sampled
def test_a_wrong_output_is_found_and_named(name, validating, device):
    source, output = WRONG[name]
    result = diff(source, validating)
    if device.pinned or result.verdict != "unsupported":
        assert result.verdict == "differs", result.reason
        assert result.witness.element.startswith(output)


@pytest.mark.table
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_rewrite_leaves_no_doubt(name, validating):
    result = diff(RIGHT[name], validating)
    assert (result.verdict, result.doubts) == ("same", ()), result.reason


def test_code_that_never_ran_is_not_the_same(pool):
    assert diff(vertex("if (p.gain * p.gain + 1.0 < p.gain) shade.x = <<1.0|2.0>>;"), pool).verdict == "unexercised"


@pytest.mark.parametrize("name", ["position", "the last of many varyings", "a matrix attribute"])
@pytest.mark.slow
def test_the_bundle_replays_and_its_reproducer_fails_at_the_rewrite(name, pool, tmp_path):
    found = diff(WRONG[name][0], pool)
    (again,) = replay(save(found.bundle, "found", tmp_path), pool)
    assert (again.verdict, again.witness.element) == ("differs", found.witness.element)
    script = member(found, "reproducer.amber")
    assert first_miss(script, pool, tmp_path) >= first_expect_of_rewrite(script)


def test_a_device_that_cannot_store_from_the_vertex_stage(lavapipe):
    class WithoutStores(DevicePool):
        """The real driver, which refuses that feature when it goes by the phone's name."""

        def open(self, device, backend, robust):
            worker = super().open(lavapipe, backend)
            run_all = worker.run_all

            def refusing(jobs):
                if device.name == "phone" and any("vertexPipelineStoresAndAtomics" in job.features for job in jobs):
                    raise UnsupportedError("phone lacks vertexPipelineStoresAndAtomics")
                return run_all(jobs)

            worker.run_all = refusing
            return worker

    with pool_for(replace(lavapipe, name="phone", model="phone"), kind=WithoutStores) as pool:
        wrong, right = diff(WRONG["a rare mode"][0], pool), diff(RIGHT["a sum for a product"], pool)
    assert (wrong.verdict, right.verdict, right.doubts) == ("differs", "same", ())
    assert any("looked for on" in note for note in right.notes)


def test_run_gives_each_output_for_each_vertex(lavapipe):
    position = [[1, 2, 3, 4], [5, 6, 7, -8]]
    module = binary(vertex("shade = position * p.gain;"))
    got = gpuval.run(module, inputs={"position": position, "p.gain": 2, "p.mvp": 0}, vertices=2, device=lavapipe)
    assert got["shade"].tolist() == [[2, 4, 6, 8], [10, 12, 14, -16]]
    assert not got["gl_Position"].any()


def test_passes_rewrite_the_vertex_shader_of_a_case_and_of_a_script(cli, tmp_path, lavapipe, pytestconfig):
    (tmp_path / "cover.vert").write_text(COVER)
    (tmp_path / "tint.frag").write_text(TINT)
    (tmp_path / "pair.toml").write_text('shader = "tint.frag"\nvertex = "cover.vert"\n')
    (tmp_path / "pair.amber").write_text(
        f"#!amber\nSHADER vertex cover GLSL\n{COVER}END\nSHADER fragment tint GLSL\n{TINT}\nEND\n"
        "BUFFER frame FORMAT B8G8R8A8_UNORM\nBUFFER unused DATA_TYPE vec2<float> SIZE 3 FILL 0\n"
        "PIPELINE graphics draw\nATTACH cover\nATTACH tint\nVERTEX_DATA unused LOCATION 0\n"
        "BIND BUFFER frame AS color LOCATION 0\nFRAMEBUFFER_SIZE 4 4\nEND\n"
        "RUN draw DRAW_ARRAY AS TRIANGLE_LIST START_IDX 0 COUNT 3\n"
    )
    for spec, verdict in ((pytestconfig.rootpath / SWAPS_DIVISION, "differs"), ("canonicalize-ids", "same")):
        results = cli("check", "pair.toml", "pair.amber", "-p", spec, "-d", lavapipe.index, report=True).results
        assert [(each["verdict"], each["doubts"]) for each in results.values()] == [(verdict, [])] * 2


def test_a_changed_module_of_a_stage_that_cannot_run_is_named(cli, tmp_path):
    text = "#version 450\nlayout(points) in;\nlayout(points, max_vertices = 1) out;\n"
    text += "void main() { gl_Position = vec4(<<1|2>>); EmitVertex(); }"
    for folder, source in zip(("old", "new"), sides(GlslSource(text, "geom", "vulkan1.1")), strict=True):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "grow.geom").write_text(source.text)
    done = cli("diff", "old", "new", "--strict", report=True)
    result = done.results["grow.geom"]
    assert (done.returncode > 0, result["verdict"], "geometry" in result["reason"]) == (True, "unsupported", True)
