"""Makes the pictures of one step of a frame: each image before it, after it and as captured, with what differs marked.

A frame has hundreds of steps, so each side is cut to the area that the step changed, and scaled down. The marks and
their counts come from the texels at full size, so scaling hides no difference.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from math import ceil, gcd, sqrt
from operator import or_
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image as Pillow

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.differences import PLAIN_TO_SEE, Data
from gpuval.engine.observation import Observation
from gpuval.engine.previews import Range, choose_range, encode, encode_exactly, shade
from gpuval.engine.texel_channels import find_white, split_texels
from gpuval.frames.format import StepData
from gpuval.harness.resources.formats import count_depth_levels
from gpuval.results.step_views import FinishedFrame, StepView
from gpuval.runtime.job import Draw, Image, Read
from gpuval.runtime.registry import format_of, mip_extent, mip_offsets, read_size
from gpuval.spirv.reflect.layout import printable

_SIDE_PIXELS, _SIDE_BYTES = 60_000, 10_000  # the most for one side
_WHOLE_PIXELS, _WHOLE_BYTES = 20_000, 3_000
_FRAME_PIXELS, _FRAME_BYTES = 1_000_000, 300_000
_MARGIN = 8  # pixels around the changed area
_LEAST_SIDE = 32  # of that area
_FEW_MARKS = 200  # so few differing pixels are drawn larger
_DEPTH_24 = (1 << 24) - 1
# The RGBA of each mark, from the weakest: untouched, changed, slightly off, plainly off and rewritten. The page's style
# sheet has them too, for the legend.
_MARK_COLOURS = ((0, 0, 0, 150), (70, 130, 255, 110), (255, 220, 40, 255), (255, 60, 30, 255), (0, 230, 150, 255))
_CHANGED = 1


class _Plane(NamedTuple):
    """One layer of one mip level. Each side has rows, columns, and the words of a texel."""

    name: str
    format: str
    sides: dict[str, Array]  # by their names in a StepView


class _Masks(NamedTuple):
    """The pixels of a plane that the step changed, and those in which two sides are unequal."""

    changed: Mask
    off_capture: Mask
    rewritten: Mask


def view_step(step: StepData, seen: Observation | None = None) -> tuple[StepView, ...]:
    """Return a view of each image that a step changed, or else of its first. `seen` is its run on a device, if any."""
    outputs: dict[str, Data] = {"captured": step.captured}
    if seen:
        outputs["after"] = seen.original
        if seen.has_rewrite:
            outputs["rewrite"] = seen.rewrite
    views, untouched = [], []
    for read, image in _list_image_reads(step):
        planes = list(_list_planes(read, image, outputs))
        plane, masks = max(((each, _compare_sides(each)) for each in planes), key=lambda pair: _rate(pair[1]))
        if masks.changed.any():
            views.append(_view_changes(plane, masks))
        else:
            untouched.append(plane)
    return tuple(views or (replace(_name_view(each), whole=_picture_whole(each)) for each in untouched[:1]))


def view_finished(step: StepData, event: int) -> FinishedFrame | None:
    """Return the first colour target of a draw as it was captured, or None if the step has none."""
    draw = step.job.steps[0]
    for read, image in _list_image_reads(step):
        if isinstance(draw, Draw) and any(target.image == read.resource for target in draw.targets):
            plane = next(_list_planes(read, image, {"captured": step.captured}))
            picture = _picture_whole(plane, _FRAME_PIXELS, _FRAME_BYTES)
            return FinishedFrame(event=event, size=image.size[:2], image=picture)
    return None


def _list_image_reads(step: StepData) -> Iterator[tuple[Read, Image]]:
    for read in step.job.steps:
        if isinstance(read, Read) and isinstance(image := step.job.resources[read.resource], Image):
            yield read, image


def _list_planes(read: Read, image: Image, outputs: Mapping[str, Data]) -> Iterator[_Plane]:
    format, size = "R8_UINT" if read.stencil else image.format, read_size(image, read)
    before = (image.stencil if read.stencil else image.data) or bytes(size)
    if len(before) < size:  # one sample stands for all
        before *= image.samples
    texel_size = format_of(format).size
    word_size = gcd(texel_size, 8)
    sides = {"before": before, **{side: data[read.label] for side, data in outputs.items()}}
    texels = {
        side: np.frombuffer(data, f"<u{word_size}").reshape(-1, texel_size // word_size) for side, data in sides.items()
    }
    if count_depth_levels(format) == _DEPTH_24:  # the other 8 bits are undefined
        texels = {side: words & _DEPTH_24 for side, words in texels.items()}
    for mip, offset in enumerate(mip_offsets(image)[:-1]):
        width, height, depth = mip_extent(image, mip)
        for index in range(depth * image.layers * image.samples):
            sample, layer = divmod(index, depth * image.layers)
            places = ("mip", mip, image.mips), ("layer", layer, depth * image.layers), ("sample", sample, image.samples)
            name = ", ".join([printable(read.label), *(f"{kind} {at}" for kind, at, count in places if count > 1)])
            start = offset // format_of(image.format).size + index * width * height
            cut = {
                side: each[start : start + width * height].reshape(height, width, -1) for side, each in texels.items()
            }
            yield _Plane(name, format, cut)


def _find_unequal(first: Array, second: Array) -> Mask:
    """Return the pixels in which any word is unequal. That is far quicker than `any` along so short an axis."""
    return np.asarray(reduce(or_, (first[..., word] != second[..., word] for word in range(first.shape[-1]))))


def _compare_sides(plane: _Plane) -> _Masks:
    captured = plane.sides["captured"]
    after = plane.sides.get("after", captured)
    off_capture, rewritten = _find_unequal(after, captured), _find_unequal(after, plane.sides.get("rewrite", after))
    return _Masks(_find_unequal(plane.sides["before"], after) | off_capture | rewritten, off_capture, rewritten)


def _rate(masks: _Masks) -> list[int]:
    """Return a key by which the plane that is most worth showing is the greatest."""
    return [int(np.count_nonzero(mask)) for mask in (masks.rewritten, masks.off_capture, masks.changed)]


def _name_view(plane: _Plane) -> StepView:
    height, width, _ = plane.sides["before"].shape
    return StepView(name=plane.name, format=plane.format, size=(width, height))


def _choose_scale(texels: Array, most_pixels: int) -> int:
    return ceil(sqrt(texels.shape[0] * texels.shape[1] / most_pixels))


def _picture_whole(plane: _Plane, most_pixels: int = _WHOLE_PIXELS, wanted_bytes: int = _WHOLE_BYTES) -> bytes:
    texels = plane.sides.get("after", plane.sides["captured"])
    scale = _choose_scale(texels, most_pixels)
    stride = max(1, scale // 2)  # the mean of four samples is smooth enough
    channels = split_texels(np.ascontiguousarray(texels[::stride, ::stride]), plane.format)
    image = shade(channels, choose_range([channels], plane.format))
    return encode(image.reduce(ceil(scale / stride)), wanted_bytes)


def _choose_span(is_changed: Mask) -> slice:
    """Return the rows or the columns to show: all that changed, and some around them."""
    first, last = map(int, np.flatnonzero(is_changed)[[0, -1]])
    margin = max(_MARGIN, (_LEAST_SIDE - (last - first)) // 2)
    return slice(max(first - margin, 0), min(last + 1 + margin, len(is_changed)))


def _view_changes(plane: _Plane, masks: _Masks) -> StepView:
    rows, columns = (_choose_span(np.asarray(masks.changed.any(axis=axis))) for axis in (1, 0))
    masks = _Masks(*(mask[rows, columns] for mask in masks))
    # Most often the sides after the step are all equal, and one picture serves for them.
    stand_ins = {"after": "after" if masks.off_capture.any() else "captured"}
    stand_ins["rewrite"] = "rewrite" if masks.rewritten.any() else stand_ins["after"]
    shown_as = {side: stand_ins.get(side, side) for side in plane.sides}
    sides = {side: split_texels(plane.sides[side][rows, columns], plane.format) for side in set(shown_as.values())}
    view = _name_view(plane)
    if _changes_only_alpha(list(sides.values())):
        sides = {side: channels[..., 3:] for side, channels in sides.items()}
        view = replace(view, name=f"{view.name}, alpha")
    shown, scale = choose_range(list(sides.values()), plane.format), _choose_scale(masks.changed, _SIDE_PIXELS)
    files = {side: encode(shade(channels, shown).reduce(scale), _SIDE_BYTES) for side, channels in sides.items()}
    plainly_off = _find_plainly_off(sides, masks.off_capture, shown)
    slightly_off = masks.off_capture & ~plainly_off
    height, width = masks.changed.shape
    unit = find_white(sides["before"], plane.format) or 1
    return replace(
        view,
        area=(columns.start, rows.start, width, height),
        scale=scale,
        shown_range=None if shown == (0, unit) else (float(shown[0] / unit), float(shown[1] / unit)),
        whole=b"" if (width, height) == view.size else _picture_whole(plane),
        marks=_draw_marks([masks.changed, slightly_off, plainly_off, masks.rewritten], scale),
        changed=int(np.count_nonzero(masks.changed)),
        slightly_off=int(np.count_nonzero(slightly_off)),
        plainly_off=int(np.count_nonzero(plainly_off)),
        rewritten=int(np.count_nonzero(masks.rewritten)),
        **{side: files[stand_in] for side, stand_in in shown_as.items()},
    )


def _changes_only_alpha(sides: list[Array]) -> bool:
    first, *others = (side.view(f"u{side.itemsize}")[..., :3] for side in sides)
    return sides[0].shape[-1] == 4 and not any(_find_unequal(first, other).any() for other in others)


def _find_plainly_off(sides: Mapping[str, Array], off_capture: Mask, shown: Range) -> Mask:
    """Return the pixels that are so far from the capture, in some channel, that anyone would see it."""
    if not off_capture.any():
        return off_capture
    plain = np.zeros_like(off_capture)
    for channel in range(sides["after"].shape[-1]):
        after, captured = sides["after"][..., channel], sides["captured"][..., channel]
        with np.errstate(all="ignore"):
            is_near = abs(np.subtract(after, captured, dtype=np.float32)) < PLAIN_TO_SEE * (shown[1] - shown[0])
        plain |= ~is_near & (after.view(f"u{after.itemsize}") != captured.view(f"u{after.itemsize}"))
    return plain


def _draw_marks(masks: list[Mask], scale: int) -> bytes:
    """Return a PNG in which each pixel has the strongest mark of its square. `masks` go from weak to strong."""
    height, width = masks[0].shape
    marks = np.zeros((ceil(height / scale), ceil(width / scale)), np.uint8)
    for mark, mask in enumerate(masks, _CHANGED):
        if not mask.any():
            continue
        padded = np.pad(mask, ((0, -height % scale), (0, -width % scale)))
        rows = reduce(or_, (padded[row::scale] for row in range(scale)))
        squares = reduce(or_, (rows[:, column::scale] for column in range(scale)))
        if mark > _CHANGED and max(marks.shape) > 4 * _LEAST_SIDE and np.count_nonzero(squares) <= _FEW_MARKS:
            squares = np.asarray(sliding_window_view(np.pad(squares, 1), (3, 3)).any(axis=(2, 3)))
        marks[squares] = mark
    image = Pillow.fromarray(marks)
    image.putpalette([part for colour in _MARK_COLOURS for part in colour], "RGBA")
    return encode_exactly(image)
