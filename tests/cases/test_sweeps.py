"""Ranges, sweeps and formulas in a case."""

import math
import random
from fractions import Fraction

import pytest

import gpuval
from gpuval.base.errors import InputError
from gpuval.cases.formulas import Formula
from gpuval.cases.toml import read_case
from gpuval.loaders.case_binding import bind
from gpuval.pool.settings import Settings

SHADER = """#version 450
layout(constant_id = 3) const uint LANES = 8;
layout(local_size_x_id = 3) in;
layout(push_constant) uniform P { uint width; uint pitch; float gain; uvec2 size; vec2 range; } p;
layout(binding = 0) readonly buffer In { float src[]; };
layout(binding = 1) buffer Out { float dst[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < p.width) dst[i] = i + LANES * 0u == %s ? 0.0 : src[i + p.pitch] * p.gain;
}
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "k.comp").write_text(SHADER % "1000u")
    (tmp_path / "other.comp").write_text(SHADER % "699u")

    def write(text):
        (tmp_path / "k.toml").write_text(f'shader = "k.comp"\n{text}')
        return tmp_path / "k.toml"

    return write


@pytest.fixture
def points(write):
    return lambda text: bind(read_case(write(text)), "k.toml", Settings()).modules.all_pins


def test_sweeps_multiply_and_formulas_follow_them(points):
    found = points(
        'dispatch = "ceil(p.width / LANES)"\nsizes.src = "p.width + p.pitch"\n[inputs]\n'
        'p.pitch = "p.width + 3"\np.width = { sweep = [63, 65] }\nLANES = { sweep = [16, 32] }'
    )
    assert [(int(each.values["p.pitch"]), each.groups[0], each.sizes["In"][0]) for each in found] == [
        (66, 4, 129),
        (66, 2, 129),
        (68, 5, 133),
        (68, 3, 133),
    ]


def test_a_range_takes_both_ends_and_values_between(points):
    found = points("inputs.p.width = { range = [10, 500] }\ninputs.p.gain = { range = [-1.0, 2.0] }")
    widths, gains = ({each.values[name].item() for each in found} for name in ("p.width", "p.gain"))
    assert (min(widths), max(widths), len(widths) > 4) == (10, 500, True)
    assert any({width - 1, width + 1} < widths for width in widths if width % 64 == 0)
    assert (min(gains), max(gains), 0 in gains) == (-1, 2, True)


def test_an_input_that_only_a_formula_names_is_generated(points):
    found = points('inputs.p.pitch = "p.size.y + 3"')
    assert len({int(each.values["p.pitch"]) for each in found}) > 4
    assert all(each.values["p.pitch"] == each.values["p.size"][1] + 3 for each in found)


def test_a_scalar_that_the_case_leaves_open_can_size_the_dispatch(points):
    found = points('dispatch = "ceil(p.width / 8)"')
    assert len({each.groups for each in found}) > 4
    assert all(each.groups[0] == -(-each.values["p.width"] // 8) for each in found)


def test_a_member_called_range_still_takes_its_value(points):
    (only,) = points("inputs.p = { range = [1.0, 5.0] }")
    assert only.values["p.range"].tolist() == [1, 5]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('inputs.p.pitch = "p.widht + 3"', "the nearest is 'p.width'"),
        ('inputs.p.pitch = "p.width"\ninputs.p.width = "p.pitch"', "in a circle"),
        ('inputs.p.pitch = "src + 1"', "'src' is not one number"),
        ('inputs.p.pitch = "p.size.z"', "is not one number"),
        ('inputs.p.width = 0\ninputs.p.pitch = "4 / p.width"', "no finite value where p.width = 0"),
        ('inputs.p.width = 5\ndispatch = "p.width / 2"', "is 2.5 where p.width = 5"),
        ('inputs.p.width = 5\ninputs.p.pitch = "p.width - 9"', "cannot hold -4"),
        ("inputs.p.width = { range = [5, 1] }", "finite and in order"),
        ("inputs.p.width = { range = [0.5, 2] }", "whole numbers"),
        ("inputs.p.width = { sweep = [] }", "at least one"),
        ("inputs.p.height = { sweep = [1] }", "uses no input 'p.height'"),
        (f"inputs.p.width.sweep = {list(range(20))}\ninputs.p.pitch.sweep = {list(range(20))}", "the limit is 256"),
        ("inputs.LANES = 4\ninputs.constant3 = 8", "are the same input"),
        ("sizes.src = { sweep = [1, 2] }", "give the sweep to an input"),
        ("sizes.p = 4", "no runtime array and no image"),
    ],
)
def test_a_slip_is_named_with_its_file(points, text, said):
    with pytest.raises(InputError, match=r"k\.toml") as caught:
        points(text)
    assert said in str(caught.value)


@pytest.mark.parametrize(
    "text",
    ["2 ** 9", "open('x')", "a[0]", "'a'", "(lambda: 1)()", "a if b else c", "a.b()", "ceil()", "", "1e999", "(" * 300],
)
def test_a_formula_is_arithmetic_only(text):
    with pytest.raises(InputError, match="formula"):
        Formula(text, "dispatch")


def test_random_formulas_have_the_value_that_python_gives_them():
    dice = random.Random(0)

    def made(depth):
        if not depth or dice.random() < 0.2:
            return dice.choice(["n", "m"])
        left, right = made(depth - 1), made(depth - 1)
        return dice.choice([*(f"({left} {sign} {right})" for sign in ("+", "-", "*", "/", "//", "%")), f"ceil({left})"])

    for _ in range(300):
        text, known = made(3), {"n": dice.randint(1, 99), "m": dice.randint(-9, 9)}
        try:
            exact = {name: Fraction(value) for name, value in known.items()}
            right = eval(text, {"ceil": lambda value: Fraction(math.ceil(value))}, exact)
        except ZeroDivisionError:
            with pytest.raises(InputError, match="no finite value"):
                Formula(text, "x").value(known)
        else:
            assert Formula(text, "x").value(known) == pytest.approx(float(right))


@pytest.mark.slow
def test_every_point_is_checked_blessed_and_held_to_its_golden(cli, write, tmp_path, lavapipe):
    def verdict(*line):
        return cli(*line, "k.toml", "-d", lavapipe.index, report=True).results["k.toml"]["verdict"]

    sweep = 'dispatch = "ceil(p.width / 8)"\ninputs.LANES = 8\ninputs.p.width = { sweep = [9, 40, 700] }'
    write(f'rewrite = "other.comp"\n{sweep}')
    assert verdict("check") == "differs"
    write(sweep)
    verdict("bless")
    assert verdict("check") == "same"
    (tmp_path / "k.comp").write_text(SHADER % "699u")
    assert verdict("check") == "differs"


def test_python_takes_formulas_too(write, tmp_path, lavapipe):
    inputs = {"p.width": 20, "p.pitch": "p.width // 10", "p.gain": 1.0, "src": list(range(32)), "LANES": 4}
    outputs = gpuval.run(tmp_path / "k.comp", inputs, dispatch="p.width / 4", device=lavapipe)
    assert outputs["dst"][:21].tolist() == [*range(2, 22), 0]


def test_arrays_that_fit_only_the_default_workgroup_are_checked_with_it(tmp_path, lavapipe):
    shader = tmp_path / "open.comp"
    shader.write_text(
        "#version 450\nlayout(local_size_x_id = 0) in;\nlayout(binding = 0) buffer B { float v[]; };\n"
        "void main() { v[gl_GlobalInvocationID.x] *= 2.0; }"
    )
    result = gpuval.check(shader, {"v": [1.0, 2.0, 3.0]}, passes="canonicalize-ids", device=lavapipe)
    assert (result.verdict, result.doubts) == ("same", ())
