"""Refuses a Job that no device could run, before anything is allocated. What one device lacks is found later."""

from collections.abc import Iterable
from typing import TypeVar

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.runtime.draw_checks import COMPARES, are_floats, check_state, control_spans
from gpuval.runtime.errors import require_in_job as _require
from gpuval.runtime.job import (
    JOB_VERSION,
    Binding,
    Buffer,
    Clear,
    Copy,
    Descriptor,
    Dispatch,
    Draw,
    Image,
    Read,
    Sampler,
    Shader,
    Step,
    Timestamp,
    Write,
)
from gpuval.runtime.registry import format_of, mip_extent, mip_offsets, read_size
from gpuval.runtime.wire import JobShape

MAX_MODULE_BYTES = 32 << 20
MAX_RESOURCE_BYTES = 1 << 30
MAX_JOB_BYTES = 4 << 30  # resources, and what is read back
MAX_RESOURCES = 16_384
MAX_STEPS = 100_000
MAX_DESCRIPTORS = 65_536  # in one step
MAX_INVOCATIONS = 1 << 32  # workgroups of a dispatch, or vertices of a draw

_UINT32 = 1 << 32
_MAX_VIEWS = 32  # the bits of a view mask
_SPIRV_MAGIC = b"\x03\x02\x23\x07"
_BORDERS = [f"{a}_{b}" for a in ("FLOAT", "INT") for b in ("TRANSPARENT_BLACK", "OPAQUE_BLACK", "OPAQUE_WHITE")]
Kind = TypeVar("Kind", Buffer, Image, Sampler)


def check_shape(shape: JobShape) -> None:
    job = shape.job
    _require(job.version == JOB_VERSION, f"its version is {job.version}, and this gpuval runs version {JOB_VERSION}")
    _within(len(job.resources), MAX_RESOURCES, "resources")
    _within(len(job.steps), MAX_STEPS, "steps")
    for name, module in job.modules.items():
        _within(len(module), MAX_MODULE_BYTES, f"bytes in module {name!r}")
        whole = len(module) >= 20 and len(module) % 4 == 0
        _require(whole and module.startswith(_SPIRV_MAGIC), f"module {name!r} is not little-endian SPIR-V")
    for name, resource in job.resources.items():
        if isinstance(resource, Sampler):
            _check_sampler(name, resource)
        elif isinstance(resource, Image):
            _check_image(name, resource, shape.sizes.get(name, 0))
        else:
            _check_buffer(shape, name, resource)
    for step in dict.fromkeys(job.steps):
        _check_step(shape, step)
    _distinct((step.label for step in job.steps if isinstance(step, Read | Timestamp)), "Reads have the label")
    _within(footprint(shape), MAX_JOB_BYTES, "bytes in resources and outputs")


def packed_size(shape: JobShape, name: str) -> int:
    resource = shape.job.resources[name]
    return mip_offsets(resource)[-1] if isinstance(resource, Image) else shape.sizes.get(name, 0)


def size_read(shape: JobShape, read: Read) -> int:
    resource = shape.job.resources[read.resource]
    return read_size(resource, read) if isinstance(resource, Image) else packed_size(shape, read.resource)


def footprint(shape: JobShape) -> int:
    reads = (size_read(shape, step) for step in shape.job.steps if isinstance(step, Read))
    cut = (each for each in shape.job.resources.values() if isinstance(each, Image) and each.areas)
    held = sum(packed_size(shape, name) for name in shape.job.resources) + sum(map(_count_unpacked_bytes, cut))
    return held + sum(reads)


def _count_unpacked_bytes(image: Image) -> int:
    """Return the size of an image with areas as the device holds it."""
    return image.size[0] * image.size[1] * format_of(image.format).size


def _within(count: int, limit: int, what: str) -> None:
    _require(count <= limit, f"{count:,} {what} is over the limit of {limit:,}")


def _distinct(values: Iterable[object], complaint: str) -> None:
    seen = set()
    for value in values:
        _require(value not in seen, f"two {complaint} {value!r}")
        seen.add(value)


def _unsigned(what: str, *values: int) -> None:
    _require(all(0 <= value < _UINT32 for value in values), f"{what} must be from 0 to {_UINT32 - 1:,}")


def _find(shape: JobShape, name: str | None, kind: type[Kind]) -> Kind:
    resource = shape.job.resources.get(name) if name is not None else None
    if not isinstance(resource, kind):
        raise InputError(f"bad Job: there is no {kind.__name__.lower()} named {name!r}")
    return resource


def _buffer_size(shape: JobShape, name: str) -> int:
    _find(shape, name, Buffer)
    return shape.sizes.get(name, 0)


def _check_buffer(shape: JobShape, name: str, buffer: Buffer) -> None:
    size = shape.sizes.get(name, 0)
    _within(size, MAX_RESOURCE_BYTES, f"bytes in buffer {name!r}")
    for offset, target in buffer.addresses:
        _find(shape, target, Buffer)
        _require(0 <= offset <= size - 8, f"an address at byte {offset} does not fit in buffer {name!r}")


def _check_image(name: str, image: Image, given: int) -> None:
    width, height, depth = image.size
    what = f"{image.view} image {name!r}"
    _require(min(*image.size, image.layers, image.mips) >= 1, f"{what} needs a size, layers and mips of at least 1")
    flat = (depth == 1 or image.view == "3d") and (height == 1 or not image.view.startswith("1d"))
    square = width == height or not image.view.startswith("cube")
    _require(flat and square, f"{what} cannot be {width}x{height}x{depth}")
    group = 6 if image.view.startswith("cube") else 1
    layered = image.layers % group == 0 if image.view.endswith("array") else image.layers == group
    _require(layered, f"{what} cannot have {image.layers} layers")
    _require(image.mips <= max(image.size).bit_length(), f"{what} is too small for {image.mips} mip levels")
    _require(image.samples in (1, 2, 4, 8, 16, 32, 64), f"{what} cannot have {image.samples} samples")
    plain = image.view.startswith("2d") and image.mips == 1
    _require(image.samples == 1 or plain, f"{what} is multisampled, so it must be 2d with one mip level")
    if image.areas:
        _check_areas(what, image)
    size = mip_offsets(image)[-1]
    _within(size * image.samples, MAX_RESOURCE_BYTES, f"bytes in {what}")
    _require(given in (0, size, size * image.samples), f"{what} holds {size:,} bytes, but its data has {given:,}")
    texel = format_of(image.format)
    _require(image.samples == 1 or not texel.is_compressed, f"{what} is compressed, so it cannot be multisampled")
    if image.stencil:
        _require(texel.stencil, f"{what} is given a stencil, which {image.format} does not have")
        texels, stencils = size // texel.size, len(image.stencil)
        fits = stencils in (texels, texels * image.samples)
        _require(fits, f"{what} has {texels:,} texels, but its stencil has {stencils:,} bytes")
        if image.mips > 1:
            raise UnsupportedError(f"{what}: only a stencil of one level can be loaded")


def _check_areas(what: str, image: Image) -> None:
    is_plain = image.mips == image.layers == image.samples == image.size[2] == 1
    _require(is_plain and not format_of(image.format).is_compressed, f"{what} is not plain, so it cannot have areas")
    _within(_count_unpacked_bytes(image), MAX_RESOURCE_BYTES, f"bytes in {what}")
    for x, y, width, height in image.areas:
        fits = 0 <= x < x + width <= image.size[0] and 0 <= y < y + height <= image.size[1]
        _require(fits, f"{what} has an area that is empty or outside it")


def _check_sampler(name: str, sampler: Sampler) -> None:
    _require(sampler.compare in (None, *COMPARES), f"sampler {name!r} has the unknown comparison {sampler.compare!r}")
    _require(sampler.border in _BORDERS, f"sampler {name!r} has the unknown border {sampler.border!r}")
    _require(-1e9 <= sampler.min_lod <= sampler.max_lod <= 1e9, f"sampler {name!r} has no range of levels")
    clamps = all(wrap in ("clamp_to_edge", "clamp_to_border") for wrap in sampler.wrap[:2])
    plain = clamps and sampler.min_filter == sampler.mag_filter and sampler.compare is None
    _require(sampler.normalized or plain, f"unnormalized sampler {name!r} must clamp, with one filter and no compare")
    _require(are_floats(sampler.lod_bias), f"sampler {name!r} has a bias that is not finite")
    possible = sampler.anisotropy == 0 or (sampler.normalized and 1 <= sampler.anisotropy <= 1e9)
    _require(possible, f"sampler {name!r} cannot have an anisotropy of {sampler.anisotropy:g}")


def _check_step(shape: JobShape, step: Step) -> None:
    match step:
        case Dispatch():
            _check_shader_step(shape, step, step.shader)
            _unsigned("a number of workgroups", *step.groups)
            _within(step.groups[0] * step.groups[1] * step.groups[2], MAX_INVOCATIONS, "workgroups")
            _require(all(b.kind != "input_attachment" for b in step.bindings), "a dispatch has an input attachment")
            _check_control_spans(shape, step)
        case Draw():
            _check_shader_step(shape, step, step.vertex, step.fragment)
            _check_vertices(shape, step)
            _check_control_spans(shape, step)
            _check_attachments(shape, step)
            check_state(step)
        case Clear():
            _require_uncompressed(_find(shape, step.image, Image).format, "cleared")
            _require(0 <= step.stencil <= 0xFF, f"a stencil cannot be cleared to {step.stencil}")
        case Copy():
            for name in (step.source, step.target):
                if getattr(_packed(shape, name), "samples", 1) > 1:
                    raise UnsupportedError(f"multisampled image {name!r} cannot be copied")
        case Write():
            fits = 0 <= step.offset <= _buffer_size(shape, step.buffer) - len(step.data)
            _require(fits, f"{len(step.data):,} bytes at {step.offset:,} do not fit in buffer {step.buffer!r}")
        case Read() if step.stencil:
            image = _find(shape, step.resource, Image)
            plain = format_of(image.format).stencil and image.mips == 1
            _require(plain, f"image {step.resource!r} has no stencil of one level to read")
        case Read():
            _packed(shape, step.resource)


def _require_uncompressed(format: str, use: str) -> None:
    _require(not format_of(format).is_compressed, f"{format} is compressed, so it cannot be {use}")


def _check_control_spans(shape: JobShape, step: Dispatch | Draw) -> None:
    _require(not step.indirect or step.indirect.offset % 4 == 0, "indirect arguments must be at a multiple of 4 bytes")
    for what, span in control_spans(step).items():
        size = _buffer_size(shape, span.buffer)
        _require(span.start >= 0 and span.end <= size, f"the {what} are outside buffer {span.buffer!r}")


def _packed(shape: JobShape, name: str) -> object:
    resource = shape.job.resources.get(name)
    _require(isinstance(resource, Buffer | Image), f"there is no buffer or image named {name!r}")
    return resource


def _check_shader_step(shape: JobShape, step: Dispatch | Draw, *shaders: Shader) -> None:
    for shader in shaders:
        _require(shader.module in shape.job.modules, f"there is no module named {shader.module!r}")
        _distinct((number for number, _ in shader.spec), "specialisation constants have the id")
        _unsigned("a specialisation id", *(number for number, _ in shader.spec))
        _require(all(len(v) in (1, 2, 4, 8) for _, v in shader.spec), "a specialisation constant is 1, 2, 4 or 8 bytes")
    if step.push is not None:
        _find(shape, step.push, Buffer)
    _distinct(((binding.set, binding.binding) for binding in step.bindings), "bindings have the set and number")
    _within(sum(len(binding.descriptors) for binding in step.bindings), MAX_DESCRIPTORS, "descriptors")
    for binding in step.bindings:
        _unsigned("a set, a binding and an attachment index", binding.set, binding.binding, binding.attachment)
        _require(binding.descriptors, f"set {binding.set} binding {binding.binding} has no descriptor")
        for descriptor in binding.descriptors:
            _check_descriptor(shape, binding, descriptor)


def _check_descriptor(shape: JobShape, binding: Binding, descriptor: Descriptor) -> None:
    name, swizzle = descriptor.resource, descriptor.swizzle
    _require(len(swizzle) == 4 and set(swizzle) <= set("RGBA01"), f"{name!r} has the unknown swizzle {swizzle!r}")
    is_sampled = binding.kind in ("sampled_image", "combined_image_sampler")
    _require(is_sampled or swizzle == "RGBA", f"{name!r} has a swizzle, which only a sampled image can have")
    if binding.kind == "sampler":
        _find(shape, name, Sampler)
    elif binding.kind.endswith("buffer"):
        room = _buffer_size(shape, name) - descriptor.offset
        size = room if descriptor.size is None else descriptor.size
        _require(descriptor.offset >= 0 and 0 < size <= room, f"the range bound of buffer {name!r} is empty or outside")
        if "texel" in binding.kind:
            _require(descriptor.format, f"texel buffer {name!r} has no format")
            _require_uncompressed(descriptor.format or "", "in a texel buffer")
            _require(size >= format_of(descriptor.format or "").size, f"texel buffer {name!r} holds no whole texel")
    else:
        image = _find(shape, name, Image)
        _require(0 <= descriptor.base_mip < image.mips, f"image {name!r} has no mip level {descriptor.base_mip}")
        has_stencil = is_sampled and format_of(image.format).stencil
        _require(has_stencil or not descriptor.stencil, f"image {name!r} has no stencil that a shader could sample")
        if not is_sampled:
            _require_uncompressed(image.format, f"bound as {binding.kind}")
        if binding.kind == "combined_image_sampler":
            sampler = _find(shape, descriptor.sampler, Sampler)
            if swizzle != "RGBA" and "OPAQUE_BLACK" in sampler.border and "clamp_to_border" in sampler.wrap:
                raise UnsupportedError(f"Vulkan leaves the opaque black border of swizzled image {name!r} undefined")


def _check_vertices(shape: JobShape, draw: Draw) -> None:
    if draw.indices:
        vertices = 0  # the indices decide, and `check_contents` reads those
        _unsigned("a number of indices", draw.indices.first, draw.vertices)
        _require(-_UINT32 <= 2 * draw.first_vertex < _UINT32, "what is added to each index must fit 32 bits")
    else:
        vertices = draw.first_vertex + draw.vertices
        _unsigned("a number of vertices", draw.first_vertex, draw.vertices, vertices)
    _unsigned("a number of instances", draw.first_instance, draw.instances, draw.first_instance + draw.instances)
    _within(draw.vertices * draw.instances, MAX_INVOCATIONS, "vertices in all instances")
    _distinct((attribute.location for attribute in draw.attributes), "attributes have the location")
    for attribute in draw.attributes:
        _unsigned("an attribute's location, stride and offset", attribute.location, attribute.stride, attribute.offset)
        _require_uncompressed(attribute.format, "an attribute")
        count = draw.first_instance + draw.instances if attribute.per_instance else vertices
        end = attribute.offset + max(0, count - 1) * attribute.stride + format_of(attribute.format).size
        enough = end <= _buffer_size(shape, attribute.buffer)
        unit = "instances" if attribute.per_instance else "vertices"
        _require(enough, f"buffer {attribute.buffer!r} is too short for {count:,} {unit}")


def _check_attachments(shape: JobShape, draw: Draw) -> None:
    _require(min(draw.size) >= 1, "a draw must be at least 1x1")
    _require(
        1 <= draw.layers <= (_MAX_VIEWS if draw.multiview else _UINT32 - 1), f"{draw.layers} layers cannot be drawn"
    )
    has_stencil = draw.depth and format_of(_find(shape, draw.depth, Image).format).stencil
    _require(has_stencil or not (draw.stencil or draw.stencil_faces), "a draw with a stencil test has no stencil")
    _unsigned("a target's location", *(target.location for target in draw.targets))
    _distinct((target.location for target in draw.targets), "targets have the location")
    drawn = [(target.image, target.mip) for target in draw.targets] + ([(draw.depth, 0)] if draw.depth else [])
    _distinct(drawn, "targets have the image and level")
    inputs = [b for b in draw.bindings if b.kind == "input_attachment"]
    for name, mip in drawn + [(d.resource, d.base_mip) for binding in inputs for d in binding.descriptors]:
        image = _find(shape, name, Image)
        _require(image.view != "3d", f"3d image {name!r} cannot be an attachment")
        _require_uncompressed(image.format, "an attachment")
        _require(0 <= mip < image.mips, f"image {name!r} has no mip level {mip}")
        for layer in (draw.layer, draw.layer + draw.layers - 1):
            _require(0 <= layer < image.layers, f"image {name!r} has no layer {layer}")
        width, height, _ = mip_extent(image, mip)
        _require(width >= draw.size[0] and height >= draw.size[1], f"image {name!r} is smaller than the draw")
    images = {name: _find(shape, name, Image) for name, _ in drawn}
    _require(len({image.samples for image in images.values()}) <= 1, "a draw's targets differ in their samples")
    for name, image in images.items():
        role = "depth" if name == draw.depth else "colour"
        _require(format_of(image.format).depth == (role == "depth"), f"{image.format} cannot be a {role} target")
