"""Builds Slang and WGSL with their makers' compilers, and names the program that any other language needs."""

import os
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, read_head
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module, write_module
from gpuval.spirv.ir.module import Module, encode_string
from gpuval.spirv.ir.source_text import embed_sources
from gpuval.spirv.tools import hlsl
from gpuval.spirv.tools.joining import join
from gpuval.spirv.tools.languages import SLANG_SUFFIX, STAGE_NAMES, WGSL_SUFFIX, text_of, without_comments
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.programs import run_tool

_COMPILERS = {SLANG_SUFFIX: ("Slang", ("slangc",)), WGSL_SUFFIX: ("WGSL", ("naga", "tint"))}
_BUILD_IT = "; build it to SPIR-V, and check that"
_NEEDS = {
    ".metal": "Metal has no compiler to SPIR-V; check the source that it was translated from",
    ".cl": f"OpenCL C needs clspv{_BUILD_IT}",
    ".dxil": f"DXIL needs dxil-spirv{_BUILD_IT}",
    ".dxbc": f"DXBC needs vkd3d-compiler{_BUILD_IT}",
    ".fx": f"an effect file needs dxc, or ReShade's compiler{_BUILD_IT}",
    ".cg": f"Cg needs cgc, which can write GLSL{_BUILD_IT}",
    ".usf": f"it needs Unreal Engine's shader compiler{_BUILD_IT}",
    ".gdshader": f"it needs Godot{_BUILD_IT}",
    ".shader": f"it needs the compiler of its engine, such as Unity{_BUILD_IT}",
    ".compute": f"it needs Unity's shader compiler{_BUILD_IT}",
}
_SPIRV_VERSIONS = {"vulkan1.0": "1_0", "vulkan1.1spv1.4": "1_4", "vulkan1.2": "1_5"}
_SPIRV_VERSIONS |= {"vulkan1.3": "1_6", "vulkan1.4": "1_6"}
_SLANG_STAGES = {"vert": "vertex", "frag": "fragment", "comp": "compute"}
_SLANG_ENTRY = re.compile(r'\[\s*shader\s*\(\s*"(\w+)"\s*\)\s*\]+(?:\[[^][]*\]+|[^][(){};])*?(\w+)\s*\(')
_WGSL_ENTRY = re.compile(r"@(vertex|fragment|compute)\b[^{};]*?\bfn\s+(\w+)")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def program_needed(path: Path) -> str:
    """Return what it takes to check a file of a language that gpuval does not build, or "" for any other file."""
    return _NEEDS.get(path.suffix.lower(), "")


def is_other_language(path: Path, text: str, options: BuildOptions) -> bool:
    """Tell whether a source is WGSL or Slang. Emulators keep GLSL under the ending `.slang`, with `#version`."""
    if path.suffix.lower() != SLANG_SUFFIX:
        return path.suffix.lower() == WGSL_SUFFIX
    joined = join(path, text, options.includes)
    return not (joined.version or joined.stages)


def entry_stages(path: Path, text: str, options: BuildOptions) -> dict[str, str]:
    """Return the entry points of a Slang or WGSL source, with their stages. One that gpuval cannot name is ""."""
    code = without_comments(text)
    if path.suffix.lower() == WGSL_SUFFIX:
        return {name: STAGE_NAMES[stage] for stage, name in _WGSL_ENTRY.findall(code)}
    code = hlsl.preprocessed(path, code, options)
    marked = {name: STAGE_NAMES.get(stage, "") for stage, name in _SLANG_ENTRY.findall(code)}
    return marked or hlsl.entry_stages(path, code)


def compile_other_language(path: Path, text: str, options: BuildOptions) -> bytes:
    """Build one entry point of a Slang or WGSL source, with the first of its compilers that is on PATH."""
    language, programs = _COMPILERS[path.suffix.lower()]
    if not (program := next(filter(shutil.which, programs), None)):
        raise InputError(f"{path}: {language} needs {' or '.join(programs)}, which is not on PATH")
    entry, stage = _choose_entry(path, entry_stages(path, text, options), options)
    with TemporaryDirectory(prefix="gpuval-") as scratch:
        output = Path(scratch, "out.spv")
        arguments = _list_arguments(program, os.path.abspath(path), str(output), entry, stage, options)
        done = run_tool(program, *arguments)
        if done.returncode or not output.exists():
            said = _summarise(text_of(done.stderr + done.stdout)) or f"exit status {done.returncode}"
            raise InputError(f"{path}: {program}: {said}")
        module = read_module(read_bytes(output, MAX_MODULE_BYTES), f"{path}, as {program} built it")
    _embed_files(module, path)
    _name_entry_point(module, entry)
    return write_module(module)


def _choose_entry(path: Path, stages: dict[str, str], options: BuildOptions) -> tuple[str, str]:
    """Return the entry point to build, and its stage."""
    if options.entry:
        return options.entry, stages.get(options.entry) or options.stage
    fitting = [name for name, stage in stages.items() if stage == options.stage] or list(stages)
    if len(fitting) != 1:
        found = f"the entry points {', '.join(fitting)}; choose one" if fitting else "no entry point; name one"
        raise InputError(f"{path}: has {found} with --entry")
    return fitting[0], stages[fitting[0]] or options.stage


def _list_arguments(program: str, source: str, output: str, entry: str, stage: str, options: BuildOptions) -> list[str]:
    if program == "naga":
        return ["-g", "--keep-coordinate-space", "--entry-point", entry, source, output]
    if program == "tint":
        return ["--format", "spirv", "--entry-point", entry, "-o", output, source]
    arguments = [source, "-entry", entry, *(["-stage", _SLANG_STAGES[stage]] if stage in _SLANG_STAGES else [])]
    arguments += ["-target", "spirv", "-profile", f"spirv_{_SPIRV_VERSIONS.get(options.target, '1_3')}"]
    return [*arguments, "-O0", "-g1", *options.preprocessor_flags, "-o", output]


def _summarise(said: str) -> str:
    """Return a compiler's first error on one line, with the place that it gives on the next."""
    lines = [line.strip() for line in _COLOUR_CODE.sub("", said).splitlines() if line.strip()]
    first = next((index for index, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    error, following = "".join(lines[first : first + 1]), "".join(lines[first + 1 : first + 2])
    place = re.fullmatch(r"(?:-->|┌─) (.*:\d+):\d+", following)
    return f"{place[1]}: {error}" if place else error


def _embed_files(module: Module, path: Path) -> None:
    """Put into the module the text of each file that its lines name, as glslc does. The source goes by its name."""
    with_lines = {inst.args[0] for inst in module.instructions() if inst.opcode == Op.Line}
    names = [inst.string(0) for inst in module.sources if inst.opcode == Op.String and inst.id in with_lines]
    files = {os.path.abspath(path): (path.name, read_head(path, MAX_MODULE_BYTES))}
    for name in filter(os.path.isfile, names):
        is_source = os.path.samefile(name, path)
        files[name] = path.name if is_source else name, read_head(Path(name), MAX_MODULE_BYTES)
    embed_sources(module, files)


def _name_entry_point(module: Module, name: str) -> None:
    """Give the only entry point its name in the source, as some compilers call it `main`."""
    if len(module.entry_points) == 1:
        (declaration,) = module.entry_points
        function, *interface = declaration.operand_ids()
        declaration.args = [declaration.args[0], function, *encode_string(name), *interface]
