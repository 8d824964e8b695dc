"""Packs a Recording's values into one xz stream, and reads them back. `store.py` keeps that beside the manifest.

The stream holds the length of an index, that index as JSON, and then each array as `packing.py` packs it. A *member* is
one named input or output. Members with equal values share one array, and point to it by its number. msgspec cannot
write a StoredMember by itself, so it calls a hook for each, and that is where arrays are stored and looked up.
"""

import hashlib
import lzma
from collections import defaultdict
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from gpuval.compare.arrays import Array
from gpuval.goldens.members import MemberEntry, SizeLimit, TypeName, parse_type
from gpuval.goldens.packing import Packing, pack, unpack
from gpuval.goldens.recording import DeviceScope, StoredInput, StoredMember, StoredOutputs

MAX_INDEX_BYTES = 16 << 20
_LENGTH_BYTES = 4  # of the index's length, which is little-endian
_DIGEST_DIGITS = 16  # in hexadecimal, of a SHA-256
_DECODER_BYTES = 128 << 20  # the most memory that xz may take to unpack
_USUAL_PRESET, _QUICK_PRESET = 6, 1  # of xz
_QUICK_ABOVE = 4 << 20  # bytes; the usual preset takes about a second for this much
_GUESSES = 32  # an array is tried against this many of those before it


class Contents(Struct, frozen=True):
    """The part of a Recording that is too large for its manifest."""

    samples: Annotated[tuple[StoredInput, ...], Meta(max_length=1024)]
    answers: tuple[tuple[DeviceScope, tuple[StoredOutputs | None, ...]], ...]  # of each record, and who gave them
    missed: tuple[str, ...] | None  # digests of the code that no input reached; see missed_code.py


class _ArchiveEntry(MemberEntry, kw_only=True):
    """One member, whose values other members may share."""

    array: Annotated[int, Meta(ge=0)]  # its place in the index's `arrays`


class _ArchiveIndex(Struct):
    """The arrays in the order of their bytes, and the Contents, whose members point to them."""

    arrays: list[tuple[TypeName, Packing]]
    contents: msgspec.Raw


def digest_content(data: bytes) -> str:
    """Return the digest by which a golden names a file. It is of the bytes before they are compressed."""
    return hashlib.sha256(data).hexdigest()[:_DIGEST_DIGITS]


class Archive:
    """Contents that are ready to write. `digest` is of the plain bytes, as the packed ones vary with xz's version."""

    def __init__(self, contents: Contents) -> None:
        """Pack the contents, or raise a ValueError if they are too large to be read again."""
        self._limit = SizeLimit()
        # These three have an item for each distinct array, in the order that they are stored.
        self._arrays: list[Array] = []
        self._blobs: list[bytes] = []
        self._packings: list[tuple[str, Packing]] = []
        self._by_digest: dict[str, int] = {}  # the number of each array
        self._by_member: dict[tuple[str, str], list[int]] = defaultdict(list)  # those of one path and type
        members = msgspec.Raw(msgspec.json.encode(contents, enc_hook=self._add_member))
        index = msgspec.json.encode(_ArchiveIndex(self._packings, members))
        if len(index) > MAX_INDEX_BYTES:
            raise ValueError(f"its index is over the limit of {MAX_INDEX_BYTES >> 20} MiB")
        self._data = b"".join([len(index).to_bytes(_LENGTH_BYTES, "little"), index, *self._blobs])
        self.digest = digest_content(self._data)

    def compress(self) -> bytes:
        return lzma.compress(self._data, preset=_QUICK_PRESET if len(self._data) > _QUICK_ABOVE else _USUAL_PRESET)

    def _add_member(self, member: StoredMember) -> _ArchiveEntry:
        """Pack a member's values unless an equal array is stored already, and return its entry for the index."""
        self._limit.take(member.type)
        field, digest = member.field, member.digest
        namesakes = self._by_member[field.path, member.type]  # this member's arrays for other inputs, as guesses
        if digest not in self._by_digest:
            packing, blob = pack(member.values, self._arrays, namesakes[-_GUESSES:])
            self._by_digest[digest] = len(self._arrays)
            self._arrays.append(member.values)
            self._packings.append((member.type, packing))
            self._blobs.append(blob)
        number = self._by_digest[digest]
        if number not in namesakes:
            namesakes.append(number)
        # The format has no kind for a pointer.
        kind = "number" if field.kind == "pointer" else field.kind
        return _ArchiveEntry(field.path, member.type, kind, field.grid, array=number)


class _XzStream:
    """An xz stream that unpacks no more bytes than are asked for, so that a small file cannot fill the memory."""

    def __init__(self, compressed: bytes) -> None:
        self._decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_DECODER_BYTES)
        self._unfed = compressed  # the decoder is given all of it at the first read, and keeps what it has not used
        self._hash = hashlib.sha256()

    def read(self, size: int) -> bytes:
        if len(data := self.read_at_most(size)) < size:
            raise ValueError("it is cut short")
        return data

    def read_at_most(self, size: int) -> bytes:
        data = self._unpack_at_most(size)
        self._hash.update(data)
        return data

    def finish(self, digest: str) -> None:
        """Raise a ValueError unless the stream ends here, and what was read has this digest."""
        if self._unpack_at_most(1) or not self._decoder.eof or self._hash.hexdigest()[:_DIGEST_DIGITS] != digest:
            raise ValueError("it is not what was recorded")

    def _unpack_at_most(self, size: int) -> bytes:
        given, self._unfed = self._unfed, b""
        try:
            return b"" if self._decoder.eof else self._decoder.decompress(given, size)
        except lzma.LZMAError:
            pointer = ", but a Git LFS pointer" if given.startswith(b"version https://git-lfs") else ""
            raise ValueError(f"it is not a valid xz file{pointer}") from None


def read_whole(compressed: bytes, digest: str, max_bytes: int) -> bytes:
    """Unpack a file whose name holds this digest. Raise a ValueError for any damage, or if it is too large."""
    stream = _XzStream(compressed)
    data = stream.read_at_most(max_bytes)
    stream.finish(digest)
    return data


def read_archive(compressed: bytes, digest: str) -> Contents:
    """Unpack an archive whose name holds this digest. Raise a ValueError for any damage."""
    stream = _XzStream(compressed)
    size = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
    if size > MAX_INDEX_BYTES:
        raise ValueError("its index is over the limit on size")
    index = msgspec.json.decode(stream.read(size), type=_ArchiveIndex)
    arrays = _read_arrays(stream, index)
    stream.finish(digest)
    type_names = [type_name for type_name, _ in index.arrays]
    uses = SizeLimit()  # many members may point to one array, and each is work to do, so each counts

    def read_member(_: type, document: Any) -> StoredMember:
        entry = msgspec.convert(document, _ArchiveEntry)
        if entry.array >= len(arrays) or type_names[entry.array] != entry.type:
            raise ValueError(f"it has no array for {entry.path!r}")
        uses.take(entry.type)
        return StoredMember(entry.make_field(), arrays[entry.array])

    return msgspec.json.decode(index.contents, type=Contents, dec_hook=read_member)


def _read_arrays(stream: _XzStream, index: _ArchiveIndex) -> list[Array]:
    """Unpack the arrays that an index lists. Their total size is checked before any is unpacked."""
    limit = SizeLimit()
    for type_name, _ in index.arrays:
        limit.take(type_name)
    arrays: list[Array] = []
    for type_name, packing in index.arrays:
        dtype, shape = parse_type(type_name)
        if not packing.fits(dtype, shape, arrays):
            raise ValueError(f"{type_name} cannot be packed that way")
        data = stream.read(packing.count_bytes(dtype, shape))
        arrays.append(unpack(packing, data, dtype, shape, arrays))
    return arrays
