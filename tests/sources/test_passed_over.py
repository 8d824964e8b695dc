"""Nothing that looks like a shader or a case is passed over in silence."""

from pathlib import Path

from gpuval.checking.loaders.search import find_inputs
from gpuval.spirv.tools.sources import load_shader
from tests.sources.samples import FILES, GLSL, HLSL


def test_what_is_no_input_is_counted_with_its_reason(write):
    binary = load_shader(FILES / "version.spvasm")
    files = {"a.slang": "", "b.fs": GLSL, "c.bin": binary, "d.comp": GLSL, "d.comp.spv": binary, ".old/e.comp": GLSL}
    files |= {"f.glsl": "float f() { return 1.0; }", "notes.md": f"Use\n```\n{GLSL}```", "g.fs": "let x = 1"}
    files |= {"other.toml": "[inputs]\ncpu = true", "known-failures.toml": '[[failure]]\nshader = "a.comp"'}
    for name, content in files.items():
        write(f"in/{name}", content)
    write("elsewhere/h.comp", GLSL)
    Path("in/link").symlink_to("../elsewhere")
    Path("in/loop").symlink_to(".")
    found = find_inputs(["in"])
    assert [source.name for source in found.inputs] == ["d.comp.spv"]
    assert {each.name: each.reason for each in found.not_checked} == {
        **dict.fromkeys(("a.slang", "b.fs", "c.bin"), "with an unknown ending"),
        "d.comp": "with a build beside it, which is checked instead",
        ".old/e.comp": "in a hidden folder",
        "f.glsl": "with no entry point",
        "link": "linking to a folder elsewhere",
    }


def test_a_folder_that_was_green_stays_so_without_strict(gpuval, write):
    write("in/old.comp", GLSL)
    write("in/gone.comp", GLSL)
    assert gpuval("bless", "in").code == 0
    Path("in/gone.comp").unlink()
    write("in/unblessed.hlsl", HLSL)
    write("in/broken.comp.glsl", GLSL.replace("v[i] =", "w[i] ="))
    write("in/slip.toml", (FILES / "misspelt-key.toml").read_text())
    line = "check", "in", "--goldens", "goldens", "-p", "none"
    done = gpuval(*line)
    assert (done.code, done.verdicts) == (0, {"old.comp": "same"})
    assert done.not_checked.keys() == {"unblessed.hlsl", "broken.comp.glsl", "slip.toml", "goldens/in/gone.comp"}
    assert "Passed over 4 files" in done.said and "'shader_file'; the nearest is 'shader'" in done.said
    strict = gpuval(*line, "--strict")
    assert (strict.code, list(strict.verdicts.values()).count("error")) == (2, 3)
    assert gpuval("check", "in/broken.comp.glsl").verdicts == {"in/broken.comp.glsl": "error"}
    assert gpuval("bless", "in").code == 0
    write("in/unblessed.hlsl", HLSL.replace("v[id.x] =", "w[id.x] ="))
    assert gpuval(*line).verdicts["unblessed.hlsl"] == "error"


def test_a_build_of_other_text_than_its_source_leaves_a_doubt(check, write):
    write("in/a.comp.spv", load_shader(write("in/a.comp", GLSL)))
    write("in/a.comp", "\ufeff" + GLSL.replace("\n", "\r\n"))
    assert check("in").verdict == "same"
    write("in/a.comp", GLSL.replace(" / ", " * "))
    result = check("in")
    assert result.in_doubt and "a.comp.spv was built from other text" in result.reason
