"""Finds the changed code that can be tested only with real triangles, or in another pipeline state than usual."""

from collections.abc import Iterator

from gpuval.harness.options import PipelineState
from gpuval.instrument.divergence import takes_derivative
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import accesses_of

STATE_OF_BUILTIN: dict[int, PipelineState] = {
    **dict.fromkeys((BuiltIn.SampleId, BuiltIn.SamplePosition, BuiltIn.SampleMask), PipelineState.SAMPLES),
    **dict.fromkeys((BuiltIn.BaseVertex, BuiltIn.BaseInstance), PipelineState.OFFSETS),
    BuiltIn.ViewIndex: PipelineState.VIEWS,
    BuiltIn.Layer: PipelineState.LAYERS,
    BuiltIn.FragStencilRefEXT: PipelineState.STENCIL,
}


def code_needing(pair: EntryPointPair, state: PipelineState) -> Iterator[tuple[int, Instruction]]:
    """Yield the changed instructions that give one value everywhere unless a draw has this state.

    Each comes with its side: 0 in the original, and 1 in the rewrite.
    """
    if pair.modules.rewrite.mostly_rewritten:
        return
    flows = pair.original.flow, pair.rewrite.flow
    for site in pair.sites:
        for side, origins in enumerate((site.original, site.rewrite)):
            for origin in origins:
                instruction = flows[side].live_code[origin]
                if _needs(flows[side], instruction, state):
                    yield side, instruction


def _needs(flow: Flow, instruction: Instruction, state: PipelineState) -> bool:
    if takes_derivative(instruction):
        return state is PipelineState.SLOPES
    places = (place for access in accesses_of(flow.ctx, instruction) for place in flow.places_of(access.target))
    return any(kind == "builtin" and STATE_OF_BUILTIN.get(number) is state for kind, number, _ in places)
