"""Cuts the Job of a real draw down to a few rectangles of its targets, which are called *areas*.

The draw is repeated with each area as its scissor, and only the areas travel to the device and back. The framebuffer
and the viewport stay as they are, so each pixel in an area gets the very value that it has in the whole draw.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask
from gpuval.runtime.job import Area, Draw, Image, Job, Read
from gpuval.runtime.registry import area_offsets, format_of

_TILE = 8  # pixels along each side; areas are made of whole tiles
_MOST_AREAS = 48
# What one more draw costs, as the number of pixels that could be shaded and copied in that time.
_PIXELS_FOR_A_DRAW, _PIXELS_FOR_A_VERTEX = 3000, 4


def find_lone_draw(job: Job) -> Draw | None:
    """Return the draw of a Job that has only that and then reads, as a frame's step does."""
    first, *rest = job.steps or (None,)
    return first if isinstance(first, Draw) and all(isinstance(step, Read) for step in rest) else None


def list_drawn(draw: Draw) -> list[str]:
    """Return the names of the images that a draw draws into."""
    return [target.image for target in draw.targets] + ([draw.depth] if draw.depth else [])


def can_cut(job: Job) -> bool:
    """Tell whether a Job is one draw into plain images of one size, which it does not sample, and reads only those."""
    draw = find_lone_draw(job)
    if not draw:
        return False
    drawn = list_drawn(draw)
    images = [each for each in map(job.resources.get, drawn) if isinstance(each, Image)]
    are_plain = all(each.mips == each.layers == each.samples == 1 and each.size == images[0].size for each in images)
    bindings = (binding for binding in draw.bindings if binding.kind != "input_attachment")
    sampled = {descriptor.resource for binding in bindings for descriptor in binding.descriptors}
    read = {step.resource for step in job.steps if isinstance(step, Read)}
    return are_plain and sampled.isdisjoint(drawn) and read.issubset(drawn)


class Areas:
    """Rectangles that do not overlap, and that hold some pixels of a Job for which `can_cut` holds."""

    def __init__(self, job: Job, rows: Array, columns: Array) -> None:
        draw = find_lone_draw(job)
        assert draw
        self._width, self._height, _ = _get_image(job, list_drawn(draw)[0]).size
        tiles = np.zeros((-(-self._height // _TILE), -(-self._width // _TILE)), np.bool_)
        tiles[rows // _TILE, columns // _TILE] = True
        draw_cost = (_PIXELS_FOR_A_DRAW + _PIXELS_FOR_A_VERTEX * draw.vertices * draw.instances) / _TILE**2
        boxes = _cover(tiles, draw_cost)
        self.areas = tuple(map(self._to_area, boxes))
        self._offsets = area_offsets(self.areas)
        area_of_tile = np.zeros(tiles.shape, np.intp)
        for number, box in enumerate(boxes):
            area_of_tile[box.top : box.bottom, box.left : box.right] = number
        numbers = area_of_tile[rows // _TILE, columns // _TILE]
        left, top, width, _ = np.array(self.areas).T
        first_pixels = np.array(self._offsets[:-1]) - top * width - left
        self.places: Array = first_pixels[numbers] + rows * width[numbers] + columns  # in what a cut Job reads back
        self._packed: dict[bytes, bytes] = {}  # the areas of each image that has been cut, by all its bytes

    @property
    def texels(self) -> int:
        """The number of texels that a cut Job reads back of each image."""
        return self._offsets[-1]

    def keep(self, kept: Mask | slice) -> "Areas":
        """Return the same rectangles for only some of the pixels."""
        fewer = copy(self)
        fewer.places = self.places[kept]
        return fewer

    def _to_area(self, box: "_Box") -> Area:
        left, top = box.left * _TILE, box.top * _TILE
        return left, top, min(box.right * _TILE, self._width) - left, min(box.bottom * _TILE, self._height) - top

    def cut(self, job: Job) -> Job:
        """Return a Job that draws and reads only the areas. `job` may have instrumented copies as its shaders."""
        draw = find_lone_draw(job)
        assert draw
        images = {name: self._cut_image(_get_image(job, name)) for name in list_drawn(draw)}
        scissors = filter(None, (_intersect(area, draw.rasteriser.scissor or area) for area in self.areas))
        draws = [replace(draw, rasteriser=replace(draw.rasteriser, scissor=scissor)) for scissor in scissors]
        return replace(job, resources=job.resources | images, steps=(*draws, *job.steps[1:]))

    def _cut_image(self, image: Image) -> Image:
        return replace(image, areas=self.areas, data=self._pack(image.data), stencil=self._pack(image.stencil))

    def _pack(self, whole: bytes) -> bytes:
        if whole and whole not in self._packed:
            picture = np.frombuffer(whole, np.uint8).reshape(self._height, self._width, -1)
            packed = np.zeros((self.texels, picture.shape[-1]), np.uint8)
            for (x, y, width, height), offset in zip(self.areas, self._offsets, strict=False):
                part = packed[offset : offset + width * height].reshape(height, width, -1)
                part[...] = picture[y : y + height, x : x + width]
            self._packed[whole] = packed.tobytes()
        return self._packed.get(whole, b"")

    def enlarge(self, job: Job, data: dict[str, bytes]) -> dict[str, bytes]:
        """Return what a cut Job read back as whole pictures. Outside the areas, they have what `job` starts from."""
        enlarged = dict(data)
        for read in job.steps:
            if isinstance(read, Read) and isinstance(image := job.resources[read.resource], Image):
                before, size = (image.stencil, 1) if read.stencil else (image.data, format_of(image.format).size)
                whole = bytearray(before or self._width * self._height * size)
                picture = np.frombuffer(whole, np.uint8).reshape(self._height, self._width, size)
                packed = np.frombuffer(data[read.label], np.uint8).reshape(-1, size)
                for (x, y, width, height), offset in zip(self.areas, self._offsets, strict=False):
                    part = packed[offset : offset + width * height].reshape(height, width, size)
                    picture[y : y + height, x : x + width] = part
                enlarged[read.label] = bytes(whole)
        return enlarged


def _get_image(job: Job, name: str) -> Image:
    image = job.resources[name]
    assert isinstance(image, Image)
    return image


def _intersect(first: Area, second: Area) -> Area | None:
    left, top = max(first[0], second[0]), max(first[1], second[1])
    right = min(first[0] + first[2], second[0] + second[2])
    bottom = min(first[1] + first[3], second[1] + second[3])
    return (left, top, right - left, bottom - top) if left < right and top < bottom else None


class _Box(NamedTuple):
    """A rectangle of tiles. Its bottom and right are just beyond it."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def size(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)


def _cover(tiles: Mask, draw_cost: float) -> list[_Box]:
    """Return boxes that hold all these tiles. One is split in two while that saves more tiles than a draw costs."""
    waiting, boxes = [_shrink(tiles, _Box(0, len(tiles), 0, tiles.shape[1]))], list[_Box]()
    while waiting:
        box = waiting.pop(0)
        has_room = len(waiting) + len(boxes) + 2 <= _MOST_AREAS
        halves = _split(tiles, box) if has_room and box.size > draw_cost else ()
        if halves and box.size - sum(half.size for half in halves) > draw_cost:
            waiting += halves
        else:
            boxes.append(box)
    return boxes


def _shrink(tiles: Mask, box: _Box) -> _Box:
    """Return the smallest box that has all the tiles of this one."""
    part = tiles[box.top : box.bottom, box.left : box.right]
    rows, columns = box.top + np.flatnonzero(part.any(axis=1)), box.left + np.flatnonzero(part.any(axis=0))
    return _Box(int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1)


def _split(tiles: Mask, box: _Box) -> Sequence[_Box]:
    """Return the two shrunk halves of the cut across or down a box that leaves the fewest tiles in them."""
    part = tiles[box.top : box.bottom, box.left : box.right]
    across, down = _measure_cuts(part), _measure_cuts(part.T)
    if not len(across) + len(down):
        return ()
    best = int(np.argmin(np.concatenate([across, down])))
    if best < len(across):
        halves = box._replace(bottom=box.top + best + 1), box._replace(top=box.top + best + 1)
    else:
        edge = box.left + best - len(across) + 1
        halves = box._replace(right=edge), box._replace(left=edge)
    return [_shrink(tiles, half) for half in halves]


def _measure_cuts(part: Mask) -> Array:
    """Return, for a cut below each row but the last, the sum of the sizes of the two shrunk halves."""
    return np.asarray(_measure_growth(part)[:-1] + _measure_growth(part[::-1])[-2::-1][: len(part) - 1])


def _measure_growth(part: Mask) -> Array:
    """Return the size of the shrunk box of the first row, of the first two, and so on. The first has some tile."""
    is_used, width = part.any(axis=1), part.shape[1]
    left = np.minimum.accumulate(np.where(is_used, part.argmax(axis=1), width))
    right = np.maximum.accumulate(np.where(is_used, width - part[:, ::-1].argmax(axis=1), 0))
    height = np.maximum.accumulate(is_used * np.arange(1, len(part) + 1))
    return np.asarray(height * (right - left))
