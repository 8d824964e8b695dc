"""Finds changed code that would act otherwise in a subgroup of another size than those that ran."""

from collections.abc import Iterator, Mapping, Sequence

from gpuval.instrument.subgroups import MAX_SUBGROUP, SHUFFLES
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.grammar import OP_CLASSES, enum_name
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import write_by

_MASKS = (
    BuiltIn.SubgroupEqMask,
    BuiltIn.SubgroupGeMask,
    BuiltIn.SubgroupGtMask,
    BuiltIn.SubgroupLeMask,
    BuiltIn.SubgroupLtMask,
)
_BALLOTS = (Op.GroupNonUniformBallot, Op.SubgroupBallotKHR)
_WHOLE_BALLOT = (Op.GroupNonUniformBallotBitCount, Op.GroupNonUniformBallotFindLSB, Op.GroupNonUniformBallotFindMSB)
# These can keep a number within a limit, or test it against one.
_BOUNDING = (Op.BitwiseAnd, Op.UMod, Op.SMod, Op.UDiv, Op.SDiv, Op.ExtInst, *COMPARES)
_SIZES = (BuiltIn.SubgroupSize, BuiltIn.SubgroupId, BuiltIn.NumSubgroups)
_SHIFTS = (Op.ShiftRightLogical, Op.ShiftRightArithmetic, Op.ShiftLeftLogical, Op.IMul)
_LANES_PER_WORD = 32  # of a ballot


def beyond_subgroup_size(pair: EntryPointPair, size: int) -> list[Doubt]:
    """Return a doubt if the change could be wrong in wider subgroups.

    `size` is the widest subgroup that ran, and 0 for a module with no subgroup operations.
    """
    if not (pair.sites and 0 < size < MAX_SUBGROUP):
        return []
    what = _lost_dependence(pair) or _size_made_constant(pair, size) or _changed_use_of_high_lanes(pair, size)
    if not what:
        return []
    return [Doubt(DoubtKind.UNOBSERVABLE, f"{what}, and the subgroups that ran have {size} lanes")]


def _lost_dependence(pair: EntryPointPair) -> str | None:
    """Describe a built-in that tells the size, if only the original's outputs depend on it."""
    lost = _sizes_behind_outputs(pair.original.flow) - _sizes_behind_outputs(pair.rewrite.flow)
    return f"no output depends on {enum_name(BuiltIn, min(lost))} any more" if lost else None


def _sizes_behind_outputs(flow: Flow) -> set[int]:
    """Return the built-ins that tell the subgroup's size, and from which a written value is computed."""
    writes = filter(None, (write_by(flow.ctx, instruction) for instruction in flow.output_writes))
    values = [value for write in writes for value in (*write.stored_ids, write.comparator) if value]
    places = (place for place, _ in flow.graph.source_set(values))
    return {number for kind, number, _ in places if kind == "builtin" and number in _SIZES}


def _size_made_constant(pair: EntryPointPair, size: int) -> str | None:
    """Describe a site that stops reading a built-in which depends on the size, and starts to compute with this size."""
    if pair.modules.rewrite.mostly_rewritten:
        return None
    old, new = pair.original.flow, pair.rewrite.flow
    forms_of_size = {size, size - 1, size.bit_length() - 1}  # as a divisor, a mask and a shift
    for site in pair.sites:
        before, after = [old.live_code[at] for at in site.original], [new.live_code[at] for at in site.rewrite]
        if not _sizes_loaded(old, before) - _sizes_loaded(new, after):
            continue
        suspects = forms_of_size.difference(*(_integer_operands(old, instruction) for instruction in before))
        for instruction in after:
            if instruction.opcode in _BOUNDING + _SHIFTS and suspects.intersection(_integer_operands(new, instruction)):
                return f"changed code has a constant for the subgroup's size at {new.where(instruction)}"
    return None


def _sizes_loaded(flow: Flow, code: Sequence[Instruction]) -> set[int]:
    """Return the built-ins that depend on the subgroup's size, and that this code loads."""
    pointers = {instruction.operand_ids()[0] for instruction in code if instruction.opcode == Op.Load}
    builtins = (*_SIZES, BuiltIn.SubgroupLocalInvocationId)
    return {builtin for builtin in builtins if flow.interface.builtins.get(builtin) in pointers}


def _integer_operands(flow: Flow, instruction: Instruction) -> list[int]:
    constants = filter(None, map(flow.ctx.constants.get, instruction.operand_ids()))
    return [constant.bits for constant in constants if constant.type.opcode == Op.TypeInt]


def _changed_use_of_high_lanes(pair: EntryPointPair, size: int) -> str | None:
    """Describe a use of lanes beyond this size that is new, gone or changed, or that feeds changed integer code."""
    old, new = pair.original.flow, pair.rewrite.flow
    old_words, new_words = _ballot_words(old), _ballot_words(new)
    # An operation on a whole ballot is right at every size, unless the other module takes only some of its words.
    old_uses = dict(_uses_of_high_lanes(old, size, old_words, count_whole_ballots=bool(new_words)))
    new_uses = dict(_uses_of_high_lanes(new, size, new_words, count_whole_ballots=bool(old_words)))
    sides = zip(pair.changed_code(), (old_uses, new_uses), (new_uses, old_uses), strict=True)
    for (flow, changed_code), uses, other_uses in sides:
        if not uses:
            continue
        # In a module that is new throughout, all code counts as changed, so only a difference in what it uses tells.
        changed = set() if pair.modules.rewrite.mostly_rewritten else set(changed_code)
        not_floats = (each for each in changed if each.type and flow.ctx.types.scalar(each.type).opcode != Op.TypeFloat)
        feeding_changed = flow.behind(not_floats, by_control=False)
        in_other_module = set(other_uses.values())
        for instruction, what in uses.items():
            feeds_changed = instruction in feeding_changed and instruction.opcode not in _WHOLE_BALLOT
            if what not in in_other_module or instruction in changed or feeds_changed:
                return f"changed code uses {what} at {flow.where(instruction)}"
    return None


def _uses_of_high_lanes(
    flow: Flow, size: int, ballot_words: Mapping[Instruction, Sequence[int]], count_whole_ballots: bool
) -> Iterator[tuple[Instruction, str]]:
    """Yield each instruction that only a wider subgroup would put to the test, with a phrase for what it uses."""
    for instruction in flow.live_code.values():
        opcode, numbers = instruction.opcode, _integer_operands(flow, instruction)
        high_words = [word for word in ballot_words.get(instruction, ()) if word * _LANES_PER_WORD >= size]
        if opcode in _WHOLE_BALLOT and count_whole_ballots:
            yield instruction, "all words of a ballot"
        elif high_words:
            yield instruction, f"word {', '.join(map(str, high_words))} of a ballot"
        elif _is_clustered(instruction) and numbers and numbers[-1] >= size:
            yield instruction, f"a cluster of {numbers[-1]}"
        elif opcode in SHUFFLES or opcode == Op.GroupNonUniformBallotBitExtract:
            lanes = numbers[1:]  # the first is the scope
            yield from ((instruction, f"lane {lane}") for lane in lanes if size <= lane < MAX_SUBGROUP)
        elif opcode == Op.ShiftLeftLogical:
            _shifted, shift = instruction.args
            if size <= _LANES_PER_WORD and flow.is_lane_number([shift]):
                yield instruction, "a lane number as a shift"
        elif opcode in _BOUNDING:
            least = size - 1 if opcode == Op.BitwiseAnd else size
            limits = [number for number in numbers if least <= number <= MAX_SUBGROUP]
            if limits and flow.is_lane_number(instruction.operand_ids()):
                yield instruction, f"a lane number with {limits[0]} in {flow.ctx.mnemonic(instruction)}"


def _is_clustered(instruction: Instruction) -> bool:
    """Tell whether it is a reduction over clusters, which alone has a fourth operand."""
    return OP_CLASSES[instruction.opcode] == "Non-Uniform" and len(instruction.args) == 4


def _ballot_words(flow: Flow) -> dict[Instruction, Sequence[int]]:
    """Return the instructions that take single words from a ballot or a lane mask, each with those words."""
    masks = [flow.ctx.definition(id) for builtin, id in flow.interface.builtins.items() if builtin in _MASKS]
    ballots = [instruction for instruction in flow.code if instruction.opcode in _BALLOTS]
    from_ballots = flow.graph.forward_slice(masks + ballots, by_control=False)
    live = (instruction for instruction in flow.live_code.values() if instruction in from_ballots)
    return {instruction: words for instruction in live if (words := _words_taken(flow, instruction))}


def _words_taken(flow: Flow, instruction: Instruction) -> Sequence[int]:
    """Return the components that the instruction may pick from a vector of four integers."""
    opcode, types = instruction.opcode, flow.ctx.types
    if opcode not in (Op.CompositeExtract, Op.VectorShuffle, Op.VectorExtractDynamic, *CHAIN_OPS):
        return ()
    whole, *picks = instruction.args
    vector = flow.ctx.type_of(whole)
    if vector.opcode == Op.TypePointer:
        vector = types[vector.element]
    if vector.opcode != Op.TypeVector or vector.count != 4 or types[vector.element].opcode != Op.TypeInt:
        return ()
    if opcode == Op.CompositeExtract:
        return picks
    if opcode == Op.VectorShuffle:
        _second_vector, *components = picks
        return [component % 4 for component in components]
    index = flow.ctx.constants.get(picks[-1]) if picks else None
    return [index.bits] if index else range(4)
