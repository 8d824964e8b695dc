"""Defines a table that holds each distinct string of bytes once."""


class ByteTable:
    """Strings of bytes, numbered in the order in which they first came. It lets go of them all once it is too large."""

    def __init__(self, most_bytes: int) -> None:
        self._numbers: dict[bytes, int] = {}
        self._room = most_bytes

    @property
    def overflowed(self) -> bool:
        """Tell whether it was given too much, so that its numbers mean nothing."""
        return self._room < 0

    @property
    def contents(self) -> list[bytes]:
        return list(self._numbers)

    def add(self, data: bytes) -> int:
        """Return the number of these bytes."""
        data = bytes(data)  # a Job may hold a bytearray
        if not self.overflowed and data not in self._numbers:
            self._numbers[data] = len(self._numbers)
            self._room -= len(data)
        if self.overflowed:
            self._numbers.clear()
            return 0
        return self._numbers[data]
