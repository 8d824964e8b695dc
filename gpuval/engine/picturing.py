"""Cuts an image that differs down to what a report can carry, without hiding a difference or altering a value."""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask
from gpuval.results.result import Picture, Pixels

WHOLE_SIDE = 384  # a larger image is scaled down to this
AREA_SIDE = 256
MOST_AREAS = 3


def picture_of(name: str, sides: Sequence[Array], where: Mask, worst: tuple[int, int]) -> Picture:
    """Make the picture of one image. A large one is scaled down, and gets a few areas at full size.

    `sides` are the original's, the rewrite's and perhaps the expected texels. `worst` is the x and y of a pixel that
    must be shown.
    """
    marks = np.packbits(where, axis=-1, bitorder="little")[..., 0]  # a byte for each pixel, with a bit for each channel
    height, width = marks.shape
    step = ceil(max(height, width) / WHOLE_SIDE)
    if step == 1:
        return _make_unscaled(name, sides, marks)
    badness = _rate_pixels(sides, where)
    badness[worst[1], worst[0]] = np.inf
    # Of each square of step by step pixels, keep the worst one, so that no difference is averaged away.
    padded = np.pad(badness, ((0, -height % step), (0, -width % step)))
    squares = padded.reshape(len(padded) // step, step, -1, step).swapaxes(1, 2)
    places = squares.reshape(*squares.shape[:2], -1).argmax(axis=-1)
    rows, columns = np.indices(places.shape) * step
    kept = rows + places // step, columns + places % step
    return replace(
        _make_unscaled(name, [side[kept] for side in sides], marks[kept]),
        size=(width, height),
        step=step,
        places=places.astype("<u2").tobytes(),
        differing=int(np.count_nonzero(marks)),
        areas=tuple(
            replace(_make_unscaled(name, [side[y, x] for side in sides], marks[y, x]), corner=(x.start, y.start))
            for y, x in _choose_areas(badness)
        ),
    )


def _make_unscaled(name: str, sides: Sequence[Array], marks: Array) -> Picture:
    original, rewrite, *expected = map(Pixels.of, sides)
    return Picture(
        name=name,
        original=original,
        rewrite=rewrite,
        expected=next(iter(expected), None),
        size=(original.width, original.height),
        marks=marks.tobytes(),
        differing=int(np.count_nonzero(marks)),
    )


def _rate_pixels(sides: Sequence[Array], where: Mask) -> Array:
    """Give each pixel zero if it does not differ, and else a finite number that grows with the difference."""
    differs, limits = where.any(axis=-1), np.finfo(np.float32)
    with np.errstate(all="ignore"):
        values = [side[differs] for side in sides]
        gaps = np.subtract(np.maximum.reduce(values), np.minimum.reduce(values), dtype=np.float32)
    badness = np.zeros(differs.shape, np.float32)
    largest_gaps = np.where(where[differs], gaps, 0).max(axis=-1)  # of the channels that count
    badness[differs] = np.fmin(largest_gaps, limits.max).clip(limits.tiny)  # fmin turns a NaN into the greatest
    return badness


def _choose_areas(badness: Array) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and columns of each area: first around the worst pixel, then around the worst one left out."""
    left = badness.copy()
    for _ in range(MOST_AREAS):
        if not left.any():
            return
        y, x = map(int, np.unravel_index(left.argmax(), left.shape))
        rows, columns = np.flatnonzero(left.any(axis=1)), np.flatnonzero(left.any(axis=0))
        area = _choose_span(rows, y, left.shape[0]), _choose_span(columns, x, left.shape[1])
        left[area] = 0
        yield area


def _choose_span(lines: Array, worst: int, length: int) -> slice:
    """Choose the rows or columns of an area. It holds the worst, and as many of the differing `lines` as it can."""
    starts = lines[(lines <= worst) & (lines > worst - AREA_SIDE)]
    ends = np.searchsorted(lines, starts + AREA_SIDE)
    counts = ends - np.searchsorted(lines, starts)
    # Take the start that covers the most lines, and among those the one that has the worst nearest its middle.
    best = np.lexsort((abs(starts + AREA_SIDE // 2 - worst), -counts))[0]
    first_line, last_line = int(starts[best]), int(lines[ends[best] - 1])
    start = (first_line + last_line + 1 - AREA_SIDE) // 2  # this puts those lines in the middle
    start = max(0, min(start, length - AREA_SIDE))
    return slice(start, start + AREA_SIDE)
