"""The stored inputs alone observe what they can, and a golden that would see next to nothing is refused."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuval.goldens import store

NONE = ("none",)
MANIFEST = Path("goldens/shaders/a.frag/golden.json")
FRAGMENT = """#version 450
layout(location = 0) in vec4 v;
layout(location = 0) out vec4 color;
layout(binding = 0) uniform U {{ int level; float gain; }} u;
void main() {{
{}
}}
"""


def withhold_module():
    store.save(Path("goldens"), MANIFEST, replace(store.load(MANIFEST), blessed={}))


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("vec4 rare = v + u.gain;\ncolor = u.level == 7331 ? rare : v;", "v + u.gain", "v - u.gain"),
        ("color = v * (u.level < 700 ? 1.0 : 2.0);", "< 700", "<= 700"),
    ],
    ids=["a value that runs everywhere and shows on one input", "a compare at its edge"],
)
def test_the_stored_inputs_alone_catch(project, body, old, new):
    project.write("a.frag", FRAGMENT.format(body))
    (result,) = project.review("a.frag")
    observed, of = result.observed
    assert (result.action, observed, result.unobserved) == ("recorded", of, ())
    assert project.check("a.frag", passes=NONE).observed == result.observed
    withhold_module()
    project.edit("a.frag", old, new)
    assert project.check("a.frag", passes=NONE).verdict == "differs"


@pytest.mark.slow
def test_a_shader_with_many_modes_gets_an_input_for_each(project):
    modes = "".join(f"case {100 + mode}: color = v * {mode + 2}.0; break;\n" for mode in range(50))
    project.write("a.frag", FRAGMENT.format(f"color = v;\nswitch (u.level) {{\n{modes}}}"))
    (result,) = project.review("a.frag")
    observed, of = result.observed
    assert observed == of
    assert 50 <= len(store.load(MANIFEST).samples) < 60


def test_blessing_an_edit_adds_inputs_that_observe_it(project):
    project.write("a.frag", FRAGMENT.format("color = v * float(u.level & 3);"))
    project.bless("a.frag")
    before = [sample.hash for sample in store.load(MANIFEST).samples]
    project.edit("a.frag", "& 3);", "& 3);\nif (u.level == 7331) color += u.gain;")
    assert project.bless("a.frag") == ["changed"]
    assert [sample.hash for sample in store.load(MANIFEST).samples][: len(before)] == before
    withhold_module()
    project.edit("a.frag", "+= u.gain", "-= u.gain")
    assert project.check("a.frag", passes=NONE).verdict == "differs"


def test_the_lines_that_no_input_observes_are_named(project):
    body = "color.gba = v.gba * u.gain;\ncolor.r = sqrt(-1.0 - abs(v.x));"
    project.write("a.frag", FRAGMENT.format(body))
    (result,) = project.review("a.frag")
    observed, of = result.observed
    assert (result.action, 0 < observed < of) == ("recorded", True)
    assert result.unobserved == ("a.frag:7",)


def test_a_golden_that_sees_only_a_constant_alpha_is_refused(project):
    project.write("a.frag", FRAGMENT.format("color = vec4(v.rgb * sqrt(-1.0 - abs(u.gain)), 1.0);"))
    (result,) = project.review("a.frag")
    assert (result.is_error, result.verdict, result.doubts[0].kind) == (True, "unexercised", "unobserved")
    assert not store.load(MANIFEST).samples
    assert project.check("a.frag", passes=NONE).verdict == "unexercised"
