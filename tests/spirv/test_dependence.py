"""The dependence graph, and the analyses of local variables beside it."""

from random import Random

import pytest

from gpuval.harness.job_builder import flow_of, runnable_entries
from gpuval.harness.resources.pins import Pins
from gpuval.spirv.analysis.local_variables import LocalVariables
from gpuval.spirv.analysis.reachability import ReachableBits, reachable
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.memory import read_by
from tests.check.pairs import binary, compute
from tests.spirv.modules import module

SRC, DST, PARAMS = (("binding", 0, binding) for binding in range(3))
MODE, LEVEL, COUNT, GAIN, BIAS = ((PARAMS, (member,)) for member in range(5))
INVOCATION = ("builtin", BuiltIn.GlobalInvocationId, 0), ()


def flow_in(data):
    ctx = Context(read_module(data))
    return flow_of(ctx, runnable_entries(ctx)[0])


def named(flow, name):
    return next(i for i in flow.ctx.module.instructions() if i.id and flow.ctx.name(i.id) == name)


def names(flow, instructions):
    return {flow.ctx.name(i.id) for i in instructions if i.id} - {""}


@pytest.mark.parametrize("seed", range(5))
def test_reachable_bits_agree_with_a_search_from_each_node_and_visit_each_once(seed):
    dice, visits = Random(seed), []
    edges = {node: [dice.randrange(60) for _ in range(dice.randrange(4))] for node in range(60)}

    def describe(node):
        visits.append(node)
        return 1 << node, edges[node]

    table = ReachableBits(describe)
    for node in dice.sample(range(60), 60):
        assert table[node] == sum(1 << each for each in reachable([node], edges.get))
    assert sorted(visits) == list(range(60))


def test_a_long_chain_needs_no_recursion():
    assert ReachableBits(lambda node: (int(node == 0), [node - 1] if node else []))[20_000] == 1


@pytest.fixture(scope="module")
def kernel():
    return flow_in(
        binary(
            compute(
                """
                float scaled = p.gain * 2.0;
                float far = scaled + p.bias;
                float decided = 0.0;
                if (p.mode == 1u) decided = 1.0;
                float returned;
                halve(p.gain, returned);
                atomicAdd(total, p.count);
                uint counted = total;
                imageStore(picture, ivec2(i), vec4(p.bias));
                float texel = imageLoad(picture, ivec2(0)).x;
                float by_lane = 0.0;
                if (i == 0u) { by_lane = 1.0; memoryBarrierBuffer(); }
                for (uint turn = 0u; turn < p.count + gl_WorkGroupID.x; turn++) barrier();
                dst[i] = far + decided + returned + float(counted) + texel + by_lane;
                """,
                """
                shared uint total;
                layout(binding = 3, r32f) uniform image2D picture;
                void halve(float whole, out float part) { part = whole / 2.0; }
                """,
            )
        )
    )


def test_sources_come_through_variables_calls_and_atomics_but_not_through_branches(kernel):
    expected = {"far": {GAIN, BIAS}, "decided": set(), "returned": {GAIN}, "counted": {COUNT}}
    assert {name: kernel.graph.source_set([named(kernel, name).id]) for name in expected} == expected
    assert kernel.graph.source_set([named(kernel, "x").id]) == {(SRC, (0,)), INVOCATION}


def test_the_nearest_source_is_first(kernel):
    assert kernel.sources([named(kernel, "far").id]) == [BIAS, GAIN]
    assert kernel.graph.only_source(named(kernel, "scaled").id) == GAIN
    assert kernel.graph.only_source(named(kernel, "far").id) is None


def test_a_slice_takes_in_branches_only_if_asked(kernel):
    decided = [named(kernel, "decided")]
    assert "p" in names(kernel, kernel.graph.backward_slice(decided))
    assert "p" not in names(kernel, kernel.graph.backward_slice(decided, by_control=False))


@pytest.mark.parametrize("by_control", [False, True])
def test_a_forward_slice_is_the_converse_of_the_backward_slices(kernel, by_control):
    behind = {i: kernel.graph.backward_slice([i], by_control) for i in kernel.code}
    for start in kernel.code:
        ahead = kernel.graph.forward_slice([start], by_control)
        assert ahead.intersection(kernel.code) == {i for i in kernel.code if start in behind[i]}


def test_a_read_of_an_image_sees_the_write_to_it(kernel):
    read, write = (next(i for i in kernel.code if i.opcode == opcode) for opcode in (Op.ImageRead, Op.ImageWrite))
    assert kernel.graph.stores_seen_by(read_by(kernel.ctx, read)) == {write}
    assert write in kernel.graph.backward_slice([read])


def test_a_load_sees_the_store_through_an_out_parameter(kernel):
    part = named(kernel, "part")
    (store,) = (i for i in kernel.ctx.users(part.id) if i.opcode == Op.Store)
    (call,) = kernel.calls[kernel.ctx.function_of(part).id]
    (load,) = (i for i in kernel.ctx.users(call.args[-1]) if i.opcode == Op.Load)
    assert kernel.graph.stores_seen_by(read_by(kernel.ctx, load)) == {store}


def test_uniformity(kernel):
    variables = ("far", "decided", "returned", "turn", "x", "counted", "texel", "by_lane")
    uniform = {name for name in variables if kernel.graph.is_uniform(named(kernel, name).id)}
    assert uniform == {"far", "decided", "returned", "turn"}
    barriers = [i for i in kernel.code if i.opcode in (Op.MemoryBarrier, Op.ControlBarrier)]
    assert list(map(kernel.graph.runs_uniformly, barriers)) == [False, True]


def test_a_result_depends_on_the_branch_that_chooses_between_two_returns():
    chooser = "uint choose(uint by) { if (by == 0u) return 1u; return 2u; }"
    flow = flow_in(binary(compute("uint chosen = choose(i); if (chosen == 1u) barrier();", chooser)))
    (barrier,) = (i for i in flow.code if i.opcode == Op.ControlBarrier)
    assert not flow.graph.is_uniform(named(flow, "chosen").id)
    assert not flow.graph.runs_uniformly(barrier)


def test_the_graph_is_shared_until_the_module_is_edited():
    flow = flow_in(module())
    ctx, entry = flow.ctx, flow.interface.entry
    assert flow_of(ctx, entry, Pins(spec={7: 1})).graph is flow.graph
    ctx.declare(Op.TypeInt, 0, 32, 0)
    assert flow_of(ctx, entry).graph is not flow.graph


OTHER = "%other = OpVariable %private Private"
INDIRECT_WRITES = {
    "modf": "%write = OpExtInst %float %glsl Modf %x %other",
    "a copy": "OpCopyMemory %other %cell",
    "a chosen pointer": "%either = OpSelect %private %true %other %other; OpStore %either %x",
    "an unknown instruction": "OpCooperativeVectorReduceSumAccumulateNV %other %one %x",
}


@pytest.mark.parametrize("write", INDIRECT_WRITES)
def test_every_kind_of_write_hands_its_value_on(write):
    body = f"{INDIRECT_WRITES[write]}; %later = OpLoad %float %other"
    flow = flow_in(module(body, OTHER, head='%glsl = OpExtInstImport "GLSL.std.450"'))
    assert "cell" in names(flow, flow.graph.backward_slice([named(flow, "later")]))


@pytest.fixture(scope="module")
def locals_():
    body = """
    float once = x;
    float both; if (p.on) both = 1.0; else both = 2.0;
    float one_arm; if (p.on) one_arm = 1.0;
    float in_loop; for (uint n = 0u; n < p.count; n++) in_loop = x;
    vec2 in_parts; in_parts.x = 1.0;
    float by_callee; set(by_callee);
    dst[i] = once + both + one_arm + in_loop + in_parts.y + by_callee;
    """
    return flow_in(binary(compute(body, "void set(out float value) { value = 1.0; }")))


def test_which_variables_may_be_unset(locals_):
    analysis, main = locals_.ctx.analysis(LocalVariables), locals_.functions[0]
    unset = [i for i in main.blocks[0].body if i.opcode == Op.Variable and analysis.may_be_unset(i, main)]
    assert names(locals_, unset) == {"one_arm", "in_loop", "in_parts"}


def test_a_load_gets_the_one_value_that_it_can(locals_):
    ctx = locals_.ctx
    forwarded = ctx.analysis(LocalVariables).forwarded_values(locals_.functions[0])
    variables = {ctx.name(read_by(ctx, ctx.definition(load)).target) for load in forwarded}
    assert {"once", "by_callee"} <= variables
    assert variables.isdisjoint({"both", "one_arm", "in_loop", "in_parts"})
