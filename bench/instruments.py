"""The CPU time that it takes to build each kind of instrumented copy, and the weight of the code in it.

Usage: python -m bench.instruments MODULE.spv...

Two generated shaders of some thousands of instructions are measured as well, since few real ones are so large.
It needs no device. A driver's compile time follows the stores to buffers most of all, so those are counted apart.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

from gpuval.base.errors import GpuvalError
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.instrument.flushing import with_denormals_flushed
from gpuval.instrument.mediump import in_half_precision
from gpuval.instrument.risks.tracer import RiskTracer
from gpuval.instrument.shape_probe import ShapeProbe
from gpuval.instrument.tracer import Tracer
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.glsl import GlslSource, build

LARGE = 1000  # instructions in the entry point's code
REPEATS = 3
COPIES = {
    "check": lambda binary, flow, launch: Tracer(flow, launch, {}, False).binary,
    "check, with steering": lambda binary, flow, launch: Tracer(flow, launch, {}, True).binary,
    "audit": lambda binary, flow, launch: RiskTracer(flow, launch).binary,
    "shape probe": lambda binary, flow, launch: ShapeProbe(flow, launch, [], True).binary,
    "flushed denormals": lambda binary, flow, launch: with_denormals_flushed(binary),
    "half precision": lambda binary, flow, launch: in_half_precision(binary),
}


LARGE_KERNEL = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data {{ float data[]; }};
layout(push_constant) uniform Sizes {{ uint count; }};
shared float tile[64];
void main() {{ uint i = gl_LocalInvocationID.x; float x = data[i]; {} data[i] = x; }}
"""
KERNEL_STEP = "tile[i] = x; barrier(); for (uint k = 0; k < count; k++) x += tile[(i + k) % 64] / data[k * {0} + i];"
LARGE_FRAGMENT = """#version 320 es
precision mediump float;
layout(binding = 0) uniform sampler2D picture;
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
void main() {{ vec4 c = vec4(0.0); {} color = c; }}
"""
FRAGMENT_STEP = "c += texture(picture, uv * {0}.0); if (c.x > 0.{0}) c.rgb = normalize(c.rgb) * pow(c.a, uv.x);"


def generate_large_shaders():
    for template, step, stage in (LARGE_KERNEL, KERNEL_STEP, "comp"), (LARGE_FRAGMENT, FRAGMENT_STEP, "frag"):
        text = template.format("\n".join(step.format(number) for number in range(1, 120)))
        yield build(GlslSource(text, stage, "vulkan1.1"), f"large.{stage}")


def prepare(binary):
    """Return a fresh analysis of the module's first entry point, and a dispatch or draw for it."""
    ctx = Context(read_module(binary))
    flow = flow_of(ctx, runnable_entries(ctx)[0])
    return flow, JobBuilder(flow)


def time_build(make, binary):
    """Return the least CPU time of a few builds, each with nothing cached, and the copy."""
    times = []
    for _ in range(REPEATS):
        flow, launch = prepare(binary)
        start = time.process_time()
        copy = make(binary, flow, launch)
        times.append(time.process_time() - start)
    return min(times), copy


def weigh(binary):
    """Return the instructions in a module's functions, and how many of them write to a buffer."""
    ctx = Context(read_module(binary))
    code = [each for function in ctx.module.functions for each in function.instructions()]
    writes = [each for each in code if each.opcode == Op.Store or "Atomic" in each.name]
    buffers = (StorageClass.Uniform, StorageClass.StorageBuffer)
    return len(code), sum(ctx.type_of(write.args[0]).storage in buffers for write in writes)


def main(paths):
    measured = defaultdict(list)
    for binary in [*(Path(path).read_bytes() for path in paths), *generate_large_shaders()]:
        try:
            flow, _ = prepare(binary)
        except (GpuvalError, IndexError):  # gpuval does not run this stage, or cannot make its resources
            continue
        for name, make in COPIES.items():
            if name != "shape probe" or flow.interface.entry.has_workgroups:
                seconds, copy = time_build(make, binary)
                measured[name, "large" if len(flow.code) >= LARGE else "small"].append((1000 * seconds, *weigh(copy)))
    print(f"{'copy':22}{'size':7}{'modules':>8}{'ms':>8}{'instructions':>14}{'buffer stores':>15}   (means)")
    for (name, size), rows in sorted(measured.items()):
        milliseconds, instructions, stores = (sum(column) / len(rows) for column in zip(*rows, strict=True))
        print(f"{name:22}{size:7}{len(rows):8}{milliseconds:8.2f}{instructions:14.0f}{stores:15.1f}")


if __name__ == "__main__":
    main(sys.argv[1:])
