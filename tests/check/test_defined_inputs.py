"""The inputs are searched until the shader is defined on them, and keep to the ranges that its source declares."""

import numpy as np
import pytest

from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.recovery import rate_run
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.usable import usable_share
from gpuval.harness.inputs.values import MORE_STYLES, InputGenerator
from gpuval.harness.inputs.wording import describe_cause
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.pins import NO_PINS, Pins
from gpuval.instrument.entry import EntryVersion
from gpuval.results.result import Verdict
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.declared_ranges import DeclaredRange, DeclaredRanges
from gpuval.spirv.tools.sources import load_shader
from tests.check.pairs import binary, compile_all, diff, fragment, sides

UNIFORMS = """layout(binding = 0) uniform U {
    float ior, near, far, gain; vec4 planes; vec2 frame; vec2 cones[3]; float inner[6], outer[6];
} u;
layout(binding = 1) uniform sampler2D image;"""

# Each loses its colour on the plainest inputs.
LOSING = {
    "one uniform": "color = uv.xyxy * pow((u.ior - 1.0) / (u.ior + 1.0), 2.0);",
    "three causes at once": "color = uv.xyxy * sqrt(u.ior - 1.0) * log(u.gain - 9.0) * sqrt(-u.near);",
    "causes that pull one input apart": "color = uv.xyxy * sqrt(u.ior - 1.0) * sqrt(u.far - u.ior);",
    "a clamp hides the cause": "color = uv.xyxy * (1.0 + min(pow(u.ior - 1.0, 1.5), 1.0));",
    "a relation in each element": """color = uv.xyxy;
        for (int k = 0; k < 6; k++) color *= sqrt(u.outer[k] - u.inner[k]);""",
    "a relation within a vector": "color = uv.xyxy * sqrt(u.planes.y - u.planes.x - 1.0);",
    "a texel and a uniform": "color = uv.xyxy * sqrt(texture(image, uv).x - 1.0) * acos(u.far * 16.0);",
    "saturation": "color = vec4(clamp(vec3(uv, 1.0) * u.gain * 400.0, 0.0, 1.0), 1.0);",
    "infinity": "color = uv.xyxy * exp(u.gain * 2000.0);",
    "an early return": "if (any(greaterThan(gl_FragCoord.xy, u.frame))) return; color = uv.xyxy;",
    "a far texel": "color = uv.xyxy * texelFetch(image, ivec2(191, 20), 0);",
}
ENCODE = "float c = gl_FragCoord.x - 8.0, t = step(0.0, c); vec3 v = vec3(gl_FragCoord.xy, sqrt(c));"
# In each, the rewrite multiplies an undefined value by a zero that a compiler can see.
BLENDS = {
    "a lerp": "color = vec4(<<c < 0.0 ? c : sqrt(c)|(1.0 - t) * c + t * sqrt(c)>>);",
    "a mix": "color = vec4(<<c < 0.0 ? c : sqrt(c)|mix(c, sqrt(c), float(c >= 0.0))>>);",
    "a mask": "color = vec4(<<v.x|dot(v, vec3(1.0, 0.0, 0.0))>>);",
    "a matrix": "color = vec4(<<v.y|(mat3(0, 1, 0, 1, 0, 0, 0, 0, 1) * v).x>>);",
    "an unset value": "float unset; if (c >= 0.0) unset = c; color = vec4(<<c < 0.0 ? 0.0 : unset|t * unset>>);",
}
BLENDS_IN_BOTH = {
    "two lerps": "color = vec4(<<(1.0 - t) * c + t * sqrt(c)|sqrt(c) * float(c >= 0.0) + c * float(c < 0.0)>>);",
    "a matrix and a mask": "color = vec4(<<(mat3(1.0) * v).x|dot(v, vec3(1.0, 0.0, 0.0))>>);",
    "a product that becomes a select": "color = vec4(<<t * sqrt(c)|c < 0.0 ? 0.0 : sqrt(c)>>);",
}
PARAMETERS = """#pragma parameter gain "Gain" 0.5 0.0 1.0 0.05
#pragma parameter mode "Mode" 0.0 0.0 4.0 2.0
layout(binding = 0) uniform U { float gain, mode; vec4 sourceSize; vec2 texelSize, tileSize; } u;"""
USES_ALL = fragment("color = u.sourceSize * u.gain * u.mode + vec4(u.texelSize, u.tileSize);", PARAMETERS)


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    blends = (fragment(ENCODE + body) for body in (*BLENDS.values(), *BLENDS_IN_BOTH.values()))
    compile_all([*(fragment(body, UNIFORMS) for body in LOSING.values()), *blends])


def flow_for(source):
    ctx = Context(read_module(binary(sides(source)[0])))
    return flow_of(ctx, *runnable_entries(ctx))


def explore(source, pool, pins=NO_PINS):
    explorer = Explorer(EntryVersion(flow_for(source)), None, pool.tracing(pool.steering), Search(), [pins])
    return list(explorer.trials())


def values_of(name, trials):
    return [next(each for each in t.builder.free if each.field.name == name).get(t.screening.inputs) for t in trials]


@pytest.mark.parametrize("body", LOSING.values(), ids=LOSING)
def test_lost_outputs_come_back_and_stay(pool, body):
    shares = [usable_share(trial.builder, trial.screening) for trial in explore(fragment(body, UNIFORMS), pool)]
    assert shares[0] > 0.9
    assert sum(share > 0.5 for share in shares) >= len(shares) / 3


DISCARDING = {
    "two discards in a row": """if (texture(image, uv).x < 1.0) discard;
        if (u.far < 12.0) discard;
        color = uv.xyxy;""",
    "a discard that parts the quads before a texture is read": """
        if (u.near < 1.0 && int(gl_FragCoord.x) % 2 == 1) discard;
        color = texture(image, uv);""",
}


@pytest.mark.parametrize("body", DISCARDING.values(), ids=DISCARDING)
def test_the_search_gets_past_discards(pool, body):
    first = explore(fragment(body, UNIFORMS), pool)[0]
    assert rate_run(InputGenerator(first.builder, 0, False, 0), first.screening).usable.mean() > 0.9


def test_some_inputs_stay_outside_what_was_learnt(pool):
    trials = explore(fragment(LOSING["one uniform"], UNIFORMS), pool)
    are_inside = [1 <= ior <= 2 for ior in values_of("u.ior", trials)]
    assert len(trials) / 2 < sum(are_inside) < len(trials) - 1


def test_a_value_of_the_user_is_kept_and_is_named(pool):
    pins = Pins(values={"u.ior": np.array(0.25)})
    trials = explore(fragment(LOSING["one uniform"], UNIFORMS), pool, pins)
    assert all(usable_share(trial.builder, trial.screening) < 0.5 for trial in trials)
    builder, screening = trials[0].builder, trials[0].screening
    values = screening.trace.tracer.undefined_values
    (cause,) = values.find_causes_met(screening.trace.records)
    assert "u.ior = 0.25" in describe_cause(values.causes[cause], builder, screening.inputs)


@pytest.mark.parametrize("body", BLENDS.values(), ids=BLENDS)
def test_an_undefined_value_in_a_blend_accuses_the_rewrite(each_pool, body):
    assert diff(fragment(ENCODE + body), each_pool).verdict is Verdict.DIFFERS


@pytest.mark.parametrize("body", BLENDS_IN_BOTH.values(), ids=BLENDS_IN_BOTH)
def test_it_is_excused_if_the_original_has_it(each_pool, body):
    assert diff(fragment(ENCODE + body), each_pool).verdict in (Verdict.SAME, Verdict.UNEXERCISED)


def test_declarations_are_read_from_included_files(tmp_path):
    (tmp_path / "parameters.h").write_text(
        '#pragma parameter a "A // not a comment" 1 -2.5 1e1\n'
        '// #pragma parameter b "B" 0 0 1 1\n/*\n#pragma parameter c "C" 0 0 1 1\n*/\n'
        '#pragma parameter d "D" 9.0 0.0 3.0 1.0\n#pragma parameter e "no numbers"\n'
    )
    (path := tmp_path / "a.frag").write_text('#version 450\n#include "parameters.h"\nvoid main() {}\n')
    ranges = Context(read_module(load_shader(path))).analysis(DeclaredRanges).by_name
    assert ranges == {"a": DeclaredRange(1, -2.5, 10), "d": DeclaredRange(9, 0, 9, whole_step=1)}


def test_parameters_keep_to_their_ranges_and_sizes_reach_real_screens():
    builder = JobBuilder(flow_for(USES_ALL))
    generator = InputGenerator(builder, seed=0, finite=False, epsilon=0)
    sets = [generator.make(style) for style in MORE_STYLES * 4]
    seen = {each.field.name: {tuple(np.ravel(each.get(inputs))) for inputs in sets} for each in builder.free}
    assert (min(seen["u.gain"]), max(seen["u.gain"])) == ((0,), (1,))
    assert seen["u.mode"] == {(0,), (2,), (4,)}
    for width, height in (1920, 1080), (3840, 2160):
        packed = tuple(np.float32([width, height, 1 / width, 1 / height]))
        assert packed in seen["u.sourceSize"] and packed[2:] in seen["u.texelSize"]
        assert packed[:2] not in seen["u.tileSize"]


def test_a_parameter_goes_back_to_its_default_if_the_rest_of_its_range_is_undefined(pool):
    parameter = '#pragma parameter shift "Shift" 0.0 0.0 200.0 0.5\nlayout(binding = 0) uniform U { float shift; } u;'
    trials = explore(fragment("color = sqrt(abs(uv.xyxy) - u.shift);", parameter), pool)
    assert sum(shift == 0 for shift in values_of("u.shift", trials)) > len(trials) / 2


def test_a_value_of_the_user_overrules_a_declared_range():
    builder = JobBuilder(flow_for(USES_ALL), Pins(values={"u.gain": np.array(7.0)}))
    ((gain, _),) = builder.pinned
    assert gain.get(InputGenerator(builder, seed=0, finite=False, epsilon=0).make(MORE_STYLES[0])) == 7


@pytest.mark.parametrize("limit, verdict", [("1.0", Verdict.SAME), ("0.99", Verdict.DIFFERS)])
def test_only_a_change_within_the_declared_range_counts(pool, limit, verdict):
    source = fragment(f"color = uv.xyxy * <<u.gain|clamp(u.gain, 0.0, {limit})>>;", PARAMETERS)
    assert diff(source, pool).verdict is verdict
