"""Short ways to write Jobs."""

from functools import cache

import numpy as np

from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Job, Read, Shader
from gpuval.spirv.tools.programs import compile_glsl

RGBA32F = "R32G32B32A32_SFLOAT"
COVER = "void main() { gl_Position = vec4(gl_VertexIndex == 1 ? 3 : -1, gl_VertexIndex == 2 ? 3 : -1, 0.25, 1); }"
OUT = "layout(binding = 0) buffer Out { float o[]; };\n"


@cache
def glsl(text, stage="comp", env="vulkan1.1"):
    return compile_glsl(f"#version 450\n{text}\n", stage, env)


def f32(*values):
    return np.array(values, "f4").tobytes()


def u32(*values):
    return np.array(values, "u4").tobytes()


def numbers(data, dtype="f4"):
    return np.frombuffer(data, dtype).tolist()


def bind(number, kind, *resources, set=0, attachment=0, **options):
    return Binding(set, number, kind, tuple(Descriptor(name, **options) for name in resources), attachment)


def compute(source, out, resources=None, *bindings, groups=(1, 1, 1), push=None, spec=(), entry="main", **fields):
    """Binding 0 is the buffer "out": its bytes, or a number of zeros."""
    module = source if isinstance(source, bytes) else glsl(source)
    bound = (bind(0, "storage_buffer", "out"), *bindings)
    return Job(
        {"cs": module},
        {"out": Buffer(bytes(4 * out) if isinstance(out, int) else out), **(resources or {})},
        (Dispatch(Shader("cs", entry, spec), bound, groups, push), Read("out", "out")),
        **fields,
    )


def draw(fragment, resources, read, *, vertex=COVER, bindings=(), targets=(), size=(2, 2), vertices=3, **fields):
    step = Draw(Shader("vs"), Shader("fs"), tuple(bindings), tuple(targets), size, vertices, **fields)
    modules = {"vs": glsl(vertex, "vert"), "fs": glsl(fragment, "frag")}
    return Job(modules, resources, (step, *(Read(name, name) for name in read)))


def doubling(*values):
    return compute(OUT + "void main() { o[gl_WorkGroupID.x] *= 2; }", f32(*values), groups=(len(values), 1, 1))


def result(worker, job, dtype="f4"):
    return numbers(worker.run(job).data["out"], dtype)


def endless():
    return compute("layout(binding = 0) volatile buffer B { uint o[]; }; void main() { while (o[0] == 0) o[1]++; }", 2)


def segfault():
    source = """#extension GL_EXT_buffer_reference : require
    layout(buffer_reference) buffer Far { float value; };
    layout(binding = 0) buffer Out { Far nowhere; };
    void main() { nowhere.value = 1; }"""
    return compute(source, u32(8, 0))
