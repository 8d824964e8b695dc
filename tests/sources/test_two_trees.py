"""`diff` builds each tree from its own files, with the variants that the project gives to either."""

import shlex
import shutil

import pytest

from gpuval.spirv.tools.sources import load_shader
from tests.sources.samples import ADD_THREE, GLSL, HLSL, INCLUDING, TRIPLE, array_of

VARIANTS = 'variants = [{ shaders = "shaders/a.comp", defines = { FAST = [false, true] } }]'


def with_fast(tone):
    return INCLUDING.replace('#include "tone.glsl"', f"#ifdef FAST\n{tone}#else\n#define tone abs\n#endif")


def repeated(gpuval, result):
    return list(gpuval(*shlex.split(result["command"])[1:]).verdicts.values())


@pytest.mark.parametrize(
    ("old", "new", "library", "flags"),
    [
        ("base/shaders", "shaders", "shaders/lib", []),
        ("shaders", "base/shaders", "include", []),
        ("base/shaders", "shaders", "include", ["--no-project", "-I", "include"]),
    ],
)
@pytest.mark.slow
def test_each_tree_has_its_own_includes(old, new, library, flags, gpuval, write):
    write("gpuval.toml", f'includes = "{library}"\nexclude = "base"')
    for root, tone in (("base", TRIPLE), (".", ADD_THREE)):
        write(f"{root}/shaders/a.comp", INCLUDING)
        write(f"{root}/{library}/tone.glsl", tone)
    done = gpuval("diff", old, new, *flags)
    assert done.verdicts == {"a.comp": "differs"} and repeated(gpuval, done.results["a.comp"]) == ["differs"]


def test_an_include_that_serves_both_trees_is_a_doubt_only_if_they_may_disagree(gpuval, write):
    write("lib/tone.glsl", TRIPLE)
    for tree in ("old", "new"):
        write(f"{tree}/a.comp", INCLUDING)
    assert not gpuval("diff", "old", "new", "-I", "lib").results["a.comp"]["doubts"]
    write("new/lib/tone.glsl", ADD_THREE)
    assert "as there is no old/lib/tone.glsl" in gpuval("diff", "old", "new", "-I", "new/lib").said
    write("old/lib/tone.glsl", TRIPLE)
    done = gpuval("diff", "old", "new", "-I", "lib", "--strict")
    assert done.code == 1 and "old/lib/tone.glsl and new/lib/tone.glsl, which differ" in done.said


@pytest.mark.slow
def test_both_trees_have_the_variants(gpuval, write):
    write("gpuval.toml", VARIANTS)
    write("base/shaders/a.comp", with_fast(TRIPLE))
    write("shaders/a.comp", with_fast(ADD_THREE))
    for trees in (("base/shaders", "shaders"), ("shaders", "base/shaders")):
        done = gpuval("diff", *trees)
        assert (done.verdicts, done.not_checked) == ({"a.comp": "same", "a.comp@FAST": "differs"}, {})
    assert repeated(gpuval, done.results["a.comp@FAST"]) == ["differs"]
    write("base/gpuval.toml", VARIANTS + '\ndefines = "OLD"')
    assert list(gpuval("diff", "base/shaders", "shaders").not_checked) == ["base/gpuval.toml"]
    shutil.copytree("shaders", "copy/shaders")
    assert "shaders/a.comp" in gpuval("diff", "base/shaders", "copy/shaders").not_checked


def test_two_checkouts_are_built_by_their_own_project_file(gpuval, write):
    for tree, tone in (("old", TRIPLE), ("new", ADD_THREE)):
        write(f"{tree}/gpuval.toml", VARIANTS)
        write(f"{tree}/shaders/a.comp", with_fast(tone))
    done = gpuval("diff", "old", "new")
    assert not done.not_checked and repeated(gpuval, done.results["shaders/a.comp@FAST"]) == ["differs"]


def test_arrays_of_one_name_are_paired_by_their_namespaces(gpuval, write):
    right, wrong = (load_shader(write("a.comp", text)) for text in (GLSL, GLSL.replace(" / ", " * ")))
    for file, modules in (("old.h", {"a": right, "b": right}), ("new.h", {"added": wrong, "a": right, "b": wrong})):
        write(file, "".join(f"namespace {name} {{ {array_of('code', each)} }}" for name, each in modules.items()))
    done = gpuval("diff", "old.h", "new.h")
    assert done.verdicts == {"old.h@a.code": "unchanged", "old.h@b.code": "differs"}
    assert list(done.not_checked) == ["new.h@added.code"]
    assert repeated(gpuval, done.results["old.h@b.code"]) == ["differs"]
    assert gpuval("diff", "old.h@a.code", "new.h@a.code").verdicts == {"old.h@a.code": "unchanged"}
    assert repeated(gpuval, gpuval("diff", "a.comp", "new.h@b.code").results["a.comp"]) == ["unchanged"]
    assert "another variant" in gpuval("diff", "old.h@a.code", "new.h@b.code").said


def test_an_entry_point_that_only_the_rewrite_has_is_reported(gpuval, write):
    write("old/a.hlsl", HLSL)
    write("new/a.hlsl", HLSL + "[numthreads(1, 1, 1)] void Added() { v[0] = 1; }")
    assert gpuval("diff", "old", "new").not_checked.keys() == {"a.hlsl@Added"}
