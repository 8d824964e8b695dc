"""Tries inputs on one dispatch or draw: generated ones first, and then steered ones."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
from msgspec import Struct, field

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.solve import Budget, State
from gpuval.harness.inputs.steer import Steering
from gpuval.harness.inputs.values import (
    BASIC_STYLES,
    MORE_STYLES,
    SPECIALISED_STYLES,
    TAME_STYLES,
    WRAPPING,
    InputGenerator,
    Style,
)
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.shapes.kernel import ShapedInputs
from gpuval.harness.versions import Versions
from gpuval.instrument.definedness import DefinednessCheck, Run, Screening
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Inputs
from gpuval.spirv.enums import Op

_MAX_WASTED_ITERATIONS = 500_000_000
_REPAIRS = 8
_BY_TEXEL = (Op.ImageFetch, Op.ImageRead)


class ScreenedInput(Struct, frozen=True, eq=False):
    """One generated input, and how far the original is defined on it on the device that steered."""

    builder: JobBuilder
    entry: InstrumentedEntry
    screening: Screening


class Progress(Struct):
    """What all the rounds of one exploration share."""

    run: Run
    search: Search
    steers: bool
    budget: Budget
    dropped: Counter[Fault] = field(default_factory=Counter)
    dropped_origins: set[int | None] = set()  # what ran on the inputs that were dropped
    ran_where_undefined: set[int | None] = set()  # of the rewrite, where the original is out of bounds
    ran_in_shapes: tuple[set[int | None], ...] = field(default_factory=lambda: (set(), set()))  # of each module
    kept: int = 0  # inputs on which the original is defined
    most_writers: int = 0  # in one workgroup, on any input, kept or not
    most_groups: int = 0  # that wrote


class Round:
    """The exploration of one DispatchOptions."""

    def __init__(
        self, progress: Progress, versions: Versions, options: DispatchOptions, shaped: ShapedInputs | None = None
    ) -> None:
        """With `shaped`, every generated input keeps the integers of that shape."""
        self.progress, self.versions, self._rewrite, self.shaped = progress, versions, versions.rewrite, shaped
        original, rewrite, search = versions.original, versions.rewrite, progress.search
        self.builder = JobBuilder(original.flow, versions.pins, options, rewrite.flow.may_write if rewrite else ())
        self.entry = InstrumentedEntry(original, rewrite, (self.builder, self.builder), progress.steers)
        self.definedness = DefinednessCheck(self.entry.tracer, progress.run)
        seed = search.seed + (shaped.number << 32 if shaped else 0)
        epsilon = max(original.watched.values(), default=0)
        self.values = InputGenerator(self.builder, seed, search.finite, epsilon, search.to_store)
        self._sides = [self._steering(self.definedness, original.anchors, 0)]
        self._wasted = 0  # iterations, on inputs whose loops ran too long
        self._held = shaped.held(self.values) if shaped else frozenset()
        self.first = self._repaired(self._make(BASIC_STYLES[0]), self._held)
        self.overruns = self.first.trace.overruns if self.first.trace else 0
        self.defined = False  # whether any input was
        self.kept: list[State] = []
        self._seen: set[int] = set()

    def _steering(self, check: DefinednessCheck, anchors: Sequence[Sequence[int]], side: int) -> Steering:
        return Steering(check, self.values, self.progress.budget, anchors, self.progress.ran_in_shapes[side])

    def _make(self, style: Style) -> Inputs:
        return self.shaped.make(self.values, style) if self.shaped else self.values.make(style)

    @property
    def reached_all(self) -> bool:
        return all(side.reached_all for side in self._sides)

    @property
    def telling(self) -> list[State]:
        """The kept inputs that first reached a site, and then those that first reached other code."""
        at_sites = [state for side in self._sides for state in side.first_at_sites]
        return list(dict.fromkeys(at_sites + [state for side in self._sides for state in side.first_elsewhere]))

    @property
    def _is_futile(self) -> bool:
        """A loop over the whole of a long array is too long whatever the values, and each try takes seconds."""
        return self._wasted > _MAX_WASTED_ITERATIONS

    @property
    def failures(self) -> list[str]:
        return [text for side in self._sides for text in side.definedness.failures]

    def decided_by_order(self) -> Iterator[ScreenedInput]:
        """Their outputs cannot be compared, but they can show a race that only the rewrite has."""
        if self._rewrite and self._rewrite.anchors:
            others = (self._repaired(self.values.make(style)) for style in BASIC_STYLES[1:])
            for screening in chain([self.first], others):
                if screening.fault and screening.fault.kind == "order":
                    yield ScreenedInput(self.builder, self.entry, screening)

    def unsteered(self, styles: Sequence[Style]) -> Iterator[ScreenedInput]:
        yield from self._keep(State(self.first.inputs, self._held), self.first)
        yield from self._styles(styles[:1] if self.builder.large else styles)

    def given(self, states: Iterable[State]) -> Iterator[ScreenedInput]:
        return self._offer(iter(states))

    def trials(self) -> Iterator[ScreenedInput]:
        progress, (steering,) = self.progress, self._sides
        specialised = SPECIALISED_STYLES * any(
            c.memory.role == "spec" and c not in self._held for c in self.values.free
        )
        yield from self._keep(State(self.first.inputs, self._held), self.first)
        if self.builder.large:
            del self.first
            yield from self._styles(BASIC_STYLES[2:])
            yield from self._offer(steering.to_sites(edges=False)) if progress.steers else ()
            return
        yield from self._styles(BASIC_STYLES[1:3] + specialised[:1] + BASIC_STYLES[3:])
        if self.first.undefined and not self.builder.flow.opcodes.isdisjoint(_BY_TEXEL):
            yield from self._styles(TAME_STYLES)
        if not progress.steers:
            yield from self._styles(MORE_STYLES)
            return
        yield from self._offer(steering.to_sites())
        yield from self._styles(MORE_STYLES + specialised[1:] * progress.budget.affords_compiles(self.builder))
        if self._rewrite and self._rewrite.anchors and self.kept and (definedness := self._rewrite_check()):
            self._sides.append(self._steering(definedness, self._rewrite.anchors, 1))
            for state in self.kept:
                self._teach_rewrite(state)
            yield from self._offer(self._sides[1].to_sites())
        for side in self._sides:
            yield from self._offer(side.specialised())
        wraps = any(side and side.integer_sites for side in (self.entry.original, self._rewrite))
        yield from self._styles((WRAPPING, WRAPPING) * wraps)
        for side in self._sides:
            yield from self._offer(side.to_extremes())
        yield from self._offer(steering.elsewhere())
        # Code elsewhere may have set the flag that a site waits for.
        for side in self._sides:
            yield from self._offer(side.to_sites())

    def _rewrite_check(self) -> DefinednessCheck | None:
        """None if the rewrite cannot be instrumented. Screening it has already made that a doubt."""
        with suppress(UnsupportedError):
            check = DefinednessCheck(self.entry.rewrite_tracer, self.progress.run)
            check.trace(self.kept[0].inputs)
            return check
        return None

    def _styles(self, styles: Sequence[Style]) -> Iterator[ScreenedInput]:
        for style in styles:
            yield from self._consider(State(self._make(style), self._held))

    def _offer(self, states: Iterator[State]) -> Iterator[ScreenedInput]:
        for state in states:
            yield from self._consider(state)

    def _consider(self, state: State) -> Iterator[ScreenedInput]:
        if hash(tuple(state.inputs.values())) not in self._seen and not (self.definedness.broken or self._is_futile):
            screening = self._repaired(state.inputs, state.held)
            yield from self._keep(State(screening.inputs, state.held), screening)

    def _keep(self, state: State, screening: Screening) -> Iterator[ScreenedInput]:
        self._seen.add(hash(tuple(state.inputs.values())))
        if screening.trace and not screening.trace.tripped:
            writers = screening.trace.writers
            self.progress.most_writers = max(self.progress.most_writers, int(writers.max()))
            self.progress.most_groups = max(self.progress.most_groups, int(np.count_nonzero(writers)))
        if screening.fault:
            self.progress.dropped[screening.fault] += 1
            if screening.trace:
                self.progress.dropped_origins |= screening.trace.origins()
            if screening.fault.kind == "order":
                yield ScreenedInput(self.builder, self.entry, screening)
            return
        assert screening.trace
        self.defined = True
        self.progress.kept += 1
        if self.shaped and self.progress.steers:
            self._note_shaped(state, screening)
        if self.progress.steers:
            self._sides[0].learn(state, screening.trace)
            if not self.builder.large:
                self.kept.append(state)
                self._teach_rewrite(state)
        yield ScreenedInput(self.builder, self.entry, screening)

    def _note_shaped(self, state: State, screening: Screening) -> None:
        """So that no later round spends its budget on sites that only this shape reaches."""
        assert screening.trace
        old, new = self.progress.ran_in_shapes
        old |= screening.trace.origins()
        if self._rewrite and any(new.isdisjoint(site) for site in self._rewrite.anchors):
            with suppress(UnsupportedError):
                trace = DefinednessCheck(self.entry.rewrite_tracer, self.progress.run).trace(state.inputs)
                new |= trace.origins() if trace else set()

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
            self._wasted += screening.trace.iterations if screening.trace and fault.kind == "loop" else 0
            if self._is_futile:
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
                    self.progress.ran_where_undefined |= trace.origins(ran)

    def _tame(self, column: InputField, level: int) -> object:
        dice, shape = self.values.dice, column.field.shape
        if column.memory.role == "spec":
            return np.frombuffer(column.memory.default, column.field.dtype)[0]
        if column.field.dtype[1] == "f":
            return (0.25 + dice.unit(shape) / 2, dice.unit(shape) / 16, 1.0, 0.0, 0.5)[level]
        return (dice.below(4, shape), dice.below(2, shape), 1, 0, self.builder.grid[0])[level]
