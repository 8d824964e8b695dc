"""Compiles many small faults into one copy of a shader, and lets the host switch any of them on for a run.

A *point* is an instruction whose value can be mutated: its result, or else the value that it stores, returns or
branches on. Every mutation replaces a value `v` by `v * scale + offset`, so one compile serves them all. A boolean is
treated as an integer of one bit. A *mutant* says which mutation one run applies, at which points, and in which lanes.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from copy import copy as shallow_copy
from typing import NamedTuple, Self

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.control import LogRoom, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.guards import Guards
from gpuval.instrument.influence import Influence, JobData
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, Inputs, Launch
from gpuval.instrument.mutation_points import ALL_COMPONENTS, COMPONENTS, find_operand_handed_on, is_condition
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.module import Block, Instruction

# Each lane gets one word. Its lowest bits are the mask of the components to mutate.
_TAKES_SHARED_POINTS = 1 << COMPONENTS
_OWN_POINT_SHIFT = 8  # the bits from here on hold 1 + the number of the lane's own point, or 0
_RUNS_IN_A_BATCH = 64


class Mutation(NamedTuple):
    """The numbers by which a value is multiplied, and that are then added to it."""

    scale: float = 1.0
    offset: float = 0.0
    integer_scale: int = 1
    integer_offset: int = 0


def set_to(number: float, integer: int) -> Mutation:
    """Return the mutation that gives every finite float this number, and every integer or boolean this integer."""
    return Mutation(scale=0.0, offset=number, integer_scale=0, integer_offset=integer)


class PointComponent(NamedTuple):
    """One component of the value at one point."""

    origin: int
    component: int


class Mutant(NamedTuple):
    """What to mutate in one run. Points are given by their origins."""

    mutation: Mutation = Mutation()
    points: Collection[int] = ()  # these are shared by all lanes
    components: int = ALL_COMPONENTS  # of those points, with a bit for each
    lanes: Array | None = None  # a flag for each lane, if only some are to mutate those points
    by_lane: Sequence[PointComponent | None] = ()  # in place of all the above but the mutation: what each lane mutates


class Mutations(Instrument):
    """The instrument that mutates the value at each point whose switch is on."""

    def __init__(self, copy: InstrumentedCopy, points: Sequence[Instruction], replaces_nan: bool) -> None:
        super().__init__(copy)
        self._replaces_nan = replaces_nan
        emit, control = self.emit, self.control
        self.numbers = {point.origin or 0: number for number, point in enumerate(points)}
        self.opcodes = {point.opcode for point in points}
        self.lane_words = control.log(entry_words=1)  # the host fills it, and each lane reads its one entry
        self.lane_words.used = True
        self._switches = [PrivateWord(emit) for _ in range(0, len(points), 32)]  # a bit for each point
        # For each component, a scale and an offset: those of the mutation, or those that change nothing.
        self._for_floats = [[PrivateWord(emit, emit.float32) for _ in range(2)] for _ in range(COMPONENTS)]
        self._for_integers = [[PrivateWord(emit) for _ in range(2)] for _ in range(COMPONENTS)]

    def begin_invocation(self) -> None:
        """Emit the code that works out this lane's switches and numbers."""
        emit, parameter = self.emit, self.control.parameter
        word = parameter("every_lane").load() | self.control.buffer.load(self.lane_words.claim_entry())
        takes_shared = (word & _TAKES_SHARED_POINTS).differs(0)
        own_point = (word >> _OWN_POINT_SHIFT) - 1  # with none, this wraps around and matches no switch
        own_word, own_bit = own_point >> 5, emit.word(1) << (own_point & 31)
        for index, switches in enumerate(self._switches):
            shared = emit.select(takes_shared, parameter(("shared", index)).load(), 0)
            switches.store(shared | emit.select(own_word.equals(index), own_bit, 0))
        for component in range(COMPONENTS):
            is_chosen = (word & 1 << component).differs(0)
            variables = *self._for_floats[component], *self._for_integers[component]
            for name, variable, unchanged in zip(Mutation._fields, variables, Mutation(), strict=True):
                variable.store(emit.select(is_chosen, parameter(name, variable.type).load(), unchanged))

    def begin_block(self, block: Block) -> None:
        for phi in block.body:  # the walker visits no phi
            if phi.opcode == Op.Phi and phi.origin in self.numbers:
                self.copy.walker.substitute(phi.id, self._mutate_if_on(phi, self.copy.walker.current(phi.id)))

    def before(self, visit: Visit) -> None:
        if visit.original.origin in self.numbers:
            position = find_operand_handed_on(self.flow.ctx, visit.original)
            if position is not None:
                visit.set_operand(position, self._mutate_if_on(visit.original, visit.operand(position)))

    def after(self, visit: Visit) -> None:
        if visit.original.origin in self.numbers and find_operand_handed_on(self.flow.ctx, visit.original) is None:
            visit.replace_result(self._mutate_if_on(visit.original, visit.result))

    def _mutate_if_on(self, point: Instruction, value: Value) -> Value:
        emit = self.emit
        index, bit = divmod(self.numbers[point.origin or 0], 32)
        is_on = (self._switches[index].load() & 1 << bit).differs(0)
        if value.type.opcode != Op.TypeMatrix:
            return emit.select(is_on, self._mutate(value), value)
        columns = emit.components(value)
        mutated = [self._mutate(column, as_one=True) for column in columns]
        mutated[0] = self._mutate(mutated[0], as_one=True)  # twice, so that equal columns do not stay equal
        return emit.construct(value.type, [emit.select(is_on, *pair) for pair in zip(mutated, columns, strict=True)])

    def _mutate(self, value: Value, as_one: bool = False) -> Value:
        """Emit `value * scale + offset`. A long vector counts as one component, and with `as_one` any does."""
        emit, scalar = self.emit, value.scalar
        by_component = self._for_floats if scalar.opcode == Op.TypeFloat else self._for_integers
        count = value.type.count or 1
        numbers = by_component[:count] if count <= COMPONENTS and not as_one else [by_component[0]] * count
        scale = emit.join([each.load() for each, _ in numbers])
        offset = emit.join([each.load() for _, each in numbers])
        if scalar.opcode == Op.TypeBool:
            return (value & (scale & 1).differs(0)) ^ (offset & 1).differs(0)
        for_integers = Op.Bitcast if scalar.width == 32 else Op.SConvert
        conversion = Op.FConvert if scalar.opcode == Op.TypeFloat else for_integers
        scale, offset = emit.convert(conversion, scale, scalar), emit.convert(conversion, offset, scalar)
        if self._replaces_nan and scalar.opcode == Op.TypeFloat:
            return emit.select(scale.equals(0), offset, value * scale + offset)
        return value * scale + offset


class _LoopLimit(Instrument):
    """The instrument that lets the host shorten the budget for loops, as a mutation often makes one endless."""

    def __init__(self, copy: InstrumentedCopy, guards: Guards) -> None:
        super().__init__(copy)
        self._guards = guards

    def begin_invocation(self) -> None:
        self._guards.iterations.store(self.control.parameter("iterations_spent").load())


class MutantCopy(InstrumentedCopy):
    """A copy of one entry point in which each of some points can be mutated. It stays in bounds and always ends."""

    def __init__(self, flow: Flow, launch: Launch, points: Sequence[Instruction], replaces_nan: bool = False) -> None:
        """Each point must be one for which `can_mutate` holds.

        With `replaces_nan`, which makes the copy larger, `set_to` also replaces a NaN or an infinity.
        """
        super().__init__(flow, launch)
        self.conditions = {point.origin or 0 for point in points if is_condition(flow.ctx, point)}
        self._guards = Guards(self)
        self._mutations = Mutations(self, points, replaces_nan)
        self.emit.ctx.decorate(self.control_block.buffer.variable.id, Decoration.NonWritable)
        # A branch's condition is mutated first, so that the guard on a loop has the last word.
        self.build([self._mutations, self._guards, _LoopLimit(self, self._guards)])

    def on(self, launch: Launch) -> Self:
        """Return the same copy for another launch, which must have the same `Tracer.built_in`."""
        other = shallow_copy(self)
        other.launch = launch
        return other

    def influence(self, run: Run, inputs: Inputs, longest_loop: int | None = None) -> Influence[Mutant]:
        """Return the query for one input. Its runs raise TraceFailedError if the driver dies or hangs.

        `longest_loop` is the number of iterations that the busiest lane needs with no mutation, if that is known.
        """
        budget = self._guards.loop_budget
        allowed = budget if longest_loop is None else min(budget, 2 * longest_loop + 8)
        batch_size = 1 if self.launch.large else _RUNS_IN_A_BATCH

        def run_mutants(mutants: Sequence[Mutant]) -> Iterator[JobData]:
            for first in range(0, len(mutants), batch_size):
                controls = (self._pack(mutant, budget - allowed) for mutant in mutants[first : first + batch_size])
                for outputs in data_from(run, [self.launch.job(self.binary, inputs, each) for each in controls]):
                    yield {label: data for label, data in outputs.items() if label not in (CONTROL, FIRST_CONTROL)}

        return Influence(run_mutants, no_change=Mutant())

    def _pack(self, mutant: Mutant, iterations_spent: int) -> bytes:
        """Return the control buffer for one run."""
        numbers = self._mutations.numbers
        parameters: dict[Hashable, float] = dict(zip(Mutation._fields, mutant.mutation, strict=True))
        parameters["iterations_spent"] = iterations_spent
        for origin in mutant.points:
            index, bit = divmod(numbers[origin], 32)
            parameters["shared", index] = int(parameters.get(("shared", index), 0)) | 1 << bit
        shared_word = mutant.components | _TAKES_SHARED_POINTS
        if mutant.by_lane:
            lane_words = np.array([self._encode_own_point(each) for each in mutant.by_lane])
        elif mutant.lanes is not None:
            lane_words = np.where(mutant.lanes, shared_word, 0)
        else:
            return self.pack_control({**parameters, "every_lane": shared_word})
        room = LogRoom(depth=1, lanes=len(lane_words), contents=lane_words.astype("<u4").tobytes())
        return self.pack_control(parameters, {self._mutations.lane_words: room})

    def _encode_own_point(self, own: PointComponent | None) -> int:
        if not own:
            return 0
        return (self._mutations.numbers[own.origin] + 1) << _OWN_POINT_SHIFT | 1 << own.component
