"""Writes a pair of shaders as one text: `<<original|rewrite>>` marks where they part."""

import re

from gpuval.commands.check.bundles import bundle_plan
from gpuval.commands.check.plan import plan_for
from gpuval.harness.inputs.search import Search
from gpuval.pairs.modules import paired
from gpuval.pairs.remap.fitting import HostChanges
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.glsl import GlslSource, build, prebuild

COMPUTE = """#version 460
{extensions}
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Input {{ float src[]; }};
layout(std430, binding = 1) buffer Output {{ float dst[]; }};
layout(std140, binding = 2) uniform Params {{
    uint mode; int level; uint count; float gain; float bias; bool on; vec3 dir;
}} p;
{declarations}
void main() {{
    uint i = gl_GlobalInvocationID.x;
    float x = src[i];
    {body}
}}
"""
FRAGMENT = """#version 460
{extensions}
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
{declarations}
void main() {{
    {body}
}}
"""
VERTEX = """#version 460
{extensions}
layout(location = 0) in vec4 position;
layout(location = 0) out vec4 shade;
layout(std140, binding = 0) uniform Params {{ mat4 mvp; uint mode; float gain; }} p;
{declarations}
void main() {{
    gl_Position = p.mvp * position;
    shade = position;
    {body}
}}
"""


def _text(template, body, declarations, extensions):
    lines = "\n".join(f"#extension GL_{name} : require" for name in extensions.split())
    return template.format(body=body, declarations=declarations, extensions=lines)


def compute(body, declarations="", extensions=""):
    return GlslSource(
        _text(COMPUTE, body, declarations, extensions), "comp", "vulkan1.2" if extensions else "vulkan1.1"
    )


def fragment(body, declarations="", extensions=""):
    return GlslSource(
        _text(FRAGMENT, body, declarations, extensions), "frag", "vulkan1.2" if extensions else "vulkan1.1"
    )


def vertex(body, declarations="", extensions=""):
    return GlslSource(_text(VERTEX, body, declarations, extensions), "vert", "vulkan1.2" if extensions else "vulkan1.1")


def sides(source):
    return [
        GlslSource(re.sub(r"<<(?! )(.*?)\|(?!\|)(.*?)>>", rf"\{n}", source.text), source.stage, source.env)
        for n in (1, 2)
    ]


def compile_all(sources):
    prebuild(side for source in sources for side in sides(source))


def binary(source):
    return build(source, f"shader.{source.stage}")


def pool_for(*devices, reference=None, seed=0, finite=False, budget=2000, kind=DevicePool, **settings):
    return kind(devices, Settings(search=Search(seed, budget, finite), **{"timeout": 60, **settings}), reference)


def examine(modules, pool):
    return plan_for(modules).carry_out(pool)


def replay(path, pool):
    return bundle_plan(path).carry_out(pool)


def diff(source, pool, remap=None):
    modules = paired("shader", *map(binary, sides(source)), ("original", "rewrite"), host=HostChanges(remap))
    return examine(modules, pool)[0]
