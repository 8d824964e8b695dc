"""Which decorations a new instruction takes over from the one that it stands in for."""

from collections.abc import Iterator

from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_ARITHMETIC = ("Arithmetic", "Extension")


def inherit_decorations(ctx: Context, old: Value, new: Value) -> Iterator[Instruction]:
    """Yield the annotations that give `new` those decorations of `old` which make sense on it."""
    if not (old.id and new.instruction.type):
        return
    for annotation, kind_position in ctx.decorations.of(old.id):
        kind, *operands = annotation.args[kind_position:]
        if _applies(kind, old, new):
            yield Instruction(annotation.opcode, 0, 0, [new.id, kind, *operands])


def _applies(kind: int, old: Value, new: Value) -> bool:
    """Tell whether a decoration of this kind on `old` belongs on `new` too."""
    group = OP_CLASSES[new.opcode]
    if kind == Decoration.RelaxedPrecision:
        return _shares_precision(old, new)
    if kind == Decoration.NonUniform:
        return new.type.opcode != Op.TypeVoid
    if kind == Decoration.NoContraction and group in _ARITHMETIC:
        return True
    if kind == Decoration.FPFastMathMode and group in (*_ARITHMETIC, "Relational_and_Logical"):
        return new.opcode != Op.Select and any(each.scalar.opcode == Op.TypeFloat for each in new.operands)
    return new.opcode == old.opcode and kind not in (Decoration.Uniform, Decoration.UniformId)


def _shares_precision(old: Value, new: Value) -> bool:
    """Tell whether `new` works on the same kind of number as `old`. A float's bits in an integer need all 32."""
    if new.opcode == Op.Bitcast:
        return old.opcode == Op.Bitcast
    old_kind, new_kind = _number_kind(old), _number_kind(new)
    return old_kind == new_kind and (old_kind is not None or new.opcode == old.opcode)


def _number_kind(value: Value) -> tuple[int, int] | None:
    """Return the type's opcode and the width of a result, or of a compare's operands. Return None for no number."""
    compares = value.scalar.opcode == Op.TypeBool and value.operands
    scalar = value.operands[0].scalar if compares else value.scalar
    return (scalar.opcode, scalar.width) if scalar.width else None
