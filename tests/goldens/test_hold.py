import json
import pickle
import shutil
from pathlib import Path

import pytest

from gpuval.commands.tasks import perform
from gpuval.compare.arrays import Tolerance
from gpuval.harness.inputs.search import Search
from tests.check.pairs import replay
from tests.support import ROOT, check_tasks, diff_tasks

RATIO, NONE, EXACT = "exact-zero.comp", ("unify-const",), ("eliminate-float-equals-zero:epsilon=0",)
EPSILON = ("eliminate-float-equals-zero",)
COMPUTE = "#version 450\nlayout(local_size_x = 64) in;\nlayout(binding = 0) buffer B { float v[]; };\n"


@pytest.mark.table
def test_the_shipped_goldens_hold_on_every_device(project, device):
    shutil.copytree(ROOT / "goldens", "goldens")
    assert {len(json.loads(path.read_text())["records"]) for path in Path("goldens").rglob("golden.json")} == {1}
    pool = project.pool([device], passes=NONE, tolerance=Tolerance(vulkan=True))
    results = [r for task in check_tasks(["shaders"]) for r in perform(task, pool)]
    verdicts = {result.name: result.verdict for result in results}
    # All that this one writes is left to rounding, so a device that differs on it has not been compared.
    assert verdicts.pop("fma-residue.comp") in ("same", "unstable")
    assert set(verdicts.values()) == {"same"}, verdicts
    assert {"cutout.toml", "sin-pow.comp", "highlight.frag"} < verdicts.keys()


def test_the_example_cases_pass(project, device):
    shutil.copytree(ROOT / "goldens", "goldens")
    verdicts = [project.check(f"{name}.toml", device, goldens=None).verdict for name in ("cutout", "exact-zero")]
    assert verdicts == ["same", "same"]


def test_an_expectation_that_only_the_rewrite_meets_is_fixed(project, device):
    head = 'shader = "fma-residue.comp"\npasses = ["eliminate-float-equals-zero"]\ngolden = false\n'
    tables = "[inputs]\nfactors = { random = [0.0, 1.0] }\n[sizes]\nfactors = 64\n[expect]\nexact = 1\n"
    project.write("fma-residue.toml", head + tables)
    verdicts = [project.check("fma-residue.toml", device, **how).verdict for how in ({"passes": NONE}, {})]
    fusing, unfused = ["differs", "fixed"], ["same", "same"]
    assert verdicts == (fusing if device.pinned else unfused) or (verdicts == fusing and not device.software)


def test_a_golden_that_is_met_gives_same_with_any_seed(project):
    assert project.check(RATIO, goldens=None, passes=NONE).verdict == "unchanged"
    project.bless(RATIO)
    for passes in (NONE, EXACT):
        result = project.check(RATIO, passes=passes, search=Search(seed=9))
        assert (result.verdict, result.runs > 0) == ("same", True)
    assert [site.executed for site in result.sites] == [True]
    assert project.check(RATIO, goldens=None, passes=NONE).verdict == "same"
    assert project.check(RATIO, goldens=None, goldens_ignored=True, passes=NONE).verdict == "unchanged"


def test_the_epsilon_is_intended_but_hides_no_edit(project):
    project.bless(RATIO)
    assert project.check(RATIO, passes=EPSILON).verdict == "intended"
    project.edit(RATIO, "? 0.0 :", "? 1.0 :")
    result = project.check(RATIO, passes=EPSILON)
    assert (result.verdict, result.witness.original, result.witness.expected) == ("differs", "1.0", "0.0")


@pytest.mark.slow
def test_a_miss_has_pictures_and_a_bundle_that_replays(project, tmp_path):
    project.bless("cutout.toml")
    project.edit("cutout.frag", "texel.rgb", "texel.bgr")
    result = project.check("cutout.toml", details=True)
    assert result.witness.element.startswith("color(")
    assert result.pictures[0].expected.width == 64
    (tmp_path / "b.zip").write_bytes(result.bundle)
    (again,) = replay(tmp_path / "b.zip", project.pool())
    assert (again.verdict, again.witness.differing) == ("differs", result.witness.differing)


def test_fixed_where_only_the_rewrite_meets_the_golden(project, swiftshader):
    project.hold_exactly()
    project.bless("fma-residue.comp", swiftshader)
    result = project.check("fma-residue.comp", passes=EPSILON)
    assert (result.verdict, result.witness.original, result.witness.rewrite) == ("fixed", "0", "1")
    assert project.check("fma-residue.comp", passes=EXACT).verdict == "differs"


def test_a_bad_rewrite_is_found_where_the_golden_does_not_look(project):
    project.write("a.comp", COMPUTE + "void main() { uint i = gl_GlobalInvocationID.x; v[i] = v[i] == 7.25 ? 1 : 2; }")
    project.write("b.comp", COMPUTE + "void main() { uint i = gl_GlobalInvocationID.x; v[i] = v[i] == 7.25 ? 3 : 2; }")
    project.write("c.toml", 'shader = "a.comp"\nrewrite = "b.comp"\ngolden = false\nexpect.v = 2')
    result = project.check("c.toml")
    assert (result.verdict, result.witness.rewrite) == ("differs", "3.0")
    project.bless("a.comp")
    (result,) = perform(diff_tasks("shaders/a.comp", "shaders/b.comp")[0], project.pool())
    assert result.verdict == "differs"


def test_a_golden_reaches_code_behind_a_rare_value(project):
    project.write(
        "a.comp",
        COMPUTE + "void main() { uint i = gl_GlobalInvocationID.x;\n"
        "if (v[i] * 3 > 9000.0 && v[i] < 3001.0) v[i] = 1; else v[i] = 2; }",
    )
    project.bless("a.comp")
    project.edit("a.comp", "v[i] = 1", "v[i] = 5")
    assert project.check("a.comp", passes=NONE).witness.original == "5.0"


def test_undefined_elements_are_masked(project, swiftshader):
    project.write(
        "a.comp",
        COMPUTE + "void main() { uint i = gl_GlobalInvocationID.x;\nfloat x; if (i % 2 == 0) x = float(i); v[i] = x; }",
    )
    project.bless("a.comp")
    project.edit("a.comp", "float x;", "float x = 77;")
    assert project.check("a.comp", swiftshader, passes=NONE).verdict == "same"
    project.edit("a.comp", "float(i)", "float(i + 1)")
    assert project.check("a.comp", passes=NONE).witness.differing == 64


def test_same_is_not_said_of_code_that_did_not_run(project):
    project.write("a.comp", COMPUTE + "void main() { uint i = gl_GlobalInvocationID.x; if (i > 9999) v[i] = 1; }")
    project.write("a.toml", 'shader = "a.comp"\ninputs.v = 3\nexpect.v = 3')
    assert project.check("a.toml", goldens=None).verdict == "unexercised"
    assert project.bless("a.comp") == ["failed"]
    assert project.check("a.comp").verdict == "unexercised"
    project.edit("a.comp", "v[i] = 1;", "v[i] = v[i] == 0.0 ? 1 : 2; else v[i] = 4;")
    assert project.check("a.comp").verdict == "error"
    assert project.bless("a.comp") == ["recorded"]
    assert project.check("a.comp").verdict == "unexercised"


def test_a_shader_with_no_defined_input_is_not_blessed(project):
    project.write("a.comp", COMPUTE + "void main() { v[v.length() + gl_GlobalInvocationID.x] = 1; }")
    assert project.bless("a.comp") == ["failed"]
    result = project.check("a.comp")
    assert (result.verdict, result.doubts[0].kind) == ("unstable", "undefined")


def test_a_missing_golden_is_an_error_only_where_asked_for(project):
    assert project.check(RATIO).verdict == "error"
    assert project.check("cutout.toml", goldens=None).verdict == "same"
    assert project.check("cutout.toml").verdict == "error"
    project.edit("cutout.toml", "[inputs]", "golden = true\n[inputs]")
    assert project.check("cutout.toml", goldens=None).verdict == "error"


@pytest.mark.parametrize(
    ("file", "old", "new", "told"),
    [
        ("cutout.frag", "vec3 backdrop;", "vec3 backdrop; int more;", "the input 'look.more' is new"),
        ("cutout.toml", "0.9", "0.8", "the case gives 'look.tint' other values now"),
        ("cutout.toml", "[64, 64]", "[32, 32]", "the case's framebuffer has changed"),
        ("cutout.toml", '"nearest"', '"linear"', "the case's filter has changed"),
    ],
)
def test_a_golden_that_no_longer_fits_says_so(project, file, old, new, told):
    project.bless("cutout.toml")
    project.edit(file, old, new)
    result = project.check("cutout.toml", passes=NONE)
    assert (result.verdict, told in result.reason) == ("error", True)
    assert project.bless("cutout.toml") == ["recorded"]
    assert project.check("cutout.toml", passes=NONE).verdict == "same"


def test_an_edit_that_drops_an_input_or_changes_a_default_is_a_miss(project):
    project.bless("highlight.frag")
    project.edit("highlight.frag", "normalize(normal)", "vec3(1)")
    assert project.check("highlight.frag", passes=NONE).verdict == "differs"
    project.write(
        "a.comp",
        COMPUTE + "layout(constant_id = 0) const float K = 2;\nvoid main() { v[gl_GlobalInvocationID.x] *= K; }",
    )
    project.bless("a.comp")
    project.edit("a.comp", "K = 2", "K = 3")
    assert project.check("a.comp", passes=NONE).verdict == "differs"


def test_a_golden_is_found_however_the_shader_is_named(project, tmp_path, monkeypatch):
    def verdict(typed, goldens):
        (task,) = (task for task in check_tasks([typed]) if task.source.path.name == RATIO)
        return perform(task, project.pool(goldens=Path(goldens), passes=NONE))[0].verdict

    project.bless(RATIO)
    (tmp_path / "link").symlink_to(tmp_path)
    for typed in ("shaders", f"./shaders/../shaders/{RATIO}", str(tmp_path / "shaders"), f"link/shaders/{RATIO}"):
        assert verdict(typed, "goldens") == "same"
    monkeypatch.chdir("shaders")
    assert verdict(RATIO, "../goldens") == "same"


def test_what_is_prepared_needs_no_file(project):
    project.bless("cutout.toml")
    pool = project.pool()
    prepared = pickle.dumps(check_tasks(["shaders/cutout.toml"])[0].prepare(pool.settings))
    shutil.rmtree("shaders")
    shutil.rmtree("goldens")
    assert pickle.loads(prepared).carry_out(pool)[0].verdict == "same"


def test_known_failures(project, swiftshader):
    project.hold_exactly()

    def listed(**more):
        entry = {"shader": "shaders/denormal-*", "device": "swiftshader", "reason": "flushes", **more}
        text = "".join(f"{key} = {value!r}\n" for key, value in entry.items())
        Path("goldens/known-failures.toml").write_text(f"[[failure]]\n{text}")
        return project.check("denormal-zero.comp", swiftshader, passes=NONE)

    project.bless("denormal-zero.comp")
    assert (listed().verdict, listed().known, listed().fails()) == ("differs", "flushes", False)
    for other in ({"device": "adreno"}, {"verdict": "crash"}, {"shader": "shaders/x.comp"}):
        assert listed(**other).fails()
    assert "the nearest is 'failure.reason'" in listed(raeson="x").reason
    listed()
    project.bless("denormal-zero.comp", swiftshader)
    assert "passes now" in listed().notes[-1]
    project.write("denormal-zero.comp", "nonsense")
    assert (listed().verdict, listed().known, listed(verdict="error").known) == ("error", "", "flushes")


def test_a_cure_by_another_tool_is_fixed_though_it_has_no_contract(project, swiftshader):
    project.bless("fma-residue.comp", swiftshader)
    source = Path("shaders/fma-residue.comp").read_text()
    project.write("cured.comp", source.replace("fma(x, y, -(x * y)) == 0.0", "abs(fma(x, y, -(x * y))) < 1e-4"))
    (result,) = perform(diff_tasks("shaders/fma-residue.comp", "shaders/cured.comp")[0], project.pool())
    assert (result.verdict, [doubt.kind for doubt in result.doubts]) == ("fixed", ["unjudged"])


def test_a_cure_does_not_excuse_an_outcome_that_the_golden_never_had(project, swiftshader):
    project.bless("fma-residue.comp", swiftshader)
    source = Path("shaders/fma-residue.comp").read_text().replace("uint(fma(x, y, -(x * y)) == 0.0)", "{}")
    project.write("cured.comp", source.replace("{}", "abs(fma(x, y, -(x * y))) < 1e-4 ? 1u : 9u"))
    (result,) = perform(diff_tasks("shaders/fma-residue.comp", "shaders/cured.comp")[0], project.pool())
    assert (result.verdict, result.witness.rewrite) == ("differs", "9")
