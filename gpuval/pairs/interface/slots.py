"""Lists the inputs or outputs of a stage scalar by scalar, however its compiler grouped them into variables."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuval.pairs.interface.changes import name_type
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.loose_uniforms import uses_in_code
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.constants import Constant
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.types import Type
from gpuval.spirv.reflect.interface import StageVariable
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.vertex_io import split_stage_variable

Position = tuple[int, int]  # a location, and a component counted in words
# These change what a variable receives, or where it goes. A change of one shows only on some triangles and targets.
_QUALIFIERS = (
    *(Decoration.Flat, Decoration.NoPerspective, Decoration.Centroid, Decoration.Sample),
    *(Decoration.PerVertexKHR, Decoration.Index),
)


class Slot(NamedTuple):
    """One scalar of an input or output."""

    name: str  # of its variable, or of the member of a block that holds it
    variable: int
    indices: tuple[int, ...]  # from its variable
    position: Position
    type: Type
    qualifiers: str  # such as "Flat"

    @property
    def scalar(self) -> str:
        """The name of its type, such as "float"."""
        return name_type(self.dtype)

    @property
    def dtype(self) -> str:
        letter = "f" if self.type.opcode == Op.TypeFloat else "i" if self.type.signed else "u"
        return f"<{letter}{self.type.width // 8}"


def list_slots(layout: Layout, variables: Iterable[StageVariable]) -> list[Slot]:
    """Return the scalars of these variables in order, without those of built-ins."""
    ctx, slots = layout.ctx, []
    for variable in variables:
        for part in split_stage_variable(layout, ctx.definition(variable.variable)):
            if part.builtin is None:
                qualifiers = " ".join(_name_qualifiers(ctx, variable, part.member))
                for each in part.scalars.values():
                    position = each.location, each.component
                    slots.append(Slot(part.name, variable.variable, each.indices, position, each.type, qualifiers))
    return slots


def _name_qualifiers(ctx: Context, variable: StageVariable, member: int | None) -> Iterator[str]:
    for kind in _QUALIFIERS:
        operands = ctx.decoration(variable.variable, kind)
        if operands is None and member is not None:
            operands = ctx.decoration(variable.type, kind, member)
        if operands not in (None, (0,)):  # an Index of 0 is the same as none
            yield "dual-source" if kind == Decoration.Index else enum_name(Decoration, kind)


def group_by_name(slots: Iterable[Slot]) -> list[list[Slot]]:
    """Return the scalars of each variable, or of each member where the variable is a block."""
    groups: dict[tuple[int, str], list[Slot]] = {}
    for slot in slots:
        groups.setdefault((slot.variable, slot.name), []).append(slot)
    return list(groups.values())


def is_touched(ctx: Context, variable: int, indices: tuple[int, ...]) -> bool:
    """Tell whether any code may access the part of a variable that these indices lead to."""
    if ctx.definition(variable).operand_ids():  # it has an initialiser
        return True
    chains = (user.args[1:] if user.opcode in CHAIN_OPS else () for user in uses_in_code(ctx, variable))
    return any(may_lead_to(map(ctx.constants.get, chain), indices) for chain in chains)


def may_lead_to(chain: Iterable[Constant | None], indices: tuple[int, ...]) -> bool:
    """Tell whether an access chain may cover the part at these indices. An index that is no constant is None."""
    return all(not constant or constant.bits == index for constant, index in zip(chain, indices, strict=False))
