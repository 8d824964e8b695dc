"""Builds the instrumented copy that screens and steers inputs. No verdict rests on its outputs."""

import struct
from collections.abc import Collection, Hashable, Mapping
from copy import copy as shallow_copy
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.accesses import AccessLog
from gpuval.instrument.barriers import Barriers
from gpuval.instrument.copies import InstrumentedCopy, Renamed
from gpuval.instrument.divergence import Divergence
from gpuval.instrument.domains import Domains
from gpuval.instrument.flips import Flips
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, HEADER_WORDS, Launch
from gpuval.instrument.numbering import WorkgroupNumbering
from gpuval.instrument.order import Reordering
from gpuval.instrument.probes import Probes, sides_of
from gpuval.instrument.races import LoggedAccesses
from gpuval.instrument.stored_nan import StoredNan
from gpuval.instrument.subgroups import Subgroups
from gpuval.instrument.suspects import Suspects
from gpuval.instrument.trace import OWN_ROWS, Trace
from gpuval.instrument.undefined_values import UndefinedValues, may_be_unset
from gpuval.instrument.workgroup_memory import fill_workgroup_memory
from gpuval.spirv.analysis.flow import ENDS_INVOCATION, Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Glsl, Op, StorageClass
from gpuval.spirv.ir.module import Block, Function, Instruction

_FIRST_DEPTH = 4
_OWN_STORAGE = (StorageClass.Private, StorageClass.Output)
_SHARED_ROWS = 1 << 10  # that the lanes beyond OWN_ROWS add their records into


class Controls(NamedTuple):
    """What the host asks of the instruments in one run. These words follow the control buffer's header."""

    focus: int = 0  # the compare whose operands are logged
    strict_causes: int = 0  # how many causes of undefined values give a stand-in
    loose_causes: int = 0
    float_stand_in: float = 0.0
    integer_stand_in: int = 0
    flip: int = 0
    order: int = 0
    suspect: int = 0
    logging: bool = False  # of accesses
    scatter: int = 0  # the seed from which unset values are drawn, in place of the stand-ins
    stores_nan: bool = False  # in a normalised image too, and no mark in its place


_ASKED = struct.Struct("<3If7I")


class CopyHistory(Struct):
    """How drivers have fared with one instrumented copy, on any launch."""

    has_run: bool = False
    too_heavy: bool = False


class Tracer(InstrumentedCopy):
    """A copy of one entry point with every instrument in it, and the launch that it is for."""

    def __init__(
        self,
        flow: Flow,
        launch: Launch,
        watched: Mapping[int, float],
        steering: bool,
        suspects: Mapping[int, int] | None = None,
        aimed_at: Collection[Instruction] = (),
        light: bool = False,
    ) -> None:
        """Beside compares and switches, it can log the operands of the instructions in `aimed_at`.

        A `light` one looks for neither races nor undefined operations. Its records are laid out alike.
        """
        super().__init__(flow, launch)
        emit, self.launch, self.light = self._emit, launch, light
        self._lighter = cache(partial(Tracer, flow, launch, watched, steering, suspects, aimed_at, light=True))
        self.aimed_at, self.history = aimed_at, CopyHistory()
        self.probes = Probes(emit, flow, watched, steering)
        self.undefined_values, self.guards, self._domains = self._checks()
        self.barriers = Barriers(emit, flow)
        self.logs = [AccessLog(emit, flow, self.barriers.passed, of_workgroup) for of_workgroup in (False, True)]
        self.reordering = Reordering(emit, flow, launch)
        self.suspects = Suspects(emit, flow, self.undefined_values, suspects or {})
        self._divergence, self._subgroups = Divergence(emit, flow), Subgroups(emit, flow)
        self._flips, self.stored_nan = Flips(emit, self.probes), StoredNan(emit, flow)
        self.met_word = self.probes.add_word(self.undefined_values.met)
        self.subgroup_word = self.probes.add_word(self._subgroups.size)
        self.tripped_word = self.probes.add_word(self.guards.tripped)
        self.overran_word = self.probes.add_word(self.guards.overran)
        self.iterations_word = self.probes.add_word(self.guards.iterations)
        meet = Op.ControlBarrier in flow.opcodes
        self.barrier_words = [self.probes.add_word(each) for each in (self.barriers.passed, self.barriers.last) * meet]
        shared = [bool(flow.written), flow.has_workgroup_memory]
        self.count_words = [
            self.probes.add_word(log.count) if used else 0 for log, used in zip(self.logs, shared, strict=True)
        ]
        self._flush = emit.ctx.fresh_id()
        self._instrument_all()
        self._lay_out(HEADER_WORDS + len(Controls._fields))
        self.depths = [_FIRST_DEPTH] * len(self.logs)  # of each log; they grow to what the shader needs
        self.fills_workgroup_memory = False
        self.binary = self._finish()

    def _checks(self) -> tuple[UndefinedValues, Guards, Domains]:
        """The instruments that look for undefined behaviour."""
        values = UndefinedValues(self._emit, self.flow)
        return values, Guards(self._emit, self.flow, self.launch, values), Domains(self._emit, self.flow, values)

    @staticmethod
    def built_in(launch: Launch) -> Hashable:
        """What a copy takes from its launch when it is made. It serves any other launch that is alike in this."""
        return (
            launch.multiview,
            launch.serial,
            _shares_rows(launch),
            launch.control_binding,
            launch.descriptors,
            launch.samples,
        )

    def on(self, launch: Launch) -> Self:
        other = shallow_copy(self)
        other.launch, other.depths = launch, list(self.depths)
        return other

    def lighter(self) -> "Tracer":
        return self._lighter().on(self.launch)

    @property
    def rows(self) -> int:
        return min(self.launch.lanes, OWN_ROWS + _SHARED_ROWS)

    @property
    def misses_accesses(self) -> bool:
        return self.light or any(log.incomplete for log in self.logs)

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        opcode, merge = original.opcode, block.merge
        if original is merge and block.terminator.opcode == Op.Switch and self.probes.steering:
            selector = block.terminator.args[0]
            self.probes.log_operands(block.terminator, [renamed.get(selector, selector)])
        if original is (merge if merge and merge.opcode == Op.SelectionMerge else block.terminator):
            self._divergence.before_branch(block, renamed)
        if opcode in ENDS_INVOCATION:
            self._wrapper.call(self._flush)
        self.guards.before(original, copy)
        self.suspects.before(original, copy)
        self.stored_nan.before(original, copy)
        self.barriers.visit(original)
        for log in () if self.light or self.launch.serial else self.logs:
            log.visit(original)
        self._emit.code.append(copy)
        if opcode in COMPARES:
            self.probes.compare(original, copy.args)
        elif opcode == Op.Select:
            self.probes.choice(original, copy.args[0])
        elif original in self.aimed_at:
            self.probes.log_operands(original, sides_of(copy))
        if original.id:
            result = self._result(original, copy, block)
            if result := self.suspects.after(original, result or original.id) or result:
                renamed[original.id] = result

    def _result(self, original: Instruction, copy: Instruction, block: Block) -> int:
        """The id that later code uses in place of this instruction's result, or 0."""
        if original.opcode in COMPARES:
            return self._flips.after(original, copy.args)
        if other := self.reordering.after(original) or self.guards.after(original, copy):
            return other
        if self.light:
            return 0
        undefined = self._domains.of(original, copy.args)
        if not undefined and original.type and self.undefined_values.can_replace(original.type):
            undefined = self._divergence.of(original, block) or self._subgroups.of(original, copy.args)
        if undefined and (undefined[1].strict or undefined[1].loose):
            return self.undefined_values.replace(original, *undefined)
        return 0

    def _begin_function(self, function: Function, renamed: Renamed) -> None:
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
        emit(Op.Store, 0, lane, self._begin_main())
        counters = {
            "focus": self.probes.words[self.probes.focus],
            "strict_causes": self.undefined_values.strict_causes,
            "loose_causes": self.undefined_values.loose_causes,
            "float_stand_in": self.undefined_values.float_bits,
            "integer_stand_in": self.undefined_values.integer,
            "flip": self._flips.mode,
            "order": self.reordering.order,
            "suspect": self.suspects.chosen,
            "stores_nan": self.stored_nan.kept,
        }

        @cache
        def asked(name: str) -> int:
            return control.load(HEADER_WORDS + Controls._fields.index(name))

        for name, counter in counters.items():
            emit(Op.Store, 0, counter, asked(name))
        self._subgroups.begin()
        workgroups = wrapper.numbering if isinstance(wrapper.numbering, WorkgroupNumbering) else None
        if workgroups and self.reordering.used:
            self.reordering.begin(workgroups.position(), workgroups.groups())
        used = {id for i in flow.code for id in i.operand_ids()}
        own = (i for i in flow.ctx.module.declarations if i.opcode == Op.Variable and i.args[0] in _OWN_STORAGE)
        unset = [each for each in own if each.id in used and may_be_unset(flow, each, flow.functions[0])]
        if unset or self.undefined_values.unset_at or self.logs[1].accesses:
            seed, float_bits, integer = map(asked, ("scatter", "float_stand_in", "integer_stand_in"))
            self.undefined_values.scatter.begin(seed, emit(Op.Load, emit.uint, lane), float_bits, integer)
        for variable in unset:
            self.undefined_values.fill(variable)
        if workgroups and self.logs[1].accesses:
            self.fills_workgroup_memory = fill_workgroup_memory(
                emit, flow, self.undefined_values, workgroups.place_in_group()
            )
        wrapper.call(flow.interface.entry.function)
        wrapper.call(self._flush)
        return wrapper.finish()

    def _emit_flush(self, lane: int) -> None:
        emit = self._emit
        emit.begin_function(self._flush)
        row = emit(Op.Load, emit.uint, lane)
        if _shares_rows(self.launch):
            shared = emit(
                Op.BitwiseOr, emit.uint, emit(Op.UMod, emit.uint, row, emit.word(_SHARED_ROWS)), emit.word(OWN_ROWS)
            )
            row = emit.glsl(Glsl.UMin, emit.uint, row, shared)
        base = emit(Op.IMul, emit.uint, row, emit.word(self.stride))
        largest = self.tripped_word, self.overran_word, self.iterations_word, self.subgroup_word
        merges = dict.fromkeys([*largest, *filter(None, self.count_words)], Op.AtomicUMax)
        merges |= dict.fromkeys(self.probes.count_words, Op.AtomicIAdd)
        values = [emit(Op.Load, emit.uint, word) for word in self.probes.words]
        if _shares_rows(self.launch):
            self._merge_record(base, values, [merges.get(at, Op.AtomicOr) for at in range(self.stride)], sparse=True)
        else:
            for pointer, value in self._record_words(base, dict(enumerate(values))):
                emit(Op.Store, 0, pointer, value)
        emit.end_function()

    def by_lane(self, by_row: Array) -> Array:
        if self.rows == self.launch.lanes:
            return by_row
        return np.concatenate([by_row[:OWN_ROWS], np.resize(by_row[OWN_ROWS:], self.launch.lanes - OWN_ROWS)])

    def control(self, controls: Controls) -> bytes:
        rooms = self._rooms(self.launch, self.rows, [depth * controls.logging for depth in self.depths])
        asked = self.launch.header.packed() + _ASKED.pack(*controls)
        return self._control(asked, map(self.launch.length_of, self.guards.limits), rooms)

    def read(self, data: dict[str, bytes]) -> Trace:
        """Takes the control buffer out of what a Job read back."""
        records, rooms = self._parts(np.frombuffer(control := data.pop(CONTROL), "<u4"), self.rows)
        # The log of a step that runs again would show races between its runs.
        first = np.frombuffer(data.pop(FIRST_CONTROL, control), "<u4")
        logs = [LoggedAccesses.read(log, room, first) for log, room in zip(self.logs, rooms, strict=True) if room.lanes]
        return Trace(self, records, logs)

    def deepen_logs(self, trace: Trace) -> bool:
        """To what this run needed. Returns whether that gives them more room."""
        before = self._rooms(self.launch, self.rows, self.depths)
        needed = (int(trace.records[:, word].max()) if word else 0 for word in self.count_words)
        self.depths = [old if new < old else new + new // 4 + 1 for old, new in zip(self.depths, needed, strict=True)]
        return self._rooms(self.launch, self.rows, self.depths) != before


def _shares_rows(launch: Launch) -> bool:
    return launch.repeats or launch.lanes > OWN_ROWS + _SHARED_ROWS
