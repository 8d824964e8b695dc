"""Places the generated primitives, and works out what their corners hand to a fragment shader.

The shader's inputs are a grid of *cells*. Each cell has a primitive of its own, whose first corner has the cell's
values. So the same inputs can be drawn as single pixels, which steering needs, and with a Variation's `zoom` as
triangles, each in a *tile* of pixels. No two primitives share a pixel. The other two corners may *lean*: go some share
of the way, the *slope*, towards the values of the next cells, which gives the shader derivatives.

The small multipliers and moduli below only scatter a choice over the cells, so that neighbours differ. Goldens store
what was drawn with them, so none may change.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.options import Variation
from gpuval.harness.resources.blocks import ResourceBlock, holds_floats, view
from gpuval.instrument.launch import Inputs

TILE = 4  # the side of the square of pixels that a triangle lies in
# Around the pixel's centre. The area is a power of two, so that equal corners interpolate exactly.
_IN_PIXEL = np.array([[0.25, 0.25], [0.5, 0.75], [0.75, 0.25]])
# In a tile, with such an area too. No edge goes through a pixel's centre or a standard sample.
_IN_TILE = np.array([[0.0, 0.0], [0.3125, 1.0], [1.0, 0.0]])
_LEAN = 0.125  # the slope of single pixels
# How far a corner goes towards the next cell's value, for each choice of `slopes`.
# Beyond 1 it leaves the range of the inputs.
_SLOPES = np.array([[1 / 64, 1 / 8, 1 / 2, 1], [1 / 4, 1, 2, 4], [1 / 16, 1, 16, 128]])
_CLIP_W = np.array([1.0, 2.0, 0.5, 3.0, 1.0, 1.5, 8.0])  # for corners in perspective
MAX_BUFFER_BYTES = 1 << 27  # the least maxStorageBufferRange of any device
_ROWS_AT_ONCE = 32  # of cells; the doubles for all of a large draw would take hundreds of megabytes
_MOST_BYTES_KEPT = 1 << 20  # of varyings, for which VertexRecords remembers its work
_KEPT_FOR_A_VARYING = 4  # sets of values, as a search keeps going back to those of a few earlier inputs


class Geometry(NamedTuple):
    """The primitives of one generated draw."""

    cells: tuple[int, int]  # the width and height of the grid of inputs
    variation: Variation
    points: bool  # whether they are points, for a shader that reads gl_PointCoord, or else triangles
    leaning: bool  # even single pixels get inputs that slope, so that derivatives are not all zero

    @property
    def framebuffer(self) -> tuple[int, int]:
        width, height = (cells * (self.variation.zoom or 1) for cells in self.cells)
        return width, height

    @property
    def tile(self) -> tuple[int, int]:
        """The width and height of the pixels that one primitive lies in."""
        if not self.variation.zoom:
            return 1, 1
        width, height = self.framebuffer
        return min(TILE, width), min(TILE, height)

    @property
    def drawn(self) -> tuple[int, int]:
        """How many cells find room on the framebuffer, across and down."""
        sides = zip(self.cells, self.framebuffer, self.tile, strict=True)
        across, down = (min(cells, pixels // tile) for cells, pixels, tile in sides)
        return across, down


class VertexRecords:
    """The position and the varyings of each vertex of one draw.

    Most Jobs have the last one's varyings, or all but one of them. So it keeps the last records, and a small draw
    keeps their parts too.
    """

    def __init__(
        self, geometry: Geometry, varyings: Sequence[ResourceBlock], pinned: Collection[str], cells: Array | None = None
    ) -> None:
        """`pinned` names the varyings that must stay within their values.

        `cells` are those to draw, if not all. They are numbered row by row, among those that find room.
        """
        self._geometry, self._varyings, self._pinned, self._cells = geometry, varyings, pinned, cells
        is_small = sum(block.size for block in varyings) <= _MOST_BYTES_KEPT
        self._last_values: list[bytes] | None = None
        self._last_records: list[bytes] = []
        self._recent_words = lru_cache(_KEPT_FOR_A_VARYING * len(varyings) if is_small else 0)(
            partial(_make_words, geometry, frozenset(pinned))
        )

    def covering(self, rows: Array, columns: Array) -> "VertexRecords":
        """Return the records of only the primitives in whose tiles these pixels lie."""
        (width, height), (across, down) = self._geometry.tile, self._geometry.drawn
        cells = np.minimum(rows // height, down - 1) * across + np.minimum(columns // width, across - 1)
        records = VertexRecords(self._geometry, self._varyings, self._pinned, np.unique(cells))
        records._recent_words = self._recent_words
        return records

    def pack(self, inputs: Inputs) -> list[bytes]:
        """Return the records for these inputs, in buffers that every device can bind. Each has whole primitives."""
        values = [inputs[block.name] for block in self._varyings]
        if values == self._last_values:
            return self._last_records
        self._last_values, self._last_records = None, []  # those of a large draw must go before more are made
        parts = [_positions(self._geometry), *map(self._recent_words, self._varyings, values)]
        by_cell = [part.reshape(-1, *part.shape[2:]) for part in parts]
        if self._cells is not None:
            by_cell = [part[self._cells] for part in by_cell]
        cells_in_buffer = MAX_BUFFER_BYTES // sum(part[0].nbytes for part in by_cell)
        records = [
            np.concatenate([part[first : first + cells_in_buffer] for part in by_cell], axis=2).tobytes()
            for first in range(0, len(by_cell[0]), cells_in_buffer)
        ]
        self._last_values, self._last_records = values, records
        return records


def _make_words(geometry: Geometry, pinned: Collection[str], block: ResourceBlock, data: bytes) -> Array:
    """Return one varying's part of the records, by row, cell, corner and word."""
    (width, height), (across, down) = geometry.cells, geometry.drawn
    is_pinned = any(name in pinned for name in (block.name, *(field.name for field in block.fields)))
    corners = _corner_values(geometry, block, data, is_pinned)
    by_corner = [np.frombuffer(each, "<u4").reshape(height, width, -1)[:down, :across] for each in corners]
    return np.stack(by_corner, axis=2)


def _corner_values(geometry: Geometry, block: ResourceBlock, data: bytes, within_range: bool) -> list[bytes]:
    """Return a varying's bytes for each corner. The second and third lean towards the next row and the next cell."""
    if geometry.points:
        return [data]
    if geometry.variation.slopes:
        slopes = [_slopes_along(geometry, axis, within_range) for axis in (0, 1)]
    elif geometry.leaning and not geometry.variation.zoom:
        slopes = [np.array(_LEAN), np.array(_LEAN)]
    else:
        return [data, data, data]
    return [data, *(_towards_next_cell(block, data, axis, share) for axis, share in enumerate(slopes))]


def _slopes_along(geometry: Geometry, axis: int, within_range: bool) -> Array:
    """Return how far each cell's corner goes towards the next cell. In every fourth row the two axes differ."""
    width, height = geometry.cells
    y, x = np.mgrid[:height, :width]
    choices = _SLOPES[(geometry.variation.slopes - 1) % len(_SLOPES)]
    offset = np.where(y % 4 == 3, axis, 0)
    slopes = choices[(3 + x + y + offset) % len(choices)]
    return np.asarray(np.minimum(slopes, 1) if within_range else slopes)


def _towards_next_cell(block: ResourceBlock, data: bytes, axis: int, share: Array) -> bytes:
    """Return the block with each float moved by this share of the way to the next cell's, where that is finite."""
    moved = bytearray(data)
    for field in filter(holds_floats, block.fields):
        values = view(field, moved)
        with np.errstate(all="ignore"):
            factor = share.astype(values.dtype).reshape(share.shape + (1,) * (values.ndim - share.ndim))
            next_cells = values.take(np.arange(1, values.shape[axis] + 1), axis, mode="wrap")
            step = (next_cells - values) * factor
            np.add(values, step, out=values, where=np.isfinite(step) & (step != 0))
    return bytes(moved)


@lru_cache(maxsize=32)
def _positions(geometry: Geometry) -> Array:
    """Return the bits of each vertex's clip position, by row, cell and corner. Users' goldens depend on them."""
    across, down = geometry.drawn
    bands = (np.mgrid[top : min(top + _ROWS_AT_ONCE, down), :across] for top in range(0, down, _ROWS_AT_ONCE))
    return np.concatenate([_place_cells(geometry, x, y) for y, x in bands])


def _place_cells(geometry: Geometry, x: Array, y: Array) -> Array:
    corners = _corners_in_tile(geometry, x, y)
    position = np.ones((*corners.shape[:3], 4), "<f4")
    cell = np.stack([x, y], axis=-1)[:, :, None]
    in_pixels = (cell + corners) * geometry.tile
    position[..., :2] = in_pixels / geometry.framebuffer * 2 - 1
    # Depth varies by cell. With slopes it varies by corner too, and so does w.
    corner = np.arange(corners.shape[2]) if geometry.variation.slopes else 0
    scattered = (x * 7 + y * 11)[..., None] + 3 * corner
    position[..., 2] = (scattered % 31 + 1) / 32  # from 1/32 to 31/32, so that nothing is clipped
    if geometry.variation.slopes:
        position *= _CLIP_W[((x + 2 * y)[..., None] + corner) % len(_CLIP_W)][..., None]
    return position.view("<u4")


def _corners_in_tile(geometry: Geometry, x: Array, y: Array) -> Array:
    """Return where each corner lies in its tile, from 0 to 1, by row, cell and corner."""
    if geometry.points:
        off_centre = [0.125 + (x * 3 + y) % 7 / 8, 0.125 + (x + y * 3) % 7 / 8]  # from 1/8 to 7/8
        return np.stack(off_centre, axis=-1)[:, :, None]
    triangle = _IN_TILE if geometry.variation.zoom else _IN_PIXEL
    faces_away = (x + y) % 4 == 3
    wound_backwards = triangle[[0, 2, 1]]
    corners = np.where(faces_away[..., None, None], wound_backwards, triangle)
    if not geometry.variation.zoom:
        return corners
    upside_down = (x // 2 + y) % 2 == 1  # so that no pixel of a tile is always left out
    return np.where(upside_down[..., None, None], 1 - corners, corners)
