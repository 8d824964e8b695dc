"""Builds the instrumented copy of a module, and reads what it recorded. No verdict rests on its outputs."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.accesses import ENTRY_WORDS, AccessLog
from gpuval.instrument.barriers import Barriers
from gpuval.instrument.divergence import Divergence
from gpuval.instrument.domains import Domains
from gpuval.instrument.emit import into_blocks
from gpuval.instrument.faults import Fault
from gpuval.instrument.flips import Flips
from gpuval.instrument.flow import ENDS_INVOCATION, Flow
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, Launch
from gpuval.instrument.order import Reordering
from gpuval.instrument.probes import Probes, constant_parts
from gpuval.instrument.relations import COMPARES
from gpuval.instrument.subgroups import Subgroups
from gpuval.instrument.suspects import Suspects
from gpuval.instrument.undefined_values import UndefinedValues, may_be_unset
from gpuval.instrument.wrapper import Wrapper
from gpuval.spirv.enums import Glsl, Op, StorageClass
from gpuval.spirv.ir import Block, Function, Instruction

MAX_LOG_ENTRIES = 1 << 18
_FIRST_LOG_ENTRIES = 1 << 11
# In a large dispatch the first lanes have a record each, and the rest add theirs into a few.
_OWN_ROWS = 1 << 14
_SHARED_ROWS = 1 << 10

_BLOCK_OPENERS = (Op.Phi, Op.Variable)


class Controls(NamedTuple):
    """What the host asks of the instruments in one run.

    These words start the control buffer. A record for each lane follows, and then the log of accesses.
    """

    turn: int = 0
    focus: int = 0  # the compare whose operands are logged
    strict_causes: int = 0  # how many causes of undefined values give a stand-in
    loose_causes: int = 0
    float_stand_in: float = 0.0
    integer_stand_in: int = 0
    flip: int = 0
    order: int = 0
    suspect: int = 0
    capacity: int = 0  # of the log
    logged: int = 0


_HEADER = struct.Struct("<4If6I")
_HEADER_WORDS = len(Controls._fields)
_CAPACITY, _LOGGED = map(Controls._fields.index, ("capacity", "logged"))


class Tracer:
    """A copy of one entry point with every instrument in it."""

    def __init__(
        self,
        flow: Flow,
        launch: Launch,
        watched: Mapping[int, float],
        steering: bool,
        suspects: Mapping[int, int] | None = None,
    ) -> None:
        self.flow, self.launch = flow, launch
        self._wrapper = wrapper = Wrapper(flow, launch)
        self._emit = emit = wrapper.emit
        self.probes = Probes(emit, flow, watched, steering)
        self.undefined_values = UndefinedValues(emit, flow)
        self.guards = Guards(emit, flow, launch, self.undefined_values)
        self.barriers = Barriers(emit, flow, launch)
        self.log = AccessLog(emit, flow, launch, self.barriers)
        self.reordering = Reordering(emit, flow, launch)
        self.suspects = Suspects(emit, flow, self.undefined_values, suspects or {})
        self._domains = Domains(emit, flow, self.undefined_values)
        self._divergence, self._subgroups = Divergence(emit, flow), Subgroups(emit, flow)
        self._flips = Flips(emit, self.probes)
        self.met_word = self.probes.add_word(self.undefined_values.met)
        self.subgroup_word = self.probes.add_word(self._subgroups.size)
        self.tripped_word = self.probes.add_word(self.guards.tripped)
        self.overran_word = self.probes.add_word(self.guards.overran)
        self.iterations_word = self.probes.add_word(self.guards.iterations)
        self.barrier_words = [self.probes.add_word(each) for each in (self.barriers.passed, self.barriers.last)]
        self.bit_at: dict[int | None, int] = {}  # by origin: the bit that says an instruction or a label ran
        self._flush = emit.ctx.fresh_id()
        copies = {function.id: function for function in emit.ctx.module.functions}
        for function in flow.functions:
            self._instrument(function, copies[function.id])
        self.stride = len(self.probes.words)
        self.rows = min(launch.lanes, _OWN_ROWS + _SHARED_ROWS)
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
            self._fill_unset(function, renamed)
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
            if original is (merge if merge and merge.opcode == Op.SelectionMerge else block.terminator):
                self._divergence.before_branch(block, renamed)
            if opcode in ENDS_INVOCATION:
                self._wrapper.call(self._flush)
            self.guards.before(original, copy)
            self.suspects.before(original, copy)
            self.barriers.visit(original)
            self.log.visit(original)
            emit.code.append(copy)
            if opcode in COMPARES:
                self.probes.compare(original, copy.args)
            elif opcode == Op.Select:
                self.probes.choice(original, copy.args[0])
            if original.id:
                result = self._result(original, copy, block)
                if result := self.suspects.after(original, result or original.id) or result:
                    renamed[original.id] = result
            if may_end and opcode in (Op.FunctionCall, Op.DemoteToHelperInvocation):
                bit = self.probes.mark()

    def _result(self, original: Instruction, copy: Instruction, block: Block) -> int:
        """The id that later code uses in place of this instruction's result, or 0."""
        if original.opcode in COMPARES:
            return self._flips.after(original, copy.args)
        if other := self.reordering.after(original) or self.guards.after(original, copy):
            return other
        undefined = self._domains.of(original, copy.args)
        if not undefined and original.type and self.undefined_values.can_replace(original.type):
            undefined = self._divergence.of(original, block) or self._subgroups.of(original, copy.args)
        if undefined and (undefined[1].strict or undefined[1].loose):
            return self.undefined_values.replace(original, *undefined)
        return 0

    def _fill_unset(self, function: Function, renamed: dict[int, int]) -> None:
        ctx = self.flow.ctx
        for variable in function.blocks[0].body:
            if variable.opcode == Op.Variable and may_be_unset(self.flow, variable, function):
                self.undefined_values.fill(variable)
        for undefined in self._undefined:
            user = next((user for user in ctx.users(undefined.id) if ctx.function_of(user) is function), None)
            if user and (value := self.undefined_values.unset(undefined.type, "an undefined value is used", user)):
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
        counters = {
            "focus": self.probes.words[self.probes.focus],
            "strict_causes": self.undefined_values.strict_causes,
            "loose_causes": self.undefined_values.loose_causes,
            "float_stand_in": self.undefined_values.float_bits,
            "integer_stand_in": self.undefined_values.integer,
            "flip": self._flips.mode,
            "order": self.reordering.order,
            "suspect": self.suspects.chosen,
        }
        for name, counter in counters.items():
            emit(Op.Store, 0, counter, control.load(Controls._fields.index(name)))
        self._subgroups.begin()
        if self.reordering.used:
            self.reordering.begin(wrapper.position())
        used = {id for i in flow.code for id in i.operand_ids()}
        for variable in flow.ctx.module.declarations:
            own = variable.opcode == Op.Variable and variable.args[0] in (StorageClass.Private, StorageClass.Output)
            if own and variable.id in used and may_be_unset(flow, variable, flow.functions[0]):
                self.undefined_values.fill(variable)
        wrapper.call(flow.interface.entry.function)
        wrapper.call(self._flush)
        return wrapper.finish()

    def _emit_flush(self, lane: int) -> None:
        emit, folded = self._emit, self.rows < self.launch.lanes
        emit.begin_function(self._flush)
        row = emit(Op.Load, emit.uint, lane)
        if folded:
            shared = emit(
                Op.BitwiseOr, emit.uint, emit(Op.UMod, emit.uint, row, emit.word(_SHARED_ROWS)), emit.word(_OWN_ROWS)
            )
            row = emit.glsl(Glsl.UMin, emit.uint, row, shared)
        base = emit(Op.IMul, emit.uint, row, emit.word(self.stride))
        largest = self.tripped_word, self.overran_word, self.iterations_word, self.subgroup_word
        merges = dict.fromkeys(largest, Op.AtomicUMax)
        merges |= dict.fromkeys(self.probes.count_words, Op.AtomicIAdd)
        for at, word in enumerate(self.probes.words):
            pointer, value = self._wrapper.control.at(_HEADER_WORDS + at, base), emit(Op.Load, emit.uint, word)
            if folded or self.launch.repeats:
                emit.atomic(merges.get(at, Op.AtomicOr), pointer, value)
            else:
                emit(Op.Store, 0, pointer, value)
        emit.end_function()

    def by_lane(self, by_row: Array) -> Array:
        if self.rows == self.launch.lanes:
            return by_row
        return np.concatenate([by_row[:_OWN_ROWS], np.resize(by_row[_OWN_ROWS:], self.launch.lanes - _OWN_ROWS)])

    def control(self, controls: Controls) -> bytes:
        return _HEADER.pack(*controls) + bytes(4 * (self.stride * self.rows + ENTRY_WORDS * controls.capacity))

    def read(self, data: dict[str, bytes]) -> "Trace":
        """Takes the control buffer out of what a Job read back."""
        words = np.frombuffer(control := data.pop(CONTROL), "<u4")
        # The log of a step that runs again would show races between its runs.
        first = np.frombuffer(data.pop(FIRST_CONTROL, control), "<u4")
        end = _HEADER_WORDS + self.stride * self.rows
        log = first[end:].reshape(-1, ENTRY_WORDS)[: first[_LOGGED]]
        return Trace(self, words[_HEADER_WORDS:end].reshape(-1, self.stride), log, int(first[_LOGGED]))


@dataclass(frozen=True, eq=False)
class Trace:
    """What one run of an instrumented copy recorded."""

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

    @property
    def tripped(self) -> Fault | None:
        return next(iter(self.faults(self.tracer.tripped_word)), None)

    def faults(self, word: int, rows: Array | slice = slice(None)) -> list[Fault]:
        """Those that one word of the records names, in the order of the lanes."""
        numbers = self.records[rows, word]
        return [self.tracer.guards.faults[number - 1] for number in dict.fromkeys(numbers[numbers > 0].tolist())]

    @property
    def uneven_barrier(self) -> Fault | None:
        return self.tracer.barriers.uneven(*self.records[:, self.tracer.barrier_words].T)

    @property
    def met_undefined(self) -> int:
        """The kinds of undefined value that some lane made."""
        return int(np.bitwise_or.reduce(self.records[:, self.tracer.met_word]))

    @property
    def subgroup_size(self) -> int:
        return int(self.records[:, self.tracer.subgroup_word].max())

    def origins(self, ran: Array | None = None) -> set[int | None]:
        """The instructions and labels that ran, by this trace or by these bits."""
        bits = (self.ran if ran is None else ran).tolist()
        return {origin for origin, bit in self.tracer.bit_at.items() if bits[bit]}

    @property
    def out_of_bounds(self) -> Array:
        """By record."""
        return np.asarray(self.records[:, [self.tracer.overran_word, self.tracer.tripped_word]].any(axis=1))

    @property
    def overruns(self) -> int:
        """The lanes that went out of bounds."""
        return int(self.out_of_bounds.sum())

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
        launch = self.tracer.launch
        return (
            (8 if launch.serial else 1)
            + self.iterations / 20_000
            + launch.lanes / 4096
            + launch.total_bytes / (1 << 18)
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
