"""The instrument that logs one invocation's values in the order run."""

from collections.abc import Callable, Collection

import numpy as np

from gpuval.instrument.departure.slots import BRANCHES, VALUE_WORDS, LogSlots
from gpuval.instrument.emit import IdEmitter, WordBuffer
from gpuval.instrument.untraced import Renamed
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction

ENTRY_SIZE = 1 + VALUE_WORDS  # in words


class ValueLog:
    """An instruction that is not probed leaves its entries empty, so logs of different probes can be overlaid."""

    def __init__(self, emit: IdEmitter, slots: LogSlots, probes: Collection[int] | None = None) -> None:
        """`probes` are the origins of the instructions to log, if not all."""
        self._emit, self._slots, flow = emit, slots, slots.flow
        self._probed = {i for i in slots.of if probes is None or (i.origin in probes and i.opcode != Op.Label)}
        for block in (block for function in flow.functions for block in function.blocks):
            if block.terminator in self._probed:
                self._probed.update(map(flow.ctx.definition, block.successors()))
        self._parameters = {function.blocks[0]: function.parameters for function in flow.functions}
        self._clock = emit.counter()
        self._lane, self._room, self._start = (emit.counter() for _ in range(3))
        self._writers: dict[int, int] = {}  # the function that writes an entry, by its words

    def begin_block(self, block: Block) -> None:
        for i in (block.label, *self._parameters.get(block, ()), *(i for i in block.body if i.opcode == Op.Phi)):
            self._log(i, i.id)

    def after(self, original: Instruction, copy: Instruction, renamed: Renamed) -> None:
        if original.opcode not in BRANCHES:
            self._log(original, copy.args[1] if original.opcode == Op.Store else renamed.get(original.id, original.id))

    def end_block(self, block: Block, renamed: Renamed) -> None:
        if (branch := block.terminator).opcode in BRANCHES:
            self._log(branch, renamed.get(branch.args[0], branch.args[0]))

    def _log(self, original: Instruction, value: int) -> None:
        emit = self._emit
        if not (slot := self._slots.of.get(original)):
            return
        if original not in self._probed:
            emit.update(self._clock, Op.IAdd, emit.word(slot.entries))
            return
        words = self._words(value, self._slots.flow.ctx.type_of(slot.value).id) if slot.value else []
        for at in range(slot.entries):
            entry = [emit.word(slot.number + at), *words[at * VALUE_WORDS : (at + 1) * VALUE_WORDS]]
            if len(entry) not in self._writers:
                self._writers[len(entry)] = emit.ctx.fresh_id()
            emit(Op.FunctionCall, emit.void, self._writers[len(entry)], *entry)

    def _words(self, value: int, type_id: int) -> list[int]:
        emit, type_ = self._emit, self._emit.ctx.types[type_id]
        if type_.count:
            return [word for part in emit.components(value, type_id) for word in self._words(part, type_.element)]
        return [emit.choose(value, 1)] if type_.opcode == Op.TypeBool else emit.bits(value, type_id)

    def finish(self, control: WordBuffer, begin_entry: Callable[[list[int]], int]) -> None:
        """`begin_entry` starts the entry function, fills the counters given from the buffer, and returns the lane."""
        emit = self._emit
        for size, function in self._writers.items():
            words = emit.begin_function(function, *[emit.uint] * size)
            now, room, start = (emit(Op.Load, emit.uint, each) for each in (self._clock, self._room, self._start))
            later = emit.update(self._clock, Op.IAdd, emit.word(1))
            # A branch here would be slow to compile, so what does not fit goes to a spare entry before the first.
            place = emit(Op.IMul, emit.uint, later, emit.choose(emit(Op.ULessThan, emit.bool, now, room), ENTRY_SIZE))
            base = emit(Op.IAdd, emit.uint, start, place)
            for at, word in enumerate(words):
                emit(Op.Store, 0, control.at(at, base), word)
            emit.end_function()
        lane = begin_entry([self._lane, self._room, self._start])
        chosen = emit(Op.IEqual, emit.bool, lane, emit(Op.Load, emit.uint, self._lane))
        emit.update(self._room, Op.IMul, emit.choose(chosen, 1))


def with_log(control: bytes, lane: int, room: int) -> bytes:
    """A copy's control buffer, then the log's three words, the spare entry, and room for so many entries."""
    asked = np.array([lane, room, len(control) // 4 + 3], "<u4")
    return control + asked.tobytes() + bytes(4 * ENTRY_SIZE * (room + 1))
