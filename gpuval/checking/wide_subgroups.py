"""Changed code that would act only in a wider subgroup than any that ran."""

from collections.abc import Iterator, Sequence

from gpuval.checking.entry_points import EntryPointPair
from gpuval.instrument.flow import Flow
from gpuval.instrument.relations import COMPARES
from gpuval.instrument.subgroups import MAX_SUBGROUP, SHUFFLES, is_lane_number
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.analysis.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir import Instruction

_MASKS = (
    BuiltIn.SubgroupEqMask,
    BuiltIn.SubgroupGeMask,
    BuiltIn.SubgroupGtMask,
    BuiltIn.SubgroupLeMask,
    BuiltIn.SubgroupLtMask,
)
_BALLOTS = (Op.GroupNonUniformBallot, Op.SubgroupBallotKHR)
_WHOLE_BALLOT = (Op.GroupNonUniformBallotBitCount, Op.GroupNonUniformBallotFindLSB, Op.GroupNonUniformBallotFindMSB)
_BOUNDING = (Op.BitwiseAnd, Op.UMod, Op.SMod, Op.UDiv, Op.SDiv, Op.ExtInst, *COMPARES)
_WORD = 32


def beyond_subgroup_size(pair: EntryPointPair, size: int) -> list[Doubt]:
    """`size` is the widest that ran, and 0 for a module with no subgroup operations."""
    if not (pair.sites and 0 < size < MAX_SUBGROUP):
        return []
    old, new = (dict(_beyond(version.flow, size)) for version in (pair.original, pair.rewrite))
    for flow, own, other, anchors in (
        (pair.original.flow, old, new, [at for site in pair.sites for at in site.original]),
        (pair.rewrite.flow, new, old, [at for site in pair.sites for at in site.rewrite]),
    ):
        # In a module that is new throughout, all code counts as changed, so only a difference in what it uses tells.
        changed = [] if pair.modules.rewrite.mostly_rewritten else [flow.live_code[at] for at in anchors]
        whole = (i for i in changed if i.type and flow.ctx.types.scalar(i.type).opcode != Op.TypeFloat)
        feeding = flow.behind(whole, by_control=False) if own else set()
        for at, what in own.items():
            if what not in other.values() or at in changed or (at in feeding and at.opcode not in _WHOLE_BALLOT):
                text = f"changed code uses {what} at {flow.where(at)}, and the subgroups that ran have {size} lanes"
                return [Doubt(DoubtKind.UNOBSERVABLE, text)]
    return []


def _beyond(flow: Flow, size: int) -> Iterator[tuple[Instruction, str]]:
    ctx = flow.ctx
    ballots = {i for i in flow.code if i.opcode in _BALLOTS}
    ballots |= {ctx.definition(flow.interface.builtins[mask]) for mask in _MASKS if mask in flow.interface.builtins}
    for i in flow.live_code.values():
        numbers = [c.bits for id in i.operand_ids() if (c := ctx.constants.get(id)) and c.type.opcode == Op.TypeInt]
        words = [word for word in _words_taken(flow, i) if word * _WORD >= size]
        if i.opcode in _WHOLE_BALLOT:
            yield i, "all words of a ballot"
        elif words and ballots & flow.behind([i], by_control=False):
            yield i, f"word {', '.join(map(str, words))} of a ballot"
        elif i.opcode in (*SHUFFLES, Op.GroupNonUniformBallotBitExtract):
            yield from ((i, f"lane {number}") for number in numbers[1:] if size <= number < MAX_SUBGROUP)
        elif i.opcode == Op.ShiftLeftLogical and size <= _WORD and is_lane_number(flow, i.args[1:]):
            yield i, "a lane number as a shift"
        elif i.opcode in _BOUNDING:
            wide = [n for n in numbers if size - (i.opcode == Op.BitwiseAnd) <= n <= MAX_SUBGROUP]
            if wide and is_lane_number(flow, i.operand_ids()):
                yield i, f"a lane number with {wide[0]} in {ctx.mnemonic(i)}"


def _words_taken(flow: Flow, i: Instruction) -> Sequence[int]:
    """The components that it picks from four integers."""
    if i.opcode not in (Op.CompositeExtract, Op.VectorShuffle, Op.VectorExtractDynamic, *CHAIN_OPS):
        return ()
    types = flow.ctx.types
    whole = flow.ctx.type_of(i.args[0])
    whole = types[whole.element] if whole.opcode == Op.TypePointer else whole
    if whole.opcode != Op.TypeVector or whole.count != 4 or types[whole.element].opcode != Op.TypeInt:
        return ()
    if i.opcode in (Op.CompositeExtract, Op.VectorShuffle):
        return [word % 4 for word in i.args[1 + (i.opcode == Op.VectorShuffle) :]]
    constant = flow.ctx.constants.get(i.args[-1])
    return [constant.bits] if constant else range(4)
