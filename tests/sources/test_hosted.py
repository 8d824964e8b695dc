"""Sources that a host completes: shader packs, emulator filters, Shadertoy, and old GLSL."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpuval.api import Gpu
from gpuval.base.errors import InputError
from gpuval.loaders.search import find_inputs
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.source_text import named_sources
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools.declared_ranges import DeclaredRanges
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.sources import load_shader

HALF = """#version 450
layout(location = 0) in vec4 v;
layout(location = 0) out vec4 colour;
void main() { colour = v * 0.5; }
"""
FILTER = """#version 450
layout(push_constant) uniform Push { mat4 MVP; float DEPTH; } params;
#pragma parameter DEPTH "Depth /* of a line" 0.4 0.0 1.0 0.05
#pragma stage vertex
layout(location = 0) in vec4 Position;
void main() { gl_Position = params.MVP * Position; }
#pragma stage fragment // the picture
layout(location = 0) out vec4 colour;
void main() { colour = vec4(params.DEPTH * 0.5); }
"""
TOY = """// As pasted.
void mainImage(out vec4 fragColor, in vec2 fragCoord) {
    float buffer = iTime * 0.5;
    fragColor = vec4(fragCoord / iResolution.xy, buffer, texture(iChannel0, vec2(0.5)).r);
}
"""
PROGRAM = """#include "/lib/shade.glsl"
#if 0
#include "/lib/shade.glsl"
#include "/lib/absent.glsl"
#endif
/*
#define GAIN 7.0
*/
#define GAIN 2.0
varying vec4 tint;
void main() { gl_FragData[0] = shade(tint) * GAIN; }
"""
SHADE = """#ifndef SHADE
#define SHADE
#include "shade.glsl"
#define GAIN 1.0
float unused() { return rainStrength; }
vec4 shade(vec4 c) { return c + 0.25; }
#endif
"""


def write_pack(write, root="pack", shade=SHADE):
    write(f"{root}/shaders/lib/shade.glsl", b"\xef\xbb\xbf" + shade.replace("\n", "\r\n").encode())
    write(f"{root}/shaders/program/final.fsh", PROGRAM)
    write(f"{root}/shaders/program/lib/shade.glsl", "#error this is not the root")
    return write(f"{root}/shaders/world0/final.fsh", '#version 400 compatibility\n#include "/program/final.fsh"\n')


def places_of(binary, opcode):
    """Return the file's name and the line of each instruction of one kind."""
    module = read_module(binary)
    names = {inst.id: inst.string(0) for inst in module.sources if inst.opcode == Op.String}
    places, place = [], None
    for inst in module.instructions():
        if inst.opcode == Op.Line:
            place = "/".join(Path(names[inst.args[0]]).parts[-2:]), inst.args[1]
        elif inst.opcode == opcode:
            places.append(place)
    return places


def stages_of(path, **build):
    return [entry.stage for entry in entry_points(Context(read_module(load_shader(path, BuildOptions(**build)))))]


@pytest.mark.parametrize(
    ("name", "stage"),
    [("a.fsh", "fragment"), ("a.FS", "fragment"), ("a.vsh", "vertex"), ("a.vs", "vertex"), ("a.csh", "compute")],
)
def test_the_ending_of_a_pack_tells_the_stage(write, name, stage):
    assert stages_of(write(name, "#version 450\nvoid main() {}"), stage="geom") == [stage]


def test_a_stage_is_given_by_a_flag_a_case_a_project_or_an_argument(write, gpuval, lavapipe):
    write("pass.glsl", HALF), write("pass.txt", HALF)
    assert "give --stage" in gpuval("check", "pass.glsl").results["pass.glsl"]["reason"]
    assert "unknown stage 'pixels'" in gpuval("check", "pass.glsl", "--stage", "pixels").said
    result = gpuval("check", "pass.txt", "--stage", "fragment", "-p", "canonicalize-ids").results["pass.txt"]
    assert result["verdict"] == "same" and "--stage fragment" in result["command"]
    write("case.toml", 'shader = "pass.glsl"\nstage = "frag"\npasses = "canonicalize-ids"')
    assert gpuval("check", "case.toml").verdicts == {"case.toml": "same"}
    with Gpu(lavapipe) as gpu:
        assert list(gpu.run("pass.glsl", stage="fragment")) == ["colour"]
    write("gpuval.toml", 'variants = [{ shaders = "pass.glsl", stage = ["vertex", "fragment"] }]\ninputs = "*.glsl"')
    assert gpuval("opt", "--out-dir", "out").verdicts.keys() == {"pass.glsl@vertex", "pass.glsl@fragment"}


def test_a_pack_builds_from_its_root_and_keeps_its_own_lines_and_text(write):
    binary = load_shader(write_pack(write, 'pä"ck'))
    assert places_of(binary, Op.FAdd) == [("lib/shade.glsl", 6)]
    assert places_of(binary, Op.VectorTimesScalar) == [("program/final.fsh", 11)]
    assert [text.decode() for _, text in named_sources(read_module(binary))][1:] == [PROGRAM, SHADE]


def test_an_error_in_a_pack_names_the_users_file_and_line(write):
    path = write_pack(write, shade=SHADE.replace("c + 0.25", "c + absent"))
    with pytest.raises(InputError, match=r"final.fsh: pack/shaders/lib/shade.glsl:6: error: 'absent'"):
        load_shader(path)


def test_two_packs_are_each_built_from_their_own_root(write, gpuval):
    write_pack(write, "old"), write_pack(write, "new", SHADE.replace("0.25", "0.5"))
    run = gpuval("diff", "old", "new")
    assert run.verdicts == {"shaders/world0/final.fsh": "differs"}
    assert run.results["shaders/world0/final.fsh"]["witness"]["location"].endswith("lib/shade.glsl:6")


def test_a_golden_sees_an_edit_to_a_file_that_a_pack_includes(write, gpuval):
    path = write_pack(write)
    assert gpuval("bless", path).code == 0
    assert gpuval("check", path, "-p", "none").code == 0
    write_pack(write, shade=SHADE.replace("0.25", "0.5"))
    assert gpuval("check", path, "-p", "none").verdicts == {str(path): "differs"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('#include "a.fsh"', "line 2: error: '#error' : this file includes itself"),
        ('#include "/absent.glsl"', "line 2: .*Cannot find or open include file.*-I"),
        ("#pragma stage pixels", "line 2: #pragma stage names no stage: 'pixels'"),
        ('#include "0.glsl"', "nested more than 64 deep"),
    ],
)
def test_what_cannot_be_joined_says_why(write, text, complaint):
    for depth in range(70):
        write(f"{depth}.glsl", f'#include "{depth + 1}.glsl"')
    with pytest.raises(InputError, match=complaint):
        load_shader(write("a.fsh", f"#version 330\n{text}\nvoid main() {{}}"))


def test_old_built_in_variables_keep_their_names_and_meaning(write, lavapipe):
    path = write("a.vsh", "#version 120\nvoid main() { gl_Position = ftransform(); gl_TexCoord[1] = gl_Color; }")
    inputs = {"gl_Vertex": [[1, 2, 3, 1]], "gl_ModelViewProjectionMatrix": 2 * np.eye(4), "gl_Color": [[5, 6, 7, 8]]}
    with Gpu(lavapipe) as gpu:
        outputs = gpu.run(path, inputs)
    assert outputs["gl_Position"].ravel().tolist() == [2, 4, 6, 2]
    assert any(name.startswith("gl_TexCoord") and 8 in values for name, values in outputs.items())


@pytest.mark.parametrize(
    "text",
    [
        "#version 120\nuniform sampler2D texture;\nvoid main() { gl_FragColor = texture2D(texture, vec2(0)); }",
        "#version 100\nuniform sampler2D t;\nvoid main() { gl_FragColor = texture2D(t, vec2(0)); }",
        "#version 130\n// A backslash \\\n\nvoid main() { gl_FragData[1] = gl_Fog.color; }",
        "#version 150\nuniform sampler2DShadow s;\nvoid main() { gl_FragColor = shadow2D(s, vec3(0)).xxxx; }",
        "#version 330 compatibility\n#define varying in\nvarying vec4 c;\nlayout(location = 0) out vec4 o;\n"
        "void main() {\n#if 0\ngl_FragColor = c;\n#endif\no = c; }",
    ],
)
def test_old_glsl_builds(write, text):
    assert stages_of(write("a.fsh", text)) == ["fragment"]


def test_each_stage_of_a_filter_is_checked_with_its_own_lines(write, gpuval):
    write("in/body.inc", FILTER)
    write("in/a.slang", '#include "body.inc"\n#pragma include_optional "absent.cfg"')
    assert gpuval("check", "in", "-p", "canonicalize-ids").verdicts == {
        "a.slang@vertex": "same",
        "a.slang@fragment": "same",
    }
    binary = load_shader(Path("in/a.slang"), BuildOptions(stage="frag"))
    assert places_of(binary, Op.FMul) == [("in/body.inc", 9)]
    assert DeclaredRanges(Context(read_module(binary))).by_name["DEPTH"].high == 1


def test_a_filter_that_another_completes_is_only_counted(write):
    version, body = FILTER.split("\n", 1)
    write("in/base.slang", body), write("in/a.slang", f'{version}\n#include "base.slang"')
    found = find_inputs(["in"])
    assert [each.name for each in found.inputs] == ["a.slang@vertex", "a.slang@fragment"]
    assert [(each.name, each.reason) for each in found.not_checked] == [("base.slang", "with no entry point")]


def test_a_stage_chooses_in_a_named_file_and_drops_nothing_from_a_folder(write):
    path, fragment = write("in/a.glsl", FILTER), BuildOptions(stage="frag")
    assert [each.label for each in find_inputs([str(path)], build=fragment).inputs] == ["fragment"]
    assert [each.label for each in find_inputs(["in"], build=fragment).inputs] == ["vertex", "fragment"]
    with pytest.raises(InputError, match="has the stages vertex, fragment; choose one with --stage"):
        load_shader(path)


def test_a_change_to_one_stage_shows_in_that_stage_alone(write, gpuval):
    write("a.slang", FILTER), write("b.slang", FILTER.replace("* 0.5", "* 0.25"))
    run = gpuval("diff", "a.slang", "b.slang")
    assert [name for name, verdict in run.verdicts.items() if verdict == "differs"] == ["a.slang@fragment"]
    assert run.results["a.slang@fragment"]["witness"]["location"].endswith(".slang:9")


def test_shadertoy_runs_as_it_is_pasted(write, lavapipe):
    path = write("in/rings.glsl", TOY)
    assert [each.name for each in find_inputs(["in"]).inputs] == ["rings.glsl"]
    binary = load_shader(path)
    assert places_of(binary, Op.FMul) == [("rings.glsl", 3)]
    assert places_of(binary, Op.FunctionCall) == [("rings.glsl", 2)]
    with Gpu(lavapipe) as gpu:
        picture = gpu.run(path, {"iTime": 3.0, "iResolution": [2, 2, 1]}, framebuffer=(2, 2))["outColor"]
    assert picture[1, 0, :3].tolist() == [0.25, 0.75, 1.5]


def test_shadertoy_takes_another_kind_of_channel_and_the_users_own_uniform(write):
    path = write("a.frag", "uniform float iTime;\n" + TOY.replace("vec2(0.5)", "vec3(0.5)"))
    assert stages_of(path, defines={"iChannel0Type": "samplerCube"}) == ["fragment"]


def test_other_languages_with_a_packs_ending_are_left_alone(write):
    write("in/Program.fs", 'module Program\n#nowarn "9"\n[<EntryPoint>]\nlet main (argv) = 0')
    write("in/login.csh", '#!/bin/csh\n# version 100 of this script\n# include "other.csh"\nset main(x)')
    write("in/solution.vs", b"\x00\x01binary")
    write("in/.hidden/Library.fs", "module Library")
    write("in/a.fs", HALF)
    found = find_inputs(["in"])
    assert ([each.name for each in found.inputs], found.not_checked) == (["a.fs"], [])


def test_a_large_file_is_embedded_whole(write):
    text = HALF + re.sub("(?m)^", "// ü", "\n" * 100_000)
    ((_, embedded),) = named_sources(read_module(load_shader(write("a.fsh", text))))
    assert embedded.decode() == text
