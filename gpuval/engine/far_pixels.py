"""Finds the pixels of a real draw that two devices make plainly different, and in which a shader is the cause.

Vulkan may allow such a difference, as where a `mediump` value overflows. It is then reported, and `cure` counts it as
wrong. But two sound devices are also plainly apart wherever coverage or a depth test tips, or where they pick other mip
levels. So a pixel does not count if fixed function alone explains it. Nor does one in a thin line or a speck, as at an
edge that the vertex shader's rounding moved, unless it takes a special value such as NaN to explain it.
"""

import numpy as np

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import PLAIN_TO_SEE, Output, find_far_apart
from gpuval.engine.scenario import Workload
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.instrument.rounding.precision import channel_bits
from gpuval.instrument.rounding.texels import Texels, describe_texels


def find_far_by_shader(
    workload: Workload, bounds: Bounds, output: Output, first: Array, second: Array, unequal: Mask
) -> Mask:
    """Return those of the unequal elements of a picture that are far apart, and that Vulkan allows a shader."""
    far, indices = np.zeros(unequal.shape, np.bool_), np.flatnonzero(unequal)
    classed = bounds.classify(output, first, second, unequal) if len(indices) else None
    if not classed:
        return far
    leeway = classed.leeway.ravel()[indices]
    texels = describe_texels(workload.job(workload.originals, {}), output.label, False, False)
    is_far = _are_far_apart(output, texels, first.ravel()[indices], second.ravel()[indices])
    is_far &= leeway != Leeway.BEYOND
    if classed.undecided is not None:
        is_far &= classed.undecided.ravel()[indices] == 0
    if not is_far.any():
        return far
    far.ravel()[indices[is_far]] = True
    is_special = classed.leeway == Leeway.LIBERTY
    far &= _find_in_patches(far, output.field.grid) | is_special
    if far.any() and (by_fixed_function := bounds.of_fixed_function.classify(output, first, second, far)):
        far &= by_fixed_function.leeway != Leeway.ROUNDING
        far &= _find_in_patches(far, output.field.grid) | is_special
    return far


def _are_far_apart(output: Output, texels: Texels, first: Array, second: Array) -> Mask:
    """Tell which values are plainly different: in any channel of a packed texel, or because one is no number."""
    if first.dtype.kind == "f":
        return np.asarray(find_far_apart(output, first, second) | (np.isfinite(first) != np.isfinite(second)))
    if not texels.format or "INT" in texels.format.partition("_S8")[0]:
        return find_far_apart(output, first, second)
    widths = np.array(list(channel_bits(texels.format).values())[::-1] if "_PACK" in texels.format else [0])
    one = 2.0**widths if widths.all() else output.depth_levels or np.iinfo(first.dtype).max
    ours, theirs = (texels.flatten(each).reshape(len(each), -1) for each in (first, second))
    distance = np.maximum(ours, theirs).astype(np.float32) - np.minimum(ours, theirs)
    return np.asarray((distance >= np.fmax(one * PLAIN_TO_SEE, 2)).any(axis=1))


def _find_in_patches(elements: Mask, grid: int) -> Mask:
    """Return the pixels that lie in a square of three by three of which each has one of these elements.

    The first `grid` axes are a pixel's place. The result has a last axis of length 1 in place of any channels.
    """
    channels = np.moveaxis(elements.reshape(*elements.shape[:grid], -1), -1, 0)
    pixels = np.logical_or.reduce(list(channels))
    across = pixels[..., :-2] & pixels[..., 1:-1] & pixels[..., 2:]
    corners = across[..., :-2, :] & across[..., 1:-1, :] & across[..., 2:, :]
    in_patch, (height, width) = np.zeros_like(pixels), corners.shape[-2:]
    for row, column in np.ndindex(3, 3) if corners.any() else ():
        in_patch[..., row : row + height, column : column + width] |= corners
    return np.asarray(in_patch.reshape(pixels.shape + (1,) * (elements.ndim - grid)))
