"""Slang and WGSL, with stand-ins for their compilers that record their arguments and give a module built earlier."""

import os
import shlex
from pathlib import Path

import pytest

from gpuval.base.errors import InputError
from gpuval.loaders.search import find_inputs
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.source_text import named_sources
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.programs import compile_glsl, find_tool
from gpuval.spirv.tools.sources import load_shader

SLANG = """import lib;
[shader("compute")] [numthreads(8, 1, 1)]
void blur(uint3 id: SV_DispatchThreadID) {}
#if 0
[shader("vertex")] float4 off(): SV_Position { return 0; }
#endif
[shader("fragment")]
float4 shade(float4 c: COLOR): SV_Target { return c; }
"""
WGSL = """@compute @workgroup_size(8) fn blur() {}
// @vertex fn off() {}
@fragment
fn shade() -> @location(0) vec4f { return vec4f(); }
"""


@pytest.fixture
def install(write, monkeypatch, tmp_path):
    """Make PATH hold only glslc, and the stand-ins that the test adds."""
    module = write("built.bin", compile_glsl("#version 450\nvoid main() {}", "comp")).absolute()
    copy = f'for each; do case "$each" in *.spv) /bin/cp {shlex.quote(str(module))} "$each";; esac; done'
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "glslc").symlink_to(find_tool("glslc"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def install(program, script=copy):
        record = shlex.quote(str(tmp_path / "arguments"))
        write(f"bin/{program}", f'#!/bin/sh\necho "$@" > {record}\n{script}\n').chmod(0o755)

    find_tool.cache_clear()
    yield install
    find_tool.cache_clear()


@pytest.mark.parametrize(
    ("name", "text", "program", "arguments"),
    [
        ("a.slang", SLANG, "slangc", "-entry blur -stage compute -target spirv -profile spirv_1_3 -O0 -g1 -DN=2"),
        ("a.wgsl", WGSL, "naga", "-g --keep-coordinate-space --entry-point blur"),
        ("a.wgsl", WGSL, "tint", "--format spirv --entry-point blur -o"),
    ],
    ids=["slangc", "naga", "tint"],
)
def test_each_entry_point_is_built_by_the_makers_compiler(write, install, name, text, program, arguments):
    path = write(f"in/{name}", text)
    assert [each.name for each in find_inputs(["in"]).inputs] == [f"{name}@blur", f"{name}@shade"]
    with pytest.raises(InputError, match=rf"needs .*{program}.*, which is not on PATH"):
        load_shader(path)
    install(program)
    with pytest.raises(InputError, match="has the entry points blur, shade; choose one with --entry"):
        load_shader(path)
    module = read_module(load_shader(path, BuildOptions(stage="comp", defines={"N": "2"})))
    assert arguments in Path("arguments").read_text()
    assert [entry.name for entry in entry_points(Context(module))] == ["blur"]
    assert named_sources(module) == [(name, text.encode())]


def test_a_compilers_error_comes_with_its_place(write, install):
    install("slangc", "printf 'error[E20001]: unexpected token\\n --> a.slang:3:9\\n  |\\n' >&2; exit 255")
    with pytest.raises(InputError, match=r"^a.slang: slangc: a.slang:3: error\[E20001\]: unexpected token$"):
        load_shader(write("a.slang", SLANG), BuildOptions(entry="blur"))


def test_a_library_and_a_source_with_its_builds_are_only_counted(write):
    write("in/lib.slang", "public float twice(float x) { return x * 2; }")
    write("in/a.slang", SLANG), write("in/a.comp.spv", compile_glsl("#version 450\nvoid main() {}", "comp"))
    found = find_inputs(["in"])
    assert [each.name for each in found.inputs] == ["a.comp.spv"]
    assert [(each.name, each.reason[:12]) for each in found.not_checked] == [
        ("a.slang", "with a build"),
        ("lib.slang", "with no entr"),
    ]


def test_a_missing_compiler_is_named_and_does_not_fail_a_folder(write, gpuval, install):
    write("in/a.wgsl", WGSL), write("in/b.comp", "#version 450\nvoid main() {}")
    run = gpuval("opt", "in", "--out-dir", "out")
    assert run.code == 0 and "WGSL needs naga or tint" in run.said and os.listdir("out") == ["b.comp.spv"]


def test_a_language_that_is_not_built_names_its_program(write):
    with pytest.raises(InputError, match="OpenCL C needs clspv"):
        load_shader(write("a.cl", "kernel void k() {}"))
