"""What the instruments need to know of the dispatch or draw that runs them."""

import struct
from abc import ABC, abstractmethod
from typing import NamedTuple

from gpuval.runtime.job import Job
from gpuval.spirv.reflect.places import Place

Inputs = dict[str, bytes]  # the bytes of each resource, by name; never changed in place
CONTROL = "gpuval.control"  # the buffer that wrapped and instrumented modules take; it starts with a Header
FIRST_CONTROL = "gpuval.first-control"  # that buffer after the first run of a step that a Job repeats
RUNTIME_DESCRIPTORS = 8  # in a generated array of descriptors with no declared length
SAMPLES = 4  # of a generated multisampled image
HEADER_WORDS = 8  # that start the control buffer
# What a device needs for a shader of each stage to write a buffer or an image, as an instrumented copy does.
STORE_FEATURES = {
    "compute": (),
    "fragment": ("fragmentStoresAndAtomics",),
    "vertex": ("vertexPipelineStoresAndAtomics",),
}


class Header(NamedTuple):
    """How a draw numbers its invocations. It is read at run time, so that one compile serves draws of any size."""

    turn: int = 0  # the lane that runs, where invocations take turns
    first_column: int = 0  # a column is a pixel's x or a vertex, and a row is its y or an instance
    first_row: int = 0
    row_stride: int = 0
    sample_stride: int = 0
    view_stride: int = 0

    def packed(self) -> bytes:
        """Return the header as the first HEADER_WORDS words of a buffer."""
        return struct.pack(f"<{len(self)}I", *self).ljust(4 * HEADER_WORDS, b"\0")


class RuntimeArray(NamedTuple):
    """An array whose length its buffer decides, in one view of that buffer."""

    place: Place
    offset: int
    stride: int


class Launch(ABC):
    """One dispatch or draw of one entry point, and the Job around it."""

    groups: tuple[int, int, int]  # workgroups along each axis
    grid: tuple[int, int, int]  # invocations, pixels or vertices along each axis
    lanes: int  # all of those
    header: Header = Header()
    multiview: bool = False
    control_binding: int  # a free one in set 0
    total_bytes: int  # of all resources
    large: bool = False  # so large that only one run's outputs should be held at a time
    serial: bool = False  # invocations take turns
    repeats: bool = False  # a lane may run more than once, so its records must add up
    has_real_sizes: bool = False  # an application chose the sizes of its buffers and images
    # A copy's stores would put the depth test after it, and it would then record hidden fragments. This prevents that.
    tests_early: bool = False
    descriptors: int = RUNTIME_DESCRIPTORS
    samples: int = SAMPLES

    @abstractmethod
    def length_of(self, array: RuntimeArray) -> int:
        """Return how many elements a runtime array has in this launch."""

    @abstractmethod
    def job(self, module: bytes, inputs: Inputs, control: bytes | None = None) -> Job:
        """Return the Job that runs this module. An instrumented one takes `control`, and the Job reads that back."""
