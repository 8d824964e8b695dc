"""Gathers OpenGL's loose uniforms into one uniform block, which Vulkan can bind."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.spirv.edit.builder import Builder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction, encode_string
from gpuval.spirv.reflect.layout import MAX_NESTING, Layout

MAX_LOOSE_BYTES = 1 << 20
_DATA_TYPES = (Op.TypeBool, Op.TypeInt, Op.TypeFloat, Op.TypeVector, Op.TypeMatrix)

Slots = dict[Hashable, tuple[int, int]]  # each uniform's offset and size


class _Std140(NamedTuple):
    """A type as it is laid out in a block."""

    id: int
    size: int
    alignment: int
    matrix_stride: int = 0


def leaf_kinds(ctx: Context, type_id: int) -> set[bool]:
    """Whether each thing in a type is data, as opposed to a sampler or an image."""
    kinds, pending, seen = set(), [type_id], {type_id}
    while pending:
        type_ = ctx.types[pending.pop()]
        inner = (type_.element,) if type_.opcode in (Op.TypeArray, Op.TypeRuntimeArray) else type_.members
        kinds |= set() if inner else {type_.opcode in _DATA_TYPES}
        pending += set(inner) - seen
        seen.update(inner)
    return kinds


def uses_in_code(ctx: Context, id: int) -> list[Instruction]:
    return [user for user in ctx.users(id) if ctx.block_of(user) and not is_debug(ctx, user)]


def name_id(ctx: Context, id: int, name: str, *member: int) -> None:
    ctx.module.names.append(ctx.make(Op.MemberName if member else Op.Name, 0, id, *member, *encode_string(name)))
    ctx.keep_only(())


def list_in_entry_points(ctx: Context, variable: int) -> None:
    for entry in ctx.entry_points() if ctx.module.version >= (1, 4) else ():
        ctx.update(entry, entry.opcode, *entry.args, variable)


def gather(ctx: Context, uniforms: Mapping[Hashable, int], slots: Slots) -> int:
    """Gives the block's variable. A uniform keeps the slot that its key has, and a new one is added to `slots`."""
    return _Block(ctx).of(uniforms, slots)


def _rounded(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class _Block:
    """Types in a block need a layout and cannot be Boolean, so each gets a twin, and each load is converted back."""

    def __init__(self, ctx: Context) -> None:
        self.ctx, self.layout = ctx, Layout(ctx)
        self.uint = ctx.types.get(Op.TypeInt, 32, 0)
        self._twins: dict[int, _Std140] = {}
        self._names: list[tuple[int, str, int]] = []

    def of(self, uniforms: Mapping[Hashable, int], slots: Slots) -> int:
        ctx, placed = self.ctx, []
        for key, variable in uniforms.items():
            twin = self._twin(ctx.type_of(variable).element)
            if key not in slots or slots[key][1] < twin.size:
                key = key if key not in slots else (key, twin.size)
                slots.setdefault(key, (_rounded(max(map(sum, slots.values()), default=0), 32), twin.size))
            placed.append((slots[key][0], twin, variable))
        if max(map(sum, slots.values())) > MAX_LOOSE_BYTES:
            raise UnsupportedError(f"its loose uniforms are over the limit of {MAX_LOOSE_BYTES >> 20} MiB")
        placed.sort()
        struct = self._struct([(at, twin, ctx.name(variable) or f"uniform{at}") for at, twin, variable in placed])
        ctx.decorate(struct, Decoration.Block)
        block = ctx.declare(Op.Variable, self._pointer(struct), StorageClass.Uniform)
        for member, (_, twin, variable) in enumerate(placed):
            index = ctx.constants.id_of(self.uint, member)
            for user in uses_in_code(ctx, variable):
                pointer = Builder.at(ctx, user).emit(Op.AccessChain, self._pointer(twin.id), block, index)
                self._redirect(user, pointer)
        ctx.kill(*map(ctx.definition, uniforms.values()))
        list_in_entry_points(ctx, block)
        for id, name, member in self._names:
            name_id(ctx, id, name, member)
        name_id(ctx, struct, "uniforms")
        return block

    def _pointer(self, type_id: int) -> int:
        return self.ctx.types.get(Op.TypePointer, StorageClass.Uniform, type_id)

    def _twin(self, type_id: int, depth: int = 0) -> _Std140:
        if depth > MAX_NESTING:
            raise UnsupportedError(f"a uniform is nested more than {MAX_NESTING} deep")
        if type_id not in self._twins:
            self._twins[type_id] = twin = self._laid_out(type_id, depth + 1)
            if twin.size > MAX_LOOSE_BYTES:
                raise UnsupportedError(f"a loose uniform is over the limit of {MAX_LOOSE_BYTES >> 20} MiB")
        return self._twins[type_id]

    def _laid_out(self, type_id: int, depth: int) -> _Std140:
        ctx, type_ = self.ctx, self.ctx.types[type_id]
        if type_.opcode == Op.TypeStruct:
            members, end = [], 0
            for index, member in enumerate(type_.members):
                twin = self._twin(member, depth)
                members.append((end := _rounded(end, twin.alignment), twin, ctx.member_name(type_id, index)))
                end += twin.size
            alignment = max(16, *(twin.alignment for _, twin, _ in members))
            return _Std140(self._struct(members), _rounded(end, alignment), alignment)
        if not type_.element:
            return _Std140(type_id, type_.width // 8, type_.width // 8) if type_.width else _Std140(self.uint, 4, 4)
        inner = self._twin(type_.element, depth)
        if type_.opcode == Op.TypeVector:
            vector = ctx.types.get(Op.TypeVector, inner.id, type_.count)
            return _Std140(vector, inner.size * type_.count, inner.size * _rounded(type_.count, 2))
        stride = _rounded(inner.size, alignment := max(16, inner.alignment))
        if type_.opcode == Op.TypeMatrix:
            return _Std140(type_id, stride * type_.count, alignment, stride)
        if type_.opcode != Op.TypeArray:
            raise UnsupportedError("gpuval cannot adapt a loose uniform of no fixed length")
        array = ctx.declare(Op.TypeArray, 0, inner.id, type_.length)
        ctx.decorate(array, Decoration.ArrayStride, stride)
        return _Std140(array, stride * self.layout.length(type_id), alignment, inner.matrix_stride)

    def _struct(self, members: list[tuple[int, _Std140, str]]) -> int:
        struct = self.ctx.declare(Op.TypeStruct, 0, *(twin.id for _, twin, _ in members))
        for index, (offset, twin, name) in enumerate(members):
            self.ctx.decorate(struct, Decoration.Offset, offset, member=index)
            if twin.matrix_stride:
                self.ctx.decorate(struct, Decoration.ColMajor, member=index)
                self.ctx.decorate(struct, Decoration.MatrixStride, twin.matrix_stride, member=index)
            self._names.append((struct, name, index))
        return struct

    def _redirect(self, first: Instruction, pointer: int) -> None:
        """Makes an instruction, and the access chains that follow from it, read from the block."""
        ctx, pending = self.ctx, [(first, pointer)]
        while pending:
            user, pointer = pending.pop()
            if user.opcode in (*CHAIN_OPS, Op.CopyObject):
                retyped = self._pointer(self._twin(ctx.types[user.type].element).id)
                ctx.replace_uses(user.type, retyped, where=lambda each: each is user)  # noqa: B023
                ctx.update(user, user.opcode, pointer, *user.args[1:])
                pending += ((each, user.id) for each in uses_in_code(ctx, user.id))
            elif user.opcode != Op.Load:
                raise UnsupportedError(f"gpuval cannot adapt {user.name} on a loose uniform")
            elif (twin := self._twin(user.type).id) == user.type:
                ctx.update(user, Op.Load, pointer)
            else:
                builder = Builder.at(ctx, user)
                ctx.update(
                    user, Op.CopyObject, self._converted(builder, builder.emit(Op.Load, twin, pointer), user.type)
                )

    def _converted(self, builder: Builder, value: int, type_id: int) -> int:
        type_, twin = self.ctx.types[type_id], self._twin(type_id).id
        if twin == type_id:
            return value
        if type_.opcode in (Op.TypeBool, Op.TypeVector):
            return builder.emit(Op.INotEqual, type_id, value, self.ctx.constants.null(twin))
        parts = [
            self._converted(builder, builder.emit(Op.CompositeExtract, self._twin(part).id, value, index), part)
            for index, part in enumerate(type_.members or [type_.element] * self.layout.length(type_id))
        ]
        return builder.emit(Op.CompositeConstruct, type_id, *parts)
