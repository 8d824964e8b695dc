"""Makes frames of any Jobs, for the tests of seeds and audits. No test here needs what the capturing device wrote."""

import hashlib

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
    Read,
    Sampler,
    Shader,
    Target,
)
from gpuval.spirv.tools.glsl import GlslSource, build
from tests.frames.scenes import VERTEX

FRAGMENT_HEAD = """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
"""


def module(text, stage):
    """Return the name that a frame gives a module, and the module."""
    binary = build(GlslSource(text, stage, "vulkan1.1"), f"own.{stage}")
    return f"{hashlib.sha256(binary).hexdigest()[:12]}.{stage}.spv", binary


def _bind(given, buffer_kind):
    """Return the resources and the bindings for arrays and images, which take the bindings from 0 on."""
    resources, bindings = {}, []
    for number, each in enumerate(given):
        name = f"resource{number}"
        if isinstance(each, Image):
            resources |= {name: each, "sampler": Sampler()}
            bindings.append(Binding(0, number, "combined_image_sampler", (Descriptor(name, "sampler"),)))
        else:
            resources[name] = Buffer(each.tobytes())
            bindings.append(Binding(0, number, buffer_kind, (Descriptor(name),)))
    return resources, tuple(bindings)


def draw(fragment, *given, size=(32, 32), area=(-1, -1, 1, 1), vertex=VERTEX):
    """Return a draw of one rectangle. The fragment shader's text starts on line 4."""
    modules = dict([module(vertex, "vert"), module(FRAGMENT_HEAD + fragment, "frag")])
    resources, bindings = _bind(given, "uniform_buffer")
    left, top, right, bottom = area
    resources["corners"] = Buffer(np.float32([left, top, right, top, left, bottom, right, bottom]).tobytes())
    resources["color0"] = Image("R8G8B8A8_UNORM", (*size, 1), bytes(4 * size[0] * size[1]))
    corners = (Attribute(0, "corners", "R32G32_SFLOAT", 8),)
    step = Draw(*map(Shader, modules), bindings, (Target(0, "color0"),), size, 4, "triangle_strip", corners)
    return Job(modules, resources, (step, Read("color0", "color0")))


def dispatch(kernel, *given, groups=(1, 1, 1), push=(), spec=()):
    """Return a dispatch that writes the last of its buffers. `push` and `spec` are integers."""
    name, binary = module(kernel, "comp")
    resources, bindings = _bind(given, "storage_buffer")
    written = list(resources)[-1]
    if push:
        resources["push"] = Buffer(np.int32(push).tobytes())
    shader = Shader(name, spec=tuple((spec_id, np.int32(value).tobytes()) for spec_id, value in enumerate(spec)))
    step = Dispatch(shader, bindings, groups, "push" if push else None)
    return Job({name: binary}, resources, (step, Read(written, written)))


def store(folder, *jobs):
    """Write a frame whose events are 10, 20 and so on. Return the name of the last step's last shader as an input."""
    blobs, stored = BlobWriter(lambda name, packed: write_atomic(folder / "blobs" / name, packed)), []
    for number, job in enumerate(jobs, 1):
        for name, binary in job.modules.items():
            write_atomic(folder / "shaders" / name, binary)
        captured = {read.label: job.resources[read.resource].data for read in job.steps[1:]}
        data = blobs.take_bytes_from(StepData(replace(job, modules={}), captured), most_inline=256)
        stored.append(StoredStep(10 * number, "a call", (), tuple(job.modules), (), data))
    manifest = Manifest(
        version=FRAME_VERSION,
        capture="own.rdc",
        renderdoc="1.24",
        device=CapturingDevice("a phone"),
        steps=tuple(stored),
        blobs=blobs.index,
    )
    write_atomic(folder / "frame.json", msgspec.json.encode(manifest))
    return f"{folder}@{name.removesuffix('.spv')}"
