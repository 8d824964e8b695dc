"""Stores *blobs*: runs of bytes that a JSON manifest names by their hash. Frames and bundles keep their data so.

Each blob is stored once, as a zlib stream. One that differs little from another of its size, as a render target does
from one draw to the next, is stored as its XOR with that *base*. The manifest's *index* gives each blob's size and
base. A store may come from anyone, so sizes are checked before anything is unpacked, and hashes after.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from gpuval.base.errors import InputError
from gpuval.base.recent import RecentValues

MAX_BLOB_BYTES = 512 << 20
MAX_CHAIN = 256  # the most bases behind one blob
HASH_DIGITS = 32
_LARGE_BLOB = 1 << 20  # bytes; the usual level of compression is slow from here on
_KEPT_BYTES = 128 << 20  # of the blobs that were unpacked last
_HASH_KEY, _HEX_KEY = "blob", "hex"
_PLAIN_KEY = "plain"  # wraps a dict of the caller's whose only key is one of these three
_BLOB_MARK, _INLINE_MARK = b"#", b"="  # in an outline: what follows is a hash, or the bytes themselves
_MOST_INLINE = 16  # bytes that are written into the manifest itself

Hash = Annotated[str, Meta(pattern=f"^[0-9a-f]{{{HASH_DIGITS}}}\\Z")]
Value = TypeVar("Value")


class BlobEntry(Struct, frozen=True, omit_defaults=True):
    """What the index says of one blob."""

    size: Annotated[int, Meta(ge=0, le=MAX_BLOB_BYTES)]
    base: Hash | None = None

    @property
    def most_packed(self) -> int:
        """The most bytes that its file can have. zlib makes noise a little larger."""
        return self.size + self.size // 512 + 1024


BlobIndex = dict[Hash, BlobEntry]


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:HASH_DIGITS]


def _xor(first: bytes, second: bytes) -> bytes:
    return (np.frombuffer(first, np.uint8) ^ np.frombuffer(second, np.uint8)).tobytes()


class BlobWriter:
    """Adds blobs to a store. `write` gets the hash and the packed bytes of each new one."""

    def __init__(self, write: Callable[[str, bytes], None], held_elsewhere: Iterable[bytes] = ()) -> None:
        """What is `held_elsewhere` can be named and be a base, but is not stored. The reader must be given it too."""
        self.index: BlobIndex = {}
        self._write = write
        self._depths = {hash_of(data): 0 for data in held_elsewhere}  # how many bases lie behind each blob
        self._hashed = RecentValues[tuple[bytes, str]](_KEPT_BYTES, lambda hashed: len(hashed[0]))

    def _hash(self, data: bytes) -> str:
        """Hash a large blob once, though each step of a frame brings it. The cache keeps its id from reuse."""
        if len(data) < _LARGE_BLOB:
            return hash_of(data)
        return self._hashed.get(id(data), lambda: (data, hash_of(data)))[1]

    def add(self, data: bytes, like: bytes = b"") -> str:
        """Store some bytes, and return their hash. `like` is a blob of this store that they differ little from."""
        name = self._hash(data)
        if name in self._depths:
            return name
        base = self._hash(like) if len(like) == len(data) else None
        if base and self._depths.get(base, MAX_CHAIN) < MAX_CHAIN:
            self._depths[name], data = self._depths[base] + 1, _xor(data, like)
        else:
            self._depths[name], base = 0, None
        self.index[name] = BlobEntry(len(data), base)
        self._write(name, zlib.compress(data, 4 if len(data) > _LARGE_BLOB else zlib.Z_DEFAULT_COMPRESSION))
        return name

    def take_bytes_from(self, value: object, most_inline: int = _MOST_INLINE) -> Any:
        """Return a value as plain JSON data, with all its bytes stored and named."""

        def convert(part: Any) -> Any:
            if isinstance(part, bytes):
                return {_HASH_KEY: self.add(part)} if len(part) > most_inline else {_HEX_KEY: part.hex()}
            if isinstance(part, dict):
                plain = {key: convert(each) for key, each in part.items()}
                is_ambiguous = len(plain) == 1 and next(iter(plain)) in (_HASH_KEY, _HEX_KEY, _PLAIN_KEY)
                return {_PLAIN_KEY: plain} if is_ambiguous else plain
            return [convert(each) for each in part] if isinstance(part, list | tuple) else part

        return convert(msgspec.to_builtins(value, builtin_types=[bytes], str_keys=True))


class BlobReader:
    """Reads the blobs of a store. `read` returns the packed bytes for a hash, and `name` names the store in errors."""

    def __init__(
        self,
        index: Mapping[str, BlobEntry],
        read: Callable[[str], bytes],
        name: str,
        held_elsewhere: Iterable[bytes] = (),
    ) -> None:
        self._index, self._read, self._name = index, read, name
        self._elsewhere = {hash_of(data): data for data in held_elsewhere}
        self._kept: dict[str, bytes] = {}  # the least recently used first

    def get(self, name: str) -> bytes:
        """Return a blob. Raise an InputError if it is missing or damaged."""
        if name in self._elsewhere:
            return self._elsewhere[name]
        if name in self._kept:
            self._kept[name] = self._kept.pop(name)
            return self._kept[name]
        chain = [name]  # the blob and its bases, back to one that is whole or at hand
        while chain[-1] not in self._kept and (base := self._find(chain[-1]).base):
            if len(chain) > MAX_CHAIN or self._find(base).size != self._find(name).size:
                raise InputError(f"{self._name}: the blob {name} has a base that does not fit it")
            chain.append(base)
        oldest = chain.pop()
        data = self._kept.get(oldest) or self._elsewhere.get(oldest) or self._unpack(oldest)
        for link in chain:
            data = _xor(data, self._unpack(link))
        if hash_of(data) != name:
            raise InputError(f"{self._name}: the blob {name} is damaged")
        while self._kept and sum(map(len, self._kept.values())) + len(data) > _KEPT_BYTES:
            del self._kept[next(iter(self._kept))]
        self._kept[name] = data
        return data

    def put_bytes_into(self, plain: Any, kind: type[Value], limit: int) -> Value:
        """Undo `BlobWriter.take_bytes_from`. Raise an InputError if the value would hold over `limit` bytes."""
        sizes: list[int] = []

        def measure(name: str) -> bytes:
            sizes.append(self._find(name).size)
            return b""

        try:
            _resolve(plain, measure)
            if sum(sizes) > limit:
                raise InputError(f"{self._name}: unpacks to over the limit of {limit >> 20} MiB")
            return msgspec.convert(_resolve(plain, self.get), kind, builtin_types=[bytes], str_keys=True)
        except (ValueError, RecursionError) as error:  # msgspec's errors are ValueErrors
            raise InputError(f"{self._name}: {error}") from None

    def outline(self, plain: Any, kind: type[Value]) -> Value:
        """Do as `put_bytes_into` does, but read no blob: its hash stands for its bytes, until `fill_in` is asked."""
        try:
            outlined = _resolve(plain, lambda name: _BLOB_MARK + name.encode(), before_inline=_INLINE_MARK)
            return msgspec.convert(outlined, kind, builtin_types=[bytes], str_keys=True)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self._name}: {error}") from None

    def fill_in(self, outlined: bytes) -> bytes:
        """Return what some bytes of an outline stand for."""
        mark, rest = outlined[:1], outlined[1:]
        return self.get(rest.decode()) if mark == _BLOB_MARK else rest

    def size_of(self, name: str) -> int:
        return self._find(name).size

    def _find(self, name: str) -> BlobEntry:
        if name in self._elsewhere:
            return BlobEntry(len(self._elsewhere[name]))
        if name not in self._index:
            raise InputError(f"{self._name}: the blob {name[:HASH_DIGITS]!r} is not in the index")
        return self._index[name]

    def _unpack(self, name: str) -> bytes:
        size = self._find(name).size
        try:
            data = zlib.decompressobj().decompress(self._read(name), size + 1)  # the stream may hold more than is said
        except zlib.error:
            data = None
        if data is None or len(data) != size:
            raise InputError(f"{self._name}: the blob {name} is damaged")
        return data


def _resolve(part: Any, get: Callable[[str], bytes], before_inline: bytes = b"") -> Any:
    """Return plain JSON data with bytes in place of each name of a blob."""
    if isinstance(part, list):
        return [_resolve(each, get, before_inline) for each in part]
    if not isinstance(part, dict):
        return part
    if len(part) == 1 and isinstance(part.get(_HASH_KEY), str):
        return get(part[_HASH_KEY])
    if len(part) == 1 and isinstance(part.get(_HEX_KEY), str):
        return before_inline + bytes.fromhex(part[_HEX_KEY])
    if len(part) == 1 and isinstance(part.get(_PLAIN_KEY), dict):
        part = part[_PLAIN_KEY]
    return {key: _resolve(each, get, before_inline) for key, each in part.items()}
