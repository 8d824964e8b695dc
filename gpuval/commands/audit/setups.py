"""Defines the dispatch or draw that an audit's trials run on. The harness makes one, or a frame has one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from gpuval.compare.arrays import EXACT, Array
from gpuval.engine.differences import Data, Output, outputs_of
from gpuval.harness.inputs.plausible import PlausibleInputs, words_of
from gpuval.harness.inputs.seeded import list_seeded_fields
from gpuval.harness.inputs.values import InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.seeds import Seed
from gpuval.harness.shapes.kernel import ShapedInputs
from gpuval.harness.shapes.roles import Roles
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.risks.runs import RiskRunner
from gpuval.runtime.job import Job
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.places import Place

MAX_SHOWN = 6  # inputs of one hazard
_ONE_LEVEL = re.compile("shadows?|depth|ssao|position|lut")  # names of images that have no mip levels


@dataclass(frozen=True, eq=False)
class TrialSetup(ABC):
    """One dispatch or draw, with the instrumented copy that runs in it."""

    is_captured: ClassVar[bool] = False  # its inputs are an application's, so whatever they show does happen

    runner: RiskRunner

    @property
    def flow(self) -> Flow:
        return self.runner.tracer.flow

    @property
    def launch(self) -> Launch:
        return self.runner.tracer.launch

    @property
    def is_shaped(self) -> bool:
        """Whether a kernel's extents and strides fit each other, as a shape's or a seed's do."""
        return False

    @property
    def is_seeded(self) -> bool:
        """Whether its plausible inputs take their values from a frame."""
        return False

    @property
    def is_repeatable(self) -> bool:
        """Whether two runs on the same input are sure to give the same outputs."""
        return False

    @property
    @abstractmethod
    def outputs(self) -> Sequence[Output]: ...

    @abstractmethod
    def list_generated(self, ids: Iterable[int]) -> list[InputField]:
        """Return the inputs behind these values that gpuval made up, the nearest first."""

    @abstractmethod
    def make_job(self, binary: bytes, inputs: Inputs) -> Job:
        """Return the Job that runs a module which is not instrumented in the shader's place."""

    @abstractmethod
    def untouched(self, inputs: Inputs) -> Data:
        """Return what the outputs hold before the shader runs."""

    @abstractmethod
    def find_places(self, output: Output) -> tuple[set[Place], bool]:
        """Return the bindings that an output is written through, which for a target are none.

        The flag tells whether a write to any member may reach it, as where a buffer has several views.
        """

    @abstractmethod
    def describe_values(self, inputs: Inputs, sources: Sequence[Source], x: int, y: int) -> dict[str, str]:
        """Return, by name, the values that the first of these inputs have at one pixel or vertex."""

    @abstractmethod
    def ignores_derivatives(self, lookup: Instruction) -> bool:
        """Tell whether a look-up in a texture gives the same at any level of detail."""

    def read_numbers(self, output: Output, data: Data) -> Array:
        """Return an output's values as floats if they stand for such, and else as they are stored."""
        return output.of(data)


@dataclass(frozen=True, eq=False)
class GeneratedSetup(TrialSetup):
    """A dispatch or draw of the harness, with the makers of its inputs."""

    values: InputGenerator
    shape: ShapedInputs | None = None
    seeds: Sequence[Seed] = ()  # they take turns in its plausible inputs

    @property
    def builder(self) -> JobBuilder:
        return self.values.builder

    @property
    def flow(self) -> Flow:
        return self.builder.flow

    @property
    def is_shaped(self) -> bool:
        return self.shape is not None or self.is_seeded

    @property
    def is_seeded(self) -> bool:
        return bool(self.seeds)

    @cached_property
    def outputs(self) -> list[Output]:
        return outputs_of(self.builder, EXACT, {})

    @cached_property
    def held(self) -> frozenset[InputField]:
        """The inputs that the kernel's shape has set, which nothing else may change."""
        if not self.shape:
            return frozenset()
        return self.shape.held(self.values) | {*Roles(self.builder.flow, self.builder.free).index_data}

    @cached_property
    def seeded(self) -> frozenset[InputField]:
        """The inputs that have an application's values in each plausible input."""
        by_seed = [list_seeded_fields(seed, self.values) for seed in self.seeds]
        return frozenset.intersection(*by_seed) if by_seed else frozenset()

    @cached_property
    def plausible(self) -> PlausibleInputs:
        return PlausibleInputs(self.values, self.held)

    def make(self, style: Style) -> Inputs:
        """Generate inputs in a style, which fit the kernel's shape if there is one."""
        return self.shape.make(self.values, style) if self.shape else self.values.make(style)

    def list_generated(self, ids: Iterable[int]) -> list[InputField]:
        return self.values.feeding(self.flow, ids)

    def make_job(self, binary: bytes, inputs: Inputs) -> Job:
        return self.builder.job(binary, inputs)

    def untouched(self, inputs: Inputs) -> Data:
        return inputs

    def find_places(self, output: Output) -> tuple[set[Place], bool]:
        block = next(each for each in self.builder.outputs if each.name == output.label)
        return set() if block.role == "target" else {block.place}, bool(block.views)

    def describe_values(self, inputs: Inputs, sources: Sequence[Source], x: int, y: int) -> dict[str, str]:
        fields = [*self.builder.free, *(field for field, _ in self.builder.pinned)]
        feeding = [
            each
            for place, members in sources
            for each in fields
            if each.block.place == place and each.field.members[: len(members)] == members
        ]
        shown = list(dict.fromkeys(feeding))[:MAX_SHOWN]
        return {each.field.name: self._describe_input(each, each.get(inputs), x, y) for each in shown}

    def _describe_input(self, input: InputField, values: Array, x: int, y: int) -> str:
        """Return an input's value at one pixel or vertex, or all of it if it is the same for each."""
        zoom = self.builder.options.variation.zoom
        if input.block.role == "varying" and zoom:  # it is interpolated across a triangle of several pixels
            return f"about {format_values(values[y // zoom, x // zoom])}"
        if input.block.role == "varying":
            return format_values(values[y, x])
        if input.block.role == "attribute" and self.flow.interface.entry.stage == "vertex":
            return format_values(values[x])
        return format_values(values)

    def ignores_derivatives(self, lookup: Instruction) -> bool:
        """Take a shadow map or a depth buffer to have no levels for a derivative to pick from."""
        flow = self.flow
        sampled = flow.places_of(lookup.operand_ids()[0])
        images = (each for each in flow.interface.resources if flow.places[each.variable] in sampled)
        named_so = any(_ONE_LEVEL.fullmatch(word) for image in images for word in words_of(image.name))
        return "Dref" in lookup.name or named_so


def format_values(values: Array) -> str:
    if values.size > 16 or values.ndim > 2:
        return f"values from {values.min():.4g} to {values.max():.4g}"
    if values.ndim:
        return f"({', '.join(map(format_values, values))})"
    return f"{values:.4g}" if values.dtype.kind == "f" else str(values)
