"""Works out what a rounding copy must be told of a Job's images and samplers: sizes, filters and formats.

The rounding copy is a shader that adds to each sample and each written texel a random error, as large as Vulkan allows.
It is compiled before its images are known, so it loads each ImageFact as a parameter, which `jobs.py` fills in.
A *place* is where a resource is attached: `("binding", set, binding)` or `("output", location, 0)`.
"""

from collections.abc import Sequence
from enum import Enum, auto
from math import ceil, log2
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.instrument.rounding.precision import (
    FIXED_FUNCTION_ERROR,
    FORMATS,
    PrecisionBits,
    channel_bits,
    is_normalised,
)
from gpuval.instrument.rounding.texel_ranges import Range, find_texel_ranges
from gpuval.runtime.job import Dispatch, Draw, Image, Job, Sampler, Viewport
from gpuval.spirv.reflect.places import Place

CHANNELS = "RGBA"

_FRACTION_BITS = {10: 5, 11: 6, 16: 10}  # of the small float formats, by their width
_SINGLE = FORMATS[32]
_CLIP_SPACE_WIDTH = 2  # from -1 to 1
_HALF_A_PIXEL = 0.5  # the furthest that a sample lies from its pixel's centre
_DEPTH_BITS_OF_A_FLOAT = 24
_STEEPEST_SRGB = 2.3  # the slope of its decoding, at white
# These blend two colours of a block, and devices do that roughly. Vulkan gives no figure, so this one is gpuval's.
_ROUGH_FORMATS, _ROUGH_DECODING_ERROR = ("BC1", "BC2", "BC3", "BC4", "BC5"), 0.03


class ImageFact(Enum):
    """A fact about the images and samplers that one instruction may use, or about the draw around it.

    Each is a float parameter of the copy, so a flag is 0 or 1. An error is the largest that any of the images has.
    """

    WIDTH = auto()  # of level 0, in texels for each unit of the coordinate
    HEIGHT = auto()
    DEPTH = auto()
    LAST_LEVEL = auto()
    LARGER_BY_LEVELS = auto()  # how much larger than that size the largest of the images is
    SAMPLER_BIAS = auto()  # the largest that a sampler adds to a level of detail
    LEAST_LEVEL = auto()  # that a sampler clamps it to
    ANISOTROPY_LEVELS = auto()  # how much lower anisotropy may make it
    IS_ANISOTROPIC = auto()
    IS_FILTERED = auto()  # a sampler blends texels
    IS_NORMALISED = auto()  # a format holds neither NaN nor infinity
    HAS_TINY_TEXELS = auto()  # a texel is so small that a filter's weight can make it underflow
    HAS_NON_FINITE_TEXELS = auto()

    # From the limits of the devices:
    SUBTEXEL_STEP = auto()  # the precision of a coordinate, as a fraction of a texel
    LOD_STEP = auto()  # that of a level of detail
    SUBPIXEL_STEP = auto()  # that of a vertex, as a fraction of a pixel
    POSITION_FREEDOM = auto()  # how far from a pixel's centre an input may be interpolated, as a fraction of a pixel
    CLIP_STEP_X = auto()  # SUBPIXEL_STEP in clip space, or 0 if nothing is drawn. It is negative if flipped
    CLIP_STEP_Y = auto()
    GRID_PHASE_X = auto()  # where the viewport's centre lies between two points of the subpixel grid
    GRID_PHASE_Y = auto()
    STEPS_ASTRAY = auto()  # how many such steps from its exact place a primitive may be drawn
    DEPTH_RELATIVE_ERROR = auto()  # as a share of z in clip space
    DEPTH_ABSOLUTE_ERROR = auto()  # as a share of w
    NEAR_PLANE = auto()  # as a share of w
    DRAWS_POINTS = auto()
    LOWEST_BIAS_LIMIT = auto()  # the range of maxSamplerLodBias among devices
    HIGHEST_BIAS_LIMIT = auto()

    # From the format. A relative error is a fraction of the texel's value.
    READ_ABSOLUTE_ERROR = auto()
    READ_RELATIVE_ERROR = auto()
    FILTER_ABSOLUTE_ERROR = auto()
    FILTER_RELATIVE_ERROR = auto()
    FILTER_DENORMAL_STEP = auto()  # the step between the format's denormals, below which no relative error goes


class WriteSteps(Enum):
    """How finely the images that one instruction may write store a channel. It is 0 where none has such a channel."""

    PER_UNIT = auto()  # the steps from 0 to 1 of a normalised channel
    PER_DOUBLING = auto()  # the steps from one power of two to the next, of a float of 16 bits or fewer


class TexelRange(Enum):
    """An end of the range of one channel in the images that an instruction may sample with anisotropy."""

    LEAST = auto()
    MOST = auto()


class ChannelFact(NamedTuple):
    """A fact about one channel of the images that an instruction may use."""

    kind: WriteSteps | TexelRange
    channel: str  # one of CHANNELS


ImageFacts = dict[ImageFact, float]


def find_image_facts(
    job: Job, steps: Sequence[Dispatch | Draw], places: frozenset[Place], bits: PrecisionBits
) -> dict[ImageFact | ChannelFact, float]:
    """Return every fact about what these steps bind at these places. One that does not apply is 0."""
    images, samplers, formats = _find_bound_resources(job, steps, places)
    facts = dict.fromkeys(ImageFact, 0.0)
    facts |= _describe_images(images, samplers)
    facts |= _describe_sampler_limits(bits)
    facts |= _describe_rasteriser(job, steps, bits)
    facts[ImageFact.IS_NORMALISED] = float(any(map(is_normalised, formats)))
    for format in formats or ["R32_SFLOAT"]:
        for fact, error in _find_format_errors(format).items():
            facts[fact] = max(facts[fact], error)
    ranges = _describe_ranges(job, steps, places, samplers)
    return dict([*facts.items(), *_describe_channels(formats).items(), *ranges.items()])


def _describe_ranges(
    job: Job, steps: Sequence[Dispatch | Draw], places: frozenset[Place], samplers: list[Sampler]
) -> dict[ChannelFact, float]:
    """Return the range of each channel in the images at these places. Only an anisotropic sampler has a use for it."""
    ranges: list[list[Range]] = []
    if any(sampler.anisotropy for sampler in samplers):
        bindings = (each for step in steps for each in step.bindings if ("binding", each.set, each.binding) in places)
        for descriptor in (descriptor for binding in bindings for descriptor in binding.descriptors):
            if isinstance(image := job.resources[descriptor.resource], Image):
                ranges.append(find_texel_ranges(image, descriptor.swizzle))
        if any("clamp_to_border" in sampler.wrap for sampler in samplers):
            ranges.append([(0.0, 1.0)] * len(CHANNELS))
    facts = {}
    for at, channel in enumerate(CHANNELS):
        facts[ChannelFact(TexelRange.LEAST, channel)] = min((each[at][0] for each in ranges), default=0.0)
        facts[ChannelFact(TexelRange.MOST, channel)] = max((each[at][1] for each in ranges), default=0.0)
    return facts


def _describe_channels(formats: list[str]) -> dict[ChannelFact, float]:
    """Return how finely each channel is stored. Of several formats, the coarsest counts."""
    facts = {}
    for steps in WriteSteps:
        for channel in CHANNELS:
            counts = [_count_steps(format, channel, steps) for format in formats]
            facts[ChannelFact(steps, channel)] = float(min(filter(None, counts), default=0))
    return facts


def _count_steps(format: str, channel: str, steps: WriteSteps) -> int:
    """Return how many steps of this kind one channel of a format has, or 0 if it is of another kind or missing."""
    width = channel_bits(format).get(channel, 0)
    if steps is WriteSteps.PER_DOUBLING:
        return 1 << _FRACTION_BITS[width] if "FLOAT" in format and width in _FRACTION_BITS else 0
    if "NORM" in format and width:  # the steps of sRGB are uneven, so `bounds.py` allows for writing that
        return _find_largest_integer(format, width)
    return 0


def _find_largest_integer(format: str, width: int) -> int:
    """Return the integer that stands for 1 in a normalised channel."""
    sign_bits = 1 if "SNORM" in format else 0
    return max((1 << (width - sign_bits)) - 1, 1)


def _describe_images(images: list[Image], samplers: list[Sampler]) -> ImageFacts:
    """Return the facts about size, filtering and contents. The smallest image has the loosest coordinates."""
    counts_in_texels = any(not sampler.normalized for sampler in samplers)
    sizes = [(1, 1, 1)] if counts_in_texels or not images else [image.size for image in images]
    width, height, depth = (min(along_axis) for along_axis in zip(*sizes, strict=True))
    ratio = max(max(along_axis) / min(along_axis) for along_axis in zip(*sizes, strict=True))
    anisotropy = max((each.anisotropy for each in samplers), default=0.0)
    is_filtered = anisotropy or any(
        "linear" in (each.mag_filter, each.min_filter, each.mip_filter) for each in samplers
    )
    last_level = max((image.mips for image in images), default=1) - 1
    highest_level = max((ceil(each.max_lod) for each in samplers), default=last_level)
    magnitudes = [np.abs(np.frombuffer(each.data, "<f4")) for each in images if each.format.endswith("32_SFLOAT")]
    tiny = _SINGLE.smallest_normal / _SINGLE.ulp  # below this, a value's ULP is a denormal
    return {
        ImageFact.WIDTH: width,
        ImageFact.HEIGHT: height,
        ImageFact.DEPTH: depth,
        ImageFact.LAST_LEVEL: max(0, min(last_level, highest_level)),
        ImageFact.LARGER_BY_LEVELS: log2(ratio),
        ImageFact.SAMPLER_BIAS: max((each.lod_bias for each in samplers), default=0.0),
        ImageFact.LEAST_LEVEL: max([0.0, *(each.min_lod for each in samplers)]),
        ImageFact.ANISOTROPY_LEVELS: log2(max(anisotropy, 1.0)),
        ImageFact.IS_ANISOTROPIC: float(anisotropy > 0),
        ImageFact.IS_FILTERED: float(bool(is_filtered)),
        ImageFact.HAS_TINY_TEXELS: float(any(((each > 0) & (each < tiny)).any() for each in magnitudes)),
        ImageFact.HAS_NON_FINITE_TEXELS: float(not all(np.isfinite(each).all() for each in magnitudes)),
    }


def _describe_sampler_limits(bits: PrecisionBits) -> ImageFacts:
    """Return the facts about how precisely the devices sample."""
    return {
        ImageFact.SUBTEXEL_STEP: 2.0**-bits.texel,
        ImageFact.LOD_STEP: 2.0**-bits.mipmap,
        ImageFact.LOWEST_BIAS_LIMIT: bits.lowest_bias_limit,
        ImageFact.HIGHEST_BIAS_LIMIT: bits.highest_bias_limit,
    }


def _describe_rasteriser(job: Job, steps: Sequence[Dispatch | Draw], bits: PrecisionBits) -> ImageFacts:
    """Return the facts about how precisely the devices place vertices and samples in these steps."""
    draws = [step for step in steps if isinstance(step, Draw) and (step.targets or step.depth)]
    targets = [job.resources[draw.depth or draw.targets[0].image] for draw in draws]
    multisampled = any(isinstance(target, Image) and target.samples > 1 for target in targets)
    subpixel_step = 2.0**-bits.pixel
    facts = {
        ImageFact.SUBPIXEL_STEP: subpixel_step,
        ImageFact.POSITION_FREEDOM: _HALF_A_PIXEL if multisampled else 0.0,
    }
    if draws:
        draw = min(draws, key=lambda each: each.size)
        facts |= _describe_grid(draw, subpixel_step)
        if not bits.own_sampler:
            facts |= _describe_primitives(draw, subpixel_step) | _describe_depth(job, draw)
    return facts


def _describe_grid(draw: Draw, subpixel_step: float) -> ImageFacts:
    """Return the facts about where a draw's subpixel grid lies in clip space."""
    view = draw.rasteriser.viewport or Viewport(0, 0, *draw.size)
    return {
        ImageFact.CLIP_STEP_X: _CLIP_SPACE_WIDTH * subpixel_step / view.width,
        ImageFact.CLIP_STEP_Y: _CLIP_SPACE_WIDTH * subpixel_step / (view.height or 1),
        ImageFact.GRID_PHASE_X: (view.x + view.width / 2) / subpixel_step % 1,
        ImageFact.GRID_PHASE_Y: (view.y + view.height / 2) / subpixel_step % 1,
    }


def _describe_primitives(draw: Draw, subpixel_step: float) -> ImageFacts:
    """Return the facts about a draw's kind of primitive. A device may draw a line up to a whole pixel off."""
    return {
        ImageFact.STEPS_ASTRAY: 1 / subpixel_step if draw.topology.startswith("line") else 1.0,
        ImageFact.DRAWS_POINTS: float(draw.topology == "point_list"),
    }


def _describe_depth(job: Job, draw: Draw) -> ImageFacts:
    """Return how far a fragment's depth may be off, in clip space.

    It is interpolated to 1 part in 10^5, and rounded to its format. The unit of a bias is up to two steps of that.
    """
    image, state = job.resources.get(draw.depth or ""), draw.rasteriser
    view = state.viewport or Viewport(0, 0, *draw.size)
    if not isinstance(image, Image) or view.min_depth == view.max_depth:
        return {}
    step = 2.0 ** -min(channel_bits(image.format)["D"], _DEPTH_BITS_OF_A_FLOAT)
    error = step * is_normalised(image.format) + 2 * step * abs(state.depth_bias.constant if state.depth_bias else 0)
    near = -1.0 if state.depth_from_minus_one else 0.0
    depth_per_unit = (view.max_depth - view.min_depth) / (1 - near)
    error += abs(view.min_depth - near * depth_per_unit) * FIXED_FUNCTION_ERROR  # of the depth that z = 0 gives
    return {
        ImageFact.DEPTH_RELATIVE_ERROR: FIXED_FUNCTION_ERROR,
        ImageFact.DEPTH_ABSOLUTE_ERROR: error / abs(depth_per_unit),
        ImageFact.NEAR_PLANE: near,
    }


def _find_bound_resources(
    job: Job, steps: Sequence[Dispatch | Draw], places: frozenset[Place]
) -> tuple[list[Image], list[Sampler], list[str]]:
    """Return the images and samplers at these places, and the formats of those images and of any texel buffers."""
    names: list[tuple[str, int]] = []  # each with the first level that is seen of it
    formats: list[str] = []
    for step in steps:
        bindings = [each for each in step.bindings if ("binding", each.set, each.binding) in places]
        for descriptor in (descriptor for binding in bindings for descriptor in binding.descriptors):
            names += [(name, descriptor.base_mip) for name in (descriptor.resource, descriptor.sampler) if name]
            if descriptor.format:
                formats.append(descriptor.format)
        if isinstance(step, Draw):
            names += [(target.image, 0) for target in step.targets if ("output", target.location, 0) in places]
    resources = [(job.resources[name], base_mip) for name, base_mip in names]
    images = [_from_level(each, base_mip) for each, base_mip in resources if isinstance(each, Image)]
    samplers = [each for each, _ in resources if isinstance(each, Sampler)]
    return images, samplers, formats + [image.format for image in images]


def _from_level(image: Image, level: int) -> Image:
    """Return an image with the size and the levels that a view of it has, which starts at this level."""
    width, height, depth = (max(1, side >> level) for side in image.size)
    return replace(image, size=(width, height, depth), mips=image.mips - level)


def _find_format_errors(format: str) -> ImageFacts:
    """Return the errors that Vulkan allows for one format. A filter may work at the format's own precision."""
    widths = channel_bits(format)
    colour_widths = [width for channel, width in widths.items() if channel != "A"]
    narrowest = min(colour_widths or widths.values())
    if is_normalised(format):
        step = 1 / _find_largest_integer(format, narrowest)
        decoding = step * format.endswith("_BLOCK") + _ROUGH_DECODING_ERROR * format.startswith(_ROUGH_FORMATS)
        if "SRGB" in format:
            decoding = decoding * _STEEPEST_SRGB + step / 2
        return {
            ImageFact.READ_RELATIVE_ERROR: FIXED_FUNCTION_ERROR,  # a read divides by the largest integer
            ImageFact.READ_ABSOLUTE_ERROR: decoding,
            ImageFact.FILTER_ABSOLUTE_ERROR: step,
        }
    if "FLOAT" in format and narrowest in _FRACTION_BITS:
        ulp = 2.0 ** -_FRACTION_BITS[narrowest]
        return {
            ImageFact.FILTER_RELATIVE_ERROR: ulp,
            ImageFact.FILTER_DENORMAL_STEP: ulp * FORMATS[16].smallest_normal,  # all three have the exponents of a half
        }
    return {ImageFact.FILTER_RELATIVE_ERROR: FIXED_FUNCTION_ERROR}
