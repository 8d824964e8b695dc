"""Where the scalars of a type lie in memory, and what the shader calls them."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Literal

from msgspec import Struct

from gpuval.base.errors import UnsupportedError
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Op

MAX_NESTING = 32
MAX_FIELDS = 4096

_SPEC_OPERATIONS: dict[int, Callable[..., int]] = {
    Op.IAdd: operator.add,
    Op.ISub: operator.sub,
    Op.IMul: operator.mul,
    Op.UDiv: operator.floordiv,
    Op.SDiv: operator.floordiv,
    Op.UMod: operator.mod,
    Op.SMod: operator.mod,
    Op.ShiftLeftLogical: lambda value, count: value << count % 64,
    Op.ShiftRightLogical: operator.rshift,
    Op.ShiftRightArithmetic: operator.rshift,
    Op.BitwiseAnd: operator.and_,
    Op.BitwiseOr: operator.or_,
    Op.IEqual: operator.eq,
    Op.INotEqual: operator.ne,
    Op.ULessThan: operator.lt,
    Op.SLessThan: operator.lt,
    Op.UGreaterThan: operator.gt,
    Op.SGreaterThan: operator.gt,
    Op.UConvert: int,
    Op.SConvert: int,
    Op.Select: lambda condition, yes, no: yes if condition else no,
}


class Field(Struct, frozen=True, omit_defaults=True):
    """One scalar, vector or matrix member across all the arrays around it: a strided view of the bytes.

    `path` has "[]" for each array, as in "particles[].vel". A vector adds one axis, and a matrix two (column, row).
    """

    path: str
    dtype: str  # as numpy spells it
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    members: tuple[int, ...] = ()  # the struct member taken at each level
    kind: Literal["number", "bool", "texel", "pointer"] = "number"
    pointer_type: int = 0
    grid: int = 0  # leading axes that are a pixel's place (z, y, x) and no array of the shader's

    @property
    def name(self) -> str:
        return self.path.replace("[]", "")

    @property
    def array_axes(self) -> int:
        return self.grid + self.path.count("[]")

    @property
    def itemsize(self) -> int:
        return int(self.dtype[2:])

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def end(self) -> int:
        reach = sum((count - 1) * stride for count, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + self.itemsize

    def element(self, index: Sequence[int]) -> str:
        """As in "particles[17].vel.y", or "color(3, 5).g" for the texel at x 3, y 5."""
        text = self.path
        for at in index[self.grid : self.array_axes]:
            text = text.replace("[]", f"[{at}]", 1)
        if self.grid:
            text += f"({', '.join(str(at) for at in reversed(index[: self.grid]))})"
        inner, letters = index[self.array_axes :], "rgba" if self.kind == "texel" else "xyzw"
        return text + "".join(f"[{at}]" for at in inner[:-1]) + "".join(f".{letters[at % 4]}" for at in inner[-1:])


def printable(name: str) -> str:
    """A name from a module, safe to use in a Field's path."""
    return name.replace("[]", "()")


class Layout:
    """The memory layout of a module's types. `spec` gives specialisation constants by SpecId, where not the default."""

    def __init__(self, ctx: Context, spec: Mapping[int, int] | None = None) -> None:
        self.ctx = ctx
        self.spec = spec or {}

    def integer(self, id: int, depth: int = 0) -> int:
        """The value of a constant once specialised."""
        ctx, definition = self.ctx, self.ctx.definition(id)
        spec_id = ctx.decoration(id, Decoration.SpecId)
        if spec_id and spec_id[0] in self.spec:
            return self.spec[spec_id[0]]
        if definition.opcode in (Op.Constant, Op.SpecConstant):
            return sum(word << 32 * at for at, word in enumerate(definition.args))
        if definition.opcode in (Op.ConstantTrue, Op.SpecConstantTrue):
            return 1
        if definition.opcode in (Op.ConstantFalse, Op.SpecConstantFalse, Op.ConstantNull):
            return 0
        if definition.opcode == Op.SpecConstantOp and depth < MAX_NESTING:
            opcode, *operands = definition.args
            if opcode == Op.CompositeExtract and ctx.definition(operands[0]).opcode == Op.SpecConstantComposite:
                return self.integer(ctx.definition(operands[0]).args[operands[1]], depth + 1)
            if opcode in _SPEC_OPERATIONS:
                values = [self.integer(operand, depth + 1) for operand in operands]
                if values[-1] or _SPEC_OPERATIONS[opcode] not in (operator.floordiv, operator.mod):
                    return int(_SPEC_OPERATIONS[opcode](*values)) & 0xFFFFFFFF
        raise UnsupportedError(f"cannot work out the size given by {ctx.describe(definition)}")

    def length(self, type_id: int, runtime_length: int = 1) -> int:
        """The number of elements of an array, vector or matrix."""
        type_ = self.ctx.types[type_id]
        if type_.opcode == Op.TypeRuntimeArray:
            return runtime_length
        return self.integer(type_.length) if type_.opcode == Op.TypeArray else type_.count

    def fields(self, type_id: int, name: str, runtime_length: int = 1) -> tuple[Field, ...]:
        """By the type's Offset and stride decorations; without them, packed with at least a word for each scalar."""
        fields: list[Field] = []
        for field in self._walk(type_id, Field(printable(name), ""), runtime_length, None):
            fields.append(field)
            if len(fields) > MAX_FIELDS:
                raise UnsupportedError(f"{name} has more than {MAX_FIELDS:,} members")
        return tuple(fields)

    def scalars(self, type_id: int, runtime_length: int = 1) -> int:
        return sum(field.size for field in self.fields(type_id, "", runtime_length))

    def _packed_size(self, type_id: int) -> int:
        return sum(field.size * max(4, field.itemsize) for field in self.fields(type_id, ""))

    def _walk(self, type_id: int, at: Field, runtime_length: int, member: tuple[int, int] | None) -> Iterator[Field]:
        ctx, type_ = self.ctx, self.ctx.types[type_id]
        if len(at.members) + len(at.shape) >= MAX_NESTING:
            raise UnsupportedError(f"{at.name} is nested more than {MAX_NESTING} deep")
        if type_.opcode == Op.TypeStruct:
            packed = 0
            for index, member_type in enumerate(type_.members):
                explicit = ctx.decoration(type_id, Decoration.Offset, index)
                label = printable(ctx.member_name(type_id, index)) or f"_{index}"
                path = f"{at.path}.{label}" if at.path else label
                offset = at.offset + (explicit[0] if explicit else packed)
                inner = Field(path, "", offset, at.shape, at.strides, (*at.members, index))
                for field in self._walk(member_type, inner, runtime_length, (type_id, index)):
                    packed = max(packed, _span(field, len(at.shape)) - at.offset)
                    yield field
        elif type_.opcode in (Op.TypeArray, Op.TypeRuntimeArray):
            stride = ctx.decoration(type_id, Decoration.ArrayStride) or (self._packed_size(type_.element),)
            shape = (*at.shape, self.length(type_id, runtime_length))
            inner = Field(f"{at.path}[]", "", at.offset, shape, (*at.strides, stride[0]), at.members)
            yield from self._walk(type_.element, inner, runtime_length, member)
        else:
            yield self._leaf(type_id, at, member)

    def _leaf(self, type_id: int, at: Field, member: tuple[int, int] | None) -> Field:
        ctx, type_ = self.ctx, self.ctx.types[type_id]
        if type_.opcode == Op.TypePointer:
            return Field(at.path, "<u8", at.offset, at.shape, at.strides, at.members, "pointer", type_id)
        scalar = ctx.types.scalar(type_id)
        # A float with an encoding operand is not IEEE 754.
        if scalar.opcode not in (Op.TypeInt, Op.TypeBool) and (scalar.opcode != Op.TypeFloat or len(scalar.args) > 1):
            raise UnsupportedError(f"{at.name} has a type that gpuval cannot fill ({ctx.definition(scalar.id).name})")
        size = scalar.width // 8 or 4
        letter = "f" if scalar.opcode == Op.TypeFloat else "i" if scalar.signed else "u"
        explicit = member is not None and ctx.decoration(member[0], Decoration.Offset, member[1]) is not None
        step = size if explicit else max(4, size)
        shape: tuple[int, ...] = ()
        strides: tuple[int, ...] = ()
        if type_.opcode == Op.TypeVector:
            shape, strides = (type_.count,), (step,)
        elif type_.opcode == Op.TypeMatrix:
            shape = type_.count, ctx.types[type_.element].count
            declared = member and ctx.decoration(member[0], Decoration.MatrixStride, member[1])
            strides = declared[0] if declared else step * shape[1], step
            if member and ctx.decoration(member[0], Decoration.RowMajor, member[1]) is not None:
                strides = strides[::-1]
        kind: Literal["bool", "number"] = "bool" if scalar.opcode == Op.TypeBool else "number"
        return Field(at.path, f"<{letter}{size}", at.offset, at.shape + shape, at.strides + strides, at.members, kind)


def _span(field: Field, outer_axes: int) -> int:
    """Where one instance of the field ends, leaving out the arrays around its struct."""
    axes = zip(field.shape[outer_axes:], field.strides[outer_axes:], strict=True)
    return field.offset + sum((count - 1) * stride for count, stride in axes) + max(4, field.itemsize)


def list_layout_features(fields: Sequence[Field], is_uniform_buffer: bool) -> list[str]:
    """Return the Vulkan features that a block with these fields needs for its layout."""
    if any(map(_needs_scalar_layout, fields)):
        return ["scalarBlockLayout"]
    is_packed = any(stride % 16 for field in fields for stride in field.strides[: field.array_axes])
    return ["uniformBufferStandardLayout"] if is_uniform_buffer and is_packed else []


def _needs_scalar_layout(field: Field) -> bool:
    """Tell whether a vector or a matrix is packed more tightly than Vulkan's standard layouts allow."""
    element_shape = field.shape[field.array_axes :]
    if not element_shape:
        return False
    if len(element_shape) > 1:
        has_unpadded_vec3 = max(field.strides[-2:]) == 3 * field.itemsize
        return len(element_shape) == 2 and has_unpadded_vec3
    (components,) = element_shape
    size, start = components * field.itemsize, field.offset % 16
    straddles_16_bytes = start + size > 16 if size <= 16 else start != 0
    alignment = field.itemsize * (2 if components == 2 else 4)
    return straddles_16_bytes or any(stride % alignment for stride in field.strides[:-1])
