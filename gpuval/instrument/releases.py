"""Works out which writes a barrier releases, that is, makes visible to the invocations that wait for the writer.

To wait is not enough. A barrier releases only the storage classes in its semantics, and only within its memory scope:
GLSL's `barrier()` releases workgroup memory, and a buffer needs a `memoryBarrierBuffer()` between the write and that.
The matching acquire is not asked for, as GLSL's idiom has none.

A set of releases is an integer. It has a storage class's bit of Semantics where that is released to the workgroup, and
the same bit shifted by TO_SUBGROUP where it is released to the subgroup.
"""

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, Scope, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import MemoryAccess, barrier_of
from gpuval.spirv.memory_bits import BEYOND_WORKGROUP, BUFFERS_OR_IMAGES, Semantics

TO_SUBGROUP = 16
_STORAGE_CLASSES = BUFFERS_OR_IMAGES | Semantics.WorkgroupMemory


def find_storage_bit(flow: Flow, access: MemoryAccess) -> int:
    """Return the bit of Semantics for the storage class of an access to shared memory."""
    storage = flow.ctx.type_of(access.target).storage
    if storage == StorageClass.Workgroup:
        return Semantics.WorkgroupMemory
    return Semantics.ImageMemory if access.through_image or storage == StorageClass.Image else Semantics.UniformMemory


def to_all_scopes(storage_bits: int) -> int:
    """Return the releases of these storage classes to both the workgroup and the subgroup."""
    return storage_bits | storage_bits << TO_SUBGROUP


def find_releases(flow: Flow, instruction: Instruction) -> int:
    """Return what an instruction releases, which is nothing unless it is a barrier."""
    if not (barrier := barrier_of(instruction)):
        return 0
    scope, semantics = flow.layout.integer(barrier.memory_scope), flow.layout.integer(barrier.semantics)
    if semantics & Semantics.Acquire:  # it only acquires
        return 0
    storage_bits = semantics & _STORAGE_CLASSES
    if scope in (Scope.Workgroup, *BEYOND_WORKGROUP):
        return to_all_scopes(storage_bits)
    return storage_bits << TO_SUBGROUP if scope == Scope.Subgroup else 0


def is_released_at_every_wait(flow: Flow, storage_bits: int) -> bool:
    """Tell whether each control barrier, with the barriers just ahead of it, releases these storage classes."""
    if Op.ControlBarrier not in flow.opcodes:
        return True
    for block in flow.live_blocks:
        released = 0  # by the barriers since the last other instruction
        for instruction in block.body:
            if barrier := barrier_of(instruction):
                released |= find_releases(flow, instruction)
                if barrier.execution_scope:
                    waits_for_subgroup = flow.layout.integer(barrier.execution_scope) == Scope.Subgroup
                    needed = storage_bits << TO_SUBGROUP if waits_for_subgroup else storage_bits
                    if needed & ~released:
                        return False
            elif not is_debug(flow.ctx, instruction):
                released = 0
    return True
