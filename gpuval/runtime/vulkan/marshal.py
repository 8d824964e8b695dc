"""Lays out a call's arguments for a port's arena, by the binding's C types.

A struct is a dict of the fields that are not zero, and gets its sType by itself. An array is a list. A pointer is
what it points to, or an address. A number may be the name of a constant.
"""

import re
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from gpuval.runtime.vulkan.binding import constant, ffi
from gpuval.runtime.vulkan.port import CallResult

Fields = dict[str, Any]
_Store = Callable[["Frame", int, Any], None]
_UNSIGNED = {1: "<B", 2: "<H", 4: "<I", 8: "<Q"}


class Out:
    """An output parameter of a Vulkan call: memory that the driver fills, to be read after the call."""

    answer: CallResult

    def __init__(self, initial: bytes) -> None:
        self.initial = initial

    @classmethod
    def of(cls, type_name: str, count: int = 1) -> "Out":
        """Return memory for `count` values of a C type. It is zeros, but for the sType of a struct that has one."""
        ctype = ffi.typeof(type_name)
        has_stype = ctype.kind == "struct" and ctype.fields[0][0] == "sType"
        head = struct.pack("<I", structure_type(type_name)) if has_stype else b""
        return cls(head.ljust(ffi.sizeof(ctype), b"\0") * count)

    def view(self, type_name: str) -> Any:
        """The answer as an array of that C type."""
        return ffi.from_buffer(f"{type_name}[]", self.answer.data)


class Next(NamedTuple):
    """A struct for a pNext field, with its type's name, which the field itself does not give."""

    type_name: str
    fields: Fields


class Chain(NamedTuple):
    """A pNext chain as raw bytes, each struct with its sType, for structs that the binding may be too old to know."""

    links: list[tuple[int, bytes]]


class Frame:
    """The memory that one Vulkan call's pointer arguments point into, laid out for the address `base`."""

    def __init__(self, base: int) -> None:
        self.base = base
        self.data = bytearray()
        self.outs: list[tuple[int, Out]] = []

    def argument(self, ctype: Any, value: Any) -> int:
        if isinstance(value, int):
            return value if value >= 0 else value + (1 << 64)  # a register holds a signed argument sign-extended
        return self.pointer(ctype.item, value) if ctype.kind == "pointer" else constant(value)

    def pointer(self, item: Any, value: Any) -> int:
        if isinstance(value, dict):
            value = [value]
        if isinstance(value, list):
            size, store = ffi.sizeof(item), _store(item)
            at = self._place(bytes(size * len(value)))
            for index, element in enumerate(value):
                store(self, at + index * size, element)
            return self.base + at
        if isinstance(value, Out):
            self.outs.append((self.base + self._place(value.initial), value))
            return self.outs[-1][0]
        if isinstance(value, Next):
            return self.pointer(ffi.typeof(value.type_name), value.fields)
        if isinstance(value, Chain):
            address = 0
            for stype, members in value.links:
                address = self.base + self._place(struct.pack("<QQ", stype, address) + members)
            return address
        return self.base + self._place(value.encode() + b"\0" if isinstance(value, str) else value)

    def _place(self, data: bytes) -> int:
        self.data += bytes(-len(self.data) % 8)
        self.data += data
        return len(self.data) - len(data)


def name_structure_type(type_name: str) -> str:
    """Return the name of the constant that is a struct's sType."""
    words = re.findall(r"[A-Z][a-z]+|[A-Z]+(?![a-z])|\d+", type_name.removeprefix("struct ").removeprefix("Vk"))
    return "STRUCTURE_TYPE_" + "_".join(words).upper()


@cache
def structure_type(type_name: str) -> int:
    return constant(name_structure_type(type_name))


@cache
def _store(ctype: Any) -> _Store:
    if ctype.kind in ("struct", "union"):
        return _store_struct(ctype)
    if ctype.kind == "array":
        return _store_array(ctype.item)
    pack = struct.Struct("<f" if ctype.cname == "float" else _UNSIGNED[ffi.sizeof(ctype)]).pack_into

    def store(frame: Frame, at: int, value: Any) -> None:
        pack(frame.data, at, value if isinstance(value, (int, float)) else frame.argument(ctype, value))

    return store


def _store_array(item: Any) -> _Store:
    size, store_item = ffi.sizeof(item), _store(item)

    def store(frame: Frame, at: int, values: Any) -> None:
        for index, value in enumerate(values):
            store_item(frame, at + index * size, value)

    return store


def _store_struct(ctype: Any) -> _Store:
    fields = {name: (field.offset, field.type) for name, field in ctype.fields}
    stype = struct.pack("<I", structure_type(ctype.cname)) if "sType" in fields else b""

    def store(frame: Frame, at: int, values: Any) -> None:
        frame.data[at : at + len(stype)] = stype
        # A tuple gives the fields in order, as for an extent.
        for name, value in values.items() if isinstance(values, dict) else zip(fields, values, strict=True):
            offset, field_type = fields[name]
            _store(field_type)(frame, at + offset, value)

    return store
