"""A vertex shader's inputs and outputs scalar by scalar, however its compiler grouped them into variables."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from gpuval.base.errors import UnsupportedError
from gpuval.spirv.analysis.control import reachable_blocks
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Decoration, Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type
from gpuval.spirv.reflect.interface import EntryPoint, listed_variables, used_members
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.places import Place

MAX_STAGE_SCALARS = 1024  # of one variable; devices take about 128 in all


class StageScalar(NamedTuple):
    """One number of an input or output."""

    location: int
    component: int  # in words
    indices: tuple[int, ...]  # from its variable
    type: Type
    is_tail: bool = False  # the third or fourth of a vector of 64-bit numbers, which spills into another location

    @property
    def words(self) -> int:
        return 1 + (self.type.width == 64)


class VertexOutput(Struct, frozen=True):
    """A variable that a vertex shader writes, or one member of a block."""

    name: str
    variable: int
    member: int | None
    type: int
    builtin: int | None
    scalars: dict[Place, StageScalar]  # in the order of Layout's packing


def scalars_at(layout: Layout, type_id: int, location: int, component: int = 0) -> list[StageScalar]:
    """In the order of Layout's packing. Each vector starts a location of its own."""
    if layout.scalars(type_id) > MAX_STAGE_SCALARS:
        raise UnsupportedError(f"an input or output at location {location} has over {MAX_STAGE_SCALARS:,} scalars")
    found: list[StageScalar] = []
    for indices, type_ in _vectors(layout, layout.ctx.types[type_id], ()):
        scalar, word = layout.ctx.types.scalar(type_.id), component
        for at in range(type_.count or 1):
            path = (*indices, at) if type_.count else indices
            found.append(StageScalar(location + word // 4, word % 4, path, scalar, word >= 4))
            word += found[-1].words
        location = found[-1].location + 1
    return found


def _vectors(layout: Layout, type_: Type, indices: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Type]]:
    if type_.opcode not in (Op.TypeStruct, Op.TypeArray, Op.TypeMatrix):
        yield indices, type_
        return
    for at, part in enumerate(type_.members or [type_.element] * layout.length(type_.id)):
        yield from _vectors(layout, layout.ctx.types[part], (*indices, at))


def vertex_outputs(layout: Layout, entry: EntryPoint) -> list[VertexOutput]:
    """Those that code which can run writes. The built-in ones come first."""
    ctx = layout.ctx
    code = [i for block in reachable_blocks(ctx, entry.function) for i in block.body if not is_debug(ctx, i)]
    used = {id for i in code for id in i.operand_ids()}
    listed = listed_variables(ctx, entry)
    found = []
    for variable in ctx.module.declarations:
        if variable.opcode != Op.Variable or variable.args[0] != StorageClass.Output:
            continue
        if variable.id in used or (variable.args[1:] and variable.id in listed):
            parts = list(split_stage_variable(layout, variable))
            written = [None] if parts and parts[0].member is None else used_members(ctx, variable, code)
            found += [each for each in parts if each.member in written]
    return sorted(found, key=lambda output: list(output.scalars)[:1])


def split_stage_variable(layout: Layout, variable: Instruction) -> Iterator[VertexOutput]:
    """Yield each member of a block, or else the whole variable. It serves an input or output of any stage."""
    ctx, type_ = layout.ctx, layout.ctx.types[layout.ctx.types[variable.type].element]
    own, location = ctx.name(variable.id), _number(ctx, variable.id, None, Decoration.Location) or 0
    members: list[tuple[int | None, int]] = list(enumerate(type_.members)) or [(None, type_.id)]
    for member, type_id in members:
        holder = variable.id if member is None else type_.id
        builtin, given = (_number(ctx, holder, member, kind) for kind in (Decoration.BuiltIn, Decoration.Location))
        location = location if given is None else given
        scalars = scalars_at(layout, type_id, location, _number(ctx, holder, member, Decoration.Component) or 0)
        scalars = [each if member is None else each._replace(indices=(member, *each.indices)) for each in scalars]
        if builtin is None:
            parts = [own] if member is None else [own, ctx.member_name(holder, member) or (own and f"_{member}")]
            name = ".".join(filter(None, parts)) or f"location{location}"
            places = [("output", each.location, each.component) for each in scalars]
        else:
            name, places = f"gl_{enum_name(BuiltIn, builtin)}", [("builtin", builtin, n) for n in range(len(scalars))]
        yield VertexOutput(name, variable.id, member, type_id, builtin, dict(zip(places, scalars, strict=True)))
        location = scalars[-1].location + 1 if scalars else location


def _number(ctx: Context, id: int, member: int | None, decoration: int) -> int | None:
    return next(iter(ctx.decoration(id, decoration, member) or ()), None)
