"""Makes the Jobs of draws such as a game has, and checks one as a frame's step against some captured values."""

from functools import cache

import numpy as np
from msgspec.structs import replace

from gpuval.commands.check.steps import StepPlan
from gpuval.engine.sources.steps import StepInput
from gpuval.frames.format import CapturingDevice, StepData
from gpuval.pairs.modules import rewritten
from gpuval.runtime.job import (
    Attribute,
    Binding,
    Blend,
    Buffer,
    Descriptor,
    Draw,
    Equation,
    Image,
    Indices,
    Job,
    Rasteriser,
    Read,
    Sampler,
    Shader,
    Target,
)
from gpuval.runtime.registry import format_of
from gpuval.spirv.tools.glsl import GlslSource, build

VERTEX = """#version 450
layout(location = 0) in vec3 corner;
layout(location = 0) out vec2 uv;
layout(location = 1) out float light;
layout(std140, binding = 0) uniform Params { mat4 view; vec4 tint; } p;
void main() {
    uv = corner.xy * 0.5 + 0.5;
    light = corner.z * 0.8 + 0.6;
    gl_Position = p.view * vec4(corner + vec3(0.013, 0.007, -0.002) * gl_InstanceIndex, 1.0);
    gl_PointSize = 1.0;
}
"""
FRAGMENT = """#version 450
layout(location = 0) in vec2 uv;
layout(location = 1) in float light;
layout(location = 0) out vec4 color;
layout(std140, binding = 0) uniform Params {{ mat4 view; vec4 tint; }} p;
layout(binding = 1) uniform sampler2D paint;
void main() {{
{}
}}
"""
FIRST_LINE = 8  # of a fragment shader's body
TEXTURED = "vec4 texel = texture(paint, uv);\ncolor = vec4(texel.rgb * light, 1.0) * p.tint;"
OVER = Blend(Equation("SRC_ALPHA", "ONE_MINUS_SRC_ALPHA"), Equation("ONE", "ONE_MINUS_SRC_ALPHA"))
TRILINEAR = Sampler("linear", "linear", "linear")
# By column. It shows the mesh as a slope that runs off the left side of the picture.
_VIEW = [[1.9, 0.2, 0.1, 0.1], [0.1, -1.3, 0.9, 0.9], [0, -0.8, -0.3, -0.3], [-0.4, 0.1, 1.5, 2.0]]
_UNUSED_VERTICES = 5  # at the start of the buffer, which the base vertex skips


@cache
def compiled(text, stage):
    return build(GlslSource(text, stage, "vulkan1.1"), f"scene.{stage}")


def make_texture(side=64, format="R8G8B8A8_UNORM"):
    """Return an image of smooth waves with a little noise, and all its levels."""
    y, x = np.mgrid[:side, :side] / side
    waves = np.stack([np.sin(9 * x), np.cos(7 * y), np.sin(5 * (x + y)), np.ones_like(x)], axis=-1)
    levels = [130 + 100 * waves + np.random.default_rng(1).uniform(-20, 20, waves.shape)]
    while len(levels[-1]) > 1:
        half = len(levels[-1]) // 2
        levels.append(levels[-1].reshape(half, 2, half, 2, 4).mean(axis=(1, 3)))
    data = b"".join(level.astype(np.uint8).tobytes() for level in levels)
    return Image(format, (side, side, 1), data, mips=len(levels))


def make_draw(
    body=TEXTURED,
    size=(96, 72),
    format="B8G8R8A8_UNORM",
    depth="D32_SFLOAT",
    blend=None,
    tint=(0.9, 0.8, 0.7, 0.6),
    sampler=TRILINEAR,
    texture=None,
    cells=8,
    vertex=VERTEX,
    **state,
):
    """Return the Job that draws a hilly, indexed mesh in perspective. `state` are further fields of the Draw."""
    y, x = np.mgrid[-1 : 1 : (cells + 1) * 1j, -1 : 1 : (cells + 1) * 1j]
    corners = np.stack([x, y, 0.4 * np.sin(4 * x) * np.cos(5 * y)], axis=-1).astype(np.float32)
    first = (np.arange(cells)[:, None] * (cells + 1) + np.arange(cells)).reshape(-1, 1)
    indices = (first + np.array([0, 1, cells + 1, 1, cells + 2, cells + 1]) + 2).astype(np.uint16)
    pixels = size[0] * size[1]
    resources = {
        "corners": Buffer(bytes(12 * _UNUSED_VERTICES) + corners.tobytes()),
        "indices": Buffer(indices.tobytes()),
        "params": Buffer(np.float32([*_VIEW, tint]).tobytes()),
        "paint": texture or make_texture(),
        "sampler": sampler,
        "color0": Image(format, (*size, 1), b"\x28" * (pixels * format_of(format).size)),
    }
    reads = [Read("color0", "color0")]
    if depth:
        far = {"D16": b"\xff\xff", "D24": b"\xff\xff\xff\0", "D32": np.float32(1).tobytes()}[depth[:3]]
        has_stencil = format_of(depth).stencil
        resources["depth"] = Image(depth, (*size, 1), far * pixels, stencil=b"\3" * pixels * has_stencil)
        reads += [Read("depth", "depth"), *[Read("depth", "stencil", stencil=True)] * has_stencil]
    draw = Draw(
        Shader("scene.vert"),
        Shader("scene.frag"),
        bindings=(
            Binding(0, 0, "uniform_buffer", (Descriptor("params"),)),
            Binding(0, 1, "combined_image_sampler", (Descriptor("paint", "sampler"),)),
        ),
        targets=(Target(0, "color0", blend=blend),),
        size=size,
        vertices=indices.size,
        attributes=(Attribute(0, "corners", "R32G32B32_SFLOAT", 12),),
        depth="depth" if depth else None,
        depth_test="less_or_equal",
        first_vertex=_UNUSED_VERTICES - 2,
        indices=Indices("indices", "UINT16"),
        rasteriser=Rasteriser(),
    )
    modules = {"scene.vert": compiled(vertex, "vert"), "scene.frag": compiled(FRAGMENT.format(body), "frag")}
    return Job(modules, resources, (replace(draw, **state), *reads))


def with_state(job, **state):
    """Return the Job with other fields in its Draw."""
    return replace(job, steps=(replace(job.steps[0], **state), *job.steps[1:]))


def with_contents(job, **data):
    """Return the Job with other bytes in some resources."""
    return replace(
        job, resources=job.resources | {name: replace(job.resources[name], data=data[name]) for name in data}
    )


def plan_step(job, captured, passes=()):
    """Return the Plan for a Job as a step of a frame, whose capturing device wrote these outputs."""
    modules = {name: rewritten(name, binary, passes, ()) for name, binary in job.modules.items()}
    step = StepInput(StepData(job, captured), "", CapturingDevice("another device"))
    return StepPlan(
        name="step", modules=modules, sources=(step,), generates=False, step=step, is_about_rewrite=bool(passes)
    )
