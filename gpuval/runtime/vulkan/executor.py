"""Runs Jobs on one physical device."""

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.runtime.errors import CompileError, CrashError, DeviceLostError
from gpuval.runtime.job import Dispatch, Draw, Image
from gpuval.runtime.vulkan.device import LogicalDevice
from gpuval.runtime.vulkan.multisample import with_sample_copies
from gpuval.runtime.vulkan.needs import extensions_for
from gpuval.runtime.vulkan.physical import Physical
from gpuval.runtime.vulkan.pipelines import Pipelines, recipe_for
from gpuval.runtime.vulkan.plan import PreparedJob
from gpuval.runtime.vulkan.port import CallError
from gpuval.runtime.vulkan.usage import Usage
from gpuval.runtime.wire import JobShape

_MOST_BYTES_OF_A_PLAN = 16 << 20  # a larger Job gives its memory back as soon as it is done
_MOST_BYTES_OF_ALL_PLANS = 64 << 20
_MOST_BYTES_WITH_AREAS = 256 << 20  # such a Job is run many times in a row, so it is kept until another comes
_COMPILING_CALLS = ("vkCreateShaderModule", "vkCreateComputePipelines", "vkCreateGraphicsPipelines")


class Executor:
    """The Vulkan back end. It runs Jobs on one physical device, and keeps their objects for reuse."""

    def __init__(self, physical: Physical, device_class: type[LogicalDevice] = LogicalDevice) -> None:
        self._device_class = device_class
        self._physical = physical
        self._plans: dict[int, tuple[JobShape, PreparedJob]] = {}  # by slot, the least recently used first
        self._open(set())

    def run(self, slot: int, shape: JobShape, blobs: list[bytes]) -> dict[str, bytes]:
        held, plan = self._plans.get(slot, (None, None))
        if plan and held is shape:
            self._plans[slot] = self._plans.pop(slot)
            return plan.run(blobs)
        self._drop(slot)
        self._keep_within(_MOST_BYTES_OF_ALL_PLANS)
        plan = self._plan(with_sample_copies(shape))
        self._plans[slot] = shape, plan
        outputs = plan.run(blobs)
        has_areas = any(isinstance(each, Image) and each.areas for each in shape.job.resources.values())
        if plan.footprint > (_MOST_BYTES_WITH_AREAS if has_areas else _MOST_BYTES_OF_A_PLAN):
            self._drop(slot)
        self._keep_within(max(_MOST_BYTES_OF_ALL_PLANS, plan.footprint if slot in self._plans else 0))
        self._pipelines.trim(used for _, kept in self._plans.values() for used in kept.pipelines.values())
        return outputs

    def close(self) -> None:
        for slot in list(self._plans):
            self._drop(slot)
        self._pipelines.trim((), keep=0)
        self._device.close()

    def _open(self, extensions: set[str]) -> None:
        self._device = self._device_class(self._physical, extensions)
        self._pipelines = Pipelines(self._device)

    def _keep_within(self, most_bytes: int) -> None:
        while sum(kept.footprint for _, kept in self._plans.values()) > most_bytes:
            self._drop(next(iter(self._plans)))

    def _drop(self, slot: int) -> None:
        if slot in self._plans:
            self._plans.pop(slot)[1].owner.destroy()

    def _plan(self, shape: JobShape) -> PreparedJob:
        extensions = extensions_for(self._physical, shape)
        usage = Usage(shape.job)
        usage.check(self._physical)
        steps = [step for step in dict.fromkeys(shape.job.steps) if isinstance(step, Dispatch | Draw)]
        if not self._device.draws and any(isinstance(step, Draw) for step in steps):
            raise UnsupportedError("the device has no graphics queue")
        # An extension can change how a driver compiles, so one is enabled only once a Job needs it.
        if not extensions <= self._device.extensions:
            self.close()
            self._open(self._device.extensions | extensions)
        pipelines = {step: self._pipelines.get(recipe_for(shape, step)) for step in steps}
        return PreparedJob(self._device, shape, usage, pipelines)


def blame(error: CallError) -> GpuvalError:
    if error.result == "VK_ERROR_DEVICE_LOST":
        return DeviceLostError(f"the device was lost, as after a reset or its watchdog ({error})")
    if error.function in _COMPILING_CALLS:
        return CompileError(f"the driver will not compile it: {error}")
    if error.result.startswith("VK_ERROR_OUT_OF"):
        return UnsupportedError(f"the device lacks the memory for this run ({error})")
    return CrashError(f"the driver failed: {error}")
