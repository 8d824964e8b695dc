"""Types by id, and ids by type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gpuval.base.errors import InputError
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_NAMES
from gpuval.spirv.ir.module import Instruction

if TYPE_CHECKING:
    from gpuval.spirv.edit.context import Context

TYPE_OPS = frozenset(op for op, name in OP_NAMES.items() if name.startswith("OpType")) - {Op.TypeForwardPointer}

_WRAPPERS = (Op.TypeRuntimeArray, Op.TypeImage, Op.TypeSampledImage, Op.TypeCooperativeMatrixKHR)

SCALAR_TYPES = (Op.TypeBool, Op.TypeInt, Op.TypeFloat)
# Of values that can be made, copied and stored, as pointers and images cannot.
PLAIN_TYPES = (*SCALAR_TYPES, Op.TypeVector, Op.TypeMatrix, Op.TypeArray, Op.TypeStruct)


@dataclass(frozen=True, slots=True)
class Type:
    """A SPIR-V type, with the operands of its declaration decoded."""

    id: int
    opcode: int
    args: tuple[int, ...]
    width: int = 0
    signed: bool = False
    element: int = 0  # the component, column, array element, pointee, sampled type or image
    count: int = 0  # of a vector's components or a matrix's columns
    length: int = 0  # the id of an array's length
    members: tuple[int, ...] = ()
    storage: int | None = None


def _parse(inst: Instruction) -> Type:
    id, opcode, args = inst.id, inst.opcode, tuple(inst.args)
    if opcode in (Op.TypeInt, Op.TypeFloat):
        return Type(id, opcode, args, width=args[0], signed=opcode == Op.TypeInt and bool(args[1]))
    if opcode in (Op.TypeVector, Op.TypeMatrix):
        return Type(id, opcode, args, element=args[0], count=args[1])
    if opcode == Op.TypeArray:
        return Type(id, opcode, args, element=args[0], length=args[1])
    if opcode == Op.TypeStruct:
        return Type(id, opcode, args, members=args)
    if opcode in (Op.TypePointer, Op.TypeUntypedPointerKHR):
        return Type(id, opcode, args, storage=args[0], element=args[1] if args[1:] else 0)
    return Type(id, opcode, args, element=args[0] if opcode in _WRAPPERS else 0)


class Types(Analysis):
    """The table of a module's types, by id and by declaration."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self.by_id: dict[int, Type] = {}
        self._ids: dict[tuple[int, ...], dict[int, None]] = {}
        for inst in ctx.module.declarations:
            self.added(inst)

    def added(self, inst: Instruction) -> None:
        if inst.opcode in TYPE_OPS:
            self.by_id[inst.id] = _parse(inst)
            self._ids.setdefault((inst.opcode, *inst.args), {})[inst.id] = None

    def removed(self, inst: Instruction) -> None:
        if self.by_id.pop(inst.id, None):
            del self._ids[inst.opcode, *inst.args][inst.id]

    def __contains__(self, id: int) -> bool:
        return id in self.by_id

    def __getitem__(self, id: int) -> Type:
        try:
            return self.by_id[id]
        except KeyError:
            raise InputError(f"id {id} is not a type") from None

    def scalar(self, id: int) -> Type:
        """The type itself, or the scalar of a vector or matrix."""
        found = self[id]
        for wrapper in (Op.TypeMatrix, Op.TypeVector):
            if found.opcode == wrapper:
                found = self[found.element]
        return found

    def get(self, opcode: int, *args: int) -> int:
        """The id of an undecorated type with these operands, declared if need be."""
        # Only aggregates and pointers may be declared twice.
        unique = opcode not in (Op.TypeStruct, Op.TypeArray, Op.TypeRuntimeArray, Op.TypePointer)
        for id in self._ids.get((opcode, *args), ()):
            if unique or id not in self._ctx.decorations:
                return id
        return self._ctx.declare(opcode, 0, *args)


class ImageType(NamedTuple):
    """The operands of an OpTypeImage."""

    sampled_type: int
    dim: int
    arrayed: bool
    multisampled: bool
    format: int


def image_type_of(types: Types, type_id: int) -> ImageType | None:
    """Return the operands of an image type, or of the image in a sampled image type. Return None for any other."""
    type_ = types[type_id]
    if type_.opcode == Op.TypeSampledImage:
        type_ = types[type_.element]
    if type_.opcode != Op.TypeImage:
        return None
    sampled_type, dim, _depth, arrayed, multisampled, _sampled, format, *_access = type_.args
    return ImageType(sampled_type, dim, bool(arrayed), bool(multisampled), format)
