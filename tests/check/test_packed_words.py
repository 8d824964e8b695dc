"""One undefined component of a packed word must not hide a change in another."""

import pytest

from tests.check.pairs import compile_all, compute, diff

TARGETS = (
    "layout(binding = 3) buffer Words { uint words[]; }; layout(binding = 4, rgb10_a2) uniform writeonly image2D image;"
)
STORES = {
    "unorm": "words[i] = packUnorm2x16(v);",
    "half": "words[i] = packHalf2x16(v);",
    "bytes": "words[i] = packSnorm4x8(v.xyyx);",
    "texel": "imageStore(image, ivec2(gl_GlobalInvocationID.xy), vec4(v.xyy, 1));",
}
WRONG = "vec2(log2(x), x < 0.0 ? <<0.5|0.0>> : 0.25)"
RIGHT = [
    "vec2(<<log2(x)|x < 0.0 ? -7.3 : log2(x)>>, 0.25)",
    "vec2(<<sqrt(x)|x < 0.0 ? 3.0 : sqrt(x)>>, float(i) / 64.0)",
]


def shader(value, store):
    return compute(f"vec2 v = {value}; {STORES[store]}", TARGETS)


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(shader(value, store) for value in (WRONG, *RIGHT) for store in STORES)


@pytest.mark.parametrize("store", STORES)
def test_a_change_beside_it_is_a_doubt(store, pool):
    result = diff(shader(WRONG, store), pool)
    assert (result.verdict, [doubt.kind for doubt in result.doubts]) == ("unstable", ["unjudged"])


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("value", RIGHT)
@pytest.mark.sampled
def test_a_change_of_the_undefined_one_is_none(value, store, pool):
    result = diff(shader(value, store), pool)
    assert (result.verdict, result.doubts) == ("same", ()), result.reason
