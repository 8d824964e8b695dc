"""NVIDIA's FLIP, which scores how different two images look."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuval.base.errors import InputError


def displayed(image: NDArray[Any]) -> NDArray[np.float32]:
    """On the scale where 0 is black and 1 is white."""
    with np.errstate(all="ignore"):
        return (image / np.iinfo(image.dtype).max if image.dtype.kind != "f" else image).astype(np.float32)


def mean_flip(expected: NDArray[np.float32], actual: NDArray[np.float32]) -> float:
    """From 0 to 1, for the worst layer. Takes displayed images as (..., height, width, channels), in sRGB."""
    try:
        from flip_evaluator import evaluate
    except ImportError:
        raise InputError("a flip tolerance needs the extra gpuval[flip]: pip install flip-evaluator") from None
    layers = zip(_rgb_layers(expected), _rgb_layers(actual), strict=True)
    return max(float(evaluate(first, second, "LDR", applyMagma=False)[1]) for first, second in layers)


def _rgb_layers(image: NDArray[np.float32]) -> NDArray[np.float32]:
    rgb = np.zeros((*image.shape[:-1], 3), np.float32)
    rgb[..., : image.shape[-1]] = np.nan_to_num(image[..., :3]).clip(0, 1)
    return rgb.reshape(-1, *rgb.shape[-3:])
