"""Measures how the CPU time of all that a check computes without a device grows with a shader's size.

Usage: python -m bench.analysis [--sizes N ...] [--stages compute fragment]

It prints microseconds for each instruction, so a step that is linear has the same figure in every row. Each shader is
measured as glslang gives it and after `spirv-opt -O`. The rewrite changes one constant in every tenth statement.
"""

import argparse
import subprocess
import time
from collections import Counter

from gpuval.base.cache import toolchain_dir
from gpuval.engine.coverage import Coverage
from gpuval.harness.inputs.plausible import PlausibleInputs
from gpuval.harness.inputs.values import BASIC_STYLES, InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.shapes.roles import Roles
from gpuval.harness.shapes.sizing import usual_sizes
from gpuval.instrument.thresholds import Thresholds
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.guarantees import weakened_guarantees
from gpuval.pairs.modules import paired
from gpuval.pairs.subgroup_sizes import beyond_subgroup_size
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.glsl import GlslSource, build

SIZES = (2_000, 6_000, 20_000, 60_000)
HEADS = {
    "compute": """#version 460
        #extension GL_KHR_shader_subgroup_ballot : require
        layout(local_size_x = 64) in;
        layout(binding = 0) coherent buffer Data { float data[]; };
        layout(binding = 1) uniform Params { uint count; uint pitch; int mode; float gain; } p;
        shared float tile[64];
        float shape(float x, float by) { return x * by + 1.0; }
        void main() {
            uint i = gl_GlobalInvocationID.x;
            mediump uint lane = gl_SubgroupInvocationID;
            float total = data[i];
        """,
    "fragment": """#version 460
        layout(location = 0) in vec2 uv;
        layout(location = 0) out vec4 color;
        layout(binding = 0) uniform sampler2D picture;
        layout(binding = 1) uniform Params { vec2 size; int count; int mode; float gain; } p;
        float shape(float x, float by) { return x * by + 1.0; }
        void main() {
            mediump int lane = p.mode;
            float total = uv.x;
        """,
}
# Every statement reads and writes `total` and `lane`, so that each value depends on all the code before it.
STATEMENTS = {
    "compute": """{{
            lane = (lane + {n}u) & 31u;
            float part = data[i * p.pitch + lane];
            if (total > {n}.5 && lane < p.count) total = shape(total, part) * {factor};
            for (uint k = 0u; k < p.count; k++) total += tile[(k + lane) & 63u];
            total += float(subgroupBallot(total > part).x);
            memoryBarrierBuffer();
            data[i + {n}u] = total;
        }}""",
    "fragment": """{{
            lane = (lane + {n}) & 31;
            vec4 texel = texture(picture, uv + vec2(total, lane) / p.size);
            if (total > {n}.5 && lane < p.count) total = shape(total, texel.x) * {factor};
            for (int k = 0; k < p.count; k++) total += texel.y * p.gain;
            total += normalize(texel.xyz * total).z;
        }}""",
}
TAILS = {"compute": "}", "fragment": "color = vec4(total); }"}


def compiled(stage, statements, optimised, changed=False):
    """Return the binary of a shader with so many statements."""
    factors = ("0.25" if changed and n % 10 == 0 else "0.5" for n in range(statements))
    body = "\n".join(STATEMENTS[stage].format(n=n, factor=factor) for n, factor in enumerate(factors))
    binary = build(GlslSource(HEADS[stage] + body + TAILS[stage], stage[:4], "vulkan1.2"), "generated")
    if not optimised:
        return binary
    line = [toolchain_dir() / "bin" / "spirv-opt", "-O", "-", "-o", "-"]
    return subprocess.run(line, input=binary, stdout=subprocess.PIPE, check=True).stdout


def size_of(binary):
    return sum(1 for _ in read_module(binary).instructions())


def steps(original, rewrite):
    """Do each step in turn, and yield its name when it is done."""
    modules = paired("generated", original, rewrite, ("original", "rewrite"))
    yield "align"
    (pair,) = pairs_of(modules)
    Coverage({"shader": [pair]})
    yield "pair"
    weakened_guarantees(pair, "main")
    beyond_subgroup_size(pair, 8)
    yield "guarantees"
    flow = pair.original.flow
    builder = JobBuilder(flow, also_written=pair.rewrite.flow.may_write)
    values = InputGenerator(builder, 0, False, 0)
    values.make(BASIC_STYLES[0])
    PlausibleInputs(values)
    builder.stage.variations([flow, pair.rewrite.flow])
    if flow.interface.entry.stage == "compute":
        usual_sizes(flow)
        Roles(flow, builder.free)
    yield "harness"
    Thresholds(flow)
    yield "thresholds"
    pair.original.tracer(builder, True)
    yield "tracer"


def measure(original, rewrite):
    """Return the CPU seconds of each step in this process. The time of spirv-val is not among them."""
    seconds, start = Counter(), time.process_time()
    for name in steps(original, rewrite):
        now = time.process_time()
        seconds[name], start = now - start, now
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="instructions")
    parser.add_argument("--stages", nargs="+", default=list(HEADS), choices=list(HEADS))
    options = parser.parse_args()
    for stage in options.stages:
        for optimised in (False, True):
            print(f"{stage}, {'after spirv-opt -O' if optimised else 'as glslang gives it'}")
            each = (size_of(compiled(stage, 20, optimised)) - size_of(compiled(stage, 10, optimised))) / 10
            for size in options.sizes:
                original, rewrite = (compiled(stage, int(size / each), optimised, changed) for changed in (False, True))
                seconds, count = measure(original, rewrite), size_of(original)
                parts = "  ".join(f"{name} {1e6 * spent / count:5.1f}" for name, spent in seconds.items())
                total = f"{seconds.total():6.2f} s, {1e6 * seconds.total() / count:5.0f} us each"
                print(f"{count:7,} instructions {total}:  {parts}", flush=True)


if __name__ == "__main__":
    main()
