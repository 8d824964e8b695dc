"""Chooses the inputs for one entry point, and keeps only those on which the original is defined."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.solve import Budget, State
from gpuval.harness.inputs.steer import Steering
from gpuval.harness.inputs.values import BASIC_STYLES, MORE_STYLES, SPECIALISED_STYLES, InputGenerator, Style
from gpuval.harness.job_builder import DispatchOptions, JobBuilder
from gpuval.harness.resources.blocks import InputField, Inputs
from gpuval.harness.resources.pins import NO_PINS, Pins
from gpuval.harness.stages.extent import branches_on_position
from gpuval.instrument.definedness import DefinednessCheck, Run, Screening
from gpuval.instrument.flow import Flow
from gpuval.instrument.guards import Fault
from gpuval.instrument.tracer import Tracer
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.tools import validate

DEFAULT_BUDGET = 2000
_STRETCH = 32
_REPAIRS = 8
_LONG_RUN = 100_000  # loop iterations, over all pixels


@dataclass(frozen=True)
class EntryVersion:
    """One of the two modules, with what to look for in it."""

    flow: Flow
    anchors: Sequence[Sequence[int]] = ()  # for each site: origins, any of which counts as the site
    watched: Mapping[int, float] = field(default_factory=dict)  # the compares among them, with their epsilons


@dataclass(frozen=True)
class Search:
    """How inputs are chosen."""

    seed: int = 0
    budget: int = DEFAULT_BUDGET
    finite: bool = False


class InstrumentedEntry:
    """One job builder, with the instrumented copies that fit it."""

    def __init__(
        self, original: EntryVersion, rewrite: EntryVersion | None, pins: Pins, shape: DispatchOptions, steering: bool
    ) -> None:
        self.original, self.rewrite, self._steering = original, rewrite, steering
        self.builder = JobBuilder(original.flow, pins, shape)
        self.tracer = self._instrument(original)

    @cached_property
    def rewrite_tracer(self) -> Tracer:
        assert self.rewrite
        return self._instrument(self.rewrite)

    def _instrument(self, side: EntryVersion) -> Tracer:
        tracer = Tracer(side.flow, self.builder, side.watched, self._steering)
        # Drivers run an invalid module without a word, or crash on it.
        if complaint := validate(tracer.binary):
            raise UnsupportedError(f"gpuval cannot instrument this module ({complaint})")
        return tracer


@dataclass(frozen=True, eq=False)
class ScreenedInput:
    bench: InstrumentedEntry
    screening: Screening  # on the device that steered


class Explorer:
    """Trials come lazily, the plainest first, so a caller that has found a difference pays for no more."""

    def __init__(
        self, original: EntryVersion, rewrite: EntryVersion | None, run: Run, search: Search, pins: Pins = NO_PINS
    ) -> None:
        self.original, self.rewrite, self.run, self.search, self.pins = original, rewrite, run, search, pins
        self.steers = search.budget > 0 and any(side and side.anchors for side in (original, rewrite))
        self.budget = Budget(search.budget)
        self.dropped: Counter[Fault] = Counter()
        self.dropped_origins: set[int | None] = set()  # what ran on the inputs that were dropped
        self.first: ScreenedInput | None = None  # the plainest input, if that was not defined

    def trials(self) -> Iterator[ScreenedInput]:
        shape: DispatchOptions | None = DispatchOptions()
        while shape:
            opening = self._open(shape)
            raced = opening.first.fault is not None and opening.first.fault.kind == "race"
            shape = self._without_races(replace(opening.bench.builder.shape, wide=False))
            if not (raced and shape):
                yield from opening.trials()
                races = any(fault.kind == "race" for fault in self.dropped)
                if opening.defined and opening.reached_all:
                    return
                shape = shape if races else self._wider(opening.bench.builder.shape)

    def _wider(self, shape: DispatchOptions) -> DispatchOptions | None:
        free = (
            self.steers
            and not (self.pins.groups or self.pins.size)
            and shape == DispatchOptions(shape.stretch, shape.linear)
        )
        sides = filter(None, (self.original, self.rewrite))
        return replace(shape, wide=True) if free and any(branches_on_position(side.flow) for side in sides) else None

    def _open(self, shape: DispatchOptions) -> "_Round":
        try:
            opening = _Round(self, shape)
        except UnsupportedError as error:
            if "filter" not in str(error) or not shape.linear:
                raise
            opening = _Round(self, shape := replace(shape, linear=False))
        trace = opening.first.trace
        if trace and trace.iterations > _LONG_RUN and not (shape.small or opening.bench.builder.compute):
            opening = _Round(self, shape := replace(shape, small=True))
        if opening.first.fault and not self.first:
            self.first = ScreenedInput(opening.bench, opening.first)
        if shape.stretch == 1 and opening.overruns and opening.bench.builder.has_runtime_arrays:
            opening = self._if_better(opening, replace(shape, stretch=_STRETCH))
        for smaller in self._smaller(opening):
            if opening.first.fault:
                opening = self._if_better(opening, smaller)
        return opening

    def _if_better(self, opening: "_Round", shape: DispatchOptions) -> "_Round":
        try:
            other = _Round(self, shape)
        except UnsupportedError:
            return opening
        fewer = other.overruns * opening.bench.builder.lanes < opening.overruns * other.bench.builder.lanes
        return other if fewer else opening

    def _smaller(self, opening: "_Round") -> list[DispatchOptions]:
        """Where an index runs off an array of fixed length, the shader was written for fewer invocations."""
        builder, fault, trace = opening.bench.builder, opening.first.fault, opening.first.trace
        if not (fault and trace and fault.kind == "index") or self.pins.groups or self.pins.size or builder.shape.lone:
            return []
        if not builder.compute:
            return [replace(builder.shape, small=True), replace(builder.shape, lone=True)]
        sound = int(np.argmax(trace.records[:, trace.tracer.tripped_word] > 0)) // builder.flow.interface.local_size[0]
        in_a_row = sound if builder.grid[1:] == (1, 1) else 1
        return [replace(builder.shape, groups=(max(in_a_row, 1), 1, 1))]

    def _without_races(self, shape: DispatchOptions) -> DispatchOptions | None:
        """Invocations that wait for each other cannot take turns, but one workgroup may still be free of races."""
        if shape.serial or shape.lone:
            return None
        flow = self.original.flow
        together = any(op == Op.ControlBarrier or OP_CLASSES[op] in ("Group", "Non-Uniform") for op in flow.opcodes)
        alone = flow.interface.entry.stage == "compute" and not together and not flow.has_workgroup_memory
        return replace(shape, serial=True) if alone else replace(shape, lone=True)


class _Round:
    """The exploration of one DispatchOptions."""

    def __init__(self, explorer: Explorer, shape: DispatchOptions) -> None:
        self.explorer, original, search = explorer, explorer.original, explorer.search
        self.bench = InstrumentedEntry(original, explorer.rewrite, explorer.pins, shape, explorer.steers)
        self.screen = DefinednessCheck(self.bench.tracer, explorer.run)
        self.values = InputGenerator(
            self.bench.builder, search.seed, search.finite, max(original.watched.values(), default=0)
        )
        self.first = self._repaired(self.values.make(BASIC_STYLES[0]))
        self.overruns = self.first.trace.overruns if self.first.trace else 0
        self.defined = False  # whether any input was
        self.kept: list[State] = []
        self._seen: set[int] = set()
        self._sides = [Steering(self.screen, self.values, explorer.budget, original.anchors)]

    @property
    def reached_all(self) -> bool:
        return all(side.reached_all for side in self._sides)

    def trials(self) -> Iterator[ScreenedInput]:
        explorer, (steering,) = self.explorer, self._sides
        specialised = SPECIALISED_STYLES * any(column.memory.role == "spec" for column in self.values.free)
        yield from self._keep(State(self.first.inputs), self.first)
        if self.bench.builder.large:
            del self.first
            yield from self._styles(BASIC_STYLES[2:])
            yield from self._offer(steering.to_sites(edges=False)) if explorer.steers else ()
            return
        yield from self._styles(BASIC_STYLES[1:3] + specialised[:1] + BASIC_STYLES[3:])
        if not explorer.steers:
            yield from self._styles(MORE_STYLES)
            return
        yield from self._offer(steering.to_sites())
        yield from self._styles(MORE_STYLES + specialised[1:])
        if explorer.rewrite and explorer.rewrite.anchors and self.kept:
            screen = DefinednessCheck(self.bench.rewrite_tracer, explorer.run)
            self._sides.append(Steering(screen, self.values, explorer.budget, explorer.rewrite.anchors))
            for state in self.kept:
                self._teach_rewrite(state)
            yield from self._offer(self._sides[1].to_sites())
        for side in self._sides:
            yield from self._offer(side.specialised())
        yield from self._offer(steering.elsewhere())
        # Code elsewhere may have set the flag that a site waits for.
        for side in self._sides:
            yield from self._offer(side.to_sites())

    def _styles(self, styles: Sequence[Style]) -> Iterator[ScreenedInput]:
        for style in styles:
            yield from self._consider(State(self.values.make(style)))

    def _offer(self, states: Iterator[State]) -> Iterator[ScreenedInput]:
        for state in states:
            yield from self._consider(state)

    def _consider(self, state: State) -> Iterator[ScreenedInput]:
        if hash(tuple(state.inputs.values())) not in self._seen and not self.screen.broken:
            screening = self._repaired(state.inputs, state.pinned)
            yield from self._keep(State(screening.inputs, state.pinned), screening)

    def _keep(self, state: State, screening: Screening) -> Iterator[ScreenedInput]:
        self._seen.add(hash(tuple(state.inputs.values())))
        if screening.fault:
            self.explorer.dropped[screening.fault] += 1
            if screening.trace:
                ran = screening.trace.ran
                self.explorer.dropped_origins.update(at for at, bit in self.bench.tracer.bit_at.items() if ran[bit])
            return
        assert screening.trace
        self.defined = True
        if self.explorer.steers:
            self._sides[0].learn(state, screening.trace)
            if not self.bench.builder.large:
                self.kept.append(state)
                self._teach_rewrite(state)
        yield ScreenedInput(self.bench, screening)

    def _teach_rewrite(self, state: State) -> None:
        for side in self._sides[1:]:
            if trace := side.screen.trace(state.inputs):
                side.learn(state, trace)

    def _repaired(self, inputs: Inputs, pinned: frozenset[InputField] = frozenset()) -> Screening:
        """Where a guard trips, makes the inputs behind it ever tamer."""
        screening, attempts = self.screen.screen(inputs), Counter[Fault]()
        for _ in range(_REPAIRS):
            if not (fault := screening.fault) or attempts[fault] == 5:
                break
            suspects = [c for c in self.values.feeding(self.bench.builder.flow, fault.values) if c not in pinned]
            suspects = [c for c in suspects if c.memory.role != "spec" or inputs[c.memory.name] != c.memory.default]
            if not suspects:
                break
            for column in suspects:
                inputs = column.set(inputs, self._tame(column, attempts[fault]))
            attempts[fault] += 1
            screening = self.screen.screen(inputs)
        return screening

    def _tame(self, column: InputField, level: int) -> object:
        dice, shape = self.values.dice, column.field.shape
        if column.memory.role == "spec":
            return np.frombuffer(column.memory.default, column.field.dtype)[0]
        if column.field.dtype[1] == "f":
            return (0.25 + dice.unit(shape) / 2, dice.unit(shape) / 16, 1.0, 0.0, 0.5)[level]
        return (dice.below(4, shape), dice.below(2, shape), 1, 0, self.bench.builder.grid[0])[level]
