"""A logical device with its queue, and the ownership of what is made on it."""

from collections.abc import Sequence
from typing import Any

from gpuval.runtime.vulkan.marshal import Fields, Out
from gpuval.runtime.vulkan.memory import BoundMemory, Unbound, bind_memory
from gpuval.runtime.vulkan.physical import Physical
from gpuval.runtime.vulkan.port import CallError, CallResult

_KINDS = (
    "Buffer BufferView CommandPool DescriptorPool DescriptorSetLayout Fence Framebuffer Image ImageView PipelineLayout "
    "RenderPass Sampler ShaderModule"
)
_FUNCTIONS = (
    "AllocateCommandBuffers AllocateDescriptorSets AllocateMemory BeginCommandBuffer BindBufferMemory BindImageMemory "
    "CmdBeginRenderPass CmdBindDescriptorSets CmdBindPipeline CmdBindVertexBuffers CmdClearColorImage "
    "CmdClearDepthStencilImage CmdCopyBuffer CmdCopyBufferToImage CmdCopyImageToBuffer CmdDispatch CmdDraw "
    "CmdEndRenderPass CmdFillBuffer CmdPipelineBarrier CmdPushConstants CmdSetScissor CmdSetViewport "
    "CreateComputePipelines CreateGraphicsPipelines DestroyDevice DestroyPipeline EndCommandBuffer "
    "FlushMappedMemoryRanges FreeMemory GetBufferDeviceAddress GetBufferDeviceAddressKHR GetBufferMemoryRequirements "
    "GetDeviceQueue GetImageMemoryRequirements InvalidateMappedMemoryRanges MapMemory QueueSubmit ResetCommandPool "
    "ResetFences UpdateDescriptorSets WaitForFences "
    "CmdBindIndexBuffer CmdDispatchIndirect CmdDrawIndexed CmdDrawIndexedIndirect CmdDrawIndirect"
)
# A module may rely on these without saying so. From the version given, they are part of Vulkan itself.
IMPLIED_EXTENSIONS = {
    "VK_KHR_shader_subgroup_extended_types": 2,
    "VK_EXT_scalar_block_layout": 2,
    "VK_KHR_uniform_buffer_standard_layout": 2,
    "VK_EXT_image_robustness": 3,
    "VK_KHR_maintenance4": 3,
    "VK_KHR_zero_initialize_workgroup_memory": 3,
}


class LogicalDevice:
    """A VkDevice and its one queue."""

    def __init__(self, physical: Physical, extensions: set[str]) -> None:
        self.physical = physical
        self.api = api = physical.api
        self.extensions = extensions | {name for name, minor in IMPLIED_EXTENSIONS.items() if physical.minor < minor}
        self.family, self.draws = physical.queue_family()
        queue = {"queueFamilyIndex": self.family, "queueCount": 1, "pQueuePriorities": [1.0]}
        info = {"queueCreateInfoCount": 1, "pQueueCreateInfos": queue, **physical.device_info(self.extensions)}
        self.handle = api.get("CreateDevice", physical.handle, info, 0).value
        names = [verb + kind for kind in _KINDS.split() for verb in ("Create", "Destroy")] + _FUNCTIONS.split()
        api.load("GetDeviceProcAddr", self.handle, names)
        self.queue = api.get("GetDeviceQueue", self.handle, self.family, 0).value

    def bind_memory(self, owner: "Owner", objects: Sequence[Unbound], has_addresses: bool) -> BoundMemory:
        """Give memory to buffers and images, in the way that this device asks for."""
        return bind_memory(owner, objects, has_addresses)

    def close(self) -> None:
        self.api.call("DestroyDevice", self.handle, 0)


class Owner:
    """A group of Vulkan objects that are destroyed together."""

    def __init__(self, device: LogicalDevice) -> None:
        self.device = device
        self._made: list[tuple[str, CallResult]] = []

    def create(self, kind: str, info: Fields) -> CallResult:
        return self.adopt(f"Destroy{kind}", f"Create{kind}", info, 0)

    def adopt(self, destructor: str, function: str, *values: Any) -> CallResult:
        handle = self.device.api.get(function, self.device.handle, *values)
        self._made.append((destructor, handle))
        return handle

    def compile(self, destructor: str, function: str, *values: Any) -> int:
        """Make a shader module or a pipeline, wait for it, and return its handle.

        Some drivers, such as older Adrenos, refuse a shader with a code that means success and a null handle.
        """
        out = Out(bytes(8))
        result = self.device.api.call(function, self.device.handle, *values, out)
        code, handle = result.value & 0xFFFF_FFFF, out.answer.value
        if code or not handle:
            raise CallError(f"vk{function}", code, "" if handle else " and a null handle")
        self._made.append((destructor, out.answer))
        return handle

    def destroy(self) -> None:
        while self._made:
            destructor, handle = self._made.pop()
            self.device.api.call(destructor, self.device.handle, handle.value, 0)
