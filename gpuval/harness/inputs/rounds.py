"""Screens candidate inputs on one dispatch or draw, and passes on those on which two modules can be compared.

A *round* is all the inputs that are tried under one set of DispatchOptions. `explore` chooses the rounds, and
`schedule` the candidates of each. A candidate runs on the instrumented original, and is repaired if it has a fault. It
is then *kept* if the original is defined on it, and otherwise *dropped*. Steering starts from the kept ones.

An input field is *held* if its value was set on purpose, by a shape or by steering, so that a repair must leave it. A
module's `anchors` are the instructions of its sites.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from functools import cached_property

import numpy as np
from msgspec import Struct, field

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.harness.inputs.patterns import Patterns
from gpuval.harness.inputs.recovery import rate_run
from gpuval.harness.inputs.repair import Repairer
from gpuval.harness.inputs.safe_ranges import SafeRanges
from gpuval.harness.inputs.scout import Scout
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.seeded import SeededLaunch
from gpuval.harness.inputs.solve import Budget, State
from gpuval.harness.inputs.steer import Steering
from gpuval.harness.inputs.values import (
    BASIC_STYLES,
    PLAIN_STYLE,
    InputGenerator,
    Style,
)
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.seeds import Seed
from gpuval.harness.shapes.kernel import ShapedInputs
from gpuval.harness.versions import Versions
from gpuval.instrument.definedness import DefinednessCheck, Run, Screening
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Inputs
from gpuval.instrument.trace import Trace

_FEW_SITES = 16  # in one module; so many can each be searched for at length
_USER_SEED_BITS = 32  # a shape's number goes above these, so that each shape has data of its own

# Takes whether the rewrite is meant, and else the original. Returns the origins of its instructions that have run, but
# whose values have not yet changed an output that was compared.
FindUnobserved = Callable[[bool], Set[int]]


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
    unobserved: FindUnobserved
    seeds: Sequence[Seed] = ()  # that each full round starts from
    open_goals: list[str] | None = None  # what the budget left untried; None until some round has been steered
    dropped: Counter[Fault] = field(default_factory=Counter)  # how many inputs each fault ruled out
    safe_ranges: SafeRanges = field(default_factory=SafeRanges)  # what repairs have learnt
    # The origins of the instructions that ran:
    dropped_origins: set[int | None] = set()  # in the original, on the inputs that were dropped
    ran_where_undefined: set[int | None] = set()  # in the rewrite, where the original is out of bounds
    original_ran_in_shapes: set[int | None] = set()  # in the original, in any of a kernel's shapes
    rewrite_ran_in_shapes: set[int | None] = set()  # in the rewrite, in those shapes
    original_ran: set[int | None] = set()  # in the original, in the rounds that are over
    rewrite_ran: set[int | None] = set()  # in the rewrite, in those rounds
    kept: int = 0  # inputs on which the original is defined
    most_writers: int = 0  # in one workgroup, on any input, kept or not
    most_groups: int = 0  # that wrote

    def note_open_goals(self, untried: Iterable[str]) -> None:
        """Note what a steered round has left untried, if it is the first. Later ones only go over the same goals."""
        if self.open_goals is None:
            self.open_goals = list(dict.fromkeys(untried))

    def note_writers(self, in_one_group: int, groups: int) -> None:
        """Note how many invocations of one workgroup wrote an output in some run, and how many workgroups did."""
        self.most_writers = max(self.most_writers, in_one_group)
        self.most_groups = max(self.most_groups, groups)


class Round:
    """The inputs tried under one set of DispatchOptions. Making it screens the `first` input, the plainest one."""

    def __init__(
        self,
        progress: Progress,
        versions: Versions,
        options: DispatchOptions,
        shaped: ShapedInputs | SeededLaunch | None = None,
    ) -> None:
        """With `shaped`, every generated input keeps the integers of that shape or seed."""
        self.progress, self.versions, self.shaped = progress, versions, shaped
        original, rewrite, search = versions.original, versions.rewrite, progress.search
        self.builder = JobBuilder(
            original.flow,
            progress.safe_ranges.add_image_sizes(versions.pins),
            options,
            rewrite.flow.may_write if rewrite else (),
        )
        self.entry = InstrumentedEntry(original, rewrite, self.builder.launches, steering=progress.steers)
        self.definedness = DefinednessCheck(self.entry.tracer, progress.run)

        seed = search.seed
        if shaped:
            seed += shaped.number << _USER_SEED_BITS
        largest_epsilon = max(original.watched.values(), default=0)  # of the compares that a pass changed
        self.values = InputGenerator(
            self.builder, seed, search.finite, largest_epsilon, search.to_store, progress.safe_ranges
        )
        self._repairer = Repairer(self.definedness, self.values)
        if not self.has_many_sites:
            self._repairer.sought = {origin for site in original.anchors for origin in site}
        self.held_by_shape = shaped.held(self.values) if shaped else frozenset()

        ran_elsewhere = progress.original_ran if options.wide else progress.original_ran_in_shapes
        self.original_steering = Steering(
            self.definedness, self.values, progress.budget, original.anchors, ran_elsewhere
        )
        self.patterns = Patterns()
        self.rewrite_steering: Steering | None = None  # until `start_steering_rewrite`
        self._seen: set[int] = set()  # the hash of each input so far
        self.defined = False  # whether the original was defined on any input
        self.first = self._screen_and_repair(self._generate(PLAIN_STYLE), self.held_by_shape)

    # What the round has shown

    @property
    def first_out_of_bounds(self) -> int:
        """The number of invocations that went out of bounds on the first input."""
        return self.first.trace.overruns if self.first.trace else 0

    @property
    def has_free_constants(self) -> bool:
        """Whether there is a specialisation constant that neither the user nor the shape has fixed."""
        return any(each.role == "spec" and each not in self.held_by_shape for each in self.values.free)

    @property
    def steerings(self) -> list[Steering]:
        """The original's steering, and the rewrite's once that has started."""
        if self.rewrite_steering:
            return [self.original_steering, self.rewrite_steering]
        return [self.original_steering]

    @property
    def reached_all(self) -> bool:
        """Whether every site has run."""
        return all(steering.corpus.reached_all for steering in self.steerings)

    @property
    def reached_new_site(self) -> bool:
        """Whether a site has run that no earlier round reached."""
        return any(steering.corpus.reached_new_site for steering in self.steerings)

    @property
    def has_many_sites(self) -> bool:
        return any(len(version.anchors) > _FEW_SITES for version in self.versions.both)

    @property
    def with_new_coverage(self) -> list[State]:
        """The kept inputs that first reached a site, and then those that first reached other code."""
        at_sites = [kept.state for steering in self.steerings for kept in steering.corpus.first_at_sites]
        elsewhere = [kept.state for steering in self.steerings for kept in steering.corpus.first_elsewhere]
        return list(dict.fromkeys(at_sites + elsewhere))

    # Trying inputs

    def try_first(self) -> Iterator[ScreenedInput]:
        """Count the first input, which is screened already, and yield it if it can be compared."""
        yield from self._recover_and_keep(self.first, self.held_by_shape)

    def release_first(self) -> None:
        """Free the buffers of the first input. Only its fault is still known afterwards."""
        self.first = Screening(inputs={}, trace=None, fault=self.first.fault)

    def try_styles(self, styles: Iterable[Style]) -> Iterator[ScreenedInput]:
        """Generate one input in each style, and yield those that can be compared."""
        for style in styles:
            yield from self._try_state(State(self._generate(style), self.held_by_shape))

    def try_states(self, states: Iterable[State]) -> Iterator[ScreenedInput]:
        """Screen each of these inputs that is new, and yield those that can be compared."""
        for state in states:
            yield from self._try_state(state)

    def try_if_new(self, candidates: Iterable[State]) -> Iterator[ScreenedInput]:
        """Screen those of the candidates that the scout picks, and yield those that can be compared."""
        return self.try_states(self.scout.pick(candidates))

    @cached_property
    def scout(self) -> Scout:
        """The judge of candidates. It must not be asked for before `start_steering_rewrite`."""
        return Scout(self.steerings, self.patterns, self.progress.search.effort)

    def finish(self) -> None:
        """Tell later rounds what has run in this one, and why the driver failed if it did."""
        progress = self.progress
        for steering, ran in zip(self.steerings, (progress.original_ran, progress.rewrite_ran), strict=False):
            ran |= steering.corpus.list_origins_run()
            progress.dropped.update(Fault("driver", text) for text in steering.definedness.failures)

    def unsteered(self, styles: Sequence[Style]) -> Iterator[ScreenedInput]:
        """Yield the first input, and one in each of these styles. Large buffers get only one of those."""
        yield from self.try_first()
        yield from self.try_styles(styles[:1] if self.builder.large else styles)

    def decided_by_order(self) -> Iterator[ScreenedInput]:
        """Yield plain inputs on which the order of atomics decides the outputs.

        Their outputs cannot be compared, but they can show a race that only the rewrite has.
        """
        rewrite = self.versions.rewrite
        if not rewrite or not rewrite.anchors:
            return
        for style in BASIC_STYLES:
            screening = self.first if style is PLAIN_STYLE else self._screen_and_repair(self.values.make(style))
            if screening.fault and screening.fault.kind == "order":
                yield ScreenedInput(self.builder, self.entry, screening)

    def start_steering_rewrite(self) -> None:
        """Begin to steer the rewrite too, from the inputs so far."""
        rewrite, progress, kept = self.versions.rewrite, self.progress, self.original_steering.corpus.kept
        if not rewrite or not kept or self.rewrite_steering:
            return
        try:
            check = DefinednessCheck(self.entry.rewrite_tracer, progress.run, strict_only=True)
            check.trace(kept[0].state.inputs)  # only to learn whether the device can run it
        except UnsupportedError:
            return  # screening the rewrite has already made that a doubt
        ran_elsewhere = progress.rewrite_ran if self.builder.options.wide else progress.rewrite_ran_in_shapes
        self.rewrite_steering = Steering(check, self.values, progress.budget, rewrite.anchors, ran_elsewhere)
        for each in kept:
            self._teach_rewrite(each.state, each.usable)

    # One input

    def _generate(self, style: Style) -> Inputs:
        return self.shaped.make(self.values, style) if self.shaped else self.values.make(style)

    def _try_state(self, state: State) -> Iterator[ScreenedInput]:
        """Screen an input, unless it is a repeat, the driver keeps failing, or loops have wasted too much."""
        if _hash_of(state) in self._seen or self.definedness.broken or self._repairer.has_given_up:
            return
        screening = self._screen_and_repair(state.inputs, state.held)
        yield from self._recover_and_keep(screening, state.held)

    def _recover_and_keep(self, screening: Screening, held: frozenset[InputField]) -> Iterator[ScreenedInput]:
        """Yield a screened input, and before it a like one with usable outputs if it has lost its own."""
        if recovered := self._repairer.recover_outputs(screening, held, self.progress.budget):
            yield from self._keep_or_drop(State(recovered.inputs, held), recovered)
        yield from self._keep_or_drop(State(screening.inputs, held), screening)

    def allow_more_recovery(self) -> None:
        """Let the search for usable outputs spend again, on the inputs that are tried from now on."""
        self._repairer.allow_more_recovery()

    def enlarge_images(self) -> bool:
        """Tell whether the first input shows that the shader needs larger images, which the next Round then has."""
        return self._repairer.enlarge_images(self.first, self.progress.budget)

    def _screen_and_repair(self, inputs: Inputs, held: frozenset[InputField] = frozenset()) -> Screening:
        screening = self.definedness.screen(inputs)
        self._note_new_bounds_checks(screening)
        return self._repairer.repair(screening, held)

    def _keep_or_drop(self, state: State, screening: Screening) -> Iterator[ScreenedInput]:
        """Enter a screened input in the tallies, and yield it if it is kept.

        One whose only fault is the order of atomics counts as dropped but is yielded, as in `decided_by_order`.
        """
        progress, trace = self.progress, screening.trace
        self._seen.add(_hash_of(state))
        if trace and not trace.tripped:  # no index or loop went wrong, so every invocation ran to its end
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
            usable = rate_run(self.values, screening).usable if screening.outputs else None
            self._teach_steering(state, trace, screening.bits, usable)
        yield ScreenedInput(self.builder, self.entry, screening)

    def _teach_steering(self, state: State, trace: Trace, counted: Array, usable: Array | None) -> None:
        """Give steering a kept input to start from. `counted` has the coverage that no undefined value decided."""
        if self.shaped:
            self._note_reached_in_shape(state, trace)
        self.original_steering.corpus.add(state, trace, counted, usable)
        self.patterns.add(trace)
        self._teach_rewrite(state, usable)

    def _teach_rewrite(self, state: State, usable: Array | None) -> None:
        steering = self.rewrite_steering
        if not steering or not (trace := steering.definedness.trace(state.inputs)):
            return
        corpus = steering.corpus
        # Only a screening tells whether an undefined value led to a site.
        if trace.met_undefined and corpus.is_at_new_site(trace):
            screening = steering.definedness.screen(state.inputs)
            corpus.add(state, trace, screening.bits if screening.trace else None, usable)
        else:
            corpus.add(state, trace, usable=usable)

    def _note_reached_in_shape(self, state: State, trace: Trace) -> None:
        """Note what ran, so that no later round spends its budget on sites that only this shape reaches."""
        self.progress.original_ran_in_shapes.update(trace.origins())
        rewrite, ran_in_rewrite = self.versions.rewrite, self.progress.rewrite_ran_in_shapes
        has_unreached_site = rewrite and any(ran_in_rewrite.isdisjoint(site) for site in rewrite.anchors)
        if has_unreached_site:
            with suppress(UnsupportedError):
                check = DefinednessCheck(self.entry.rewrite_tracer, self.progress.run)
                if rewrite_trace := check.trace(state.inputs):
                    ran_in_rewrite.update(rewrite_trace.origins())

    def _note_new_bounds_checks(self, screening: Screening) -> None:
        """Note what the rewrite runs in the invocations in which the original is out of bounds.

        A bounds check that a pass has added takes its other branch only there, and so on no kept input.
        """
        steering = self.rewrite_steering
        if not screening.trace or not screening.fault or screening.fault.kind != "index":
            return
        if not steering or steering.corpus.reached_all:
            return
        trace = steering.definedness.trace(screening.inputs)
        if trace and not trace.tripped:  # the rewrite stayed in bounds
            ran = np.asarray(trace.bits[screening.trace.out_of_bounds].any(axis=0))
            self.progress.ran_where_undefined |= trace.origins(ran)


def _hash_of(state: State) -> int:
    return hash(tuple(state.inputs.values()))
