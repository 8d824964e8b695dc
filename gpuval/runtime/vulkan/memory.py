"""Gives buffers and images their memory, in as few allocations as the device allows."""

import struct
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpuval.runtime.vulkan.binding import constant
from gpuval.runtime.vulkan.marshal import Fields, Next
from gpuval.runtime.vulkan.port import CallResult

if TYPE_CHECKING:
    from gpuval.runtime.vulkan.device import Owner

WHOLE_SIZE = (1 << 64) - 1
# By whether memory is mapped: the properties that are required of it, and those that are preferred.
_MEMORY = {
    True: (constant("MEMORY_PROPERTY_HOST_VISIBLE_BIT"), constant("MEMORY_PROPERTY_HOST_CACHED_BIT")),
    False: (0, constant("MEMORY_PROPERTY_DEVICE_LOCAL_BIT")),
}


class Unbound(NamedTuple):
    """A buffer or an image that has no memory yet."""

    kind: str  # "Buffer" or "Image"
    key: Hashable
    handle: int
    is_mapped: bool


class BoundMemory(NamedTuple):
    """How the host reaches the memory that was bound."""

    mapped: dict[Hashable, tuple[CallResult, int]]  # by key: the address of an allocation, and an offset in it
    incoherent: list[Fields]  # memory ranges to flush and invalidate


class _Allocation(NamedTuple):
    """What the objects that share one memory allocation have in common."""

    kind: str  # buffers and images never share one, so bufferImageGranularity does not matter
    is_mapped: bool
    memory_type: int


def bind_memory(owner: "Owner", objects: Sequence[Unbound], has_addresses: bool) -> BoundMemory:
    """Allocate, bind and map memory for these objects. With `has_addresses`, buffers can give their device address."""
    device, api = owner.device, owner.device.api
    offsets, sizes = _pack(owner, objects)
    memories = {heap: _allocate(owner, heap, size, has_addresses) for heap, size in sizes.items()}
    bound = BoundMemory({}, [])
    for heap, memory in memories.items():
        for each, offset in offsets[heap]:
            api.call(f"Bind{heap.kind}Memory", device.handle, each.handle, memory.value, offset)
        if heap.is_mapped:
            mapping = api.get("MapMemory", device.handle, memory.value, 0, WHOLE_SIZE, 0)
            bound.mapped.update({each.key: (mapping, offset) for each, offset in offsets[heap]})
            if not device.physical.is_coherent(heap.memory_type):
                bound.incoherent.append({"memory": memory.value, "size": WHOLE_SIZE})
    return bound


def _pack(
    owner: "Owner", objects: Sequence[Unbound]
) -> tuple[dict[_Allocation, list[tuple[Unbound, int]]], dict[_Allocation, int]]:
    """Return the objects of each allocation with their offsets, and the size of each allocation."""
    device = owner.device
    # Every question is sent before any answer is read, which spares a phone round trips.
    answers = [
        device.api.query(f"Get{each.kind}MemoryRequirements", "VkMemoryRequirements", device.handle, each.handle)
        for each in objects
    ]
    offsets: dict[_Allocation, list[tuple[Unbound, int]]] = {}
    sizes: dict[_Allocation, int] = {}
    chosen: dict[tuple[bool, int], int] = {}
    for each, out in zip(objects, answers, strict=True):
        size, alignment, allowed = struct.unpack_from("<QQI", out.answer.data)
        if (each.is_mapped, allowed) not in chosen:
            chosen[each.is_mapped, allowed] = device.physical.memory_type(allowed, *_MEMORY[each.is_mapped])
        heap = _Allocation(each.kind, each.is_mapped, chosen[each.is_mapped, allowed])
        offset = -(-sizes.get(heap, 0) // alignment) * alignment
        offsets.setdefault(heap, []).append((each, offset))
        sizes[heap] = offset + size
    return offsets, sizes


def _allocate(owner: "Owner", heap: _Allocation, size: int, has_addresses: bool) -> CallResult:
    info: Fields = {"allocationSize": size, "memoryTypeIndex": heap.memory_type}
    if heap.kind == "Buffer" and has_addresses:
        info["pNext"] = Next("VkMemoryAllocateFlagsInfo", {"flags": "MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT"})
    return owner.adopt("FreeMemory", "AllocateMemory", info, 0)
