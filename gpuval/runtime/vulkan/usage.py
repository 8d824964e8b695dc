"""How a Job uses each resource, and whether the device allows that for its format."""

from collections import defaultdict
from collections.abc import Iterator

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.errors import FilterUnsupportedError, LimitError
from gpuval.runtime.job import Buffer, Dispatch, Draw, Image, Job, Sampler
from gpuval.runtime.registry import format_of, mip_offsets
from gpuval.runtime.vulkan.binding import constant
from gpuval.runtime.vulkan.marshal import Fields
from gpuval.runtime.vulkan.physical import ImageLimits, Physical

# For each use: its usage flag, and the format feature that it takes.
_USES = {
    "storage_buffer": ("BUFFER_USAGE_STORAGE_BUFFER_BIT", ""),
    "uniform_buffer": ("BUFFER_USAGE_UNIFORM_BUFFER_BIT", ""),
    "address": ("BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT|BUFFER_USAGE_STORAGE_BUFFER_BIT", ""),
    "storage_texel_buffer": ("BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT", "STORAGE_TEXEL_BUFFER"),
    "uniform_texel_buffer": ("BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT", "UNIFORM_TEXEL_BUFFER"),
    "vertex_buffer": ("BUFFER_USAGE_VERTEX_BUFFER_BIT", "VERTEX_BUFFER"),
    "index_buffer": ("BUFFER_USAGE_INDEX_BUFFER_BIT", ""),
    "indirect_buffer": ("BUFFER_USAGE_INDIRECT_BUFFER_BIT", ""),
    "storage_image": ("IMAGE_USAGE_STORAGE_BIT", "STORAGE_IMAGE"),
    "sampled_image": ("IMAGE_USAGE_SAMPLED_BIT", "SAMPLED_IMAGE"),
    "combined_image_sampler": ("IMAGE_USAGE_SAMPLED_BIT", "SAMPLED_IMAGE"),
    "linearly_filtered_image": ("IMAGE_USAGE_SAMPLED_BIT", "SAMPLED_IMAGE_FILTER_LINEAR"),
    "input_attachment": ("IMAGE_USAGE_INPUT_ATTACHMENT_BIT", ""),
    "colour_target": ("IMAGE_USAGE_COLOR_ATTACHMENT_BIT", "COLOR_ATTACHMENT"),
    "blended_target": ("IMAGE_USAGE_COLOR_ATTACHMENT_BIT", "COLOR_ATTACHMENT_BLEND"),
    "depth_target": ("IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT", "DEPTH_STENCIL_ATTACHMENT"),
}
TRANSFER = "BUFFER_USAGE_TRANSFER_SRC_BIT|BUFFER_USAGE_TRANSFER_DST_BIT"  # an image's flags have the same values


class Usage:
    """The ways in which a Job uses each resource, and the Vulkan usage flags and format features that those need."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._uses = list(dict.fromkeys(_uses(job)))
        self.flags: dict[str, int] = defaultdict(lambda: constant(TRANSFER))
        for name, use, _ in self._uses:
            self.flags[name] |= constant(_USES[use][0])
        self.addressed = [name for name, use, _ in self._uses if use == "address"]
        # With robust access, a vertex whose stride does not fit whole in its buffer may be read as zeros.
        self.padding: dict[str, int] = defaultdict(int)
        for draw in (step for step in dict.fromkeys(job.steps) if isinstance(step, Draw)):
            for attribute in draw.attributes:
                self.padding[attribute.buffer] = max(self.padding[attribute.buffer], attribute.stride)
        self.images = {
            name: _image_info(image, self.flags[name])
            for name, image in job.resources.items()
            if isinstance(image, Image)
        }

    def check(self, physical: Physical) -> None:
        wanted = [(name, use, self._format(name, given)) for name, use, given in self._uses if _USES[use][1]]
        # Every question is sent before any answer is read, which spares a phone round trips.
        for _, _, format_name in wanted:
            physical.ask_format(format_name)
        for info in self.images.values():
            physical.ask_image(info)
        for _, use, format_name in wanted:
            if not physical.format_has(format_name, _USES[use][1]):
                refusal = FilterUnsupportedError if use == "linearly_filtered_image" else UnsupportedError
                raise refusal(f"the device lacks format {format_name} for a {use.replace('_', ' ')}")
        for name, info in self.images.items():
            image = self._job.resources[name]
            assert isinstance(image, Image)
            if not (most := physical.image_limits(info)):
                raise UnsupportedError(f"the device lacks format {image.format} for {image.view} image {name!r}")
            _check_image(name, image, most)

    def _format(self, name: str, given: str | None) -> str:
        resource = self._job.resources[name]
        return resource.format if isinstance(resource, Image) else given or ""


def _uses(job: Job) -> Iterator[tuple[str, str, str | None]]:
    """Each resource's name, a use of it, and the format that a buffer is seen in."""
    for resource in job.resources.values():
        if isinstance(resource, Buffer):
            yield from ((target, "address", None) for _, target in resource.addresses)
    for step in dict.fromkeys(job.steps):
        if isinstance(step, Draw):
            yield from ((target.image, "colour_target", None) for target in step.targets)
            yield from ((attribute.buffer, "vertex_buffer", attribute.format) for attribute in step.attributes)
            yield from ((target.image, "blended_target", None) for target in step.targets if target.blend)
            if step.depth:
                yield step.depth, "depth_target", None
            if step.indices:
                yield step.indices.buffer, "index_buffer", None
        if isinstance(step, Dispatch | Draw) and step.indirect:
            yield step.indirect.buffer, "indirect_buffer", None
        bindings = step.bindings if isinstance(step, Dispatch | Draw) else ()
        separate = (each.resource for binding in bindings if binding.kind == "sampler" for each in binding.descriptors)
        any_filters = any(_filters(job.resources[name]) for name in separate)
        for binding in bindings:
            for descriptor in binding.descriptors if binding.kind != "sampler" else ():
                yield descriptor.resource, binding.kind, descriptor.format
                own = binding.kind == "combined_image_sampler" and _filters(job.resources[descriptor.sampler or ""])
                shared = binding.kind == "sampled_image" and any_filters
                image = job.resources[descriptor.resource]
                if isinstance(image, Image) and image.samples == 1 and (own or (shared and _is_colour(image))):
                    yield descriptor.resource, "linearly_filtered_image", None


def _is_colour(image: Image) -> bool:
    """A separate sampler may meet any image, but no shader that works filters integers."""
    return "INT" not in image.format and not format_of(image.format).depth


def _filters(sampler: object) -> bool:
    assert isinstance(sampler, Sampler)
    return sampler.compare is None and "linear" in (sampler.mag_filter, sampler.min_filter, sampler.mip_filter)


def _image_info(image: Image, usage: int) -> Fields:
    cube = image.view.startswith("cube")
    return {
        "flags": "IMAGE_CREATE_CUBE_COMPATIBLE_BIT" if cube else 0,
        "imageType": f"IMAGE_TYPE_{'2D' if cube else image.view[:2].upper()}",
        "format": f"FORMAT_{image.format}",
        "extent": image.size,
        "mipLevels": image.mips,
        "arrayLayers": image.layers,
        "samples": image.samples,
        "usage": usage,
    }


def _check_image(name: str, image: Image, most: ImageLimits) -> None:
    what = f"{image.format} image {name!r}"
    for amount, limit, unit in (
        *((side, longest, "texels a side") for side, longest in zip(image.size, most.extent, strict=True)),
        (image.layers, most.layers, "layers"),
        (image.mips, most.mips, "mip levels"),
    ):
        if amount > limit:
            raise LimitError(f"{what}: {amount:,} {unit} is over the device's limit of {limit:,}")
    if not most.samples & image.samples:
        raise UnsupportedError(f"{what}: the device lacks {image.samples} samples a pixel")
    if format_of(image.format).depth and any(offset % 4 for offset in mip_offsets(image)[:-1]):
        raise UnsupportedError(f"{what}: Vulkan cannot copy a depth level that starts off a multiple of 4 bytes")
