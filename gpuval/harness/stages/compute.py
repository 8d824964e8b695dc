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

_ROWS_FOR_ONE_AXIS = 4  # of an image, where the dispatch is a single row


class ComputeStage(StageAdapter):
    """The adapter for a compute shader, which runs as one dispatch."""

    def __init__(self, flow: Flow, pins: Pins, options: DispatchOptions) -> None:
        super().__init__(flow, pins, options)
        if not options.lone:
            self.groups = pins.groups or options.groups or default_groups(flow, options.wide)
        x, y, z = (count * size for count, size in zip(self.groups, flow.interface.local_size, strict=True))
        self.grid = x, y, z

    @property
    def image_extent(self) -> tuple[int, int]:
        """The size of the dispatch, so that each invocation has a texel."""
        width, height, _ = self.grid
        if height == 1:
            return width, _ROWS_FOR_ONE_AXIS
        return width, height

    def connect(self, resources: Bindings, spare: Iterator[int]) -> None:
        self._push = resources.push

    def steps(self, shader: Shader, module: bytes, bindings: tuple[Binding, ...], inputs: Inputs) -> StageSteps:
        return StageSteps([Dispatch(shader, bindings, self.groups, self._push)], {shader.module: module}, {})

    def smaller(self, out_of_bounds: Mask) -> list[DispatchOptions]:
        """Return a dispatch that ends before the first workgroup that was out of bounds, if it is one row."""
        groups_in_bounds = int(np.argmax(out_of_bounds)) // self.flow.interface.local_size[0]
        is_one_row = self.grid[1:] == (1, 1)
        groups = max(groups_in_bounds, 1) if is_one_row else 1
        return [replace(self.options, groups=(groups, 1, 1))]
