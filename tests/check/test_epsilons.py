"""An epsilon may swallow what gpuval steered into it, and no real value."""

import re

import numpy as np
import pytest

import gpuval
from tests.check.pairs import binary, compute, fragment

EPSILON = "eliminate-float-equals-zero"
WORDS = "layout(binding = 3) readonly buffer Words { uint words[]; };"
OVER = "float over(float n, float d) { return d == 0.0 ? 0.0 : n / d; }"
IS_WHOLE = "dst[i] = v.x + v.y + v.z - 1.0 == 0.0 ? 1.0 : 0.0;"
PLAIN = compute("dst[i] = x == 0.0 ? 0.0 : 1.0;")


@pytest.fixture(scope="module")
def gpu(lavapipe):
    with gpuval.Gpu(lavapipe, timeout=60) as gpu:
        yield gpu


TABLE = {
    "white to black": (fragment("color = abs(uv.x) * 1e-4 == 0.0 ? vec4(0) : vec4(1);"), "differs"),
    "a high power": (compute("float p = x * x * x * x; dst[i] = p == 0.0 ? 0.0 : 1.0;"), "differs"),
    "scaled words": (compute("dst[i] = uintBitsToFloat(words[i]) * 1e-5 == 0.0 ? 0.0 : 1.0;", WORDS), "differs"),
    "one call of many": (
        compute("float s = 0.0; for (int k = 1; k < 200; k++) s += over(x, k);\ndst[i] = over(s, x * 1e-6);", OVER),
        "differs",
    ),
    "an input as it is": (PLAIN, "intended"),
    "a guard on a division": (compute("dst[i] = x == 0.0 ? 0.0 : 1.0 / x;"), "intended"),
    "words as they are": (compute("dst[i] = uintBitsToFloat(words[i]) == 0.0 ? 0.0 : 1.0;", WORDS), "intended"),
    "packed halves": (compute("dst[i] = unpackHalf2x16(words[i]).x == 0.0 ? 0.0 : 1.0;", WORDS), "intended"),
    "a residue": (
        compute("vec3 v = clamp(abs(x * vec3(1, 2, 3)), 0.1, 9.0); v /= v.x + v.y + v.z;" + IS_WHOLE),
        "intended",
    ),
    "a flip that rounding hides": (compute("float t = x * 1e-9; dst[i] = t == 0.0 ? 1.0 : 1.0 + t;"), "same intended"),
}


@pytest.mark.parametrize("name", TABLE)
def test_ordinary_inputs(gpu, name):
    source, verdicts = TABLE[name]
    assert gpu.check(binary(source), passes=EPSILON).verdict in verdicts.split()


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([1.0, 0.0, 2.0, 3.0], "same"),
        ([1.0, 5e-5, 2.0, 3.0], "differs"),
        ({"range": [0, 1e-3]}, "differs"),
        ({"range": [0.5, 1]}, "same"),
    ],
)
def test_the_users_own_inputs(gpu, values, verdict):
    given = np.resize(values, 128) if isinstance(values, list) else values
    assert gpu.check(binary(PLAIN), {"src": given}, passes=EPSILON).verdict == verdict


def test_the_epsilon_that_it_names_is_safe_and_a_little_more_is_not(gpu):
    given = {"src": np.resize([1.0, 5e-5, 0.0, 7e-5], 128)}
    safe = float(re.findall(r"[\d.e-]+$", gpu.check(binary(PLAIN), given, passes=EPSILON).reason)[0])
    verdicts = [gpu.check(binary(PLAIN), given, passes=f"{EPSILON}:epsilon={e}").verdict for e in (safe, safe * 1.1)]
    assert verdicts == ["same", "differs"]
