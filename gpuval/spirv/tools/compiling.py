"""Builds a source file the way that its text asks for: for Vulkan or OpenGL, and as which stage."""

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
from gpuval.spirv.tools.hosted import build_as_host, hosted_source, is_hosted
from gpuval.spirv.tools.languages import (
    NEWER_STAGES,
    NO_VERSION,
    PACK_SUFFIXES,
    glsl_version,
    is_hlsl,
    stated_stage,
    text_of,
    without_comments,
)
from gpuval.spirv.tools.old_glsl import names_old_feature
from gpuval.spirv.tools.options import OPENGL, BuildOptions
from gpuval.spirv.tools.other_languages import compile_other_language, is_other_language
from gpuval.spirv.tools.programs import DEFAULT_ENV

# What glslc says of OpenGL's ways when it builds for Vulkan, and what only a shader for Vulkan has.
_NOT_FOR_VULKAN = re.compile(r"Vulkan|SPIR-V requires location|ES shaders for|layout\(binding|'gl_(Vertex|Instance)ID'")
_ONLY_VULKAN = re.compile(r"\bset\s*=\s*\w+\s*[,)]|\bpush_constant\b|\bgl_(Vertex|Instance)Index\b|\bsubpassInput")
_LAST_OLD_VERSION = 150


def source_of(path: Path, text: str, options: BuildOptions, is_old: bool = False) -> GlslSource:
    """Return what glslc is given first for GLSL or HLSL. With `is_old`, GLSL may use what newer versions dropped."""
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
    if is_old or is_hosted(path, code):
        source = hosted_source(path, text, options, is_old)
    else:
        source = GlslSource(text, stated_stage(path, code) or options.stage, env, path.parent, tuple(flags))
    if not source.stage:
        advice = "give --stage, name it NAME.STAGE.glsl, or add #pragma shader_stage(...)"
        raise InputError(f"{path}: nothing tells its stage; {advice}")
    if source.stage in NEWER_STAGES and source.env == DEFAULT_ENV:
        return replace(source, env="vulkan1.2")
    return _for_opengl(source) if source.env == OPENGL else source


def compile_file(path: Path, text: str, options: BuildOptions, is_old: bool = False) -> bytes:
    """Build a source of any language. GLSL that fails is tried for OpenGL, or as old GLSL, if its error says so."""
    if is_other_language(path, text, options):
        return compile_other_language(path, text, options)
    source, code = source_of(path, text, options, is_old), without_comments(text)
    try:
        binary = build_as_host(source, path)
    except InputError as error:
        said = str(error).removeprefix(str(path))
        complaint, seen = said.partition("error")[2], without_comments(source.text)
        if "#version" in said and not glsl_version(seen):  # glslang takes it for GLSL 1.10, and complains of that
            raise InputError(f"{path}: {NO_VERSION}") from None
        if not (is_hlsl(path, code) or _ONLY_VULKAN.search(seen)):
            if not is_old and names_old_feature(complaint) and _may_be_old(path, seen):
                return compile_file(path, text, options, is_old=True)
            if source.env != OPENGL and _NOT_FOR_VULKAN.search(complaint):
                return compile_file(path, text, dataclasses.replace(options, env=OPENGL))
        told = f"{path}{said.replace(f': {Path.cwd()}{os.sep}', ': ', 1)}"  # an include has its whole path
        if source.env == OPENGL:
            told += " (built for OpenGL)"
        if is_hlsl(path, code) and not _advice(said, options):
            told += "; if it is for dxc, build it with that and check the SPIR-V"
        raise InputError(f"{told}{_advice(said, options)}") from None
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


def _may_be_old(path: Path, code: str) -> bool:
    """Tell whether drivers would let a source use old names: up to GLSL 1.50, and in a shader pack."""
    return path.suffix.lower() in PACK_SUFFIXES or (glsl_version(code) or 0) <= _LAST_OLD_VERSION


def _advice(said: str, options: BuildOptions) -> str:
    if "Cannot find or open include file" in said:
        return "; give its folder with -I"
    if (again := re.search(r"Macro redefined.*: (\w+)$", said)) and options.defines.get(again[1]) is not None:
        return f"; it is among the defines too, and {again[1]} = false takes it back for a variant or a case"
    included = re.match(r": (/.*?):1: ", said)
    if included and read_head(Path(included[1]), 3) == codecs.BOM_UTF8:
        return "; glslc takes no byte order mark in an included file, so save that without one"
    return "; see --target-env" if re.search(r"requires SPIR-V|SPIR-V version", said) else ""
