"""An audit takes the ranges that a source declares, tries real screens, and says which guess a hazard rests on."""

import pytest

from gpuval.results.hazards import HazardKind
from gpuval.results.result import Verdict

LINES = "colour = vec4(pow(1.0 - u.strength * fract(uv.y * 240.0), 2.2));"


def write(tmp_path, members, body, head=""):
    (path := tmp_path / "a.frag").write_text(
        f"#version 310 es\nprecision highp float;\n{head}\nlayout(binding = 0) uniform U {{ {members}; }} u;\n"
        f"layout(location = 0) in vec2 uv;\nlayout(location = 0) out vec4 colour;\nvoid main() {{\n{body}\n}}\n"
    )
    return path


@pytest.mark.parametrize("high, verdict", [(1.0, Verdict.PORTABLE), (1.1, Verdict.FRAGILE)])
def test_a_declared_range_decides(audit, tmp_path, high, verdict):
    result = audit(write(tmp_path, "float strength", LINES, f'#pragma parameter strength "Lines" 0.5 0.0 {high} 0.05'))
    assert result.verdict is verdict
    assert all(hazard.guessed != "u.strength" for hazard in result.hazards)


def test_the_range_of_the_user_wins(audit, tmp_path):
    path = write(tmp_path, "float strength", LINES, '#pragma parameter strength "Lines" 0.5 0.0 1.0 0.05')
    assert audit(path, strength=(0, 3)).verdict is Verdict.FRAGILE


def test_the_range_that_is_offered_settles_the_hazard(audit, tmp_path):
    path = write(tmp_path, "float strength", LINES)
    (hazard,) = audit(path).hazards
    assert (hazard.guessed, hazard.settled_by) == ("u.strength", "u.strength=0:1")
    assert audit(path, **{"u.strength": (0, 1)}).verdict is Verdict.PORTABLE


@pytest.mark.parametrize(
    "members, rows", [("vec2 sourceSize", "u.sourceSize.y"), ("vec2 texelSize", "1.0 / u.texelSize.y")]
)
def test_mediump_is_tried_at_the_size_of_a_screen(audit, tmp_path, members, rows):
    body = f"mediump float y = uv.y, rows = {rows}; colour = vec4(abs(fract(y * rows) - 0.5));"
    result = audit(write(tmp_path, members, body))
    assert result.verdict is Verdict.FRAGILE
    assert [hazard.kind for hazard in result.hazards] == [HazardKind.PRECISION]


def test_an_integer_is_tried_at_the_size_of_a_screen(audit, tmp_path):
    result = audit(write(tmp_path, "vec2 resolution", "colour = vec4(int(u.resolution.x * u.resolution.y * 512.0));"))
    assert result.verdict is Verdict.FRAGILE
    assert [hazard.kind for hazard in result.hazards] == [HazardKind.UNDEFINED]
