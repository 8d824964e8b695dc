"""Which accesses to buffers and images a memory barrier keeps in order, as other workgroups see them."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product

from gpuval.spirv.analysis.cfg import reverse_post_order
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, Scope
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.places import Place

Access = tuple[Place, bool]  # and whether it writes
_WIDE = (Scope.CrossDevice, Scope.Device, Scope.QueueFamily)
_BUFFERS_AND_IMAGES = 0x40 | 0x800


def lost_orderings(old: Flow, new: Flow) -> list[tuple[Instruction, Place]]:
    """Each barrier of the original that orders two accesses which no barrier of the rewrite does, with the first."""
    if not (before := _orderings(old)):
        return []
    after, kept = _orderings(new), {access for i in new.code for access in _accesses(new, i)}
    return [(fence, pair[0][0]) for pair, fence in before.items() if pair not in after and kept.issuperset(pair)]


def _accesses(flow: Flow, i: Instruction) -> list[Access]:
    writes = i.opcode in (Op.Store, Op.ImageWrite) or ("Atomic" in i.name and i.opcode != Op.AtomicLoad)
    reads = i.opcode in (Op.AtomicLoad, Op.ImageRead) or (
        i.opcode == Op.Load and flow.ctx.types[i.type].opcode != Op.TypeImage
    )
    return [(place, writes) for place in flow.places_of(i.args[0]) & flow.written] if writes or reads else []


def _orderings(flow: Flow) -> dict[tuple[Access, Access], Instruction]:
    ctx, integer = flow.ctx, flow.layout.integer

    @cache
    def within(function: int) -> frozenset[Access]:
        return frozenset(made_by(ctx.function(function).instructions()))

    def made_by(code: Iterable[Instruction]) -> Iterator[Access]:
        for i in code:
            yield from within(i.args[0]) if i.opcode == Op.FunctionCall else _accesses(flow, i)

    @cache
    def beside(at: Instruction, later: bool) -> frozenset[Access]:
        """The accesses that can come before an instruction, or after it."""
        block, function = ctx.block_of(at), ctx.function_of(at)
        assert block and function
        cfg, place = ctx.cfg(function), block.body.index(at)
        edges = cfg.successors if later else cfg.predecessors
        labels = {label for start in edges[block.id] for label in reverse_post_order(start, edges)}
        code = [*(block.body[place + 1 :] if later else block.body[:place])]
        code += [i for label in labels for i in cfg.blocks[label].body]
        return frozenset(made_by(code)).union(*(beside(call, later) for call in flow.calls[function.id]))

    return {
        pair: i
        for i in flow.live_code.values()
        if i.opcode in (Op.MemoryBarrier, Op.ControlBarrier)
        and integer(i.args[-2]) in _WIDE
        and integer(i.args[-1]) & _BUFFERS_AND_IMAGES
        for pair in product(sorted(beside(i, False)), sorted(beside(i, True)))
    }
