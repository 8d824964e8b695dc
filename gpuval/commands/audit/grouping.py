"""Makes one hazard of those that have one cause, with the others as its further places.

| Hazards | Have one cause if |
|---|---|
| operands outside a domain, indices out of bounds | the same value decides them |
| NaN | one instruction makes it |
| derivatives | the same branches or discards make the flow divergent |
| races | they meet the same access, or lie in one stretch of code that lacks a barrier |
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cache

from msgspec.structs import replace

from gpuval.results.hazards import Hazard
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import ALL_CHAINS
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_MAX_DEPTH = 12  # of the expressions that are compared
_PURE_CLASSES = ("Arithmetic", "Bit", "Conversion", "Composite", "Extension")
_READ_ONLY = (StorageClass.Input, StorageClass.PushConstant, StorageClass.Uniform)


def group_hazards(hazards: Iterable[tuple[Hazard, Hashable]]) -> list[Hazard]:
    """Join the hazards that have equal causes. One whose cause is None stays by itself."""
    groups: dict[Hashable, list[Hazard]] = defaultdict(list)
    for number, (hazard, cause) in enumerate(hazards):
        groups[number if cause is None else (hazard.kind, hazard.extreme, cause)].append(hazard)
    return [_join(group) for group in groups.values()]


def _join(hazards: list[Hazard]) -> Hazard:
    first = hazards[0]
    by_place: Mapping[tuple[str, str], Hazard] = {(each.location, each.text): each for each in hazards}
    others = [each for place, each in by_place.items() if place != (first.location, first.text)]
    outputs = dict.fromkeys(name for hazard in hazards for name in hazard.outputs)
    return replace(first, outputs=tuple(outputs), also=tuple(f"{each.location}: {each.text}" for each in others))


def identify_values(flow: Flow, ids: Iterable[int]) -> Hashable:
    """Return a key that is equal for lists of the same values, however often those are loaded or computed again.

    Constants are left out, and the key is None if nothing else is left.
    """
    ctx = flow.ctx

    @cache
    def identify(id: int, depth: int) -> Hashable:
        definition = ctx.definition(id)
        if depth == _MAX_DEPTH or not ctx.block_of(definition):
            return id
        if definition.opcode == Op.Load:
            pointer = definition.operand_ids()[0]
            root = flow.origin(pointer).root
            stored = flow.assigned.get(root.id, [])
            if ctx.type_of(pointer).storage in _READ_ONLY and not flow.places_of(pointer) & flow.written:
                return Op.Load, identify(pointer, depth + 1)
            if len(stored) != 1:
                return id
            return identify(stored[0], depth + 1) if pointer == root.id else (Op.Load, identify(pointer, depth + 1))
        if definition.opcode not in ALL_CHAINS and OP_CLASSES[definition.opcode] not in _PURE_CLASSES:
            return id
        words = enumerate(definition.args)
        return definition.opcode, *(
            identify(word, depth + 1) if at in definition.id_positions else word for at, word in words
        )

    return tuple(identify(id, 0) for id in ids if not ctx.constants.get(id)) or None


def identify_divergence(flow: Flow, instruction: Instruction) -> Hashable:
    """Return the nearest branches that decide whether an instruction runs, or None if there are none."""
    block, function = flow.ctx.block_of(instruction), flow.ctx.function_of(instruction)
    if not (block and function):
        return None
    if deciders := flow.deciders_of(block):
        return frozenset(deciders)
    of_calls = {identify_divergence(flow, call) for call in flow.calls.get(function.id, ())}
    return of_calls.pop() if len(of_calls) == 1 else None


def identify_stretch(flow: Flow, instruction: Instruction) -> Hashable:
    """Return the function that an instruction is in, with the last barrier before it there."""
    function = flow.ctx.function_of(instruction)
    code = list(function.instructions()) if function else [instruction]
    barriers = [each for each in code[: code.index(instruction)] if each.opcode == Op.ControlBarrier]
    return function, *barriers[-1:]
