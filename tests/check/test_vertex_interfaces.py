"""Attributes and outputs of random types and groupings come through a draw with their values."""

import random

import numpy as np
import pytest

import gpuval
from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import binary, diff, vertex

# Each with its shape, as gpuval gives it, and its number of locations.
TYPES = {"float": ((), 1), "int": ((), 1), "uint": ((), 1), "mat2": ((2, 2), 2), "mat3x2": ((3, 2), 3)}
TYPES |= {f"{kind}vec{n}": ((n,), 1) for kind in ("", "i", "u") for n in (2, 3, 4)}


@pytest.mark.parametrize("seed", range(4))
def test_what_goes_in_comes_out(seed, lavapipe):
    dice, lines, inputs, location = random.Random(seed), ["#version 450"], {}, 0
    for number in range(4):
        type_, length = dice.choice(sorted(TYPES)), dice.choice((0, 0, 2))
        shape, locations = TYPES[type_]
        length *= locations == 1
        suffix = f"[{length}]" * bool(length)
        lines += (f"layout(location = {location}) {way} {type_} {way}{number}{suffix};" for way in ("in", "out"))
        location += locations * (length or 1) + dice.randrange(2)
        shape = (3, *[length] * bool(length), *shape)
        inputs[f"in{number}"] = np.random.default_rng(seed).permutation(np.prod(shape)).reshape(shape) + 1
    lines.append("void main() {" + "".join(f"out{number} = in{number};" for number in range(4)) + "}")
    got = gpuval.run(
        binary(GlslSource("\n".join(lines), "vert", "vulkan1.1")), inputs=inputs, vertices=3, device=lavapipe
    )
    assert [got[f"out{number}"].tolist() for number in range(4)] == [each.tolist() for each in inputs.values()]


@pytest.mark.parametrize(("before", "verdict"), [("", "same"), ("if (p.mode > 1u) v = position;", "differs")])
def test_a_store_may_be_dropped_only_where_its_value_is_undefined(before, verdict, pool):
    source = vertex(f"vec4 v; {before} <<extra = v;|>>", "layout(location = 1) out vec4 extra;")
    assert diff(source, pool).verdict == verdict
