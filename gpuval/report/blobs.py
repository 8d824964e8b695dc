"""The bulky parts of a page: pictures, sources, diffs and bundles. The page unpacks each only when it is shown."""

import zlib
from base64 import b64encode
from hashlib import sha256

PAGE_BYTES = 48 << 20  # compressed, in one page


class Blobs:
    """Compressed data, each stored once and known by its place."""

    def __init__(self) -> None:
        self._packed: list[bytes] = []
        self._places: dict[bytes, int] = {}
        self._room = PAGE_BYTES

    @property
    def full(self) -> bool:
        return self._room <= 0

    @property
    def size(self) -> int:
        return PAGE_BYTES - self._room

    def add(self, data: bytes) -> int:
        place = self._places.setdefault(sha256(data).digest(), len(self._packed))
        if place == len(self._packed):
            self._packed.append(b64encode(zlib.compress(data, 3)))
            self._room -= len(self._packed[place])
        return place

    def markup(self) -> str:
        return "\n".join(f'<script type="text/plain">{blob.decode()}</script>' for blob in self._packed)
