"""A known failure with a bound excuses no more than that."""

from pathlib import Path

import pytest

SHADER = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer In { float x[]; };
layout(binding = 1) buffer Out { float y[]; };
void main() { uint i = gl_GlobalInvocationID.x; float r = 1.5 + clamp(x[i], 0.0, 0.25); y[i] = r; }
"""
NEXT = "uintBitsToFloat(floatBitsToUint(r) + {}u)"


@pytest.fixture
def check(project):
    def edited(value, *entries, name="k.comp"):
        project.write("k.comp", SHADER.replace("y[i] = r", f"y[i] = {value}"))
        head = '[[failure]]\nshader = "shaders/k.*"\ndevice = "all"\nreason = "rounds up"\n'
        Path("goldens/known-failures.toml").write_text("".join(f"{head}{entry}\n" for entry in entries))
        return project.check(name, passes=("none",))

    project.write("k.comp", SHADER)
    project.write("k.toml", 'shader = "k.comp"\n[tolerance]\ny = { atol = 1e-12 }\n')
    assert project.bless("k.comp") + project.bless("k.toml") == ["recorded"] * 2
    return edited


@pytest.mark.slow
def test_one_ulp_is_excused_and_nothing_worse(check):
    for name in ("k.comp", "k.toml"):
        result = check(NEXT.format(1), "ulp = 1", name=name)
        assert (result.verdict, result.known, result.witness.max_ulp) == ("differs", "rounds up (within ulp = 1)", 1)
    assert not check(NEXT.format(2), "ulp = 1", "rtol = 1e-6").fails()
    assert not check("-r", "").fails()
    for value in (NEXT.format(2), "-r", "uintBitsToFloat(0x7fc00000u)"):
        result = check(value, "ulp = 1")
        assert result.fails() and result.notes[-1].endswith("lists it with ulp = 1, and it goes beyond that")


def test_a_flipped_sign_on_a_later_input_is_found_and_shown(check):
    value = f"x[i] == 0.0 ? -r : {NEXT.format(1)}"
    assert check(value).witness.original == "-1.5"
    result = check(value, "ulp = 1")
    assert result.fails() and (result.witness.original, result.witness.expected) == ("-1.5", "1.5")


def test_a_bound_that_means_nothing_is_refused(project):
    Path("goldens").mkdir()
    for entry in ("ulp = 0", "atol = inf", "rtol = nan", "vulkan = false", 'ulp = 1\nverdict = "crash"'):
        Path("goldens/known-failures.toml").write_text(f'[[failure]]\nshader="*"\ndevice="all"\nreason="r"\n{entry}')
        result = project.check("exact-zero.comp")
        assert result.verdict == "error" and "known-failures.toml" in result.reason and entry[:3] in result.reason
