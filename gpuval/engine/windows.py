"""Lets a few pixels of a large picture be measured, explained and bundled, without drawing all of it each time.

A *window* is those pixels, wherever they lie, with a draw of only their primitives. The framebuffer keeps its size, so
each of them has the position and the inputs that it has in the whole draw.

A window is used in a render target of over 65,536 pixels. It has at most 4,096 of the wrong pixels, evenly spread and
with the worst. The whole picture is drawn for a case's own vertex shader, and for a shader that writes resources, uses
subgroups, or reads `gl_PrimitiveID` or `gl_Layer`.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.differences import Difference, Output
from gpuval.engine.scenario import Workload
from gpuval.harness.job_builder import JobBuilder
from gpuval.instrument.definedness import Run
from gpuval.instrument.rounding.bounds import Classed, OutputBounds
from gpuval.runtime.job import Job, Outputs

_LARGE_PICTURE = 1 << 16  # pixels; a smaller one is drawn whole
_MOST_PIXELS = 4096  # in a window


class Window(NamedTuple):
    """Some pixels of one render target."""

    whole: Output
    rows: Array  # of each pixel
    columns: Array
    launch: JobBuilder  # whose Jobs draw these pixels, and few others

    @property
    def key(self) -> bytes:
        return self.rows.tobytes() + self.columns.tobytes()

    @property
    def output(self) -> Output:
        """The pixels as a picture of their own, which is one pixel wide."""
        field = self.whole.field
        channels = field.shape[-1]
        texel = channels * field.itemsize
        column = replace(field, offset=0, shape=(len(self.rows), 1, channels), strides=(texel, texel, field.itemsize))
        return replace(self.whole, field=column)

    def limit(self, found: Difference) -> Difference:
        """Return the elements that lie in the window's pixels. They may be those of another target of the draw."""
        inside = np.zeros_like(found.where)
        if inside.shape[:2] == self.whole.field.shape[:2]:
            inside[self.rows, self.columns] = True
        return found.within(inside)

    def pick(self, values: Array) -> Array:
        """Return the window's part of the whole picture, in the shape of `output`."""
        return np.asarray(values[self.rows, self.columns][:, None])

    def put_back(self, classed: Classed) -> Classed:
        """Return classes for the whole picture, in which all that is outside the window is equal."""

        def enlarge(values: Array) -> Array:
            whole = np.zeros(self.whole.field.shape, values.dtype)
            whole[self.rows, self.columns] = values[:, 0]
            return whole

        return Classed._make(None if values is None else enlarge(values) for values in classed)

    def reading(self, run: Run) -> Run:
        """Return a Run whose Jobs give back `output` in place of the whole picture."""

        def run_and_pick(jobs: list[Job]) -> list[Outputs] | str:
            results = run(jobs)
            if isinstance(results, str):
                return results
            return [
                replace(each, data={self.whole.label: self.pick(self.whole.of(each.data)).tobytes()})
                for each in results
            ]

        return run_and_pick


class BoundsInWindow(NamedTuple):
    """The bounds of a window, for a caller that has whole pictures."""

    window: Window
    bounds: OutputBounds

    def between(self, first: Array, second: Array) -> Classed:
        return self.window.put_back(self.bounds.between(self.window.pick(first), self.window.pick(second)))


def _is_large_picture(output: Output) -> bool:
    field = output.field
    is_flat_picture = field.kind == "texel" and field.grid == 2 and len(field.shape) == 3
    return is_flat_picture and field.shape[0] * field.shape[1] > _LARGE_PICTURE


def _list_pixels(elements: Mask) -> Array:
    """Return the pixels, counted row by row, that have any of these elements."""
    pixels = np.flatnonzero(elements) // elements.shape[-1]
    return np.asarray(pixels[np.diff(pixels, prepend=-1) > 0])


def find_window(workload: Workload, output: Output, elements: Mask) -> Window | None:
    """Return the window that has these elements, or None if the whole Job must run or is as cheap."""
    builder = workload.builder
    if not (builder and _is_large_picture(output)):
        return None
    is_target = any(block.role == "target" and block.name == output.label for block in builder.outputs)
    pixels = _list_pixels(elements)
    if not (is_target and 0 < len(pixels) <= _MOST_PIXELS):
        return None
    rows, columns = np.divmod(pixels, output.field.shape[1])
    launch = builder.drawing_only(rows, columns)
    return Window(output, rows, columns, launch) if launch else None


def take_sample(found: Difference) -> Mask:
    """Return as many of the elements as a window holds, with the worst. If it holds all, that is `found.where`."""
    if not _is_large_picture(found.output):
        return found.where
    pixels = _list_pixels(found.where)
    if len(pixels) <= _MOST_PIXELS:
        return found.where
    chosen = np.zeros(found.where.shape[:2], np.bool_)
    chosen.flat[pixels[np.linspace(0, len(pixels) - 1, _MOST_PIXELS - 1).astype(int)]] = True
    chosen[found.worst_position[:2]] = True
    return np.asarray(found.where & chosen[..., None])
