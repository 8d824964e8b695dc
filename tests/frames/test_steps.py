"""A frame's steps go through `check`, `diff` and `cure`."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest

from gpuval.base.errors import InputError
from gpuval.commands.cure.plan import CureTask
from gpuval.commands.tasks import Task, perform
from gpuval.loaders.frames import parse_steps
from gpuval.loaders.search import find_inputs
from gpuval.passes.pipeline import NO_PASS
from gpuval.runtime.devices import select_devices
from gpuval.runtime.job import Rasteriser
from gpuval.spirv.enums import Glsl, Op
from tests.check.pairs import pool_for
from tests.cure import miscompiles
from tests.cure.miscompiles import CURED_BY, miscompiling_pool, vector_max
from tests.frames.scenes import FIRST_LINE, FRAGMENT, Kernel, Quad, capture

BACKDROP = Quad("color = vec4(uv, p.gain, 1.0);")
LIT = Quad(
    "vec3 base = vec3(uv, uv.x * uv.y) * p.tint.rgb;\n"
    "vec3 lit = max(base, vec3(p.gain * 0.5));\n"
    "color = vec4(lit * 0.9 + 0.05, 1.0);",
    area=(-0.5, -0.5, 0.5, 0.5),
)
FAINT = Quad("color = p.gain == 0.0 ? vec4(1) : p.tint;", area=(0, 0, 1, 1), gain=1e-6)
OFF_SCREEN = Quad("color = p.tint;", area=(2, 2, 3, 3))
DROPPED = Quad("color = p.tint;", area=(-1, -1, 0, 0), missing=("a geometry shader",))
KERNEL = Kernel("dst[i] = max(src[i], vec2(0.25)) * 2.0;")
SCENE = [BACKDROP, LIT, FAINT, OFF_SCREEN, DROPPED, KERNEL]


@pytest.fixture(scope="module")
def sound(lavapipe, tmp_path_factory):
    return capture(tmp_path_factory.mktemp("frames") / "scène", lavapipe, SCENE, format="B8G8R8A8_UNORM")


@pytest.fixture(scope="module")
def faulty(lavapipe, tmp_path_factory):
    return capture(tmp_path_factory.mktemp("frames") / "frame", lavapipe, SCENE, vector_max)


def run_steps(frame, pool, kind=Task):
    with pool:
        return {each.label: perform(kind(each), pool)[0] for each in find_inputs([str(frame)]).inputs}


def verdicts(results):
    return [result.verdict for result in results.values()]


def test_a_sound_capture_is_green_but_for_what_was_not_tested(sound, device):
    results = run_steps(sound, pool_for(device))
    assert verdicts(results) == ["same", "same", "same", "unexercised", "unsupported", "same"]
    assert results["50"].reason == "the frame does not carry a geometry shader, so this step was not run"


def test_only_the_steps_that_the_capturing_device_got_wrong_differ(faulty, lavapipe):
    results = run_steps(faulty, pool_for(lavapipe))
    assert verdicts(results) == ["same", "differs", "same", "unexercised", "unsupported", "differs"]
    assert "a faulty phone" in results["20"].reason
    witness = results["20"].witness
    assert (witness.location, witness.location_is_guess) == (f"scene.frag:{FIRST_LINE + 1}", False)
    assert witness.element.endswith(".b") and int(witness.original) < int(witness.expected) == 70
    assert witness.departure.note == "the captured values follow if it gave its operand 1 in .z"
    assert results["60"].witness.element.startswith("Output.dst[") and results["60"].witness.expected == "0.5"


def test_only_the_first_steps_of_a_wrong_shader_are_explained_in_full(lavapipe, tmp_path):
    frame = capture(tmp_path, lavapipe, [LIT._replace(gain=gain) for gain in (0.5, 0.6, 0.7)], vector_max)
    results = run_steps(frame, pool_for(lavapipe))
    assert verdicts(results) == ["differs"] * 3
    assert [bool(each.bundle and each.witness.location) for each in results.values()] == [True, True, False]
    assert "check this one alone" in " ".join(results["30"].notes)
    assert run_steps(f"{frame}@30", pool_for(lavapipe))["30"].bundle


def test_a_device_that_is_wrong_itself_is_blamed_and_not_the_capture(sound, lavapipe):
    result = run_steps(f"{sound}@20", miscompiling_pool(lavapipe, vector_max, reference=False))["20"]
    assert (result.verdict, result.reason) == ("differs", "the shader misses the capture")
    assert result.witness.expected == "70" and result.witness.departure.location == f"scene.frag:{FIRST_LINE + 1}"


def test_a_phone_runs_a_step_whose_state_it_lacks_only_if_that_has_no_effect(lavapipe, tmp_path):
    states = Rasteriser(last_vertex_provokes=True), Rasteriser(depth_from_minus_one=True)
    quads = [BACKDROP._replace(rasteriser=state, gain=0.3 * number) for number, state in enumerate(states)]
    results = run_steps(capture(tmp_path, lavapipe, quads), pool_for(*select_devices(["emulated-phone"])))
    assert verdicts(results) == ["same", "unsupported"] and "depthClipControl" in results["20"].reason


def moves_vertices_by(distance):
    """Return a fault that moves all that the scenes' vertex shader draws down by this much of clip space."""

    def fault(ctx, inst):
        if inst.opcode == Op.CompositeConstruct and len(inst.args) == 4 and ctx.location(inst) == "scene.vert:6":
            step = ctx.constants.id_of(ctx.type_of(inst.args[1]).id, distance)
            ctx.insert(moved := ctx.make(Op.FAdd, ctx.type_of(step).id, inst.args[1], step), ctx.block_of(inst), inst)
            ctx.update(inst, inst.opcode, inst.args[0], moved.id, *inst.args[2:])

    return fault


@pytest.mark.parametrize(("distance", "verdict"), [(0.001, "same"), (5.0, "unstable")])
def test_a_line_may_tip_to_the_next_pixels_but_not_vanish(distance, verdict, lavapipe, tmp_path):
    lines = Quad("color = p.tint;", area=(-0.8, -0.5004, 0.8, 0.4996), topology="line_list")
    frame = capture(tmp_path, lavapipe, [lines], moves_vertices_by(distance))
    result = run_steps(frame, pool_for(lavapipe))["10"]
    assert result.verdict == verdict and "Vulkan allows" in result.reason


def test_a_draw_that_one_device_left_out_is_blamed_on_no_line(lavapipe, tmp_path):
    frame = capture(tmp_path, lavapipe, [BACKDROP], moves_vertices_by(5.0))
    witness = run_steps(frame, pool_for(lavapipe))["10"].witness
    assert witness.location_is_guess or "only one device wrote these values" in witness.departure.note
    assert "scene.vert" not in witness.location


def undefined_power_is_zero(ctx, inst):
    if miscompiles.is_glsl(ctx, inst, Glsl.Pow):
        ctx.update(inst, Op.FSub, inst.args[2], inst.args[2])


def test_values_that_are_undefined_accuse_no_device_and_are_a_doubt(lavapipe, tmp_path):
    quad = Quad("color = vec4(isnan(pow(-1.5 - uv.x, p.gain)) ? 1.0 : 0.25, uv, 1.0);")
    frame = capture(tmp_path / "frame", lavapipe, [quad], undefined_power_is_zero)
    result = run_steps(frame, pool_for(lavapipe))["10"]
    assert result.verdict == "unstable" and "where the shader is undefined" in result.reason


WRONG_AT_SECOND_LINE = {
    miscompiles.vector_and: "uvec2 n = uvec2(uv * 255.0);\nn &= uvec2(0x5c);\ncolor = vec4(vec2(n) / 255.0, 0, 1);",
    miscompiles.unpack_snorm: (
        "uint n = uint(gl_FragCoord.x) * 0x02030405u;\nvec4 v = unpackSnorm4x8(n);\ncolor = abs(v);"
    ),
    miscompiles.matrix_transposed: "mat2 m = mat2(p.tint);\nvec2 v = m * uv;\ncolor = vec4(v * 0.6, 0.5, 1);",
    miscompiles.select_swapped: (
        "bool left = uv.x < 0.5;\nvec2 v = mix(uv, p.tint.xy, bvec2(left));\ncolor = vec4(v, 0, 1);"
    ),
    miscompiles.negate_ignored: (
        "float x = uv.x * p.gain + uv.y;\nfloat y = -x;\ncolor = vec4(exp(y) * 0.3, x * 0.5, 0, 1);"
    ),
    miscompiles.last_case_lost: (
        "color = vec4(0.1); int n = int(gl_FragCoord.x) % 3;\n"
        "switch (n) { case 0: color.r = 1.0; break; case 1: color.g = 1.0; break; }\ncolor.a = float(n) * 0.4;"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", WRONG_AT_SECOND_LINE, ids=lambda fault: fault.__name__)
def test_the_line_is_found_with_no_device_and_cure_on_the_device_names_the_pass(fault, lavapipe, tmp_path):
    frame = capture(tmp_path / "frame", lavapipe, [Quad(WRONG_AT_SECOND_LINE[fault])], fault)
    witness = run_steps(frame, pool_for(lavapipe))["10"].witness
    line = f"scene.frag:{FIRST_LINE + 1}"
    # A select that swaps its operands cannot be told from a wrong compare on the line before.
    assert witness.location == line or (witness.location_is_guess and line in witness.departure.note)
    cured = run_steps(frame, miscompiling_pool(lavapipe, fault, reference=False), CureTask)["10"]
    assert (cured.verdict, cured.cures) == ("fixed", (CURED_BY[fault],))


@pytest.mark.slow
def test_the_command_of_a_cure_makes_a_module_that_diff_takes(faulty, lavapipe, cli, tmp_path):
    results = run_steps(faulty, miscompiling_pool(lavapipe, vector_max, reference=False), CureTask)
    assert verdicts(results) == ["same", "fixed", "same", "unexercised", "unsupported", "fixed"]
    _gpuval, *arguments = shlex.split(results["20"].remedies[0].command)
    assert cli(*arguments).returncode == 0
    done = cli("diff", faulty, arguments[-1], "--steps", "10-20", report=True)
    assert [each["verdict"] for each in done.results.values()] == [
        "unchanged",
        "same",
        "unchanged",
        "unchanged",
        "same",
    ]


def test_a_workaround_that_changes_the_picture_is_told_with_its_pixels(sound, lavapipe):
    exact = run_steps(sound, pool_for(lavapipe, passes=("eliminate-float-equals-zero:epsilon=0",)))
    assert verdicts(exact) == ["unchanged", "unchanged", "same", "unchanged", "unsupported", "unchanged"]
    result = run_steps(f"{sound}@30", pool_for(lavapipe, passes=("eliminate-float-equals-zero",)))["30"]
    assert result.verdict in ("intended", "differs")
    assert result.witness.element.startswith("color0(24, 24)") and result.witness.differing == 3 * 24 * 24


@pytest.mark.slow
def test_a_reference_shows_that_a_pass_fixes_a_step(sound, lavapipe):
    pool = miscompiling_pool(lavapipe, vector_max, passes=(CURED_BY[vector_max],))
    assert verdicts(run_steps(sound, pool)) == ["same", "fixed", "same", "unexercised", "unsupported", "fixed"]


@pytest.mark.slow
def test_diff_finds_an_edit_on_the_captured_inputs_and_one_beyond_them(sound, cli, tmp_path):
    _vertex, fragment = find_inputs([f"{sound}@10"]).inputs[0].step.shaders
    source = tmp_path / fragment.removesuffix(".spv")
    for edit, on_step in (("p.gain * 0.5", "differs"), ("min(p.gain, 0.75)", "same")):
        source.write_text(FRAGMENT.format(body=BACKDROP.body.replace("p.gain", edit)))
        done = cli("diff", sound, source, "--steps", "10", report=True)
        assert done.returncode == 1
        assert done.results[f"{sound}@10"]["verdict"] == on_step
        assert done.results[f"{sound}@{source.name}"]["verdict"] == "differs"
    assert "name each rewrite as its original" in cli("diff", sound, source.rename(tmp_path / "new.frag")).stderr


@pytest.mark.slow
def test_the_bundle_of_a_wrong_capture_expects_the_right_values(faulty, cli):
    result = cli("check", faulty, "-p", NO_PASS, "--steps", "20", report=True).results[f"{faulty}@20"]
    assert result["step"]["event"] == 20 and result["step"]["captured_on"] == "a faulty phone"
    replayed = cli("replay", result["witness"]["bundle"])
    assert replayed.returncode == 0 and "found on a faulty phone does not show here" in replayed.stdout


@pytest.mark.slow
def test_pytest_makes_a_test_of_each_step(faulty, tmp_path):
    shutil.copytree(faulty, tmp_path / "frames" / "bug")
    for project in ("", 'inputs = ["frames"]\n'):
        if project:
            (tmp_path / "gpuval.toml").write_text(project)
        done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
        assert "2 failed, 2 passed, 2 skipped" in done.stdout and "repeat: gpuval check frames/bug@20" in done.stdout


def test_a_folder_gives_the_steps_of_its_frames_and_not_their_files(sound, tmp_path):
    shutil.copytree(sound, tmp_path / "a")
    (tmp_path / "animation").mkdir()
    (tmp_path / "animation" / "frame.json").write_text("{}")
    found = find_inputs([str(tmp_path)], events=parse_steps("15-30,60"))
    assert ([each.name for each in found.inputs], found.not_checked) == (["a@20", "a@30", "a@60"], [])


@pytest.mark.parametrize("text", ["", "-", "a", "5-3", "1,,2", "1-2-3", "1 2", "9" * 25])
def test_a_range_that_is_none_is_refused(text):
    with pytest.raises(InputError, match="--steps takes"):
        parse_steps(text)


def _edit_manifest(frame, change):
    manifest = json.loads((frame / "frame.json").read_text())
    change(manifest)
    (frame / "frame.json").write_text(json.dumps(manifest))


def _spoil(folder, data):
    for file in folder.iterdir():
        file.write_bytes(data)


DAMAGE = {
    "is damaged": lambda frame: _spoil(frame / "blobs", b"x"),
    "not the module that was captured": lambda frame: _spoil(frame / "shaders", b"x"),
    "cannot read": lambda frame: shutil.rmtree(frame / "shaders"),
    "upgrade gpuval": lambda frame: _edit_manifest(frame, lambda it: it.update(version=99)),
    "not a whole gpuval frame": lambda frame: (frame / "frame.json").write_text('{"version": 1, "renderdoc'),
    "each once": lambda frame: _edit_manifest(frame, lambda it: it["steps"].reverse()),
    "does not fit": lambda frame: _edit_manifest(frame, lambda it: it["steps"][0]["data"].update(captured={})),
    "matching regex": lambda frame: _edit_manifest(frame, lambda it: it["steps"][0].update(shaders=["../a.spv"])),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_frame_is_an_error_that_names_it_and_the_cause(cause, sound, lavapipe, tmp_path):
    DAMAGE[cause](shutil.copytree(sound, tmp_path / "frame"))
    (result,) = perform(Task(find_inputs([str(tmp_path)]).inputs[0]), pool_for(lavapipe))
    assert result.verdict == "error" and cause in result.reason and str(tmp_path / "frame") in result.reason
