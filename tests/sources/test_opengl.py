"""Shaders for OpenGL, adapted to run on Vulkan."""

from pathlib import Path

import numpy as np
import pytest

import gpuval as api
from gpuval.spirv.tools.programs import disassemble, find_tool
from tests.sources.samples import FILES

LIT = """#version 330 core
struct Light { vec3 colour; bool on; };
struct Material { sampler2D picture; float shine; };
uniform Light lights[2];
uniform Material material;
uniform mat3 turn;
uniform float gain = 2.0;
uniform float bias;
in vec2 uv;
out vec4 colour;
void main() {
    Light light = lights[1];
    vec3 lit = light.on ? turn * light.colour : vec3(gl_FragCoord.y);
    colour = vec4(lit * gain + bias, texture(material.picture, uv).r + material.shine);
}
"""
SHARED_BINDING = """#version 430
layout(local_size_x = 8) in;
layout(binding = 0) uniform U { float k; };
layout(binding = 0) buffer B { float v[]; };
void main() { v[gl_GlobalInvocationID.x] *= k; }
"""
ES = "#version 300 es\nuniform vec2 pace;\nvoid main() { gl_Position = vec4(pace * float(gl_VertexID), 0, 1); }"


def test_every_kind_of_loose_uniform_reaches_the_shader(write, lavapipe):
    inputs = {"lights.colour": [[9, 9, 9], [1, 2, 3]], "lights.on": [0, 1], "turn": np.eye(3)[::-1], "gain": 10}
    inputs |= {"bias": 0.5, "material.shine": 4, "material.picture": 0.25}
    outputs = api.run(write("lit.frag", LIT), inputs, device=lavapipe)
    assert outputs["colour"][0, 0].tolist() == [30.5, 20.5, 10.5, 4.25]


@pytest.mark.parametrize(("name", "text"), [("a.comp", SHARED_BINDING), ("a.vert", ES)], ids=["bindings", "es"])
def test_other_ways_of_opengl(name, text, check, write):
    result = check(write(name, text), passes=("canonicalize-ids", "strip-debug"))
    assert (result.verdict, "OpenGL" in result.notes[0]) == ("same", True)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "said"),
    [
        ("uniform mat3 turn;", "uniform vec4 spare;\nuniform mat3 turn;", "same", ""),
        ("* gain + bias", "* bias + gain", "differs", "outputs differ"),
        ("gain = 2.0", "gain = 3.0", "differs", "initial value of gain was 2.0 and is now 3.0"),
        ("in vec2 uv;", "in vec2 uv;\nlayout(origin_upper_left) in vec4 gl_FragCoord;", "differs", "origin"),
    ],
)
@pytest.mark.sampled
def test_adapting_neither_hides_a_change_nor_makes_one(old, new, verdict, said, check, write):
    result = check(write("a.frag", LIT), write("b.frag", LIT.replace(old, new)))
    assert result.verdict == verdict and said in result.reason


def test_a_pass_gets_the_module_as_opengl_has_it_and_its_sites_are_kept(check):
    look = "exec:sh -c 'cp $0 $1; cp $0 seen.spv' {in} {out}"
    result = check(FILES / "opengl-source.frag", passes=(look, "eliminate-float-equals-zero"))
    assert "OriginLowerLeft" in disassemble(Path("seen.spv").read_bytes())
    (site,) = result.sites
    assert (result.verdict, site.location, bool(site.flips)) == ("intended", "opengl-source.frag:5", True)


def test_a_stated_location_is_part_of_the_interface(check, write):
    moved = (FILES / "opengl-source.frag").read_text().replace("0) uniform", "3) uniform")
    assert "changes the interface" in check(FILES / "opengl-source.frag", write("b.frag", moved)).reason


def test_a_rewrite_for_vulkan_must_build_for_vulkan(check, write):
    text = (FILES / "double-ending.comp.glsl").read_text().replace("layout(binding = 0) ", "")
    assert check(FILES / "double-ending.comp.glsl", write("b.comp", text)).verdict == "invalid"


def test_a_program_that_refuses_only_opengl_made_no_rewrite_to_blame(check):
    picky = f"""exec:sh -c '{find_tool("spirv-val")} --target-env vulkan1.1 $0 && cp $0 $1' {{in}} {{out}}"""
    refused = check(FILES / "opengl-source.frag", passes=(picky,))
    assert refused.verdict == "error" and refused.reason.startswith("there is no rewrite")
    assert check(FILES / "opengl-source.frag", passes=("exec:false {in} {out}",)).verdict == "invalid"
