"""Makes the code of a rewrite read and write each member of a buffer where the original keeps it."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from gpuval.pairs.interface.members import BufferMember, is_turned
from gpuval.pairs.remap.conversions import convert_value, make_constants, make_undefined
from gpuval.pairs.remap.member_matching import MemberMatch
from gpuval.pairs.remap.workbench import NoBridgeError, Workbench
from gpuval.spirv.analysis.pointers import origin_of
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.importing import TypeImporter
from gpuval.spirv.edit.loose_uniforms import uses_in_code
from gpuval.spirv.edit.stage_variables import (
    emitting_before,
    list_beside,
)
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type
from gpuval.spirv.memory import accesses_of
from gpuval.spirv.reflect.interface import Resource

MAX_COPIED_SCALARS = 4096  # of a struct or an array that is loaded or stored whole
_COPIED = (
    *(Decoration.Offset, Decoration.ArrayStride, Decoration.MatrixStride, Decoration.RowMajor, Decoration.ColMajor),
    *(Decoration.DescriptorSet, Decoration.Binding, Decoration.Coherent, Decoration.Volatile, Decoration.Aliased),
)
_STORAGE = {
    "uniform_buffer": StorageClass.Uniform,
    "storage_buffer": StorageClass.StorageBuffer,
    "push_constant": StorageClass.PushConstant,
}
_ARRAYS = (Op.TypeArray, Op.TypeRuntimeArray)


class _Path(NamedTuple):
    """Where a pointer of the rewrite leads, in terms that do not depend on the layout."""

    type: Type
    members: tuple[int, ...] = ()  # of the structs on the way
    elements: tuple[Value | int, ...] = ()  # of the arrays on the way
    inner: tuple[Value, ...] = ()  # into a matrix or a vector, which `type` still is

    def step(self, emit: Emitter, index: Value | int) -> "_Path":
        if self.type.members:
            number = index if isinstance(index, int) else _get_number(index)
            return _Path(emit.element_of(self.type, number), (*self.members, number), self.elements)
        if self.type.opcode in _ARRAYS:
            return _Path(emit.element_of(self.type), self.members, (*self.elements, index))
        return self._replace(inner=(*self.inner, emit.as_value(index, emit.uint)))


def _get_number(index: Value) -> int:
    assert index.constant  # as SPIR-V demands of a struct's index
    return index.constant.bits


def is_regrouped(old: BufferMember, new: BufferMember) -> bool:
    """Tell whether one module has a short array where the other has a vector, as `uvec2[3]` for a `dvec3`."""
    vector, array = sorted((old, new), key=lambda member: member.field.array_axes)
    if array.field.array_axes != vector.field.array_axes + 1 or not array.field.path.endswith("[]"):
        return False
    is_runtime = array.is_open_ended and not vector.field.array_axes
    return not (is_runtime or array.order) and vector.element_shape == (array.field.shape[vector.field.array_axes],)


class BufferBridge:
    """Redirects the rewrite's accesses to copies of the original's buffers, which it declares as they are needed."""

    def __init__(self, bench: Workbench) -> None:
        self._bench, self._ctx = bench, bench.new
        self._importer = TypeImporter(bench.old_layout, bench.new, _COPIED)
        self._copies: dict[Resource, int] = {}
        self._matches: dict[
            tuple[int, ...], MemberMatch
        ] = {}  # of the buffer in hand, by the members that lead to each

    def redirect(self, resource: Resource, matches: Sequence[MemberMatch]) -> None:
        """Replace every use of one of the rewrite's buffers, and remove it."""
        bench, ctx = self._bench, self._ctx
        bench.take_capabilities()
        self._matches = {match.new.field.members: match for match in matches}
        for match in matches:
            if match.old and match.new.is_used:
                self._declare_copy(match.old, resource.variable)
        pointers = [ctx.definition(resource.variable)]
        users: list[Instruction] = []
        for pointer in pointers:
            for user in uses_in_code(ctx, pointer.id):
                (pointers if user.opcode in (*CHAIN_OPS, Op.CopyObject) else users).append(user)
        for user in users:
            self._redirect_use(user, resource)
        ctx.kill(*pointers, *(user for user in users if user.opcode == Op.Nop))
        bench.is_edited = True

    def _declare_copy(self, member: BufferMember, beside: int) -> None:
        bench, ctx, old = self._bench, self._ctx, member.resource
        if old not in self._copies:
            if any(field.kind == "pointer" for field in bench.old_layout.fields(old.type, "")):
                raise NoBridgeError(f"{old.name} holds device addresses")
            if old.kind == "storage_buffer" and ctx.module.version < (1, 3):
                ctx.add_extension("SPV_KHR_storage_buffer_storage_class")
            whole = self._importer.copy_type(bench.old.type_of(old.variable).element)
            block = self._importer.copy_type(old.type)
            if ctx.decoration(block, Decoration.Block) is None:
                ctx.decorate(block, Decoration.Block)
            self._copies[old] = bench.declare_variable(_STORAGE[old.kind], whole, old.name, beside)
            self._importer.copy_decorations(old.variable, self._copies[old])
        list_beside(ctx, self._copies[old], beside)

    def _redirect_use(self, user: Instruction, resource: Resource) -> None:
        ctx = self._ctx
        is_atomic = any(access.atomic for access in accesses_of(ctx, user))
        root, indices = origin_of(ctx, user.args[0])
        if not (is_atomic or user.opcode in (Op.Load, Op.Store, Op.ArrayLength)) or root.id != resource.variable:
            raise NoBridgeError(f"it uses {ctx.mnemonic(user)} on {resource.name}")
        with emitting_before(ctx, user) as emit:
            path = _Path(emit.element_of(emit.value(root.id).type))
            for index in indices:
                path = path.step(emit, emit.value(index))
            if user.opcode == Op.ArrayLength:
                opcode, operands = user.opcode, self._point_to_array(emit, path, user.args[1])
            elif pointer := self._point_to_same_type(emit, path):
                opcode, operands = user.opcode, [pointer.id, *user.args[1:]]
            elif user.opcode == Op.Load:
                opcode, operands = Op.CopyObject, [self._load(emit, path).id]
            elif user.opcode == Op.Store:
                self._store(emit, path, emit.value(user.args[1]))
                opcode, operands = Op.Nop, []
            else:
                raise NoBridgeError(f"it has an atomic on a member of {resource.name} whose type changed")
        if operands and ctx.decoration(user.args[0], Decoration.NonUniform) is not None:
            ctx.decorate(operands[0], Decoration.NonUniform)
        ctx.update(user, opcode, *operands)

    def _find_old(self, path: _Path) -> BufferMember | None:
        match = self._matches.get(path.members)
        return match.old if match and match.old and match.old.resource in self._copies else None

    def _point_to(self, emit: Emitter, old: BufferMember, path: _Path, inner: Sequence[Value] = ()) -> Value:
        """Emit the pointer to the original's member, in the elements that the rewrite's path picks."""
        variable = emit.value(self._copies[old.resource])
        return emit.access(variable, *self._list_indices(emit, variable, old.field.members, path), *inner)

    def _list_indices(self, emit: Emitter, variable: Value, members: Sequence[int], path: _Path) -> list[Value | int]:
        indices: list[Value | int] = []
        part, members_left, elements = emit.element_of(variable.type), list(members), list(path.elements)
        while (members_left and part.members) or (elements and part.opcode in _ARRAYS):
            indices.append(members_left.pop(0) if part.members else elements.pop(0))
            part = emit.element_of(part, members[-len(members_left) - 1] if part.members else 0)
        return indices

    def _point_to_array(self, emit: Emitter, path: _Path, member: int) -> list[int]:
        """Return the operands of an OpArrayLength for the original's runtime array."""
        inside = (match.old for key, match in self._matches.items() if key[0] == member and match.old)
        old = next((each for each in inside if each.is_open_ended), None)
        if not old:
            raise NoBridgeError("it takes the length of an array that the original lacks")
        self._declare_copy(old, self._matches[next(iter(self._matches))].new.resource.variable)
        variable = emit.value(self._copies[old.resource])
        return [emit.access(variable, *path.elements).id, old.field.members[0]]

    def _point_to_same_type(self, emit: Emitter, path: _Path) -> Value | None:
        """Emit the pointer to the original's member, if that needs no conversion."""
        old = None if path.type.members or path.type.opcode in _ARRAYS else self._find_old(path)
        if not old:
            return None
        new = self._matches[path.members].new
        is_alike = (old.field.dtype, old.element_shape) == (new.field.dtype, new.element_shape)
        if not is_alike or is_turned(old, new) or is_regrouped(old, new):
            return None
        return self._point_to(emit, old, path, path.inner)

    def _list_parts(self, emit: Emitter, path: _Path) -> Iterator[_Path]:
        """Yield each member of a struct, or each element of an array."""
        layout = self._bench.new_layout
        if layout.scalars(path.type.id) > MAX_COPIED_SCALARS:
            raise NoBridgeError(f"it copies over {MAX_COPIED_SCALARS:,} numbers of a buffer at once")
        return (path.step(emit, index) for index in range(len(path.type.members) or layout.length(path.type.id)))

    def _load(self, emit: Emitter, path: _Path) -> Value:
        if path.type.members or path.type.opcode in _ARRAYS:
            parts = [self._load(emit, part).id for part in self._list_parts(emit, path)]
            return emit.append(Op.CompositeConstruct, path.type, *parts)
        match = self._matches[path.members]
        old = self._find_old(path)
        if old and is_regrouped(old, match.new):
            value = self._load_regrouped(emit, old, path)
        elif old:
            value = convert_value(
                emit, emit.load(self._point_to(emit, old, path)), path.type, is_turned(old, match.new)
            )
        elif match.numbers:
            value = self._make_constant(emit, match, path.type)
        else:
            value = make_undefined(emit, path.type)
        if all(index.constant for index in path.inner):
            for index in path.inner:
                value = emit.extract(value, _get_number(index))
            return value
        return emit.load(emit.access(emit.local(path.type, value), *path.inner))

    def _load_regrouped(self, emit: Emitter, old: BufferMember, path: _Path) -> Value:
        """Load an element of an array from a component of the original's vector, or a vector from its array."""
        if old.field.array_axes < self._matches[path.members].new.field.array_axes:
            *outer, component = path.elements
            vector = self._point_to(emit, old, path._replace(elements=tuple(outer)))
            return convert_value(emit, emit.load(emit.access(vector, component)), path.type)
        elements = (path._replace(elements=(*path.elements, index)) for index in range(path.type.count))
        values = [emit.load(self._point_to(emit, old, element)) for element in elements]
        return emit.join([convert_value(emit, value, emit.scalar_of(path.type)) for value in values])

    def _make_constant(self, emit: Emitter, match: MemberMatch, type_: Type) -> Value:
        """Return the user's numbers for a new member. They hold for every element of the arrays around it."""
        types = [emit.scalar_of(type_)] * prod(match.new.element_shape)
        scalars = make_constants(emit, match.new.field.name, match.numbers, types)
        if type_.opcode != Op.TypeMatrix:
            return emit.construct(type_, scalars)
        _, rows = match.new.element_shape
        return emit.construct(type_, [emit.join(scalars[at : at + rows]) for at in range(0, len(scalars), rows)])

    def _store(self, emit: Emitter, path: _Path, value: Value) -> None:
        if path.type.members or path.type.opcode in _ARRAYS:
            for index, part in enumerate(self._list_parts(emit, path)):
                self._store(emit, part, emit.extract(value, index))
            return
        old, new = self._find_old(path), self._matches[path.members].new
        if not old:
            return  # only padding is left unmatched, and that only in a struct that is stored whole
        if old.resource.kind != "storage_buffer":
            raise NoBridgeError(f"it writes {new.path}, and the original's {old.resource.name} is read only")
        if is_regrouped(old, new) or (path.inner and (old.element_shape != new.element_shape or is_turned(old, new))):
            raise NoBridgeError(f"it writes a part of {new.path}, whose shape changed")
        pointer = self._point_to(emit, old, path, path.inner)
        emit.store(pointer, convert_value(emit, value, emit.element_of(pointer.type), is_turned(old, new)))
