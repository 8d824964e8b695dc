"""Classes the differences in a target of a real draw, with as few runs of the rounding copy as each pixel needs.

Between two devices nearly every pixel may be a level apart, and hardly any needs more than a few runs to explain that.
So after each round of runs the *window* (`windows.py`) is narrowed to the pixels that are still unexplained, and the
runs end when none is left. No pixel passes unless the runs explain that very pixel. Sampling only spares work where
the draw is wrong in any case: if a few tiles stay wrong through all rounds, the other pixels get only the first ones.
"""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.differences import Output
from gpuval.engine.layers import count_layers
from gpuval.engine.scenario import Workload
from gpuval.engine.windows import Window, list_pixels
from gpuval.instrument.definedness import Run
from gpuval.instrument.rounding.bounds import Classed, Leeway, OutputBounds
from gpuval.instrument.rounding.precision import FORMATS
from gpuval.instrument.rounding.texels import Texels

if TYPE_CHECKING:
    from gpuval.instrument.rounding.spread import Spread

_MOST_PIXELS = 1 << 19  # that are measured together, which bounds the memory
_MANY_PIXELS = 4096  # more than these get all rounds only once a sample of them has turned out right
_SAMPLED_TILES, _TILE = 8, 16
_QUICK_ROUNDS = 2  # have too few runs to tell outcomes apart, so they accept only what is plain
_ROUNDS_WHEN_WRONG = 3
_WORTH_NEW_AREAS = 0.6  # new areas need new objects on the device, so they must be at most this share of the old


class DrawMeasure(NamedTuple):
    """How to measure the bounds of one output of a real draw."""

    workload: Workload
    texels: Texels
    start: "Callable[[Window], tuple[Spread, Run]]"  # makes the first round. The Run is that of whole Jobs.
    # Has the last word on values that are still beyond their bounds after the last round.
    conclude: "Callable[[Spread, Output, Array, Array], Classed]"
    most_rounds: int


def classify_draw(measure: DrawMeasure, output: Output, first: Array, second: Array, where: Mask) -> Classed:
    """Say what it takes to explain each unequal element that `where` picks. This raises if measuring fails."""
    # The layers and samples of an image lie below each other, as the rows of one picture.
    field, extra_axes = output.field, output.field.grid - 2
    shape = (prod(field.shape[: extra_axes + 1]), *field.shape[extra_axes + 1 :])
    flat = replace(output, field=replace(field, shape=shape, strides=field.strides[extra_axes:], grid=2))
    search = _Search(measure, flat, first.reshape(shape), second.reshape(shape), where.reshape(shape))
    return Classed._make(None if each is None else each.reshape(field.shape) for each in search.classify())


class _Pixels(NamedTuple):
    """A window, with the two values of each of its elements. Those that are not asked about are equal."""

    window: Window
    first: Array
    second: Array

    def __bool__(self) -> bool:
        return bool(len(self.first))

    def keep(self, kept: Mask | slice) -> "_Pixels":
        return _Pixels(self.window.keep(kept), self.first[kept], self.second[kept])


class _Search:
    """The work on one output."""

    def __init__(self, measure: DrawMeasure, output: Output, first: Array, second: Array, where: Mask) -> None:
        self._measure, self._output, self._workload = measure, output, measure.workload
        window = Window(output, *np.divmod(list_pixels(where), where.shape[1]))
        first = window.pick(first)
        self._all = _Pixels(window, first, np.where(window.pick(where), window.pick(second), first))
        self._classed = Classed(where * np.uint8(Leeway.ROUNDING), np.zeros(where.shape, np.bool_))
        self._is_wrong = False  # some element has stayed beyond its bound through all rounds

    def classify(self) -> Classed:
        first, second = self._all.first, self._all.second
        rules = FORMATS[8 * first.itemsize] if first.dtype.kind == "f" else None
        within_slack = OutputBounds(first, rules, self._measure.texels).find_plainly_rounded(first, second)
        unexplained = self._all.keep(_by_pixel(~within_slack))
        for start in range(0, len(unexplained.first), _MOST_PIXELS):
            self._explain(unexplained.keep(slice(start, start + _MOST_PIXELS)))
        return self._classed

    def _explain(self, pixels: _Pixels) -> None:
        """Run rounds until these pixels are explained, and record the class of each that is not plainly rounded."""
        pixels = self._in_areas(pixels)
        spread, run = self._measure.start(pixels.window)
        bounds = spread[pixels.window.output.key]
        bounds.set_untouched(pixels.window.pick(self._find_untouched()))
        was_sampled = False
        for rounds in range(1, self._measure.most_rounds + 1):
            is_left = self._judge(pixels, bounds, is_quick=rounds <= _QUICK_ROUNDS)
            if not is_left.any():
                return
            pixels = self._in_areas(pixels.keep(is_left))
            spread.narrow(is_left, pixels.window.output.key, pixels.window.reading(run))
            if rounds == _QUICK_ROUNDS and self._measure.texels.blends:
                job = self._workload.job(self._workload.originals, {})
                bounds.set_layers(pixels.window.pick(count_layers(job, self._output, pixels.window.drawing(run))))
            are_many = len(pixels.first) > _MANY_PIXELS
            if are_many and rounds >= _QUICK_ROUNDS and not (was_sampled or self._is_wrong):
                was_sampled = True
                self._explain(pixels.keep(_choose_sample(pixels)))
            is_enough = self._is_wrong and are_many and rounds >= _ROUNDS_WHEN_WRONG
            if is_enough or rounds == self._measure.most_rounds or not spread.widen():
                break
        classed = self._measure.conclude(spread, pixels.window.output, pixels.first, pixels.second)
        self._record(pixels.window, classed)
        self._is_wrong |= bool(classed.beyond.any())

    def _judge(self, pixels: _Pixels, bounds: OutputBounds, is_quick: bool) -> Mask:
        """Return which pixels the runs so far leave unexplained."""
        if is_quick:
            return _by_pixel(~bounds.find_plainly_rounded(pixels.first, pixels.second))
        classed = bounds.between(pixels.first, pixels.second)
        self._record(pixels.window, classed)
        return _by_pixel(classed.beyond)

    def _in_areas(self, pixels: _Pixels) -> _Pixels:
        """Return the pixels in areas of their own, unless those that they have are nearly as small."""
        window = pixels.window
        areas = self._workload.cut_to(window.rows, window.columns)
        if areas and window.areas and areas.texels > _WORTH_NEW_AREAS * window.areas.texels:
            return pixels
        return pixels._replace(window=window._replace(areas=areas))

    def _find_untouched(self) -> Array:
        """Return the values that the target held before the draw. Its data may be empty, or one sample for all."""
        label, field = self._output.label, self._output.field
        size = field.shape[0] * field.strides[0]
        before = self._workload.untouched({})[label] or bytes(size)
        return self._output.of({label: before * -(-size // len(before)) if len(before) < field.end else before})

    def _record(self, window: Window, classed: Classed) -> None:
        merged = []
        for whole, part in zip(self._classed, classed, strict=True):
            if whole is None and part is not None:
                whole = np.zeros(self._output.field.shape, part.dtype)
            if whole is not None:
                whole[window.rows, window.columns] = 0 if part is None else part[:, 0]
            merged.append(whole)
        self._classed = Classed._make(merged)


def _by_pixel(elements: Mask) -> Mask:
    """Return the pixels of a window that have any of these elements. Numpy is slow on many short rows."""
    pixels = np.zeros(len(elements), np.bool_)
    for channel in elements.reshape(len(elements), prod(elements.shape[1:])).T:
        pixels |= channel
    return pixels


def _choose_sample(pixels: _Pixels) -> Mask:
    """Return the pixels of a few tiles from all over, and of the tile in which the values are the furthest apart."""
    window = pixels.window
    tiles = window.rows // _TILE * window.whole.field.shape[1] + window.columns // _TILE
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(pixels.first.astype(np.float64) - pixels.second), nan=np.inf)
    worst = np.unravel_index(gaps.argmax(), gaps.shape)[0]
    return np.isin(tiles, tiles[[worst, *np.linspace(0, len(tiles) - 1, _SAMPLED_TILES).astype(int)]])
