"""Reads version 1 of a golden or a saved result, which has a .npy or .png file for each array."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from gpuval.base.errors import InputError
from gpuval.cases.datafiles import read_array
from gpuval.compare.arrays import Array
from gpuval.goldens.members import MemberEntry, SizeLimit
from gpuval.goldens.recording import Recording, StoredMember
from gpuval.spirv.reflect.layout import Field

ARRAY_FILE = r"[A-Za-z0-9_-]{1,48}\.[0-9a-f]{16}\.(?:npy|png)"  # NAME.DIGEST.npy or NAME.DIGEST.png
_PNG_CHANNELS = 4  # a PNG is read as RGBA, however few channels its member has


class _FileEntry(MemberEntry):
    """A manifest's entry for one array."""

    file: Annotated[str, Meta(pattern=rf"\A{ARRAY_FILE}\Z")] | None = None
    hex: str = ""  # in place of a file, for a few input values


def read_version_1(text: str, folder: Path) -> Recording:
    """Decode a manifest, and read the arrays that it names from its folder. Raise a ValueError for any damage."""
    limit = SizeLimit()
    arrays: dict[tuple[str, str], Array] = {}  # by file and type, since members may share a file

    def read_member(_: type, document: Any) -> StoredMember:
        entry = msgspec.convert(document, _FileEntry)
        limit.take(entry.type)
        field = entry.make_field()
        if not entry.file:
            return StoredMember(field, np.frombuffer(bytes.fromhex(entry.hex), field.dtype).reshape(field.shape))
        if (key := (entry.file, entry.type)) not in arrays:
            arrays[key] = _read(folder / entry.file, field)
        return StoredMember(field, arrays[key])

    return msgspec.json.decode(text, type=Recording, dec_hook=read_member)


def _read(path: Path, field: Field) -> Array:
    """Read one array, and check it against the digest in its file's name."""
    try:
        values = read_array(path, _PNG_CHANNELS * field.size * field.itemsize)
    except InputError as error:
        raise ValueError(str(error)) from None
    if path.suffix == ".png" and field.shape:
        values = values[..., : field.shape[-1]]
    fits = (values.dtype.str, values.shape) == (field.dtype, field.shape)
    _name, digest, _ending = path.name.split(".")
    if not fits or StoredMember(field, values).digest != digest:
        raise ValueError(f"{path.name} is not what was recorded")
    return values
