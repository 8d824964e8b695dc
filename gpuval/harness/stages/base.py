"""Declares what the harness must do in its own way for each shader stage.

A JobBuilder makes one adapter, calls `connect` once the descriptors have their resources, and then `steps` for each
Job. The explorer calls `smaller` and `variations` to learn which other dispatches or draws to try.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuval.compare.arrays import Array, Mask
from gpuval.harness.options import DispatchOptions, Variation
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.harness.resources.pins import Pins
from gpuval.harness.stages.extent import FRAMEBUFFER, SMALL_FRAMEBUFFER, WIDE_FRAMEBUFFER
from gpuval.instrument.launch import Header, Inputs
from gpuval.runtime.job import Binding, Read, Resource, Shader, Step
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.ir.types import image_type_of

# The values of `Variation.sampling` to run. Between them, any two of eight samplers differ in their filter.
SAMPLINGS = (1, 2, 3)


class StageSteps(NamedTuple):
    """The steps that run a shader once, with their modules and the resources that are the stage's own."""

    steps: Sequence[Step]
    modules: dict[str, bytes]
    resources: Mapping[str, Resource]


class StageAdapter(ABC):
    """The part of a JobBuilder that knows the stage: its invocations, its inputs and outputs, and its steps."""

    groups = (1, 1, 1)  # workgroups along each axis; or vertices, instances and 1
    grid: tuple[int, int, int]  # invocations along each axis
    header = Header()  # how they are numbered

    def __init__(self, flow: Flow, pins: Pins, options: DispatchOptions) -> None:
        self.flow, self.pins, self.options, self.variation = flow, pins, options, options.variation
        self.flows = [flow]  # of all the user's shaders in the step
        self.size = self.framebuffer = _framebuffer_size(pins, options)

    @property
    def image_extent(self) -> tuple[int, int]:
        """The size of an image that the shader may address by its own position."""
        return FRAMEBUFFER

    @abstractmethod
    def connect(self, resources: Bindings, spare: Iterator[int]) -> None:
        """Add the stage's inputs and outputs to the resources. `spare` gives free binding numbers in set 0."""

    @abstractmethod
    def steps(self, shader: Shader, module: bytes, bindings: tuple[Binding, ...], inputs: Inputs) -> StageSteps:
        """Return what runs the module once on these inputs."""

    @abstractmethod
    def smaller(self, out_of_bounds: Mask) -> list[DispatchOptions]:
        """Return options with fewer invocations to try in turn, given those that ran off a fixed array."""

    def read(self, output: ResourceBlock) -> Read:
        """Return the step that reads an output back."""
        return Read(output.name, output.name)

    def elements_of(self, lanes: Mask, output: ResourceBlock) -> Mask | None:
        """Return which pixels or vertices of an output these invocations write, or None if they may write any."""
        return None

    def drawing_only(self, rows: Array, columns: Array) -> "StageAdapter | None":
        """Return an adapter that draws these pixels as this one does, and few others. Return None if there is none."""
        return None

    def choices(self) -> dict[str, str]:
        """Return what a witness must tell besides the inputs' values."""
        return {"drawn with": ", ".join(sorted(self.variation.states))} if self.variation.states else {}

    def variations(self, flows: Sequence[Flow]) -> list[Variation]:
        """Return the runs beyond the plain one that these versions of the entry point need."""
        if any(map(reads_textures, flows)):
            return [Variation(sampling=number) for number in SAMPLINGS]
        return []


def _framebuffer_size(pins: Pins, options: DispatchOptions) -> tuple[int, int]:
    """Return the width and height of a draw: one pixel, the user's size, or the one that the options ask for."""
    if options.lone:
        return 1, 1
    if pins.size:
        return pins.size
    if options.small:
        return SMALL_FRAMEBUFFER
    return WIDE_FRAMEBUFFER if options.wide else FRAMEBUFFER


def reads_textures(flow: Flow) -> bool:
    """Tell whether the shader has a sampled image or a multisampled input attachment."""
    for resource in flow.interface.resources:
        if resource.kind in ("sampled_image", "combined_image_sampler"):
            return True
        image = image_type_of(flow.ctx.types, resource.type)
        if resource.kind == "input_attachment" and image and image.multisampled:
            return True
    return False


def uses_builtin(flows: Sequence[Flow], *builtins: int) -> bool:
    """Tell whether any of these shaders uses any of these built-ins."""
    return any(builtin in flow.interface.builtins for flow in flows for builtin in builtins)
