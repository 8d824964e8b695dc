"""Prepares GLSL that is written for a host, which completes it before a compiler sees it.

The hosts are the loaders of shader packs, emulator front ends, Shadertoy, and OpenGL's compatibility profile.
"""

import re
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.spirv.tools import old_glsl, shadertoy
from gpuval.spirv.tools.glsl import GlslSource, build
from gpuval.spirv.tools.joining import (
    Joined,
    allow_redefinition,
    find_pack_root,
    has_stage_pragma,
    join,
    line_directive,
)
from gpuval.spirv.tools.languages import (
    LONG_STAGE_NAMES,
    NO_VERSION,
    PACK_SUFFIXES,
    SLANG_SUFFIX,
    stated_stage,
    text_of,
    version_line,
    without_comments,
)
from gpuval.spirv.tools.options import OPENGL, BuildOptions
from gpuval.spirv.tools.programs import run_tool
from gpuval.spirv.tools.unused_functions import without_unused_functions

# Drivers take these without being asked, and shader packs rely on it.
_USUAL_EXTENSIONS = ("GL_ARB_shading_language_420pack",)
_VERSIONS_BEFORE_PROFILES = ("130", "140")
_UNKNOWN_NAME = re.compile("undeclared identifier|no matching overloaded function")
_OLDEST_DESKTOP, _OLDEST_ES = 330, 310  # that glslang builds to SPIR-V


def is_hosted(path: Path, code: str) -> bool:
    """Tell whether GLSL needs more than glslc does. `code` is its text without comments."""
    return (
        path.suffix.lower() in (*PACK_SUFFIXES, SLANG_SUFFIX)
        or has_stage_pragma(code)
        or shadertoy.is_shadertoy(code)
        or old_glsl.is_old_version(version_line(code))
        or find_pack_root(path, code) is not None
    )


def hosted_source(path: Path, text: str, options: BuildOptions, is_old: bool = False) -> GlslSource:
    """Return the source as its host would compile it. With `is_old`, it is old GLSL whatever its version says."""
    joined = join(path, text, options.includes, options.stage)
    is_toy = not joined.stages and "mainImage" in joined.body and shadertoy.is_shadertoy(without_comments(joined.body))
    stage = "frag" if is_toy else _choose_stage(path, text, joined, options.stage)
    version = joined.version or (shadertoy.VERSION if is_toy else "")
    if not version:
        raise InputError(f"{path}: {NO_VERSION}")
    is_pack = path.suffix.lower() in PACK_SUFFIXES
    is_old = is_old or old_glsl.is_old_version(version) or (is_pack and version in _VERSIONS_BEFORE_PROFILES)
    extensions = shadertoy.EXTENSIONS if is_toy else _USUAL_EXTENSIONS if is_old or is_pack else ()
    head, body = _write_head(version, extensions), shadertoy.wrap(joined) if is_toy else joined.body
    flags = tuple(f"-D{macro}" for macro in options.macros)
    if is_old:
        body = old_glsl.with_macros(body, stage)
    if is_old or is_pack:
        body = allow_redefinition(body)
    if is_old and old_glsl.OWN_PREFIX in body:
        head += "".join(old_glsl.declare_variables(_preprocess(head + body, stage, flags), stage))
    return GlslSource(head + body, stage, OPENGL if is_old else options.target, flags=flags, files=joined.files)


def build_as_host(source: GlslSource, path: Path) -> bytes:
    """Compile a source. In a shader pack, a name that is missing only from unused functions is no error."""
    try:
        return build(source, str(path))
    except InputError as error:
        if not (source.files and path.suffix.lower() in PACK_SUFFIXES and _UNKNOWN_NAME.search(str(error))):
            raise
        if not (code := _preprocess(source.text, source.stage, source.flags)):
            raise
    return build(replace(source, text=without_unused_functions(code)), str(path))


def _choose_stage(path: Path, text: str, joined: Joined, wanted: str) -> str:
    if not joined.stages:
        return stated_stage(path, without_comments(text)) or wanted
    if wanted in joined.stages:
        return wanted
    if not wanted and len(joined.stages) == 1:
        return joined.stages[0]
    names = ", ".join(LONG_STAGE_NAMES[stage] for stage in joined.stages)
    raise InputError(f"{path}: has the stages {names}; choose one with --stage")


def _write_head(version: str, extensions: tuple[str, ...]) -> str:
    """Return the `#version` line of the nearest language that builds, and the extensions that it is to have."""
    if not (stated := re.match(r"(\d{3})\b\s*(es\b)?", version)):
        return f"#version {version}\n"  # for the compiler to report
    number = int(stated[1])
    if stated[2] or number == 100:
        return f"#version {max(number, _OLDEST_ES)} es\n{line_directive(1)}"
    enabled = "".join(f"#extension {name} : enable\n" for name in extensions)
    return f"#version {max(number, _OLDEST_DESKTOP)} core\n{enabled}{line_directive(1)}"


def _preprocess(text: str, stage: str, flags: tuple[str, ...]) -> str:
    """Return what the compiler sees. A text that does not preprocess gives nothing, and its build reports why."""
    arguments = ["-E", f"--target-env={OPENGL}", f"-fshader-stage={stage or 'frag'}", *flags, "-"]
    return text_of(run_tool("glslc", *arguments, data=text.encode(errors="surrogateescape")).stdout)
