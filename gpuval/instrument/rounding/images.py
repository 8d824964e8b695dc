"""Works out what a rounding copy must be told of a Job's images and samplers: sizes, filters and formats."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuval.instrument.rounding.precision import FORMATS, NEARLY_HALF, PrecisionBits, channel_bits, is_normalised
from gpuval.runtime.job import Dispatch, Draw, Image, Job, Sampler
from gpuval.spirv.reflect.places import Place

_FRACTION_BITS = {10: 5, 11: 6, 16: 10}  # of the small float formats, by their width
_SINGLE = FORMATS[32]


class FormatErrors(NamedTuple):
    """How far a texel of one format may be off, by an absolute amount and by a fraction of its value."""

    read_absolute: float = 0.0
    read_relative: float = 0.0
    filter_absolute: float = 0.0
    filter_relative: float = 0.0
    filter_least: float = 0.0  # the step between the format's denormals, below which no relative error goes
    write_absolute: float = 0.0
    write_alpha: float = 0.0  # the same as `write_absolute`, for the alpha channel
    write_relative: float = 0.0


class ImageFacts(NamedTuple):
    """The facts about the images and samplers that one instruction may use, and about the draw around it.

    A bound is the loosest that any of them needs. Each field is a float parameter of the copy, so a flag is 0 or 1.
    """

    width: float  # in texels for each unit of the coordinate
    height: float
    depth: float
    last_level: float
    texel_step: float  # the precision of a coordinate, as a fraction of a texel
    level_step: float  # that of a level of detail
    pixel_step: float  # that of a vertex, as a fraction of a pixel
    sample_step: float  # the same, for an input that may be taken at the pixel's centre or at a sample
    snap_across: float  # `pixel_step` in clip space, or 0 if nothing is drawn
    snap_down: float
    filtered: float  # whether a sampler blends texels
    has_tiny_texels: float  # whether a texel is so small that a filter's weight can make it underflow
    has_non_finite_texels: float
    own_sampler: float  # as in PrecisionBits
    least_bias: float
    most_bias: float
    normalised: float  # whether a format holds neither NaN nor infinity
    # The fields of FormatErrors:
    read_absolute: float
    read_relative: float
    filter_absolute: float
    filter_relative: float
    filter_least: float
    write_absolute: float
    write_alpha: float
    write_relative: float


def find_image_facts(
    job: Job, steps: Sequence[Dispatch | Draw], places: frozenset[Place], bits: PrecisionBits
) -> ImageFacts:
    """Return the facts about what these steps bind at these places."""
    images, samplers, formats = _find_bound_resources(job, steps, places)
    counts_in_texels = any(not sampler.normalized for sampler in samplers)
    sizes = [(1, 1, 1)] if counts_in_texels or not images else [image.size for image in images]
    width, height, depth = (min(along_axis) for along_axis in zip(*sizes, strict=True))
    errors = [_find_format_errors(format) for format in formats or [""]]
    largest_errors = FormatErrors(*(max(of_one_kind) for of_one_kind in zip(*errors, strict=True)))
    magnitudes = [np.abs(np.frombuffer(each.data, "<f4")) for each in images if each.format.endswith("32_SFLOAT")]

    draws = [step for step in steps if isinstance(step, Draw) and (step.targets or step.depth)]
    targets = [job.resources[draw.depth or draw.targets[0].image] for draw in draws]
    multisampled = any(isinstance(target, Image) and target.samples > 1 for target in targets)
    pixel_step = 2.0**-bits.pixel
    snap_across = snap_down = 0.0
    if draws:
        pixels_across, pixels_down = min(draw.size for draw in draws)
        snap_across, snap_down = 2 * pixel_step / pixels_across, 2 * pixel_step / pixels_down  # clip space is 2 wide
    least_bias, most_bias = bits.bias
    return ImageFacts(
        width=width,
        height=height,
        depth=depth,
        last_level=max((image.mips for image in images), default=1) - 1,
        texel_step=2.0**-bits.texel,
        level_step=2.0**-bits.mipmap,
        pixel_step=pixel_step,
        sample_step=0.5 if multisampled and not bits.own_sampler else pixel_step,
        snap_across=snap_across,
        snap_down=snap_down,
        filtered=float(any("linear" in (each.mag_filter, each.min_filter, each.mip_filter) for each in samplers)),
        has_tiny_texels=float(any(((each > 0) & (each < _SINGLE.tiny / _SINGLE.ulp)).any() for each in magnitudes)),
        has_non_finite_texels=float(not all(np.isfinite(each).all() for each in magnitudes)),
        own_sampler=float(bits.own_sampler),
        least_bias=least_bias,
        most_bias=most_bias,
        normalised=float(any(map(is_normalised, formats))),
        **largest_errors._asdict(),
    )


def _find_bound_resources(
    job: Job, steps: Sequence[Dispatch | Draw], places: frozenset[Place]
) -> tuple[list[Image], list[Sampler], list[str]]:
    """Return the images and samplers at these places, and the formats of those images and of any texel buffers."""
    names: list[str] = []
    formats: list[str] = []
    for step in steps:
        bindings = [each for each in step.bindings if ("binding", each.set, each.binding) in places]
        for descriptor in (descriptor for binding in bindings for descriptor in binding.descriptors):
            names += [name for name in (descriptor.resource, descriptor.sampler) if name]
            if descriptor.format:
                formats.append(descriptor.format)
        if isinstance(step, Draw):
            names += [target.image for target in step.targets if ("output", target.location, 0) in places]
    resources = [job.resources[name] for name in names]
    images = [each for each in resources if isinstance(each, Image)]
    samplers = [each for each in resources if isinstance(each, Sampler)]
    return images, samplers, formats + [image.format for image in images]


def _find_format_errors(format: str) -> FormatErrors:
    """Return the errors that Vulkan allows for one format. A filter may work at the format's own precision."""
    widths = channel_bits(format)
    if is_normalised(format):
        sign_bits = 1 if "SNORM" in format else 0
        steps = [1 / max(2 ** (width - sign_bits) - 1, 1) for width in widths]
        alpha_comes_first = format.startswith("A") and len(steps) > 1
        alpha_step = steps.pop(0) if alpha_comes_first else steps[-1]
        step = max(steps)
        errors = FormatErrors(read_relative=2.5 * _SINGLE.ulp, filter_absolute=step)
        if "SRGB" in format:  # its steps are uneven, so the host allows for writing it
            return errors._replace(read_absolute=step / 2)
        return errors._replace(write_absolute=step * NEARLY_HALF, write_alpha=alpha_step * NEARLY_HALF)
    if "FLOAT" in format and min(widths) in _FRACTION_BITS:
        ulp = 2.0 ** -_FRACTION_BITS[min(widths)]
        # All three of the small formats have the exponents of a half.
        return FormatErrors(filter_relative=ulp, filter_least=ulp * FORMATS[16].tiny, write_relative=ulp * NEARLY_HALF)
    return FormatErrors(filter_relative=4 * _SINGLE.ulp)
