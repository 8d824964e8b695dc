"""Which changed code can be tested only with real triangles, or in a pipeline state other than the plain one."""

from collections.abc import Iterator

from gpuval.harness.options import PipelineState
from gpuval.instrument.divergence import takes_derivative
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.module import Instruction

STATE_OF_BUILTIN: dict[int, PipelineState] = {
    **dict.fromkeys((BuiltIn.SampleId, BuiltIn.SamplePosition, BuiltIn.SampleMask), PipelineState.SAMPLES),
    **dict.fromkeys((BuiltIn.BaseVertex, BuiltIn.BaseInstance), PipelineState.OFFSETS),
    BuiltIn.ViewIndex: PipelineState.VIEWS,
    BuiltIn.Layer: PipelineState.LAYERS,
    BuiltIn.FragStencilRefEXT: PipelineState.STENCIL,
}


def code_needing(pair: EntryPointPair, state: PipelineState) -> Iterator[tuple[int, Instruction]]:
    """The changed instructions that give the same everywhere without this state, each with 1 if in the rewrite."""
    for site in pair.sites if not pair.modules.rewrite.mostly_rewritten else ():
        for side, (version, anchors) in enumerate(((pair.original, site.original), (pair.rewrite, site.rewrite))):
            code = (version.flow.live_code[at] for at in anchors)
            yield from ((side, i) for i in code if state in _states_of(version.flow, i))


def _states_of(flow: Flow, i: Instruction) -> list[PipelineState | None]:
    if i.opcode in (Op.Load, Op.Store):
        return [STATE_OF_BUILTIN.get(which) for kind, which, _ in flow.places_of(i.args[0]) if kind == "builtin"]
    return [PipelineState.SLOPES] * takes_derivative(i)
