"""Names the values of SPIR-V that say how memory is accessed and ordered."""

from gpuval.spirv.enums import Scope


class Semantics:
    """The bits of SPIR-V's Memory Semantics, which barriers and atomics take."""

    Acquire = 0x2
    Release = 0x4
    AcquireRelease = 0x8
    SequentiallyConsistent = 0x10
    UniformMemory = 0x40  # buffers
    WorkgroupMemory = 0x100
    ImageMemory = 0x800
    MakeAvailable = 0x2000
    MakeVisible = 0x4000
    Volatile = 0x8000


class MemoryOperands:
    """The bits of SPIR-V's Memory Operands, which loads and stores take."""

    Volatile = 0x1
    MakePointerAvailable = 0x8
    MakePointerVisible = 0x10
    NonPrivatePointer = 0x20


BUFFERS_OR_IMAGES = Semantics.UniformMemory | Semantics.ImageMemory
BEYOND_WORKGROUP = (Scope.CrossDevice, Scope.Device, Scope.QueueFamily)
