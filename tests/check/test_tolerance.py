"""Every difference is classed, and `--tolerance vulkan` accepts those that Vulkan allows, in every command."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

import gpuval
from gpuval.compare.arrays import Tolerance
from gpuval.findings.bundle import save
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.tools.sources import load_shader
from tests.check.pairs import binary, compile_all, compute, diff, fragment, pool_for, replay, sides, vertex
from tests.check.test_reference import EPSILON, check, faulty_pool
from tests.support import DATA, ROOT

VULKAN = Tolerance(vulkan=True)
TEXTURE = "layout(binding = 0) uniform sampler2D t;"
PAIRS = {
    "a product for a quotient": (compute("dst[i] = <<x / 3.0|x * (1.0 / 3.0) + 1e-9 * x>>;"), "same"),
    "a sum in another order": (
        compute("float y = src[i + 1]; dst[i] = <<(x + y) + p.gain|x + (y + p.gain)>>;"),
        "same",
    ),
    "a matrix product, by hand": (
        vertex("shade.x = <<dot(position, p.mvp[0])|dot(position.zw, p.mvp[0].zw) + dot(position.yx, p.mvp[0].yx)>>;"),
        "same",
    ),
    "a coordinate, rounded otherwise": (fragment("color = texture(t, <<uv / 3.0|uv * 0.33333337>>);", TEXTURE), "same"),
    "a zero's sign": (
        compute("dst[i] = <<x|x == 0.0 ? uintBitsToFloat(floatBitsToUint(x) ^ 0x80000000u) : x>>;"),
        "same",
    ),
    "a constant that is a little off": (compute("dst[i] = x * <<3.0|3.00001>>;"), "differs"),
    "a copy that is one step off": (compute("dst[i] = <<x|uintBitsToFloat(floatBitsToUint(x) ^ 1u)>>;"), "differs"),
    "a fault beside rounding": (
        compute("dst[i] = <<x / 3.0|x * 0.33333337>> + (p.mode == 7331u ? <<0.0|1e-3>> : 0.0);"),
        "differs",
    ),
    "a texel further": (fragment("color = <<texture(t, uv)|textureOffset(t, uv, ivec2(1, 0))>>;", TEXTURE), "differs"),
    "twice the dither": (
        fragment(
            "color = vec4(uv, 0, 1) + (fract(sin(gl_FragCoord.x * gl_FragCoord.y) * 43758.5) - 0.5) / <<255.0|127.5>>;"
        ),
        "differs",
    ),
    "a hash with another seed": (
        fragment("color = vec4(fract(sin(uv.x * 12.9898) * <<43758.5|43759.5>>), uv, 1);"),
        "unstable",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(source for source, _ in PAIRS.values())


def under(pool, tolerance):
    return pool.view(settings=replace(pool.settings, tolerance=tolerance))


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.sampled
def test_the_class_tells_what_the_flag_will_accept(name, pool):
    source, verdict = PAIRS[name]
    exact, loose = diff(source, pool), diff(source, under(pool, VULKAN))
    assert (exact.verdict, loose.verdict) == ("differs", verdict), loose.reason
    assert (exact.witness.difference == "beyond") == (verdict == "differs")
    assert [doubt.kind for doubt in loose.doubts] == ["unjudged", "unobserved"] * (verdict == "unstable")
    assert ("differ as Vulkan allows" in loose.reason) == (verdict == "same")


@pytest.mark.parametrize(("angle", "count"), [("clamp(x, -3.0, 3.0)", 0), ("clamp(x, 4.0, 9.0)", 1)])
def test_the_witness_tells_when_the_bound_is_gpuvals_own(angle, count, pool):
    witness = diff(compute(f"dst[i] = sin({angle}) + <<0.0|0.01>>;"), under(pool, VULKAN)).witness
    assert (witness.difference, len(witness.own_bounds)) == ("beyond", count)


def test_a_step_of_rounding_in_a_packed_word_is_no_large_difference(pool):
    cut = "uintBitsToFloat(floatBitsToUint(v) & ~0x1FFFu)"
    body = f"vec2 v = clamp(abs(vec2(x, src[i + 1u])), 0.01, 1000.0); words[i] = packHalf2x16(<<v|{cut}>>);"
    result = diff(compute(body, "layout(binding = 3) buffer Words { uint words[]; };"), under(pool, VULKAN))
    assert result.verdict == "same", result.reason


def test_a_devices_sampler_excuses_nothing_between_two_modules_on_it(swiftshader):
    source = fragment("color = texture(t, uv + <<0.0|5e-5>>);", TEXTURE)
    with pool_for(swiftshader, tolerance=VULKAN, finite=True) as pool:
        assert diff(source, pool).verdict == "differs"


def test_the_witness_is_the_fault_and_not_the_rounding_beside_it(pool):
    assert diff(PAIRS["a fault beside rounding"][0], pool).witness.inputs["p.mode"] == "7331"


def test_the_first_departure_has_its_line_its_operands_and_both_results(pool):
    source = compute("float a = x + 1.0;\nfloat b = <<max|min>>(a, 4.0);\ndst[i] = b * 2.0;")
    found = diff(source, pool).witness.departure
    line = sides(source)[0].text.splitlines().index("float b = max(a, 4.0);") + 1
    assert (found.instruction, found.location) == ("FMax, now FMin", f"shader.comp:{line}")
    assert (found.sides, found.operands, found.results) == (("original", "rewrite"), ("1.0", "4.0"), ("4.0", "1.0"))


@pytest.mark.parametrize(("name", "verdict"), [("a product for a quotient", "same"), ("a texel further", "differs")])
def test_a_bundle_replays_under_the_flag(name, verdict, pool, tmp_path):
    found = diff(PAIRS[name][0], pool)
    path = save(found.bundle, "found", tmp_path)
    (exact,), (loose,) = replay(path, pool), replay(path, under(pool, VULKAN))
    assert (exact.verdict, exact.witness.difference, loose.verdict) == ("differs", found.witness.difference, verdict)


def test_an_expectation_is_held_to_the_bound(device):
    angles = np.linspace(-3, 3, 200, dtype=np.float32)
    with gpuval.Gpu(device) as gpu:
        verdicts = [
            gpu.check(
                ROOT / "shaders/sin-pow.comp", {"angles": angles}, expect={"sines": sines}, tolerance=VULKAN
            ).verdict
            for sines in (np.sin(angles), np.sin(angles) + 0.003)
        ]
    assert verdicts == ["same", "differs"]


def test_the_summary_counts_the_classes_apart_and_names_the_flag(cli, tmp_path, lavapipe):
    for name, key in (("a.comp", "a product for a quotient"), ("b.comp", "a constant that is a little off")):
        for folder, side in zip(("old", "new"), sides(PAIRS[key][0]), strict=True):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / name).write_text(side.text)
    done = cli("diff", "old", "new", "-d", lavapipe.index, report=True)
    assert done.stdout.index("b.comp") < done.stdout.index("a.comp")
    assert "1 beyond what Vulkan allows; 1 by " in done.stdout
    assert "--tolerance vulkan accepts" in done.stdout
    (tmp_path / "a.toml").write_text('shader = "old/a.comp"\nrewrite = "new/a.comp"\n[tolerance]\nvulkan = true\n')
    assert cli("check", "a.toml", "--strict", "-d", lavapipe.index).returncode == 0


def test_the_device_that_measures_the_bounds_can_be_the_one_outside_them(cli, tmp_path, lavapipe, swiftshader):
    devices = "-d", lavapipe.index, "-d", swiftshader.index
    cli("compare", DATA / "driver-bugs/large-bias.toml", *devices, "--tolerance", "vulkan", "--json", "r.json")
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert {each["device"]: each["verdict"] for each in results} == {lavapipe.name: "differs", swiftshader.name: "same"}


def test_nan_from_infinity_times_zero_is_a_liberty_between_devices(cli, tmp_path, lavapipe, swiftshader):
    (tmp_path / "clip.vert").write_text(vertex("shade.x = dot(position, vec4(0, -1, 0, 0));").text)
    done = cli("compare", "clip.vert", "-d", lavapipe.index, "-d", swiftshader.index, "--tolerance", "vulkan")
    assert (done.returncode, "by special values" in done.stdout) == (0, True), done.stdout


REPRODUCERS = (
    "cube-corner.toml atan-of-minus-zero.amber size-by-lane.toml large-float.amber cube-level.toml last-level.toml"
)


@pytest.mark.parametrize("name", REPRODUCERS.split())
def test_the_reproducers_of_other_drivers_bugs_pass_on_a_sound_one(name, cli, lavapipe):
    assert cli("check", DATA / "driver-bugs" / name, "-p", "none", "-d", lavapipe.index, "--strict").returncode == 0


def takes_e_for_two(ctx, inst):
    """Near 0, that is off by less than a thousandth, and by more than Vulkan allows."""
    if inst.opcode == Op.ExtInst and inst.args[1] == Glsl.Exp2:
        inst.args[1] = Glsl.Exp


def test_drift_from_the_reference_is_what_lies_beyond_the_bound(lavapipe):
    shader = binary(compute("dst[i] = p.gain == 0.0 ? 0.0 : exp2(clamp(x, 0.0, 1.0) * 1e-3);"))
    with faulty_pool(lavapipe, takes_e_for_two) as pool:
        result = check(shader, pool, "eliminate-float-equals-zero:epsilon=0")
    assert (result.verdict, any("drift" in note for note in result.notes)) == ("same", True)


def test_a_cure_between_two_legal_values_stays_one(lavapipe, swiftshader):
    with pool_for(lavapipe, reference=swiftshader, tolerance=VULKAN) as pool:
        assert check(load_shader(ROOT / "shaders/fma-residue.comp"), pool, EPSILON).verdict == "fixed"


def test_no_departure_is_sought_between_devices_that_both_miss_an_expectation(cli, tmp_path, swiftshader):
    (tmp_path / "a.comp").write_text(compute("dst[i] = x * 2.0;").text)
    (tmp_path / "a.toml").write_text('shader = "a.comp"\n[inputs]\nsrc = [0.5]\n[expect]\ndst = [7.0]\n')
    (found,) = cli("check", "a.toml", "-d", swiftshader.index, report=True).results.values()
    assert (found["verdict"], found["witness"]["original"], found["witness"]["departure"]) == ("differs", "1.0", None)
