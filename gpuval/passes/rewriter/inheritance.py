"""Which decorations a new instruction takes over from the one that it stands in for."""

from collections.abc import Iterator

from gpuval.passes.rewriter.values import Value
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_ARITHMETIC = ("Arithmetic", "Extension")


def inherited(ctx: Context, old: Value, new: Value) -> Iterator[Instruction]:
    """The annotations to add for `new`."""
    for annotation, at in ctx.decorations.of(old.id) if old.id and new.instruction.type else ():
        if _applies(annotation.args[at], old, new):
            yield Instruction(annotation.opcode, 0, 0, [new.id, *annotation.args[at:]])


def _applies(kind: int, old: Value, new: Value) -> bool:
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
    """Only numbers of the old one's kind do. A float's bits in an integer, for one, need all 32."""
    if new.opcode == Op.Bitcast:
        return old.opcode == Op.Bitcast
    kinds = [_number_kind(each) for each in (old, new)]
    return kinds[0] == kinds[1] and (kinds[0] is not None or new.opcode == old.opcode)


def _number_kind(value: Value) -> tuple[int, int] | None:
    """Of its result, or of a compare's operands."""
    compares = value.scalar.opcode == Op.TypeBool and value.operands
    scalar = value.operands[0].scalar if compares else value.scalar
    return (scalar.opcode, scalar.width) if scalar.width else None
