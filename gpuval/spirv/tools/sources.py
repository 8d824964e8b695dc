"""Turns a shader file of any form into SPIR-V."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes
from gpuval.base.frame_step import FrameStep
from gpuval.spirv.ir.binary import MAGIC, MAX_MODULE_BYTES
from gpuval.spirv.tools.compiling import compile_file, source_of
from gpuval.spirv.tools.glsl import prebuild
from gpuval.spirv.tools.hosted import is_hosted
from gpuval.spirv.tools.joining import has_stage_pragma
from gpuval.spirv.tools.languages import SOURCE_SUFFIXES, stated_stage, text_of, without_comments
from gpuval.spirv.tools.options import OPENGL, PLAIN, BuildOptions
from gpuval.spirv.tools.other_languages import is_other_language, program_needed
from gpuval.spirv.tools.programs import assemble
from gpuval.spirv.tools.shadertoy import is_shadertoy
from gpuval.spirv.tools.validation import validate
from gpuval.spirv.tools.words import binary_of, decode_header, written_modules

VARIANT_MARK = "@"  # between a file's name and the label of one of its variants


class Input(Struct, frozen=True):
    """A file that the user named or that a folder holds, or one variant of it."""

    path: Path
    name: str  # relative to the folder given, or the path as typed; with the label
    from_folder: bool
    label: str = ""  # of the variant
    build: BuildOptions = PLAIN  # the variant's, on top of the run's
    tentative: bool = False  # found in a folder, and of a kind that need not build there
    rewrite_label: str = ""  # for `diff`, where only the rewrite has variants
    step: FrameStep | None = None  # if `path` is the folder of a frame, and the label one of its events

    @property
    def key(self) -> Path:
        """What names it on a command line, and among the goldens."""
        return Path(f"{self.path}{VARIANT_MARK}{self.label}") if self.label else self.path


def file_named(typed: str) -> Path:
    """Return the file that a word of the command line names, without the label of a variant, if it has one."""
    file = typed.rpartition(VARIANT_MARK)[0]
    return Path(typed if os.path.lexists(typed) or not os.path.exists(file) else file)


def is_binary(data: bytes) -> bool:
    return data[:4] in (MAGIC.to_bytes(4, "little"), MAGIC.to_bytes(4, "big"))


def is_assembly(text: str) -> bool:
    return bool(re.match(r"(\s*;.*\n)*+\s*OpCapability\s", text))


def load_shader(path: Path, options: BuildOptions = PLAIN) -> bytes:
    """Return the SPIR-V of a file, compiling or assembling it if need be."""
    if os.path.isdir(path):
        raise InputError(f"{path}: cannot read this folder")
    data, suffix = read_bytes(path, MAX_MODULE_BYTES), path.suffix.lower()
    if is_binary(data):
        return data
    text = text_of(data)
    if suffix in SOURCE_SUFFIXES:
        return compile_file(path, text, options)
    if suffix == ".spvasm" or is_assembly(text):
        return _assembled(path, text, options)
    if modules := written_modules(decode_header(data)):
        chosen = [each for each in modules if options.array in ("", each.name)]
        if len(chosen) != 1:
            names = ", ".join(each.name for each in modules[:10])
            raise InputError(f"{path}: holds {names}, where {options.array or 'one module'} is wanted")
        return binary_of(chosen[0], str(path))
    if suffix == ".spv":
        return data  # the reader tells best what is wrong with it
    code = without_comments(text)
    if stated_stage(path, code) or has_stage_pragma(code) or is_shadertoy(code):
        return compile_file(path, text, options)
    if needed := program_needed(path):
        raise InputError(f"{path}: gpuval cannot build it: {needed}")
    if options.stage:
        return compile_file(path, text, options)
    endings = "its ending is none of those of GLSL or HLSL, such as .frag or .hlsl"
    raise InputError(f"{path}: not SPIR-V, and {endings}; if it is source, give --stage")


def preload(shaders: Iterable[tuple[Path, BuildOptions]]) -> None:
    """Compile the source among these files in few calls, so that `load_shader` finds it done."""
    sources = []
    for path, options in shaders:
        if path.suffix.lower() in SOURCE_SUFFIXES:
            with suppress(InputError):  # reported when the file's turn comes
                text = text_of(read_bytes(path, MAX_MODULE_BYTES))
                # A joined source is large, and takes longer to join twice than glslc takes to start.
                if not (is_hosted(path, without_comments(text)) or is_other_language(path, text, options)):
                    sources.append(source_of(path, text, options))
    prebuild(sources)


def _assembled(path: Path, text: str, options: BuildOptions) -> bytes:
    """Assemble for the version in the header, or for the target environment if an edit left the header behind."""
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 or another 8-bit text; if it is UTF-16, save it as UTF-8")
    env = "spv1.0" if options.target == OPENGL else options.target
    if not (header := re.match(r"(?:\s*;.*\n)*?\s*;\s*Version:\s*(1\.[0-6])\b", text, re.IGNORECASE)):
        return assemble(text, env, str(path))
    binary = assemble(text, f"spv{header[1]}", str(path))
    if validate(binary) and not validate(for_env := assemble(text, env, str(path))):
        return for_env
    return binary
