"""Tells what a file in a folder is to a run: something to check, something to count, or nothing.

A file's ending puts it in one or two of these groups:

- CLASSIC_SUFFIXES, such as `.spv` and `.frag`, are surely shaders, and so must build.
- SOURCE_SUFFIXES are all of GLSL and HLSL. They include the classic source endings, and others such as `.glsl`.
- WORDS_SUFFIXES are of headers and logs, which may hold SPIR-V as numbers.

Three tests find a source that is only for including. They differ in what they need to know:

- `_is_include` needs only the text. `kind_of` asks it of sources whose ending is not classic.
- `lacks_entry_point` is for `.hlsl`, and needs the run's defines.
- `is_incomplete_source` is for a file such as `types.comp`. The search asks it, and also whether another includes it.

The first two say no for a file that is unreadable or holds a NUL, as UTF-16 does, so that loading it names the cause.
"""

import os
import re
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from gpuval.base.files import read_head
from gpuval.cases.recognise import CASE_SUFFIX, is_emptied, looks_like_case, may_be_case
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES
from gpuval.spirv.tools import hlsl
from gpuval.spirv.tools.languages import (
    CLASSIC_SUFFIXES,
    SOURCE_SUFFIXES,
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
from gpuval.spirv.tools.sources import is_assembly, is_binary
from gpuval.spirv.tools.words import decode_header, written_modules

SCRIPT_SUFFIX = ".amber"
_FOREIGN_SUFFIXES = (
    *(".slang", ".wgsl", ".metal", ".fx", ".usf", ".shader", ".compute", ".cg", ".gdshader", ".shader_test"),
    *(".vsh", ".fsh", ".psh", ".gsh", ".glslv", ".glslf", ".vertex", ".fragment", ".spirv", ".dxil"),
)
_INCLUDE_SUFFIXES = (".hlsli", ".glsli", ".glslh", ".glslinc", ".fxh", ".ush")
_HEAD_BYTES = 8192  # that tell text from other files
_TEXT_BYTES = 4 << 20  # in which a text of any other ending must show itself
_GLSL_START = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*+#\s*(version\s+\d{3}\b|pragma\s+shader_stage)", re.DOTALL)


class FileKind(Enum):
    """What a file is taken for, by its ending and its text."""

    SHADER = auto()
    CASE = auto()
    SCRIPT = auto()
    LIKELY_SHADER = auto()  # it need not build
    LIKELY_CASE = auto()
    EMPTY_TOML = auto()
    INCLUDE = auto()
    FOREIGN = auto()  # a shader with an ending that gpuval does not know
    UNSEARCHED = auto()  # a header or a log that is unreadable or too large, and so may hold SPIR-V unseen


def has_shader_ending(name: str) -> bool:
    return name.lower().endswith((*CLASSIC_SUFFIXES, *SOURCE_SUFFIXES, SCRIPT_SUFFIX))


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
    """Return by label the entry points of an HLSL file or the arrays of a header. A file of one part has no label.

    If `build` names an entry point, an HLSL file is one part. But with `lenient`, a file that lacks that entry point is
    split into those that it has.
    """
    parts: dict[str, BuildOptions] = {}
    if path.suffix.lower() in SOURCE_SUFFIXES:
        code = _code(path)
        may_choose_entries = lenient or not build.entry
        if is_hlsl(path, code) and may_choose_entries:
            code = hlsl.preprocessed(path, code, build)
            if not hlsl.defines_function(path, code, build.entry):
                stages = hlsl.entry_stages(path, code)
                parts = {name: BuildOptions(entry=name, stage=stage) for name, stage in stages.items()}
    elif path.suffix.lower() not in (*CLASSIC_SUFFIXES, CASE_SUFFIX, SCRIPT_SUFFIX):
        parts = {each.name: BuildOptions(array=each.name) for each in written_modules(_header_text(path))}
        if len(parts) == 1:  # its only array need not be named
            return {"": PLAIN}
    if len(parts) > 1:
        return parts
    return {"": next(iter(parts.values()), PLAIN)}


def lacks_entry_point(path: Path, build: BuildOptions) -> bool:
    """Tell whether it is HLSL with nothing to build. The entry point that `build` names need not look like one."""
    if path.suffix.lower() != ".hlsl" or "\0" in (code := _code(path)) or not os.access(path, os.R_OK):
        return False
    # What the file shows by itself spares a call of the preprocessor.
    if not re.search(r"#\s*if", code) and hlsl.entry_stages(path, code):
        return False
    code = hlsl.preprocessed(path, code, build)
    if build.entry and hlsl.defines_function(path, code, build.entry):
        return False
    return not (hlsl.entry_stages(path, code) or stated_stage(path, code))


def is_incomplete_source(path: Path) -> bool:
    """Tell whether a source that is not `.hlsl` lacks what a whole shader has: `#version`, or an entry point."""
    if path.suffix.lower() not in SOURCE_SUFFIXES or path.suffix.lower() == ".hlsl":
        return False
    code = _code(path)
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
    return not (glsl_version(code) and has_main(code))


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
