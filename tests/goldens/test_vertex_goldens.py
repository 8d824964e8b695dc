"""Goldens of vertex shaders."""

NONE = ("unify-const",)


def test_an_edit_to_a_vertex_shader_misses_its_golden(project, device):
    assert project.bless("fullscreen.vert") == ["recorded"]
    assert project.check("fullscreen.vert", device, passes=NONE).verdict == "same"
    project.edit("fullscreen.vert", "- 1.0", "- 1.5")
    result = project.check("fullscreen.vert", device, passes=NONE)
    assert (result.verdict, result.witness.element.startswith("gl_Position")) == ("differs", True)


def test_a_golden_holds_the_level_that_a_texture_is_sampled_at(project):
    head = "#version 450\nlayout(binding = 0) uniform sampler2D t;\nlayout(location = 0) in vec2 uv;\n"
    project.write("lit.frag", head + "layout(location = 0) out vec4 color;\nvoid main() { color = texture(t, uv); }\n")
    project.bless("lit.frag")
    assert project.check("lit.frag", passes=NONE).verdict == "same"
    project.edit("lit.frag", "texture(t, uv)", "textureLod(t, uv, 0.0)")
    assert project.check("lit.frag", passes=NONE).verdict == "differs"
