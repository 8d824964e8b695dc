"""What the copy must be told of a Job's images and samplers: sizes, filters and the steps of their formats."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from gpuval.instrument.rounding.mover import NEARLY_HALF
from gpuval.instrument.rounding.precision import FORMATS, PrecisionBits, channel_bits
from gpuval.runtime.job import Dispatch, Draw, Image, Job, Sampler
from gpuval.spirv.reflect.places import Place

_FRACTION_BITS = {10: 5, 11: 6, 16: 10}  # of the small floats, by their width
_SINGLE = FORMATS[32].ulp


class ImageFacts(NamedTuple):
    """Of the images and samplers that one instruction may use. A bound is the loosest that any of them needs."""

    width: float  # in units of the coordinate
    height: float
    depth: float
    last_level: float
    texel_step: float  # as a share of a texel
    level_step: float
    pixel_step: float
    sample_step: float  # the same, for an input that may be taken at the pixel's centre or at a sample
    snap_across: float  # that step in clip space, or 0 if nothing is drawn
    snap_down: float
    filtered: float  # 1 if a sampler blends texels
    faint: float  # 1 if a texel is so small that a weight can make it underflow
    wild: float  # 1 if a texel is NaN or infinite
    own_sampler: float
    least_bias: float
    most_bias: float
    normalised: float  # 1 if a format holds neither NaN nor infinity
    read_absolute: float
    read_relative: float
    filter_absolute: float
    filter_relative: float
    write_absolute: float
    write_alpha: float
    write_relative: float


def _bound_at(job: Job, steps: Sequence[Dispatch | Draw], places: frozenset[Place]) -> Iterator[Image | Sampler | str]:
    """A texel buffer has only a format."""
    for step in steps:
        bindings = (each for each in step.bindings if ("binding", each.set, each.binding) in places)
        descriptors = [descriptor for each in bindings for descriptor in each.descriptors]
        names = [name for each in descriptors for name in (each.resource, each.sampler) if name]
        if isinstance(step, Draw):
            names += [each.image for each in step.targets if ("output", each.location, 0) in places]
        yield from (each.format for each in descriptors if each.format)
        yield from (each for name in names if isinstance(each := job.resources[name], Image | Sampler))


def image_facts(
    job: Job, steps: Sequence[Dispatch | Draw], places: frozenset[Place], bits: PrecisionBits
) -> ImageFacts:
    bound = list(_bound_at(job, steps, places))
    images, samplers = [x for x in bound if isinstance(x, Image)], [x for x in bound if isinstance(x, Sampler)]
    sizes = [image.size if all(each.normalized for each in samplers) else (1, 1, 1) for image in images]
    width, height, depth = (float(min(axis)) for axis in zip(*sizes or [(1, 1, 1)], strict=True))
    formats = [image.format for image in images] + [each for each in bound if isinstance(each, str)]
    errors = map(max, zip(*map(_format_errors, formats or [""]), strict=True))
    draws = [step for step in steps if isinstance(step, Draw) and (step.targets or step.depth)]
    targets = (job.resources[draw.depth or draw.targets[0].image] for draw in draws)
    multisampled = any(isinstance(each, Image) and each.samples > 1 for each in targets)
    drawn = (draw.size for draw in draws)
    across, down = (2.0 ** (1 - bits.pixel) / side for side in min(drawn, default=(inf, inf)))
    floats = (image for image in images if image.format.endswith("32_SFLOAT"))
    sizes_of_texels = [np.abs(np.frombuffer(image.data, "<f4")) for image in floats]
    return ImageFacts(
        width,
        height,
        depth,
        max((image.mips for image in images), default=1) - 1.0,
        2.0**-bits.texel,
        2.0**-bits.mipmap,
        2.0**-bits.pixel,
        0.5 if multisampled and not bits.own_sampler else 2.0**-bits.pixel,
        across,
        down,
        float(any("linear" in (each.mag_filter, each.min_filter, each.mip_filter) for each in samplers)),
        float(any(((each > 0) & (each < FORMATS[32].tiny / _SINGLE)).any() for each in sizes_of_texels)),
        float(not all(np.isfinite(each).all() for each in sizes_of_texels)),
        float(bits.own_sampler),
        float(bits.bias[0]),
        float(bits.bias[1]),
        float(any("NORM" in format or "SRGB" in format for format in formats)),
        *errors,
    )


def _format_errors(format: str) -> tuple[float, ...]:
    """The last fields of ImageFacts. A filter may work at the precision of the format."""
    bits = channel_bits(format)
    if "NORM" in format or "SRGB" in format:
        steps = [1 / (2 ** (each - ("SNORM" in format)) - 1 or 1) for each in bits]
        alpha = steps.pop(0) if format.startswith("A") and steps[1:] else steps[-1]
        step, curved = max(steps), "SRGB" in format
        # The steps of sRGB are uneven, so the host allows for writing it.
        written = (0.0, 0.0) if curved else (step * NEARLY_HALF, alpha * NEARLY_HALF)
        return step / 2 * curved, 2.5 * _SINGLE, step, 0.0, *written, 0.0
    if "FLOAT" in format and min(bits) in _FRACTION_BITS:
        ulp = 2.0 ** -_FRACTION_BITS[min(bits)]
        return 0.0, 0.0, 0.0, ulp, 0.0, 0.0, ulp * NEARLY_HALF
    return 0.0, 0.0, 0.0, 4 * _SINGLE, 0.0, 0.0, 0.0
