import hashlib

import numpy as np
import pytest

from gpuval.harness.inputs.dictionary import Dictionary
from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.mutate import Mutator
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.shrink import odd_floats
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.values import BASIC_STYLES, MORE_STYLES, SPECIALISED_STYLES, InputGenerator
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.blocks import input_fields
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import rewritten
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from tests.check.pairs import binary, fragment, pool_for
from tests.support import input_binary

STYLES = BASIC_STYLES + MORE_STYLES + SPECIALISED_STYLES
RICH = fragment(
    "color = texture(t, uv) * m * vec4(n, k);",
    "layout(binding = 0) uniform sampler2D t; layout(binding = 1) uniform U { mat4 m; vec3 n; int k; };",
)


def values_for(data, seed=0, finite=False):
    ctx = Context(read_module(data))
    return InputGenerator(JobBuilder(flow_of(ctx, runnable_entries(ctx)[0])), seed, finite, 0)


def digest(values):
    return hashlib.sha256(b"".join(data for style in STYLES for data in values.make(style).values())).hexdigest()[:16]


def test_a_seed_means_the_same_on_every_machine():
    assert digest(values_for(binary(RICH), 7)) == "a25e600b6a8ca2ec"
    assert digest(values_for(binary(RICH), 8)) != "a25e600b6a8ca2ec"


@pytest.mark.parametrize("seed", range(5))
def test_edges_come_unless_finite_is_asked_for(seed):
    for finite, expected in ((False, {"NaN", "infinity", "denormal"}), (True, set())):
        values = values_for(binary(RICH), seed, finite)
        assert {odd for style in STYLES for odd in odd_floats(values.make(style), values.free)} == expected


def test_the_band_has_runs_of_its_own():
    values = values_for(binary(RICH))
    for style in BASIC_STYLES:
        sizes = np.abs(next(c for c in values.free if c.field.name == "uv").get(values.make(style)))
        assert ((sizes > 0) & (sizes < 1e-5)).any() == (style.spice == "tiny")


def test_padding_is_left_alone():
    values = values_for(input_binary("rt_std140_padding"))
    block = next(each.block for each in input_fields(values.builder.blocks) if each.field.name == "tail")
    filled = np.frombuffer(values.make(STYLES[0])[block.name], "<u4") != 0
    assert np.flatnonzero(filled).tolist() == [0, 1, 4, 5, 8, 12, 16, 17, 18, 19]


def test_steered_inputs_do_not_depend_on_the_device_under_test(lavapipe, swiftshader):
    (pair,) = pairs_of(rewritten("shader", input_binary("fz_mode_seven"), ["eliminate-float-equals-zero"]))
    chosen = []
    for device in (lavapipe, swiftshader):
        with pool_for(device) as pool:
            explorer = Explorer(pair.original, pair.rewrite, pool.tracing(pool.steering), Search(3))
            chosen.append([trial.screening.inputs for trial in explorer.trials()])
    assert chosen[0] == chosen[1]
    assert any(inputs["Params"] == (7).to_bytes(4, "little") for inputs in chosen[0])


def test_a_constant_that_an_input_cannot_hold_still_gives_its_neighbour():
    values = values_for(
        binary(fragment("color = vec4(float(n) > 4294967296.0);", "layout(binding = 0) uniform U { uint n; };"))
    )
    (count,) = (each for each in values.free if not each.is_float)
    mutator = Mutator(values, Dictionary(values, [values.builder.flow]))
    filled = mutator.fill_with_words(State(values.blank), count)
    assert count.get(filled.inputs) == 2**32 - 1
