"""Defines a frame as it is stored: a folder that holds data only.

frame.json      the Manifest
blobs/HASH      buffers and images; see `base/blobs.py`
shaders/NAME    each module once, as a file that other tools can read, such as 3fa2c1d09b7e.frag.spv
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from gpuval.base.blobs import BlobIndex
from gpuval.runtime.job import Job

FRAME_VERSION = 1
MAX_STEPS = 100_000
MAX_STEP_BYTES = 2 << 30  # of all that one step reads and wrote, unpacked
SHADER_HASH_DIGITS = 12

# The start of the SHA-256 of a module, and its stage.
ShaderName = Annotated[str, Meta(pattern=f"^[0-9a-f]{{{SHADER_HASH_DIGITS}}}\\.(vert|frag|comp)\\.spv\\Z")]


class CapturingDevice(Struct, frozen=True, omit_defaults=True):
    """The device that wrote the outputs which a frame holds. That is the one on which the capture was replayed."""

    name: str
    driver: str = ""  # with its version
    subpixel_bits: int = 0  # 0 where the capture does not tell


class StepData(Struct, frozen=True):
    """What one step reads, and what the capturing device made of it.

    The Job has one dispatch or draw, and then a Read for each resource that this may write. Its resources hold what
    they held before the step. It knows its modules by their ShaderNames, and is stored without them.
    """

    job: Job
    captured: dict[str, bytes]  # by the label of each Read


class StoredStep(Struct, frozen=True, omit_defaults=True):
    """One draw or dispatch of a frame."""

    event: Annotated[int, Meta(ge=0)]  # RenderDoc's event ID
    call: str  # such as "vkCmdDrawIndexed(36, 1)"
    markers: tuple[str, ...] = ()  # the application's debug regions around it, the outermost first
    shaders: tuple[ShaderName, ...] = ()  # in the order of their stages
    missing: tuple[str, ...] = ()  # what the Job does not carry, such as "a geometry shader"; then it gets no verdict
    data: Any = None  # StepData, as `BlobWriter.take_bytes_from` gives it; None if something is missing


class Manifest(Struct, frozen=True, kw_only=True):
    """All that a frame says, but for its blobs and modules."""

    version: int
    capture: str  # the name of the capture's file
    renderdoc: str  # its version
    device: CapturingDevice
    made_on: CapturingDevice | None = None  # the device that made the capture, unless that is known to be `device`
    steps: Annotated[tuple[StoredStep, ...], Meta(max_length=MAX_STEPS)]  # in the order of their events
    blobs: BlobIndex
