"""What the rewrites share that make a whole module compute with fewer values than its types can hold."""

from abc import ABC, abstractmethod

from gpuval.instrument.walker import CodeVisitor, Visit, Walker
from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Instruction
from gpuval.spirv.ir.types import Type

COMPUTING = frozenset(opcode for opcode, name in OP_CLASSES.items() if name in ("Arithmetic", "Derivative"))


class Narrowing(CodeVisitor, ABC):
    """A visitor that narrows operands and results. The module needs no control block, and runs like the original."""

    def __init__(self, binary: bytes) -> None:
        self._binary = binary
        self.ctx = Context(read_module(binary))
        self.emit = Emitter(self.ctx)
        self.already_narrow: set[int] = set()
        self._narrowed_in_block: dict[int, Value] = {}  # by the id of the wide value

    @abstractmethod
    def narrows(self, type: Type) -> bool:
        """Tell whether values of this type have anything to lose."""

    @abstractmethod
    def narrow_vector(self, value: Value) -> Value:
        """Emit the narrowed value of a scalar or vector."""

    def rewrite_module(self) -> bytes:
        """Return the narrowed module, or the very bytes that were given if there was nothing to narrow."""
        module, bound = self.ctx.module, self.ctx.module.bound
        copies = [function.copy() for function in module.functions]
        Walker(self.emit, visitors_branch=False).walk(list(zip(module.functions, copies, strict=True)), [self])
        if module.bound == bound:
            return self._binary
        module.functions = copies
        return write_module(module, big_endian=False)

    def begin_block(self, block: Block) -> None:
        self._narrowed_in_block = {}

    def is_float(self, type: Type) -> bool:
        """Tell whether it is a scalar, vector or matrix of 32-bit floats."""
        scalar = self.emit.scalar_of(type)
        return scalar.opcode == Op.TypeFloat and scalar.width == 32

    def computes(self, instruction: Instruction) -> bool:
        """Tell whether it works on the values of its operands, and does not just move their bits."""
        if instruction.opcode == Op.ExtInst and (extended := self.ctx.extended(instruction)):
            set_name, _ = extended
            return set_name == GLSL
        return instruction.opcode in COMPUTING

    def narrow(self, value: Value) -> Value:
        """Emit the narrowed value, unless it is narrow already or has nothing to lose."""
        if value.id in self.already_narrow or not self.narrows(value.type):
            return value
        if value.id in self._narrowed_in_block:
            return self._narrowed_in_block[value.id]
        if value.type.opcode == Op.TypeMatrix:
            result = self.emit.construct(value.type, [self.narrow_vector(each) for each in self.emit.components(value)])
        else:
            result = self.narrow_vector(value)
        self.already_narrow.add(result.id)
        self._narrowed_in_block[value.id] = result
        return result

    def narrow_float_operands(self, visit: Visit) -> None:
        for position in visit.copy.id_positions:
            if visit.copy.args[position] in self.already_narrow:
                continue
            if self.is_float((operand := visit.operand(position)).type):
                visit.set_operand(position, self.narrow(operand))
