"""An edited shader is compared with the module that its golden keeps."""

import json
import lzma
import pickle
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuval.compare.arrays import Tolerance
from gpuval.goldens import store
from tests.support import check_tasks

NONE = ("none",)
MANIFEST = Path("goldens/shaders/a.comp/golden.json")
KERNEL = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { float x[]; };
layout(binding = 1) writeonly buffer Out { float y[]; };
layout(push_constant) uniform Push { int level; };
#include "gain.glsl"
void main() {
    uint i = gl_GlobalInvocationID.x;
    float r = gain(x[i]) + float(level & 1);
    r += 0.25;
    y[i] = x[i] == 0.0 ? 0.0 : r;
}
"""
GAIN = "float gain(float v) {\n    float half_ = v * 0.5;\n    return v * 3.0 - half_;\n}\n"
NARROW = "    if (level == 7331) r = 9.0;\n    y[i] ="  # no stored input has that level


@pytest.fixture
def blessed(project):
    project.write("a.comp", KERNEL)
    project.write("gain.glsl", GAIN)
    assert project.bless("a.comp") == ["recorded"]
    return project


def withhold_module(manifest=MANIFEST):
    document = json.loads(manifest.read_text())
    del document["modules"]
    manifest.write_text(json.dumps(document))


def test_a_narrow_edit_is_red_at_its_present_line_until_it_is_blessed(blessed):
    blessed.edit("a.comp", "    y[i] =", "    // two new\n    // lines\n" + NARROW)
    pool = blessed.pool()  # its passes rewrite the compare with zero
    plan = pickle.dumps(check_tasks(["shaders/a.comp"])[0].prepare(pool.settings))
    shutil.move("goldens", "elsewhere")
    (result,) = pickle.loads(plan).carry_out(pool)
    shutil.move("elsewhere", "goldens")
    witness = result.witness
    assert (result.verdict, result.golden_stale, bool(result.bundle)) == ("differs", True, True)
    assert (witness.original, witness.location, witness.inputs["level"]) == ("9.0", "a.comp:13", "7331")

    (change,) = blessed.review("a.comp")
    assert (change.action, change.witness.original, change.witness.location) == ("changed", "9.0", "a.comp:13")
    result = blessed.check("a.comp")
    assert (result.verdict, result.doubts) == ("same", ())


@pytest.mark.parametrize(
    ("file", "old", "new", "line"),
    [
        ("gain.glsl", "v * 3.0 - half_", "half_ - v * 3.0", "gain.glsl:3"),
        ("a.comp", "    r += 0.25;\n", "", "a.comp:10"),
        ("a.comp", "    r += 0.25;\n", "    r += 0.25;\n    r *= r;\n", "a.comp:11"),
    ],
    ids=["in an include", "a removal", "an insertion"],
)
def test_a_miss_of_stored_values_names_the_edit(blessed, file, old, new, line):
    blessed.edit(file, old, new)
    result = blessed.check("a.comp", passes=NONE)
    assert (result.verdict, Path(result.witness.location).name) == ("differs", line)
    (change,) = blessed.review("a.comp")
    assert (change.action, Path(change.witness.location).name) == ("changed", line)


def test_comments_change_nothing_and_a_harmless_edit_passes(blessed):
    before, runs = store.load(MANIFEST), blessed.check("a.comp", passes=NONE).runs
    blessed.edit("gain.glsl", "float gain", "// The gain.\n\nfloat gain")
    blessed.edit("a.comp", "void main", "/* */\n\nvoid main")
    result = blessed.check("a.comp", passes=NONE)
    assert (result.verdict, result.runs) == ("same", runs)
    assert (blessed.bless("a.comp"), store.load(MANIFEST).blessed) == (["kept"], before.blessed)
    blessed.edit("a.comp", "r += 0.25", "r = 0.25 + r")
    result = blessed.check("a.comp", passes=NONE)
    assert (result.verdict, result.doubts) == ("same", ())
    assert blessed.bless("a.comp") == ["kept"]
    assert store.load(MANIFEST).blessed != before.blessed


def test_an_edit_of_rounding_passes_only_under_a_tolerance(blessed, swiftshader):
    blessed.edit("gain.glsl", "v * 3.0 - half_", "v * 2.5")
    result = blessed.check("a.comp", swiftshader, passes=NONE)
    assert (result.verdict, result.witness.difference != "beyond") == ("differs", True)
    assert not blessed.check("a.comp", passes=NONE, tolerance=Tolerance(vulkan=True)).fails()


def test_a_new_binding_is_red_though_the_stored_values_are_met(blessed):
    blessed.edit("a.comp", "binding = 1", "binding = 2")
    result = blessed.check("a.comp", passes=NONE)
    assert (result.verdict, result.golden_stale) == ("differs", True)
    assert blessed.bless("a.comp") == ["changed"]
    assert blessed.check("a.comp", passes=NONE).verdict == "same"


@pytest.mark.slow
def test_the_bound_of_a_known_failure_hides_no_narrow_edit(blessed):
    Path("goldens/known-failures.toml").write_text('[[failure]]\nshader="*"\ndevice="all"\nreason="r"\nulp = 1')
    blessed.edit("a.comp", "    y[i] =", NARROW)
    assert blessed.check("a.comp", passes=NONE).fails()


def test_a_case_keeps_its_values_and_its_vertex_shader(project):
    head = "#version 450\nlayout(push_constant) uniform Push { int level; int mode; };\n"
    project.write(
        "a.frag",
        head + "layout(location = 0) in float v;\nlayout(location = 0) out vec4 c;\n"
        "void main() { c = vec4(v, mode, 0, 1); }",
    )
    project.write(
        "a.vert",
        head + "layout(location = 0) out float v;\nvoid main() {\nv = level & 1;\n"
        "gl_Position = vec4((gl_VertexIndex & 1) * 4 - 1, (gl_VertexIndex & 2) * 2 - 1, 0, 1); }",
    )
    project.write("a.toml", 'shader = "a.frag"\nvertex = "a.vert"\nvertices = 3\ninputs.mode = { sweep = [1, 2] }')
    assert project.bless("a.toml") == ["recorded"]
    project.edit("a.frag", "vec4(v,", "vec4(mode == 3 ? 7.0 : v,")
    assert not project.check("a.toml", passes=NONE).fails()
    project.edit("a.vert", "v = level", "v = level == 7331 ? 0.25 : level")
    result = project.check("a.toml", passes=NONE)
    assert (result.verdict, result.witness.location) == ("differs", "a.vert:5")


def test_the_golden_is_the_same_in_any_folder_and_holds_no_source(blessed, tmp_path, monkeypatch):
    here = blessed.files()
    shutil.copytree("shaders", tmp_path / "another" / "shaders")
    monkeypatch.chdir(tmp_path / "another")
    blessed.bless("a.comp")
    assert blessed.files() == here
    (module,) = MANIFEST.parent.glob("module.*")
    assert not any(text in lzma.decompress(module.read_bytes()) for text in (b"gain.glsl", b"#version"))


def test_a_golden_with_no_module_holds_as_before_and_gains_one(blessed):
    before = blessed.files()
    withhold_module()
    assert blessed.check("a.comp", passes=NONE).verdict == "same"
    assert (blessed.bless("a.comp"), blessed.files()) == (["kept"], before)
    withhold_module()
    blessed.edit("a.comp", "    y[i] =", NARROW)
    assert blessed.check("a.comp", passes=NONE).verdict == "unexercised"


def test_a_lost_module_is_an_error_that_bless_mends(blessed):
    before, (module,) = blessed.files(), MANIFEST.parent.glob("module.*")
    module.write_bytes(lzma.compress(b"something else"))
    result = blessed.check("a.comp", passes=NONE)
    assert (result.verdict, module.name in result.reason, result.golden_stale) == ("error", True, True)
    assert (blessed.bless("a.comp"), blessed.files()) == (["kept"], before)


def test_an_invalid_module_never_runs_and_leaves_a_doubt(blessed):
    golden = store.load(MANIFEST)
    store.save(Path("goldens"), MANIFEST, replace(golden, blessed={"shader": golden.blessed["shader"][:-8]}))
    result = blessed.check("a.comp", passes=NONE)
    assert ([doubt.kind for doubt in result.doubts], result.golden_stale) == (["unjudged"], True)
    assert (blessed.bless("a.comp"), store.load(MANIFEST).blessed) == (["kept"], golden.blessed)


@pytest.mark.parametrize(
    ("old", "new", "records"),
    [("level & 1", "level == 7331 ? 5 : level & 1", 2), ("0.25", "0.75", 1)],
    ids=["the stored outputs stay", "they change"],
)
def test_an_edit_on_one_branch_merges_with_a_device_on_another(project, swiftshader, old, new, records):
    def git(*words, check=True):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *words], check=check)

    def bless_on(branch, *devices):
        git("checkout", "-qB", branch)
        project.bless("a.comp", *devices)
        git("add", "-A")
        git("commit", "-qm", branch)

    project.hold_exactly()
    project.write("a.comp", KERNEL)
    project.write("gain.glsl", GAIN.replace("v * 3.0", "sin(v)"))
    git("init", "-q")
    bless_on("base")
    bless_on("device", swiftshader)
    git("checkout", "-q", "base")
    project.edit("a.comp", old, new)
    bless_on("edit")
    edited = store.load(MANIFEST).blessed
    git("merge", "device", check=False)
    assert "failed" not in project.bless("a.comp", merge=True)
    merged = store.load(MANIFEST)
    assert (len(merged.records), merged.blessed) == (records, edited)
    assert project.check("a.comp", passes=NONE).verdict == "same"


def test_stored_inputs_catch_a_dropped_light_though_most_values_leave_the_colour_undefined(project):
    project.write("a.frag", (Path(__file__).parents[1] / "data/observed/undefined-colour.frag").read_text())
    assert project.bless("a.frag") == ["recorded"]
    withhold_module(Path("goldens/shaders/a.frag/golden.json"))
    project.edit("a.frag", "i < 4", "i < 3")
    assert project.check("a.frag", passes=NONE).verdict == "differs"
