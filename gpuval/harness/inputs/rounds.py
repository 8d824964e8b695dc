"""Tries inputs on one dispatch or draw: generated ones first, and then steered ones.

Each input is screened on the instrumented original. One that goes out of bounds or loops too long is repaired if it can
be, and one on which the original is still undefined is dropped.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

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
_MAX_REPAIRS = 8  # of one input
_TAMING_LEVELS = 5  # for one fault
_TEXEL_READS = (Op.ImageFetch, Op.ImageRead)
_ORIGINAL, _REWRITE = 0, 1


class ScreenedInput(Struct, frozen=True, eq=False):
    """One generated input, and how far the original is defined on it on the device that steered."""

    builder: JobBuilder
    entry: InstrumentedEntry
    screening: Screening


class Progress(Struct):
    """The budget and the tallies that all the rounds of one exploration share."""

    run: Run
    search: Search
    steers: bool  # whether there are sites to steer to, and a budget for it
    budget: Budget
    dropped: Counter[Fault] = field(default_factory=Counter)  # how many inputs each fault ruled out
    dropped_origins: set[int | None] = set()  # what ran on the inputs that were dropped
    ran_where_undefined: set[int | None] = set()  # of the rewrite, where the original is out of bounds
    ran_in_shapes: tuple[set[int | None], ...] = field(default_factory=lambda: (set(), set()))  # of each module
    kept: int = 0  # inputs on which the original is defined
    most_writers: int = 0  # in one workgroup, on any input, kept or not
    most_groups: int = 0  # that wrote

    def note_writers(self, in_one_group: int, groups: int) -> None:
        """Note how many invocations of one workgroup wrote an output in some run, and how many workgroups did."""
        self.most_writers = max(self.most_writers, in_one_group)
        self.most_groups = max(self.most_groups, groups)


class Round:
    """The search for inputs under one set of DispatchOptions. Making it runs the `first` input, the plainest one."""

    def __init__(
        self, progress: Progress, versions: Versions, options: DispatchOptions, shaped: ShapedInputs | None = None
    ) -> None:
        """With `shaped`, every generated input keeps the integers of that shape."""
        self.progress, self.versions, self.shaped = progress, versions, shaped
        original, rewrite, search = versions.original, versions.rewrite, progress.search
        self._rewrite = rewrite
        self.builder = JobBuilder(original.flow, versions.pins, options, rewrite.flow.may_write if rewrite else ())
        self.entry = InstrumentedEntry(original, rewrite, (self.builder, self.builder), progress.steers)
        self.definedness = DefinednessCheck(self.entry.tracer, progress.run)
        seed = search.seed + (shaped.number << 32 if shaped else 0)
        epsilon = max(original.watched.values(), default=0)
        self.values = InputGenerator(self.builder, seed, search.finite, epsilon, search.to_store)
        self._in_original = self._new_steering(self.definedness, original.anchors, _ORIGINAL)
        self._in_rewrite: Steering | None = None  # made once the original's sites have had their turn
        self._wasted_iterations = 0  # on inputs whose loops ran too long
        self._held = shaped.held(self.values) if shaped else frozenset()
        self._seen: set[int] = set()  # the hash of each input so far
        self.defined = False  # whether the original was defined on any input
        self.kept: list[State] = []
        self.first = self._screen_and_repair(self._generate(BASIC_STYLES[0]), self._held)
        self.overruns = self.first.trace.overruns if self.first.trace else 0

    def _new_steering(self, check: DefinednessCheck, anchors: Sequence[Sequence[int]], side: int) -> Steering:
        return Steering(check, self.values, self.progress.budget, anchors, self.progress.ran_in_shapes[side])

    def _generate(self, style: Style) -> Inputs:
        return self.shaped.make(self.values, style) if self.shaped else self.values.make(style)

    @property
    def _steerings(self) -> list[Steering]:
        return [self._in_original, self._in_rewrite] if self._in_rewrite else [self._in_original]

    @property
    def reached_all(self) -> bool:
        """Whether every site has run."""
        return all(steering.reached_all for steering in self._steerings)

    @property
    def telling(self) -> list[State]:
        """The kept inputs that first reached a site, and then those that first reached other code."""
        at_sites = [state for steering in self._steerings for state in steering.first_at_sites]
        elsewhere = [state for steering in self._steerings for state in steering.first_elsewhere]
        return list(dict.fromkeys(at_sites + elsewhere))

    @property
    def _is_futile(self) -> bool:
        """Whether to give up. A loop over all of a long array is too long on any input, and each try takes seconds."""
        return self._wasted_iterations > _MAX_WASTED_ITERATIONS

    @property
    def failures(self) -> list[str]:
        """What the driver said each time that it failed on an instrumented copy."""
        return [text for steering in self._steerings for text in steering.definedness.failures]

    def decided_by_order(self) -> Iterator[ScreenedInput]:
        """Yield plain inputs on which the order of atomics decides the outputs.

        Their outputs cannot be compared, but they can show a race that only the rewrite has.
        """
        if not (self._rewrite and self._rewrite.anchors):
            return
        for number, style in enumerate(BASIC_STYLES):
            screening = self._screen_and_repair(self.values.make(style)) if number else self.first
            if screening.fault and screening.fault.kind == "order":
                yield ScreenedInput(self.builder, self.entry, screening)

    def unsteered(self, styles: Sequence[Style]) -> Iterator[ScreenedInput]:
        """Yield the first input, and one in each of these styles. Large buffers get only one of those."""
        yield from self._account_for(State(self.first.inputs, self._held), self.first)
        yield from self._try_styles(styles[:1] if self.builder.large else styles)

    def trials(self) -> Iterator[ScreenedInput]:
        """Yield all the inputs of a full round, the most telling first."""
        steers = self.progress.steers
        yield from self._account_for(State(self.first.inputs, self._held), self.first)
        if self.builder.large:
            del self.first  # frees its buffers
            yield from self._try_styles(BASIC_STYLES[2:])
            if steers:
                yield from self.try_states(self._in_original.to_sites(edges=False))
            return
        has_open_constants = any(each.role == "spec" and each not in self._held for each in self.values.free)
        specialised = SPECIALISED_STYLES if has_open_constants else ()
        yield from self._try_styles(BASIC_STYLES[1:3] + specialised[:1] + BASIC_STYLES[3:])
        if self.first.undefined and not self.builder.flow.opcodes.isdisjoint(_TEXEL_READS):
            yield from self._try_styles(TAME_STYLES)
        if steers:
            yield from self._steered_trials(specialised[1:])
        else:
            yield from self._try_styles(MORE_STYLES)

    def _steered_trials(self, specialised: Sequence[Style]) -> Iterator[ScreenedInput]:
        yield from self.try_states(self._in_original.to_sites())
        yield from self._try_styles(MORE_STYLES)
        if self.progress.budget.affords_compiles(self.builder):
            yield from self._try_styles(specialised)
        self._start_steering_rewrite()
        if self._in_rewrite:
            yield from self.try_states(self._in_rewrite.to_sites())
        for steering in self._steerings:
            yield from self.try_states(steering.to_other_constants())
        if any(version and version.integer_sites for version in (self.entry.original, self._rewrite)):
            yield from self._try_styles((WRAPPING, WRAPPING))
        for steering in self._steerings:
            yield from self.try_states(steering.to_extremes())
        yield from self.try_states(self._in_original.to_other_code())
        # Other code may have set the flag that a site waits for.
        for steering in self._steerings:
            yield from self.try_states(steering.to_sites())

    def _start_steering_rewrite(self) -> None:
        """Begin to steer the rewrite too, from the inputs so far, if it has sites of its own."""
        if not (self._rewrite and self._rewrite.anchors and self.kept):
            return
        try:
            check = DefinednessCheck(self.entry.rewrite_tracer, self.progress.run)
            check.trace(self.kept[0].inputs)
        except UnsupportedError:
            return  # screening the rewrite has already made that a doubt
        self._in_rewrite = self._new_steering(check, self._rewrite.anchors, _REWRITE)
        for state in self.kept:
            self._teach_rewrite(state)

    def _try_styles(self, styles: Sequence[Style]) -> Iterator[ScreenedInput]:
        for style in styles:
            yield from self._try_state(State(self._generate(style), self._held))

    def try_states(self, states: Iterable[State]) -> Iterator[ScreenedInput]:
        """Screen each of these inputs that is new, and yield those that can be compared."""
        for state in states:
            yield from self._try_state(state)

    def _try_state(self, state: State) -> Iterator[ScreenedInput]:
        if _hash_of(state) in self._seen or self.definedness.broken or self._is_futile:
            return
        screening = self._screen_and_repair(state.inputs, state.held)
        yield from self._account_for(State(screening.inputs, state.held), screening)

    def _account_for(self, state: State, screening: Screening) -> Iterator[ScreenedInput]:
        """Enter a screened input in the tallies, teach it to steering, and yield it unless it is dropped."""
        progress, trace = self.progress, screening.trace
        self._seen.add(_hash_of(state))
        if trace and not trace.tripped:
            progress.note_writers(int(trace.writers.max()), int(np.count_nonzero(trace.writers)))
        if screening.fault:
            progress.dropped[screening.fault] += 1
            if trace:
                progress.dropped_origins |= trace.origins()
            if screening.fault.kind == "order":
                yield ScreenedInput(self.builder, self.entry, screening)
            return
        assert trace
        self.defined = True
        progress.kept += 1
        if progress.steers:
            if self.shaped:
                self._note_reached_in_shape(state, trace.origins())
            self._in_original.learn(state, trace)
            if not self.builder.large:
                self.kept.append(state)
                self._teach_rewrite(state)
        yield ScreenedInput(self.builder, self.entry, screening)

    def _note_reached_in_shape(self, state: State, ran: set[int | None]) -> None:
        """Note what ran, so that no later round spends its budget on sites that only this shape reaches."""
        in_original, in_rewrite = self.progress.ran_in_shapes
        in_original.update(ran)
        if self._rewrite and any(in_rewrite.isdisjoint(site) for site in self._rewrite.anchors):
            with suppress(UnsupportedError):
                if trace := DefinednessCheck(self.entry.rewrite_tracer, self.progress.run).trace(state.inputs):
                    in_rewrite.update(trace.origins())

    def _teach_rewrite(self, state: State) -> None:
        if self._in_rewrite and (trace := self._in_rewrite.definedness.trace(state.inputs)):
            self._in_rewrite.learn(state, trace)

    def _screen_and_repair(self, inputs: Inputs, held: frozenset[InputField] = frozenset()) -> Screening:
        """Screen an input. While an index or a loop is at fault, retry with tamer values for the inputs behind it."""
        screening, attempts = self.definedness.screen(inputs), Counter[Fault]()
        self._note_guards(screening)
        for _ in range(_MAX_REPAIRS):
            fault = screening.fault
            if not fault or attempts[fault] == _TAMING_LEVELS:
                break
            if fault.kind == "loop" and screening.trace:
                self._wasted_iterations += screening.trace.iterations
            if self._is_futile:
                break
            behind = self.values.feeding(self.builder.flow, fault.values)
            suspects = [each for each in behind if each not in held and not _is_at_default(each, inputs)]
            if not suspects:
                break
            for suspect in suspects:
                inputs = suspect.set(inputs, self._tame_values(suspect, attempts[fault]))
            attempts[fault] += 1
            screening = self.definedness.screen(inputs)
        return screening

    def _note_guards(self, screening: Screening) -> None:
        """Note what the rewrite runs where the original is out of bounds, as only there can a new guard run."""
        steering = self._in_rewrite
        if not (screening.trace and screening.fault and screening.fault.kind == "index"):
            return
        if not steering or steering.reached_all:
            return
        trace = steering.definedness.trace(screening.inputs)
        if trace and not trace.tripped:
            ran = np.asarray(trace.bits[screening.trace.out_of_bounds].any(axis=0))
            self.progress.ran_where_undefined |= trace.origins(ran)

    def _tame_values(self, input_field: InputField, level: int) -> object:
        """Return values that are likely to keep an index or a loop small. Each level is another try."""
        dice, shape = self.values.dice, input_field.field.shape
        if input_field.role == "spec":
            return input_field.default
        # All levels are drawn whichever is wanted, which is part of what a seed means.
        if input_field.is_float:
            return (0.25 + dice.unit(shape) / 2, dice.unit(shape) / 16, 1.0, 0.0, 0.5)[level]
        return (dice.below(4, shape), dice.below(2, shape), 1, 0, self.builder.grid[0])[level]


def _hash_of(state: State) -> int:
    return hash(tuple(state.inputs.values()))


def _is_at_default(input_field: InputField, inputs: Inputs) -> bool:
    """Tell whether it is a specialisation constant that has the value which the module gives it."""
    return input_field.role == "spec" and inputs[input_field.block.name] == input_field.block.default
