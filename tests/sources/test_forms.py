"""Each form in which a project keeps its shaders."""

import random
import struct
from pathlib import Path

import pytest

import gpuval as api
from gpuval.base.errors import InputError
from gpuval.loaders.search import find_inputs
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools import hlsl
from gpuval.spirv.tools.languages import without_comments
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.sources import load_shader
from gpuval.spirv.tools.validation import validate
from tests.sources.samples import FILES, GLSL, HLSL, SCALED

ROWS = {
    "double-ending.comp.glsl": {},
    "named-entry.hlsl": {"entry": "Invert"},
    "include-path-define.comp": {"includes": (FILES / "include",), "defines": {"GROUP": "8"}},
    **{name: {} for name in ("hex-words.h", "hex-words.inc", "version.spvasm", "latin1.comp", "sjis.comp")},
    **{name: {} for name in ("opengl-source.frag", "opengl-module.spv")},
}
BINARY = (FILES / "opengl-module.spv").read_bytes()
WORDS = struct.unpack(f"<{len(BINARY) // 4}I", BINARY)
TWO_STAGES = """
struct Varyings { float4 position : SV_Position; float2 uv : TEXCOORD0; };
Varyings blank() { return (Varyings)0; }  // float4 Old() : SV_Target {
Varyings Place([[vk::location(0)]] float4 at : POSITION) { Varyings v = blank(); v.position = at; return v; }
float4 Shade(Varyings v) : SV_TARGET0 { return v.uv.xyxy; }
"""


@pytest.mark.parametrize("name", ROWS)
def test_each_form_is_run(name, check):
    result = check(FILES / name, **ROWS[name])
    assert (result.verdict, result.doubts) == ("same", ())
    assert any("OpenGL" in note for note in result.notes) == name.startswith("opengl")


def test_a_wrong_rewrite_in_a_newly_known_file_is_found(gpuval, write):
    for name, text in {"a.hlsl": HLSL, "b.comp.glsl": GLSL}.items():
        write(f"old/{name}", text)
        write(f"new/{name}", text.replace(" / ", " * "))
    done = gpuval("diff", "old", "new")
    assert (done.code, done.verdicts) == (1, {"a.hlsl": "differs", "b.comp.glsl": "differs"})


def test_a_pragma_gives_the_stage_whatever_the_ending(write):
    text = GLSL.replace("\n", "\n#pragma shader_stage(compute)\n", 1)
    assert read_module(load_shader(write("kernel.txt", text))).entry_points[0].args[0] == 5
    with pytest.raises(InputError, match=r"kernel\.glsl: nothing tells its stage"):
        load_shader(write("kernel.glsl", "// #pragma shader_stage(compute)\n" + GLSL))


def test_assembly_is_built_for_its_header_unless_that_is_stale(write):
    text = (FILES / "version.spvasm").read_text()
    assert read_module(load_shader(write("a.spvasm", text.replace("\n", "\r\n")))).version == (1, 4)
    stale = load_shader(write("b.spvasm", text.replace("1.4", "1.0").replace('"main" %buf', '"main"')))
    assert (read_module(stale).version, validate(stale)) == ((1, 3), None)


def test_hlsl_entry_points_are_found_with_their_stages():
    assert hlsl.entry_stages(Path("a.hlsl"), without_comments(TWO_STAGES)) == {"Place": "vert", "Shade": "frag"}
    assert hlsl.entry_stages(Path("blur_ps.hlsl"), "Out main(In i) { return f(i); }") == {"main": "frag"}


@pytest.mark.parametrize(
    ("defines", "entries"),
    [({}, ["Place", "Shade"]), ({"DEBUG": "1"}, ["Place", "Shade", "Paint"]), ({"NONE": "1"}, [])],
)
def test_hlsl_entry_points_are_those_that_the_preprocessor_leaves(defines, entries, write):
    write("lib/io.hlsli", "struct V { float4 at : SV_Position; };\nstruct G { float4 color : SV_Target; };\n")
    write("lib/unused.hlsli", "V blank() { return (V)0; }\n")
    shader = write(
        "in/mesh.hlsl",
        """#ifndef NONE
        #include "io.hlsli"
        #include "unused.hlsli"
        #define ENTRY(name) G name(V v)
        V Place(float4 at : POSITION) { V v; v.at = at; return v; }
        ENTRY(Shade) { G g; g.color = v.at; return g; }
        #endif
        #ifdef DEBUG
        [numthreads(1, 1, 1)] void Paint() {}
        #endif
        """,
    )
    found = find_inputs(["in"], build=(build := BuildOptions(defines=defines, includes=(Path("lib"),))))
    assert ([each.label for each in found.inputs], len(found.not_checked)) == (entries, not entries)
    modules = [read_module(load_shader(shader, build.under(each.build))) for each in found.inputs]
    assert [module.entry_points[0].args[0] for module in modules] == [0, 4, 5][: len(entries)]


def test_a_bare_stage_name_tells_the_stage_only_of_a_whole_shader(write):
    write("in/comp.glsl", GLSL)
    write("in/geom.glsl", "float area(vec2 size) { return size.x * size.y; }")
    assert [each.name for each in find_inputs(["in"]).inputs] == ["comp.glsl"]
    assert hlsl.entry_stages(Path("frag.hlsl"), "Out main(In i) { return f(i); }") == {"main": "frag"}


@pytest.mark.parametrize(
    ("name", "text", "entry", "cause"),
    [
        ("a.hlsl", TWO_STAGES, "", "Place, Shade; choose one with --entry"),
        ("a.hlsl", HLSL, "invert", "has no function invert; it has Invert"),
        ("a.comp.hlsl", HLSL, "Absent", "no such entry point"),
    ],
)
def test_an_absent_hlsl_entry_point_is_never_an_empty_shader(name, text, entry, cause, write):
    with pytest.raises(InputError, match=cause):
        load_shader(write(name, text), BuildOptions(entry=entry))


def test_hlsl_registers_of_each_class_are_kept_apart(write, lavapipe):
    shader = write(
        "scale.comp",
        """cbuffer P : register(b0) { float k; };
        StructuredBuffer<float> a : register(t0);
        RWStructuredBuffer<float> b : register(u0);
        [numthreads(2, 1, 1)] void main(uint3 i : SV_DispatchThreadID) { b[i.x] = a[i.x] * k * SIGN; }""",
    )
    outputs = api.run(shader, {"a": [1, 2], "k": 3}, defines={"SIGN": -1}, device=lavapipe)
    assert [values.tolist() for values in outputs.values()][-1] == [-3, -6]


def test_a_case_has_its_own_defines_and_includes(check, write):
    write("café dir/lib/factor.glsl", "#define FACTOR 2.0\n")
    write("café dir/k.comp", SCALED.replace("\n", '\n#include "factor.glsl"\n', 1))
    keys = 'shader = "k.comp"\nincludes = ["lib"]\ndefines = { TYPE = "int" }\ninputs.gain = 1.6\nexpect.v = 3'
    assert check(write("café dir/k.toml", keys), passes=("none",), defines={"TYPE": "float"}).verdict == "same"


@pytest.mark.parametrize("seed", range(60))
def test_written_words_read_back_in_any_style(seed, write):
    rng = random.Random(seed)
    numbers, style = rng.choice([(WORDS, "0x{:08x}"), (WORDS, "0X{:X}u"), (WORDS, "{}"), (BINARY, "0x{:02x}")])
    as_array, width = rng.random() < 0.5, rng.randint(5, 40)
    style = "{:08x}" if not as_array and rng.random() < 0.3 and numbers is WORDS else style
    comma = rng.choice([",", ", "] if as_array else [" ", ", "])
    lines = [comma.join(map(style.format, numbers[at : at + width])) for at in range(0, len(numbers), width)]
    if as_array:
        body = "".join(f"\t{line},{rng.choice(['', ' // 0x1', ' /* } */'])}\n" for line in lines)
        text = f"// 0x07230203\nconst unsigned blur[] = {{\n{body}}};\nunsigned size = 0x20;\n"
    else:
        text = "".join(f"12-26 10:{at:02} 77 I layer: {line}\n" for at, line in enumerate(["module:", *lines, "done"]))
    assert load_shader(write("a.log", text.replace("\n", rng.choice(["\n", "\r\n"])))) == BINARY
    cut = rng.randrange(len(text))
    try:
        read_module(load_shader(write("cut.h", text[:cut] + rng.choice(["", "z", "{", "0x123456789"]))))
    except InputError as error:
        assert "cut.h" in str(error) or "word" in str(error)


def test_each_array_of_a_header_is_a_variant(gpuval, write):
    words = ", ".join(map(hex, WORDS))
    write("in/two.cpp", f"static uint32_t first[] = {{{words}}};\nstd::vector<uint32_t> second{{{words}}};")
    write("in/spirv.h", "static const unsigned int SpvMagicNumber = 0x07230203;\nint version = 0x00010600;")
    done = gpuval("opt", "in", "--out-dir", "out")
    assert (list(done.verdicts), done.not_checked) == (["two.cpp@first", "two.cpp@second"], {})
    assert Path("out/two.cpp@second.spv").read_bytes() == BINARY


def test_a_renamed_entry_point_is_run_with_a_note(check, write):
    text = (FILES / "version.spvasm").read_text()
    renamed = text.replace('"main"', '"a_much_longer_name"')
    result = check(write("a.spvasm", text), write("b.spvasm", renamed))
    assert result.verdict == "same" and "renames the entry point main to a_much_longer_name" in result.notes[0]
    wrong = write("c.spv", load_shader(write("c.spvasm", renamed.replace("%u 9", "%u 8"))))
    result = check("a.spvasm", passes=(f"exec:sh -c 'cp {wrong} $1' {{in}} {{out}}",))
    assert (result.verdict, result.witness.rewrite, result.sites[0].executed) == ("differs", "8", True)


def test_entry_limits_the_check_to_one_entry_point(check, write):
    text = (FILES / "version.spvasm").read_text()
    second = text[text.index("%main = ") :].replace("%main", "%other").replace("%l ", "%m ").replace("%p ", "%q ")
    modes = 'OpEntryPoint GLCompute %other "other" %buf\nOpExecutionMode %other LocalSize 1 1 1\nOpExecutionMode'
    text = text.replace("OpExecutionMode", modes)
    both = write("a.spvasm", text + second), write("b.spvasm", text + second.replace("%nine", "%zero"))
    assert [check(*both, entry=name).verdict for name in ("main", "other")] == ["unexercised", "differs"]
    assert "no entry point 'absent'" in check(*both, entry="absent").reason


def test_a_define_that_an_include_defines_again_is_named(write):
    write("lib/types.glsl", "#define TYPE int\n")
    shader = write("a.comp", SCALED.replace("\n", '\n#include "lib/types.glsl"\n', 1))
    with pytest.raises(InputError, match=r"^a\.comp: lib/types\.glsl:1: .*TYPE = false takes it back"):
        load_shader(shader, BuildOptions(defines={"TYPE": "float"}))
