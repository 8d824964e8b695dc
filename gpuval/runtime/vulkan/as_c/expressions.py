"""Writes the arguments of a Vulkan call as C. It takes the same values as `marshal.py`, which makes bytes of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gpuval.runtime.vulkan.as_c.declarations import spell_type
from gpuval.runtime.vulkan.as_c.text import WIDTH, write_string, write_words
from gpuval.runtime.vulkan.binding import ffi
from gpuval.runtime.vulkan.marshal import Next, name_structure_type
from gpuval.runtime.vulkan.memory import WHOLE_SIZE

_INDENT = "    "
_MOST_DECIMAL = 1 << 24  # a larger number is a mask or a mark, and reads better in hexadecimal
# The executor adds these members' flags up as numbers. The enum gives the bits their names again.
_FLAG_ENUMS = {
    ("VkBufferCreateInfo", "usage"): "VkBufferUsageFlagBits",
    ("VkImageCreateInfo", "usage"): "VkImageUsageFlagBits",
}


class Verbatim(NamedTuple):
    """A value that is C already."""

    code: str


class Braces(NamedTuple):
    """An initialiser, which is laid out on one line if it fits."""

    before: str
    items: "Sequence[str | Braces]"


Expression = str | Braces


def write_bytes_in_place(data: bytes) -> str:
    """Return an expression for a pointer to a few bytes."""
    return f"(void *)(uint32_t[]){{{write_words(data)}}}"


class Expressions:
    """A writer of C expressions, by the binding's types."""

    def __init__(self, names: Mapping[int, str], write_bytes: Callable[[bytes], str] = write_bytes_in_place) -> None:
        """`names` has the variable for each placeholder, and `write_bytes` gives a pointer to some bytes."""
        self._names, self._write_bytes = names, write_bytes

    def write(self, ctype: Any, value: Any) -> Expression:
        """Return the expression for a value of this type."""
        if isinstance(value, Verbatim):
            return value.code
        if isinstance(value, int) and value in self._names:
            return self._names[value]
        if ctype.kind == "pointer":
            return self._write_pointer(ctype.item, value)
        if ctype.kind in ("struct", "union"):
            return Braces("", self._write_members(ctype, value))
        if ctype.kind == "array":
            return Braces("", [self.write(ctype.item, each) for each in value])
        if isinstance(value, str):
            return " | ".join(f"VK_{name}" for name in value.split("|"))
        if ctype.cname == "float":
            return _write_float(value)
        if ctype.kind == "enum" and value in ctype.elements:
            return str(ctype.elements[value])
        if value == WHOLE_SIZE:
            return "UINT64_MAX"
        return str(int(value)) if value < _MOST_DECIMAL else f"{value:#x}u"

    def _write_pointer(self, item: Any, value: Any) -> Expression:
        if isinstance(value, Next):
            return self._write_pointer(ffi.typeof(value.type_name), value.fields)
        if isinstance(value, str):
            return write_string(value)
        if not value and not isinstance(value, dict):
            return "NULL"
        if isinstance(value, bytes):
            return self._write_bytes(value)
        if isinstance(value, dict):
            return Braces(f"&({spell_type(item)})", self._write_members(item, value))
        return Braces(f"({spell_type(item)}[])", [self.write(item, each) for each in value])

    def _write_members(self, ctype: Any, values: Any) -> list[Expression]:
        types, name = {member: field.type for member, field in ctype.fields}, spell_type(ctype)
        given = dict(values) if isinstance(values, dict) else dict(zip(types, values, strict=True))
        if "sType" in types:
            given["sType"] = name_structure_type(name)
        members: list[Expression] = []
        for member in filter(given.__contains__, types):
            value = given[member]
            if isinstance(value, int) and value == 0 and types[member].kind != "enum":
                continue  # C fills it with zeros
            if (name, member) in _FLAG_ENUMS and isinstance(value, int):
                value = _name_flags(_FLAG_ENUMS[name, member], value)
            written = self.write(types[member], value)
            if isinstance(written, Braces):
                members.append(written._replace(before=f".{member} = {written.before}"))
            else:
                members.append(f".{member} = {written}")
        return members


def _write_float(value: float) -> str:
    spelt = repr(float(value))
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(spelt, f"{spelt}f")


def _name_flags(enum: str, flags: int) -> str:
    """Return the names of these bits, joined as `binding.constant` takes them. Of a bit's names, take the shortest."""
    names = sorted(ffi.typeof(enum).relements.items(), key=lambda pair: len(pair[0]), reverse=True)
    by_bit = {bit: name.removeprefix("VK_") for name, bit in names}
    return "|".join(by_bit[1 << place] for place in range(flags.bit_length()) if flags >> place & 1)


def lay_out_call(function: str, arguments: Sequence[Expression], margin: int) -> str:
    """Return a call, with each initialiser that does not fit on its line broken up. `margin` is what else is on it."""
    flat = f"{function}({', '.join(map(_flatten, arguments))})"
    if len(flat) + margin <= WIDTH:
        return flat
    initialisers = [each for each in arguments if isinstance(each, Braces)]
    longest = max(initialisers, key=lambda each: len(_flatten(each)), default=None)
    return f"{function}({', '.join(_break_up(each, 1) if each is longest else _flatten(each) for each in arguments)})"


def _flatten(expression: Expression) -> str:
    if isinstance(expression, str):
        return expression
    return f"{expression.before}{{{', '.join(map(_flatten, expression.items)) or '0'}}}"


def _break_up(expression: Expression, depth: int) -> str:
    """Return an initialiser with a line for each item. The lines are indented relative to the statement."""
    if isinstance(expression, str):
        return expression.replace(" | ", f"\n{_INDENT * depth}| ")
    lines = []
    for item in expression.items:
        flat = _flatten(item)
        fits = len(_INDENT) * (depth + 1) + len(flat) < WIDTH
        lines.append(f"{_INDENT * depth}{flat if fits else _break_up(item, depth + 1)},\n")
    return f"{expression.before}{{\n{''.join(lines)}{_INDENT * (depth - 1)}}}"
