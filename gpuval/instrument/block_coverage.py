"""Records which blocks each invocation ran, one bit for each. Other instruments can add bits of their own.

In a shader that discards, an invocation may end in the middle of a block. A block is then cut into stretches, with a
bit for each: a stretch ends at a demote, or at a call, as the function may discard.
"""

from gpuval.compare.arrays import Array
from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import ENDS_INVOCATION
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction

_MAY_END_INVOCATION = (Op.FunctionCall, Op.DemoteToHelperInvocation)


class BlockCoverage(Instrument):
    """The instrument that owns a copy's bits of coverage."""

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        self.bits = 0  # how many there are
        self.bit_at: dict[int | None, int] = {}  # by origin: the bit that says an instruction or a label ran
        self.columns: list[int] = []  # of the counters that hold them, 32 in each
        self._origins_by_bit: dict[int, set[int | None]] = {}
        self._words: list[PrivateWord] = []
        discards = not self.flow.opcodes.isdisjoint(ENDS_INVOCATION)
        self._stretch_ends = _MAY_END_INVOCATION if discards else ()
        self._stretch_after: dict[Instruction, list[Instruction]] = {}  # by the end of the stretch before it
        self.opcodes = self._stretch_ends  # so that `after` is called where the next stretch starts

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
        first = stretch = [block.label]
        for instruction in block.body:
            stretch.append(instruction)
            if instruction.opcode in self._stretch_ends:
                stretch = self._stretch_after[instruction] = []
        self._mark_stretch(first)

    def after(self, visit: Visit) -> None:
        self._mark_stretch(self._stretch_after.pop(visit.original))

    def _mark_stretch(self, stretch: list[Instruction]) -> None:
        """Emit the setting of one new bit, which stands for all these instructions."""
        bit = self.mark()
        for instruction in stretch:
            self.bit_at[instruction.origin] = bit

    def find_origins(self, ran: Array) -> set[int | None]:
        """Return the origins of the instructions and labels that ran, given a flag for each bit."""
        if not self._origins_by_bit:
            for origin, bit in self.bit_at.items():
                self._origins_by_bit.setdefault(bit, set()).add(origin)
        flags = ran.tolist()
        return set[int | None]().union(*(origins for bit, origins in self._origins_by_bit.items() if flags[bit]))
