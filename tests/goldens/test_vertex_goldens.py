"""Goldens of vertex shaders, and folders that were blessed before those had any."""

import shutil
from pathlib import Path

NONE = ("unify-const",)


def test_an_edit_to_a_vertex_shader_misses_its_golden(project, device):
    assert project.bless("fullscreen.vert") == ["recorded"]
    assert project.check("fullscreen.vert", device, passes=NONE).verdict == "same"
    project.edit("fullscreen.vert", "- 1.0", "- 1.5")
    result = project.check("fullscreen.vert", device, passes=NONE)
    assert (result.verdict, result.witness.element.startswith("gl_Position")) == ("differs", True)


def test_a_vertex_shader_needs_no_golden_until_its_folder_is_blessed_with_one(cli, project):
    for path in Path("shaders").iterdir():
        if path.name not in ("exact-zero.comp", "fullscreen.vert"):
            path.unlink()
    project.bless("exact-zero.comp")
    check = "check", "shaders", "--goldens", "goldens", "-p", "unify-const"
    done = cli(*check, "--strict", report=True)
    assert done.returncode == 0
    assert any("no golden yet" in note for note in done.results["fullscreen.vert"]["notes"])
    assert cli("bless", "shaders").returncode == 0
    shutil.copy("shaders/fullscreen.vert", "shaders/new.vert")
    assert cli(*check, report=True).results["new.vert"]["verdict"] == "error"


def test_a_golden_holds_the_level_that_a_texture_is_sampled_at(project):
    head = "#version 450\nlayout(binding = 0) uniform sampler2D t;\nlayout(location = 0) in vec2 uv;\n"
    project.write("lit.frag", head + "layout(location = 0) out vec4 color;\nvoid main() { color = texture(t, uv); }\n")
    project.bless("lit.frag")
    assert project.check("lit.frag", passes=NONE).verdict == "same"
    project.edit("lit.frag", "texture(t, uv)", "textureLod(t, uv, 0.0)")
    assert project.check("lit.frag", passes=NONE).verdict == "differs"
