"""Packs a Recording's values into one xz stream: the length of an index, that index as JSON, and then the arrays."""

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
    """The part of a Recording that is too large for its manifest."""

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
        self._data = b"".join([len(index).to_bytes(4, "little"), index, *self._blobs])
        self.digest = hashlib.sha256(self._data).hexdigest()[:16]

    def compress(self) -> bytes:
        return lzma.compress(self._data, preset=1 if len(self._data) > _QUICK_ABOVE else 6)

    def _add_member(self, member: StoredMember) -> _ArchiveEntry:
        """Pack a member's values unless an equal array is stored already, and return its entry for the index."""
        self._limit.take(member.type)
        field, digest = member.field, member.digest
        namesakes = self._by_member[field.path, member.type]
        if digest not in self._by_digest:
            packing, blob = pack(member.values, self._arrays, namesakes[-_GUESSES:])
            self._by_digest[digest] = len(self._arrays)
            self._arrays.append(member.values)
            self._packings.append((member.type, packing))
            self._blobs.append(blob)
        number = self._by_digest[digest]
        if number not in namesakes:
            namesakes.append(number)
        kind = "number" if field.kind == "pointer" else field.kind
        return _ArchiveEntry(field.path, member.type, kind, field.grid, array=number)


class _XzStream:
    """An xz stream that unpacks no more bytes than are asked for, so that a small file cannot fill the memory."""

    def __init__(self, compressed: bytes) -> None:
        self._decoder, self._left = lzma.LZMADecompressor(lzma.FORMAT_XZ, _DECODER_BYTES), compressed
        self._hash = hashlib.sha256()

    def read(self, size: int) -> bytes:
        if len(data := self._unpack_at_most(size)) < size:
            raise ValueError("it is cut short")
        self._hash.update(data)
        return data

    def finish(self, digest: str) -> None:
        """Raise a ValueError unless the stream ends here, and what was read has this digest."""
        if self._unpack_at_most(1) or not self._decoder.eof or self._hash.hexdigest()[:16] != digest:
            raise ValueError("it is not what was recorded")

    def _unpack_at_most(self, size: int) -> bytes:
        given, self._left = self._left, b""
        try:
            return b"" if self._decoder.eof else self._decoder.decompress(given, size)
        except lzma.LZMAError:
            pointer = ", but a Git LFS pointer" if given.startswith(b"version https://git-lfs") else ""
            raise ValueError(f"it is not a sound xz file{pointer}") from None


def read_archive(compressed: bytes, digest: str) -> Contents:
    """Unpack an archive whose name holds this digest. Raise a ValueError for any damage."""
    stream = _XzStream(compressed)
    if (size := int.from_bytes(stream.read(4), "little")) > MAX_INDEX_BYTES:
        raise ValueError("its index is over the limit on size")
    index = msgspec.json.decode(stream.read(size), type=_ArchiveIndex)
    limit, arrays = SizeLimit(), list[Array]()
    for type_name, _ in index.arrays:
        limit.take(type_name)
    for type_name, way in index.arrays:
        dtype, shape = parse_type(type_name)
        if not way.fits(dtype, shape, arrays):
            raise ValueError(f"{type_name} cannot be packed that way")
        arrays.append(unpack(way, stream.read(way.count_bytes(dtype, shape)), dtype, shape, arrays))
    stream.finish(digest)
    uses = SizeLimit()  # each use of an array is work to do

    def read_member(_: type, document: Any) -> StoredMember:
        entry = msgspec.convert(document, _ArchiveEntry)
        if entry.array >= len(arrays) or index.arrays[entry.array][0] != entry.type:
            raise ValueError(f"it has no array for {entry.path!r}")
        uses.take(entry.type)
        return StoredMember(entry.make_field(), arrays[entry.array])

    return msgspec.json.decode(index.contents, type=Contents, dec_hook=read_member)
