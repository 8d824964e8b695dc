"""Nothing that looks like a shader or a case is passed over in silence."""

from pathlib import Path

import pytest

from gpuval.loaders.search import find_inputs
from gpuval.spirv.tools.programs import run_tool
from gpuval.spirv.tools.sources import load_shader
from tests.sources.samples import ADD_THREE, FILES, GLSL, HLSL, INCLUDING, TRIPLE, array_of


def test_what_is_no_input_is_counted_with_its_reason(write):
    binary = load_shader(FILES / "version.spvasm")
    files = {"a.metal": "", "b.ps": GLSL, "c.bin": binary, "d.comp": GLSL, "d.comp.spv": binary, ".old/e.comp": GLSL}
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
        **dict.fromkeys(("a.metal", "b.ps", "c.bin"), "with an unknown ending"),
        "d.comp": "with a build beside it, which is checked instead",
        ".old/e.comp": "in a hidden folder",
        "f.glsl": "with no entry point",
        "link": "linking to a folder elsewhere",
    }


@pytest.mark.parametrize("content", ["", " \r\n", "\ufeff"])
def test_a_case_that_was_emptied_is_named(write, content):
    write("in/a.comp", GLSL)
    write("in/b.toml", content)
    write("in/pyproject.toml", content)
    (passed,) = find_inputs(["in"]).not_checked
    assert (passed.name, passed.detail) == ("b.toml", "it is empty; if it was a case, restore it")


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


@pytest.mark.parametrize(
    ("library", "built_with", "checked_with"),
    [("in", [], ()), ("lib", ["-Ilib"], ()), ("lib", ["-I{}/lib"], ()), ("lib", ["-Ilib"], (Path("lib"),))],
)
def test_a_build_of_an_older_include_leaves_a_doubt(library, built_with, checked_with, check, write):
    write("in/a.comp", INCLUDING)
    write(f"{library}/tone.glsl", '#include "deep/inner.glsl"\n')
    inner = write(f"{library}/deep/inner.glsl", TRIPLE)
    run_tool("glslc", "-g", *(flag.format(Path.cwd()) for flag in built_with), "in/a.comp", "-o", "in/a.comp.spv")
    assert not check("in", includes=checked_with).doubts
    inner.write_text(ADD_THREE)
    assert f"{inner} now has; build it again" in check("in", includes=checked_with).reason


def test_a_shader_is_seen_behind_a_long_licence_and_in_any_language(write):
    licence, array = (
        "/*" + "Some rights are reserved. " * 2000 + "*/\n",
        array_of("a", load_shader(FILES / "sjis.comp")),
    )
    for name, text in {"a.cxx": array, "b.java": array, "c.shd": GLSL, "d.hlsli": "", "e.java": ""}.items():
        write(f"in/{name}", licence + text)
    found = find_inputs(["in"])
    assert [each.name for each in (*found.inputs, *found.not_checked)] == ["a.cxx", "b.java", "c.shd", "d.hlsli"]


@pytest.mark.parametrize("rest", ["0, 1, 0", "0, 1, 0, 0x20011, 1, 0x3000e, 0, 1", "generator, bound" + ", 0" * 40])
def test_the_header_that_a_builder_starts_from_is_no_module(rest, write):
    write("in/builder.cpp", f"std::vector<uint32_t> words = {{ 0x07230203, 0x00010000, {rest} }};")
    found = find_inputs(["in"])
    assert (found.inputs, found.not_checked) == ([], [])


def test_a_file_with_a_stages_ending_that_is_only_included_is_counted(gpuval, write):
    head, _, body = INCLUDING.partition('#include "tone.glsl"\n')
    write("in/lib/types.comp", TRIPLE)
    write("in/lib/body.comp", body)
    write("in/a.comp", head + '#include "lib/types.comp"\n#include "lib/body.comp"\n')
    done = gpuval("check", "in", "-p", "canonicalize-ids", "--strict")
    assert (done.code, done.verdicts, len(done.not_checked)) == (0, {"a.comp": "same"}, 2)
    write("in/forgot.comp", GLSL.replace("#version 450", ""))
    write("in/slip.comp", GLSL.replace("main", "mian"))
    results = gpuval("check", "in").results
    assert results["slip.comp"]["verdict"] == "error" and "has no #version line" in results["forgot.comp"]["reason"]


def test_another_project_file_is_named(gpuval, write):
    write("gpuval.toml", 'exclude = "vendor"')
    files = {"fx/gpuval.toml": "seed = 1", "py/pyproject.toml": "[tool.gpuval]", "other/pyproject.toml": "[project]"}
    for name, text in {**files, "vendor/gpuval.toml": "", "fx/a.comp": GLSL}.items():
        write(name, text)
    done = gpuval("check")
    assert list(done.not_checked) == ["fx/gpuval.toml", "py/pyproject.toml"] and "--project fx/gpuval.toml" in done.said
    assert not gpuval("check", "fx").not_checked
