import operator
import random

import pytest

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.evolution import Recurrence
from gpuval.spirv.ir.module import Block, Function, Instruction, Module
from gpuval.spirv.liveness import Liveness
from gpuval.spirv.loops import Loops, Structure
from gpuval.spirv.pressure import Pressure
from gpuval.spirv.trips import TripCounts, Trips, _first_pass
from gpuval.spirv.values import ValueNumbers
from tests.spirv.modules import LARGE, Named, compute, module, rewrite


def reached(edges, starts, without):
    seen = [node for node in starts if node != without]
    for node in seen:
        seen += {each for each in edges[node] if each != without and each not in seen}
    return seen


@pytest.mark.parametrize("seed", range(30))
def test_dominators_of_random_graphs_match_their_definition(seed):
    rng = random.Random(seed)
    labels = range(1, 11)
    blocks = []
    for label in labels:
        a, b = rng.choices(labels[1:], k=2)
        opcode, args = rng.choice([(Op.Return, []), (Op.Branch, [a]), *[(Op.BranchConditional, [99, a, b])] * 3])
        blocks.append(Block(Instruction(Op.Label, 0, label, []), [Instruction(opcode, 0, 0, args)]))
    function = Function([Instruction(Op.Function, 97, 98, [0, 96])], blocks)
    ctx = Context(Module(functions=[function]))
    cfg = ctx.cfg(function)
    ends = [label for label in labels if not cfg.successors[label]]
    assert set(cfg.order) == set(reached(cfg.successors, [1], None))
    for tree, edges, starts in (
        (ctx.dominators(function), cfg.successors, [1]),
        (ctx.post_dominators(function), cfg.predecessors, ends),
    ):
        for b in reached(edges, starts, None):
            above = {a for a in labels if b not in reached(edges, starts, a)}
            assert {a for a in labels if tree.dominates(a, b)} == above
            assert {a for a in labels if tree.dominates(a, tree.parent(b))} == above - {b}


def test_structure_and_nesting():
    ctx = Named.of(compute("for (int i = 0; i < n; i++) { if (f[i] > 0) { while (f[0] > 1) f[0] /= 2; } } f[1] = 0;"))
    outer, inner = ctx.analysis(Loops, ctx.main).by_header.values()
    assert (outer.depth, outer.parent, inner.depth, inner.parent) == (1, None, 2, outer.header)
    header = ctx.analysis(Structure, ctx.main).header
    selection = header[inner.header]
    assert ctx.cfg(ctx.main).blocks[selection].merge.opcode == Op.SelectionMerge
    assert [header[b] for b in (inner.merge, selection, outer.latch, outer.merge)] == [
        selection,
        *[outer.header] * 2,
        None,
    ]
    assert list(ctx.analysis(Loops, ctx.main).around(inner.latch)) == [inner, outer]


@pytest.mark.parametrize("optimised", [False, True])
@pytest.mark.parametrize(
    ("loop", "trips"),
    [
        ("for (int i = 0; i < 10; i++) f[0] *= 2;", [Trips(10, True)]),
        ("for (int i = 9; i >= -1; i -= 2) f[0] *= 2;", [Trips(6, True)]),
        ("for (uint i = 3; 12 != i; i += 3) f[0] *= 2;", [Trips(3, True)]),
        ("for (int i = 0; 2 * i + 1 < 10; i++) f[0] *= 2;", [Trips(5, True)]),
        ("for (int i = 5; i < 5; i++) f[0] *= 2;", [Trips(0, True)]),
        ("int r = 2; for (int i = -r; i <= r; i++) f[0] *= 2;", [Trips(5, True)]),
        ("int i = 0; do { f[0] *= 2; } while (++i < 4);", [Trips(4, True)]),
        ("for (int i = 0; i < 8; i++) { if (f[i] > 0) break; f[0] *= 2; }", [Trips(8, False)]),
        ("for (int i = 0; i < 8; i++) { if (f[i] > 0) return; f[0] *= 2; }", [Trips(8, False)]),
        ("for (int i = 0; i < 2; i++) for (int j = 0; j < 3; j++) f[j] *= 2;", [Trips(2, True), Trips(3, True)]),
        ("for (int i = 0; i < 2; i++) for (int j = i; j < 3; j++) f[j] *= 2;", [Trips(2, True), None]),
        ("for (int i = 0; i < n; i++) f[0] *= 2;", [None]),
        ("for (int i = 0; i < 8; i++) { if (f[i] > 0) i--; }", [None]),
        ("for (int i = 0; i < 8; ) { if (f[i] > 0) i++; f[0] *= 2; }", [None]),
        ("for (int i = 0; i < 8; i++) reset(i);", [None]),
        ("for (uint i = 3; i >= 0; i--) f[0] *= 2;", [None]),
        ("for (int i = 0; i != 7; i += 2) f[0] *= 2;", [None]),
    ],
)
@pytest.mark.sampled
def test_trip_counts(loop, trips, optimised):
    binary = compute(loop, "void reset(inout int i) { i = n; }")
    ctx = Named.of(rewrite(binary, "exec:spirv-opt --ssa-rewrite {in} -o {out}").binary if optimised else binary)
    counts = ctx.analysis(TripCounts, ctx.main).by_header
    assert [counts.get(header) for header in ctx.analysis(Loops, ctx.main).by_header] == trips


def test_a_trip_count_is_never_wrong_against_running_the_loop():
    rng, known = random.Random(0), 0
    for _ in range(3000):
        a, b = Recurrence(rng.randrange(256), rng.randint(-5, 5)), Recurrence(rng.randrange(256), rng.choice([0, 0, 1]))
        test = rng.choice([operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge])
        signed, outcome = rng.random() < 0.5, rng.random() < 0.5
        if (first := _first_pass(a, b, test, signed, 8, outcome)) is not None:
            known += 1
            values = [[(r.start + r.step * n + 128 * signed) % 256 for r in (a, b)] for n in range(first + 1)]
            assert [test(*pair) for pair in values].index(outcome) == first
    assert known > 1500


def test_value_numbers_join_only_what_is_surely_equal():
    body = """
    %x2 = OpLoad %float %cell; %copy = OpCopyObject %float %x
    %a = OpFAdd %float %x %zero; %b = OpFAdd %float %copy %zero
    %relaxed = OpFAdd %float %x %zero; %in1 = OpLoad %float %input; %in2 = OpLoad %float %input
    """
    declarations = "%pointer = OpTypePointer Input %float; %input = OpVariable %pointer Input"
    ctx = Named.of(module(body, declarations, "OpDecorate %relaxed RelaxedPrecision"))
    number = ctx.analysis(ValueNumbers, ctx.main).number
    numbers = [number(ctx[name]) for name in ("x2", "b", "relaxed", "in2")]
    assert numbers == [ctx[name] for name in ("x2", "a", "relaxed", "in1")]


@pytest.mark.parametrize(
    ("body", "peak"),
    [
        ("f[0] = f[1];", 1),
        ("f[0] = f[1] * f[2] + f[3] * f[4];", 3),
        ("vec4 v = vec4(f[0]); for (int i = 0; i < 2; i++) f[i] = 1; f[2] = length(v);", 6),
        ("vec4 v = vec4(f[0]); f[2] = length(v); for (int i = 0; i < 2; i++) f[i] = 1;", 4),
        ("f[5] = f[1] * f[2]; float a[6]; a[0] = 1; a[1] = 2; f[0] = a[1];", 6),
    ],
)
def test_register_pressure(body, peak):
    ctx = Named.of(compute(body))
    assert ctx.analysis(Pressure, ctx.main).peak == peak


def test_liveness_of_interface_variables():
    declarations = """
    layout(binding = 1) uniform A { float v; } wanted; layout(binding = 2) uniform B { float v; } ignored;
    layout(binding = 3, r32f) uniform image2D picture; layout(binding = 4) buffer C { uint v; } counter;
    void deep() { imageStore(picture, ivec2(0), vec4(wanted.v)); atomicAdd(counter.v, 1); }
    """
    ctx = Named.of(compute("ignored.v * 2.0; deep();", declarations))
    access = ctx.analysis(Liveness).by_entry[ctx.main.id]
    assert sorted(map(ctx.name, access.read)) == ["counter", "wanted"]
    assert sorted(map(ctx.name, access.written)) == ["counter", "picture"]


@pytest.mark.parametrize("shape", LARGE)
def test_long_chains_meet_no_recursion_limit(shape):
    ctx = Named.of(LARGE[shape](9000))
    first, last = ctx.main.blocks[0].id, ctx.main.blocks[-1].id
    assert ctx.dominators(ctx.main).dominates(first, last) and ctx.post_dominators(ctx.main).dominates(last, first)
    assert ctx.call_tree() == ctx.module.functions
    assert ctx.analysis(TripCounts, ctx.main).by_header == {}
    assert ctx.analysis(Pressure, ctx.main).peak <= 3
    assert not ctx.analysis(Liveness).by_entry[ctx.main.id].written
