"""All the Vulkan objects for one shape of Job. Running another Job of that shape only writes, submits and reads."""

from gpuval.runtime.checks import footprint
from gpuval.runtime.errors import DeviceLostError
from gpuval.runtime.job import Buffer, Dispatch, Draw, Job, Read, Write
from gpuval.runtime.vulkan.api import Call
from gpuval.runtime.vulkan.commands import END_BUFFER, END_MARK, CommandRecorder, Push, read_places, transfer_buffers
from gpuval.runtime.vulkan.descriptors import Descriptors
from gpuval.runtime.vulkan.device import LogicalDevice, Owner
from gpuval.runtime.vulkan.pipelines import Pipeline
from gpuval.runtime.vulkan.resources import Resources, StencilOf
from gpuval.runtime.vulkan.timestamps import TimestampQueries
from gpuval.runtime.vulkan.usage import Usage
from gpuval.runtime.wire import JobShape

_FOR_EVER = (1 << 64) - 1  # the parent holds the time limit, since only ending the process stops a driver


class PreparedJob:
    """The Vulkan objects and commands for one JobShape, ready to run with any Job's data of that shape."""

    def __init__(
        self, device: LogicalDevice, shape: JobShape, usage: Usage, pipelines: dict[Dispatch | Draw, Pipeline]
    ) -> None:
        self.owner = owner = Owner(device)
        self.pipelines = pipelines
        self.footprint = footprint(shape)  # in bytes
        self._api = api = device.api
        self._timestamps = timestamps = TimestampQueries(owner, shape.job)
        pool = owner.create("CommandPool", {"queueFamilyIndex": device.family})
        fence = owner.create("Fence", {})
        descriptors = Descriptors(owner, pipelines)
        resources = Resources(owner, shape, usage, transfer_buffers(shape))
        resources.allocate()
        allocated = api.get(
            "AllocateCommandBuffers", device.handle, {"commandPool": pool.value, "commandBufferCount": 1}
        )
        descriptors.allocate(resources)
        descriptors.write(resources)
        self._command_buffer = allocated.value
        self._commands: list[Call | Push] = [
            api.prepare("ResetCommandPool", device.handle, pool.value, 0),
            api.prepare("BeginCommandBuffer", allocated.value, {}),
            *CommandRecorder(api, allocated.value, resources, descriptors, pipelines, timestamps).commands(),
            api.prepare("EndCommandBuffer", allocated.value),
        ]
        self._submission = self._lay_out_submission(device, resources, fence.value)
        self._end_address = resources.host_address(END_BUFFER)
        self._empty_submission = api.prepare("QueueSubmit", device.queue, 0, 0, 0)
        self._recorded: dict[str, bytes] | None = None  # the push constants that the command buffer holds
        self._pushed = {step.push for step in pipelines if step.push in shape.sizes}
        self._inputs = [(name, resources.host_address(name)) for name in shape.sizes]
        self._outputs = [
            (read, resources.host_address(place), resources.sizes[place]) for read, place in read_places(shape).items()
        ]
        self._addresses = {
            name: [(offset, resources.addresses[target].data) for offset, target in buffer.addresses]
            for name, buffer in shape.job.resources.items()
            if isinstance(buffer, Buffer) and buffer.addresses
        }
        for key in resources.buffers:
            if isinstance(key, Write):
                api.port.write(resources.host_address(key), key.data)
            elif isinstance(key, StencilOf):
                api.port.write(resources.host_address(key), resources.image(key.image).stencil)
        self._padded_depths = list_padded_depths(shape.job)

    def run(self, blobs: list[bytes]) -> dict[str, bytes]:
        """Run the Job with these bytes in its resources, and return its outputs.

        A wait may succeed on a lost device, whose memory is then undefined. So the outputs count only if the Job's last
        command has left its mark, and the queue still takes a submission after they were read.
        """
        port = self._api.port
        pushed, hidden = self._write(blobs)
        blobs.clear()
        port.write(self._end_address, bytes(len(END_MARK)))
        if pushed != self._recorded:
            self._record(pushed)
        for call in self._submission:
            self._api.make(call)
        answers = [(read, port.read(address, size)) for read, address, size in self._outputs]
        end_mark = port.read(self._end_address, len(END_MARK))
        self._api.make(self._empty_submission)
        port.sync()
        if end_mark.data != END_MARK:
            raise DeviceLostError(
                "the device was lost, as after a reset or its watchdog (the commands did not run to their end)"
            )
        times = self._timestamps.read()
        outputs = {read.label: _patched(answer.data, hidden.get(read.resource)) for read, answer in answers}
        return outputs | {label: _without_padding(outputs[label]) for label in self._padded_depths} | times

    def _write(self, blobs: list[bytes]) -> tuple[dict[str, bytes], dict[str, list[tuple[int, bytes]]]]:
        """Returns the push constants, and the bytes that device addresses have taken the place of."""
        pushed, hidden = {}, {}
        for (name, address), data in zip(self._inputs, blobs, strict=True):
            if patches := self._addresses.get(name):
                hidden[name] = [(offset, data[offset : offset + 8]) for offset, _ in patches]
                data = _patched(data, patches)
            if name in self._pushed:
                pushed[name] = data
            self._api.port.write(address, data)
        return pushed, hidden

    def _record(self, pushed: dict[str, bytes]) -> None:
        for command in self._commands:
            if isinstance(command, Push):
                pipeline = command.pipeline
                data = pushed.get(command.buffer or "", b"").ljust(pipeline.push_bytes, b"\0")
                arguments = (self._command_buffer, pipeline.layout, pipeline.stages, 0, len(data), data)
                self._api.call("CmdPushConstants", *arguments)
            else:
                self._api.make(command)
        self._recorded = pushed

    def _lay_out_submission(self, device: LogicalDevice, resources: Resources, fence: int) -> list[Call]:
        prepare, ranges = self._api.prepare, resources.incoherent
        submit = {"commandBufferCount": 1, "pCommandBuffers": [self._command_buffer]}
        calls = [
            prepare("QueueSubmit", device.queue, 1, submit, fence),
            prepare("WaitForFences", device.handle, 1, [fence], True, _FOR_EVER),
            prepare("ResetFences", device.handle, 1, [fence]),
        ]
        if ranges:
            calls.insert(0, prepare("FlushMappedMemoryRanges", device.handle, len(ranges), ranges))
            calls.append(prepare("InvalidateMappedMemoryRanges", device.handle, len(ranges), ranges))
        return calls


def list_padded_depths(job: Job) -> list[str]:
    """Return the label of each Read of depths that have 24 bits in 32."""
    reads = (step for step in job.steps if isinstance(step, Read) and not step.stencil)
    return [read.label for read in reads if "D24" in getattr(job.resources[read.resource], "format", "")]


def _without_padding(depths: bytes) -> bytes:
    """Clear the high byte of each 24-bit depth, which Vulkan leaves undefined."""
    cleared = bytearray(depths)
    cleared[3::4] = bytes(len(depths) // 4)
    return bytes(cleared)


def _patched(data: bytes, patches: list[tuple[int, bytes]] | None) -> bytes:
    if not patches:
        return data
    changed = bytearray(data)
    for offset, part in patches:
        changed[offset : offset + len(part)] = part
    return bytes(changed)
