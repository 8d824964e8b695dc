"""Constants as immutable, interned values: within one Context, equal constants are the same object."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from gpuval.base.errors import InputError
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import SCALAR_TYPES, Type, Types

if TYPE_CHECKING:
    from gpuval.spirv.edit.context import Context

Value: TypeAlias = "bool | int | float | Sequence[Value]"

KNOWN_OPS = frozenset(
    {Op.ConstantTrue, Op.ConstantFalse, Op.Constant, Op.ConstantNull}
    | {Op.ConstantComposite, Op.ConstantCompositeReplicateEXT}
)
MAX_COMPONENTS = 1 << 24  # of a null or replicated composite that is spelled out

_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


def is_ieee(type: Type) -> bool:
    """A second operand of OpTypeFloat names another encoding, such as bfloat16."""
    return type.opcode == Op.TypeFloat and len(type.args) == 1 and type.width in _FLOAT_FORMATS


def float_bits(value: float, width: int) -> int:
    """Rounded to nearest, and to infinity past the largest number."""
    try:
        return int.from_bytes(struct.pack(_FLOAT_FORMATS[width], value), "little")
    except OverflowError:
        return float_bits(math.copysign(math.inf, value), width)


def bits_float(bits: int, width: int) -> float:
    return float(struct.unpack(_FLOAT_FORMATS[width], bits.to_bytes(width // 8, "little"))[0])


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    """The immutable value of a scalar or composite SPIR-V constant."""

    type: Type
    bits: int  # of a scalar, zero-extended
    is_null: bool
    is_zero: bool  # in every component; -0.0 counts
    parts: tuple[Constant, ...] = field(repr=False)  # as declared: none for a null, one if replicated
    _owner: Constants = field(repr=False)

    @property
    def signed(self) -> int:
        """The bits, sign-extended from the type's width."""
        sign = 1 << max(self.type.width - 1, 1)
        return (self.bits ^ sign) - sign

    @property
    def value(self) -> Any:
        """A bool, int or float by the type, or a tuple of the components' values."""
        if self.type.opcode == Op.TypeBool:
            return bool(self.bits)
        if self.type.opcode == Op.TypeInt:
            return self.signed if self.type.signed else self.bits
        if is_ieee(self.type):
            return bits_float(self.bits, self.type.width)
        return tuple(component.value for component in self.components)

    @property
    def components(self) -> tuple[Constant, ...]:
        """Of a composite, also a null or replicated one. Empty for others, and where the length is not known."""
        if len(self.parts) > 1:
            return self.parts
        types = self._owner.component_types(self.type)
        return self.parts * len(types) or tuple(self._owner.intern(each, null=True) for each in types)


class Constants(Analysis):
    """The table of a module's constants, by id and by value.

    Specialisation constants are left out: their values are not known until a pipeline is made.
    """

    built_on = (Types,)

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self.by_id: dict[int, Constant] = {}
        self._interned: dict[tuple[int, int, bool, tuple[Constant, ...]], Constant] = {}
        self._ids: dict[Constant, dict[int, None]] = {}
        for inst in ctx.module.declarations:
            self.added(inst)

    def added(self, inst: Instruction) -> None:
        if inst.opcode in KNOWN_OPS and (constant := self._parse(inst)):
            self.by_id[inst.id] = constant
            self._ids.setdefault(constant, {})[inst.id] = None

    def removed(self, inst: Instruction) -> None:
        if constant := self.by_id.pop(inst.id, None):
            del self._ids[constant][inst.id]

    def state(self) -> object:
        first = {constant: min(ids) for constant, ids in self._ids.items() if ids}
        return {id: (c.type, c.bits, c.is_null, [first.get(p) for p in c.parts]) for id, c in self.by_id.items()}

    def _parse(self, inst: Instruction) -> Constant | None:
        if inst.opcode == Op.Constant:
            return self.from_words(inst.type, inst.args)
        if inst.args:
            return self.from_ids(inst.type, inst.args)
        return self.intern(inst.type, int(inst.opcode == Op.ConstantTrue), null=inst.opcode == Op.ConstantNull)

    def get(self, id: int) -> Constant | None:
        return self.by_id.get(id)

    def operands(self, inst: Instruction) -> list[Constant | None]:
        """One for each id operand."""
        return [self.by_id.get(id) for id in inst.operand_ids()]

    def intern(self, type_id: int, bits: int = 0, parts: tuple[Constant, ...] = (), null: bool = False) -> Constant:
        key = (type_id, bits, null, parts)
        if key not in self._interned:
            type = self._ctx.types[type_id]
            magnitude = bits & ~(1 << type.width - 1) if is_ieee(type) else bits
            zero = not magnitude and all(part.is_zero for part in parts)
            self._interned[key] = Constant(type, bits, null, zero, parts, self)
        return self._interned[key]

    def from_words(self, type_id: int, words: Sequence[int]) -> Constant:
        """A scalar from its literal words, low word first."""
        bits = sum(word << 32 * index for index, word in enumerate(words[:2]))
        return self.intern(type_id, bits & (1 << min(self._ctx.types[type_id].width or 1, 64)) - 1)

    def from_ids(self, type_id: int, ids: Sequence[int]) -> Constant | None:
        """A composite, or None if a component is not a known constant."""
        parts = tuple(self.by_id[id] for id in ids if id in self.by_id)
        return self.intern(type_id, parts=parts) if len(parts) == len(ids) else None

    def from_value(self, type_id: int, value: Value) -> Constant:
        """Sequences make composites, and a scalar fills one. Integers wrap to the type's width."""
        type = self._ctx.types[type_id]
        if type.opcode in SCALAR_TYPES and not isinstance(value, Sequence):
            if is_ieee(type):
                return self.intern(type_id, float_bits(value, type.width))
            if type.opcode != Op.TypeFloat:
                return self.intern(type_id, int(value) & (1 << type.width) - 1 if type.width else int(bool(value)))
        types = self.component_types(type)
        values = value if isinstance(value, Sequence) else [value] * len(types)
        if not types or len(values) != len(types):
            raise InputError(f"{value!r} does not fit type {type_id}, an {self._ctx.definition(type_id).name}")
        return self.intern(type_id, parts=tuple(map(self.from_value, types, values)))

    def component_types(self, type: Type) -> tuple[int, ...]:
        count = length.bits if (length := self.get(type.length)) else type.count
        if count > MAX_COMPONENTS:
            raise InputError(f"type {type.id} has {count:,} components, over the limit of {MAX_COMPONENTS:,}")
        return type.members or (type.element,) * count

    def declaration(self, constant: Constant) -> Instruction:
        """An undecorated instruction that declares it, made after its type and components if there is none."""
        for id in self._ids.get(constant, ()):
            if id not in self._ctx.decorations:
                return self._ctx.definition(id)
        opcode, args = self.spelling(constant)
        return self._ctx.definition(self._ctx.declare(opcode, constant.type.id, *args))

    def spelling(self, constant: Constant) -> tuple[int, list[int]]:
        """The opcode and operands that declare it. Its components are declared if need be."""
        type = constant.type
        if constant.is_null:
            return Op.ConstantNull, []
        if type.opcode == Op.TypeBool:
            return Op.ConstantTrue if constant.bits else Op.ConstantFalse, []
        if type.opcode in SCALAR_TYPES:
            bits = constant.signed if type.signed else constant.bits
            return Op.Constant, [bits >> shift & 0xFFFFFFFF for shift in range(0, type.width, 32)]
        return Op.ConstantComposite, [self.declaration(part).id for part in constant.components or constant.parts]

    def id_of(self, type_id: int, value: Value) -> int:
        return self.declaration(self.from_value(type_id, value)).id

    def null(self, type_id: int) -> int:
        return self.declaration(self.intern(type_id, null=True)).id
