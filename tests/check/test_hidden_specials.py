"""NaN and infinity count alike where an image clamps them, or only rounding leads to them."""

import pytest

from gpuval.commands.cure.plan import CureTask
from gpuval.compare.arrays import Tolerance
from gpuval.spirv.tools.sources import Input
from tests.check.pairs import binary, compute, diff, pool_for
from tests.check.test_reference import EPSILON, check

IMAGE = "layout(binding = 3, rgba8) uniform writeonly image2D picture;"
STORE = "imageStore(picture, ivec2(gl_GlobalInvocationID.xy), vec4({}));"
# Lavapipe gives 0 for pow(0, -2) and SwiftShader infinity. They store a NaN as 255 and as 0.
POLE = "pow(float(i & 1u), -2.0 - float(i & 2u))"
SOUND = {
    "an undefined value that shows only as NaN": (STORE.format(f"2.0 + {POLE} * float(i >> 20)"), True),
    "an infinite input": (
        "float s = pow(clamp(x, 0.0, 1.0), abs(x));" + STORE.format("5.0 + s + s * float(i >> 20)"),
        False,
    ),
    "a NaN that is only copied": (STORE.format("x"), False),
    "zero times infinity": (STORE.format("x * (0.5 / p.gain)"), True),
    "a pole behind a decision that rounding tips": (
        f"float a = 1.1 + float(i) * 0.37, b = a + 0.3;dst[i] = fma(a, b, -(a * b)) == 0.0 ? {POLE} : 0.5;",
        True,
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_device_is_not_accused(name, lavapipe, swiftshader, tmp_path):
    body, finite = SOUND[name]
    (path := tmp_path / "s.comp").write_text(compute(body, IMAGE).text)
    with pool_for(swiftshader, reference=lavapipe, finite=finite, budget=200, tolerance=Tolerance(vulkan=True)) as pool:
        (result,) = CureTask(Input(path, path.name, False)).prepare(pool.settings).carry_out(pool)
    assert (result.verdict in ("same", "unstable"), result.witness) == (True, None), result.reason


def test_a_fault_beside_a_nan_is_still_beyond_the_bound(lavapipe):
    source = compute(STORE.format("uintBitsToFloat(0x7fc00000u | i), <<0.25|0.3>>, 0, 1"), IMAGE)
    with pool_for(lavapipe, tolerance=Tolerance(vulkan=True)) as pool:
        result = diff(source, pool)
    assert (result.verdict, result.witness.element[-2:], result.witness.difference) == ("differs", ".g", "beyond")


def test_a_rewrite_that_stores_nan_for_a_number_differs(lavapipe):
    source = compute(STORE.format("<<0.3137|uintBitsToFloat(0x7fc00000u | i)>>"), IMAGE)
    with pool_for(lavapipe, tolerance=Tolerance(vulkan=True)) as pool:
        assert diff(source, pool).verdict == "differs"


# Above 44, the second form is infinity over infinity.
TANH = "float c = min(abs(x), 1000.0), e = exp(<<-2.0|2.0>> * c);"
TANH += STORE.format("c < 20.0 ? 0.5 : (<<1.0 - e|e - 1.0>>) / (1.0 + e)")


@pytest.mark.parametrize("vulkan", [False, True])
def test_a_new_nan_differs_though_it_is_stored_as_the_same_white(vulkan, lavapipe):
    with pool_for(lavapipe, tolerance=Tolerance(vulkan=vulkan)) as pool:
        result = diff(compute(TANH, IMAGE), pool)
    assert (result.verdict, "only the rewrite stores NaN in picture" in result.reason) == ("differs", True)
    assert (result.witness.original, result.witness.rewrite) == ("255", "undefined, though 255 here")


@pytest.mark.parametrize(
    ("value", "doubts"),
    [("<<x * 2.0|x + x>>", []), ("isinf(x) && x > 0.0 ? <<x * 2.0|x * 3.0 - x>> : 0.5", ["unobserved"])],
    ids=["both store it", "it comes of the original's infinity"],
)
def test_a_nan_that_is_no_news_accuses_nothing(value, doubts, lavapipe):
    with pool_for(lavapipe) as pool:
        result = diff(compute(STORE.format(value), IMAGE), pool)
    assert (result.fails(), [doubt.kind for doubt in result.doubts]) == (False, doubts), result.reason


def test_a_nan_behind_a_flipped_compare_is_the_passs_to_make(lavapipe):
    source = compute(STORE.format("x == 0.0 ? uintBitsToFloat(0x7fc00000u | i) : 0.5"), IMAGE)
    with pool_for(lavapipe) as pool:
        assert check(binary(source), pool, EPSILON).verdict in ("same", "intended")
