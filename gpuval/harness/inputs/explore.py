"""Chooses the dispatches or draws for one entry point, and runs a Round of inputs on each.

A *trial* is one screened input to compare the modules on. The rounds come in this order, for each point of a sweep:

1. A kernel whose integers must fit together runs in its shapes (see `harness/shapes`).
2. Every shader gets a *plain* round, whose integers are merely small. It is made smaller, larger or serial until the
   shader is defined in it. A kernel with no extents has this round before its shapes.
3. A changed kernel runs with other sizes of its workgroup and arrays, and perhaps in one very large dispatch.
4. The round that did best is repeated with each pipeline state that a changed shader can tell from the plain one.

The seeds of a frame's shader come first: in rounds of their own, or else in the plain one. See `seeded`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.rounds import FindUnobserved, Progress, Round, ScreenedInput
from gpuval.harness.inputs.schedule import full_trials, seeded_trials
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.seeded import list_launches, list_seeds_of, needs_own_launch
from gpuval.harness.inputs.solve import Budget, State
from gpuval.harness.inputs.steer import THOROUGH_RUNS, Steering
from gpuval.harness.inputs.values import (
    MORE_STYLES,
    SHAPED_STYLES,
    VARIED_STYLES,
    WITH_NAN_AND_LIMITS,
    WITH_TINY_VALUES,
    WITH_ZEROS,
    InputGenerator,
)
from gpuval.harness.inputs.varied import round_with, varied_trials
from gpuval.harness.options import DispatchOptions, PipelineState, Variation
from gpuval.harness.resources.pins import NO_PINS, Pins
from gpuval.harness.resources.seeds import Seed
from gpuval.harness.shapes.kernel import Kernel, ShapedInputs
from gpuval.harness.shapes.sizing import other_sizes, usual_sizes
from gpuval.harness.stages.extent import branches_on_position
from gpuval.harness.versions import Versions
from gpuval.instrument.definedness import DefinednessCheck, Run
from gpuval.instrument.entry import EntryVersion
from gpuval.instrument.launch import Inputs
from gpuval.runtime.errors import FilterUnsupportedError
from gpuval.spirv.enums import Op

_SMALL_SHADER = 2000  # instructions; a larger one gets a larger budget, in proportion
_STRETCH = 32  # how many times longer runtime arrays are made for a shader that runs off their ends
_MAX_ENLARGEMENTS = 2  # of the images, as larger ones may let the shader get to further reads
_LONG_RUN = 100_000  # loop iterations, over all pixels
_MAX_SHAPES = 24  # of each kind, shared among the points of a sweep
_MAX_LONG_SHAPES = 3
_OTHER_SHAPES_FOR_EACH_SIZE = 3
_MAX_OTHER_SIZES = 8
_MAX_VARIED_POINTS = 8  # of a sweep
_COMPILED_INSTRUCTIONS = 12_000  # to spend on other sizes of a kernel
_SHARE_FOR_A_SEED = 1 / 16  # of the usual budget, and on top of it
_BRIEF_STYLES = (WITH_ZEROS, WITH_NAN_AND_LIMITS, WITH_TINY_VALUES, *MORE_STYLES[:2])  # for a round with no steering


class Explorer:
    """The source of the inputs for one entry point. It gives them lazily, and the most telling first.

    The original is defined on each. On some the order of its atomics decides the outputs, which their screening says.
    """

    def __init__(
        self,
        original: EntryVersion,
        rewrite: EntryVersion | None,
        run: Run,
        search: Search,
        pins: Sequence[Pins] = (NO_PINS,),
        unobserved: FindUnobserved = lambda of_rewrite: frozenset(),
        seeds: Sequence[Seed] = (),
    ) -> None:
        """`pins` has a set for each point of a case's sweep. `seeds` are values to start from.

        `unobserved` is asked again after each input, so the caller must have examined one before it takes the next.
        """
        self._given, self._pins = Versions(original, rewrite, pins[0]), pins
        self._is_kernel = original.flow.interface.entry.stage == "compute"
        # A version's anchors are the instructions of its sites.
        has_sites = any(version.anchors for version in self._given.both)
        self._changed = has_sites and rewrite is not None
        steers = has_sites and search.budget > 0
        budget = Budget(search.budget * max(original.flow.size / _SMALL_SHADER, 1))
        self.progress = Progress(run, search, steers, budget, unobserved)
        self._seeds: Sequence[Seed] = ()  # those that get rounds of their own
        if seeds and not needs_own_launch(original.flow):
            self.progress.seeds = list_seeds_of(original.flow, seeds)
        elif not search.to_store:  # their buffers are too large for a golden
            self._seeds = list_seeds_of(original.flow, seeds)
        self.first: ScreenedInput | None = None  # the plainest input, if the original was undefined on that
        self.needs_one_group = False  # whether the kernel's arrays of fixed length end with the first workgroup
        self.wanted: dict[PipelineState, str] = {}  # each state that a variation needed: why it could not run, or ""
        self._best_round: Round | None = None  # its inputs are run again with each variation

    @property
    def open_goals(self) -> list[str]:
        """What the search had yet to try when its budget ended, each with its line. It is empty if nothing was left."""
        return self.progress.open_goals or []

    def trials(self) -> Iterator[ScreenedInput]:
        """Yield every input to compare the two modules on."""
        versions = self._given  # handed from point to point, which keeps a kernel's instrumented copies
        for point, pins in enumerate(self._pins):
            self._best_round = None
            yield from self._seeded_trials(pins)
            if self._is_kernel:
                with_own_defaults = self._given.under(pins).original.flow
                kept_before = self.progress.kept
                versions = versions.under(replace(pins, spec=usual_sizes(with_own_defaults)))
                yield from self._kernel_trials(versions)
                # If our sizes gave no usable input, a case's arrays may be made for the module's own defaults.
                if self.progress.kept == kept_before and versions.pins.spec != with_own_defaults.layout.spec:
                    versions = versions.under(pins)
                    yield from self._kernel_trials(versions)
            else:
                yield from self._plain_trials(versions.under(pins), avoid_races=True)
            if self._best_round and self._changed and point < _MAX_VARIED_POINTS:
                yield from self._varied_trials(self._best_round)

    def trials_with(self, plain: ScreenedInput, variation: Variation) -> Iterator[ScreenedInput]:
        """Yield a few unsteered inputs for the draw of an earlier input, but with this variation.

        Raise UnsupportedError if it cannot run.
        """
        builder = plain.builder
        versions = Versions(plain.entry.original, plain.entry.rewrite, builder.pins)
        yield from Round(self.progress, versions, replace(builder.options, variation=variation)).unsteered(
            VARIED_STYLES
        )

    def steer_from(self, values: InputGenerator, starts: Iterable[Inputs], wanted: Iterable[int]) -> Iterator[State]:
        """Yield inputs that run the instructions or blocks with the `wanted` origins, starting from given inputs.

        The dispatch or draw is that of `values`. The inputs are not screened, so they may race or be undefined.
        """
        builder, progress = values.builder, self.progress
        check = DefinednessCheck(EntryVersion(builder.flow).tracer(builder, steering=True), progress.run)
        steering = Steering(check, values, progress.budget, [(origin,) for origin in wanted], set())
        for state in map(State, starts):
            if trace := check.trace(state.inputs):
                steering.corpus.add(state, trace)
        for state in steering.to_sites(THOROUGH_RUNS):
            if trace := check.trace(state.inputs):
                is_at_new_site = steering.corpus.is_at_new_site(trace)
                steering.corpus.add(state, trace)
                if is_at_new_site:
                    yield state

    def _run_round(self, round_: Round, trials: Iterator[ScreenedInput]) -> Iterator[ScreenedInput]:
        """Yield a round's trials, and then note how it did."""
        yield from trials
        is_plain = not round_.builder.options.variation.states
        if is_plain and (not self._best_round or _worth(round_) > _worth(self._best_round)):
            self._best_round = round_
        round_.finish()

    def _note_first(self, round_: Round) -> None:
        """Remember the earliest round's first input that had a fault, to show the user if nothing can be tested."""
        if round_.first.fault and not self.first:
            self.first = ScreenedInput(round_.builder, round_.entry, round_.first)

    def _varied_trials(self, plain: Round) -> Iterator[ScreenedInput]:
        """Yield the inputs of a round again with each variation, and note in `wanted` which of those could run."""
        flows = [version.flow for version in plain.versions.both]
        for variation in plain.builder.stage.variations(flows):
            self.wanted = dict.fromkeys(variation.states, "") | self.wanted
            try:
                varied = round_with(plain, variation)
                yield from self._run_round(varied, varied_trials(plain, varied))
            except UnsupportedError as error:
                self.wanted |= dict.fromkeys(variation.states, str(error))

    def _seeded_trials(self, pins: Pins) -> Iterator[ScreenedInput]:
        """Yield inputs from each seed that needs a launch of its own, and steer from those to the other sites."""
        versions, budget = self._given, self.progress.budget
        for launch in list_launches(versions.original.flow, pins, self._seeds):
            with suppress(UnsupportedError), budget.adding(self.progress.search.budget * _SHARE_FOR_A_SEED):
                versions = versions.under(launch.pins)
                round_ = Round(self.progress, versions, launch.options, launch)
                yield from self._run_round(round_, seeded_trials(round_))

    # Kernels

    def _kernel_trials(self, versions: Versions) -> Iterator[ScreenedInput]:
        """Yield all the inputs of a kernel: in shapes, in the plain round, with other sizes, and in a large grid."""
        kernel = self._new_kernel(versions)
        is_sweep = len(self._pins) > 1
        if kernel.has_extents or is_sweep:
            if versions.original.flow.has_workgroup_memory and self._races_in_best_shape(versions, kernel):
                kernel = self._new_kernel(versions, workgroup_memory=True)
            found_shape = False
            for trial in self._shaped_trials(versions, kernel, steered=True):
                if not trial.screening.fault:
                    found_shape = True
                yield trial
            # Once a shape has tested the kernel, the plain round only adds odd values such as an extent of 0.
            briefly = found_shape and not kernel.is_small
            yield from self._plain_trials(versions, avoid_races=not found_shape, briefly=briefly)
        else:
            yield from self._plain_trials(versions, avoid_races=True)
            yield from self._shaped_trials(versions, kernel, steered=False)
        if not self._changed:
            return
        yield from self._resized_trials(versions)
        if any(version.integer_sites for version in self._given.both):  # an index may overflow only in a large one
            for large in kernel.large_shapes():
                yield from self._trials_in_shape(versions, large, styles=1)

    def _new_kernel(self, versions: Versions, workgroup_memory: bool = False) -> Kernel:
        return Kernel(versions.original, versions.pins, self.progress.run, self.progress.search, workgroup_memory)

    def _races_in_best_shape(self, versions: Versions, kernel: Kernel) -> bool:
        """Tell whether full screening finds a race that the shape search, blind to workgroup memory, let through."""
        with suppress(UnsupportedError):
            best = kernel.best()
            if best and (fault := Round(self.progress, versions, best.options, best).first.fault):
                self.progress.dropped[fault] += 1
                self.progress.note_writers(*kernel.most_writers)
                return fault.kind == "race"
        return False

    def _shaped_trials(self, versions: Versions, kernel: Kernel, steered: bool) -> Iterator[ScreenedInput]:
        """Yield inputs in the best shape, then in other shapes, and with `steered` a full round in the best."""
        if not (best := kernel.best()):
            return
        progress, to_store = self.progress, self.progress.search.to_store
        # Inputs that go into a golden take room there, so they come in fewer styles.
        styles_in_best = len(SHAPED_STYLES) if steered and not to_store else 1
        yield from self._trials_in_shape(versions, best, styles=styles_in_best)
        progress.note_writers(*kernel.most_writers)
        share = _MAX_SHAPES // min(len(self._pins), _MAX_VARIED_POINTS)
        others = []
        if self._changed or to_store:
            others.append(islice(kernel.other_shapes(), share))
        if self._changed and versions.rewrite:
            others.append(islice(kernel.shapes_parting_from(versions.rewrite), share))
            others.append(islice(kernel.longest_shapes(), _MAX_LONG_SHAPES))
        for shaped in chain(*others):
            yield from self._trials_in_shape(versions, shaped, styles=0 if to_store else 1)
        if steered and progress.steers:
            with suppress(UnsupportedError):
                round_ = Round(progress, versions, best.options, best)
                yield from self._run_round(round_, full_trials(round_))

    def _trials_in_shape(self, versions: Versions, shaped: ShapedInputs, styles: int) -> Iterator[ScreenedInput]:
        """Yield the plainest input in a shape, and so many more in other styles."""
        with suppress(UnsupportedError):  # too large for the device that steers
            round_ = Round(self.progress, versions, shaped.options, shaped)
            self._note_first(round_)
            yield from self._run_round(round_, round_.unsteered(SHAPED_STYLES[:styles]))

    def _resized_trials(self, usual: Versions) -> Iterator[ScreenedInput]:
        """Yield inputs with other values for the constants that size arrays and the workgroup."""
        flow = usual.original.flow
        fixed_by_user = self._given.under(replace(usual.pins, spec={})).original.flow.layout.spec
        affordable = min(max(_COMPILED_INSTRUCTIONS // flow.size, 1), _MAX_OTHER_SIZES)
        for spec in islice(other_sizes(flow, usual.pins, fixed_by_user), affordable):
            versions = usual.under(replace(usual.pins, spec=spec))
            kernel = self._new_kernel(versions)
            if best := kernel.best():
                for shaped in (best, *islice(kernel.other_shapes(), _OTHER_SHAPES_FOR_EACH_SIZE)):
                    yield from self._trials_in_shape(versions, shaped, styles=1)

    # The plain round

    def _plain_trials(self, versions: Versions, avoid_races: bool, briefly: bool = False) -> Iterator[ScreenedInput]:
        """Yield inputs whose integers are small, whatever they mean.

        With `avoid_races`, a shader that races is run again with fewer invocations at a time. `briefly` leaves out
        steering.
        """
        options: DispatchOptions | None = DispatchOptions()  # of the next round, if there is to be one
        while options:
            round_ = self._open_round(versions, options)
            used, fault = round_.builder.options, round_.first.fault
            race_free = self._without_races(replace(used, wide=False)) if avoid_races else None
            if race_free and fault and fault.depends_on_order:  # even the plainest input races
                yield from round_.decided_by_order()
                options = race_free
            elif briefly:
                yield from self._run_round(round_, round_.unsteered(_BRIEF_STYLES))
                options = race_free
            else:
                yield from self._run_round(round_, full_trials(round_))
                if any(dropped.depends_on_order for dropped in self.progress.dropped):
                    options = race_free
                elif round_.defined and round_.reached_all:
                    options = None
                else:
                    options = self._wider(used, versions.pins)

    def _wider(self, options: DispatchOptions, pins: Pins) -> DispatchOptions | None:
        """Return options with more invocations, if only far ones may reach a site and the usual number ran."""
        is_pinned = pins.groups or pins.size or pins.vertices
        is_usual = options == DispatchOptions(stretch=options.stretch, linear=options.linear)
        if is_pinned or not is_usual or not self.progress.steers:
            return None
        if any(branches_on_position(version.flow) for version in self._given.both):
            return replace(options, wide=True)
        return None

    def _open_round(self, versions: Versions, options: DispatchOptions) -> Round:
        """Return a round with these options, adjusted for what its first input shows of the device and the shader."""
        try:
            round_ = Round(self.progress, versions, options)
        except FilterUnsupportedError:
            if not options.linear:
                raise
            options = replace(options, linear=False)
            round_ = Round(self.progress, versions, options)
        trace = round_.first.trace
        if trace and trace.iterations > _LONG_RUN and not (options.small or self._is_kernel):
            options = replace(options, small=True)
            round_ = Round(self.progress, versions, options)
        for _ in range(_MAX_ENLARGEMENTS):
            if not round_.enlarge_images():
                break
            round_ = Round(self.progress, versions, options)
        self._note_first(round_)
        if options.stretch == 1 and round_.first_out_of_bounds and round_.builder.has_runtime_arrays:
            round_ = self._with_fewer_overruns(versions, round_, replace(options, stretch=_STRETCH))
        for smaller in _smaller_options(round_):
            if round_.first.fault:
                round_ = self._with_fewer_overruns(versions, round_, smaller)
                self.needs_one_group |= round_.builder.options.groups == (1, 1, 1)
        return round_

    def _with_fewer_overruns(self, versions: Versions, current: Round, options: DispatchOptions) -> Round:
        """Return a round with these options if a smaller share of it goes out of bounds, and else the current one."""
        try:
            other = Round(self.progress, versions, options)
        except UnsupportedError:
            return current
        # This compares the two shares with their denominators multiplied out.
        is_better = (
            other.first_out_of_bounds * current.builder.lanes < current.first_out_of_bounds * other.builder.lanes
        )
        return other if is_better else current

    def _without_races(self, options: DispatchOptions) -> DispatchOptions | None:
        """Return options in which invocations take turns, or else one workgroup or pixel runs alone.

        Invocations that wait for each other cannot take turns. Return None if either is being done already.
        """
        if options.serial or options.lone:
            return None
        flow = self._given.original.flow
        waits = any(Op.ControlBarrier in version.flow.opcodes for version in self._given.both)
        if self._is_kernel and not flow.shares_values and not waits:
            return replace(options, serial=True, spread=self._given.rewrite is not None)
        return replace(options, lone=True)


def _smaller_options(round_: Round) -> list[DispatchOptions]:
    """Return options with fewer invocations, if an index ran off an array of fixed length on the first input."""
    builder, fault, trace = round_.builder, round_.first.fault, round_.first.trace
    is_fixed = builder.pins.groups or builder.pins.size or builder.options.lone
    if is_fixed or not (fault and trace and fault.kind == "index"):
        return []
    failed_a_bounds_check = trace.records[:, trace.tracer.tripped_word] > 0
    return builder.stage.smaller(trace.tracer.by_lane(failed_a_bounds_check))


def _worth(round_: Round) -> tuple[bool, bool, bool, int]:
    """Return a key by which the round that is best to repeat with variations is the greatest."""
    builder = round_.builder
    return round_.defined, not builder.large, not builder.options.wide, len(round_.with_new_coverage)
