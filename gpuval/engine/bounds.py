"""Tells what Vulkan allows for each output element of a scenario. That is worked out only once two values differ.

`judge` and the oracles ask `Observation.bounds`. A *Spread* (`instrument/rounding/`) holds the values that an element
took over many runs with rounding at random, and can *widen* by more runs. An element's *leeway* says what it takes to
explain a difference: rounding, a special value such as a denormal (LIBERTY), or more than Vulkan allows (BEYOND). A
bound is *wide* if nearly any value would meet it. The pictures of a real draw are classed by `draw_bounds.py`.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, Mask, mismatches
from gpuval.engine.differences import FAR_OFF, Difference, Output, differing, not_empty
from gpuval.engine.scenario import Scenario
from gpuval.engine.windows import BoundsInWindow, Window, find_window, take_sample
from gpuval.instrument.definedness import Run
from gpuval.instrument.rounding.bounds import Classed, Classifier, Leeway, OutputBounds, TypedOutput, Undecided
from gpuval.instrument.rounding.modes import DRAW_ROUNDS, GLANCE, LAST_ROUND, ROUNDS
from gpuval.instrument.rounding.precision import ONE_DEVICE, USUAL_BITS, PrecisionBits
from gpuval.instrument.rounding.texels import describe_texels
from gpuval.pool.devices import DevicePool, InstrumentedRuns, likeness
from gpuval.runtime.devices import Device
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.grammar import OP_CLASSES

if TYPE_CHECKING:
    from gpuval.instrument.rounding.spread import Spread

_FEW_DRAW_ROUNDS = 5  # for bounds that accuse nothing
_QUAD_OPCODES = {Op.GroupNonUniformQuadBroadcast, Op.GroupNonUniformQuadSwap}
_SUBGROUP_BUILT_INS = {
    *(BuiltIn.SubgroupSize, BuiltIn.NumSubgroups, BuiltIn.SubgroupId, BuiltIn.SubgroupLocalInvocationId),
    *(BuiltIn.SubgroupEqMask, BuiltIn.SubgroupGeMask, BuiltIn.SubgroupGtMask),
    *(BuiltIn.SubgroupLeMask, BuiltIn.SubgroupLtMask),
}
_WHY_UNDECIDED = {
    Undecided.RARE_OUTCOME: "rounding tips so many decisions that runs kept finding new outcomes",
    Undecided.SUBGROUP_SIZE: "the devices' subgroups differ in size; `gpuval audit` tells whether that matters",
    Undecided.ANISOTROPY: "they come from anisotropic filtering, which each device may do in its own way",
}


class Bounds:
    """What Vulkan allows for the outputs of one scenario. This base class knows nothing, and so accepts nothing."""

    def __init__(self) -> None:
        self.failures: list[str] = []  # why some differences could not be classed
        self.left_open: list[str] = []  # the reasons for which a difference was neither accepted nor accused
        self.accepted: dict[TypedOutput, Classed] = {}  # the differences that were let pass

    @property
    def between_modules(self) -> "Bounds":
        """Return the tighter bounds for two modules on one device, which samples and rasterises alike for both."""
        return self

    @property
    def at_a_glance(self) -> "Bounds":
        """Return bounds from a few runs. They are too narrow to accuse a value, and only guide a search."""
        return self

    @property
    def of_fixed_function(self) -> "Bounds":
        """Return the bounds of a real draw whose shaders compute exactly. They only tell where a difference is from."""
        return self

    @property
    def timed_out(self) -> bool:
        """Tell whether the device ran out of time while working out the bounds."""
        return False

    def classify(self, output: Output, first: Array, second: Array, where: Mask) -> Classed | None:
        """Say what it takes to explain each unequal element that `where` picks. Return None if that is not known."""
        return None

    def of_output(self, output: Output) -> OutputBounds | None:
        """Return the bounds of one output, if they can be measured. This raises if measuring fails."""
        return None

    def of_elements(self, output: Output, where: Mask) -> Classifier | None:
        """Like `of_output`, but the bounds need hold only for the elements that `where` picks, which may be cheaper."""
        return self.of_output(output)

    def find_misses(self, output: Output, first: Array, second: Array, ignored: Mask) -> Mask:
        """Return the elements that miss the output's tolerance, which may include all that Vulkan allows.

        Those that only Vulkan's bounds let pass are added to `accepted`.
        """
        where = differing(output, first, second, ignored)
        if not (output.tolerance.vulkan and where.any()):
            return where
        classed = self.classify(output, first, second, where)
        if not classed:
            return where & ~self.leave_open(first, second, where)
        accepted = where & ~classed.beyond
        if classed.undecided is not None:
            reasons = np.unique(classed.undecided[accepted])
            self.left_open += [_WHY_UNDECIDED[reason] for reason in Undecided if reason in reasons]
        leeway, wide = np.where(accepted, classed.leeway, np.uint8(Leeway.EQUAL)), classed.wide
        if earlier := self.accepted.get(output.key):
            leeway, wide = np.maximum(earlier.leeway, leeway), earlier.wide | wide
        self.accepted[output.key] = Classed(leeway, wide)
        return differing(output, first, second, ignored | accepted)

    def leave_open(self, first: Array, second: Array, where: Mask) -> Mask:
        """Return those unequal elements whose bounds failed, and that must become a doubt and not an accusation.

        That is all of them if time ran out, since a busy machine must not turn a shader red. A failure that would
        repeat, as where the shader cannot be instrumented, must not hide a gross fault for good.
        """
        if not self.failures:
            return np.zeros_like(where)
        undecided = where if self.timed_out else where & ~mismatches(first, second, FAR_OFF)
        if undecided.any():
            self.left_open.append(self.failures[-1])
        return undecided

    def drop_accepted(self, found: Iterable[Difference]) -> list[Difference]:
        """Return those differences between the two modules that the tolerance does not accept."""
        rest = []
        for each in found:
            if each.output.tolerance.vulkan:
                each = each.within(
                    self.between_modules.find_misses(each.output, each.original, each.rewrite, ~each.where)
                )
            rest.append(each)
        return not_empty(rest)

    def add_leeway(self, found: Iterable[Difference]) -> list[Difference]:
        """Return these differences, each with what it takes to explain its elements, where that is known."""
        with_leeway = []
        for each in found:
            bounds = self.between_modules if each.expected is None else self
            # In a large picture a sample is enough to show that some elements are beyond their bounds.
            sample = take_sample(each)
            classed = bounds.classify(each.output, each.wanted, each.rewrite, sample)
            if sample is not each.where and not (classed and classed.beyond.any()):
                classed = bounds.classify(each.output, each.wanted, each.rewrite, each.where)
            with_leeway.append(replace(each, leeway=classed.leeway, own_bounds=classed.own_bounds) if classed else each)
        return with_leeway


def _find_fewest_bits(devices: Sequence[Device]) -> PrecisionBits:
    """Return the lowest precision of sampling and rasterising among these devices, and at most the usual one.

    Values may also come from a golden, whose device is taken to have the usual precision.
    """
    usual = USUAL_BITS.texel, USUAL_BITS.mipmap, USUAL_BITS.pixel
    texel, mipmap, pixel = map(min, zip(usual, *(device.fraction_bits for device in devices), strict=True))
    bias_limits = [device.limits.max_sampler_lod_bias for device in devices]
    bias_limits += [USUAL_BITS.lowest_bias_limit, USUAL_BITS.highest_bias_limit]
    return PrecisionBits(texel, mipmap, pixel, lowest_bias_limit=min(bias_limits), highest_bias_limit=max(bias_limits))


class _Setup(NamedTuple):
    """One way to measure bounds."""

    devices: tuple[Device, ...]  # the first of them that can run the copy does so
    bits: PrecisionBits


class MeasuredBounds(Bounds):
    """Bounds that are measured by running a copy of the shader many times, with its results rounded at random.

    A device with a fault would put that fault into its own bounds, so they are measured on the pool's trusted device.
    But how a device samples and interpolates excuses nothing between two modules that both ran on it. So if that is not
    the trusted one, their difference must also meet the bounds that it gives with its own sampler and rasteriser.
    """

    def __init__(self, pool: DevicePool, device: Device, scenario: Scenario, of_rewrite: bool = False) -> None:
        """`device` is the one under test. It measures the bounds itself if the trusted one cannot run the shader."""
        super().__init__()
        workload = scenario.workload
        self._pool, self._device, self._scenario = pool, device, scenario
        self._of_rewrite = of_rewrite and workload.rewrites != workload.originals
        self._tighter = False  # set in the copy that `between_modules` makes
        self._glance = False  # set in the copy that `at_a_glance` makes
        self._only_fixed_function = False  # set in the copy that `of_fixed_function` makes
        self._window: Window | None = None  # set in the copy that `_within` makes

    @property
    def between_modules(self) -> Bounds:
        tighter = copy.copy(self)  # it shares the lists of failures and of accepted elements
        # Two versions of a program hand the rasteriser other values, so it may round them otherwise too.
        tighter._tighter = not any(modules.is_linked for modules in self._scenario.workload.modules.values())
        return tighter

    @property
    def at_a_glance(self) -> Bounds:
        rough = copy.copy(self)
        rough._glance = True
        return rough

    @property
    def of_fixed_function(self) -> Bounds:
        narrower = copy.copy(self)
        narrower._only_fixed_function = True
        return narrower

    @property
    def timed_out(self) -> bool:
        return any(run.timed_out for run in self._scenario.measured.runs)

    def _within(self, window: Window) -> "MeasuredBounds":
        """Return the bounds of `window.output`."""
        part = copy.copy(self)
        part._window = window
        return part

    def classify(self, output: Output, first: Array, second: Array, where: Mask) -> Classed | None:
        is_drawn = self._is_picture_of_real_draw(output)
        if not (is_drawn or self._window) and (window := find_window(self._scenario.workload, output, where)):
            part = self._within(window).classify(window.output, *map(window.pick, (first, second, where)))
            return window.put_back(part) if part else None
        second = second if is_drawn else np.where(where, second, first)
        worst = None
        for setup in self._list_setups():
            try:
                if is_drawn:
                    classed = self._classify_draw(setup, output, first, second, where)
                else:
                    classed = self._classify_by(self._get_spread(output, setup), output, first, second)
            except GpuvalError as error:
                # A spread that failed while it was being widened is too narrow to accuse anything later.
                self._scenario.measured.spreads[self._find_key(output, setup)] = error
                self.failures.append(str(error))
                return None
            worst = _take_worse(worst, classed) if worst else classed
        assert worst
        # Two NaNs with other bits are equal to the bounds, and unequal to a caller that compares NaN's bits.
        leeway = (worst.leeway + (worst.leeway == 0) * np.uint8(Leeway.LIBERTY)) * where
        return worst._replace(leeway=leeway, wide=worst.wide & where)

    def _is_picture_of_real_draw(self, output: Output) -> bool:
        workload = self._scenario.workload
        is_read = workload.is_lone_draw and any(each.key == output.key for each in workload.outputs_read)
        return is_read and output.field.grid >= 2

    def _classify_draw(self, setup: _Setup, output: Output, first: Array, second: Array, where: Mask) -> Classed:
        """Class the differences in a picture of a real draw. The scenario keeps the answer, as it is asked again."""
        from gpuval.engine.draw_bounds import DrawMeasure, classify_draw

        workload, known = self._scenario.workload, self._scenario.measured.classed
        key = *self._find_key(output, setup), output.key, self._tighter, *map(_identify, (first, second))
        if key in known and not (where & ~known[key][0]).any():
            return known[key][1]
        writes_depth = any(BuiltIn.FragDepth in flow.interface.builtins for flow in self._list_flows())
        job = workload.job(workload.originals, {})
        measure = DrawMeasure(
            workload,
            describe_texels(job, output.label, writes_depth, setup.bits.own_sampler),
            start=lambda window: self._within(window)._start([window.output.key], setup, (*DRAW_ROUNDS, LAST_ROUND)),
            conclude=self._conclude,
            most_rounds=_FEW_DRAW_ROUNDS if self._glance or self._only_fixed_function else len(DRAW_ROUNDS) + 1,
        )
        known[key] = where, classify_draw(measure, output, first, second, where)
        return known[key][1]

    def _classify_by(self, spread: "Spread", output: Output, first: Array, second: Array) -> Classed:
        """Class the differences by one Spread, with all the runs that it has before any is called BEYOND."""
        bounds = spread[output.key]
        classed = bounds.between(first, second)
        while classed.beyond.any() and spread.widen():
            classed = bounds.between(first, second)
        return self._conclude(spread, output, first, second) if classed.beyond.any() else classed

    def _conclude(self, spread: "Spread", output: Output, first: Array, second: Array) -> Classed:
        """Class the differences once no more runs are made. Some that miss their bounds prove nothing."""
        bounds = spread[output.key]
        classed = bounds.between(first, second)
        if self._only_fixed_function:
            return classed
        if classed.beyond.any() and self._subgroups_may_differ():
            # Where both values miss the bounds, neither device has the subgroups of the one that measured them.
            one_is_inside = ~(bounds.of(first).beyond & bounds.of(second).beyond)
            classed = _leave_undecided(classed, classed.beyond & one_is_inside, Undecided.SUBGROUP_SIZE)
        elif classed.beyond.any() and bounds.may_be_chance():
            classed = _leave_undecided(classed, classed.beyond, Undecided.RARE_OUTCOME)
        if classed.beyond.any() and (with_any_filter := spread.allow_any_anisotropy(output.key)):
            may_be_filtered = classed.beyond & ~with_any_filter.between(first, second).beyond
            classed = _leave_undecided(classed, may_be_filtered, Undecided.ANISOTROPY)
        if classed.beyond.any():
            return classed._replace(own_bounds=spread.find_own_bounds(output.key) * classed.beyond)
        return classed

    def of_output(self, output: Output) -> OutputBounds | None:
        tightest = self._list_setups()[-1]
        return self._get_spread(output, tightest)[output.key]

    def of_elements(self, output: Output, where: Mask) -> Classifier | None:
        window = find_window(self._scenario.workload, output, where)
        bounds = self._within(window).of_output(window.output) if window else None
        return BoundsInWindow(window, bounds) if window and bounds else self.of_output(output)

    def _list_setups(self) -> list[_Setup]:
        """Return the ways to measure the bounds, the tightest last. A value must meet the bounds of each."""
        trusted_first = tuple(dict.fromkeys((self._pool.trusted, self._device)))
        if self._tighter and likeness(self._device) == likeness(self._pool.trusted):
            return [_Setup(trusted_first, ONE_DEVICE)]
        between_devices = _Setup(trusted_first, self._find_precision())
        if self._tighter and self._samples_or_interpolates():
            return [between_devices, _Setup((self._device,), ONE_DEVICE)]
        return [between_devices]

    def _list_flows(self) -> list[Flow]:
        return [version.flow for version, _launch in self._scenario.workload.shaders(self._of_rewrite)]

    def _subgroups_may_differ(self) -> bool:
        """Tell whether the values to judge may come from subgroups of different sizes, in a shader that can tell."""
        sizes = {device.limits.subgroup_size for device in (self._device, *self._pool.devices, self._pool.trusted)}
        return not self._tighter and len(sizes) > 1 and any(map(_can_tell_subgroup_size, self._list_flows()))

    def _samples_or_interpolates(self) -> bool:
        """Tell whether any shader of the workload takes values from the rasteriser or from an image."""
        flows = self._list_flows()
        reads_images = any(access.through_image and access.reads for flow in flows for access in flow.graph.accesses)
        return reads_images or any(flow.interface.entry.stage == "fragment" for flow in flows)

    def _find_precision(self) -> PrecisionBits:
        """Return how many bits of precision sampling and rasterising are taken to have between devices."""
        bits = _find_fewest_bits([self._device, *self._pool.devices, self._pool.trusted])
        builder = self._scenario.workload.builder
        if builder and not builder.pins.vertex:  # generated vertices lie on the grid, so no device snaps them
            return replace(bits, pixel=USUAL_BITS.pixel)
        return replace(bits, pixel=min(bits.pixel, self._scenario.workload.subpixel_bits or bits.pixel))

    def _list_outputs_measured_with(self, output: Output) -> list[TypedOutput]:
        """Return all that the Job reads back. An output that is another view of those bytes is measured alone."""
        usual = [each.key for each in self._scenario.workload.outputs_read]
        return usual if output.key in usual else [output.key]

    def _find_key(self, output: Output, setup: _Setup) -> tuple[object, ...]:
        """Return the key under which the scenario keeps the Spread that has this output."""
        outputs = self._list_outputs_measured_with(output)
        pixels = self._window.key if self._window else None
        kind = self._of_rewrite, self._glance, self._only_fixed_function
        return *kind, pixels, likeness(setup.devices[0]), setup.bits, *outputs

    def _get_spread(self, output: Output, setup: _Setup) -> "Spread":
        """Return the measurements, which the scenario keeps so that all devices and a second look share them."""
        spreads, key = self._scenario.measured.spreads, self._find_key(output, setup)
        if key not in spreads:
            spreads[key] = self._measure(self._list_outputs_measured_with(output), setup)
        spread = spreads[key]
        if isinstance(spread, GpuvalError):
            raise spread
        return spread

    def _measure(self, outputs: list[TypedOutput], setup: _Setup) -> "Spread | GpuvalError":
        """Start a Spread, or return the error if no device can run it."""
        try:
            return self._start(outputs, setup, [GLANCE] if self._glance else (*ROUNDS, LAST_ROUND))[0]
        except GpuvalError as error:
            return error

    def _start(self, outputs: list[TypedOutput], setup: _Setup, rounds: Sequence[range]) -> tuple["Spread", Run]:
        """Start a Spread on the first of the setup's devices that can run it. Return it with what runs Jobs there."""
        from gpuval.instrument.rounding.spread import Spread  # a run with no difference starts sooner without

        for device in setup.devices:
            try:
                shaders = self._scenario.workload.shaders(self._of_rewrite)
                copies = [(version.rounding_copy(launch), launch) for version, launch in shaders]
                (first_copy, launch), *others = copies
                run: InstrumentedRuns = self._pool.tracing(device)
                self._scenario.measured.runs.append(run)
                window = self._window
                launch, read = (window.launch(launch), window.reading(run)) if window else (launch, run)
                inputs, only_fixed = self._scenario.inputs, self._only_fixed_function
                return Spread(first_copy, read, inputs, outputs, launch, setup.bits, others, rounds, only_fixed), run
            except GpuvalError as error:
                failure = error
        raise failure


def _identify(values: Array) -> object:
    """Return a key for an output's values. They are mostly a view of bytes, which remember their hash."""
    return values.base if isinstance(values.base, bytes) else values.tobytes()


def _can_tell_subgroup_size(flow: Flow) -> bool:
    """Tell whether a shader has a subgroup operation or built-in. Those on quads work alike at every size."""
    has_operation = any(OP_CLASSES[each] in ("Group", "Non-Uniform") for each in flow.opcodes - _QUAD_OPCODES)
    return has_operation or not _SUBGROUP_BUILT_INS.isdisjoint(flow.interface.builtins)


def _leave_undecided(classed: Classed, elements: Mask, reason: Undecided) -> Classed:
    """Take back the accusation of these elements. Whoever accepts them must raise a doubt."""
    leeway = np.where(elements, np.uint8(Leeway.ROUNDING), classed.leeway)
    undecided = np.where(elements, np.uint8(reason), np.uint8(0) if classed.undecided is None else classed.undecided)
    return classed._replace(leeway=leeway, wide=classed.wide | elements, undecided=undecided)


def _take_worse(looser: Classed, tighter: Classed) -> Classed:
    """Combine the classes that two bounds gave. An element must meet both, so its bound is wide only if both are."""

    def take_greater(one: Array | None, other: Array | None) -> Array | None:
        if one is None or other is None:
            return other if one is None else one
        return np.asarray(np.maximum(one, other))

    return Classed(
        leeway=np.maximum(looser.leeway, tighter.leeway),
        wide=looser.wide & tighter.wide,
        own_bounds=take_greater(looser.own_bounds, tighter.own_bounds),
        undecided=take_greater(looser.undecided, tighter.undecided),
    )
