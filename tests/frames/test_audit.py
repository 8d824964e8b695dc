"""`gpuval audit` on the steps of a frame, and on its shaders."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.commands.audit import captured
from gpuval.commands.audit.task import AuditTask
from gpuval.commands.tasks import perform
from gpuval.loaders.search import find_inputs
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.result import Verdict
from gpuval.runtime.job import Image, Sampler
from tests.frames.own_jobs import dispatch, draw, store
from tests.frames.scenes import VERTEX

PORTABLE, FRAGILE = Verdict.PORTABLE, Verdict.FRAGILE
PARAMS = "layout(binding = 0) uniform Params { float gain; } p;\n"
PICTURE = "layout(binding = 0) uniform sampler2D picture;\n"
POWER = PARAMS + "void main() {\n    color = vec4(pow(p.gain - uv.y, 2.2), uv, 1);\n}"
KERNEL = """#version 450
#extension GL_KHR_shader_subgroup_arithmetic : enable
layout(local_size_x = 32) in;
layout(push_constant) uniform Push { uint count; };
layout(binding = 0) readonly buffer Input { uint src[]; };
layout(binding = 1) buffer Output { uint dst[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    %s
}"""
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def pool(lavapipe):
    with DevicePool([lavapipe], Settings(timeout=60)) as pool:
        yield pool


@pytest.fixture
def audit(pool, tmp_path):
    """Audits the steps of a frame of these Jobs, or with `shader` only the last one's last shader."""

    def run(*jobs, shader=False):
        typed = store(tmp_path / "frame", *jobs)
        inputs = find_inputs([typed if shader else str(tmp_path / "frame")]).inputs
        return [result for source in inputs for result in perform(AuditTask(source), pool)]

    return run


def gain(value):
    return np.float32([value, 0, 0, 0])


def verdicts(results):
    return [result.verdict for result in results]


def test_only_the_step_that_meets_a_hazard_has_it_and_the_steps_share_their_copies(audit, monkeypatch):
    built, validated = [], captured.validated
    monkeypatch.setattr(captured, "validated", lambda copy: built.append(copy) or validated(copy))
    size = 200, 160  # far pixels share their records
    sound, fragile = audit(*(draw(POWER, gain(value), size=size) for value in (1.5, 0.95)))
    assert (sound.verdict, sound.doubts, fragile.verdict) == (PORTABLE, (), FRAGILE)
    (hazard,) = fragile.hazards
    assert (hazard.location, hazard.outputs, hazard.guessed) == ("own.frag:6", ("color0.r",), "")
    assert hazard.inputs == {"p.gain": "0.95", "pixel": "(0, 152)"}
    assert len(built) <= 2  # one for each stage


@slow
def test_a_hazard_that_reaches_no_output_and_code_that_does_not_run_are_no_fault(audit):
    unused = PARAMS + "void main() { float x = sqrt(p.gain); color = vec4(uv, 0, 1); if (p.gain > 0) color.b = x; }"
    (result,) = audit(draw(unused, gain(-1)))
    assert (result.verdict, result.doubts) == (PORTABLE, ())


@slow
def test_a_draw_that_changes_nothing_tested_nothing(audit):
    outside = draw(POWER, gain(-1), area=(2, 2, 3, 3))
    empty = replace(outside, steps=(replace(outside.steps[0], vertices=0), outside.steps[1]))
    assert verdicts(audit(outside, empty)) == [Verdict.UNEXERCISED] * 2


@slow
def test_a_hazard_of_the_vertex_shader_is_followed_into_the_picture(audit):
    vertex = VERTEX.replace("corner * 0.5 + 0.5", "sqrt(corner)")
    plain = "void main() { color = vec4(uv, 0, 1); }"
    sound, fragile = audit(*(draw(plain, vertex=vertex, area=(left, 0, 1, 1)) for left in (0, -1)))
    assert verdicts([sound, fragile]) == [PORTABLE, FRAGILE]
    assert [(each.location, each.inputs) for each in fragile.hazards] == [("own.vert:5", {"vertex": "0"})]


@slow
def test_a_read_past_the_real_size_of_an_image_counts(audit):
    fetch = PICTURE + "void main() { color = texelFetch(picture, ivec2(gl_FragCoord.xy), 0); }"
    images = (Image("R8_UNORM", (side, 32, 1), b"\x80" * side * 32) for side in (32, 31))
    sound, fragile = audit(*(draw(fetch, image) for image in images))
    assert verdicts([sound, fragile]) == [PORTABLE, FRAGILE]
    assert fragile.hazards[0].inputs == {"pixel": "(31, 0)"}


@slow
def test_a_divergent_lookup_counts_only_if_the_level_of_detail_matters(audit):
    lookup = (
        PICTURE + "void main() { color = vec4(1); if (int(gl_FragCoord.x) % 2 == 0) color = texture(picture, uv); }"
    )
    flat, with_levels = (Image("R8_UNORM", (2, 2, 1), bytes(range(3 + mips)), mips=mips) for mips in (1, 2))
    filtered = draw(lookup, flat)
    filtered = replace(filtered, resources=filtered.resources | {"sampler": Sampler(mag_filter="linear")})
    results = audit(draw(lookup, flat), draw(lookup, with_levels), filtered)
    assert verdicts(results) == [PORTABLE, FRAGILE, FRAGILE]
    assert results[1].hazards[0].kind == "derivative"


@slow
def test_an_unset_value_and_a_nan_are_found(audit):
    unset = PARAMS + "void main() { float x; if (p.gain > 0) x = 0.25; color = vec4(x, uv, 1); }"
    nan = (
        PARAMS
        + "void main() {\nfloat x = exp(p.gain * (1 + uv.x));\nx = x - 2 * x;\ncolor = vec4(clamp(x, 0, 1), uv, 1); }"
    )
    results = audit(draw(unset, gain(1)), draw(unset, gain(0)), draw(nan, gain(1)), draw(nan, gain(80)))
    assert verdicts(results) == [PORTABLE, FRAGILE] * 2
    assert "makes NaN" in results[3].hazards[0].text and results[3].hazards[0].location == "own.frag:7"


@slow
@pytest.mark.parametrize("format", ["R8G8B8A8_UNORM", "B8G8R8A8_UNORM", "A2B10G10R10_UNORM_PACK32"])
def test_mediump_is_judged_on_the_real_values(audit, format):
    text = PARAMS + "void main() { mediump float time = p.gain + uv.x; color = vec4(fract(time) * 0.9, uv, uv.x); }"
    jobs = [draw(text, gain(value)) for value in (2, 3000, 5000)]
    jobs = [replace(job, resources=job.resources | {"color0": Image(format, (32, 32, 1), bytes(4096))}) for job in jobs]
    results = audit(*jobs)
    assert verdicts(results) == [PORTABLE, FRAGILE, FRAGILE]
    assert all(
        each.hazards[0].fix.startswith("make time highp") and not each.hazards[0].guessed for each in results[1:]
    )


def kernel_job(body, src, count=0, groups=2):
    return dispatch(KERNEL % body, np.uint32(src), np.zeros(len(src), np.uint32), groups=(groups, 1, 1), push=(count,))


@slow
def test_a_kernel_is_held_to_its_real_indices_and_lengths(audit):
    scatter, copy = "dst[src[i]] = i;", "if (i < count) dst[i] = src[i] + 1;"
    jobs = [kernel_job(scatter, range(64)), kernel_job(scatter, [*range(63), 5])]
    results = audit(*jobs, kernel_job(copy, range(50), count=50), kernel_job(copy, range(50), count=51))
    assert verdicts(results) == [PORTABLE, FRAGILE] * 2
    assert results[1].hazards[0].kind == "race"
    assert results[3].hazards[0].inputs["invocation"] == "(50, 0, 0)"


@slow
def test_other_sizes_of_subgroup_are_emulated_in_a_dispatch_and_doubted_in_a_draw(audit):
    partial, whole = (
        "dst[i] = subgroupAdd(src[i]);",
        "uint sum = subgroupAdd(src[i]); if (subgroupElect()) atomicAdd(dst[0], sum);",
    )
    in_draw = draw(
        "#extension GL_KHR_shader_subgroup_arithmetic : enable\nvoid main() { color = vec4(subgroupMax(uv.x)); }"
    )
    results = audit(*(kernel_job(body, range(32 * 600), groups=600) for body in (partial, whole)), in_draw)
    assert verdicts(results) == [FRAGILE, PORTABLE, Verdict.UNEXERCISED]
    assert results[0].hazards[0].kind == "subgroup"
    assert ".frag" in results[2].reason


@slow
def test_a_shader_by_itself_takes_its_uniforms_from_the_frame(audit):
    text = PARAMS + "void main() { color = vec4(uv, sqrt(p.gain - 100), 1); if (uv.x > 0.5) color.r = %s; }"
    left_half = {"area": (-1, -1, -0.1, 1)}
    assert verdicts(audit(draw(text % "0", gain(101), **left_half), shader=True)) == [PORTABLE]
    job = draw(text % "sqrt(100 - p.gain)", gain(101), **left_half)
    (step,), (shader,) = audit(job), audit(job, shader=True)
    assert verdicts([step, shader]) == [PORTABLE, FRAGILE]
    assert [each.guessed for each in shader.hazards if not each.extreme] == [""]


@slow
def test_a_race_counts_with_the_strides_of_the_frame_but_not_with_steered_ones(audit):
    rows = "dst[i % 8 + i / 8 * count] = src[i] + i; if (count == 1) dst[100 + i] = 1u;"
    (fitting,), (overlapping,) = (audit(kernel_job(rows, range(200), count), shader=True) for count in (8, 7))
    assert verdicts([fitting, overlapping]) == [PORTABLE, FRAGILE]


@slow
def test_the_command_audits_the_steps_alone(cli, tmp_path):
    store(tmp_path / "frame", *(draw(POWER, gain(value)) for value in (1.5, 0.5, 2)))
    done = cli("audit", "frame", "--html", "page.html", report=True)
    found = {name: result["verdict"] for name, result in done.results.items()}
    assert (done.returncode, found) == (1, {"frame@10": "portable", "frame@20": "fragile", "frame@30": "portable"})
    assert cli("audit", "frame", "--steps", "30").returncode == 0
