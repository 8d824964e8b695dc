"""The bounds of arithmetic: what Vulkan allows passes, and what it does not is beyond."""

import numpy as np
import pytest

from gpuval.harness.inputs.values import Style
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.jobs import MovedJob
from gpuval.instrument.rounding.modes import Moves
from gpuval.instrument.rounding.precision import USUAL_BITS
from gpuval.instrument.rounding.spread import values_of
from gpuval.spirv.enums import Capability, ExecutionMode, Op
from tests.check.pairs import compute
from tests.instrument.shaders import Example, flow_in, worst
from tests.probe.faulty import Miscompiling

N = 64
X = np.linspace(0.11, 0.93, N).astype("f4")
LONG = X.astype("f8")
# Each with its true value, and a relative error that is well past its bound.
FUNCTIONS = {
    "x * 1.7": (LONG * np.float32(1.7), 1e-6),
    "1.3 / x": (np.float32(1.3) / LONG, 2e-6),
    "mod(x + 4.0, 3.0)": (LONG + 1, 1e-5),
    "exp(x)": (np.exp(LONG), 4e-6),
    "log(x)": (np.log(LONG), 4e-5),
    "pow(x, 2.5)": (LONG**2.5, 2e-5),
    "sqrt(x)": (np.sqrt(LONG), 4e-6),
    "inversesqrt(x)": (LONG**-0.5, 2e-6),
    "sin(x)": (np.sin(LONG), 2e-2),
    "cos(x)": (np.cos(LONG), 4e-3),
    "tan(x)": (np.tan(LONG), 2e-2),
    "asin(x)": (np.arcsin(LONG), 2e-3),
    "acos(x)": (np.arccos(LONG), 2e-3),
    "atan(x, 0.5)": (np.arctan2(LONG, 0.5), 2e-3),
    "tanh(x)": (np.tanh(LONG), 4e-5),
    "asinh(x)": (np.arcsinh(LONG), 1e-4),
    "atanh(x)": (np.arctanh(LONG), 4e-5),
    "length(vec2(x, 2.0))": (np.hypot(LONG, 2), 5e-6),
    "normalize(vec2(x, 2.0)).x": (LONG / np.hypot(LONG, 2), 4e-6),
    "mix(2.0, 3.0, x)": (2 + LONG, 4e-6),
    "smoothstep(0.0, 2.0, x)": ((LONG / 2) ** 2 * (3 - LONG), 1e-5),
    "(mat2(x, 1.0, 3.0, x) * vec2(x, 0.75)).x": (LONG**2 + 2.25, 2e-6),
    "determinant(mat2(x, -1.0, 3.0, x))": (LONG**2 + 3, 1e-5),
    "inverse(mat2(x, -1.0, 3.0, x))[0][0]": (LONG / (LONG**2 + 3), 2e-5),
    "ldexp(x, 3)": (LONG * 8, 2e-7),
    "modf(x + x, whole)": (2 * LONG % 1, 1e-3),
}
KEEPS_DENORMALS = 'spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4464], 4459, 16);'
KEEPS_SPECIALS = 'spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);'
HALVES = "EXT_shader_explicit_arithmetic_types_float16"


def kernel(body, src=X, rows=1, **more):
    return Example(
        compute(body, **more), "dst", {"src": np.resize(src, N)}, groups=(1, 1, 1), sizes={"dst": (rows * N,)}
    )


@pytest.fixture(scope="module")
def table(honest):
    lines = (f"dst[{row * N} + i] = {text};" for row, text in enumerate(FUNCTIONS))
    example = kernel("float whole;\n" + "\n".join(lines), rows=len(FUNCTIONS))
    return example, example.judge(honest)


def failing(mask):
    return [text for text, row in zip(FUNCTIONS, mask.reshape(-1, N), strict=True) if row.any()]


def test_every_driver_is_within_a_tight_bound_of_the_true_values(table, worker):
    example, between = table
    classed = between(np.concatenate([true for true, _ in FUNCTIONS.values()]), example.on(worker))
    assert failing(classed.leeway > Leeway.ROUNDING) == []
    assert failing(classed.wide) == []


def test_an_error_past_each_functions_own_bound_is_beyond(table):
    true, wrong = (np.concatenate([value * (1 + n * error) for value, error in FUNCTIONS.values()]) for n in (0, 1))
    assert failing(~table[1](true, wrong).beyond) == []


def test_one_value_alone_can_be_judged(honest):
    example = kernel("dst[i] = sin(x);")
    bounds = example.spread(honest)[example.output]
    assert worst(bounds.of(np.sin(X) + np.float32(4e-4))) == Leeway.ROUNDING
    assert bounds.of(np.sin(X) + np.float32(2e-3)).beyond.all()


def test_exact_results_stay_exact(honest):
    x = np.arange(1, N + 1, dtype="f4")
    between, exact = kernel("dst[i] = dot(vec2(x, 3.0), vec2(x, 0.5)) * 4.0 - x;", x).judge(honest), 4 * x * x + 6 - x
    assert worst(between(exact, exact)) == Leeway.EQUAL
    assert between(exact, np.nextafter(exact, np.float32(0))).beyond.all()


def test_no_contraction_forbids_fusing(honest):
    residue = LONG * LONG - X * X
    body = "float r = x * x - x * x; dst[i] = r;"
    assert worst(kernel(body).judge(honest)(0 * X, residue)) == Leeway.ROUNDING
    assert kernel("precise " + body).judge(honest)(0 * X, residue).beyond[residue != 0].all()


def test_no_contraction_forbids_reordering(honest):
    x, body = X * np.float32(1e-6), "float r = (x + 64.0) - 64.0; dst[i] = r;"
    assert worst(kernel(body, x).judge(honest)(0 * x, x)) == Leeway.ROUNDING
    assert kernel("precise " + body, x).judge(honest)(0 * x, x + np.float32(3e-5)).beyond.all()


def test_a_short_loop_may_be_reordered_with_what_follows(honest):
    x = X * np.float32(1e-6)
    example = kernel("float sum = 0.0; for (int n = 0; n < 48; n++) sum += x; dst[i] = 1.0 + sum;", x)
    from_one = np.add.accumulate([np.ones_like(x), *[x] * 48])[-1]
    assert worst(example.judge(honest)(example.on(honest), from_one)) == Leeway.ROUNDING


@pytest.mark.parametrize(
    ("declaration", "extensions", "expected"),
    [
        ("float y = x", "", Leeway.BEYOND),
        ("mediump float y = x", "", Leeway.ROUNDING),
        ("float16_t y = float16_t(x)", HALVES, Leeway.ROUNDING),
    ],
)
def test_few_bits_are_enough_only_where_the_module_says_so(honest, declaration, extensions, expected):
    between = kernel(f"{declaration}; dst[i] = y * y + y;", extensions=extensions).judge(honest)
    halves = X.astype("f2")
    assert worst(between(X * X + X, halves * halves + halves)) == expected
    assert between(X * X + X, (X * X + X) * 1.02).beyond.all()


def test_doubles_keep_their_own_precision_in_sums(honest):
    between = kernel("double y = double(x) * 0.1lf; dst[i] = float((y + 1024.0lf) - 1024.0lf);").judge(honest)
    assert between(LONG * 0.1, LONG * 0.1 + 1e-6).beyond.all()


def test_a_denormal_may_be_flushed(honest):
    x = X * np.float32(1e-38)
    between = kernel("dst[i] = x * 1e30;", x).judge(honest)
    assert (between(x * np.float32(1e30), 0 * x).leeway == Leeway.LIBERTY).all()
    assert between(0 * x, 0 * x + 1e-6).beyond.all()


def test_products_next_to_the_denormals_may_all_be_flushed(honest):
    """As on an NVIDIA H200, which multiplies a chain of matrices and a vector in another order."""
    x = np.resize([2.0**-126, 1e-30], N)
    between = kernel("dst[i] = dot(vec4(x), vec4(0.9, 0.8, 2.5, 3.5));", x).judge(honest)
    assert between(x * 7.7, 0 * x).leeway[:2].tolist() == [Leeway.LIBERTY, Leeway.BEYOND]


def test_a_device_that_keeps_a_denormal_may_divide_by_it(honest):
    between = kernel("dst[i] = x == 0.0 ? 0.0 : 0.125 / x;", [1e-39, 0.0]).judge(honest)
    assert between(np.zeros(N), np.full(N, 1.25e38)).leeway[:2].tolist() == [Leeway.LIBERTY, Leeway.BEYOND]


def test_a_power_underflows_only_near_the_denormals(honest):
    between = kernel("dst[i] = pow(x, 24.0) != 0.0 ? 1.0 : 0.0;", [0.02, 0.0]).judge(honest)
    assert between(np.zeros(N), np.ones(N)).leeway[:2].tolist() == [Leeway.LIBERTY, Leeway.BEYOND]


def forgets_denormal_mode(ctx, inst):
    """No driver at hand takes it, though lavapipe does keep 16-bit denormals."""
    asks = inst.opcode == Op.Capability and inst.args[0] == Capability.DenormPreserve
    if asks or (inst.opcode == Op.ExecutionMode and inst.args[1] == ExecutionMode.DenormPreserve):
        ctx.kill(inst)


@pytest.mark.parametrize(("mode", "expected"), [("", Leeway.LIBERTY), (KEEPS_DENORMALS, Leeway.BEYOND)])
def test_a_module_can_ask_to_keep_denormals(honest, mode, expected):
    body, extensions = "dst[i] = float(float16_t(x) * 1024.0hf);", f"{HALVES} EXT_spirv_intrinsics"
    example = kernel(body, 2.0**-20, declarations=mode, extensions=extensions)
    assert (
        worst(
            example.judge(Miscompiling(honest, forgets_denormal_mode, only="shader"))(np.full(N, 2.0**-10), np.zeros(N))
        )
        == expected
    )


@pytest.mark.parametrize(("mode", "expected"), [("", Leeway.LIBERTY), (KEEPS_SPECIALS, Leeway.BEYOND)])
def test_a_module_can_ask_to_keep_nan_infinity_and_the_sign_of_zero(honest, mode, expected):
    x, extensions = [-0.0, np.inf, np.nan, 3e38], "EXT_spirv_intrinsics"
    example = kernel("dst[i] = x * 2.0;", x, declarations=mode, extensions=extensions)
    classed = example.judge(honest)(np.resize([-0.0, np.inf, np.nan, np.inf], N), np.resize([0.0, 1.0, 1.0, 1.0], N))
    assert (classed.leeway == expected).all()
    assert classed.wide[:4].tolist() == [False, *[expected == Leeway.LIBERTY] * 3]


def test_a_computed_nan_frees_only_what_it_reaches(honest):
    x = np.resize([0.0, 2.0], N)
    classed = kernel("dst[i] = x / x < 0.5 ? 3.0 : 5.0;", x).judge(honest)(np.full(N, 5), np.full(N, 3))
    assert classed.leeway[:2].tolist() == [Leeway.LIBERTY, Leeway.BEYOND]


def test_no_liberty_lets_a_nan_pass_for_a_number(honest):
    assert kernel("dst[i] = x * 1.7;").judge(honest)(X * 1.7, X * np.nan).beyond.all()


@pytest.mark.parametrize("text", ["x / 3.0 < 1.0 ? 0.0 : 1.0", "floor(x / 3.0)", "float(int(x / 3.0) & 1)"])
def test_rounding_tips_a_decision_only_on_the_edge(honest, text):
    between = kernel(f"dst[i] = {text};", [3.0, 3.001]).judge(honest)
    tipped = between(np.ones(N), np.zeros(N))
    assert tipped.leeway[:2].tolist() == [Leeway.ROUNDING, Leeway.BEYOND]
    assert tipped.wide[0]  # the wrong decision would have passed too
    assert between(np.ones(N), np.full(N, 0.5)).beyond.all()


def test_a_sum_that_is_zero_but_for_rounding_may_equal_zero(honest):
    between = kernel("dst[i] = x * 0.7 + x * 0.3 - 0.1 == 0.0 ? 1.0 : 0.0;", [0.10000001, 0.1001]).judge(honest)
    assert between(np.ones(N), np.zeros(N)).leeway[:2].tolist() == [Leeway.ROUNDING, Leeway.BEYOND]


def test_an_integer_that_follows_from_floats_has_a_bound(honest):
    source = compute("whole[i] = int(sin(x) * 1e5);", "layout(binding = 3) buffer Whole { int whole[]; };")
    between = Example(source, "whole", {"src": X}, groups=(1, 1, 1), sizes={"whole": (N,)}).judge(honest)
    true = (np.sin(LONG) * 1e5).astype(int)
    assert worst(between(true, true + 40)) == Leeway.ROUNDING
    assert between(true, true + 200).beyond.all()


def test_a_hash_is_excused_but_not_compared(honest):
    example = kernel("dst[i] = fract(sin(x) * 43758.5453);")
    classed = example.judge(honest)(example.on(honest), X)
    assert worst(classed) == Leeway.ROUNDING
    assert classed.wide.all()


def test_more_runs_find_a_rare_outcome_of_a_hash(honest):
    example = kernel("dst[i] = fract(sin(x) * 43758.5453) > 0.985 ? 1.0 : 0.0;")
    spread, zeros = example.spread(honest), np.zeros(N, "f4")
    spread.widen()
    unseen = np.flatnonzero(example.spread(honest)[example.output].of(zeros + 1).beyond)
    unseen = [at for at in unseen if spread[example.output].of(zeros + 1).beyond[at]][:2]
    assert len(unseen) == 2
    assert worst(example.judge(honest)(zeros, np.isin(np.arange(N), unseen))) == Leeway.ROUNDING


@pytest.mark.parametrize(
    ("body", "extensions"),
    [
        ("dst[i] = subgroupAdd(x);", "KHR_shader_subgroup_arithmetic"),
        ("dst[i] = 0.0; barrier(); for (uint n = 0; n < 8; n++) atomicAdd(dst[i], x);", "EXT_shader_atomic_float"),
    ],
)
def test_sums_outside_the_invocation_are_rounded_too(honest, body, extensions):
    example = kernel(body, 0.1, extensions=extensions)
    between, given = example.judge(honest), example.on(honest)
    assert worst(between(given, np.nextafter(given, np.float32(0)))) == Leeway.ROUNDING
    assert between(given, given * 1.0001).beyond.all()


def test_an_atomic_sum_whose_error_is_not_finite_adds_minus_zero(honest):
    """The copy adds each atomic's rounding error with a second atomic. For an infinite sum that error is NaN."""
    body = "dst[i] = 1.0; atomicAdd(dst[i], x);"
    example = kernel(body, [np.inf, -np.inf, 2.0], extensions="EXT_shader_atomic_float")
    copy = RoundingCopy(example.flow, example.builder)
    job = MovedJob([(copy, example.builder)], example.inputs, USUAL_BITS).make_run(Moves(seed=1, gain=1.0))
    assert values_of(honest.run(job).data, *example.output)[:3].tolist() == [np.inf, -np.inf, 3.0]

    # The sum cannot show which zero was added to it, so look at the code.
    flow = flow_in(copy.binary)
    _original, correction = (each for each in flow.code if each.opcode == Op.AtomicFAddEXT)
    *_, added = correction.operand_ids()
    _is_finite, _error, otherwise = flow.ctx.definition(added).operand_ids()
    assert np.float32(flow.ctx.constants.get(otherwise).value).tobytes() == np.float32(-0.0).tobytes()


@pytest.mark.table
@pytest.mark.parametrize("spice", ["zeros", "edges", "tiny"])
def test_drivers_agree_on_special_values_but_for_liberties(honest, worker, spice):
    texts = ("x * y + x", "x / y", "min(x, y)", "x < y ? 1.0 : 2.0", "sign(x)", "fract(x)", "atan(x)")
    lines = (f"dst[{row * N} + i] = {text};" for row, text in enumerate((*texts, "length(vec2(x, y))", "exp(x)")))
    source = compute("float y = src[i + 64];" + "\n".join(lines))
    example = Example(source, "dst", style=Style("signed", "few", spice), groups=(1, 1, 1))
    assert worst(example.judge(honest)(example.on(honest), example.on(worker))) < Leeway.BEYOND
