"""Each freedom that Vulkan grants passes, and a value just past it does not."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.harness.options import Variation
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.instrument.rounding.own_bounds import OwnBound
from gpuval.instrument.rounding.precision import ONE_DEVICE, USUAL_BITS
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Capability, ExecutionMode, Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import binary, compute, fragment
from tests.instrument.shaders import Example, worst
from tests.instrument.test_rounding import HALVES, LONG, N, X, kernel
from tests.instrument.test_rounding_draws import CUBE, PLANE, SLOPED, SMOOTH

INTRINSICS = "EXT_spirv_intrinsics"
FLUSHES = 'spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4465], 4460, 32);'
NOT_NAN, NOT_INF, NO_SIGNED_ZERO = 1, 2, 4
# Each is barely above or below a half, so that rounding to the nearest never goes the far way.
NEAR_HALVES = X.astype("f2").astype("f4") * np.resize(np.float32([1.00001, 0.99999]), N)


def halves_around(values):
    """Return the halves two steps below each value, one below, one above and two above."""
    below = (values.view("u4") & 0xFFFFE000).view("f4").astype("f2").view("u2")
    return [(below - 1 + step).view("f2") for step in range(4)]


def stored(format, texel, **more):
    text = f"""#version 460
        layout(local_size_x = 64) in;
        layout(binding = 0, {format}) writeonly uniform image2D t;
        layout(binding = 1) readonly buffer B {{ float src[]; }};
        void main() {{ uint i = gl_LocalInvocationID.x; imageStore(t, ivec2(i, 0), vec4(src[i])); }}"""
    return Example(GlslSource(text, "comp"), "t", {"src": texel}, groups=(1, 1, 1), sizes={"t": (N, 1)}, **more)


def test_a_texel_takes_either_neighbouring_half_and_no_other(honest):
    example = stored("r16f", NEAR_HALVES)
    bounds = example.spread(honest)[example.output]
    beyond = [bounds.of(each.reshape(example.output[1].shape)).beyond.mean() for each in halves_around(NEAR_HALVES)]
    assert beyond == [1, 0, 0, 1]


@pytest.mark.parametrize(("format", "steps"), [("r8", 255), ("r8_snorm", 127), ("r16", 65535)])
def test_a_texel_takes_either_neighbouring_integer_and_no_other(honest, format, steps):
    below = np.arange(N) + 3
    example = stored(format, (below + np.resize([0.001, 0.999], N)) / steps)
    bounds, field = example.spread(honest)[example.output], example.output[1]
    texels = [(below + step).astype(field.dtype).reshape(field.shape) for step in (-1, 0, 1, 2)]
    assert [bounds.of(each).beyond.mean() for each in texels] == [1, 0, 0, 1]


def test_each_channel_of_a_packed_float_has_its_own_step(honest):
    example = stored("r11f_g11f_b10f", np.full(N, 1.001))
    bounds, field = example.spread(honest)[example.output], example.output[1]
    ones = 15 << 6 | 15 << 17 | 15 << 27
    for lowest_bit in (0, 11, 22):
        texels = [np.full(field.shape, ones + step * 2**lowest_bit, field.dtype) for step in (-1, 0, 1, 2)]
        assert [bounds.of(each).beyond.mean() for each in texels] == [1, 0, 0, 1]


@pytest.mark.parametrize("text", ["float(float16_t(x))", "unpackHalf2x16(packHalf2x16(vec2(x))).y"])
def test_a_conversion_takes_either_neighbouring_half_and_no_other(honest, text):
    example = kernel(f"dst[i] = {text};", NEAR_HALVES, extensions=HALVES)
    bounds = example.spread(honest)[example.output]
    assert [bounds.of(each.astype("f4")).beyond.mean() for each in halves_around(NEAR_HALVES)] == [1, 0, 0, 1]


def test_a_value_too_large_for_a_half_becomes_the_largest_or_infinity(honest):
    example = kernel("dst[i] = float(packHalf2x16(vec2(x)) >> 16);", [1e6, 60000.0])
    classed = example.judge(honest)(np.full(N, 0x7BFF), np.full(N, 0x7C00))
    assert classed.leeway[:2].tolist() == [Leeway.ROUNDING, Leeway.BEYOND]


def test_a_texel_too_large_for_a_half_has_only_two_values(honest):
    example = stored("r16f", np.full(N, 1e6))
    between, shape = example.judge(honest), example.output[1].shape
    classed = between(np.full(shape, 65504), np.full(shape, np.inf))
    assert (worst(classed), classed.wide.any()) == (Leeway.ROUNDING, False)
    assert between(np.full(shape, 65504), np.full(shape, 60000)).beyond.all()


def test_a_relaxed_overflow_times_zero_may_be_nan(honest):
    body = "mediump float large = x, zero = src[0] - src[0]; dst[i] = large * zero;"
    classed = kernel(body, [1.0, 1e6]).judge(honest)(np.zeros(N), np.full(N, np.nan))
    assert classed.leeway[:2].tolist() == [Leeway.BEYOND, Leeway.LIBERTY]


def test_relaxed_values_that_round_to_one_half_may_be_equal(honest):
    body = "mediump float a = x, b = src[0]; dst[i] = a == b ? 1.0 : 0.0;"
    classed = kernel(body, [0.30001, 0.30002, 0.31]).judge(honest)(np.zeros(N), np.ones(N))
    assert classed.leeway[1:3].tolist() == [Leeway.ROUNDING, Leeway.BEYOND]


@pytest.mark.parametrize(("precision", "expected"), [("mediump", Leeway.ROUNDING), ("highp", Leeway.BEYOND)])
def test_a_relaxed_matrix_may_lose_bits(honest, precision, expected):
    body = f"{precision} mat2 m = mat2(src[i], 0, 0, 1); highp vec2 v = vec2(sign(x)); dst[i] = (m * v).x;"
    assert worst(kernel(body).judge(honest)(X, X.astype("f2"))) == expected


@pytest.mark.parametrize(("precision", "expected"), [("mediump", Leeway.ROUNDING), ("highp", Leeway.BEYOND)])
def test_a_relaxed_sample_may_lose_bits_of_its_coordinate(honest, precision, expected):
    sampler = f"layout(binding = 0) uniform {precision} sampler2D t;"
    example = Example(fragment("color = textureLod(t, uv + 8.0, 0.0);", sampler), "color", style=SMOOTH)
    in_halves = fragment("color = textureLod(t, unpackHalf2x16(packHalf2x16(uv + 8.0)), 0.0);", sampler)
    classed = example.judge(honest, ONE_DEVICE)(example.on(honest), example.on(honest, binary(in_halves)))
    assert worst(classed) == expected


@pytest.mark.parametrize(
    "text", ["(x - 1000.0) * 0.1", "(x - 1000.0) / 10.0", "dot(vec2(x, 3.0) - vec2(1000.0, 3.0), vec2(0.1))"]
)
def test_a_product_may_be_multiplied_out_unless_it_is_precise(honest, text):
    n = np.arange(990, 990 + N, dtype="f4")
    plain, multiplied_out = (n - 1000) * np.float32(0.1), n * np.float32(0.1) - 100
    between = kernel(f"dst[i] = {text};", n).judge(honest)
    assert worst(between(plain, multiplied_out)) == Leeway.ROUNDING
    assert between(plain, plain + 2e-4).beyond.all()
    precise = kernel(f"precise float r = {text}; dst[i] = r;", n)
    assert worst(precise.judge(honest)(plain, multiplied_out)) == Leeway.BEYOND


def test_a_square_of_a_difference_may_be_multiplied_out(honest):
    x = X + np.float32(100)
    between = kernel("float d = x - 100.5; dst[i] = d * d + 1.0;", x).judge(honest)
    plain = (x - np.float32(100.5)) ** 2 + 1
    assert worst(between(plain, x * x - 201 * x + np.float32(100.5**2) + 1)) == Leeway.ROUNDING
    assert between(plain, plain + 0.1).beyond.all()


def test_fusing_inside_a_hash_may_give_any_of_its_values(honest):
    """Doubles stand for fused operations, which round only once."""
    stir = "float stir(float x) { x *= 29.0 * x + 0.3; return x - floor(x / 251.0) * 251.0; }"
    example = kernel("dst[i] = fract(stir(stir(stir(x + 1.0))) * 0.03);", declarations=stir)

    def hashed(inner_type):
        x = np.resize(X, N) + np.float32(1)
        for _ in range(3):
            x *= (29 * x.astype(inner_type) + np.float32(0.3)).astype("f4")
            x = (x - np.floor(x / 251).astype(inner_type) * 251).astype("f4")
        return x * 0.03 % 1

    between, plain, fused = example.judge(honest), hashed("f4"), hashed("f8")
    assert np.abs(plain - fused).max() > 0.5
    assert worst(between(plain, fused)) == Leeway.ROUNDING
    assert between(plain, plain + 5).beyond.all()


def test_a_divisor_that_cancels_within_its_error_bounds_nothing(honest):
    """The error comes from `sin`, so the subtraction's own bound does not reach zero."""
    between = kernel("dst[i] = 1.0 / (sin(x) - 0.4794);", [0.5, 0.6]).judge(honest)
    classed = between(np.full(N, 4e4), np.full(N, 3e9))
    assert classed.leeway[:2].tolist() == [Leeway.ROUNDING, Leeway.BEYOND]
    assert classed.wide[0]


def test_a_pole_bounds_nothing_even_if_it_is_scaled_down_and_added_to(honest):
    between = kernel("dst[i] = 1.0 + 1e-7 / (sin(x) - 0.4794);", [0.5, 0.6]).judge(honest)
    is_at_pole = np.arange(N) % 2 == 0
    assert worst(between(np.ones(N), np.where(is_at_pole, 30.0, 1.0))) == Leeway.ROUNDING
    assert worst(between(np.ones(N), np.where(is_at_pole, np.inf, 1.0))) == Leeway.ROUNDING
    assert between(np.ones(N), np.full(N, 1.001)).beyond[~is_at_pole].all()


def test_a_decision_that_seldom_tips_is_no_pole(honest):
    between = kernel("float s = sin(x); dst[i] = s + (s > 0.47991 ? 100.0 : 0.0);", [0.5]).judge(honest)
    assert not between(np.full(N, 0.4794), np.full(N, 100.4799)).beyond.any()
    assert between(np.full(N, 0.4794), np.full(N, 200.0)).beyond.all()


def test_the_sine_of_an_angle_with_no_fraction_may_be_anything(honest):
    between = kernel("dst[i] = sin(x);", [3e38, 1e3]).judge(honest)
    assert between(np.zeros(N), np.full(N, 77.0)).leeway[:2].tolist() == [Leeway.LIBERTY, Leeway.BEYOND]


def test_a_quotient_has_no_bound_if_the_divisors_reciprocal_is_a_denormal(honest):
    between = kernel("dst[i] = 1e37 / x;", [1e38, 5e37]).judge(honest)
    assert between(np.resize([0.1, 0.2], N), np.full(N, -7.0)).leeway[:2].tolist() == [Leeway.LIBERTY, Leeway.BEYOND]


def test_an_infinity_frees_both_halves_of_a_packed_word(honest):
    between = kernel("dst[i] = unpackHalf2x16(packHalf2x16(vec2(x, 1.0))).y;", [-np.inf, 2.0]).judge(honest)
    assert between(np.ones(N), np.full(N, 1.5)).leeway[:2].tolist() == [Leeway.LIBERTY, Leeway.BEYOND]


def test_a_few_misses_prove_nothing_where_runs_keep_finding_outcomes(honest):
    example = kernel("dst[i] = fract(sin(x) * 43758.5453) > 0.998 ? 1.0 : 0.0;")
    spread, zeros = example.spread(honest), np.zeros(N, "f4")
    bounds = spread[example.output]
    while bounds.of(np.eye(N, dtype="f4")[0] * 7).beyond.any() and spread.widen():
        pass
    assert bounds.may_be_chance()
    assert bounds.of(zeros + 7).beyond.all()
    assert not bounds.may_be_chance()


def test_one_miss_is_a_fault_where_runs_find_no_new_outcomes(honest):
    example = kernel("dst[i] = sin(x) * 3.0;")
    spread, values = example.spread(honest), example.on(honest)
    values[5] += 0.1
    while spread[example.output].of(values).beyond.any() and spread.widen():
        pass
    assert not spread[example.output].may_be_chance()


def test_the_quick_test_accuses_only_what_the_full_one_does(honest):
    example = kernel("dst[i] = i < 8 ? x / (x - x) : sin(x);")
    bounds, given = example.spread(honest)[example.output], example.on(honest)
    for error in (0.0, 3e-4, 1e-3, 1e-2, np.nan):
        values = given + np.float32(error)
        assert not (bounds.outside(values) & ~bounds.between(given, values).beyond).any()
    assert bounds.outside(np.full(N, 2, "f4")).tolist() == [False] * 8 + [True] * (N - 8)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sin(x)", [0, OwnBound.LARGE_ANGLE]),
        ("x < 1.0 ? x : determinant(mat2(x, 1.0, 2.0, x))", [0, OwnBound.MATRIX_FUNCTION]),
        ("inverse(mat2(x, 1.0, 2.0, x))[0][1] > 0.0 ? 1.0 : 2.0", [OwnBound.MATRIX_FUNCTION] * 2),
        ("x < 1.0 ? x : float(double(x) * 0.1lf)", [0, OwnBound.DOUBLE_PRECISION]),
    ],
)
def test_an_element_has_gpuvals_own_bound_only_if_it_depends_on_one(honest, text, expected):
    example = kernel(f"dst[i] = {text};", [0.5, 4.0])
    assert example.spread(honest).find_own_bounds(example.output)[:2].tolist() == expected


@pytest.mark.parametrize(("mode", "expected"), [("", Leeway.LIBERTY), (FLUSHES, Leeway.BEYOND)])
def test_a_module_can_ask_to_flush_denormal_results(honest, mode, expected):
    example = kernel("dst[i] = (i & 1) == 0 ? x * 0.5 : x;", 1e-38, declarations=mode, extensions=INTRINSICS)
    classed = example.judge(honest)(np.zeros(N), np.resize([0.5e-38, 1e-38], N))
    assert classed.leeway[:2].tolist() == [expected, Leeway.LIBERTY]


def with_fast_math(source, flags):
    """Return the module with these flags of FPFastMathMode as its default for 32-bit floats."""
    ctx = Context(read_module(binary(source)))
    ctx.add_capability(Capability.FloatControls2)
    ctx.add_extension("SPV_KHR_float_controls2")
    mask = ctx.constants.id_of(ctx.types.get(Op.TypeInt, 32, 0), flags)
    _model, function, *_ = ctx.module.entry_points[0].args
    single = ctx.types.get(Op.TypeFloat, 32)
    ctx.module.modes.append(ctx.make(Op.ExecutionModeId, 0, function, ExecutionMode.FPFastMathDefault, single, mask))
    return write_module(ctx.module)


@pytest.mark.parametrize("text", ["x * 2.0", "abs(x)"])
@pytest.mark.parametrize(
    ("flags", "frees_nan", "frees_infinity"),
    [(0, False, False), (NO_SIGNED_ZERO, False, False), (NOT_NAN, True, False), (NOT_INF, False, True)],
)
def test_each_fast_math_flag_grants_only_its_own_liberty(honest, text, flags, frees_nan, frees_infinity):
    module = with_fast_math(compute(f"dst[i] = {text};", extensions=INTRINSICS), flags)
    specials = np.resize([np.nan, np.inf], N)
    example = Example(module, "dst", {"src": specials}, groups=(1, 1, 1), sizes={"dst": (N,)})
    assert (~example.judge(honest)(specials, np.ones(N)).beyond[:2]).tolist() == [frees_nan, frees_infinity]


def test_the_fused_instruction_rounds_only_once(honest):
    declaration = """spirv_instruction(extensions = ["SPV_KHR_fma"], capabilities = [6030], id = 4427)
        float fused(float a, float b, float c);"""
    body = "dst[i] = fused(x, x, -src[i + 64]);"
    source = compute(body, declaration, INTRINSICS)
    example = Example(
        source, "dst", {"src": np.append(X, X * X)}, groups=(1, 1, 1), sizes={"dst": (N,), "src": (2 * N,)}
    )
    residue, between = LONG * LONG - X * X, example.judge(honest)
    assert worst(example.spread(honest)[example.output].of(residue.astype("f4"))) == Leeway.ROUNDING
    assert between(residue, 0 * X).beyond[residue != 0].all()


MATRICES = "KHR_cooperative_matrix KHR_memory_scope_semantics KHR_shader_subgroup_basic " + HALVES
MATRIX_KERNEL = """
    #define MATRIX(type, use) coopmat<type, gl_ScopeSubgroup, 8, 8, gl_MatrixUse##use>
    if (gl_SubgroupID != 0) return;
    MATRIX(float, Accumulator) c;
    MATRIX(float16_t, A) a = MATRIX(float16_t, A)(0.3hf);
    MATRIX(float16_t, B) b = MATRIX(float16_t, B)(3.0hf);
    coopMatLoad(c, src, 0, 8, gl_CooperativeMatrixLayoutRowMajor);
    c = {};
    coopMatStore(c, dst, 0, 8, gl_CooperativeMatrixLayoutRowMajor);"""


@pytest.mark.parametrize(
    ("text", "allowed", "too_much"),
    [
        ("coopMatMulAdd(a, b, c)", 5e-7, 1e-5),
        ("c * 1.7 + c", 1e-7, 2e-6),
        ("MATRIX(float, Accumulator)(MATRIX(float16_t, Accumulator)(c))", 3e-4, 4e-3),
    ],
)
def test_cooperative_matrices_round_too(honest, text, allowed, too_much):
    example = kernel(MATRIX_KERNEL.format(text), extensions=MATRICES)
    between, given = example.judge(honest), example.on(honest)
    assert worst(between(given, given * (1 + allowed))) == Leeway.ROUNDING
    assert between(given, given * (1 + too_much)).beyond.all()


def one_pixel(texel, declarations, values, **pins):
    return Example(fragment(f"color = vec4({texel});", declarations), "color", values, size=(1, 1), **pins)


def list_allowed(example, worker, candidates, bits=USUAL_BITS):
    """Return those candidates that the example's only pixel may have in every channel."""
    between, given = example.judge(worker, bits), example.on(worker)
    return [each for each in candidates if not between(given, np.full(given.shape, each)).beyond.any()]


@pytest.mark.parametrize(("layer", "expected"), [(0.5, [0, 1]), (0.51, [1]), (1.5, [2])])
def test_a_tie_between_layers_goes_up_or_to_the_even_one(honest, layer, expected):
    layers = np.arange(3.0).reshape(3, 1, 1, 1) * np.ones((3, 2, 2, 4))
    sampler = "layout(binding = 0) uniform sampler2DArray t;"
    example = one_pixel(f"texture(t, vec3(0.3, 0.3, {layer}))", sampler, {"t": layers}, filter="nearest")
    assert list_allowed(example, honest, [0, 1, 2]) == expected
    assert len(list_allowed(example, honest, [0, 1, 2], ONE_DEVICE)) == 1


@pytest.mark.parametrize(("reference", "expected"), [(0.5, [0.0, 0.2, 0.9]), (0.1, [1.0])])
def test_a_filtered_compare_may_weigh_its_texels_in_any_way(honest, reference, expected):
    depths, sampler = np.array([[[0.25], [0.75]]]), "layout(binding = 0) uniform sampler2DShadow t;"
    example = one_pixel(f"texture(t, vec3(0.5, 0.5, {reference}))", sampler, {"t": depths}, filter="linear")
    candidates = [0.0, 0.2, 0.9, 3.0] if len(expected) > 1 else [0.0, 0.9, 1.0]
    assert list_allowed(example, honest, candidates) == expected
    assert not {0.2, 0.9} & set(list_allowed(example, honest, candidates, ONE_DEVICE))


@pytest.mark.parametrize(("format", "filter"), [("R8G8B8A8_UNORM", "nearest"), ("R32G32B32A32_SFLOAT", "linear")])
def test_a_texel_is_converted_and_blended_to_one_part_in_100_000(honest, format, filter):
    example = one_pixel(
        "textureLod(t, vec2(0.4), 0)", PLANE, {"t": np.full((2, 2, 4), 0.6)}, formats={"t": format}, filter=filter
    )
    assert list_allowed(example, honest, [0.600005, 0.60005]) == [0.600005]
    assert list_allowed(example, honest, [0.600005], ONE_DEVICE) == []


@pytest.mark.parametrize(("u", "expected"), [(np.inf, [1, 5]), (0.25, [1])])
def test_a_sample_at_no_finite_coordinate_may_be_anything(honest, u, expected):
    declarations = "layout(binding = 0) uniform sampler2D t; layout(location = 1) flat in float u;"
    example = one_pixel("textureLod(t, vec2(u), 0)", declarations, {"t": np.ones((2, 2, 4)), "u": u})
    assert list_allowed(example, honest, [1, 5]) == expected


def test_a_bias_is_clamped_to_the_lowest_limit_of_the_devices(honest):
    example = Example(fragment("color = texture(t, uv, 4.0);", PLANE), "color", style=SMOOTH, variation=SLOPED)
    given, clamped = example.on(honest), example.on(honest, binary(fragment("color = texture(t, uv, 2.0);", PLANE)))
    assert worst(example.judge(honest)(given, clamped)) == Leeway.BEYOND
    assert worst(example.judge(honest, replace(USUAL_BITS, lowest_bias_limit=2.0))(given, clamped)) < Leeway.BEYOND


@pytest.mark.parametrize(
    ("qualifier", "multisampled", "expected"),
    [
        ("centroid", True, Leeway.ROUNDING),
        ("", True, Leeway.ROUNDING),
        ("sample", True, Leeway.BEYOND),
        ("centroid", False, Leeway.BEYOND),
    ],
)
def test_with_several_samples_an_input_may_be_taken_anywhere_in_its_pixel(honest, qualifier, multisampled, expected):
    declaration = f"layout(location = 1) noperspective {qualifier} in vec4 v;"
    variation = Variation(zoom=1, slopes=1, multisampled=multisampled)
    example = Example(fragment("color = v;", declaration), "color", style=SMOOTH, variation=variation)
    given, moved = example.on(honest), example.on(honest, binary(fragment("color = v + 0.3 * dFdx(v);", declaration)))
    assert worst(example.judge(honest)(given, moved)) == expected
    assert worst(example.judge(honest, ONE_DEVICE)(given, moved)) == Leeway.BEYOND


def test_an_input_is_good_to_one_part_in_100_000_but_exact_on_one_device(honest):
    example = Example(fragment("color = uv.xyxy;"), "color", {"uv": 0.7})
    between, given = example.judge(honest), example.on(honest)
    assert [worst(between(given, given * factor)) for factor in (1.000009, 1.00005)] == [Leeway.ROUNDING, Leeway.BEYOND]
    assert example.judge(honest, ONE_DEVICE)(given, given * 1.0000002).beyond.all()


@pytest.mark.parametrize(("direction", "is_beyond"), [("0.99, 0.98, 1.0", False), ("0.99, 0.0, 1.0", True)])
def test_a_gather_at_a_cubes_corner_may_take_any_fourth_texel(honest, direction, is_beyond):
    faces = np.arange(6.0).reshape(6, 1, 1, 1) * np.ones((6, 4, 4, 4))
    example = one_pixel(f"textureGather(t, vec3({direction}))", CUBE, {"t": faces}, filter="linear")
    given = example.on(honest)
    assert example.judge(honest)(given, np.full_like(given, given.mean())).beyond.any() == is_beyond


def test_a_very_low_queried_level_may_be_clamped(honest):
    example = one_pixel("textureQueryLod(t, vec2(0.5)).y", PLANE, {})
    assert list_allowed(example, honest, [-31.75, -63.5, -100.0, 50.0]) == [-31.75, -63.5, -100.0]


@pytest.mark.parametrize(
    ("direction", "is_free"),
    [
        ("vec3(0.0)", True),
        ("vec3(at.x + at.y, 0.0, 0.0)", True),
        ("vec3(1.0, at * 1e38)", True),
        ("vec3(1.0, at / 1024.0)", False),
    ],
    ids=["none", "none in one pixel of the quad", "a huge one", "a direction"],
)
def test_a_cube_has_no_level_without_a_direction(honest, direction, is_free):
    body = f"vec2 at = floor(gl_FragCoord.xy); color = vec4(textureQueryLod(t, {direction}).x);"
    example = Example(fragment(body, CUBE), "color", size=(2, 2))
    given = example.on(honest)
    assert example.judge(honest)(given, np.full_like(given, 2.0)).beyond.any() != is_free
