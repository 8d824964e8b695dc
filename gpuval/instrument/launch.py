"""What the instruments need to know of the dispatch or draw that runs them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from gpuval.runtime.job import Job
from gpuval.spirv.reflect.places import Place

Inputs = dict[str, bytes]  # the bytes of each resource, by name; never changed in place
CONTROL = "gpuval.control"  # the buffer that wrapped and instrumented modules take; its first word is whose turn it is
FIRST_CONTROL = "gpuval.first-control"  # that buffer after the first run of a step that a Job repeats
RUNTIME_DESCRIPTORS = 8  # in a generated array of descriptors with no declared length
SAMPLES = 4  # of a generated multisampled image


class RuntimeArray(NamedTuple):
    """An array whose length its buffer decides, in one view of that buffer."""

    place: Place
    offset: int
    stride: int


class Launch(ABC):
    """One dispatch or draw of one entry point, and the Job around it."""

    compute: bool
    groups: tuple[int, int, int]
    grid: tuple[int, int, int]  # invocations or pixels along each axis
    lanes: int  # all invocations or pixels
    control_binding: int  # a free one in set 0
    total_bytes: int
    large: bool = False  # so large that only one run's outputs should be held at a time
    serial: bool = False  # invocations take turns
    repeats: bool = False  # a lane may run more than once, so its records must add up
    descriptors: int = RUNTIME_DESCRIPTORS
    samples: int = SAMPLES

    @abstractmethod
    def length_of(self, array: RuntimeArray) -> int: ...

    @abstractmethod
    def job(self, module: bytes, inputs: Inputs, control: bytes | None = None) -> Job:
        """The Job with this module in the step. An instrumented one takes `control`, and the Job reads that back."""
