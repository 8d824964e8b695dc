"""What the copies share that record no coverage, and whose control buffer is a plain list of words."""

import struct
from collections.abc import Iterable, Sequence

from gpuval.instrument.copies import InstrumentedCopy, Renamed
from gpuval.instrument.definedness import Run, TraceFailedError
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import HEADER_WORDS, Launch
from gpuval.instrument.undefined_values import UndefinedValues
from gpuval.runtime.job import Job
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Function

JobData = dict[str, bytes]  # what a Job read back


class UntracedCopy(InstrumentedCopy):
    """Its control buffer holds the header, the length of each runtime array, and then the words that it asks for."""

    def __init__(self, flow: Flow, launch: Launch, guarded: bool) -> None:
        """`guarded` is for a copy that changes values, and so might loop for ever or run off an array."""
        super().__init__(flow, launch)
        self.launch, self._guarded = launch, guarded
        self.guards = Guards(self._emit, flow, launch, UndefinedValues(self._emit, flow))

    def _begin_function(self, function: Function, renamed: Renamed) -> None:
        """Nothing is kept for each function."""

    def _end_block(self, block: Block, renamed: Renamed) -> None:
        """Before its merge instruction and its branch."""

    def _block(self, function: Function, block: Block, twin: Block, renamed: Renamed) -> None:
        start = max((at + 1 for at, i in enumerate(block.body) if i.opcode in (Op.Phi, Op.Variable)), default=0)
        self._emit.code += twin.body[:start]
        moved = block.merge if self._guarded and block.merge and block.merge.opcode == Op.LoopMerge else None
        if moved:
            self.guards.loop(block, moved, function)
        self._begin_block(block)
        ending = block.merge if block.merge and not moved else block.terminator
        for original, copy in zip(block.body[start:], twin.body[start:], strict=True):
            for at in copy.id_positions:
                copy.args[at] = renamed.get(copy.args[at], copy.args[at])
            if original is ending:
                self._end_block(block, renamed)
            if original is not moved:
                if self._guarded:
                    self.guards.before(original, copy)
                self._instruction(original, copy, block, renamed)

    def _begin_entry(self, asked: Sequence[int]) -> int:
        """Fills these counters from the control buffer, and returns the invocation's lane."""
        lane = self._wrapper.begin()
        for at, counter in enumerate([*self.guards.limits.values(), *asked]):
            self._emit(Op.Store, 0, counter, self._wrapper.control.load(HEADER_WORDS + at))
        return lane

    def _packed(self, launch: Launch, asked: Iterable[float]) -> bytes:
        words = [*map(launch.length_of, self.guards.limits), *asked]
        packed = (struct.pack("<f" if isinstance(word, float) else "<I", word) for word in words)
        return launch.header.packed() + b"".join(packed)


def data_from(run: Run, jobs: list[Job]) -> list[JobData]:
    outputs = run(jobs)
    if isinstance(outputs, str):
        raise TraceFailedError(outputs)
    return [each.data for each in outputs]
