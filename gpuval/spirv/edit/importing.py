"""Declares the types of one module in another."""

from collections.abc import Collection

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.reflect.layout import Layout


class TypeImporter:
    """Copies types of data from a source module, with some kinds of their decorations.

    An array whose length is a specialisation constant gets the length that the source's Layout gives it.
    """

    def __init__(self, source: Layout, target: Context, decorations: Collection[int]) -> None:
        self._source, self._target, self._kinds = source, target, decorations
        self._copies: dict[int, int] = {}

    def copy_type(self, type_id: int) -> int:
        """Return the id in the target of a type of the source."""
        if type_id not in self._copies:
            self._copies[type_id] = self._declare(type_id)
        return self._copies[type_id]

    def copy_decorations(self, source_id: int, target_id: int, member: int | None = None) -> None:
        for kind in self._kinds:
            if (operands := self._source.ctx.decoration(source_id, kind, member)) is not None:
                self._target.decorate(target_id, kind, *operands, member=member)

    def _declare(self, type_id: int) -> int:
        source, target = self._source.ctx, self._target
        type_ = source.types[type_id]
        if type_.opcode == Op.TypeStruct:
            operands = list(map(self.copy_type, type_.members))
        elif type_.opcode == Op.TypeArray:
            element = self.copy_type(type_.element)
            operands = [
                element,
                target.constants.id_of(target.types.get(Op.TypeInt, 32, 0), self._source.length(type_id)),
            ]
        elif type_.element:
            operands = [self.copy_type(type_.element), *type_.args[1:]]
        else:
            operands = list(type_.args)
        is_decorated = any(source.decoration(type_id, kind) is not None for kind in self._kinds)
        if not (type_.opcode == Op.TypeStruct or is_decorated):
            return target.types.get(type_.opcode, *operands)
        copy = target.declare(type_.opcode, 0, *operands)
        for member in (None, *range(len(type_.members))):  # None is the type itself
            self.copy_decorations(type_id, copy, member)
        return copy
