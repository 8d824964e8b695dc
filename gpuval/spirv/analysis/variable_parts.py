"""Says which scalars of a variable a pointer stands for, so that a variable can be followed member by member.

A *part* is a scalar, or all of something that is not taken apart, such as a long array. Each part of each variable has
a bit of its own, so a set of parts is one integer.
"""

from typing import NamedTuple

from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Op

_MAX_ELEMENTS = 16  # of an array that is taken apart
_MAX_PARTS = 256  # of one type


class Parts(NamedTuple):
    """The neighbouring parts of one variable that a pointer may point to."""

    variable: int  # its id, or that of a function's parameter
    first: int  # the number of the first part's bit
    type: int
    is_exact: bool = True  # whether it points to all of them, and not just somewhere among them


class VariableParts:
    """A numbering of the parts of the variables that it is asked about."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._by_pointer: dict[int, Parts | None] = {}
        self._member_types: dict[int, tuple[int, ...]] = {}
        self._counts: dict[int, int] = {}
        self._bits_taken = 0

    def find(self, pointer: int) -> Parts | None:
        """Return the parts for a variable, a pointer parameter or an access chain into one, and else None."""
        if pointer not in self._by_pointer:
            self._by_pointer[pointer] = self._find_anew(pointer)
        return self._by_pointer[pointer]

    def bits_of(self, parts: Parts) -> int:
        return ((1 << self._count(parts.type)) - 1) << parts.first

    def _find_anew(self, pointer: int) -> Parts | None:
        definition = self._ctx.definition(pointer)
        if definition.opcode in CHAIN_OPS:
            base, *indices = definition.args
            parts = self.find(base)
            for index in indices:
                parts = self._narrow(parts, index) if parts and parts.is_exact else parts
            return parts
        if definition.opcode not in (Op.Variable, Op.FunctionParameter):
            return None
        pointer_type = self._ctx.types[definition.type]
        if pointer_type.opcode != Op.TypePointer:
            return None
        whole = Parts(pointer, self._bits_taken, pointer_type.element)
        self._bits_taken += self._count(whole.type)
        return whole

    def _narrow(self, parts: Parts, index: int) -> Parts:
        """Return the parts of the member that an index picks. If that is not known, it may be any."""
        members, constant = self._list_members(parts.type), self._ctx.constants.get(index)
        if not constant or constant.bits >= len(members):
            return parts._replace(is_exact=False)
        skipped = sum(map(self._count, members[: constant.bits]))
        return Parts(parts.variable, parts.first + skipped, members[constant.bits])

    def _count(self, type_id: int) -> int:
        if type_id not in self._counts:
            self._counts[type_id] = sum(map(self._count, self._list_members(type_id))) or 1
        return self._counts[type_id]

    def _list_members(self, type_id: int) -> tuple[int, ...]:
        """Return the type of each member, element or component, or nothing for a type that is not taken apart."""
        if type_id not in self._member_types:
            composite = self._ctx.types[type_id]
            members = composite.members or (composite.element,) * composite.count
            length = self._ctx.constants.get(composite.length) if composite.opcode == Op.TypeArray else None
            if length and length.bits <= _MAX_ELEMENTS:
                members = (composite.element,) * length.bits
            self._member_types[type_id] = members if sum(map(self._count, members)) <= _MAX_PARTS else ()
        return self._member_types[type_id]
