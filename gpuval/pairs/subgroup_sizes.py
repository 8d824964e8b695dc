"""Changed code that would act otherwise in a subgroup of another size than those that ran."""

from collections.abc import Iterator, Sequence

from gpuval.instrument.subgroups import MAX_SUBGROUP, SHUFFLES
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.grammar import OP_CLASSES, enum_name
from gpuval.spirv.ir.module import Instruction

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
_SIZES = (BuiltIn.SubgroupSize, BuiltIn.SubgroupId, BuiltIn.NumSubgroups)
_SHIFTS = (Op.ShiftRightLogical, Op.ShiftRightArithmetic, Op.ShiftLeftLogical, Op.IMul)
_WORD = 32


def beyond_subgroup_size(pair: EntryPointPair, size: int) -> list[Doubt]:
    """`size` is the widest that ran, and 0 for a module with no subgroup operations."""
    if not (pair.sites and 0 < size < MAX_SUBGROUP):
        return []
    flows = pair.original.flow, pair.rewrite.flow
    if folded := _sizes_written(flows[0]) - _sizes_written(flows[1]):
        return [_doubt(f"no output depends on {enum_name(BuiltIn, min(folded))} any more", size)]
    if at := next(_folded(pair, size), None):
        return [_doubt(f"changed code has a constant for the subgroup's size at {flows[1].where(at)}", size)]
    # An operation on a whole ballot is right at every size, unless the other module takes only some of its words.
    by_word = [any(_ballot_words(flow, i) for i in flow.live_code.values()) for flow in flows]
    old, new = (dict(_beyond(flow, size, whole)) for flow, whole in zip(flows, by_word[::-1], strict=True))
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
                return [_doubt(f"changed code uses {what} at {flow.where(at)}", size)]
    return []


def _doubt(what: str, size: int) -> Doubt:
    return Doubt(DoubtKind.UNOBSERVABLE, f"{what}, and the subgroups that ran have {size} lanes")


def _folded(pair: EntryPointPair, size: int) -> Iterator[Instruction]:
    """Where a site stops reading a built-in that depends on the size, and starts to compute with this size."""
    old, new = pair.original.flow, pair.rewrite.flow
    for site in pair.sites if not pair.modules.rewrite.mostly_rewritten else ():
        before, after = [old.live_code[at] for at in site.original], [new.live_code[at] for at in site.rewrite]
        if _sizes_read(old, before) - _sizes_read(new, after):
            had = {number for i in before for number in _integers(old, i)}
            yield from (
                i
                for i in after
                if i.opcode in _BOUNDING + _SHIFTS
                and {size, size - 1, size.bit_length() - 1} & set(_integers(new, i)) - had
            )


def _sizes_read(flow: Flow, code: Sequence[Instruction]) -> set[int]:
    loaded = {i.args[0] for i in code if i.opcode == Op.Load}
    return {
        each for each in (*_SIZES, BuiltIn.SubgroupLocalInvocationId) if flow.interface.builtins.get(each) in loaded
    }


def _integers(flow: Flow, i: Instruction) -> list[int]:
    return [c.bits for id in i.operand_ids() if (c := flow.ctx.constants.get(id)) and c.type.opcode == Op.TypeInt]


def _sizes_written(flow: Flow) -> set[int]:
    """The built-ins that tell the subgroup's size, and from which a value that the shader writes is computed."""
    values = [i.args[-1 if "Atomic" in i.name else 2 if i.opcode == Op.ImageWrite else 1] for i in flow.output_writes]
    return {place[1] for place, _ in flow.sources(values) if place[0] == "builtin" and place[1] in _SIZES}


def _ballot_words(flow: Flow, i: Instruction) -> Sequence[int]:
    if not (words := _words_taken(flow, i)):
        return ()
    masks = {flow.interface.builtins.get(mask) for mask in _MASKS}
    return words if any(at.opcode in _BALLOTS or at.id in masks for at in flow.behind([i], by_control=False)) else ()


def _beyond(flow: Flow, size: int, whole_ballots: bool) -> Iterator[tuple[Instruction, str]]:
    ctx = flow.ctx
    for i in flow.live_code.values():
        numbers = _integers(flow, i)
        if i.opcode in _WHOLE_BALLOT and whole_ballots:
            yield i, "all words of a ballot"
        elif words := [word for word in _ballot_words(flow, i) if word * _WORD >= size]:
            yield i, f"word {', '.join(map(str, words))} of a ballot"
        elif _is_clustered(i) and numbers and numbers[-1] >= size:
            yield i, f"a cluster of {numbers[-1]}"
        elif i.opcode in (*SHUFFLES, Op.GroupNonUniformBallotBitExtract):
            yield from ((i, f"lane {number}") for number in numbers[1:] if size <= number < MAX_SUBGROUP)
        elif i.opcode == Op.ShiftLeftLogical and size <= _WORD and flow.is_lane_number(i.args[1:]):
            yield i, "a lane number as a shift"
        elif i.opcode in _BOUNDING:
            wide = [n for n in numbers if size - (i.opcode == Op.BitwiseAnd) <= n <= MAX_SUBGROUP]
            if wide and flow.is_lane_number(i.operand_ids()):
                yield i, f"a lane number with {wide[0]} in {ctx.mnemonic(i)}"


def _is_clustered(i: Instruction) -> bool:
    """Only a reduction over clusters has a fourth operand."""
    return OP_CLASSES[i.opcode] == "Non-Uniform" and len(i.args) == 4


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
