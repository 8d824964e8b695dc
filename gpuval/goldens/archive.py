"""A Recording's values as one xz stream: the length of an index, that index as JSON, and the arrays."""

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
_DECODER_BYTES = 128 << 20
_QUICK_ABOVE = 4 << 20  # the usual preset takes about a second for this much
_GUESSES = 32  # an array is tried against this many of those before it


class Contents(Struct, frozen=True):
    """The bulk of a Recording."""

    samples: Annotated[tuple[StoredInput, ...], Meta(max_length=1024)]
    answers: tuple[tuple[DeviceScope, tuple[StoredOutputs | None, ...]], ...]  # of each record, and who gave them
    missed: tuple[str, ...] | None


class _ArchiveEntry(MemberEntry, kw_only=True):
    """One member, whose values other members may share."""

    array: Annotated[int, Meta(ge=0)]


class _ArchiveIndex(Struct):
    """The arrays in the order of their bytes, and the Contents, whose members point to them."""

    arrays: list[tuple[TypeName, Packing]]
    contents: msgspec.Raw


class Archive:
    """Contents, packed. `digest` is of the bytes before compression, which may differ with the version of xz."""

    def __init__(self, contents: Contents) -> None:
        """Raises a ValueError for what could not be read again."""
        self._limit, self._arrays, self._blobs = SizeLimit(), list[Array](), list[bytes]()
        self._packings: list[tuple[str, Packing]] = []
        self._by_digest: dict[str, int] = {}
        self._by_member: dict[tuple[str, str], list[int]] = defaultdict(list)
        members = msgspec.Raw(msgspec.json.encode(contents, enc_hook=self._entry))
        index = msgspec.json.encode(_ArchiveIndex(self._packings, members))
        if len(index) > MAX_INDEX_BYTES:
            raise ValueError(f"its index is over the limit of {MAX_INDEX_BYTES >> 20} MiB")
        self._data = b"".join([len(index).to_bytes(4, "little"), index, *self._blobs])
        self.digest = hashlib.sha256(self._data).hexdigest()[:16]

    def compressed(self) -> bytes:
        return lzma.compress(self._data, preset=1 if len(self._data) > _QUICK_ABOVE else 6)

    def _entry(self, member: StoredMember) -> _ArchiveEntry:
        self._limit.take(member.type)
        field, digest = member.field, member.digest
        namesakes = self._by_member[field.path, member.type]
        if digest not in self._by_digest:
            packing, blob = pack(member.values, self._arrays, namesakes[-_GUESSES:])
            self._by_digest[digest] = len(self._arrays)
            self._arrays.append(member.values)
            self._packings.append((member.type, packing))
            self._blobs.append(blob)
        if (at := self._by_digest[digest]) not in namesakes:
            namesakes.append(at)
        kind = "number" if field.kind == "pointer" else field.kind
        return _ArchiveEntry(field.path, member.type, kind, field.grid, array=at)


class _XzStream:
    """Gives no more bytes than are asked for, so that a small file cannot fill the memory."""

    def __init__(self, compressed: bytes) -> None:
        self._decoder, self._left = lzma.LZMADecompressor(lzma.FORMAT_XZ, _DECODER_BYTES), compressed
        self._hash = hashlib.sha256()

    def read(self, size: int) -> bytes:
        if len(data := self._up_to(size)) < size:
            raise ValueError("it is cut short")
        self._hash.update(data)
        return data

    def finish(self, digest: str) -> None:
        if self._up_to(1) or not self._decoder.eof or self._hash.hexdigest()[:16] != digest:
            raise ValueError("it is not what was recorded")

    def _up_to(self, size: int) -> bytes:
        given, self._left = self._left, b""
        try:
            return b"" if self._decoder.eof else self._decoder.decompress(given, size)
        except lzma.LZMAError:
            pointer = ", but a Git LFS pointer" if given.startswith(b"version https://git-lfs") else ""
            raise ValueError(f"it is not a sound xz file{pointer}") from None


def read_archive(compressed: bytes, digest: str) -> Contents:
    """Raises a ValueError for any damage."""
    stream = _XzStream(compressed)
    if (size := int.from_bytes(stream.read(4), "little")) > MAX_INDEX_BYTES:
        raise ValueError("its index is over the limit on size")
    index, limit, arrays = msgspec.json.decode(stream.read(size), type=_ArchiveIndex), SizeLimit(), list[Array]()
    for type_name, _ in index.arrays:
        limit.take(type_name)
    for type_name, way in index.arrays:
        dtype, shape = parse_type(type_name)
        if not way.fits(dtype, shape, arrays):
            raise ValueError(f"{type_name} cannot be packed that way")
        arrays.append(unpack(way, stream.read(way.size(dtype, shape)), dtype, shape, arrays))
    stream.finish(digest)
    uses = SizeLimit()  # each use of an array is work to do

    def member(_: type, document: Any) -> StoredMember:
        entry = msgspec.convert(document, _ArchiveEntry)
        if entry.array >= len(arrays) or index.arrays[entry.array][0] != entry.type:
            raise ValueError(f"it has no array for {entry.path!r}")
        uses.take(entry.type)
        return StoredMember(entry.field(), arrays[entry.array])

    return msgspec.json.decode(index.contents, type=Contents, dec_hook=member)
