"""A cache whose limit is in bytes."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class RecentValues(Generic[Value]):
    """Keeps the values that were used last, as many as fit a number of bytes, and always the very last."""

    def __init__(self, limit: int, measure: Callable[[Value], int]) -> None:
        self._limit, self._measure = limit, measure
        self._values: dict[Hashable, Value] = {}  # the least recently used first
        self._bytes = 0

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key in self._values:
            value = self._values.pop(key)
        else:
            value = make()
            self._bytes += self._measure(value)
            while self._values and self._bytes > self._limit:
                self._bytes -= self._measure(self._values.pop(next(iter(self._values))))
        self._values[key] = value
        return value
