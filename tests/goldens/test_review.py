"""A change to a golden is shown whole: every output, on any stored input, with the largest first."""

SHADER = """#version 450
layout(location = 0) in vec4 v;
layout(location = 0) out vec4 color;
layout(location = 1) out vec4 backdrop;
layout(location = 2) out vec4 untouched;
layout(binding = 0) uniform U { int mode; } u;
void main() {
    color = v * 0.5;
    backdrop = untouched = vec4(0.5);
    if (u.mode == 77) backdrop = vec4(0.0, 1.0, 0.0, 1.0);
}
"""


def test_a_slight_tint_hides_no_gross_change_on_a_later_input(project):
    project.write("a.frag", SHADER)
    project.bless("a.frag")
    project.edit("a.frag", "v * 0.5", "v * 0.51")
    project.edit("a.frag", "vec4(0.0, 1.0, 0.0", "vec4(1.0, 0.0, 1.0")
    for result in (project.check("a.frag", passes=("none",), details=True), *project.review("a.frag", details=True)):
        witness = result.witness
        assert list(witness.outputs) == ["backdrop", "color"]
        assert (witness.element.startswith("backdrop"), witness.location) == (True, "a.frag:10")
        assert witness.outputs["color"].example.startswith("color(")
        pictured = [picture.name.partition(",")[0] for picture in result.pictures]
        assert (pictured[0], set(pictured)) == ("backdrop", {"backdrop", "color"})
