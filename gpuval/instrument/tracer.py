"""Builds the instrumented copy of a module, and reads what it recorded. No verdict rests on its outputs."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import Array
from gpuval.instrument.accesses import ENTRY_WORDS, AccessLog
from gpuval.instrument.emit import into_blocks
from gpuval.instrument.flow import ENDS_INVOCATION, Flow
from gpuval.instrument.guards import Fault, Guards
from gpuval.instrument.probes import Probes, constant_parts
from gpuval.instrument.relations import COMPARES
from gpuval.instrument.undefined_values import UndefinedValues, may_be_unset
from gpuval.instrument.wrapper import Wrapper
from gpuval.spirv.enums import Glsl, Op, StorageClass
from gpuval.spirv.ir import Block, Function, Instruction

MAX_LOG_ENTRIES = 1 << 18
_FIRST_LOG_ENTRIES = 1 << 11
# In a large dispatch the first lanes have a record each, and the rest add theirs into a few.
_OWN_ROWS = 1 << 14
_SHARED_ROWS = 1 << 10

# The control buffer: this header, a record for each lane, then the log of accesses.
_HEADER = struct.Struct("<3IfI2I")
_TURN, _FOCUS, _POISONING, _POISON_FLOAT, _POISON_INTEGER, _CAPACITY, _LOGGED = range(7)
_HEADER_WORDS = _HEADER.size // 4
_BLOCK_OPENERS = (Op.Phi, Op.Variable)


class Tracer:
    def __init__(self, flow: Flow, builder: JobBuilder, watched: Mapping[int, float], steering: bool) -> None:
        self.flow, self.builder = flow, builder
        self._wrapper = wrapper = Wrapper(flow, builder)
        self._emit = emit = wrapper.emit
        self.probes = Probes(emit, flow, watched, steering)
        self.undefined_values = UndefinedValues(emit, flow)
        self.guards = Guards(emit, flow, builder, self.undefined_values)
        self.log = AccessLog(emit, flow, builder)
        self.tripped_word = self.probes.add_word(self.guards.tripped)
        self.overran_word = self.probes.add_word(self.guards.overran)
        self.iterations_word = self.probes.add_word(self.guards.iterations)
        self.bit_at: dict[int | None, int] = {}  # by origin: the bit that says an instruction or a label ran
        self._flush = emit.ctx.fresh_id()
        copies = {function.id: function for function in emit.ctx.module.functions}
        for function in flow.functions:
            self._instrument(function, copies[function.id])
        self.stride = len(self.probes.words)
        self.rows = min(builder.lanes, _OWN_ROWS + _SHARED_ROWS)
        self.capacity = _FIRST_LOG_ENTRIES if self.log.accesses else 0
        self.binary = self._finish()

    def _instrument(self, function: Function, copy: Function) -> None:
        emit = self._emit
        emit.code = []
        renamed: dict[int, int] = {}
        ends: dict[int, int] = {}  # the label that each block has at its end, once split
        for block, twin in zip(function.blocks, copy.blocks, strict=True):
            emit.code.append(twin.label)
            self._block(function, block, twin, renamed)
            ends[block.id] = next(i.id for i in reversed(emit.code) if i.opcode == Op.Label)
        for phi in emit.code:
            if phi.opcode == Op.Phi:
                phi.args = [(ends if at % 2 else renamed).get(id, id) for at, id in enumerate(phi.args)]
        copy.blocks = into_blocks(emit.code)

    def _block(self, function: Function, block: Block, twin: Block, renamed: dict[int, int]) -> None:
        emit = self._emit
        start = max((at + 1 for at, i in enumerate(block.body) if i.opcode in _BLOCK_OPENERS), default=0)
        emit.code += twin.body[:start]
        if block is function.blocks[0]:
            self._undefined_values_locals(function, renamed)
        if (merge := block.merge) and merge.opcode == Op.LoopMerge:
            self.guards.loop(block, merge, function)
        bit = self.probes.mark()
        self.bit_at |= {i.origin: bit for i in (block.label, *block.body[:start])}
        may_end = not self.flow.opcodes.isdisjoint(ENDS_INVOCATION)
        for original, copy in zip(block.body[start:], twin.body[start:], strict=True):
            opcode = original.opcode
            self.bit_at[original.origin] = bit
            if renamed:
                for at in copy.id_positions:
                    copy.args[at] = renamed.get(copy.args[at], copy.args[at])
            if opcode == Op.LoopMerge:
                continue
            if original is merge and block.terminator.opcode == Op.Switch and self.probes.steering:
                selector = block.terminator.args[0]
                self.probes.log_operands(block.terminator, [renamed.get(selector, selector)])
            if opcode in ENDS_INVOCATION:
                self._wrapper.call(self._flush)
            self.guards.before(original, copy)
            self.log.visit(original)
            emit.code.append(copy)
            if opcode in COMPARES:
                self.probes.compare(original, copy.args)
            elif opcode == Op.Select:
                self.probes.choice(original, copy.args[0])
            elif stand_in := self.guards.after(original, copy) or self.undefined_values.operation(original, copy.args):
                renamed[original.id] = stand_in
            if may_end and opcode in (Op.FunctionCall, Op.DemoteToHelperInvocation):
                bit = self.probes.mark()

    def _undefined_values_locals(self, function: Function, renamed: dict[int, int]) -> None:
        ctx = self.flow.ctx
        for variable in function.blocks[0].body:
            if variable.opcode == Op.Variable and may_be_unset(self.flow, variable, function):
                self.undefined_values.fill(variable)
        for undefined in self._undefined:
            used_here = any(ctx.function_of(user) is function for user in ctx.users(undefined.id))
            if used_here and (value := self.undefined_values.value(undefined.type)):
                renamed[undefined.id] = value

    @cached_property
    def _undefined(self) -> list[Instruction]:
        return [i for i in (*self.flow.ctx.module.declarations, *self.flow.code) if i.opcode == Op.Undef]

    def _finish(self) -> bytes:
        emit, wrapper, control, flow = self._emit, self._wrapper, self._wrapper.control, self.flow
        lane = emit.counter()
        self._emit_flush(lane)
        if self.log.accesses:
            self.log.emit_function(control, lane, _LOGGED, _CAPACITY, _HEADER_WORDS + self.stride * self.rows)
        emit(Op.Store, 0, lane, wrapper.begin())
        settings = {_FOCUS: self.probes.words[self.probes.focus], _POISONING: self.undefined_values.active}
        settings |= {_POISON_FLOAT: self.undefined_values.float_bits, _POISON_INTEGER: self.undefined_values.integer}
        for word, counter in settings.items():
            emit(Op.Store, 0, counter, control.load(word))
        used = {id for i in flow.code for id in i.operand_ids()}
        for variable in flow.ctx.module.declarations:
            own = variable.opcode == Op.Variable and variable.args[0] in (StorageClass.Private, StorageClass.Output)
            if own and variable.id in used and may_be_unset(flow, variable, flow.functions[0]):
                self.undefined_values.fill(variable)
        wrapper.call(flow.interface.entry.function)
        wrapper.call(self._flush)
        return wrapper.finish()

    def _emit_flush(self, lane: int) -> None:
        emit, folded = self._emit, self.rows < self.builder.lanes
        emit.begin_function(self._flush)
        row = emit(Op.Load, emit.uint, lane)
        if folded:
            shared = emit(
                Op.BitwiseOr, emit.uint, emit(Op.UMod, emit.uint, row, emit.word(_SHARED_ROWS)), emit.word(_OWN_ROWS)
            )
            row = emit.glsl(Glsl.UMin, emit.uint, row, shared)
        base = emit(Op.IMul, emit.uint, row, emit.word(self.stride))
        merges = dict.fromkeys((self.tripped_word, self.iterations_word), Op.AtomicUMax)
        merges |= dict.fromkeys(self.probes.count_words, Op.AtomicIAdd)
        for at, word in enumerate(self.probes.words):
            pointer, value = self._wrapper.control.at(_HEADER_WORDS + at, base), emit(Op.Load, emit.uint, word)
            if folded:
                emit.atomic(merges.get(at, Op.AtomicOr), pointer, value)
            else:
                emit(Op.Store, 0, pointer, value)
        emit.end_function()

    def by_lane(self, by_row: Array) -> Array:
        if self.rows == self.builder.lanes:
            return by_row
        return np.concatenate([by_row[:_OWN_ROWS], np.resize(by_row[_OWN_ROWS:], self.builder.lanes - _OWN_ROWS)])

    def control(
        self, focus: Instruction | None = None, undefined_values: tuple[float, int] | None = None, log: bool = True
    ) -> bytes:
        capacity = self.capacity if log else 0
        number = self.probes.numbers[focus] if focus else 0
        header = _HEADER.pack(0, number, undefined_values is not None, *(undefined_values or (0.0, 0)), capacity, 0)
        return header + bytes(4 * (self.stride * self.rows + ENTRY_WORDS * capacity))

    def read(self, control: bytes) -> "Trace":
        words = np.frombuffer(control, "<u4")
        end = _HEADER_WORDS + self.stride * self.rows
        log = words[end:].reshape(-1, ENTRY_WORDS)[: words[_LOGGED]]
        return Trace(self, words[_HEADER_WORDS:end].reshape(-1, self.stride), log, int(words[_LOGGED]))


@dataclass(frozen=True, eq=False)
class Trace:
    tracer: Tracer
    records: Array  # a row for each lane, up to a limit
    log: Array
    accesses: int  # more than the log holds, if it overflowed

    @cached_property
    def bits(self) -> Array:
        """By lane and bit."""
        words = np.ascontiguousarray(self.records[:, self.tracer.probes.bit_words])
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(np.bool_)

    @cached_property
    def ran(self) -> Array:
        """By bit: whether any lane set it."""
        return np.asarray(self.bits.any(axis=0))

    @cached_property
    def tripped(self) -> Fault | None:
        numbers = self.records[:, self.tracer.tripped_word]
        return self.tracer.guards.faults[numbers[numbers > 0][0] - 1] if numbers.any() else None

    @property
    def overruns(self) -> int:
        """The lanes that went out of bounds."""
        return int(self.records[:, [self.tracer.overran_word, self.tracer.tripped_word]].any(axis=1).sum())

    @property
    def iterations(self) -> int:
        return int(self.records[:, self.tracer.iterations_word].sum())

    @property
    def longest(self) -> int:
        """The loop iterations of the busiest lane."""
        return int(self.records[:, self.tracer.iterations_word].max())

    @property
    def cost(self) -> float:
        """In runs of a small shader. It holds no time, so that it is the same on every machine."""
        builder = self.tracer.builder
        return (
            (8 if builder.shape.serial else 1)
            + self.iterations / 20_000
            + builder.lanes / 4096
            + builder.bytes / (1 << 18)
        )

    def operands(self, focus: Instruction) -> tuple[Array, Array, Array]:
        """The lanes that reached the compare or switch in focus, and its two sides by lane and component."""
        flow, probes = self.tracer.flow, self.tracer.probes
        type_ = flow.ctx.type_of(focus.args[0])
        size = flow.ctx.types.scalar(type_.id).width // 8
        family = COMPARES[focus.opcode].family if focus.opcode in COMPARES else "I"
        signed = family == "S" or (family == "I" and flow.ctx.types.scalar(type_.id).signed)
        dtype = f"<{'f' if family[0] == 'F' else 'i' if signed else 'u'}{size}"
        lanes = np.flatnonzero(((self.records[:, probes.focus] == 0) & self.bits[:, 0])[:_OWN_ROWS])
        sides = np.zeros((2, len(lanes), min(type_.count or 1, 4)), np.uint64)
        for side, operand in enumerate(focus.args[: 2 if focus.opcode in COMPARES else 1]):
            if (parts := constant_parts(flow, operand)) is not None:
                sides[side] = parts[:4]
                continue
            for component in range(sides.shape[2]):
                for half in range(1 + (size == 8)):
                    word = self.records[lanes, probes.operand_words[side, component, half]]
                    sides[side, :, component] |= word.astype(np.uint64) << np.uint64(32 * half)
        a, b = sides.astype(f"<u{size}").view(dtype)
        return lanes, a, b
