"""The emulation of subgroups, held to drivers that have the size, and to arithmetic where none has."""

import numpy as np
import pytest

from gpuval.commands.audit.inputs import TrialMaker
from gpuval.harness.inputs.search import Search
from gpuval.harness.job_builder import flow_of, runnable_entries
from gpuval.harness.resources.pins import NO_PINS
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.sources import load_shader
from tests.support import DATA

SOURCE = """#version 450
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_shuffle_relative : require
layout(local_size_x = 16, local_size_y = 8) in;
layout(binding = 0) readonly buffer In { int a[]; };
layout(binding = 1) buffer Out { uvec4 o[128][10]; };
uint twice(uint v) { return subgroupAdd(v); }
void main() {
    uint l = gl_LocalInvocationIndex, lane = gl_SubgroupInvocationID, last = gl_SubgroupSize - 1;
    int v = a[l] - 8;
    o[l][0] = uvec4(subgroupAdd(v), subgroupExclusiveAdd(v), lane, gl_SubgroupID * 1000 + gl_NumSubgroups);
    o[l][1] = subgroupBallot(v > 0);
    o[l][2] = (gl_SubgroupLtMask ^ gl_SubgroupGeMask * 3 ^ gl_SubgroupEqMask * 5) + gl_SubgroupGtMask.x;
    o[l][3] = uvec4(subgroupShuffleXor(v, 1), subgroupShuffle(v, last - lane), subgroupBroadcast(v, 3), 0);
    int up = subgroupShuffleUp(v, 1), down = subgroupShuffleDown(v, 2);
    o[l][4] = uvec4(lane > 0 ? up : 0, lane + 2 <= last ? down : 0, subgroupMax(vec2(v + 9, 9 - v)));
    if ((v + 9) % 3 != 0) {
        uvec4 votes = subgroupBallot(true);
        o[l][5] = uvec4(subgroupElect(), subgroupBroadcastFirst(v), subgroupMin(v), subgroupExclusiveMin(v));
        o[l][6] = uvec4(subgroupBallotExclusiveBitCount(votes), subgroupBallotFindLSB(votes),
                        subgroupBallotFindMSB(votes), subgroupInverseBallot(uvec4(0x55555555)));
        o[l][7] = uvec4(subgroupAll(v > -6), subgroupAny(v > 5), subgroupAllEqual(v > -7), subgroupInclusiveXor(v));
    }
    uint sum = 0;
    for (int i = 0; i < 3; i++)
        if ((l + i) % 2 == 0) sum = sum * 7 + twice(l + sum);
    o[l][8] = uvec4(sum, l % 3 == 0 ? twice(1) : twice(100), subgroupAnd(v), subgroupInclusiveMul(l | 1));
}
"""


@pytest.fixture(scope="module")
def emulated(pool, tmp_path_factory):
    """The maker of trials, and one of them."""
    (path := tmp_path_factory.mktemp("subgroups") / "all.comp").write_text(SOURCE)
    ctx = Context(read_module(load_shader(path)))
    maker = TrialMaker(flow_of(ctx, *runnable_entries(ctx)), [NO_PINS], pool.tracing(pool.steering), Search())
    return maker, next(maker.plausible())


def words(trial):
    return np.frombuffer(trial.data["Out"], "<u4").reshape(128, 10, 4)


@pytest.mark.parametrize("device", ["lavapipe", "swiftshader"], indirect=True)
def test_it_gives_what_a_driver_of_that_size_gives(emulated, pool, device):
    maker, trial = emulated
    real = maker.again(trial, run=pool.tracing(device))
    assert np.array_equal(words(maker.again(trial, real.trace.subgroup_size)), words(real))


@pytest.mark.parametrize("size", [32, 128])
def test_sizes_that_no_driver_here_has(emulated, size):
    maker, trial = emulated
    values = np.frombuffer(trial.inputs["In"], "<i4")[:128].reshape(-1, size) - 8
    found = words(maker.again(trial, size)).view("<i4").reshape(-1, size, 10, 4)
    assert (found[..., 0, 0] == values.sum(axis=1, keepdims=True)).all()
    assert (found[..., 0, 1] == values.cumsum(axis=1) - values).all()
    assert (found[..., 3, 1] == values[:, ::-1]).all()
    ballots = np.unpackbits(found[:, 0, 1].copy().view(np.uint8), axis=1, bitorder="little")
    assert np.array_equal(ballots[:, :size], values > 0) and not ballots[:, size:].any()


def test_the_result_says_which_sizes_really_ran(audit, swiftshader):
    result = audit(DATA / "audit" / "wide-subgroup.comp", device=swiftshader)
    assert [hazard.inputs["subgroup size"] for hazard in result.hazards] == ["128"]
    (note,) = (each for each in result.notes if "emulated" in each)
    assert "4, 8, 16, 32, 64 and 128 were emulated" in note and f"4 on {swiftshader.name}" in note


def test_a_barrier_alone_tells_the_size(audit, swiftshader):
    result = audit(DATA / "audit" / "warp-tail.comp", device=swiftshader)
    assert any(f"4 on {swiftshader.name}" in note for note in result.notes)
