"""Where the generated primitives lie, and what their corners hand to a fragment shader.

Each cell of the inputs has a primitive of its own, whose first corner has the cell's values. So the same inputs can be
drawn as single pixels, which steering needs, and as triangles. No two primitives share a pixel.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.options import Variation
from gpuval.harness.resources.blocks import ResourceBlock, view
from gpuval.instrument.launch import Inputs

TILE = 4  # the side of the square of pixels that a triangle lies in
# Around the pixel's centre. The area is a power of two, so that equal corners interpolate exactly.
_IN_PIXEL = np.array([[0.25, 0.25], [0.5, 0.75], [0.75, 0.25]])
# In a tile, with such an area too. No edge goes through a pixel's centre or a standard sample.
_IN_TILE = np.array([[0.0, 0.0], [0.3125, 1.0], [1.0, 0.0]])
_LEAN = 0.125
# How far a corner goes towards the next cell's value. Beyond 1 it leaves the range of the inputs.
_SLOPES = np.array([[1 / 64, 1 / 8, 1 / 2, 1], [1 / 4, 1, 2, 4], [1 / 16, 1, 16, 128]])
_DEPTHS = np.array([1.0, 2.0, 0.5, 3.0, 1.0, 1.5, 8.0])  # of w


class Geometry(NamedTuple):
    """The primitives of one generated draw."""

    cells: tuple[int, int]  # of the inputs
    variation: Variation
    points: bool
    leaning: bool  # even single pixels get inputs that slope, so that derivatives are not all zero

    @property
    def tile(self) -> tuple[int, int]:
        width, height = (min(TILE, side * self.variation.zoom) or 1 for side in self.cells)
        return width, height

    @property
    def drawn(self) -> tuple[int, int]:
        """The cells that find room on the framebuffer."""
        across, down = (n * (self.variation.zoom or 1) // side for n, side in zip(self.cells, self.tile, strict=True))
        return min(across, self.cells[0]), min(down, self.cells[1])

    @property
    def vertices(self) -> int:
        return prod(self.drawn) * (1 if self.points else 3)


def vertex_records(
    geometry: Geometry, varyings: Sequence[ResourceBlock], inputs: Inputs, pinned: Collection[str]
) -> bytes:
    """The position and the varyings of each vertex. Those that the user gave stay within their values."""
    (width, height), (across, down), slopes = geometry.cells, geometry.drawn, geometry.variation.slopes
    parts = [_positions(geometry)]
    for memory in varyings:
        corners = [inputs[memory.name]] * (1 if geometry.points else 3)
        if not geometry.points and (slopes or (geometry.leaning and not geometry.variation.zoom)):
            given = any(name in pinned for name in (memory.name, *(field.name for field in memory.fields)))
            shares = [_shares(geometry, axis, given) if slopes else np.array(_LEAN) for axis in (0, 1)]
            corners[1:] = (_leaning(memory, corners[0], axis, share) for axis, share in enumerate(shares))
        words = [np.frombuffer(data, "<u4").reshape(height, width, -1)[:down, :across] for data in corners]
        parts.append(np.stack(words, axis=2))
    return np.concatenate(parts, axis=3).tobytes()


def _shares(geometry: Geometry, axis: int, within_range: bool) -> Array:
    """By cell. In every fourth row the two axes differ."""
    y, x = np.mgrid[: geometry.cells[1], : geometry.cells[0]]
    slopes = _SLOPES[(geometry.variation.slopes - 1) % len(_SLOPES)]
    shares = slopes[(3 + x + y + axis * (y % 4 == 3)) % len(slopes)]
    return np.asarray(np.minimum(shares, 1) if within_range else shares)


def _leaning(memory: ResourceBlock, data: bytes, axis: int, share: Array) -> bytes:
    leaning = bytearray(data)
    for field in memory.fields:
        if field.dtype[1] == "f":
            values = view(field, leaning)
            with np.errstate(all="ignore"):
                factor = share.astype(values.dtype).reshape(share.shape + (1,) * (values.ndim - share.ndim))
                step = (np.roll(values, -1, axis) - values) * factor
                np.add(values, step, out=values, where=np.isfinite(step) & (step != 0))
    return bytes(leaning)


@lru_cache(maxsize=32)
def _positions(geometry: Geometry) -> Array:
    """Depth varies by cell, and every fourth triangle faces away. Users' goldens depend on these positions."""
    variation, (across, down) = geometry.variation, geometry.drawn
    y, x = np.mgrid[:down, :across]
    if geometry.points:
        corners = np.stack([0.125 + (x * 3 + y) % 7 / 8, 0.125 + (x + y * 3) % 7 / 8], axis=-1)[:, :, None]
    else:
        shape = _IN_TILE if variation.zoom else _IN_PIXEL
        corners = np.where(((x + y) % 4 == 3)[..., None, None], shape[[0, 2, 1]], shape)
        if variation.zoom:  # half of them stand on their heads, so that no pixel of a tile is always left out
            corners = np.where(((x // 2 + y) % 2 == 1)[..., None, None], 1 - corners, corners)
    position = np.ones((*corners.shape[:3], 4), "<f4")
    framebuffer = np.multiply(geometry.cells, variation.zoom or 1)
    position[..., :2] = (np.stack([x, y], axis=-1)[:, :, None] + corners) * geometry.tile / framebuffer * 2 - 1
    corner = np.arange(corners.shape[2]) * bool(variation.slopes)
    position[..., 2] = (((x * 7 + y * 11)[..., None] + 3 * corner) % 31 + 1) / 32
    if variation.slopes:
        position *= _DEPTHS[((x + 2 * y)[..., None] + corner) % len(_DEPTHS)][..., None]
    return position.view("<u4")
