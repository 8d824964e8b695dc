"""Gives a Draw its counts, its indices and its attributes, with only the vertices that it reaches."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from gpuval.base.blobs import MAX_BLOB_BYTES
from gpuval.base.errors import UnsupportedError
from gpuval.frames.capture.export import Export, ExportedStep, Record
from gpuval.frames.capture.resources import StepResources
from gpuval.frames.capture.shaders import ShaderUse
from gpuval.runtime.job import Attribute, Buffer, Draw, Indices
from gpuval.spirv.enums import BuiltIn

_NUMERIC = {"Float": "SFLOAT", "UNormSRGB": "SRGB"}  # RenderDoc's other names are Vulkan's, but for their case


def with_vertices(draw: Draw, export: Export, step: ExportedStep, shader: ShaderUse, resources: StepResources) -> Draw:
    """The draw starts at vertex and instance 0, unless its shader would notice. Then zeros lead up to the first."""
    action, builtins = step.action, shader.interface.builtins
    keeps_vertex = BuiltIn.VertexIndex in builtins or BuiltIn.BaseVertex in builtins
    keeps_instance = BuiltIn.InstanceIndex in builtins or BuiltIn.BaseInstance in builtins
    indices, first_vertex = None, action["vertexOffset"] if keeps_vertex else 0
    if "Indexed" in step.flags:
        indices, least = _add_indices(export, step, resources, from_zero=not keeps_vertex)
        if action["baseVertex"] + least < 0:
            raise UnsupportedError("vertices before the start of their buffer")
        first_vertex = action["baseVertex"] if keeps_vertex else 0
    inputs, attributes, names = step.state["vertexInput"], [], {}
    for attribute in sorted(inputs["attributes"], key=lambda each: each["location"]):
        if attribute["location"] not in shader.inputs:
            continue
        number = attribute["binding"]
        rate = next(each for each in inputs["bindings"] if each["vertexBufferBinding"] == number)
        if rate["perInstance"] and rate["instanceDivisor"] != 1:
            raise UnsupportedError("an instance divisor")
        if not (reached := step.vertex_buffers.get(number)) or not reached.data:
            raise UnsupportedError(f"a vertex buffer for location {attribute['location']}")
        stride = inputs["vertexBuffers"][number]["byteStride"]
        if number not in names:
            lead = reached.first * stride if (keeps_instance if rate["perInstance"] else keeps_vertex) else 0
            data = export.read(reached.data)
            if lead + len(data) > MAX_BLOB_BYTES:
                raise UnsupportedError(f"a vertex buffer of over {MAX_BLOB_BYTES >> 20} MiB")
            name = export.get_name(inputs["vertexBuffers"][number]["resourceId"]) or f"vertices{number}"
            names[number] = resources.add(name, Buffer(bytes(lead) + data))
        format, offset = name_format(attribute["format"]), attribute["byteOffset"]
        attributes.append(Attribute(attribute["location"], names[number], format, stride, offset, rate["perInstance"]))
    return replace(
        draw,
        vertices=action["numIndices"],
        attributes=tuple(attributes),
        first_vertex=first_vertex,
        instances=action["numInstances"],
        first_instance=action["instanceOffset"] if keeps_instance else 0,
        indices=indices,
    )


def _add_indices(export: Export, step: ExportedStep, resources: StepResources, from_zero: bool) -> tuple[Indices, int]:
    """Return the draw's Indices, and the least of them as captured."""
    assembly = step.state["inputAssembly"]
    width, restart = assembly["indexBuffer"]["byteStride"] or 4, assembly["primitiveRestartEnable"]
    values = np.frombuffer(export.read(step.indices), f"<u{width}").copy()
    is_vertex = values != np.iinfo(values.dtype).max if restart else np.ones(len(values), bool)
    least = int(values[is_vertex].min()) if is_vertex.any() else 0
    if from_zero:
        values[is_vertex] -= least
    kind: Any = f"UINT{8 * width}"
    name = resources.add("indices", Buffer(values.tobytes() or bytes(width)))
    return Indices(name, kind, restart=restart and not is_vertex.all()), least


def name_format(format: Record) -> str:
    """Return Vulkan's name for the format of an attribute, which RenderDoc gives only by its parts."""
    numeric = _NUMERIC.get(format["compType"], format["compType"].upper())
    order = "BGRA" if format["is_bgra"] else "RGBA"
    if format["type"] == "Regular":
        return (
            "".join(f"{channel}{8 * format['compByteWidth']}" for channel in order[: format["compCount"]])
            + f"_{numeric}"
        )
    if format["type"] == "R10G10B10A2":
        return f"A2{order[2]}10G10{order[0]}10_{numeric}_PACK32"
    if format["type"] == "R11G11B10":
        return "B10G11R11_UFLOAT_PACK32"
    raise UnsupportedError(f"a vertex attribute of format {format['type']}")
