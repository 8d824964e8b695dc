"""Evaluates the instructions that touch memory, and those that the analysis has no rule for.

The contents of local and private variables are followed, and those of a vertex or fragment shader's outputs. A load
from any other memory may give anything, and a write to it is an effect.
"""

import re

from gpuval.spirv.analysis.ranges.composites import pick_by_value, read_part, write_part
from gpuval.spirv.analysis.ranges.intervals import ANY, Interval
from gpuval.spirv.analysis.ranges.scalars import (
    UNDEFINED,
    Node,
    Part,
    Pointer,
    ScalarNode,
    Symbol,
    Value,
    copy_of,
    unknown_value,
)
from gpuval.spirv.analysis.ranges.state import CannotProve, Step, WalkState
from gpuval.spirv.effects import CHAIN_OPS, never_changes
from gpuval.spirv.enums import BuiltIn, Decoration, Dim, ExecutionModel, ImageFormat, Op, StorageClass
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import image_type_of
from gpuval.spirv.memory import MemoryAccess, MemoryEffect, accesses_of, effect_of
from gpuval.spirv.reflect.interface import EntryPoint, fixed_local_size

_AXES = {Dim._1D: 1, Dim.Buffer: 1, Dim._2D: 2, Dim._3D: 3}  # of a coordinate, without the layer
_MAKES_POINTERS = CHAIN_OPS | {Op.Variable, Op.CopyObject}  # the only ways to a pointer that are followed


class Accesses:
    """The steps that evaluate variables, pointers, loads and stores."""

    def __init__(self, state: WalkState, entry: EntryPoint) -> None:
        self._state, self._ctx, self._values = state, state.ctx, state.values
        self._followed = {StorageClass.Function, StorageClass.Private}
        if entry.model in (ExecutionModel.Vertex, ExecutionModel.Fragment):
            self._followed.add(StorageClass.Output)
        self._local_size = fixed_local_size(self._ctx, entry)
        self._read_only: set[int] = set()
        self._inputs: dict[tuple[object, ...], Symbol] = {}  # by a read-only variable and the path to a scalar in it
        self.outputs: list[int] = []
        self.steps: dict[int, Step] = {
            **dict.fromkeys(CHAIN_OPS, self._chain),
            Op.Variable: self._declare,
            Op.CopyObject: self._copy,
            Op.Undef: lambda undef: copy_of([UNDEFINED] * state.shapes[undef.type].size),
            Op.Load: self._load,
            Op.Store: self._store,
        }

    def declare_globals(self) -> None:
        """Put the global variables that are followed into memory."""
        for variable in self._ctx.module.declarations:
            if variable.opcode == Op.UntypedVariableKHR:
                self.check_result(variable)
            if variable.opcode != Op.Variable:
                continue
            storage = self._ctx.types[variable.type].storage
            if storage in self._followed:
                self._declare(variable)
            elif never_changes(self._ctx, variable.id):
                self._read_only.add(variable.id)
            if storage == StorageClass.Output and storage in self._followed:
                self.outputs.append(variable.id)

    def check_result(self, instruction: Instruction) -> None:
        """Raise CannotProve if the instruction makes a pointer to a followed variable in a way that is not followed."""
        if self._ctx.types[instruction.type].storage in self._followed and instruction.opcode not in _MAKES_POINTERS:
            raise CannotProve(f"the pointer from {self._ctx.describe(instruction)} cannot be followed")

    def _declare(self, variable: Instruction) -> Value:
        _storage, *initialiser = variable.args
        shape = self._state.shapes[self._ctx.types[variable.type].element]
        pointer = Pointer(variable.id, Part(shape))
        contents = copy_of(self._values[initialiser[0]], pointer) if initialiser else (UNDEFINED,) * shape.size
        self._state.memory[variable.id] = contents
        return (pointer,)

    def _copy(self, instruction: Instruction) -> Value:
        value = self._values[instruction.args[0]]
        if self._ctx.types[instruction.type].storage is not None and isinstance(pointer := value[0], Pointer):
            return (Pointer(pointer.variable, pointer.part, pointer.path, value),)
        return copy_of(value)

    def _chain(self, instruction: Instruction) -> Value:
        base_id, *index_ids = instruction.args
        (base,) = self._values[base_id]
        indices = [self._values[index][0] for index in index_ids]
        if not isinstance(base, Pointer):
            return unknown_value(1, [base, *indices])
        part, path = base.part, base.path
        if base.variable in self._state.memory:
            for index_id in index_ids:
                part = pick_by_value(self._state, part, index_id)
        else:
            for index in indices:
                low, high, _ = self._state.range_of(index)
                if index.symbol is UNDEFINED.symbol:
                    return unknown_value(1, [base, *indices])
                path += (low if low == high else index.symbol,)
        return (Pointer(base.variable, part, path, [base, *indices]),)

    def _load(self, load: Instruction) -> Value:
        state = self._state
        (pointer,) = self._values[load.args[0]]
        shape = state.shapes[load.type]
        if isinstance(pointer, Pointer):
            if pointer.variable in state.memory:
                return read_part(state, state.memory[pointer.variable], pointer.part, shape.size, (pointer,))
            is_scalar_or_vector = shape.scalar and shape.size == max(len(shape.parts), 1)
            if pointer.variable in self._read_only and is_scalar_or_vector:
                paths = [(*pointer.path, at) for at in range(shape.size)] if shape.parts else [pointer.path]
                return tuple([ScalarNode(self._find_input(pointer.variable, path), (pointer,)) for path in paths])
        return unknown_value(shape.size, (pointer, state.visit))

    def _find_input(self, variable: int, path: tuple[object, ...]) -> Symbol:
        """Return the Symbol of a scalar in read-only memory, which all loads of it share."""
        key = (variable, *path)
        if key not in self._inputs:
            self._inputs[key] = Symbol(self._find_input_range(variable, path))
        return self._inputs[key]

    def _find_input_range(self, variable: int, path: tuple[object, ...]) -> Interval:
        if self._local_size:
            x, y, z = self._local_size
            builtin = self._ctx.decoration(variable, Decoration.BuiltIn)
            if builtin == (BuiltIn.LocalInvocationIndex,):
                return Interval(0, x * y * z - 1)
            for axis, extent in enumerate(self._local_size):
                if builtin == (BuiltIn.LocalInvocationId,) and path == (axis,):
                    return Interval(0, extent - 1)
        return ANY

    def _store(self, store: Instruction) -> Value:
        state = self._state
        pointer_id, value_id, *_memory_operands = store.args
        (pointer,) = self._values[pointer_id]
        stored = copy_of(self._values[value_id], pointer, state.visit)
        if isinstance(pointer, Pointer) and pointer.variable in state.memory:
            state.memory[pointer.variable] = write_part(state, state.memory[pointer.variable], pointer.part, stored)
        else:
            state.visit.effects += stored
        return stored

    def evaluate_other(self, instruction: Instruction) -> Value:
        """Evaluate an instruction that has no rule: its result may be anything, and needs all that it is given."""
        state = self._state
        effect, accesses = effect_of(self._ctx, instruction), accesses_of(self._ctx, instruction)
        if accesses and accesses[0].through_image:
            return self._access_image(accesses[0])
        node = Node([*state.gather_operands(instruction), state.visit])
        if effect is MemoryEffect.UNKNOWN:
            self._overwrite(list(state.memory), node)
        is_effect = effect in (MemoryEffect.UNKNOWN, MemoryEffect.BARRIER) or not (instruction.type or accesses)
        for access in accesses:
            (pointer,) = self._values[access.target]
            if isinstance(pointer, Pointer) and pointer.variable in state.memory:
                self._overwrite([pointer.variable], node)
            elif access.writes or access.atomic:
                is_effect = True
        if is_effect:
            state.visit.effects.append(node)
        state.visit.actions.append((instruction, node))
        return unknown_value(state.shapes[instruction.type].size, (node,)) if instruction.type else ()

    def _overwrite(self, variables: list[int], node: Node) -> None:
        """Note that an instruction may read any part of these variables, and write anything to any part."""
        memory = self._state.memory
        for variable in variables:
            node.needs = [*node.needs, *memory[variable]]
            memory[variable] = unknown_value(len(memory[variable]), (node,))

    def _access_image(self, access: MemoryAccess) -> Value:
        """Evaluate a read or write of an image, which needs only the axes and channels that the image has."""
        state, instruction = self._state, access.instruction
        image = image_type_of(self._ctx.types, self._ctx.definition(access.target).type)
        operands = instruction.operand_ids()
        operands.remove(access.coordinate)
        coordinate = self._values[access.coordinate]
        if image and image.dim in _AXES and "Proj" not in instruction.name:
            coordinate = coordinate[: _AXES[image.dim] + image.arrayed]
        if access.writes:
            operands.remove(access.value)
        node = Node([*coordinate, *(scalar for operand in operands for scalar in self._values[operand]), state.visit])
        if not access.writes:
            return unknown_value(state.shapes[instruction.type].size, (node,))
        texel = copy_of(self._values[access.value], node)
        state.visit.effects += texel[: _count_channels(image.format) if image else None]
        return texel


def _count_channels(format: int) -> int:
    """Return the number of channels of a texel format, and 4 for one that the module does not name."""
    if format == ImageFormat.Unknown:
        return 4
    return len(re.findall("[rgba]", enum_name(ImageFormat, format).lower().removesuffix("snorm"))) or 4
