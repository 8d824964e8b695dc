"""Says how the values of an image output are stored, and what error they may gain after the shader has made them.

That error is the *slack*. It comes from fixed function that the rounding copy cannot reach into: blending, the
encoding of sRGB, and the interpolation of depth. A *step* is the distance between two neighbouring values of a format.
"""

from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.rounding.precision import FIXED_FUNCTION_ERROR, FORMATS, channel_bits
from gpuval.runtime.job import Blend, Draw, Image, Job, Read

_PAST_LARGEST_HALF = 2.0**16
# Blending need be no more precise than its target, and a blend is a sum of two products.
_STEPS_OF_A_BLEND = 2


class Texels(NamedTuple):
    """What is known of the image behind an output. The default is for a buffer or a stencil."""

    format: str = ""
    is_rasterised: bool = False  # it is a depth that no shader writes
    blends: int = 0  # how many draws blend into it
    is_on_one_device: bool = False  # the values to judge went through the same fixed function

    def flatten(self, values: Array) -> Array:
        """Return the values in one dimension. A packed texel becomes one element for each channel.

        In a texel of halves, infinity becomes the number after the largest, as rounding may give either of the two.
        """
        if self.format.endswith("16_SFLOAT") and values.dtype == np.float16:
            return np.clip(values.astype(np.float32), -_PAST_LARGEST_HALF, _PAST_LARGEST_HALF).ravel()
        if "_PACK" not in self.format:
            return values.flatten()
        widths = np.array(list(channel_bits(self.format).values())[::-1], np.uint32)  # from the lowest bits up
        shifts, masks = widths.cumsum(dtype=np.uint32) - widths, (1 << widths) - 1
        return np.asarray((values.reshape(-1, 1) >> shifts) & masks).ravel()

    def find_slack(self, values: Array, layers: Array | int = 1) -> Array | float:
        """Return the slack of some flattened values. `layers` is how many fragments each draw blends into each."""
        blending = 0 if self.is_on_one_device else _STEPS_OF_A_BLEND * self.blends * layers
        if values.dtype.kind == "f":
            width = 16 if self.format.endswith("16_SFLOAT") else 32
            share = FIXED_FUNCTION_ERROR if self.is_rasterised else blending * FORMATS[width].ulp
            if not np.any(share):
                return 0.0
            least = 0.0 if self.is_rasterised else FORMATS[width].smallest_normal  # steps get no smaller below it
            return np.asarray(np.fmax(np.abs(values.astype(np.float64)), least) * share)
        if self.is_rasterised and not self.is_on_one_device:
            return np.asarray(1.0 + values * FIXED_FUNCTION_ERROR)
        is_srgb_or_depth = "SRGB" in self.format or self.format.startswith(("D", "X8_D"))
        return blending + float(is_srgb_or_depth)


def describe_texels(job: Job, label: str, writes_depth: bool, is_on_one_device: bool) -> Texels:
    """Return what is known of the image that a Job reads back under a label. `writes_depth` says if a shader does."""
    read = next(step for step in job.steps if isinstance(step, Read) and step.label == label)
    image = job.resources[read.resource]
    if read.stencil or not isinstance(image, Image):
        return Texels()
    draws = [step for step in job.steps if isinstance(step, Draw)]
    is_rasterised = not writes_depth and any(draw.depth == read.resource for draw in draws)
    targets = (target for draw in draws for target in draw.targets if target.image == read.resource)
    blends = sum(target.blend not in (None, Blend()) for target in targets)  # the default only passes the source on
    return Texels(image.format, is_rasterised, blends, is_on_one_device)
