"""Tells what a file in a folder is to a run: something to check, something to count, or nothing.

A file's ending puts it in one or two of these groups:

- CLASSIC_SUFFIXES, such as `.spv` and `.frag`, are surely shaders, and so must build.
- SOURCE_SUFFIXES are those of every language. They include the classic source endings, and others such as `.glsl`.
- PACK_SUFFIXES, such as `.fsh` and `.fs`, are among those. Other languages use them too, so the text decides.
- WORDS_SUFFIXES are of headers and logs, which may hold SPIR-V as numbers.

Three tests find a source that is only for including. They differ in what they need to know:

- `_is_include` needs only the text. `kind_of` asks it of sources whose ending is not classic.
- `lacks_entry_point` is for HLSL, Slang and WGSL, and needs the run's defines.
- `is_incomplete_source` is for a file such as `types.comp`. The search asks it, and also whether another includes it.

The first two say no for a file that is unreadable or holds a NUL, as UTF-16 does, so that loading it names the cause.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.base.files import read_head
from gpuval.cases.recognise import CASE_SUFFIX, is_emptied, looks_like_case, may_be_case
from gpuval.frames.names import BLOBS, MANIFEST
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES
from gpuval.spirv.tools import hlsl, other_languages
from gpuval.spirv.tools.joining import has_stage_pragma, join
from gpuval.spirv.tools.languages import (
    CLASSIC_SUFFIXES,
    LONG_STAGE_NAMES,
    PACK_SUFFIXES,
    SHARED_SUFFIXES,
    SLANG_SUFFIX,
    SOURCE_SUFFIXES,
    WGSL_SUFFIX,
    WORDS_SUFFIXES,
    glsl_version,
    has_main,
    included_names,
    is_hlsl,
    stated_stage,
    text_of,
    without_comments,
)
from gpuval.spirv.tools.options import PLAIN, BuildOptions
from gpuval.spirv.tools.shadertoy import is_shadertoy
from gpuval.spirv.tools.sources import is_assembly, is_binary
from gpuval.spirv.tools.words import decode_header, written_modules

SCRIPT_SUFFIX = ".amber"
_FOREIGN_SUFFIXES = (
    *(".metal", ".fx", ".usf", ".shader", ".compute", ".cg", ".gdshader", ".shader_test"),
    *(".psh", ".glslv", ".glslf", ".vertex", ".fragment", ".spirv", ".dxil"),
)
_INCLUDE_SUFFIXES = (".hlsli", ".glsli", ".glslh", ".glslinc", ".fxh", ".ush")
_HEAD_BYTES = 8192  # that tell text from other files
_TEXT_BYTES = 4 << 20  # in which a text of any other ending must show itself
_GLSL_START = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*+#\s*(version\s+\d{3}\b|pragma\s+shader_stage)", re.DOTALL)
_GLSL_MAIN_IMAGE = re.compile(r"\bvoid\s+mainImage\s*\(")


class FileKind(Enum):
    """What a file is taken for, by its ending and its text."""

    SHADER = auto()
    CASE = auto()
    SCRIPT = auto()
    FRAME_STEP = auto()  # these two are no files: a frame is a folder that gives both; see frames.py
    FRAME_SHADER = auto()
    LIKELY_SHADER = auto()  # it need not build
    LIKELY_CASE = auto()
    EMPTY_TOML = auto()
    INCLUDE = auto()
    FOREIGN = auto()  # a shader with an ending that gpuval does not know
    UNSEARCHED = auto()  # a header or a log that is unreadable or too large, and so may hold SPIR-V unseen


def is_frame(folder: Path) -> bool:
    """Tell whether a folder is a frame. Other programs also write a frame.json, so that alone is not enough."""
    manifest = folder / MANIFEST
    return os.path.isfile(manifest) and (
        os.path.isdir(folder / BLOBS) or b'"renderdoc"' in read_head(manifest, _HEAD_BYTES)
    )


def has_shader_ending(name: str) -> bool:
    """Tell whether a file's name alone says that it is a shader or a script."""
    name = name.lower()
    return name.endswith((*CLASSIC_SUFFIXES, *SOURCE_SUFFIXES, SCRIPT_SUFFIX)) and not name.endswith(SHARED_SUFFIXES)


def has_build_among(name: str, present: Collection[str]) -> bool:
    """Tell whether a file's build is among the names of its folder, which are in lower case.

    That of `a.frag` is `a.frag.spv`. Slang and WGSL are often built to `a.spv`, or to `a.vert.spv` and `a.frag.spv`.
    """
    stem, suffix = os.path.splitext(name.lower())
    if f"{stem}{suffix}.spv" in present:
        return True
    built = [stem, *(f"{stem}.{stage}" for stage in LONG_STAGE_NAMES)] if suffix in (SLANG_SUFFIX, WGSL_SUFFIX) else []
    return any(f"{each}.spv" in present and each not in present for each in built)


def kind_of(path: Path) -> FileKind | None:
    """Return what a file in a folder is taken for, or None if it has nothing to do with shaders."""
    suffix = path.suffix.lower()
    if suffix in CLASSIC_SUFFIXES:
        return FileKind.SHADER
    if suffix == SCRIPT_SUFFIX:
        return FileKind.SCRIPT
    if suffix == CASE_SUFFIX:
        with suppress(OSError):  # to be reported when it is read
            if is_emptied(path):
                return FileKind.EMPTY_TOML
            if not looks_like_case(path):
                return FileKind.LIKELY_CASE if may_be_case(path) else None
        return FileKind.CASE
    if suffix in PACK_SUFFIXES:
        return _kind_of_pack_file(path)
    if suffix in (SLANG_SUFFIX, WGSL_SUFFIX):
        return FileKind.LIKELY_SHADER  # `lacks_entry_point` tells which are only for including
    if suffix in SOURCE_SUFFIXES:
        return FileKind.INCLUDE if _is_include(path) else FileKind.LIKELY_SHADER
    if suffix in _INCLUDE_SUFFIXES:
        return FileKind.INCLUDE
    if suffix in WORDS_SUFFIXES and written_modules(_header_text(path)):
        return FileKind.LIKELY_SHADER
    if suffix in WORDS_SUFFIXES and os.path.isfile(path) and not _can_search(path):
        return FileKind.UNSEARCHED
    return FileKind.FOREIGN if suffix in _FOREIGN_SUFFIXES or _holds_shader(path) else None


def parts_of(path: Path, build: BuildOptions, lenient: bool) -> dict[str, BuildOptions]:
    """Return by label a source's entry points or stages, or the arrays of a header. A file of one part has no label.

    If `build` names an entry point or a stage, only that is kept. But with `lenient`, a file that lacks that entry
    point is split into those that it has, and every stage is kept.
    """
    parts: dict[str, BuildOptions] = {}
    if path.suffix.lower() in SOURCE_SUFFIXES:
        with suppress(InputError):  # to be reported when it is built
            parts = _list_source_parts(path, build, lenient)
        if build.stage and not lenient:
            chosen = {label: part for label, part in parts.items() if part.stage in ("", build.stage)}
            if len(parts) > 1 or not chosen:
                return chosen or {"": PLAIN}
    elif path.suffix.lower() not in (*CLASSIC_SUFFIXES, CASE_SUFFIX, SCRIPT_SUFFIX):
        parts = {each.name: BuildOptions(array=each.name) for each in written_modules(_header_text(path))}
        if len(parts) == 1:  # its only array need not be named
            return {"": PLAIN}
    if len(parts) > 1:
        return parts
    return {"": next(iter(parts.values()), PLAIN)}


def _list_source_parts(path: Path, build: BuildOptions, lenient: bool) -> dict[str, BuildOptions]:
    text = _text(path)
    code = without_comments(text)
    is_other_language = other_languages.is_other_language(path, text, build)
    if not (is_other_language or is_hlsl(path, code)):
        has_stages = path.suffix.lower() == SLANG_SUFFIX or has_stage_pragma(code)
        stages = join(path, text, build.includes).stages if has_stages else ()
        return {LONG_STAGE_NAMES[stage]: BuildOptions(stage=stage) for stage in stages}
    if build.entry and not lenient:
        return {}
    if is_other_language:
        entries = other_languages.entry_stages(path, text, build)
        has_named_entry = build.entry in entries
    else:
        code = hlsl.preprocessed(path, code, build)
        entries, has_named_entry = hlsl.entry_stages(path, code), hlsl.defines_function(path, code, build.entry)
    return {} if has_named_entry else {name: BuildOptions(entry=name, stage=stage) for name, stage in entries.items()}


def lacks_entry_point(path: Path, build: BuildOptions) -> bool:
    """Tell whether HLSL, Slang or WGSL has nothing to build. The entry point in `build` need not look like one."""
    suffix = path.suffix.lower()
    if (
        suffix not in (".hlsl", SLANG_SUFFIX, WGSL_SUFFIX)
        or not os.access(path, os.R_OK)
        or "\0" in (code := _code(path))
    ):
        return False
    if suffix != ".hlsl":
        with suppress(InputError):  # to be reported when it is built
            is_named = build.entry and re.search(rf"\b{re.escape(build.entry)}\s*\(", code)
            return not (is_named or glsl_version(code) or _list_source_parts(path, build, lenient=True))
        return False
    # What the file shows by itself spares a call of the preprocessor.
    if not re.search(r"#\s*if", code) and hlsl.entry_stages(path, code):
        return False
    code = hlsl.preprocessed(path, code, build)
    if build.entry and hlsl.defines_function(path, code, build.entry):
        return False
    return not (hlsl.entry_stages(path, code) or stated_stage(path, code))


def is_incomplete_source(path: Path) -> bool:
    """Tell whether a source that may be GLSL lacks what a whole shader has: `#version`, or an entry point."""
    if path.suffix.lower() not in SOURCE_SUFFIXES or path.suffix.lower() in (".hlsl", WGSL_SUFFIX):
        return False
    code = _code(path)
    if path.suffix.lower() == SLANG_SUFFIX:
        return has_stage_pragma(code) and not glsl_version(code)
    if is_shadertoy(code):
        return False
    may_have_main = has_main(code) or included_names(code)
    if is_hlsl(path, code):
        return not (may_have_main or hlsl.entry_stages(path, code))
    return not (glsl_version(code) and may_have_main)


def names_included_by(path: Path) -> set[str]:
    """Return the names of the files that a source includes, without their folders."""
    is_source = path.name.lower().endswith(SOURCE_SUFFIXES)
    return {os.path.basename(name) for name in included_names(_code(path))} if is_source else set()


def _can_search(path: Path) -> bool:
    """Tell whether all of a header or a log can be read, to look for SPIR-V in it."""
    return os.access(path, os.R_OK) and os.path.getsize(path) <= MAX_MODULE_BYTES


def _text(path: Path) -> str:
    return text_of(read_head(path, MAX_MODULE_BYTES))


def _header_text(path: Path) -> str:
    return decode_header(read_head(path, MAX_MODULE_BYTES))


def _code(path: Path) -> str:
    return without_comments(_text(path))


def _is_include(path: Path) -> bool:
    """Tell whether a source is only for including. HLSL needs its defines for that; see `lacks_entry_point`."""
    code = _code(path)
    if is_hlsl(path, code) or stated_stage(path, code) or "\0" in code or not os.access(path, os.R_OK):
        return False
    return not (is_shadertoy(code) or has_stage_pragma(code) or (glsl_version(code) and has_main(code)))


def _kind_of_pack_file(path: Path) -> FileKind | None:
    """Return what a file with a shader pack's ending is. It may be in quite another language, such as F#."""
    text = _text(path)
    code = without_comments(text)
    is_surely_shader = path.suffix.lower() not in SHARED_SUFFIXES
    if _GLSL_START.match(text):
        return FileKind.LIKELY_SHADER if has_main(code) or included_names(code) else FileKind.INCLUDE
    if is_surely_shader and ("\0" in text or not os.access(path, os.R_OK)):
        return FileKind.LIKELY_SHADER  # so that loading it names the cause
    if _GLSL_MAIN_IMAGE.search(code) and is_shadertoy(code):
        return FileKind.LIKELY_SHADER
    if is_hlsl(path, code) and hlsl.entry_stages(path, code):
        return FileKind.LIKELY_SHADER
    with suppress(InputError):
        if included_names(code) and not has_main(code) and join(path, text).version:
            return FileKind.LIKELY_SHADER
    if is_surely_shader:
        # With a `main` it is a shader that lacks its `#version`, unless the search finds that another includes it.
        return FileKind.LIKELY_SHADER if has_main(code) else FileKind.INCLUDE
    return FileKind.FOREIGN if _holds_shader(path) else None


def _holds_shader(path: Path) -> bool:
    """Tell whether a file of an unknown ending holds SPIR-V, assembly or shader source."""
    head = read_head(path, _HEAD_BYTES)
    if is_binary(head) or "\0" in decode_header(head):
        return is_binary(head)
    text = decode_header(read_head(path, _TEXT_BYTES))
    if is_assembly(text) or _GLSL_START.match(text) or written_modules(text):
        return True
    # These endings are also those of F# and PostScript.
    is_ambiguous = path.suffix.lower() in (".vs", ".fs", ".ps", ".gs")
    return is_ambiguous and bool(re.search(r"\bgl_[A-Z]|\bSV_\w", without_comments(text)))
