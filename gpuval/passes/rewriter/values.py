"""Typed values."""

from dataclasses import dataclass, field

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.constants import Constant
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type

_NO_TYPE = Type(0, Op.TypeVoid, ())


@dataclass(frozen=True)
class Value:
    """An instruction of the module or a new one, with the type of its result."""

    instruction: Instruction
    _ctx: Context = field(repr=False, compare=False)
    _made: dict[int, Instruction] = field(repr=False, compare=False)  # by id: those that are not yet in the module

    @property
    def id(self) -> int:
        return self.instruction.id

    @property
    def opcode(self) -> int:
        return self.instruction.opcode

    @property
    def type(self) -> Type:
        """Void for an instruction that has no result."""
        return self._ctx.types[self.instruction.type] if self.instruction.type else _NO_TYPE

    @property
    def scalar(self) -> Type:
        """The type itself, or the scalar of a vector or matrix."""
        return self._ctx.types.scalar(self.instruction.type) if self.instruction.type else _NO_TYPE

    @property
    def constant(self) -> Constant | None:
        return self._ctx.constants.get(self.id)

    @property
    def operands(self) -> list["Value"]:
        """Those that are values: no literal, label or instruction set."""
        found = (self._made.get(id) or self._ctx.definition(id) for id in self.instruction.operand_ids())
        return [Value(each, self._ctx, self._made) for each in found if each.type]
