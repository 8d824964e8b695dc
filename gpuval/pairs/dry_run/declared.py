"""What a module declares, in the terms of a dry run: the values of its constants, and names that both modules share."""

import math
from collections.abc import Hashable
from functools import cache

from gpuval.pairs.dry_run.lanes import ALL_LANES, Fingerprint, GaveUpError, mix, symbol, toss
from gpuval.pairs.dry_run.numbers import Kind, Number, exact_float, integer
from gpuval.pairs.dry_run.values import NO_STEP, Cell, Reference, Value
from gpuval.passes.sites.shapes import Shapes
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, ImageOperands, Op, StorageClass
from gpuval.spirv.ir.constants import Constant, is_ieee
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import accesses_of, operand_position

_MAX_ELEMENTS = 256  # of an array that is held as a value; each must get its share of the lanes
_COMPOSITES = (Op.TypeVector, Op.TypeMatrix, Op.TypeArray, Op.TypeStruct)
_HANDLES = (Op.TypeImage, Op.TypeSampler, Op.TypeSampledImage)
_CHANGE_A_RESULT = (Decoration.FPRoundingMode, Decoration.FPFastMathMode)


class Declared:
    """One module's declarations. Both modules share the `numbers` of their shapes."""

    def __init__(self, ctx: Context, numbers: dict[Hashable, int], accepts_rounding: bool) -> None:
        self.ctx, self._accepts_rounding = ctx, accepts_rounding
        self.shapes = Shapes(ctx, numbers)
        self.kind_of = cache(self._find_kind)
        self.operand_kind_of = cache(self._find_operand_kind)
        self.name_of = cache(self._find_name)
        self.undefined = cache(self._make_undefined)
        self._member_types = cache(self._list_member_types)

    def value_of(self, id: int) -> Value:
        """Return the value of an id that is defined outside the functions."""
        instruction = self.ctx.definition(id)
        if constant := self.ctx.constants.get(id):
            return self._make_constant(constant)
        if instruction.opcode == Op.Variable:
            return Reference(id)
        if instruction.opcode == Op.Undef:
            return self.undefined(instruction.type)
        if instruction.opcode in (Op.ConstantComposite, Op.SpecConstantComposite):
            return tuple(map(self.value_of, instruction.args))
        if OP_CLASSES[instruction.opcode] != "Constant-Creation":
            raise GaveUpError(f"{instruction.name} is used as a value")
        return self.made_from(instruction.type, symbol("specialised", self.shapes.declared[id]))

    def made_from(self, type_id: int, fingerprint: Fingerprint, step: int = NO_STEP) -> Value:
        """Return a value of a type, each scalar of which is a hash of the fingerprint and of its place."""
        type = self.ctx.types[type_id]
        if type.opcode in _COMPOSITES:
            members = enumerate(self._member_types(type_id))
            return tuple(self.made_from(member, mix(fingerprint, index), step) for index, member in members)
        if type.opcode == Op.TypeBool:
            return Cell(true_in=toss(fingerprint), step=step)
        if type.opcode not in (Op.TypeInt, Op.TypeFloat, *_HANDLES) and type.storage != StorageClass.Image:
            raise GaveUpError(f"a value has the type {self.ctx.definition(type_id).name}")
        return Cell.of(Number(fingerprint), step)

    def _make_undefined(self, type_id: int) -> Value:
        if self.ctx.types[type_id].opcode in _COMPOSITES:
            return tuple(map(self.undefined, self._member_types(type_id)))
        return self.made_from(type_id, symbol("undefined"))

    def _list_member_types(self, type_id: int) -> tuple[int, ...]:
        members = self.ctx.constants.component_types(self.ctx.types[type_id])
        if not 0 < len(members) <= _MAX_ELEMENTS:
            raise GaveUpError("an array is too long, or its length is not known")
        return members

    def _make_constant(self, constant: Constant) -> Value:
        type = constant.type
        if type.opcode in _COMPOSITES:
            self._member_types(type.id)
            return tuple(map(self._make_constant, constant.components))
        if type.opcode == Op.TypeBool:
            return Cell(true_in=ALL_LANES if constant.bits else 0)
        if type.opcode == Op.TypeInt:
            return Cell.of(integer(constant.bits, type.width))
        if not is_ieee(type):
            raise GaveUpError("a constant is no integer, boolean or IEEE float")
        is_minus_zero = constant.is_zero and constant.bits != 0
        if not math.isfinite(constant.value) or (is_minus_zero and not self._accepts_rounding):
            return Cell.of(Number(symbol("float", constant.bits)))
        return Cell.of(exact_float(constant.value))

    def _find_kind(self, instruction: Instruction) -> Kind:
        """Return the kind of an instruction's result."""
        if any(self.ctx.decoration(instruction.id, each) is not None for each in _CHANGE_A_RESULT):
            raise GaveUpError("an instruction has float controls")
        is_precise = self.ctx.decoration(instruction.id, Decoration.NoContraction) is not None
        return self._kind_of_type(instruction.type, is_precise or not self._accepts_rounding)

    def _find_operand_kind(self, instruction: Instruction) -> Kind:
        """Return the kind of an instruction's first operand."""
        first = instruction.args[2 if instruction.opcode == Op.ExtInst else 0]
        return self._kind_of_type(self.ctx.type_of(first).id, is_exact=True)

    def _kind_of_type(self, type_id: int, is_exact: bool) -> Kind:
        scalar = self.ctx.types.scalar(type_id)
        is_float = scalar.opcode == Op.TypeFloat
        if is_float and not is_ieee(scalar):
            raise GaveUpError("a float is not IEEE's")
        return Kind(scalar.width, is_float, is_float and is_exact)

    def _find_name(self, instruction: Instruction) -> int:
        """Return a fingerprint of all that an instruction says, but for the values of its operands."""
        literals = {at: word for at, word in enumerate(instruction.args) if at not in instruction.id_positions}
        # An optimiser marks an offset as constant once it is.
        accesses, mask = accesses_of(self.ctx, instruction), operand_position(instruction, "mask")
        if mask and any(each.through_image and each.mask & ImageOperands.Offset for each in accesses):
            literals[mask] ^= ImageOperands.Offset | ImageOperands.ConstOffset
        operands = (self.ctx.definition(id).type for id in instruction.operand_ids())
        types = [self._describe_type(each) for each in (instruction.type, *operands) if each]
        return symbol(int(instruction.opcode), *map(int, literals.values()), *types)

    def _describe_type(self, type_id: int) -> Hashable:
        """Describe a type's scalars. The instruction says whether they are signed, and the operands how many."""
        scalar = self.ctx.types.scalar(type_id)
        return (int(scalar.opcode), scalar.width) if scalar.width else self.shapes.declared[scalar.id]
