"""The walk that makes a module compute with fewer values than its types can hold."""

from abc import ABC, abstractmethod

from gpuval.instrument.emit import IdEmitter
from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.indexes import Definitions
from gpuval.spirv.ir.module import Block, Instruction
from gpuval.spirv.ir.types import Type


class Narrowing(ABC):
    """Rewrites each instruction of a module, operands and result."""

    def __init__(self, binary: bytes) -> None:
        self.ctx = Context(read_module(binary))
        self.emit, self._defined = IdEmitter(self.ctx), self.ctx.analysis(Definitions).by_id
        self._binary, self._renamed = binary, dict[int, int]()
        self.already_narrow: set[int] = set()

    @abstractmethod
    def rewrite(self, original: Instruction, copy: Instruction) -> int:
        """Emits `copy` with what goes around it, and gives the value that its users must take."""

    @abstractmethod
    def narrows(self, type_id: int) -> bool:
        """Whether values of this type have anything to lose."""

    @abstractmethod
    def narrow_vector(self, value: int, type_id: int) -> int:
        """Emits the narrowed value of a scalar or vector."""

    def narrowed(self) -> bytes:
        """The module's own bytes, if nothing was narrowed."""
        bound = self.ctx.module.bound
        bodies = {block: self._body(block) for function in self.ctx.module.functions for block in function.blocks}
        if bound == self.ctx.module.bound:
            return self._binary
        for block, body in bodies.items():
            block.body[:] = [self._copy(each) if each.opcode == Op.Phi else each for each in body]
        return write_module(self.ctx.module, big_endian=False)

    def _body(self, block: Block) -> list[Instruction]:
        self.emit.code = []
        for original in block.body:
            if original.opcode == Op.Phi:  # nothing may come between phis, and their operands may come later
                self.emit.code.append(original)
            elif (result := self.rewrite(original, self._copy(original))) != original.id:
                self._renamed[original.id] = result
        return self.emit.code

    def _copy(self, original: Instruction) -> Instruction:
        copy = original.copy()
        for at in copy.id_positions:
            copy.args[at] = self._renamed.get(copy.args[at], copy.args[at])
        return copy

    def type_of(self, id: int) -> int:
        """0 for what is no value."""
        return self._defined[id].type if id in self._defined else 0

    def word_scalar(self, type_id: int) -> Type | None:
        """The component of a scalar, vector or matrix of 32-bit numbers."""
        return scalar if type_id and (scalar := self.ctx.types.scalar(type_id)).width == 32 else None

    def is_float(self, type_id: int) -> bool:
        return (scalar := self.word_scalar(type_id)) is not None and scalar.opcode == Op.TypeFloat

    def computes(self, instruction: Instruction) -> bool:
        """Whether it works on the values of its operands, and does not just move their bits."""
        if extended := self.ctx.extended(instruction):
            return extended[0] == GLSL
        return OP_CLASSES[instruction.opcode] in ("Arithmetic", "Derivative")

    def narrow(self, value: int, type_id: int) -> int:
        if value in self.already_narrow or not self.narrows(type_id):
            return value
        self.already_narrow.add(result := self._by_columns(value, type_id))
        return result

    def _by_columns(self, value: int, type_id: int) -> int:
        type_ = self.ctx.types[type_id]
        if type_.opcode != Op.TypeMatrix:
            return self.narrow_vector(value, type_id)
        columns = [self.narrow_vector(column, type_.element) for column in self.emit.components(value, type_id)]
        return self.emit(Op.CompositeConstruct, type_id, *columns)
