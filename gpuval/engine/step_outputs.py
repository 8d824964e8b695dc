"""Gives types and names to what the Job of a frame's step reads back, so that it is compared element by element."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.amber.datatypes import format_type
from gpuval.cases.amber.expectations import Snapshot
from gpuval.engine.differences import Output
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.harness.job_builder import flow_of
from gpuval.harness.resources.formats import count_depth_levels
from gpuval.harness.resources.pins import Pins
from gpuval.runtime.job import Buffer, Descriptor, Image, Job, Read, Shader
from gpuval.runtime.registry import format_of, mip_extent, mip_offsets
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import Resource, entry_points
from gpuval.spirv.reflect.layout import Field, printable

_STENCIL_FORMAT = "R8_UINT"


def list_step_outputs(job: Job) -> list[Output]:
    """Return the outputs of a Job that has one dispatch or draw, and then reads what that may have written."""
    step, *reads = job.steps
    assert isinstance(step, ShadedStep)
    reads_buffers = any(isinstance(job.resources[each.resource], Buffer) for each in reads if isinstance(each, Read))
    flows = [flow for shader in shaders_of(step).values() for flow in _find_flows(job, shader)] if reads_buffers else []
    outputs = []
    for read in reads:
        assert isinstance(read, Read)
        resource = job.resources[read.resource]
        if isinstance(resource, Image):
            if resource.areas:
                raise InputError(f"the step reads only a part of {read.resource!r}")
            levels = 0 if read.stencil else count_depth_levels(resource.format)
            format = _STENCIL_FORMAT if read.stencil else resource.format
            fields = _list_image_fields(read, resource)
            outputs += [Output(read.label, each, depth_levels=levels, format=format) for each in fields]
        elif isinstance(resource, Buffer):
            outputs += [Output(read.label, each) for each in _list_buffer_fields(read, len(resource.data), step, flows)]
    return outputs


def _list_image_fields(read: Read, image: Image) -> Iterator[Field]:
    """Yield the fields of each mip level. Its layers and samples lie along the same axis as the depth of a 3D image."""
    texel = format_type(_STENCIL_FORMAT if read.stencil else image.format)
    for mip, offset in enumerate(mip_offsets(image)[:-1]):
        width, height, depth = mip_extent(image, mip)
        name = f"{read.label} mip {mip}" if mip else read.label
        start = offset // format_of(image.format).size * texel.size
        for field in Snapshot(read.label, name, texel, (width, height, depth * image.layers * image.samples)).fields():
            yield _as_texels(replace(field, offset=start + field.offset))


def _as_texels(field: Field) -> Field:
    """Give a packed word or a depth the axis of channels that a picture has. The alpha of a BGRA texel stays apart."""
    if field.kind == "texel" or field.path.endswith(".a"):
        return field
    return replace(field, kind="texel", shape=(*field.shape, 1), strides=(*field.strides, field.itemsize))


def _find_flows(job: Job, shader: Shader) -> list[Flow]:
    ctx = Context(read_module(job.modules[shader.module]))
    pins = Pins(spec={spec_id: int.from_bytes(value, "little") for spec_id, value in shader.spec})
    return [flow_of(ctx, entry, pins) for entry in entry_points(ctx) if entry.name == shader.entry and entry.runnable]


def _list_buffer_fields(read: Read, size: int, step: ShadedStep, flows: list[Flow]) -> Iterator[Field]:
    """Yield the members of each block through which a shader may write a buffer. With none, yield its bytes."""
    bindings = {(binding.set, binding.binding): binding for binding in step.bindings}
    typed: set[tuple[int, int | None]] = set()  # the ranges that have fields; a range may be bound twice
    for flow in flows:
        for resource in flow.interface.resources:
            binding = bindings.get((resource.set, resource.binding))
            if not binding or ("binding", resource.set, resource.binding) not in flow.may_write:
                continue
            for descriptor in binding.descriptors:
                if descriptor.resource == read.resource and (descriptor.offset, descriptor.size) not in typed:
                    typed.add((descriptor.offset, descriptor.size))
                    yield from _list_descriptor_fields(flow, resource, descriptor, size)
    if not typed:
        yield Field(f"{printable(read.label)}[]", "<u1", 0, (size,), (1,))


def _list_descriptor_fields(flow: Flow, resource: Resource, descriptor: Descriptor, buffer_size: int) -> list[Field]:
    """Return the fields of one descriptor's range. A runtime array is as long as that range lets it be."""
    size = descriptor.size or buffer_size - descriptor.offset
    if descriptor.format:
        texel = format_type(descriptor.format)
        fields = Snapshot("", resource.name, texel, (size // texel.size, 1, 1)).fields()
    else:
        end_of_one, end_of_two = (
            max(each.end for each in flow.layout.fields(resource.type, resource.name, length)) for length in (1, 2)
        )
        stride = end_of_two - end_of_one
        length = max(1, 1 + (size - end_of_one) // stride) if stride else 1
        fields = list(flow.layout.fields(resource.type, resource.name, length))
    inside = filter(None, (_cut_to(field, size) for field in fields if field.kind != "pointer"))
    return [replace(each, offset=descriptor.offset + each.offset) for each in inside]


def _cut_to(field: Field, size: int) -> Field | None:
    """Return the part of a field that lies in so many bytes. An application may bind less than a block declares."""
    if field.end <= size:
        return field
    count = field.shape[0] + (size - field.end) // field.strides[0] if field.shape else 0
    return replace(field, shape=(count, *field.shape[1:])) if count > 0 else None
