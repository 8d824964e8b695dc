"""Runs a compute shader."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Mask
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.pins import Pins
from gpuval.harness.stages.base import StageAdapter, StageSteps
from gpuval.harness.stages.extent import default_groups
from gpuval.instrument.launch import Inputs
from gpuval.runtime.job import Binding, Dispatch, Shader
from gpuval.spirv.analysis.flow import Flow


class ComputeStage(StageAdapter):
    """One dispatch."""

    def __init__(self, flow: Flow, pins: Pins, options: DispatchOptions) -> None:
        super().__init__(flow, pins, options)
        self.groups = (1, 1, 1) if options.lone else pins.groups or options.groups or default_groups(flow, options.wide)
        x, y, z = (n * size for n, size in zip(self.groups, flow.interface.local_size, strict=True))
        self.grid = x, y, z

    @property
    def image_extent(self) -> tuple[int, int]:
        return (self.grid[0], 4) if self.grid[1] == 1 else self.grid[:2]

    def connect(self, resources: Bindings, spare: Iterator[int]) -> None:
        self._push = resources.push

    def steps(self, shader: Shader, module: bytes, bindings: tuple[Binding, ...], inputs: Inputs) -> StageSteps:
        return StageSteps([Dispatch(shader, bindings, self.groups, self._push)], {shader.module: module}, {})

    def smaller(self, out_of_bounds: Mask) -> list[DispatchOptions]:
        sound = int(np.argmax(out_of_bounds)) // self.flow.interface.local_size[0]
        in_a_row = sound if self.grid[1:] == (1, 1) else 1
        return [replace(self.options, groups=(max(in_a_row, 1), 1, 1))]
