"""Lets UndefinedValues put a stand-in into a variable, where it otherwise replaces an instruction's result."""

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.ir.module import Instruction


class VariableVisit(Visit):
    """A Visit whose result is what a variable holds. `original` is the instruction that a message points at."""

    def __init__(self, copy: InstrumentedCopy, original: Instruction, variable: Value) -> None:
        block = copy.flow.ctx.block_of(original)
        assert block
        super().__init__(copy.walker, original, original, block)
        self._variable = variable

    @property
    def result(self) -> Value:
        return self._variable.emitter.load(self._variable)

    def replace_result(self, value: Value) -> None:
        self._variable.emitter.store(self._variable, value)
