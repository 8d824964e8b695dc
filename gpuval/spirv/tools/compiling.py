"""Builds a GLSL or HLSL file the way that its text asks for: for Vulkan or OpenGL, and as which stage."""

import codecs
import dataclasses
import os
import re
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.files import read_head
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.source_text import embedded_sources
from gpuval.spirv.tools import hlsl
from gpuval.spirv.tools.glsl import GlslSource, build
from gpuval.spirv.tools.languages import NEWER_STAGES, glsl_version, is_hlsl, stated_stage, text_of, without_comments
from gpuval.spirv.tools.options import OPENGL, BuildOptions
from gpuval.spirv.tools.programs import DEFAULT_ENV

# What glslc says of OpenGL's ways when it builds for Vulkan, and what only a shader for Vulkan has.
_NOT_FOR_VULKAN = re.compile(r"Vulkan|SPIR-V requires location|ES shaders for|layout\(binding|'gl_(Vertex|Instance)ID'")
_ONLY_VULKAN = re.compile(r"\bset\s*=\s*\w+\s*[,)]|\bpush_constant\b|\bgl_(Vertex|Instance)Index\b|\bsubpassInput")


def source_of(path: Path, text: str, options: BuildOptions) -> GlslSource:
    """What is tried first."""
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 or another 8-bit text; if it is UTF-16, save it as UTF-8")
    if absent := [folder for folder in options.includes if not os.path.isdir(folder)]:
        raise InputError(f"{absent[0]}: no such folder to include from")
    code, env = without_comments(text), options.target
    flags = options.preprocessor_flags
    if is_hlsl(path, code):
        seen = code if options.entry and options.stage else hlsl.preprocessed(path, code, options)
        entry, stage = hlsl.chosen_entry(path, seen, options.entry, options.stage)
        flags += [*hlsl.FLAGS, f"-fentry-point={entry}"]
        return GlslSource(text, stage, DEFAULT_ENV if env == OPENGL else env, path.parent, tuple(flags))
    if not (stage := stated_stage(path, code)):
        raise InputError(f"{path}: nothing tells its stage; name it NAME.STAGE.glsl, or add #pragma shader_stage(...)")
    env = "vulkan1.2" if stage in NEWER_STAGES and env == DEFAULT_ENV else env
    source = GlslSource(text, stage, env, path.parent, tuple(flags))
    return _for_opengl(source) if env == OPENGL else source


def compile_file(path: Path, text: str, options: BuildOptions) -> bytes:
    source, code = source_of(path, text, options), without_comments(text)
    try:
        binary = build(source, str(path))
    except InputError as error:
        said = str(error).removeprefix(str(path))
        if "#version" in said and (too_old := _version_fault(code)):
            raise InputError(f"{path}: {too_old}") from None
        may_be_opengl = not (source.env == OPENGL or is_hlsl(path, code) or _ONLY_VULKAN.search(code))
        if not (may_be_opengl and _NOT_FOR_VULKAN.search(said.partition("error")[2])):
            told = f"{path}{said.replace(f': {Path.cwd()}{os.sep}', ': ', 1)}"  # an include has its whole path
            if source.env == OPENGL:
                told += " (built for OpenGL)"
            raise InputError(f"{told}{_advice(said, options)}") from None
        return compile_file(path, text, dataclasses.replace(options, env=OPENGL))
    if is_hlsl(path, code):
        with_includes = text_of(b"\n".join(embedded_sources(read_module(binary))))
        if hlsl.registers_clash(without_comments(with_includes)):
            return build(replace(source, flags=(*source.flags, *hlsl.CLASSES_APART)), str(path))
    return binary


def _for_opengl(source: GlslSource) -> GlslSource:
    """A program for OpenGL may leave locations and bindings to the linker. glslang starts at 3.30 and ES 3.10."""
    flags = ["-fauto-map-locations", "-fauto-bind-uniforms"]
    if (version := glsl_version(without_comments(source.text)) or 0) in (130, 140, 150, 300):
        flags.append("-std=310es" if version == 300 else "-std=330core")
    if "GL_KHR_shader_subgroup" in source.text:
        flags.append("--target-spv=spv1.3")
    return replace(source, env=OPENGL, flags=(*source.flags, *flags))


def _version_fault(code: str) -> str:
    """glslang takes a file with no version for GLSL 1.10, and so complains of a version that it does not have."""
    if not (version := glsl_version(code)):
        return "has no #version line; if it is only for including, check the shaders that include it"
    return f"#version {version} is too old for SPIR-V; gpuval builds from 130 and 300 es on" if version < 130 else ""


def _advice(said: str, options: BuildOptions) -> str:
    if "Cannot find or open include file" in said:
        return "; give its folder with -I"
    if (again := re.search(r"Macro redefined.*: (\w+)$", said)) and options.defines.get(again[1]) is not None:
        return f"; it is among the defines too, and {again[1]} = false takes it back for a variant or a case"
    included = re.match(r": (/.*?):1: ", said)
    if included and read_head(Path(included[1]), 3) == codecs.BOM_UTF8:
        return "; glslc takes no byte order mark in an included file, so save that without one"
    return "; see --target-env" if re.search(r"requires SPIR-V|SPIR-V version", said) else ""
