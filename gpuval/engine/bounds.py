"""What Vulkan allows for each output element of a scenario. It is worked out only once two values differ."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, Mask
from gpuval.devices.pool import DevicePool, likeness
from gpuval.engine.differences import Difference, Output, differing
from gpuval.engine.scenario import Scenario
from gpuval.instrument.rounding.bounds import Classed, Leeway, OutputBounds, TypedOutput
from gpuval.instrument.rounding.precision import ONE_DEVICE, USUAL_BITS, PrecisionBits
from gpuval.runtime.devices import Device

if TYPE_CHECKING:
    from gpuval.instrument.rounding.spread import Spread


class Bounds:
    """Classes no difference, and so accepts none. For a quick look."""

    def __init__(self) -> None:
        self.failures: list[str] = []  # why differences could not be classed
        self.accepted: dict[TypedOutput, Classed] = {}  # the elements that were let pass

    @property
    def between_modules(self) -> "Bounds":
        """For two modules on one device, which samples and rasterises alike for both."""
        return self

    def classed(self, output: Output, first: Array, second: Array, where: Mask) -> Classed | None:
        """Of the chosen elements, which are unequal. All others are EQUAL."""
        return None

    def of_output(self, output: Output) -> OutputBounds | None:
        return None

    def differing(self, output: Output, first: Array, second: Array, ignored: Mask) -> Mask:
        """The elements that miss the output's tolerance, with what Vulkan allows if that is part of it."""
        where = differing(output, first, second, ignored)
        if not (output.tolerance.vulkan and where.any() and (classed := self.classed(output, first, second, where))):
            return where
        accepted, key = where & ~classed.beyond, (output.label, output.field)
        own = Classed(classed.leeway * accepted, classed.wide)
        self.accepted[key] = Classed(*map(np.maximum, self.accepted.get(key, own), own))
        return differing(output, first, second, ignored | accepted)

    def unaccepted(self, found: Iterable[Difference]) -> list[Difference]:
        """Of differences between the two modules."""
        rest = (
            each.within(self.between_modules.differing(each.output, each.original, each.rewrite, ~each.where))
            if each.output.tolerance.vulkan
            else each
            for each in found
        )
        return list(filter(None, rest))

    def with_classes(self, found: Iterable[Difference]) -> list[Difference]:
        """The rewrite's values are held to the expected ones if there are any, and else to the original's."""
        bounds = [(each, self.between_modules if each.expected is None else self) for each in found]
        every = [(each, own.classed(each.output, each.wanted, each.rewrite, each.where)) for each, own in bounds]
        return [replace(each, leeway=classed.leeway) if classed else each for each, classed in every]


def _fewest_bits(devices: Iterable[Device]) -> PrecisionBits:
    """Values may also come from a golden, whose device is taken to have the usual ones."""
    usual = USUAL_BITS.texel, USUAL_BITS.mipmap, USUAL_BITS.pixel
    texel, mipmap, pixel = map(min, zip(usual, *(device.fraction_bits for device in devices), strict=True))
    return PrecisionBits(texel, mipmap, pixel)


class MeasuredBounds(Bounds):
    """The spread of one version of the modules under random rounding.

    A device with a fault would put that fault into its own bounds, so they are measured on the pool's trusted one.
    """

    def __init__(self, pool: DevicePool, device: Device, scenario: Scenario, of_rewrite: bool = False) -> None:
        """`device` stands in where the trusted one cannot run the shader."""
        super().__init__()
        self._pool, self._devices, self._scenario = pool, dict.fromkeys((pool.trusted, device)), scenario
        self._of_rewrite = of_rewrite and scenario.workload.rewrites != scenario.workload.originals
        self._device, self._bits = device, _fewest_bits([device, *pool.devices, pool.trusted])
        if (builder := scenario.workload.builder) and not builder.pins.vertex:  # its vertices need no snapping
            self._bits = replace(self._bits, pixel=USUAL_BITS.pixel)

    @property
    def between_modules(self) -> Bounds:
        if likeness(self._device) != likeness(self._pool.trusted):
            return self
        tighter = copy.copy(self)
        tighter._bits = ONE_DEVICE
        return tighter

    def classed(self, output: Output, first: Array, second: Array, where: Mask) -> Classed | None:
        second = np.where(where, second, first)
        try:
            spread = self._spread(output)
            classed = spread[output.label, output.field].between(first, second)
            while classed.beyond.any() and spread.widen():
                classed = spread[output.label, output.field].between(first, second)
        except GpuvalError as error:
            self.failures.append(str(error))
            return None
        # What is unequal to the caller alone is two NaNs with other bits.
        leeway = np.where(where & (classed.leeway == Leeway.EQUAL), np.uint8(Leeway.LIBERTY), classed.leeway)
        return Classed(leeway, classed.wide & where)

    def of_output(self, output: Output) -> OutputBounds | None:
        return self._spread(output)[output.label, output.field]

    def _spread(self, output: Output) -> "Spread":
        """Kept with the scenario, so that all devices and a second look share it."""
        kept, wanted = self._scenario.spreads, (output.label, output.field)
        outputs = [(each.label, each.field) for each in self._scenario.workload.outputs_read]
        key = self._of_rewrite, None if wanted in outputs else wanted, self._bits
        if key not in kept:
            kept[key] = self._measured([wanted] if key[1] else outputs)
        if isinstance(spread := kept[key], GpuvalError):
            raise spread
        return spread

    def _measured(self, outputs: list[TypedOutput]) -> "Spread | GpuvalError":
        from gpuval.instrument.rounding.spread import Spread  # a run with no difference starts sooner without

        for device in self._devices:
            try:
                shaders = self._scenario.workload.shaders(self._of_rewrite)
                (moved, launch), *others = ((version.rounding_copy(launch), launch) for version, launch in shaders)
                run = self._pool.tracing(device)
                return Spread(moved, run, self._scenario.inputs, outputs, launch, self._bits, others)
            except GpuvalError as error:
                failure = error
        return failure
