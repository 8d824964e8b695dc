"""The proofs of which code cannot run, and of which cannot change an output."""

import operator
from itertools import product
from random import Random

import numpy as np
import pytest

from gpuval.harness.inputs.values import BASIC_STYLES, InputGenerator, Style
from gpuval.instrument.block_coverage import BlockCoverage
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.launch import CONTROL
from gpuval.instrument.mutants import Mutant, MutantCopy, Mutation
from gpuval.instrument.mutation_points import can_mutate
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.idle_code import find_used_components
from gpuval.pairs.modules import paired
from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.runtime.worker import Worker
from gpuval.spirv.analysis.ranges import floats, integers
from gpuval.spirv.analysis.ranges.intervals import Interval, integer_bounds
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.tools.glsl import prebuild
from tests.check.pairs import binary, compute, fragment, sides
from tests.instrument.shaders import Example, flow_in
from tests.spirv.random_kernels import random_kernel

HELPERS = """
layout(constant_id = 0) const bool DEBUG = false;
struct Material { bool metal; float gloss; };
int global = 3;
Material make(float gloss) { return Material(false, gloss); }
bool is_metal(Material m) { return m.metal; }
int twice(int n) { return 2 * n; }
void split(float v, out float low, out float high) { low = v - 1.0; high = tan(v); }
"""
# MARK is a statement whose block is looked for.
DEAD = [
    "if (min(p.mode, 3u) > 7u) MARK",
    "if ((p.mode & 3u) == 4u || p.mode % 5u > 4u) MARK",
    "if (clamp(x, 0.0, 1.0) * 2.0 > 2.5) MARK",
    "if (abs(x) < 0.0 || x * x < -1.0 || fract(x) > 1.0) MARK",
    "if (is_metal(make(x))) MARK",
    "if (twice(p.level & 1) > 2 || twice(p.level) == p.level && global != 3) MARK",
    "ivec2 v = ivec2(p.level, 1); if (v.yx.x != 1) MARK",
    "for (int k = 0; k < 4; k++) if (k < 0 || k > 3) MARK",
    "bool found = false; for (uint k = 0u; k < p.count; k++) if (found) { found = p.on; MARK }",
    "if (p.level > 5) { if (p.level == 2) MARK }",
    "if (p.level < 0 || p.level > 9) return; if (p.level == 12) MARK",
    "if (x > p.gain) { dst[0] = x; if (!(x > p.gain)) MARK }",
    "if (x < 1.0 && x > 2.0) MARK",
    "switch (p.mode & 1u) { case 0u: dst[0] = x; break; case 1u: break; default: MARK }",
    "if (gl_LocalInvocationID.x >= 64u) MARK",
]
LIVE = [
    "if (min(p.mode, 8u) > 7u) MARK",
    "if (DEBUG) MARK",
    "if (!(clamp(x, 0.0, 1.0) <= 1.0)) MARK",  # NaN
    "float zero = 0.0; if (isnan(x * zero)) MARK",
    "if (p.level > 0 && p.level + 1 < 0) MARK",  # it wraps round
    "if (abs(p.level) < 0) MARK",
    "if (uint(min(p.level, 3)) > 7u) MARK",
    "float tenth = 0.1; if (tenth * 10.0 != 1.0) MARK",  # a driver may keep more bits
    "int n = 0; for (uint k = 0u; k < p.count; k++) { if (n == 100) MARK n += 2; }",
    "int a = 0, b = 0; for (uint k = 0u; k < p.count; k++) { if (a == 1) MARK a = b; b = 1; }",
    "if (dst[0] > 1.0) { dst[i] = 0.0; if (dst[0] < 1.0) MARK }",
    "int t[2] = int[](0, 0); t[p.mode & 1u] = 1; if (t[1] == 1) MARK",
    "float whole = 0.0; modf(x, whole); if (whole > 1.0) MARK",
]
# The tangent is what is looked for.
IDLE = [
    "float t = tan(x); dst[i] = x;",
    "float t = tan(x); t = x; dst[i] = t;",
    "float low, high; split(x, low, high); dst[i] = low;",
    "dst[i] = float(is_metal(make(tan(x))));",
    "vec2 v = vec2(tan(x), x) * p.gain; dst[i] = v.y;",
    "float zero = 0.0; dst[i] = x + zero * tan(x);",
    "float zero = 0.0; dst[i] = mix(x, tan(x), zero);",
    "float t = tan(x); dst[i] = global > 5 ? t : x;",
    "float t = tan(x); dst[i] = max(2.0, clamp(t, 0.0, 1.0));",
    "float t = tan(x); if (global > 5) dst[i] = t;",
    "float unused; if (tan(x) > 0.0) unused = 1.0; dst[i] = x;",
    "if (tan(x) > 0.0) { if (global > 5) return; } dst[i] = x;",
    "float sum = 0.0; for (int k = 0; k < 4; k++) sum += tan(sum); dst[i] = x;",
]
USED = [
    "float t = tan(x); if (p.on) t = x; dst[i] = t;",
    "float zero = 0.0; dst[i] = float(isnan(zero * tan(x)));",
    "float zero = 0.0; precise float t = zero * tan(x); dst[i] = t;",
    "if (tan(x) > 0.0) return; dst[i] = x;",
    "float t = 1.0; if (tan(x) > 0.0) t = 2.0; dst[i] = t;",
    "float old = 0.0, new = 0.0; for (uint k = 0u; k < p.count; k++) { old = new; new = tan(x); } dst[i] = old;",
    "int k = 0; while (k < 9) { k++; if (tan(x) > 0.0) break; } dst[i] = float(k);",
    "float t[2] = float[](0.0, 1.0); dst[i] = t[int(tan(x)) & 1];",
    "float t[400]; t[i] = tan(x); t[0] = 1.0; dst[i] = t[p.mode];",
    "if (DEBUG) dst[i] = tan(x);",
]


def kernel(body):
    return compute(body.replace("MARK", "dst[i] = tan(x);"), HELPERS)


def optimise(module):
    return apply_passes(module, parse_passes(["exec:spirv-opt -O {in} -o {out}"])).binary


def find_tangents(flow):
    code = (each for block in flow.reachable_blocks for each in block.body)
    return [each for each in code if flow.ctx.mnemonic(each) == "Tan"]


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    prebuild(map(kernel, DEAD + LIVE + IDLE + USED))


@pytest.mark.parametrize("body", DEAD + LIVE)
def test_a_block_is_dead_only_if_no_input_reaches_it(body):
    flow = flow_in(binary(kernel(body)))
    (tangent,) = find_tangents(flow)
    assert (tangent.origin in flow.live_code) == (body in LIVE)


@pytest.mark.parametrize("body", IDLE + USED)
def test_a_value_is_idle_only_if_it_cannot_change_an_output(body):
    flow = flow_in(binary(kernel(body)))
    (tangent,) = find_tangents(flow)
    assert (tangent in flow.idle) == (body in IDLE)


def test_the_same_blocks_are_dead_in_optimised_code():
    # Each is a case of its own, so that an early return in one decides nothing in the others.
    cases = " ".join(f"case {number}u: {{ {body} break; }}" for number, body in enumerate(DEAD))
    flow = flow_in(optimise(binary(kernel(f"switch (floatBitsToUint(p.bias)) {{ {cases} }}"))))
    assert find_tangents(flow)
    assert not any(each.origin in flow.live_code for each in find_tangents(flow))


def test_only_the_components_that_reach_an_output_are_used():
    flow = flow_in(binary(fragment("color = tan(uv.xyxy); color.g = 0.0; if (uv.x > 0.5) discard; color.a = 1.0;")))
    (tangent,) = find_tangents(flow)
    assert flow.components_used[tangent] == 0b0101
    assert all(each in flow.components_used for each in flow.code if each.opcode in (Op.Kill, Op.FOrdGreaterThan))


@pytest.mark.parametrize(
    ("change", "is_excused"), [("<<min(p.mode, 3u)|min(p.mode, 2u)>>", True), ("<<min|max>>(p.mode & 3u, 8u)", False)]
)
def test_changed_code_under_a_proof_is_excused_only_if_both_sides_prove_the_same(change, is_excused):
    source = compute(f"dst[i] = x * p.gain + p.bias; if ({change} > 7u) dst[i] = 0.0;")
    (pair,) = pairs_of(paired("shader", *map(binary, sides(source)), ("original", "rewrite")))
    for (_flow, changed), used in zip(pair.changed_code(), find_used_components(pair), strict=True):
        assert changed
        assert used.keys().isdisjoint(changed) == is_excused


def test_a_component_that_is_never_set_is_used_only_by_arithmetic():
    loop = "vec4 c; c.rg = uv; for (int k = 0; k < int(uv.y); k++) { c.r *= 0.5; c.b += uv.x; } color = c;"
    module = binary(fragment(loop))
    for flow in map(flow_in, (module, optimise(module))):
        (store,) = flow.output_writes
        assert flow.components_used[store] == 0b0111


def _truncate(a, b):
    return int(a / b)


INTEGER_OPERATIONS = [
    *((integers.CORE_RULES[opcode], operation) for opcode, operation in {
        Op.IAdd: operator.add, Op.ISub: operator.sub, Op.IMul: operator.mul, Op.SNegate: operator.neg,
        Op.Not: operator.invert, Op.UDiv: _truncate, Op.SDiv: _truncate, Op.UMod: operator.mod, Op.SMod: operator.mod,
        Op.SRem: lambda a, b: a - b * _truncate(a, b), Op.BitwiseAnd: operator.and_, Op.BitwiseOr: operator.or_,
        Op.BitwiseXor: operator.xor, Op.ShiftLeftLogical: operator.lshift, Op.ShiftRightLogical: operator.rshift,
        Op.ShiftRightArithmetic: operator.rshift, Op.BitCount: int.bit_count,
    }.items()),
    *((integers.GLSL_RULES[number], operation) for number, operation in {
        Glsl.SAbs: abs, Glsl.SSign: np.sign, Glsl.UMin: min, Glsl.SMin: min, Glsl.UMax: max, Glsl.SMax: max,
        Glsl.SClamp: np.clip,
    }.items()),
]  # fmt: skip


def test_each_integer_rule_holds_every_result_of_four_bit_operands():
    dice, width = Random(0), 4
    for (rule, operation), _ in product(INTEGER_OPERATIONS, range(150)):
        lows = [dice.randrange(-20, 20) for _ in range(rule.compute.__code__.co_argcount)]
        ranges = [Interval(low, low + dice.choice([0, 0, 1, 2, 5])) for low in lows]
        result = rule.compute(*(rule.read(each, width) for each in ranges))
        low, high = integer_bounds(result, width, signed=False)
        if high - low == 15:
            continue
        for numbers in product(*(range(each.low, each.high + 1) for each in ranges)):
            operands = [integer_bounds(Interval(each, each), width, bool(rule.signed))[0] for each in numbers]
            assert low <= operation(*operands) % 16 <= high, (rule, ranges, numbers)


FLOAT_OPERATIONS = [
    (floats.multiply, np.multiply), (floats.square, np.square), (floats.at_half_precision, np.float16),
    *((floats.CORE_RULES[opcode], operation) for opcode, operation in {
        Op.FAdd: np.add, Op.FSub: np.subtract, Op.FDiv: np.divide,
    }.items()),
    *((floats.GLSL_RULES[number], operation) for number, operation in [
        (Glsl.FAbs, np.abs), (Glsl.FSign, np.sign), (Glsl.Floor, np.floor), (Glsl.Ceil, np.ceil),
        (Glsl.Round, np.round), (Glsl.Trunc, np.trunc), (Glsl.Fract, lambda a: a - np.floor(a)),
        (Glsl.FMin, np.fmin), (Glsl.FMin, np.minimum), (Glsl.FMax, np.fmax), (Glsl.FClamp, np.clip),
        (Glsl.Sin, np.sin), (Glsl.Sqrt, np.sqrt), (Glsl.Exp, np.exp), (Glsl.Pow, np.power),
        (Glsl.Step, lambda edge, a: np.float32(a >= edge)),
        (Glsl.FMix, lambda a, b, weight: a * (1 - weight) + b * weight),
    ]),
]  # fmt: skip
SIZES = np.float32([0, 2e-38, 1e-20, 0.1, 0.5, 1, 3, 1000.1, 1e20, 3e38, np.inf])


def test_each_float_rule_holds_every_result_of_awkward_operands():
    dice, numbers = Random(0), np.sort(np.concatenate([-SIZES, SIZES]))
    for (rule, operation), _ in product(FLOAT_OPERATIONS, range(150)):
        ranges, samples = [], []
        for _ in range(rule.__code__.co_argcount):
            first = dice.randrange(len(numbers))
            inside, may_be_nan = numbers[first : first + dice.choice([1, 2, 6])], dice.random() < 0.2
            ranges.append(Interval(float(inside[0]), float(inside[-1]), may_be_nan))
            samples.append(np.append(inside, np.float32("nan")) if may_be_nan else inside)
        low, high, may_be_nan = rule(*ranges)
        with np.errstate(all="ignore"):
            results = np.float64(operation(*np.meshgrid(*samples)))
        assert np.where(np.isnan(results), may_be_nan, (low <= results) & (results <= high)).all(), (rule, ranges)


STYLES = [*BASIC_STYLES, Style("wide", "any")]


def check_proofs(worker, module):
    """Hold one module's proofs against a driver, and return how many blocks are dead and how many values idle."""
    example = Example(module, "dst")
    flow, launch = example.flow, example.builder
    inputs = [InputGenerator(launch, seed, False, 0).make(style) for seed in range(3) for style in STYLES]

    copy = InstrumentedCopy(flow, launch)
    coverage = BlockCoverage(copy)
    copy.build([coverage])
    dead = set(flow.reachable_blocks).difference(flow.live_blocks)
    for outputs in worker.run_all(launch.job(copy.binary, each, copy.pack_control()) for each in inputs):
        words = np.bitwise_or.reduce(copy.unpack_control(outputs.data[CONTROL]).records[:, coverage.columns])
        ran = np.unpackbits(words.view(np.uint8), bitorder="little")
        assert ran[coverage.bit_at[flow.live_blocks[0].label.origin]]
        assert not [block.id for block in dead if ran[coverage.bit_at[block.label.origin]]]

    # What a proof rests on must stay as it is, and so must a loop's exit, or the loop would not end.
    kept = flow.behind(map(flow.ctx.definition, flow.loop_conditions), by_control=False)
    kept |= {each for each in flow.code if each.opcode == Op.BranchConditional and each.args[0] in flow.loop_conditions}
    kept.update(flow.proofs.used_with_premises)
    idle = [each for each in flow.live_code.values() if each not in kept and can_mutate(flow.ctx, each)]
    mutants = MutantCopy(flow, launch, idle)
    mutant = Mutant(Mutation(-2.0, 3.0, 1, 1), points=[each.origin for each in idle])
    for each in inputs:
        assert not mutants.influence(worker.run_all, each).moved_by(mutant)
    return len(dead), len(idle)


def test_on_a_driver_no_dead_block_runs_and_no_idle_value_moves_an_output(lavapipe):
    sources = [random_kernel(seed) for seed in range(8)]
    prebuild(sources)
    with Worker(lavapipe, timeout=60) as worker:
        modules = [*map(binary, sources), *(optimise(binary(source)) for source in sources[:3])]
        dead, idle = np.sum([check_proofs(worker, module) for module in modules], axis=0)
    assert dead > 10 and idle > 100
