"""Lets a few pixels of a large picture be measured, explained and bundled, without drawing all of it each time.

A *window* is those pixels, wherever they lie, with a way to draw little else. A generated draw leaves out the other
pixels' primitives, and a real one is cut to a few rectangles (`areas.py`). The framebuffer keeps its size, so each
pixel has the position and the inputs that it has in the whole draw. To run an instrumented copy in a window:

    copy.influence(window.drawing(run), inputs, window.launch(launch))  # whole pictures, right in the window's pixels
    copy.influence(window.reading(run), inputs, window.launch(launch))  # only `window.output`, which is cheaper

A generated draw has windows in a target of over 65,536 pixels. One holds at most 4,096 of the wrong pixels, evenly
spread and with the worst. The whole picture is drawn for a case's own vertex shader, and for a shader that reads
`gl_PrimitiveID` or `gl_Layer`. A real draw has windows of any size, unless a target has several samples, layers or
levels. No shader that writes resources or uses subgroups has any.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.areas import Areas
from gpuval.engine.differences import Difference, Output
from gpuval.engine.scenario import Workload
from gpuval.harness.job_builder import JobBuilder
from gpuval.instrument.definedness import Run
from gpuval.instrument.influence import JobData
from gpuval.instrument.launch import Launch
from gpuval.instrument.rounding.bounds import Classed, OutputBounds
from gpuval.runtime.job import Job, Outputs

_LARGE_PICTURE = 1 << 16  # pixels; a smaller one is drawn whole
_MOST_PIXELS = 4096  # in a window


class Window(NamedTuple):
    """Some pixels of one render target."""

    whole: Output
    rows: Array  # of each pixel
    columns: Array
    builder: JobBuilder | None = None  # for a generated draw: its Jobs draw these pixels, and few others
    areas: Areas | None = None  # for a real one

    @property
    def key(self) -> bytes:
        return self.rows.tobytes() + self.columns.tobytes()

    @property
    def output(self) -> Output:
        """The pixels as a picture of their own, which is one pixel wide."""
        field = self.whole.field
        shape = (len(self.rows), 1, *field.shape[2:])
        texel = prod(shape[1:]) * field.itemsize
        strides = (texel, texel, field.itemsize)[: len(shape)]
        return replace(self.whole, field=replace(field, offset=0, shape=shape, strides=strides))

    def keep(self, kept: Mask | slice) -> "Window":
        """Return a window of only some of these pixels, which is drawn in the same way."""
        areas = self.areas.keep(kept) if self.areas else None
        return self._replace(rows=self.rows[kept], columns=self.columns[kept], areas=areas)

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

    def launch(self, whole: Launch) -> Launch:
        """Return the launch to use in place of that of the whole draw. Run its Jobs by `drawing` or `reading`."""
        return self.builder or whole

    def drawing(self, run: Run) -> Run:
        """Return a Run whose Jobs give back whole pictures, of which only the window's pixels count."""
        return self._run_and_convert(run, self.areas.enlarge) if self.areas else run

    def reading(self, run: Run) -> Run:
        """Return a Run whose Jobs give back `output` in place of the whole picture."""
        return self._run_and_convert(run, lambda _, data: {self.whole.label: self._pick_read(data).tobytes()})

    def _run_and_convert(self, run: Run, convert: Callable[[Job, JobData], JobData]) -> Run:
        def run_in_window(jobs: list[Job]) -> list[Outputs] | str:
            results = run(list(map(self.areas.cut, jobs)) if self.areas else jobs)
            if isinstance(results, str):
                return results
            return [replace(each, data=convert(job, each.data)) for job, each in zip(jobs, results, strict=True)]

        return run_in_window

    def _pick_read(self, data: JobData) -> Array:
        """Return the window's pixels from what one of its Jobs read back."""
        if not self.areas:
            return self.pick(self.whole.of(data))
        field = self.whole.field
        texel_bytes = field.strides[1]
        texels = np.frombuffer(data[self.whole.label], f"V{texel_bytes}").take(self.areas.places)
        return np.ndarray((len(texels), *field.shape[2:]), field.dtype, texels, field.offset, field.strides[1:])


class BoundsInWindow(NamedTuple):
    """The bounds of a window, for a caller that has whole pictures."""

    window: Window
    bounds: OutputBounds

    def between(self, first: Array, second: Array) -> Classed:
        return self.window.put_back(self.bounds.between(self.window.pick(first), self.window.pick(second)))

    def of(self, values: Array) -> Classed:
        return self.window.put_back(self.bounds.of(self.window.pick(values)))


def _is_flat_picture(output: Output) -> bool:
    """Tell whether an output has rows of pixels. The alpha of a BGRA target is one, with no axis of channels."""
    field = output.field
    return field.grid == 2 and len(field.shape) == (3 if field.kind == "texel" else 2)


def _is_large_picture(output: Output) -> bool:
    return _is_flat_picture(output) and output.field.shape[0] * output.field.shape[1] > _LARGE_PICTURE


def list_pixels(elements: Mask) -> Array:
    """Return the pixels, counted row by row, that have any of these elements."""
    pixels = np.flatnonzero(elements) // prod(elements.shape[2:])
    return np.asarray(pixels[np.diff(pixels, prepend=-1) > 0])


def find_window(workload: Workload, output: Output, elements: Mask) -> Window | None:
    """Return the window that has these elements, or None if the whole Job must run or is as cheap."""
    builder = workload.builder
    if not (_is_large_picture(output) if builder else _is_flat_picture(output)):
        return None
    rows, columns = np.divmod(list_pixels(elements), output.field.shape[1])
    if not len(rows):
        return None
    if not builder:
        areas = workload.cut_to(rows, columns) if output.key in [each.key for each in workload.outputs_read] else None
        return Window(output, rows, columns, areas=areas) if areas else None
    is_target = any(block.role == "target" and block.name == output.label for block in builder.outputs)
    narrowed = builder.drawing_only(rows, columns) if is_target and len(rows) <= _MOST_PIXELS else None
    return Window(output, rows, columns, narrowed) if narrowed else None


def take_sample(found: Difference) -> Mask:
    """Return as many of the elements as a window holds, with the worst. If it holds all, that is `found.where`."""
    if not _is_large_picture(found.output):
        return found.where
    pixels = list_pixels(found.where)
    if len(pixels) <= _MOST_PIXELS:
        return found.where
    chosen = np.zeros(found.where.shape[:2], np.bool_)
    chosen.flat[pixels[np.linspace(0, len(pixels) - 1, _MOST_PIXELS - 1).astype(int)]] = True
    chosen[found.worst_position[:2]] = True
    return np.asarray(found.where & chosen.reshape(chosen.shape + (1,) * (found.where.ndim - 2)))
