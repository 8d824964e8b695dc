"""The control block: the buffer through which the host and a copy's instruments talk.

Instruments declare what they need, and the layout follows from that:

    the Header | parameters, and each log's room and spare entry | one record of counters for each row | the logs
"""

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.launch import HEADER_WORDS, Launch
from gpuval.spirv.edit.buffers import ArrayBuffer
from gpuval.spirv.edit.emitter import Callee, Emitter
from gpuval.spirv.edit.values import Operand, Value
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.constants import float_bits
from gpuval.spirv.ir.types import Type

_MOST_STORES_IN_ONE_LOOP = 16  # each trip selects among them all


class Merge(IntEnum):
    """How the values of a counter combine where invocations share a record. Each is the opcode of an atomic."""

    OR = Op.AtomicOr
    SUM = Op.AtomicIAdd
    MAX = Op.AtomicUMax


class PrivateWord:
    """A variable of 32 bits that each invocation has to itself. It starts at zero."""

    column: int  # its place in a record, if the ControlBlock records it

    def __init__(self, emit: Emitter, type: Type | None = None) -> None:
        self._emit = emit
        self.type = type or emit.uint
        self._pointer = emit.global_variable(StorageClass.Private, self.type, 0)

    def load(self) -> Value:
        return self._emit.load(self._pointer)

    def store(self, value: Operand) -> None:
        self._emit.store(self._pointer, value)

    def store_if(self, condition: Value, value: Operand) -> None:
        """Store a value where the condition holds. It needs no branch."""
        self.store(self._emit.select(condition, value, self.load()))

    def add(self, amount: Operand) -> Value:
        """Add to the word, and return its new value."""
        total = self.load() + amount
        self.store(total)
        return total

    def set_bits(self, bits: Operand) -> None:
        self.store(self.load() | bits)


class LogRoom(NamedTuple):
    """The space that a log gets in one run: `depth` entries for each of `lanes` invocations, from `first` on."""

    depth: int = 0
    lanes: int = 0
    first: int = 0
    contents: bytes = b""  # what the entries hold at the start, if not zeros


class InvocationLog:
    """A list of entries that each invocation appends to, in a stretch of the buffer that it has to itself.

    A counter that invocations share would need an atomic and a branch for each entry, and those take lavapipe longer to
    compile than all the rest of a kernel. For the same reason, what does not fit goes to one spare entry.
    """

    def __init__(self, block: "ControlBlock", entry_words: int, by_workgroup: bool, loops_over_stores: bool) -> None:
        self._block, self._emit = block, block.emit
        self.entry_words, self.by_workgroup, self._loops_over_stores = entry_words, by_workgroup, loops_over_stores
        self.used = False  # whether any code writes to it
        self.count = PrivateWord(block.emit)  # of this invocation's entries, whether they fitted or not
        self._start, self._depth = PrivateWord(block.emit), PrivateWord(block.emit)
        self.room_word = block.reserve(len(_PlacedRoom._fields))
        self._spare_entry = block.reserve(entry_words)
        self._writers: dict[int, Callee] = {}  # by the number of words that they write

    def append(self, *words: Operand) -> None:
        """Emit the writing of the next entry. Any further words of it stay as they are."""
        emit = self._emit
        if len(words) not in self._writers:
            self._writers[len(words)] = writer = emit.declare_function(*[emit.uint] * len(words))
            with emit.define(writer) as parameters:
                self.append_inline(*parameters)
        emit.call(self._writers[len(words)], *words)

    def append_inline(self, *words: Value) -> None:
        """Like `append`, but with no call. It is for an instrument that has a function of its own around this."""
        entry = self.claim_entry()
        for offset, word in self._block.iterate(dict(enumerate(words)), self._loops_over_stores):
            self._block.buffer.store(entry + offset, word)

    def claim_entry(self) -> Value:
        """Emit the step to the next entry, and return the index of its first word in the buffer."""
        self.used = True
        number = self.count.load()
        self.count.store(number + 1)
        entry = number * self.entry_words + self._start.load()
        return self._emit.select(number < self._depth.load(), entry, self._spare_entry)

    def emit_setup(self, place: Value) -> None:
        """Emit the code that finds the stretch of the invocation with this number."""
        buffer = self._block.buffer
        start, depth, lanes, first = (buffer.load(self.room_word + at) for at in range(len(_PlacedRoom._fields)))
        place = place - first
        self._start.store(start + place * depth * self.entry_words)
        self._depth.store(self._emit.select(place < lanes, depth, 0))


class _PlacedRoom(NamedTuple):
    """A log's room as the buffer holds it."""

    start: int
    depth: int
    lanes: int
    first: int


class _DeclaredParameter(NamedTuple):
    """One word that the host sets."""

    position: int
    variable: PrivateWord
    default: Callable[[Launch], float] | None


class ControlReading(NamedTuple):
    """A control buffer after a run."""

    words: Array
    records: Array  # by row, and by each counter's column

    def counts(self, counter: PrivateWord) -> Array:
        """Return a counter's value in each row."""
        return self.records[:, counter.column]

    def entries(self, log: InvocationLog) -> Array:
        """Return a log's words by invocation, entry and word."""
        room = _PlacedRoom(*self.words[log.room_word : log.room_word + len(_PlacedRoom._fields)].tolist())
        end = room.start + room.lanes * room.depth * log.entry_words
        return self.words[room.start : end].reshape(room.lanes, room.depth, log.entry_words)


class ControlBlock:
    """The declarations of one copy's instruments, with the code that packs and reads a buffer of that layout."""

    def __init__(self, emit: Emitter, buffer: ArrayBuffer, may_add_loops: bool) -> None:
        self.emit, self.buffer, self.may_add_loops = emit, buffer, may_add_loops
        self.parameters: dict[Hashable, _DeclaredParameter] = {}
        self.counters: list[tuple[PrivateWord, Merge]] = []
        self.logs: list[InvocationLog] = []
        self.records_start = HEADER_WORDS  # it grows until the last declaration

    def reserve(self, words: int) -> int:
        """Set words aside ahead of the records, and return the index of the first."""
        self.records_start += words
        return self.records_start - words

    def parameter(
        self, key: Hashable, type: Type | None = None, default: Callable[[Launch], float] | None = None
    ) -> PrivateWord:
        """Declare a word that the host sets for each run, or return the one that has this key already.

        It is unsigned, unless `type` is `emit.float32`. Where the host gives no value, it is `default(launch)` or 0.
        """
        if key not in self.parameters:
            self.parameters[key] = _DeclaredParameter(self.reserve(1), PrivateWord(self.emit, type), default)
        return self.parameters[key].variable

    def counter(self, merge: Merge) -> PrivateWord:
        """Declare a word that each invocation keeps privately, and writes to its record when it ends."""
        word = PrivateWord(self.emit)
        self.record(word, merge)
        return word

    def record(self, word: PrivateWord, merge: Merge) -> int:
        """Make a counter of a word that exists already, and return its column."""
        word.column = len(self.counters)
        self.counters.append((word, merge))
        return word.column

    def log(self, entry_words: int, by_workgroup: bool = False, loops_over_stores: bool = False) -> InvocationLog:
        """Declare a log. It orders invocations by lane, or else workgroup by workgroup.

        With `loops_over_stores` an entry is written in a loop where that is safe: see `iterate`.
        """
        self.logs.append(InvocationLog(self, entry_words, by_workgroup, loops_over_stores))
        return self.logs[-1]

    def emit_parameter_loads(self) -> None:
        """Emit the copying of each parameter from the buffer to its private word."""
        for position, variable, _ in self.parameters.values():
            variable.store(self.emit.bitcast(self.buffer.load(position), variable.type))

    def iterate(self, values: Mapping[int, Value], in_loop: bool = True) -> Iterator[tuple[Value, Value]]:
        """Yield each offset with its value, for the caller to emit a store of it.

        Where it may, it yields one pair for many, inside a loop that selects each in turn. Lavapipe takes longer to
        compile one store to a buffer than such a loop.
        """
        emit = self.emit
        pairs = [(emit.word(offset), value) for offset, value in values.items()]
        for first in range(0, len(pairs), _MOST_STORES_IN_ONE_LOOP):
            batch = pairs[first : first + _MOST_STORES_IN_ONE_LOOP]
            if in_loop and self.may_add_loops and len(batch) > 1:
                with emit.for_(0, len(batch), may_unroll=False) as trip:
                    yield self._select_pair(batch, trip)
            else:
                yield from batch

    def _select_pair(self, pairs: Sequence[tuple[Value, Value]], index: Value) -> tuple[Value, Value]:
        offset, value = pairs[0]
        for number, (other_offset, other_value) in enumerate(pairs[1:], 1):
            chosen = index.equals(number)
            offset, value = self.emit.select(chosen, other_offset, offset), self.emit.select(chosen, other_value, value)
        return offset, value

    def pack(
        self, launch: Launch, rows: int, parameters: Mapping[Hashable, float], rooms: Mapping[InvocationLog, LogRoom]
    ) -> bytes:
        """Return the buffer for one run. A log that is given no room keeps no entries."""
        if unknown := parameters.keys() - self.parameters.keys():
            raise KeyError(f"no instrument declared the parameter {unknown.pop()!r}")
        words = [0] * self.records_start
        words[: len(launch.header)] = launch.header
        for key, (position, variable, default) in self.parameters.items():
            value = parameters[key] if key in parameters else default(launch) if default else 0
            words[position] = float_bits(value, 32) if variable.type.opcode == Op.TypeFloat else int(value) % 2**32
        contents = []  # of the logs, each with its offset in bytes
        start = self.records_start + rows * len(self.counters)
        for log, room in rooms.items():
            placed = _PlacedRoom(start, room.depth, room.lanes, room.first)
            words[log.room_word : log.room_word + len(placed)] = placed
            if room.contents:
                contents.append((4 * start, room.contents))
            start += room.depth * room.lanes * log.entry_words
        data = struct.pack(f"<{len(words)}I", *words)
        for offset, content in contents:
            data = data.ljust(offset, b"\0") + content
        return data.ljust(4 * start, b"\0")

    def unpack(self, data: bytes, rows: int) -> ControlReading:
        words = np.frombuffer(data, "<u4")
        records = words[self.records_start : self.records_start + rows * len(self.counters)]
        return ControlReading(words, records.reshape(rows, len(self.counters)))
