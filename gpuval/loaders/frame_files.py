"""Finds the files of a frame's modules, for the commands that take only files, such as `opt` and `inspect`."""

from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.frames.names import SHADERS
from gpuval.loaders.file_kinds import is_frame
from gpuval.spirv.tools.sources import VARIANT_MARK, file_named


def spell_out_frame(typed: str) -> str:
    """Return the folder of modules for a frame, and the file for `FRAME@HASH.frag`. Return any other word as it is."""
    folder = file_named(typed)
    if not is_frame(folder):
        return typed
    if folder == Path(typed):
        return str(folder / SHADERS)
    label = typed.rpartition(VARIANT_MARK)[2]
    file = folder / SHADERS / f"{label}.spv"
    if not file.is_file():
        raise InputError(f"{folder}: has no shader {label!r}; its shaders are the files in {folder / SHADERS}")
    return str(file)
