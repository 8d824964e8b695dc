"""Arrays in .npy and PNG files. The size that a file claims is checked before anything is allocated."""

import io
import warnings
from math import prod
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from gpuval.base.errors import InputError
from gpuval.base.files import MAX_FILE_BYTES, read_bytes
from gpuval.compare.arrays import Array

NUMBER_KINDS = "biuf"
_PNG_DEPTH_AT = 24
SUFFIXES = (".npy", ".png")


def read_array(path: Path, limit: int = MAX_FILE_BYTES) -> Array:
    """A PNG comes as (height, width, 4) bytes. `limit` is on the array's bytes."""
    decode = {".npy": _from_npy, ".png": _from_png}.get(path.suffix.lower())
    if not decode or "\0" in str(path):
        raise InputError(f"{path}: must be a .npy or .png file")
    data = read_bytes(path, MAX_FILE_BYTES + 4096)
    try:
        with warnings.catch_warnings(action="ignore"):
            return decode(data, limit)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception:  # numpy and Pillow raise many kinds on damaged data
        pointer = "; it is a Git LFS pointer" if data.startswith(b"version https://git-lfs") else ""
        raise InputError(f"{path}: not a whole {path.suffix.lower()} file{pointer}") from None


def _check_size(size: int, limit: int) -> None:
    if not 0 <= size <= limit:
        raise InputError(f"holds {size:,} bytes, which is over the limit of {limit:,}")


def _from_npy(data: bytes, limit: int) -> Array:
    stream = io.BytesIO(data)
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError("holds pickled objects, which gpuval never loads")
    _check_size(prod(shape) * dtype.itemsize, limit)
    return np.frombuffer(data, dtype, prod(shape), stream.tell()).reshape(shape, order="F" if fortran else "C")


def _from_png(data: bytes, limit: int) -> Array:
    from PIL.PngImagePlugin import PngImageFile

    image = PngImageFile(io.BytesIO(data))
    if data[_PNG_DEPTH_AT] > 8:
        raise InputError("has 16-bit channels; save it with 8, or as .npy")
    _check_size(4 * image.width * image.height, limit)
    return np.asarray(image.convert("RGBA"))
