"""Records which blocks each invocation ran, one bit for each. Other instruments can add bits of their own."""

from collections.abc import Iterator

from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import ENDS_INVOCATION
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction


class BlockCoverage(Instrument):
    """The instrument that owns a copy's bits of coverage."""

    opcodes: tuple[int, ...]

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        self.bits = 0  # how many there are
        self.bit_at: dict[int | None, int] = {}  # by origin: the bit that says an instruction or a label ran
        self.columns: list[int] = []  # of the counters that hold them, 32 in each
        self._words: list[PrivateWord] = []
        self._rest_of_block: Iterator[Instruction] = iter(())
        # In a shader that discards, an invocation may end in the middle of a block, so what follows needs its own bit.
        discards = not self.flow.opcodes.isdisjoint(ENDS_INVOCATION)
        self.opcodes = (Op.FunctionCall, Op.DemoteToHelperInvocation) if discards else ()

    def mark(self, condition: Value | None = None) -> int:
        """Emit the setting of a new bit, always or where a condition holds, and return the bit's number."""
        if self.bits % 32 == 0:
            self._words.append(self.control.counter(Merge.OR))
            self.columns.append(self._words[-1].column)
        mask = 1 << self.bits % 32
        self._words[-1].set_bits(self.emit.select(condition, mask, 0) if condition else mask)
        self.bits += 1
        return self.bits - 1

    def begin_block(self, block: Block) -> None:
        self._rest_of_block = iter([block.label, *block.body])
        self._mark_next_stretch()

    def after(self, visit: Visit) -> None:
        self._mark_next_stretch()

    def _mark_next_stretch(self) -> None:
        """Give one bit to the block's instructions up to the next one that may end the invocation."""
        bit = self.mark()
        for instruction in self._rest_of_block:
            self.bit_at[instruction.origin] = bit
            if instruction.opcode in self.opcodes:
                break
