"""What the harness must do in its own way for each shader stage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuval.compare.arrays import Mask
from gpuval.harness.options import DispatchOptions, Variation
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.harness.resources.pins import Pins
from gpuval.harness.stages.extent import FRAMEBUFFER, SMALL_FRAMEBUFFER, WIDE_FRAMEBUFFER
from gpuval.instrument.launch import Header, Inputs
from gpuval.runtime.job import Binding, Read, Resource, Shader, Step
from gpuval.spirv.analysis.flow import Flow

SAMPLINGS = (1, 2, 3)  # between them, any two of eight samplers differ in their filter


class StageSteps(NamedTuple):
    """The steps that run a shader once, with their modules and the resources that are the stage's own."""

    steps: Sequence[Step]
    modules: dict[str, bytes]
    resources: dict[str, Resource]


class StageAdapter(ABC):
    """For one entry point: its invocations, its stage inputs and outputs, and the steps that run it."""

    groups = (1, 1, 1)
    grid: tuple[int, int, int]  # invocations along each axis
    header = Header()  # how they are numbered

    def __init__(self, flow: Flow, pins: Pins, options: DispatchOptions) -> None:
        self.flow, self.pins, self.options, self.variation = flow, pins, options, options.variation
        self.flows = [flow]  # of all the user's shaders in the step
        usual = SMALL_FRAMEBUFFER if options.small else WIDE_FRAMEBUFFER if options.wide else FRAMEBUFFER
        self.size = self.framebuffer = (1, 1) if options.lone else pins.size or usual

    @property
    def image_extent(self) -> tuple[int, int]:
        """Of an image that the shader may address by its own position."""
        return FRAMEBUFFER

    @abstractmethod
    def connect(self, resources: Bindings, spare: Iterator[int]) -> None:
        """Adds the stage's inputs and outputs to the resources. `spare` gives free binding numbers in set 0."""

    @abstractmethod
    def steps(self, shader: Shader, module: bytes, bindings: tuple[Binding, ...], inputs: Inputs) -> StageSteps: ...

    @abstractmethod
    def smaller(self, out_of_bounds: Mask) -> list[DispatchOptions]:
        """Options to try in turn, given the lanes in which an index ran off an array of fixed length."""

    def read(self, output: ResourceBlock) -> Read:
        return Read(output.name, output.name)

    def elements_of(self, lanes: Mask, output: ResourceBlock) -> Mask | None:
        """The places in an output that these lanes write, along its leading axes. None where it may be any."""
        return None

    def choices(self) -> dict[str, str]:
        """What a witness must tell beside the inputs' values."""
        return {"drawn with": ", ".join(sorted(self.variation.states))} if self.variation.states else {}

    def variations(self, flows: Sequence[Flow]) -> list[Variation]:
        """The runs beyond the plain one that these versions of the entry point need."""
        return [Variation(sampling=number) for number in SAMPLINGS] * any(map(reads_textures, flows))


def reads_textures(flow: Flow) -> bool:
    def multisampled(type_id: int) -> bool:
        return bool(flow.ctx.types[type_id].args[4])

    kinds = ("sampled_image", "combined_image_sampler")
    return any(
        each.kind in kinds or (each.kind == "input_attachment" and multisampled(each.type))
        for each in flow.interface.resources
    )


def uses_builtin(flows: Sequence[Flow], *builtins: int) -> bool:
    return any(which in flow.interface.builtins for flow in flows for which in builtins)
