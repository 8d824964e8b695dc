"""Makes small frames with no RenderDoc: each step runs on a real driver, which may be made to miscompile."""

import hashlib
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from gpuval.base.blobs import BlobWriter
from gpuval.base.files import write_atomic
from gpuval.frames.format import FRAME_VERSION, CapturingDevice, Manifest, StepData, StoredStep
from gpuval.runtime.job import (
    Attribute,
    Binding,
    Buffer,
    Descriptor,
    Dispatch,
    Draw,
    Image,
    Job,
    Rasteriser,
    Read,
    Shader,
    Target,
)
from gpuval.runtime.worker import Worker
from gpuval.spirv.tools.glsl import GlslSource, build
from tests.probe.faulty import Miscompiling

SIDE = 48
VERTEX = """#version 450
layout(location = 0) in vec2 corner;
layout(location = 0) out vec2 uv;
void main() {
    uv = corner * 0.5 + 0.5;
    gl_Position = vec4(corner, 0.5, 1.0);
}
"""
FRAGMENT = """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
layout(std140, binding = 0) uniform Params {{ vec4 tint; float gain; }} p;
void main() {{
{body}
}}
"""
FIRST_LINE = 6  # of a fragment shader's body
KERNEL = """#version 450
layout(local_size_x = 16) in;
layout(std430, binding = 0) readonly buffer Input {{ vec2 src[]; }};
layout(std430, binding = 1) buffer Output {{ uint count; vec2 dst[]; }};
void main() {{
    uint i = gl_GlobalInvocationID.x;
{body}
}}
"""
WHOLE = (-1, -1, 1, 1)


class Quad(NamedTuple):
    """A draw of one rectangle, given by its left, top, right and bottom in clip space."""

    body: str
    area: tuple = WHOLE
    tint: tuple = (0.8, 0.4, 0.6, 1.0)
    gain: float = 0.5
    missing: tuple = ()
    rasteriser: Rasteriser = Rasteriser()
    topology: str = "triangle_strip"


class Kernel(NamedTuple):
    """A dispatch whose input and output are two ranges of one buffer."""

    body: str
    missing: tuple = ()


def _module(text, stage):
    binary = build(GlslSource(text, stage, "vulkan1.1"), f"scene.{stage}")
    return f"{hashlib.sha256(binary).hexdigest()[:12]}.{stage}.spv", binary


def _draw(quad, picture, format):
    modules = dict([_module(VERTEX, "vert"), _module(FRAGMENT.format(body=quad.body), "frag")])
    left, top, right, bottom = quad.area
    resources = {
        "corners": Buffer(np.float32([left, top, right, top, left, bottom, right, bottom]).tobytes()),
        "params": Buffer(np.float32([*quad.tint, quad.gain, 0, 0, 0]).tobytes()),
        "color0": Image(format, (SIDE, SIDE, 1), picture),
    }
    draw = Draw(
        *map(Shader, modules),
        bindings=(Binding(0, 0, "uniform_buffer", (Descriptor("params"),)),),
        targets=(Target(0, "color0"),),
        size=(SIDE, SIDE),
        vertices=4,
        topology=quad.topology,
        rasteriser=quad.rasteriser,
        attributes=(Attribute(0, "corners", "R32G32_SFLOAT", 8),),
    )
    return Job(modules, resources, (draw, Read("color0", "color0")))


def _dispatch(kernel):
    name, binary = _module(KERNEL.format(body=kernel.body), "comp")
    memory = np.linspace(-2, 2, 64, dtype=np.float32).tobytes() + bytes(264)
    ranges = Descriptor("memory", size=256), Descriptor("memory", offset=256)
    bindings = tuple(Binding(0, number, "storage_buffer", (each,)) for number, each in enumerate(ranges))
    steps = Dispatch(Shader(name), bindings, (2, 1, 1)), Read("memory", "memory")
    return Job({name: binary}, {"memory": Buffer(memory)}, steps)


def capture(folder, device, steps, *faults, format="R8G8B8A8_UNORM"):
    """Write the frame of these steps, whose events are 10, 20 and so on. Each draw is made over the one before."""
    blobs = BlobWriter(lambda name, packed: write_atomic(folder / "blobs" / name, packed))
    picture, stored = bytes(4 * SIDE * SIDE), []
    with Worker(device, timeout=60) as worker:
        for number, step in enumerate(steps, 1):
            job = _draw(step, picture, format) if isinstance(step, Quad) else _dispatch(step)
            captured = Miscompiling(worker, *faults).run(job).data
            picture = captured.get("color0", picture)
            for name, binary in job.modules.items():
                write_atomic(folder / "shaders" / name, binary)
            data = None if step.missing else blobs.take_bytes_from(StepData(replace(job, modules={}), captured))
            call = "vkCmdDraw(4, 1)" if isinstance(step, Quad) else "vkCmdDispatch(2, 1, 1)"
            stored.append(StoredStep(10 * number, call, ("scene",), tuple(job.modules), step.missing, data))
    manifest = Manifest(
        version=FRAME_VERSION,
        capture="scene.rdc",
        renderdoc="1.24",
        device=CapturingDevice("a faulty phone" if faults else device.name),
        steps=tuple(stored),
        blobs=blobs.index,
    )
    write_atomic(folder / "frame.json", msgspec.json.encode(manifest))
    return folder
