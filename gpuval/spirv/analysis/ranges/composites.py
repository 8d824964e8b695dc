"""Evaluates the instructions that put vectors, matrices, arrays and structs together and take them apart."""

from collections.abc import Sequence

from gpuval.spirv.analysis.ranges.intervals import integer_bounds, union
from gpuval.spirv.analysis.ranges.scalars import (
    UNDEFINED,
    Node,
    Part,
    ScalarNode,
    Symbol,
    Value,
    copy_of,
    unknown_value,
)
from gpuval.spirv.analysis.ranges.state import Step, WalkState
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_NO_COMPONENT = 0xFFFFFFFF  # in an OpVectorShuffle


def read_part(state: WalkState, whole: Value, part: Part, size: int, also_needs: Sequence[Node] = ()) -> Value:
    """Return the part of a value, which has `size` scalars."""
    if not part.is_followed:
        candidates = [scalar for start in part.offsets for scalar in whole[start : start + part.shape.size]]
        return unknown_value(size, [Node([*candidates, *also_needs])])
    if len(part.offsets) == 1:
        (start,) = part.offsets
        return copy_of(whole[start : start + size], *also_needs)
    return tuple([_any_of(state, [whole[start + at] for start in part.offsets], also_needs) for at in range(size)])


def write_part(state: WalkState, whole: Value, part: Part, value: Value) -> Value:
    """Return a value with one part replaced. Where it is not known which part, each may be the old or the new."""
    if part.is_followed and len(part.offsets) == 1:
        (start,) = part.offsets
        return whole[:start] + value + whole[start + len(value) :]
    scalars = list(whole)
    for start in part.offsets:
        for at in range(part.shape.size):
            old = whole[start + at]
            if part.is_followed:
                scalars[start + at] = _any_of(state, [old, value[at]])
            else:
                scalars[start + at] = ScalarNode(Symbol(), (old, *value))
    return tuple(scalars)


def _any_of(state: WalkState, candidates: list[ScalarNode], also_needs: Sequence[Node] = ()) -> ScalarNode:
    values = state.range_of(candidates[0])
    for candidate in candidates[1:]:
        values = union(values, state.range_of(candidate))
    return ScalarNode(Symbol(values), [*candidates, *also_needs])


def pick_by_value(state: WalkState, part: Part, index_id: int) -> Part:
    """Return the part that an index picks, as far as the index's range tells."""
    (index,) = state.values[index_id]
    state.visit.premises.append(index)  # the other parts are safe from a store only while the index keeps its range
    return part.pick(*integer_bounds(state.range_of(index), state.shape_of(index_id).width, signed=True))


class Composites:
    """The steps that move scalars about without changing them."""

    def __init__(self, state: WalkState) -> None:
        self._state, self._values = state, state.values
        self._parts: dict[Instruction, Part] = {}  # a cache for `_pick_by_literals`
        self.steps: dict[int, Step] = {
            Op.CompositeConstruct: self._construct,
            Op.CopyLogical: self._construct,
            Op.CompositeExtract: self._extract,
            Op.CompositeInsert: self._insert,
            Op.VectorExtractDynamic: self._extract_dynamic,
            Op.VectorInsertDynamic: self._insert_dynamic,
            Op.VectorShuffle: self._shuffle,
            Op.Transpose: self._transpose,
        }

    def _construct(self, instruction: Instruction) -> Value:
        scalars = [scalar for operand in instruction.args for scalar in self._values[operand]]
        return copy_of(scalars) if self._state.shapes[instruction.type].parts else unknown_value(1, scalars)

    def _pick_by_literals(self, instruction: Instruction, composite: int, indices: list[int]) -> Part:
        if instruction not in self._parts:
            part = Part(self._state.shape_of(composite))
            for index in indices:
                part = part.pick(index, index)
            self._parts[instruction] = part
        return self._parts[instruction]

    def _extract(self, instruction: Instruction) -> Value:
        composite, *indices = instruction.args
        part = self._pick_by_literals(instruction, composite, indices)
        return read_part(self._state, self._values[composite], part, self._state.shapes[instruction.type].size)

    def _insert(self, instruction: Instruction) -> Value:
        inserted, composite, *indices = instruction.args
        part = self._pick_by_literals(instruction, composite, indices)
        return copy_of(write_part(self._state, self._values[composite], part, self._values[inserted]))

    def _extract_dynamic(self, instruction: Instruction) -> Value:
        vector, index = instruction.args
        part = pick_by_value(self._state, Part(self._state.shape_of(vector)), index)
        return read_part(self._state, self._values[vector], part, 1, self._values[index])

    def _insert_dynamic(self, instruction: Instruction) -> Value:
        vector, component, index = instruction.args
        part = pick_by_value(self._state, Part(self._state.shape_of(vector)), index)
        inserted = copy_of(self._values[component], *self._values[index])
        return copy_of(write_part(self._state, self._values[vector], part, inserted))

    def _shuffle(self, instruction: Instruction) -> Value:
        first, second, *components = instruction.args
        both = self._values[first] + self._values[second]
        return copy_of([UNDEFINED if component == _NO_COMPONENT else both[component] for component in components])

    def _transpose(self, instruction: Instruction) -> Value:
        matrix = self._values[instruction.args[0]]
        row_count = len(self._state.shapes[instruction.type].parts)
        return copy_of([scalar for row in range(row_count) for scalar in matrix[row::row_count]])
