"""The small hard inputs give their recorded outputs, before and after each exact pass, and raise no alarm."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.pins import Pins
from gpuval.pairs.modules import rewritten
from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from tests.check.pairs import examine
from tests.support import EXPECTED, input_binary

EXACT = "eliminate-float-equals-zero:epsilon=0"
PIPELINES = ([], [EXACT], ["unify-const"], [EXACT, "unify-const", "canonicalize-ids", "strip-debug"])


def words(values):
    return np.array(values, "<u4").tobytes()


def outputs(worker, original, module, run):
    picture = "rgba32f_8x8_bits" in run
    pins = Pins(entry=run.get("entry", "main"), groups=(run.get("groups", 1), 1, 1), size=(8, 8), filter="nearest")
    ctx = Context(read_module(original))
    flow = flow_of(ctx, runnable_entries(ctx, pins)[0], pins)
    ramp = np.repeat(np.arange(64.0).reshape(8, 8, 1), 4, axis=2)
    textures = {resource.name: ramp for resource in flow.interface.resources if picture}
    builder = JobBuilder(flow, replace(pins, values=textures))
    given = {("binding", 0, 0): run.get("src"), ("binding", 0, 2): run.get("ubo"), ("push", 0, 0): run.get("push")}
    given |= {("spec", int(id), 0): [value] for id, value in run.get("spec", {}).items()}
    inputs = InputGenerator(builder, 0, False, 0).blank
    inputs |= {m.name: words(given[m.place]).ljust(m.size, b"\0") for m in builder.blocks if given.get(m.place)}
    place = ("output", 0, 0) if picture else ("binding", 0, run.get("dst_binding", 1))
    name = next(memory.name for memory in builder.outputs if memory.place == place)
    return np.frombuffer(worker.run(builder.job(module, inputs)).data[name], "<u4")


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.table
def test_recorded_outputs(name, worker):
    original = input_binary(name)
    modules = dict.fromkeys(apply_passes(original, parse_passes(specs)).binary for specs in PIPELINES)
    for run in EXPECTED[name]["runs"]:
        expected = run.get("dst") or run["rgba32f_8x8_bits"]
        for module in modules:
            try:
                assert outputs(worker, original, module, run)[: len(expected)].tolist() == expected
            except UnsupportedError as error:
                assert not worker.device.pinned, "the pinned lavapipe has every feature that these need"
                assert "lacks" in str(error)


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.table
@pytest.mark.sampled
def test_exact_passes_raise_no_alarm(name, each_pool):
    result = examine(rewritten(name, input_binary(name), PIPELINES[-1]), each_pool)[0]
    if result.verdict == "unsupported":
        assert not each_pool.devices[0].pinned
        assert "lacks" in result.reason
    else:
        assert result.verdict == "same", result.reason
        compares = [site for site in result.sites if site.pass_name == "eliminate-float-equals-zero"]
        assert [site.executed for site in compares] == [True] * EXPECTED[name]["exact_sites"]


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.sampled
def test_the_epsilon_raises_no_alarm_but_where_it_swallows_a_faint_glow(name, pool):
    result = examine(rewritten(name, input_binary(name), ["eliminate-float-equals-zero", "unify-const"]), pool)[0]
    right = ("differs",) if name == "fz_faint_glow" else ("same", "intended", "unchanged")
    assert result.verdict in right, result.reason
