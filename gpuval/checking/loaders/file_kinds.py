"""What a file in a folder is to a run: something to check, something to count, or nothing."""

import os
import re
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from gpuval.base.files import read_head
from gpuval.cases.recognise import CASE_SUFFIX, looks_like_case, may_be_case
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES
from gpuval.spirv.tools import hlsl
from gpuval.spirv.tools.languages import (
    CLASSIC_SUFFIXES,
    SOURCE_SUFFIXES,
    WORDS_SUFFIXES,
    glsl_version,
    is_hlsl,
    stated_stage,
    text_of,
    without_comments,
)
from gpuval.spirv.tools.options import PLAIN, BuildOptions
from gpuval.spirv.tools.sources import is_assembly, is_binary
from gpuval.spirv.tools.words import written_modules

SCRIPT_SUFFIX = ".amber"
_FOREIGN_SUFFIXES = (
    *(".slang", ".wgsl", ".metal", ".fx", ".usf", ".shader", ".compute", ".cg", ".gdshader", ".shader_test"),
    *(".vsh", ".fsh", ".psh", ".gsh", ".glslv", ".glslf", ".vertex", ".fragment", ".spirv", ".dxil"),
)
_HEAD_BYTES = 8192  # in which a file of any other ending must show itself


class FileKind(Enum):
    """What a file is taken for, by its ending and its text."""

    SHADER = auto()
    CASE = auto()
    SCRIPT = auto()
    LIKELY_SHADER = auto()  # it need not build
    LIKELY_CASE = auto()
    INCLUDE = auto()
    FOREIGN = auto()  # a shader with an ending that gpuval does not know


def has_shader_ending(name: str) -> bool:
    return name.lower().endswith((*CLASSIC_SUFFIXES, *SOURCE_SUFFIXES, SCRIPT_SUFFIX))


def kind_of(path: Path) -> FileKind | None:
    suffix = path.suffix.lower()
    if suffix in CLASSIC_SUFFIXES:
        return FileKind.SHADER
    if suffix == SCRIPT_SUFFIX:
        return FileKind.SCRIPT
    if suffix == CASE_SUFFIX:
        with suppress(OSError):  # to be reported when it is read
            if not looks_like_case(path):
                return FileKind.LIKELY_CASE if may_be_case(path) else None
        return FileKind.CASE
    if suffix in SOURCE_SUFFIXES:
        return FileKind.INCLUDE if _is_include(path) else FileKind.LIKELY_SHADER
    if suffix in WORDS_SUFFIXES and written_modules(_text(path)):
        return FileKind.LIKELY_SHADER
    return FileKind.FOREIGN if suffix in _FOREIGN_SUFFIXES or _starts_like_shader(path) else None


def parts_of(path: Path, entry: str, lenient: bool) -> dict[str, BuildOptions]:
    """By label, the entry points of an HLSL file or the arrays of a header. A file of one part has no label.

    With `lenient`, an `entry` that the file lacks gives way to those that it has.
    """
    parts: dict[str, BuildOptions] = {}
    if path.suffix.lower() in WORDS_SUFFIXES:
        parts = {each.name: BuildOptions(array=each.name) for each in written_modules(_text(path))}
        parts = parts if len(parts) > 1 else {}
    elif path.suffix.lower() in SOURCE_SUFFIXES:
        code = without_comments(_text(path))
        if is_hlsl(path, code) and (not entry or (lenient and not hlsl.defines_function(path, code, entry))):
            parts = {name: BuildOptions(entry=name) for name in hlsl.entry_stages(path, code)}
    return parts if len(parts) > 1 else {"": next(iter(parts.values()), PLAIN)}


def has_function(path: Path, name: str) -> bool:
    code = without_comments(_text(path))
    return is_hlsl(path, code) and hlsl.defines_function(path, code, name)


def _text(path: Path) -> str:
    return text_of(read_head(path, MAX_MODULE_BYTES))


def _is_include(path: Path) -> bool:
    code = without_comments(_text(path))
    if stated_stage(path, code) or "\0" in code or not os.access(path, os.R_OK):
        return False
    if is_hlsl(path, code):
        return not hlsl.entry_stages(path, code)
    return not (glsl_version(code) and re.search(r"\bmain\s*\(", code))


def _starts_like_shader(path: Path) -> bool:
    if is_binary(head := read_head(path, _HEAD_BYTES)):
        return True
    code = without_comments(text := text_of(head))
    if is_assembly(text) or re.match(r"\s*#\s*(version\s+\d{3}\b|pragma\s+shader_stage)", code):
        return True
    # These endings are also those of F# and PostScript.
    return path.suffix.lower() in (".vs", ".fs", ".ps", ".gs") and bool(re.search(r"\bgl_[A-Z]|\bSV_\w", code))
