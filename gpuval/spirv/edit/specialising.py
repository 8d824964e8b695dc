"""Turns specialisation constants into plain ones, and folds the expressions that are built on them."""

import operator
from collections.abc import Callable, Mapping, Sequence

from gpuval.base.errors import InputError
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.constants import Constant, bits_float, float_bits, is_ieee
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type

SPEC_SCALARS = (Op.SpecConstant, Op.SpecConstantTrue, Op.SpecConstantFalse)

_PLAIN_FORMS = {
    Op.SpecConstantComposite: Op.ConstantComposite,
    Op.SpecConstantCompositeReplicateEXT: Op.ConstantCompositeReplicateEXT,
}
_ON_BITS: dict[int, Callable[..., int]] = {
    **{Op.IAdd: operator.add, Op.ISub: operator.sub, Op.IMul: operator.mul, Op.UConvert: int},
    **{Op.UDiv: operator.floordiv, Op.UMod: operator.mod, Op.Not: operator.invert},
    **{Op.BitwiseAnd: operator.and_, Op.BitwiseOr: operator.or_, Op.BitwiseXor: operator.xor},
    **{Op.ShiftLeftLogical: operator.lshift, Op.ShiftRightLogical: operator.rshift},
    **{Op.LogicalAnd: operator.and_, Op.LogicalOr: operator.or_, Op.LogicalNot: operator.not_},
    **{
        Op.LogicalEqual: operator.eq,
        Op.LogicalNotEqual: operator.ne,
        Op.IEqual: operator.eq,
        Op.INotEqual: operator.ne,
    },
    **{Op.ULessThan: operator.lt, Op.ULessThanEqual: operator.le},
    **{Op.UGreaterThan: operator.gt, Op.UGreaterThanEqual: operator.ge},
    Op.Select: lambda condition, yes, no: yes if condition else no,
}
_ON_SIGNED: dict[int, Callable[..., int]] = {
    **{Op.SConvert: int, Op.SMod: operator.mod, Op.ShiftRightArithmetic: operator.rshift},
    **{Op.SLessThan: operator.lt, Op.SLessThanEqual: operator.le},
    **{Op.SGreaterThan: operator.gt, Op.SGreaterThanEqual: operator.ge},
    Op.SNegate: lambda a: -a,
    Op.SDiv: lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    Op.SRem: lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
}
_DIVISIONS = (Op.UDiv, Op.UMod, Op.SDiv, Op.SMod, Op.SRem)
_SHIFTS = (Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic)


def default_bits(ctx: Context, constant: Instruction) -> int:
    if constant.opcode == Op.SpecConstant:
        return ctx.constants.from_words(constant.type, constant.args).bits
    return int(constant.opcode == Op.SpecConstantTrue)


def bits_of(text: str, type: Type) -> int:
    """Of a number, or of true or false. One that starts with 0x gives the bits themselves."""
    width, signed = type.width or 1, type.signed
    try:
        if text.lower().startswith("0x"):
            number, signed = int(text, 16), False
        elif is_ieee(type):
            return float_bits(float(text), width)
        elif type.opcode == Op.TypeBool:
            number = ["false", "true", "0", "1"].index(text.lower()) % 2
        else:
            number = int(text)
    except ValueError:
        number = 1 << width
    if not -signed << width - 1 <= number < 1 << width - signed:
        integer = "a signed integer" if type.signed else "an unsigned integer"
        kind = {Op.TypeBool: "a bool", Op.TypeInt: integer}.get(type.opcode, "a float")
        raise InputError(f"{text} is not {kind} of {width} bits" if width > 1 else f"{text} is not {kind}")
    return number & (1 << width) - 1


def specialise(ctx: Context, bits: Mapping[Instruction, int]) -> None:
    """An expression whose value SPIR-V leaves undefined or to the device stays an OpSpecConstantOp."""
    if not bits:
        return
    decorations = (ctx.decorations.of(inst.id) for inst in bits)
    ctx.kill(*(each for own in decorations for each, at in own if each.args[at] == Decoration.SpecId))
    # Folding may declare constants, and each must come before its user, so the list is built anew.
    declarations = ctx.module.declarations.copy()
    ctx.module.declarations.clear()
    ctx.keep_only(())
    for inst in declarations:
        constants = ctx.constants
        if inst in bits:
            _become(ctx, inst, constants.intern(inst.type, bits[inst]))
        elif inst.opcode in _PLAIN_FORMS and all(map(constants.get, inst.args)):
            inst.opcode = _PLAIN_FORMS[inst.opcode]
        elif inst.opcode == Op.SpecConstantOp and (value := _folded(ctx, inst)):
            _become(ctx, inst, value)
        ctx.add_declaration(inst)
    ctx.keep_only(())


def _become(ctx: Context, inst: Instruction, value: Constant) -> None:
    inst.opcode, inst.args = ctx.constants.spelling(value)
    inst.id_positions = tuple(range(len(inst.args))) if inst.opcode == Op.ConstantComposite else ()


def _folded(ctx: Context, inst: Instruction) -> Constant | None:
    operands = [each for each in ctx.constants.operands(inst) if each]
    if len(operands) < len(inst.id_positions):
        return None
    opcode, literals, type = inst.args[0], inst.args[1 + len(operands) :], ctx.types[inst.type]
    if opcode == Op.CompositeExtract:
        found = operands[0]
        for at in literals:
            if at >= len(found.components):
                return None
            found = found.components[at]
        return found
    if opcode == Op.CompositeInsert:
        return _inserted(ctx, operands[0], operands[1], literals)
    if opcode == Op.Select and not operands[0].type.count:
        return operands[1 if operands[0].bits else 2]
    if not type.count:
        return _scalar(ctx, opcode, type, operands)
    if opcode == Op.VectorShuffle:
        every = operands[0].components + operands[1].components
        parts = [every[at] if at < len(every) else None for at in literals]
    else:
        columns = zip(*(each.components for each in operands), strict=False)
        parts = [_scalar(ctx, opcode, ctx.types[type.element], column) for column in columns]
    return ctx.constants.intern(type.id, parts=tuple(filter(None, parts))) if parts and all(parts) else None


def _inserted(ctx: Context, part: Constant, whole: Constant, path: Sequence[int]) -> Constant | None:
    if not path:
        return part
    parts = list(whole.components)
    if path[0] >= len(parts) or not (inner := _inserted(ctx, part, parts[path[0]], path[1:])):
        return None
    parts[path[0]] = inner
    return ctx.constants.intern(whole.type.id, parts=tuple(parts))


def _scalar(ctx: Context, opcode: int, type: Type, operands: Sequence[Constant]) -> Constant | None:
    if (opcode in _DIVISIONS and not operands[-1].bits) or (opcode in _SHIFTS and operands[-1].bits >= type.width):
        return None
    if opcode in _ON_BITS:
        number = _ON_BITS[opcode](*(each.bits for each in operands))
    elif opcode in _ON_SIGNED:
        number = _ON_SIGNED[opcode](*(each.signed for each in operands))
    elif opcode == Op.FConvert and is_ieee(type) and is_ieee(operands[0].type):
        number = float_bits(operands[0].value, type.width)
        if bits_float(number, type.width) != operands[0].value:  # how it rounds is up to the device
            return None
    else:
        return None
    return ctx.constants.intern(type.id, number & (1 << (type.width or 1)) - 1)
