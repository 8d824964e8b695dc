"""A cooperative matrix's load or store covers many elements, and races and overruns like any other access."""

import pytest

from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import compile_all, diff

KERNEL = """#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define ROWS gl_CooperativeMatrixLayoutRowMajor
#define COLUMNS gl_CooperativeMatrixLayoutColumnMajor
layout(local_size_x = 16) in;
layout(binding = 0) buffer A {{ float16_t a[]; }};
layout(binding = 1) buffer O {{ float16_t o[]; }};
shared float16_t tile[128];
void main() {{
    uint i = gl_LocalInvocationID.x, start = gl_WorkGroupID.x * 64;
    coopmat<float16_t, gl_ScopeSubgroup, 8, 8, gl_MatrixUseAccumulator> m;
    if (i < 8) for (uint k = i; k < 128; k += 8) tile[k] = a[start + k % 64];
    {}
}}
"""


def kernel(body):
    return GlslSource(KERNEL.format(body), "comp", "vulkan1.3")


def copied_out(before, load="tile, 0, 8, ROWS", start="start"):
    copy = f"coopMatLoad(m, {load}); coopMatStore(m, o, {start}, 8, ROWS);"
    return kernel(f"{before} if (gl_SubgroupID == 1) {{ {copy} }}")


def beside_a_store(index):
    """The matrix takes the first 8 of each 16 elements. The rewrite stores to one element meanwhile."""
    return copied_out(f"barrier(); <<|if (i == 0) tile[{index}] = a[start + {index} % 64];>>", "tile, 0, 16, COLUMNS")


PAIRS = {
    "the barrier is removed": (copied_out("<<barrier();|>>"), "differs"),
    "a harmless rewrite": (copied_out("barrier();", start="<<start|(gl_WorkGroupID.x << 6)>>"), "same"),
    "a store into the last column": (beside_a_store(119), "differs"),
    # It races with nothing. Nothing reads it either, so it is not observed.
    "a store between two columns": (beside_a_store(104), "unexercised"),
    "the barrier after a matrix store is removed": (
        kernel("""barrier();
            if (gl_SubgroupID == 0) { coopMatLoad(m, a, start, 8, ROWS); coopMatStore(m, tile, 64, 8, COLUMNS); }
            <<barrier();|>> o[gl_GlobalInvocationID.x] = tile[127 - i];"""),
        "differs",
    ),
    "a subgroup barrier orders a store of its own subgroup": (
        copied_out(
            "barrier(); if (i == 9) tile[3] = a[start]; subgroupBarrier();", start="<<start|(gl_WorkGroupID.x << 6)>>"
        ),
        "same",
    ),
    "that subgroup barrier is removed": (
        copied_out("barrier(); if (i == 9) tile[3] = a[start]; <<subgroupBarrier();|>>"),
        "differs",
    ),
    "a load is not aligned, and is not used": (
        copied_out("barrier(); <<|coopMatLoad(m, tile, 0, 9, ROWS);>>"),
        "differs",
    ),
    "a load starts elsewhere in each invocation, and is not used": (
        copied_out("barrier(); <<|coopMatLoad(m, tile, i % 2 * 8, 8, ROWS);>>"),
        "differs",
    ),
    "a load runs past the end, and is not used": (
        copied_out("barrier(); <<|coopMatLoad(m, tile, 72, 8, ROWS);>>"),
        "differs",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(source for source, _ in PAIRS.values())


@pytest.mark.parametrize("name", PAIRS)
def test_the_verdict(name, pool):
    source, verdict = PAIRS[name]
    assert diff(source, pool).verdict == verdict
