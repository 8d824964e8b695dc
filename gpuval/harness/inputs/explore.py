"""Chooses the inputs for one entry point, and keeps only those on which the original is defined."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.rounds import Progress, Round, ScreenedInput
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.solve import Budget
from gpuval.harness.inputs.values import BASIC_STYLES, MORE_STYLES, SHAPED_STYLES
from gpuval.harness.inputs.varied import round_with, varied_trials
from gpuval.harness.options import DispatchOptions, PipelineState
from gpuval.harness.resources.pins import NO_PINS, Pins
from gpuval.harness.shapes.kernel import Kernel, ShapedInputs
from gpuval.harness.shapes.sizing import other_sizes, usual_sizes
from gpuval.harness.stages.extent import branches_on_position
from gpuval.harness.versions import Versions
from gpuval.instrument.definedness import Run
from gpuval.instrument.entry import EntryVersion
from gpuval.instrument.faults import Fault
from gpuval.runtime.errors import FilterUnsupportedError
from gpuval.spirv.enums import Op

_STRETCH = 32
_LONG_RUN = 100_000  # loop iterations, over all pixels
_MAX_SHAPES = 24
_MAX_VARIED_POINTS = 8  # of a sweep
_COMPILED_INSTRUCTIONS = 12_000  # to spend on other sizes of a kernel


class Explorer:
    """Gives the inputs for one entry point, lazily and the most telling first.

    The original is defined on each. On some the order of its atomics decides the outputs, which their screening says.
    """

    def __init__(
        self,
        original: EntryVersion,
        rewrite: EntryVersion | None,
        run: Run,
        search: Search,
        pins: Sequence[Pins] = (NO_PINS,),
    ) -> None:
        """`pins` has a set for each point of a case's sweep."""
        self._given, self._pins = Versions(original, rewrite, pins[0]), pins
        steers = search.budget > 0 and any(side and side.anchors for side in (original, rewrite))
        self.progress = Progress(run, search, steers, Budget(search.budget))
        self.first: ScreenedInput | None = None  # the plainest input, if that was not defined
        self.needs_one_group = False  # whether the kernel's arrays of fixed length end with the first workgroup
        self._changed = bool(rewrite and any(side.anchors for side in (original, rewrite)))
        self.wanted: dict[PipelineState, str] = {}  # what was to be varied, each with why it could not be, if so
        self._base: Round | None = None  # the round whose inputs are run again with each variation

    def trials(self) -> Iterator[ScreenedInput]:
        versions = self._given
        for number, pins in enumerate(self._pins):
            self._base = None
            if self._computes:
                flow, kept = self._given.under(pins).original.flow, self.progress.kept
                versions = versions.under(replace(pins, spec=usual_sizes(flow)))
                yield from self._of_kernel(versions)
                # A case's arrays may be made for the module's own defaults.
                if self.progress.kept == kept and versions.pins.spec != flow.layout.spec:
                    yield from self._of_kernel(versions := versions.under(pins))
            else:
                yield from self._plain(versions.under(pins), races=True)
            if self._base and self._changed and number < _MAX_VARIED_POINTS:
                yield from self._varied(self._base)

    def _varied(self, plain: Round) -> Iterator[ScreenedInput]:
        flows = [side.flow for side in (plain.versions.original, plain.versions.rewrite) if side]
        for variation in plain.builder.stage.variations(flows):
            self.wanted = dict.fromkeys(variation.states, "") | self.wanted
            try:
                varied = round_with(plain, variation)
                yield from self._accounted(varied, varied_trials(plain, varied))
            except UnsupportedError as error:
                self.wanted |= dict.fromkeys(variation.states, str(error))

    @property
    def _computes(self) -> bool:
        return self._given.original.flow.interface.entry.stage == "compute"

    def _of_kernel(self, versions: Versions) -> Iterator[ScreenedInput]:
        kernel, shaped = self._kernel(versions), False
        if kernel.has_extents or len(self._pins) > 1:
            if versions.original.flow.has_workgroup_memory and self._races_within_groups(versions, kernel):
                kernel = self._kernel(versions, workgroup_memory=True)
            for found in self._shaped(versions, kernel, steered=True):
                shaped |= not found.screening.fault
                yield found
            yield from self._plain(versions, races=not shaped, briefly=shaped and not kernel.is_small)
        else:
            yield from self._plain(versions, races=True)
            yield from self._shaped(versions, kernel, steered=False)
        if self._changed:
            yield from self._resized(versions)
            for large in kernel.large() if self._sites_compute_integers else ():
                yield from self._round_of(versions, large, 1)

    def _kernel(self, versions: Versions, workgroup_memory: bool = False) -> Kernel:
        return Kernel(versions.original, versions.pins, self.progress.run, self.progress.search, workgroup_memory)

    def _races_within_groups(self, versions: Versions, kernel: Kernel) -> bool:
        with suppress(UnsupportedError):
            if (best := kernel.best()) and (fault := Round(self.progress, versions, best.options, best).first.fault):
                self.progress.dropped[fault] += 1
                self._note_most(kernel)
                return fault.kind == "race"
        return False

    def _shaped(self, versions: Versions, kernel: Kernel, steered: bool) -> Iterator[ScreenedInput]:
        if not (best := kernel.best()):
            return
        progress, stored = self.progress, self.progress.search.to_store
        yield from self._round_of(versions, best, len(SHAPED_STYLES) if steered and not stored else 1)
        self._note_most(kernel)
        most = _MAX_SHAPES // len(self._pins[:8])
        others = [islice(kernel.others(), most)] * (self._changed or stored)
        if versions.rewrite and self._changed:
            others += islice(kernel.parting_from(versions.rewrite), most), islice(kernel.longest(), 3)
        for other in chain(*others):
            yield from self._round_of(versions, other, int(not stored))
        if steered and progress.steers:
            with suppress(UnsupportedError):
                yield from self._accounted(round_ := Round(progress, versions, best.options, best), round_.trials())

    def _note_most(self, kernel: Kernel) -> None:
        progress, (writers, groups) = self.progress, kernel.most
        progress.most_writers, progress.most_groups = (
            max(progress.most_writers, writers),
            max(progress.most_groups, groups),
        )

    def _round_of(self, versions: Versions, shaped: ShapedInputs, styles: int) -> Iterator[ScreenedInput]:
        with suppress(UnsupportedError):  # too large for the device that steers
            round_ = Round(self.progress, versions, shaped.options, shaped)
            self._note_first(round_)
            yield from self._accounted(round_, round_.unsteered(SHAPED_STYLES[:styles]))

    def _accounted(self, round_: Round, trials: Iterator[ScreenedInput]) -> Iterator[ScreenedInput]:
        yield from trials
        if not round_.builder.options.variation.states and (not self._base or _worth(round_) > _worth(self._base)):
            self._base = round_
        self.progress.dropped.update(Fault("driver", text) for text in round_.failures)

    def _resized(self, usual: Versions) -> Iterator[ScreenedInput]:
        """With other values for the constants that size arrays and the workgroup."""
        flow = usual.original.flow
        fixed = self._given.under(replace(usual.pins, spec={})).original.flow.layout.spec
        for spec in islice(other_sizes(flow, usual.pins, fixed), min(max(_COMPILED_INSTRUCTIONS // flow.size, 1), 8)):
            versions = usual.under(replace(usual.pins, spec=spec))
            if best := (kernel := self._kernel(versions)).best():
                for shaped in (best, *islice(kernel.others(), 3)):
                    yield from self._round_of(versions, shaped, 1)

    @property
    def _sites_compute_integers(self) -> bool:
        return any(side and side.integer_sites for side in (self._given.original, self._given.rewrite))

    def _plain(self, versions: Versions, races: bool, briefly: bool = False) -> Iterator[ScreenedInput]:
        """With small integers of any meaning. `races` says to run around races, as nothing else has avoided them."""
        options: DispatchOptions | None = DispatchOptions()
        while options:
            opening = self._open(versions, options)
            raced = opening.first.fault is not None and opening.first.fault.depends_on_order
            options = self._without_races(replace(opening.builder.options, wide=False)) if races else None
            if raced and options:
                yield from opening.decided_by_order()
            elif briefly:
                yield from self._accounted(opening, opening.unsteered(BASIC_STYLES[1:] + MORE_STYLES[:2]))
            else:
                yield from self._accounted(opening, opening.trials())
                racy = any(fault.depends_on_order for fault in self.progress.dropped)
                options = options if racy else self._wider(opening.builder.options, versions.pins)
                options = None if opening.defined and opening.reached_all and not racy else options

    def _wider(self, options: DispatchOptions, pins: Pins) -> DispatchOptions | None:
        free = not (pins.groups or pins.size or pins.vertices) and options == DispatchOptions(
            options.stretch, options.linear
        )
        sides = filter(None, (self._given.original, self._given.rewrite))
        far = free and self.progress.steers and any(branches_on_position(side.flow) for side in sides)
        return replace(options, wide=True) if far else None

    def _note_first(self, opening: Round) -> None:
        if opening.first.fault and not self.first:
            self.first = ScreenedInput(opening.builder, opening.entry, opening.first)

    def _open(self, versions: Versions, options: DispatchOptions) -> Round:
        try:
            opening = Round(self.progress, versions, options)
        except FilterUnsupportedError:
            if not options.linear:
                raise
            opening = Round(self.progress, versions, options := replace(options, linear=False))
        trace = opening.first.trace
        if trace and trace.iterations > _LONG_RUN and not (options.small or self._computes):
            opening = Round(self.progress, versions, options := replace(options, small=True))
        self._note_first(opening)
        if options.stretch == 1 and opening.overruns and opening.builder.has_runtime_arrays:
            opening = self._if_better(versions, opening, replace(options, stretch=_STRETCH))
        for smaller in self._smaller(opening):
            if opening.first.fault:
                opening = self._if_better(versions, opening, smaller)
                self.needs_one_group |= opening.builder.options.groups == (1, 1, 1)
        return opening

    def _if_better(self, versions: Versions, opening: Round, options: DispatchOptions) -> Round:
        try:
            other = Round(self.progress, versions, options)
        except UnsupportedError:
            return opening
        fewer = other.overruns * opening.builder.lanes < opening.overruns * other.builder.lanes
        return other if fewer else opening

    def _smaller(self, opening: Round) -> list[DispatchOptions]:
        """Where an index runs off an array of fixed length, the shader was written for fewer invocations."""
        builder, fault, trace = opening.builder, opening.first.fault, opening.first.trace
        fixed = builder.pins.groups or builder.pins.size or builder.options.lone
        if fixed or not (fault and trace and fault.kind == "index"):
            return []
        return builder.stage.smaller(trace.tracer.by_lane(trace.records[:, trace.tracer.tripped_word] > 0))

    def _without_races(self, options: DispatchOptions) -> DispatchOptions | None:
        """Invocations that wait for each other cannot take turns, but one workgroup may still be free of races."""
        if options.serial or options.lone:
            return None
        flow = self._given.original.flow
        alone = self._computes and not flow.shares_values and Op.ControlBarrier not in flow.opcodes
        return (
            replace(options, serial=True, spread=self._given.rewrite is not None)
            if alone
            else replace(options, lone=True)
        )


def _worth(round_: Round) -> tuple[bool, bool, bool, int]:
    builder = round_.builder
    return round_.defined, not builder.large, not builder.options.wide, len(round_.telling)
