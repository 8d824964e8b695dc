"""Chooses the inputs for one entry point, and keeps only those on which the original is defined."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.solve import Budget, State
from gpuval.harness.inputs.steer import Steering
from gpuval.harness.inputs.values import BASIC_STYLES, MORE_STYLES, SPECIALISED_STYLES, InputGenerator, Style
from gpuval.harness.job_builder import DispatchOptions, JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import NO_PINS, Pins
from gpuval.harness.stages.extent import branches_on_position
from gpuval.instrument.definedness import DefinednessCheck, Run, Screening
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.entry import EntryVersion, InstrumentedEntry
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Inputs
from gpuval.runtime.errors import FilterUnsupportedError
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES

DEFAULT_BUDGET = 2000
_STRETCH = 32
_REPAIRS = 8
_LONG_RUN = 100_000  # loop iterations, over all pixels


@dataclass(frozen=True)
class Search:
    """How inputs are chosen."""

    seed: int = 0
    budget: int = DEFAULT_BUDGET
    finite: bool = False


@dataclass(frozen=True, eq=False)
class ScreenedInput:
    """One generated input, and how far the original is defined on it on the device that steered."""

    builder: JobBuilder
    entry: InstrumentedEntry
    screening: Screening


class Explorer:
    """Gives the inputs for one entry point, lazily and the plainest first.

    The original is defined on each. On some the order of its atomics decides the outputs, which their screening says.
    """

    def __init__(
        self, original: EntryVersion, rewrite: EntryVersion | None, run: Run, search: Search, pins: Pins = NO_PINS
    ) -> None:
        self.original, self.rewrite, self.run, self.search, self.pins = original, rewrite, run, search, pins
        self.steers = search.budget > 0 and any(side and side.anchors for side in (original, rewrite))
        self.budget = Budget(search.budget)
        self.dropped: Counter[Fault] = Counter()
        self.dropped_origins: set[int | None] = set()  # what ran on the inputs that were dropped
        self.ran_where_undefined: set[int | None] = set()  # of the rewrite, where the original is out of bounds
        self.first: ScreenedInput | None = None  # the plainest input, if that was not defined

    def trials(self) -> Iterator[ScreenedInput]:
        options: DispatchOptions | None = DispatchOptions()
        while options:
            opening = self._open(options)
            raced = opening.first.fault is not None and opening.first.fault.depends_on_order
            options = self._without_races(replace(opening.builder.options, wide=False))
            if raced and options:
                yield from opening.decided_by_order()
            else:
                yield from opening.trials()
                self.dropped.update(Fault("driver", text) for text in opening.failures)
                races = any(fault.depends_on_order for fault in self.dropped)
                options = options if races else self._wider(opening.builder.options)
                options = None if opening.defined and opening.reached_all else options
        if opening.defined and self._levels_matter():
            yield from _Round(self, replace(opening.builder.options, sloped=True, wide=False)).unsteered()

    def _levels_matter(self) -> bool:
        """Whether the rewrite may have changed which mip level a fragment shader samples."""
        if not (self.rewrite and self.rewrite.anchors) or self.pins.vertex:
            return False
        return any(
            takes_derivative(i) and OP_CLASSES[i.opcode] == "Image"
            for side in (self.original, self.rewrite)
            for i in side.flow.code
        )

    def _wider(self, options: DispatchOptions) -> DispatchOptions | None:
        free = (
            self.steers
            and not (self.pins.groups or self.pins.size)
            and options == DispatchOptions(options.stretch, options.linear)
        )
        sides = filter(None, (self.original, self.rewrite))
        return replace(options, wide=True) if free and any(branches_on_position(side.flow) for side in sides) else None

    def _open(self, options: DispatchOptions) -> "_Round":
        try:
            opening = _Round(self, options)
        except FilterUnsupportedError:
            if not options.linear:
                raise
            opening = _Round(self, options := replace(options, linear=False))
        trace = opening.first.trace
        if trace and trace.iterations > _LONG_RUN and not (options.small or opening.builder.compute):
            opening = _Round(self, options := replace(options, small=True))
        if opening.first.fault and not self.first:
            self.first = ScreenedInput(opening.builder, opening.entry, opening.first)
        if options.stretch == 1 and opening.overruns and opening.builder.has_runtime_arrays:
            opening = self._if_better(opening, replace(options, stretch=_STRETCH))
        for smaller in self._smaller(opening):
            if opening.first.fault:
                opening = self._if_better(opening, smaller)
        return opening

    def _if_better(self, opening: "_Round", options: DispatchOptions) -> "_Round":
        try:
            other = _Round(self, options)
        except UnsupportedError:
            return opening
        fewer = other.overruns * opening.builder.lanes < opening.overruns * other.builder.lanes
        return other if fewer else opening

    def _smaller(self, opening: "_Round") -> list[DispatchOptions]:
        """Where an index runs off an array of fixed length, the shader was written for fewer invocations."""
        builder, fault, trace = opening.builder, opening.first.fault, opening.first.trace
        fixed = self.pins.groups or self.pins.size or builder.options.lone
        if fixed or not (fault and trace and fault.kind == "index"):
            return []
        if not builder.compute:
            return [replace(builder.options, small=True), replace(builder.options, lone=True)]
        sound = int(np.argmax(trace.records[:, trace.tracer.tripped_word] > 0)) // builder.flow.interface.local_size[0]
        in_a_row = sound if builder.grid[1:] == (1, 1) else 1
        return [replace(builder.options, groups=(max(in_a_row, 1), 1, 1))]

    def _without_races(self, options: DispatchOptions) -> DispatchOptions | None:
        """Invocations that wait for each other cannot take turns, but one workgroup may still be free of races."""
        if options.serial or options.lone:
            return None
        flow = self.original.flow
        together = any(op == Op.ControlBarrier or OP_CLASSES[op] in ("Group", "Non-Uniform") for op in flow.opcodes)
        alone = flow.interface.entry.stage == "compute" and not together and not flow.has_workgroup_memory
        return replace(options, serial=True) if alone else replace(options, lone=True)


class _Round:
    """The exploration of one DispatchOptions."""

    def __init__(self, explorer: Explorer, options: DispatchOptions) -> None:
        self.explorer, original, search = explorer, explorer.original, explorer.search
        rewrite = explorer.rewrite
        self.builder = JobBuilder(original.flow, explorer.pins, options, rewrite.flow.may_write if rewrite else ())
        self.entry = InstrumentedEntry(original, rewrite, (self.builder, self.builder), explorer.steers)
        self.definedness = DefinednessCheck(self.entry.tracer, explorer.run)
        self.values = InputGenerator(
            self.builder, search.seed, search.finite, max(original.watched.values(), default=0)
        )
        self._sides = [Steering(self.definedness, self.values, explorer.budget, original.anchors)]
        self.first = self._repaired(self.values.make(BASIC_STYLES[0]))
        self.overruns = self.first.trace.overruns if self.first.trace else 0
        self.defined = False  # whether any input was
        self.kept: list[State] = []
        self._seen: set[int] = set()

    @property
    def reached_all(self) -> bool:
        return all(side.reached_all for side in self._sides)

    @property
    def failures(self) -> list[str]:
        return [text for side in self._sides for text in side.definedness.failures]

    def decided_by_order(self) -> Iterator[ScreenedInput]:
        """Their outputs cannot be compared, but they can show a race that only the rewrite has."""
        if self.explorer.rewrite and self.explorer.rewrite.anchors:
            others = (self._repaired(self.values.make(style)) for style in BASIC_STYLES[1:])
            for screening in chain([self.first], others):
                if screening.fault and screening.fault.kind == "order":
                    yield ScreenedInput(self.builder, self.entry, screening)

    def unsteered(self) -> Iterator[ScreenedInput]:
        yield from self._keep(State(self.first.inputs), self.first)
        yield from self._styles(BASIC_STYLES[1:2] + MORE_STYLES[:3] * (not self.builder.large))

    def trials(self) -> Iterator[ScreenedInput]:
        explorer, (steering,) = self.explorer, self._sides
        specialised = SPECIALISED_STYLES * any(column.memory.role == "spec" for column in self.values.free)
        yield from self._keep(State(self.first.inputs), self.first)
        if self.builder.large:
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
        if explorer.rewrite and explorer.rewrite.anchors and self.kept and (definedness := self._rewrite_check()):
            self._sides.append(Steering(definedness, self.values, explorer.budget, explorer.rewrite.anchors))
            for state in self.kept:
                self._teach_rewrite(state)
            yield from self._offer(self._sides[1].to_sites())
        for side in self._sides:
            yield from self._offer(side.specialised())
        yield from self._offer(steering.elsewhere())
        # Code elsewhere may have set the flag that a site waits for.
        for side in self._sides:
            yield from self._offer(side.to_sites())

    def _rewrite_check(self) -> DefinednessCheck | None:
        """None if the rewrite cannot be instrumented. Screening it has already made that a doubt."""
        with suppress(UnsupportedError):
            check = DefinednessCheck(self.entry.rewrite_tracer, self.explorer.run)
            check.trace(self.kept[0].inputs)
            return check
        return None

    def _styles(self, styles: Sequence[Style]) -> Iterator[ScreenedInput]:
        for style in styles:
            yield from self._consider(State(self.values.make(style)))

    def _offer(self, states: Iterator[State]) -> Iterator[ScreenedInput]:
        for state in states:
            yield from self._consider(state)

    def _consider(self, state: State) -> Iterator[ScreenedInput]:
        if hash(tuple(state.inputs.values())) not in self._seen and not self.definedness.broken:
            screening = self._repaired(state.inputs, state.held)
            yield from self._keep(State(screening.inputs, state.held), screening)

    def _keep(self, state: State, screening: Screening) -> Iterator[ScreenedInput]:
        self._seen.add(hash(tuple(state.inputs.values())))
        if screening.fault:
            self.explorer.dropped[screening.fault] += 1
            if screening.trace:
                self.explorer.dropped_origins |= screening.trace.origins()
            if screening.fault.kind == "order":
                yield ScreenedInput(self.builder, self.entry, screening)
            return
        assert screening.trace
        self.defined = True
        if self.explorer.steers:
            self._sides[0].learn(state, screening.trace)
            if not self.builder.large:
                self.kept.append(state)
                self._teach_rewrite(state)
        yield ScreenedInput(self.builder, self.entry, screening)

    def _teach_rewrite(self, state: State) -> None:
        for side in self._sides[1:]:
            if trace := side.definedness.trace(state.inputs):
                side.learn(state, trace)

    def _repaired(self, inputs: Inputs, held: frozenset[InputField] = frozenset()) -> Screening:
        """If a bounds or loop check fails, retries with smaller values for the inputs that feed it."""
        screening, attempts = self.definedness.screen(inputs), Counter[Fault]()
        self._note_guards(screening)
        for _ in range(_REPAIRS):
            if not (fault := screening.fault) or attempts[fault] == 5:
                break
            suspects = [c for c in self.values.feeding(self.builder.flow, fault.values) if c not in held]
            suspects = [c for c in suspects if c.memory.role != "spec" or inputs[c.memory.name] != c.memory.default]
            if not suspects:
                break
            for column in suspects:
                inputs = column.set(inputs, self._tame(column, attempts[fault]))
            attempts[fault] += 1
            screening = self.definedness.screen(inputs)
        return screening

    def _note_guards(self, screening: Screening) -> None:
        """Code that a rewrite adds to guard an index runs only where the original is out of bounds."""
        if screening.trace and screening.fault and screening.fault.kind == "index":
            for side in self._sides[1:]:
                if not side.reached_all and (trace := side.definedness.trace(screening.inputs)) and not trace.tripped:
                    ran = np.asarray(trace.bits[screening.trace.out_of_bounds].any(axis=0))
                    self.explorer.ran_where_undefined |= trace.origins(ran)

    def _tame(self, column: InputField, level: int) -> object:
        dice, shape = self.values.dice, column.field.shape
        if column.memory.role == "spec":
            return np.frombuffer(column.memory.default, column.field.dtype)[0]
        if column.field.dtype[1] == "f":
            return (0.25 + dice.unit(shape) / 2, dice.unit(shape) / 16, 1.0, 0.0, 0.5)[level]
        return (dice.below(4, shape), dice.below(2, shape), 1, 0, self.builder.grid[0])[level]
