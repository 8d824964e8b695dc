"""The values that the analysis computes with.

A value of any type is a flat tuple of ScalarNodes, one for each vector component, matrix element and struct member.
A ScalarNode says what it is computed from, and its Symbol says which number it is. A load or a copy makes a new node
with the same Symbol, so what a branch has shown about a number holds for every copy of it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gpuval.spirv.analysis.ranges.intervals import ANY, Interval
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.constants import is_ieee

_MAX_SCALARS = 256  # of one type; a larger one is not taken apart


class Symbol:
    """One number or boolean, with the range that it has wherever it can be used."""

    __slots__ = ("condition", "range")

    def __init__(self, values: Interval = ANY, condition: "Derivation | None" = None) -> None:
        self.range = values
        self.condition = condition  # of a boolean: how it comes about


Facts = dict[
    Symbol, Interval
]  # the narrower ranges that hold at one point of the code, thanks to the branches before it


class Derivation(Protocol):
    """The way in which a boolean comes from other values."""

    def imply(self, facts: Facts, truth: bool, depth: int, /) -> None:
        """Add to the facts what follows if the boolean has this value. `depth` limits the recursion."""


class Node:
    """A node of the graph of what needs what: a scalar, an effect, a branch, a call or a run of a block."""

    __slots__ = ("needs",)

    def __init__(self, needs: Sequence["Node"] = ()) -> None:
        self.needs = needs


class ScalarNode(Node):
    """One scalar of an instruction's result, or of a variable's contents."""

    __slots__ = ("symbol",)

    def __init__(self, symbol: Symbol, needs: Sequence[Node] = ()) -> None:
        self.symbol = symbol
        self.needs = needs


Value = tuple[ScalarNode, ...]
UNDEFINED = ScalarNode(Symbol())  # each use may see another number, so no fact is ever noted about it


def copy_of(value: Sequence[ScalarNode], *also_needs: Node) -> Value:
    """Return new ScalarNodes that are the same numbers as these."""
    return tuple([ScalarNode(scalar.symbol, (scalar, *also_needs)) for scalar in value])


def unknown_value(size: int, needs: Sequence[Node] = ()) -> Value:
    """Return a value about which nothing is known, but that each of its scalars needs all of these nodes."""
    return tuple([ScalarNode(Symbol(), needs) for _ in range(size)])


class FlatType(NamedTuple):
    """How a type is laid out as a flat tuple of scalars."""

    size: int = 1
    parts: tuple[tuple[int, "FlatType"], ...] = ()  # the offset and shape of each component, column, element or member
    scalar: int = 0  # OpTypeBool, OpTypeInt or OpTypeFloat, for a scalar and for a vector or matrix of them
    width: int = 0


OPAQUE = (
    FlatType()
)  # of a pointer, an image, or a composite that is not taken apart: one ScalarNode stands for all of it


class FlatTypes(dict[int, FlatType]):
    """The FlatType of each type of a module, by the type's id, worked out on first use."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def __missing__(self, type_id: int) -> FlatType:
        self[type_id] = shape = self._lay_out(type_id)
        return shape

    def _lay_out(self, type_id: int) -> FlatType:
        type_ = self._ctx.types[type_id]
        if type_.opcode in (Op.TypeBool, Op.TypeInt) or is_ieee(type_):
            return FlatType(scalar=type_.opcode, width=type_.width)
        length = self._ctx.constants.get(type_.length)
        count = length.bits if length else type_.count
        if count > _MAX_SCALARS or not (count or type_.members):
            return OPAQUE
        parts, size = [], 0
        for part in type_.members or [type_.element] * count:
            parts.append((size, self[part]))
            size += self[part].size
        if size > _MAX_SCALARS:
            return OPAQUE
        if type_.opcode in (Op.TypeVector, Op.TypeMatrix):
            element = self[type_.element]
            return FlatType(size, tuple(parts), element.scalar, element.width)
        return FlatType(size, tuple(parts))


class Part(NamedTuple):
    """The part of a composite that some indices pick."""

    shape: FlatType
    offsets: tuple[int, ...] = (0,)  # each place at which it may start
    is_followed: bool = True  # False if it may be out of bounds, or lies within an opaque composite

    def pick(self, low: int, high: int) -> "Part":
        """Return the part of this one that an index from `low` to `high` picks."""
        parts = self.shape.parts
        if not parts:
            return Part(self.shape, self.offsets, is_followed=False)
        is_in_bounds = low >= 0 and high < len(parts)
        picked = parts[low : high + 1] if is_in_bounds else parts
        offsets = tuple([start + offset for start in self.offsets for offset, _shape in picked])
        _offset, shape = picked[0]
        return Part(shape, offsets, self.is_followed and is_in_bounds)


class Pointer(ScalarNode):
    """A pointer into a variable that the analysis follows. It needs the indices of its access chains."""

    __slots__ = ("part", "path", "variable")

    def __init__(self, variable: int, part: Part, path: tuple[object, ...] = (), needs: Sequence[Node] = ()) -> None:
        super().__init__(Symbol(), needs)
        self.variable = variable
        self.part = part
        self.path = path  # the indices so far: a number for one that is known, and else its Symbol
