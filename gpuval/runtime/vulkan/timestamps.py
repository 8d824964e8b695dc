"""The timestamp queries of one shape of Job."""

import struct

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.job import Job, Timestamp
from gpuval.runtime.vulkan.device import Owner
from gpuval.runtime.vulkan.marshal import Out

_FUNCTIONS = ("CreateQueryPool", "DestroyQueryPool", "CmdResetQueryPool", "CmdWriteTimestamp", "GetQueryPoolResults")


class TimestampQueries:
    """A query for each Timestamp step. For a Job that has none, it makes no Vulkan call."""

    def __init__(self, owner: Owner, job: Job) -> None:
        stamps = (step for step in job.steps if isinstance(step, Timestamp))
        self.labels = {step.label: query for query, step in enumerate(stamps)}
        if not self.labels:
            return
        self._device = device = owner.device
        api, physical = device.api, device.physical
        families = api.enumerate("GetPhysicalDeviceQueueFamilyProperties", "VkQueueFamilyProperties", physical.handle)
        self._bits: int = families[device.family].timestampValidBits
        if not self._bits:
            raise UnsupportedError("the device's queue has no timestamps")
        api.load("GetDeviceProcAddr", device.handle, _FUNCTIONS)
        self.pool = owner.create("QueryPool", {"queryType": "QUERY_TYPE_TIMESTAMP", "queryCount": len(self.labels)})

    def read(self) -> dict[str, bytes]:
        """Once the Job has run. A clock with few bits may wrap around in between."""
        if not (count := len(self.labels)):
            return {}
        device, out, flags = self._device, Out(bytes(8 * count)), "QUERY_RESULT_64_BIT|QUERY_RESULT_WAIT_BIT"
        device.api.call("GetQueryPoolResults", device.handle, self.pool.value, 0, count, 8 * count, out, 8, flags)
        ticks, period = struct.unpack(f"<{count}Q", out.answer.data), device.physical.limits.timestampPeriod
        return {
            label: struct.pack("<d", (ticks[query] - ticks[0]) % (1 << self._bits) * period)
            for label, query in self.labels.items()
        }
