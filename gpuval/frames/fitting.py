"""Gives a captured Job a form that a device can run, where Vulkan says that the two forms compute the same.

Only what the device lacks is changed, since a driver's bug may depend on the rest. Whatever has no exact replacement
stays, such as anisotropy or a clip space with depths from -1. The device then refuses the Job, and names what it lacks.
A depth format changes the outputs too, and so is fitted by `depth_formats.py`.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from gpuval.frames.decoding import Run, decode_image
from gpuval.runtime.draw_checks import INDEX_BYTES, control_spans
from gpuval.runtime.job import Binding, Buffer, Copy, Dispatch, Draw, Image, Indices, Job, Read, Resource, Sampler, Step
from gpuval.runtime.registry import format_of
from gpuval.spirv.enums import BuiltIn, Decoration, Op
from gpuval.spirv.ir.binary import read_module

Lacks = Callable[[str], bool]

_MOST_BYTES_KEPT = 256 << 20  # of decoded images, which many steps of a frame share
_WITHOUT_ALPHA = ("BC1_RGB_", "BC6H_", "ETC2_R8G8B8_")  # their plain formats have one
_decoded: OrderedDict[Image, Image] = OrderedDict()


def fit_job(job: Job, lacks: Lacks, run: Run) -> Job:
    """Return a Job that computes what this one does, without what the device lacks as far as that can be.

    The Job must have passed its checks, and hold its modules. `lacks` tells whether the device refuses a Job that names
    this among its `features`. `run` runs a Job on lavapipe, and is called only to decode BC.
    """
    resources = {name: _fit_resource(job, name, lacks, run) for name in job.resources}
    given_alpha = {
        name
        for name, old in job.resources.items()
        if isinstance(old, Image) and old.format.startswith(_WITHOUT_ALPHA) and resources[name] is not old
    }
    has_clear_border = any(
        isinstance(each, Sampler) and "clamp_to_border" in each.wrap and "TRANSPARENT" in each.border
        for each in resources.values()
    )
    steps: list[Step] = []
    for step in job.steps:
        if isinstance(step, Dispatch | Draw) and has_clear_border:
            step = replace(step, bindings=tuple(_hide_alpha(binding, given_alpha) for binding in step.bindings))
        if isinstance(step, Draw):
            step = _fit_indices(_fit_state(job, step, lacks), resources, lacks)
        steps.append(step)
    return replace(job, resources=resources, steps=tuple(steps))


def _fit_resource(job: Job, name: str, lacks: Lacks, run: Run) -> Resource:
    resource = job.resources[name]
    if isinstance(resource, Sampler) and resource.anisotropy == 1 and lacks("samplerAnisotropy"):
        return replace(resource, anisotropy=0.0)
    is_compressed = isinstance(resource, Image) and format_of(resource.format).is_compressed
    if isinstance(resource, Image) and is_compressed and not any(_moves_bytes_of(name, step) for step in job.steps):
        return _decode_once(resource, run) if lacks(f"{resource.format} SAMPLED_IMAGE") else resource
    return resource


def _moves_bytes_of(name: str, step: Step) -> bool:
    if isinstance(step, Copy):
        return name in (step.source, step.target)
    return isinstance(step, Read) and step.resource == name


def _decode_once(image: Image, run: Run) -> Image:
    plain = _decoded[image] = _decoded.pop(image) if image in _decoded else decode_image(image, run)
    while sum(len(each.data) for each in _decoded.values()) > _MOST_BYTES_KEPT:
        _decoded.popitem(last=False)
    return plain


def _hide_alpha(binding: Binding, images: set[str]) -> Binding:
    """Keep an alpha of 1 at a transparent border, as a format without alpha has there."""
    descriptors = tuple(
        replace(each, swizzle=each.swizzle.replace("A", "1")) if each.resource in images else each
        for each in binding.descriptors
    )
    return replace(binding, descriptors=descriptors)


def _fit_state(job: Job, draw: Draw, lacks: Lacks) -> Draw:
    state = draw.rasteriser
    if state.line_width != 1 and not draw.topology.startswith("line") and lacks("wideLines"):
        state = replace(state, line_width=1.0)
    if state.last_vertex_provokes and lacks("provokingVertexLast") and not _shows_provoking_vertex(job, draw):
        state = replace(state, last_vertex_provokes=False)
    if draw.indirect and draw.first_instance and lacks("drawIndirectFirstInstance"):
        draw = replace(draw, indirect=None)  # the step's own counts are the same
    return replace(draw, rasteriser=state)


def _shows_provoking_vertex(job: Job, draw: Draw) -> bool:
    modules = (job.modules[shader.module] for shader in (draw.vertex, draw.fragment))
    return draw.topology != "point_list" and any(map(_takes_from_one_vertex, modules))


@lru_cache(maxsize=64)
def _takes_from_one_vertex(binary: bytes) -> bool:
    """Tell whether a module has a varying that is not interpolated, or that depends on the order of the vertices."""
    decorations = (Decoration.Flat, Decoration.PerVertexKHR)
    built_ins = (BuiltIn.Layer, BuiltIn.ViewportIndex, BuiltIn.BaryCoordKHR, BuiltIn.BaryCoordNoPerspKHR)
    for inst in read_module(binary).instructions():
        if inst.opcode in (Op.Decorate, Op.MemberDecorate):
            decoration, *operands = inst.args[1 if inst.opcode == Op.Decorate else 2 :]
            if decoration in decorations or (decoration == Decoration.BuiltIn and operands[0] in built_ins):
                return True
    return False


def _fit_indices(draw: Draw, resources: dict[str, Resource], lacks: Lacks) -> Draw:
    """Drop a restart that no index asks for, and widen indices of 8 bits into a new buffer among the resources."""
    if not (indices := draw.indices):
        return draw
    name, start, end = control_spans(draw)["indices"]
    buffer = resources[name]
    assert isinstance(buffer, Buffer)
    values = np.frombuffer(memoryview(buffer.data)[start:end], f"<u{INDEX_BYTES[indices.type]}")
    restarts = (values == np.iinfo(values.dtype).max) & indices.restart
    restarts_a_list = indices.restart and draw.topology.endswith("list")
    if restarts_a_list and not restarts.any() and lacks("primitiveTopologyListRestart"):
        indices = replace(indices, restart=False)
    if indices.type == "UINT8" and lacks("indexTypeUint8"):
        while name in resources:
            name += " in 16 bits"
        resources[name] = Buffer(np.where(restarts, 0xFFFF, values.astype("<u2")).tobytes())
        return replace(draw, indices=Indices(name, "UINT16", restart=indices.restart), indirect=None)
    return replace(draw, indices=indices)
