"""What all instrumented copies share: the walk over the code, coverage, guards, and the control buffer.

A copy reads the sizes of the dispatch or draw and of its buffers at run time, so one compile serves them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.accesses import ENTRY_WORDS, AccessLog, LogRoom
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import Launch
from gpuval.instrument.probes import Probes
from gpuval.instrument.wrapper import Wrapper
from gpuval.spirv.analysis.flow import ENDS_INVOCATION, Flow
from gpuval.spirv.edit.builder import into_blocks
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Function, Instruction

_BLOCK_OPENERS = (Op.Phi, Op.Variable)
Renamed = dict[int, int]  # the ids that later code of a function uses in place of others


class InstrumentedCopy(ABC):
    """One entry point, with instruments around its instructions.

    Its control buffer holds what the host asks, the room of each log, the length of each runtime array, a spare entry
    for the logs, the records, and the logs.
    """

    binary: bytes
    probes: Probes
    guards: Guards
    logs: Sequence[AccessLog]

    def __init__(self, flow: Flow, launch: Launch) -> None:
        self.flow = flow
        self.bit_at: dict[int | None, int] = {}  # by origin: the bit that says an instruction or a label ran
        self._wrapper = Wrapper(flow, launch)
        self._emit = self._wrapper.emit
        # Lavapipe 22 ends every loop once a shader's own have run long, and that must not cut the records short.
        self._loops_over_stores = Op.LoopMerge not in flow.opcodes

    @abstractmethod
    def _begin_function(self, function: Function, renamed: Renamed) -> None: ...

    @abstractmethod
    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        """Emits the copy, with what goes around it."""

    def _begin_block(self, block: Block) -> None:  # noqa: B027
        """After its phis."""

    def _instrument_all(self) -> None:
        copies = {function.id: function for function in self._emit.ctx.module.functions}
        for function in self.flow.functions:
            self._instrument(function, copies[function.id])

    def _instrument(self, function: Function, copy: Function) -> None:
        emit = self._emit
        emit.code = []
        renamed = Renamed()
        ends: dict[int, int] = {}  # the label that each block has at its end, once split
        for block, twin in zip(function.blocks, copy.blocks, strict=True):
            emit.code.append(twin.label)
            self._block(function, block, twin, renamed)
            ends[block.id] = next(i.id for i in reversed(emit.code) if i.opcode == Op.Label)
        for phi in emit.code:
            if phi.opcode == Op.Phi:
                phi.args = [(ends if at % 2 else renamed).get(id, id) for at, id in enumerate(phi.args)]
        copy.blocks = into_blocks(emit.code)

    def _block(self, function: Function, block: Block, twin: Block, renamed: Renamed) -> None:
        start = max((at + 1 for at, i in enumerate(block.body) if i.opcode in _BLOCK_OPENERS), default=0)
        self._emit.code += twin.body[:start]
        if block is function.blocks[0]:
            self._begin_function(function, renamed)
        if (merge := block.merge) and merge.opcode == Op.LoopMerge:
            self.guards.loop(block, merge, function)
        bit = self.probes.mark()
        self._begin_block(block)
        self.bit_at |= {i.origin: bit for i in (block.label, *block.body[:start])}
        may_end = not self.flow.opcodes.isdisjoint(ENDS_INVOCATION)
        for original, copy in zip(block.body[start:], twin.body[start:], strict=True):
            self.bit_at[original.origin] = bit
            if renamed:
                for at in copy.id_positions:
                    copy.args[at] = renamed.get(copy.args[at], copy.args[at])
            if original.opcode != Op.LoopMerge:
                self._instruction(original, copy, block, renamed)
            if may_end and original.opcode in (Op.FunctionCall, Op.DemoteToHelperInvocation):
                bit = self.probes.mark()

    def _lay_out(self, asked_words: int) -> None:
        """Once all code is instrumented."""
        self.stride = len(self.probes.words)
        self._rooms_word = asked_words
        self._limits_word = asked_words + len(LogRoom._fields) * len(self.logs)
        self._records_word = self._limits_word + len(self.guards.limits) + ENTRY_WORDS
        for log in self.logs:
            if log.accesses:
                log.emit_function(self._wrapper.control, self._records_word - ENTRY_WORDS, self._loops_over_stores)

    def _begin_main(self) -> int:
        """Returns the invocation's lane."""
        wrapper, lane = self._wrapper, self._wrapper.begin()
        for at, counter in enumerate(self.guards.limits.values()):
            self._emit(Op.Store, 0, counter, wrapper.control.load(self._limits_word + at))
        for at, log in enumerate(self.logs):
            if log.accesses:
                log.begin(
                    wrapper.control,
                    self._rooms_word + len(LogRoom._fields) * at,
                    wrapper.numbering.place_by_group(lane),
                )
        return lane

    def _record_words(self, base: int, values: Mapping[int, int]) -> Iterator[tuple[int, int]]:
        """Pointers into the record at `base`, each with its value. `values` has them by their place in the record."""
        emit = self._emit
        rows = [(emit.word(self._records_word + at), value) for at, value in values.items()]
        for word, value in emit.each(rows, self._loops_over_stores):
            yield self._wrapper.control.indexed(emit(Op.IAdd, emit.uint, base, word)), value

    def _merge_record(self, base: int, values: Sequence[int], merges: Sequence[int], sparse: bool) -> None:
        """Into a record that invocations share, each word by its atomic. `sparse` passes over those that are 0."""
        emit = self._emit
        for merge in dict.fromkeys(merges):
            alike = {at: value for at, value in enumerate(values) if merges[at] == merge}
            for pointer, value in self._record_words(base, alike):
                after = emit.begin_if(emit(Op.INotEqual, emit.bool, value, emit.word(0))) if sparse else 0
                emit.atomic(merge, pointer, value)
                if after:
                    emit.end_if(after)

    def _rooms(self, launch: Launch, rows: int, depths: Sequence[int]) -> list[LogRoom]:
        rooms = [LogRoom(self._records_word + self.stride * rows)]
        for log, depth in zip(self.logs, depths, strict=True):
            rooms.append(log.room(rooms[-1].end, depth, launch))
        return rooms[1:]

    def _control(self, asked: bytes, limits: Iterable[int], rooms: Sequence[LogRoom]) -> bytes:
        words = [*(word for room in rooms for word in room), *limits]
        return (asked + np.array(words, "<u4").tobytes()).ljust(4 * rooms[-1].end, b"\0")

    def _parts(self, words: Array, rows: int) -> tuple[Array, list[LogRoom]]:
        """The records in a control buffer, and the room of each log."""
        rooms = words[self._rooms_word : self._limits_word].reshape(len(self.logs), -1).tolist()
        records = words[self._records_word : self._records_word + self.stride * rows].reshape(-1, self.stride)
        return records, [LogRoom(*room) for room in rooms]
