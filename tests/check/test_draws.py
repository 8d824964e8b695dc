"""What only real triangles, mip levels, unlike samplers and more pipeline state can show of a fragment shader."""

import json

import pytest

import gpuval
from gpuval.findings.bundle import save
from tests.check.pairs import compile_all, diff, fragment, pool_for, replay
from tests.support import DATA

HARD, FAULTS = DATA / "hard-pairs" / "draws", DATA / "faults" / "draws"
TEXTURE = "layout(binding = 0) uniform sampler2D t;"
APART = "layout(binding = 0) uniform texture2D t;"
APART += "layout(binding = 1) uniform sampler a; layout(binding = 2) uniform sampler b;"
SHADOW = "layout(binding = 0) uniform sampler2DShadow t;"
MODE = "layout(binding = 1) uniform P { uint mode; };"
COUNTER = "layout(binding = 0) buffer Counter { uint n; };"
WRONG = {
    "a level is forced": fragment("color = <<texture(t, uv)|textureLod(t, uv, 3.0)>>;", TEXTURE),
    "the level is rounded": fragment("color = textureLod(t, uv, <<1.5|1.0>>);", TEXTURE),
    "a bias is dropped behind a condition": fragment(
        "color = vec4(0); if (mode == 7331u) color = texture(t, uv<<, 1.0|>>);", TEXTURE + MODE
    ),
    "only the rewrite asks for levels": fragment(
        "color = textureLod(t, uv, <<0.0|textureQueryLod(t, uv).x>>);", TEXTURE
    ),
    "the gradients are halved": fragment(
        "color = textureGrad(t, uv, dFdx(uv)<<| * 0.5>>, dFdy(uv)<<| * 0.5>>);", TEXTURE
    ),
    "width for height": fragment("color = vec4(textureSize(t, 0).<<x|y>>);", TEXTURE),
    "another sampler": fragment(
        "color = texture(sampler2D(t, a), uv) + 2.0 * texture(sampler2D(t, <<b|a>>), uv);", APART
    ),
    "repeat is taken for granted": fragment("color = textureLod(t, <<uv|fract(uv)>>, 0.0);", TEXTURE),
    "a compare is taken to give 0 or 1": fragment("color = vec4(<<|round>>(texture(t, vec3(uv, 0.5))));", SHADOW),
    "w is taken to be 1": fragment("color = vec4(<<uv * gl_FragCoord.w|uv>>, 0, 1);"),
    "an input is made flat": fragment("color = tint;", "layout(location = 1) <<|flat>> in vec4 tint;"),
    "centroid is dropped": fragment("color = tint;", "layout(location = 1) <<centroid|>> in vec4 tint;"),
    "samples are masked": fragment("color = uv.xyxy; gl_SampleMask[0] = <<-1|3>>;"),
    "the first sample for each": fragment("color = vec4(<<gl_SampleID|0 * gl_SampleID>>);"),
    "the first layer for each": fragment("color = vec4(<<gl_Layer|0 * gl_Layer>>);"),
    "the first view for each": fragment("color = vec4(<<gl_ViewIndex|0>>);", "", "EXT_multiview"),
    "early tests are added": fragment(
        "color = vec4(1); atomicAdd(n, 1u);", COUNTER + "<<|layout(early_fragment_tests) in;>>"
    ),
}
RIGHT = {
    "a bias of zero": fragment("color = texture(t, uv<<, 0.0|>>);", TEXTURE),
    "early tests for plain colours": fragment("color = uv.xyxy;", "<<|layout(early_fragment_tests) in;>>"),
    "a mask, written another way": fragment(
        "color = uv.xyxy; gl_SampleMask[0] = <<gl_SampleMaskIn[0] & 5|~(~gl_SampleMaskIn[0] & -1) & 5>>;"
    ),
    "a view, written another way": fragment(
        "color = vec4(<<gl_ViewIndex * 2|gl_ViewIndex + gl_ViewIndex>>);", "", "EXT_multiview"
    ),
    "a derivative, doubled another way": fragment("vec2 d = dFdx(uv); color = (<<d + d|d * 2.0>>).xyxy;"),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*WRONG.values(), *RIGHT.values()])


@pytest.fixture(scope="module")
def validating(device, layer):
    with pool_for(device, validate=True) as pool:
        yield pool


@pytest.mark.table
@pytest.mark.parametrize("name", [*WRONG, *RIGHT])
@pytest.mark.sampled
def test_the_verdict_under_the_validation_layer(name, validating, device):
    result = diff((WRONG | RIGHT)[name], validating)
    if device.pinned or result.verdict != "unsupported":
        assert (result.verdict, result.doubts) == ("differs" if name in WRONG else "same", ()), result.reason


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.slow
def test_the_hard_pairs_differ_on_any_seed(seed, lavapipe):
    names = json.loads((HARD / "expected.json").read_text())
    with gpuval.Gpu(lavapipe, seed=seed, timeout=60) as gpu:
        verdicts = {
            name: gpu.check(HARD / "original" / name, rewrite=HARD / "rewrite" / name).verdict for name in names
        }
    assert verdicts == dict.fromkeys(names, "differs")


@pytest.mark.parametrize("name", ["a level is forced", "samples are masked", "the first view for each"])
@pytest.mark.slow
def test_the_bundle_keeps_the_state_that_showed_it(name, pool, tmp_path):
    found = diff(WRONG[name], pool)
    (again,) = replay(save(found.bundle, "found", tmp_path), pool)
    assert "drawn with" in found.witness.inputs
    assert (again.verdict, again.witness.element) == ("differs", found.witness.element)


def test_a_depth_compare_filters_when_asked_to(lavapipe):
    assert gpuval.check(FAULTS / "shadow.toml", device=lavapipe).verdict == "same"


@pytest.mark.parametrize("seed", range(4))
def test_a_size_that_describes_an_image_keeps_fetches_inside_it(seed, lavapipe):
    with gpuval.Gpu(lavapipe, seed=seed) as gpu:
        result = gpu.check(FAULTS / "offset-fetch.frag", passes=["canonicalize-ids"])
    assert (result.verdict, result.doubts) == ("same", ())
