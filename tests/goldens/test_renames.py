"""A renamed shader finds its golden."""

from pathlib import Path

from gpuval.goldens import store

RATIO, NONE = "exact-zero.comp", ("none",)


def rename(old, new):
    Path("shaders", new).parent.mkdir(exist_ok=True)
    Path("shaders", old).rename(Path("shaders", new))


def test_it_is_held_to_its_golden_and_bless_moves_that(project, lavapipe, swiftshader):
    project.hold_exactly()
    assert project.bless("denormal-zero.comp", lavapipe, swiftshader) == ["recorded", "override"]
    rename("denormal-zero.comp", "math/tiny.comp")
    before = project.files()
    result = project.check("math/tiny.comp", swiftshader, passes=NONE)
    assert result.verdict == "same" and "denormal-zero.comp" in result.notes[0]
    assert project.files() == before

    assert project.bless("math/tiny.comp") == ["recorded"]
    assert {path.parent for path in project.files()} == {Path("goldens/shaders/math/tiny.comp")}
    assert len(store.load(Path("goldens/shaders/math/tiny.comp/golden.json")).records) == 2
    assert project.bless("math/tiny.comp") == ["kept"]


def test_a_new_comment_is_followed_but_not_new_code_or_a_copy(project):
    project.bless(RATIO)
    project.write("copy.comp", Path("shaders", RATIO).read_text() + "// ratios\n")
    assert project.check("copy.comp", passes=NONE).verdict == "error"
    Path("shaders", RATIO).unlink()
    assert project.check("copy.comp", passes=NONE).verdict == "same"
    project.edit("copy.comp", " / ", " * ")
    assert project.check("copy.comp", passes=NONE).verdict == "error"


def test_cases_of_one_shader_each_find_their_own(project):
    for name, value in (("a", 2), ("b", 4)):
        project.write(f"{name}.toml", f'shader = "{RATIO}"\ninputs.pairs = [[1, {value}]]')
        project.bless(f"{name}.toml")
    rename("a.toml", "z.toml")
    rename("b.toml", "y.toml")
    for new, old in (("z", "a"), ("y", "b")):
        result = project.check(f"{new}.toml", goldens=None)
        assert result.verdict == "same" and f"{old}.toml" in result.notes[0]
    assert project.check(RATIO, passes=NONE).verdict == "error"
