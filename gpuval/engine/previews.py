"""Turns the channels of an image into a small file that a browser shows. Values are not kept exactly."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image

from gpuval.compare.arrays import Array
from gpuval.engine.texel_channels import find_white
from gpuval.harness.resources.formats import count_depth_levels
from gpuval.instrument.rounding.precision import is_normalised

Range = tuple[float, float]  # the values of black and white

_SAMPLE_SIDE = 128  # a range is fitted to about this many pixels squared
_NOT_FINITE = (255, 0, 255)  # as in the page's exact pictures
_MOST_EXACT_PIXELS = 64 * 64  # the page enlarges a picture this small, which would show the blocks of a JPEG
_QUALITIES = (85, 65, 45)


def choose_range(sides: Sequence[Array], format: str) -> Range:
    """Return the values to show as black and white, so that all sides are shaded alike and none looks blank."""
    white, is_depth = find_white(sides[0], format), bool(count_depth_levels(format))
    if white and is_normalised(format) and not is_depth:
        return (-white if "_SNORM" in format else 0), white
    down, across = (1 + length // _SAMPLE_SIDE for length in sides[0].shape[:2])
    values = np.concatenate([side[::down, ::across, :3].ravel() for side in sides]).astype(np.float64)
    values = values[np.isfinite(values)]
    if white and is_depth:
        return _fit_depths(values[(values > 0) & (values < white)], white)
    if not values.any():
        return 0, 1
    if not white:
        return min(values.min(), 0), max(values.max(), 0)
    low, high = np.percentile(values[values != 0], [2, 98])  # a few very bright pixels must not blacken the rest
    is_ordinary = low >= -0.1 and 0.1 <= high <= 2
    return (0, 1) if is_ordinary else (min(low, 0), max(high, 0))


def _fit_depths(drawn: Array, far: float) -> Range:
    """Depths crowd together. The margin keeps those that were drawn apart from a cleared 0 or 1."""
    if not drawn.size or not (margin := np.ptp(drawn) / 4):
        return 0, far
    return max(drawn.min() - margin, 0), min(drawn.max() + margin, far)


def shade(channels: Array, shown: Range) -> Image.Image:
    """Return one channel as grey, and the first three of several as colour. sRGB bytes are shown as they are."""
    black, white = shown
    count = channels.shape[-1]
    if channels.dtype == np.uint8 and shown == (0, 255):
        return _to_image(channels)
    with np.errstate(all="ignore"):
        levels = (channels.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black))
        image = _to_image(np.clip(levels + np.float32(0.5), 0, 255).astype(np.uint8))
    if channels.dtype.kind == "f" and not np.isfinite(levels).all():
        image = image.convert("RGB")
        image.paste(_NOT_FINITE, mask=Image.fromarray(~np.isfinite(channels[..., : min(count, 3)]).all(axis=-1)))
    return image


def _to_image(levels: Array) -> Image.Image:
    height, width, count = levels.shape
    if count == 2:
        levels = np.pad(levels, ((0, 0), (0, 0), (0, 1)))
    mode, layout = {1: ("L", "L"), 4: ("RGB", "RGBX")}.get(count, ("RGB", "RGB"))
    return Image.frombytes(mode, (width, height), levels.tobytes(), "raw", layout)


def encode(image: Image.Image, wanted_bytes: int) -> bytes:
    """Return a PNG of a tiny image, and else the best JPEG that fits. Noise may not fit at any quality."""
    if image.width * image.height <= _MOST_EXACT_PIXELS:
        return encode_exactly(image)
    for quality in _QUALITIES:
        file = BytesIO()
        image.save(file, "JPEG", quality=quality, subsampling=0 if quality == _QUALITIES[0] else 2, optimize=True)
        if file.tell() <= wanted_bytes:
            break
    return file.getvalue()


def encode_exactly(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
