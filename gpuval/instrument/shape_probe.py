"""A copy of a kernel that only works out its indices, and tells whether a shape fits it.

It stores no float, so the driver drops most of the arithmetic, and it is quick both to compile and to run.
"""

import zlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.accesses import BUFFERS, AccessLog
from gpuval.instrument.arithmetic import ArithmeticCoverage
from gpuval.instrument.barriers import Barriers
from gpuval.instrument.constants import RuntimeConstants
from gpuval.instrument.copies import InstrumentedCopy, Renamed
from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import Launch, RuntimeArray
from gpuval.instrument.numbering import WorkgroupNumbering
from gpuval.instrument.probes import Probes
from gpuval.instrument.races import LoggedAccesses
from gpuval.instrument.undefined_values import UndefinedValues
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Glsl, Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.reflect.places import POINTED, Place

MAX_REACH = 4 << 20  # bytes; an index beyond them is taken for wild
_LOOP_BUDGET = 20_000
_ROWS = 256  # one for each workgroup; further ones share them
_DIVISIONS = (Op.UDiv, Op.SDiv, Op.UMod, Op.SMod, Op.SRem)


class _MeasuringGuards(Guards):
    """Also keeps the highest index into each runtime array, and a sum over all that were used."""

    def __init__(self, emit: IdEmitter, flow: Flow, launch: Launch) -> None:
        super().__init__(emit, flow, launch, UndefinedValues(emit, flow))
        self.loop_budget = _LOOP_BUDGET
        self.reach: dict[RuntimeArray, int] = {}
        self.checksum = emit.counter()

    def add_to_checksum(self, index: int, scale: int, place: Place) -> None:
        emit = self.emit
        mixed = emit(Op.IMul, emit.uint, index, emit.word(scale * 0x9E3779B1 % 2**32))
        mixed = emit(Op.IAdd, emit.uint, mixed, emit.word(zlib.crc32(repr(place).encode())))
        high = emit(Op.ShiftRightLogical, emit.uint, mixed, emit.word(13))
        emit.update(self.checksum, Op.IAdd, emit(Op.BitwiseXor, emit.uint, mixed, high))

    def _check_open_end(self, original: Instruction, copy: Instruction, at: int, array: RuntimeArray) -> int:
        emit, outside = self.emit, super()._check_open_end(original, copy, at, array)
        if array not in self.reach:
            self.reach[array] = emit.counter()
        index = emit.to_uint(copy.args[at], self.flow.ctx.type_of(original.args[at]).id)
        highest = emit.glsl(Glsl.UMax, emit.uint, emit(Op.Load, emit.uint, self.reach[array]), index)
        emit(Op.Store, 0, self.reach[array], highest)
        self.add_to_checksum(index, array.stride, array.place)
        return outside


class ShapeReading(Struct, frozen=True, eq=False):
    """What one run of the probe showed."""

    bits: int  # of coverage
    reach: Mapping[Place, int]  # in bytes
    writes: int
    writers: Array  # by workgroup: the invocations that wrote an output
    iterations: int
    stuck: int  # invocations that wrote out of bounds, overran an array of fixed length, or did not end
    sloppy: int  # divisions by zero, and invocations that read before the start of a buffer
    checksum: int  # of which invocation used which element or texel
    logs: Sequence[LoggedAccesses]  # of a run that logged: that of buffers first

    def racing(self, alike_within_groups: bool) -> int:
        """The writes that race, and the reads of workgroup memory that nothing wrote."""
        return sum(log.racing_writes(alike_within_groups) + len(log.unset_reads) for log in self.logs)


class ShapeProbe(InstrumentedCopy):
    """The copy, for any dispatch and any values of the given specialisation constants."""

    guards: _MeasuringGuards

    def __init__(self, flow: Flow, launch: Launch, spec_ids: Collection[int], workgroup_memory: bool) -> None:
        """`workgroup_memory` has it log those accesses too, which keeps a kernel's inner loops alive."""
        super().__init__(flow, launch)
        emit = self._emit
        self.probes = Probes(emit, flow, {}, steering=False)
        self.guards = _MeasuringGuards(emit, flow, launch)
        self._barriers = Barriers(emit, flow)
        self.logs = [
            AccessLog(emit, flow, self._barriers.passed, each, values=False)
            for each in (False, True)[: 1 + workgroup_memory]
        ]
        self._coverage, self._constants = (
            ArithmeticCoverage(emit, flow, self.probes),
            RuntimeConstants(emit, flow, spec_ids),
        )
        self._writes, self._by_zero = emit.counter(), emit.counter()
        self._output_writes, self._depths = set(flow.output_writes), [1] * len(self.logs)
        self._shares_integers = any(self._is_shared(i) and not self._moves_floats(i) for i in flow.effects if i.args)
        self._instrument_all()
        self._reach_words = {array: self.probes.add_word(counter) for array, counter in self.guards.reach.items()}
        self._count_words = [self.probes.add_word(log.count) for log in self.logs]
        self._sums = [self.probes.add_word() for _ in range(6)]
        self._lay_out(len(spec_ids))
        self.binary = self._finish()

    def _is_shared(self, access: Instruction) -> bool:
        return self.flow.ctx.type_of(access.args[0]).storage == StorageClass.Workgroup

    def _moves_floats(self, i: Instruction) -> bool:
        types = self.flow.ctx.types
        if i.opcode not in (Op.Load, Op.Store):
            return i.opcode == Op.ImageWrite
        return types.scalar(self.flow.ctx.type_of(i.args[0]).element).opcode == Op.TypeFloat

    def _begin_function(self, function: Function, renamed: Renamed) -> None:
        self._constants.begin_function(function, renamed)

    def _begin_block(self, block: Block) -> None:
        self._coverage.begin_block(block)

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        emit, opcode, ctx = self._emit, original.opcode, self.flow.ctx
        if OP_CLASSES[opcode] in ("Non-Uniform", "Image", "Barrier", "Atomic"):  # some operands must stay constants
            for at in copy.id_positions:
                copy.args[at] = original.args[at] if self._is_constant(original.args[at], opcode) else copy.args[at]
        if original is block.merge and block.terminator.opcode == Op.Switch:
            selector = block.terminator.args[0]
            self._coverage.before_switch(block.terminator, renamed.get(selector, selector))
        self.guards.before(original, copy)
        self._barriers.visit(original)
        for log in self.logs:
            log.visit(original)
        if opcode in (Op.ImageRead, Op.ImageWrite, Op.ImageFetch):
            type_, place = ctx.type_of(original.args[1]), min(self.flow.places_of(original.args[0]), default=POINTED)
            for axis, part in enumerate(emit.components(copy.args[1], type_.id)):
                self.guards.add_to_checksum(emit.to_uint(part, type_.element or type_.id), 1 + 4096 * axis, place)
        if original in self._output_writes:
            emit.update(self._writes, Op.IAdd, emit.word(1))
        if opcode in _DIVISIONS and ctx.types[original.type].width == 32 and not ctx.constants.get(original.args[1]):
            emit.update(self._by_zero, Op.IAdd, emit.choose(emit(Op.IEqual, emit.bool, copy.args[1], emit.word(0)), 1))
        if opcode == Op.Load and self._is_shared(original) and self._moves_floats(original):
            emit(Op.CopyObject, original.type, emit.ctx.constants.null(original.type), result=original.id)
        elif not self._is_dropped(original):
            emit.code.append(copy)
            self.guards.note_overrun(original)
            self._coverage.after(original, copy.args)

    def _is_constant(self, id: int, user: int) -> bool:
        return OP_CLASSES[user] != "Atomic" and self.flow.ctx.definition(id).name.startswith("OpSpecConstant")

    def _is_dropped(self, i: Instruction) -> bool:
        if i.opcode == Op.ControlBarrier:
            return not self._shares_integers
        if i.opcode == Op.Store and self._moves_floats(i):
            return self.flow.ctx.type_of(i.args[0]).storage in (*BUFFERS, StorageClass.Workgroup)
        return i.opcode == Op.ImageWrite

    def _finish(self) -> bytes:
        emit, wrapper, words = self._emit, self._wrapper, self.probes.words
        lane = self._begin_main()
        for at, counter in enumerate(self._constants.words.values()):
            emit(Op.Store, 0, counter, wrapper.control.load(at))
        wrapper.call(self.flow.interface.entry.function)

        def load(counter: int) -> int:
            return emit(Op.Load, emit.uint, counter)

        def any_of(counter: int) -> int:
            return emit.glsl(Glsl.UMin, emit.uint, load(counter), emit.word(1))

        guards = self.guards
        counted = load(self._writes), any_of(self._writes), load(guards.iterations), any_of(guards.tripped)
        sloppy = emit(Op.IAdd, emit.uint, any_of(guards.overran), load(self._by_zero))
        odd = emit(Op.BitwiseOr, emit.uint, emit(Op.IAdd, emit.uint, lane, lane), emit.word(1))
        checksum = emit(Op.IMul, emit.uint, load(guards.checksum), odd)
        sums = dict(zip(self._sums, (*counted, sloppy, checksum), strict=True))
        assert isinstance(wrapper.numbering, WorkgroupNumbering)
        row = emit(Op.UMod, emit.uint, wrapper.numbering.group(), emit.word(_ROWS))
        base = emit(Op.IMul, emit.uint, row, emit.word(self.stride))
        merges = dict.fromkeys(self.probes.bit_words, Op.AtomicOr) | dict.fromkeys(sums, Op.AtomicIAdd)
        values = [sums.get(at) or load(word) for at, word in enumerate(words)]
        self._merge_record(base, values, [merges.get(at, Op.AtomicUMax) for at in range(self.stride)], sparse=False)
        return wrapper.finish()

    def control(self, launch: Launch, spec: Mapping[int, int], fixed: Collection[Place], logging: bool) -> bytes:
        """Only the buffers in `fixed` are held to their length. Robust access makes it safe to go beyond the others."""
        asked = np.array([spec[spec_id] % 2**32 for spec_id in self._constants.words], "<u4").tobytes()
        limits = [launch.length_of(a) if a.place in fixed else MAX_REACH // a.stride for a in self.guards.limits]
        return self._control(asked, limits, self._rooms(launch, _ROWS, [depth * logging for depth in self._depths]))

    def read(self, control: bytes) -> ShapeReading:
        words = np.frombuffer(control, "<u4")
        records, rooms = self._parts(words, _ROWS)
        most = records.max(axis=0).tolist()
        self._depths = [1 << most[word].bit_length() for word in self._count_words]  # for a next run that logs
        reach: dict[Place, int] = {}
        for array, word in self._reach_words.items():
            reach[array.place] = max(reach.get(array.place, 0), array.offset + (most[word] + 1) * array.stride)
        bits = np.bitwise_or.reduce(records[:, self.probes.bit_words], axis=0).astype("<u4")
        writes, _, iterations, stuck, sloppy, checksum = records[:, self._sums].sum(axis=0).tolist()
        logs = [LoggedAccesses.read(log, room, words) for log, room in zip(self.logs, rooms, strict=True) if room.lanes]
        covered, writers = int.from_bytes(bits.tobytes(), "little"), records[:, self._sums[1]].astype(np.int64)
        return ShapeReading(covered, reach, writes, writers, iterations, stuck, sloppy, checksum % 2**32, logs)
