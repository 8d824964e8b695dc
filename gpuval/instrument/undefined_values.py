"""Stands a value of the host's choosing in for each undefined one. An output that follows it is undefined too."""

from collections.abc import Callable

from gpuval.instrument.emit import Emitter
from gpuval.instrument.flow import Flow
from gpuval.spirv.enums import Capability, Glsl, Op, StorageClass
from gpuval.spirv.ir import Function, Instruction
from gpuval.spirv.ir.types import Type

MAX_POISONED_ELEMENTS = 1024

# GLSL.std.450 leaves these undefined where a test on (operand, bound) holds.
_DOMAINS: dict[int, tuple[int, float, bool]] = {  # the test, the bound, and whether on the magnitude
    Glsl.Sqrt: (Op.FOrdLessThan, 0.0, False),
    Glsl.InverseSqrt: (Op.FOrdLessThanEqual, 0.0, False),
    Glsl.Log: (Op.FOrdLessThanEqual, 0.0, False),
    Glsl.Log2: (Op.FOrdLessThanEqual, 0.0, False),
    Glsl.Acosh: (Op.FOrdLessThan, 1.0, False),
    Glsl.Asin: (Op.FOrdGreaterThan, 1.0, True),
    Glsl.Acos: (Op.FOrdGreaterThan, 1.0, True),
    Glsl.Atanh: (Op.FOrdGreaterThanEqual, 1.0, True),
}
_CLAMPS = {Glsl.SClamp: Op.SGreaterThan, Glsl.UClamp: Op.UGreaterThan, Glsl.NClamp: Op.FOrdGreaterThan}
_SHIFTS = (Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic)
_BIT_FIELDS = (Op.BitFieldInsert, Op.BitFieldSExtract, Op.BitFieldUExtract)
_ARITHMETIC = {
    (Op.TypeFloat, 16): Capability.Float16,
    (Op.TypeInt, 16): Capability.Int16,
    (Op.TypeInt, 8): Capability.Int8,
}
_BOOKKEEPING = (Op.Name, Op.Decorate, Op.EntryPoint, Op.GroupDecorate)


class UndefinedValues:
    """With `active` 0, operations give what the device gives, and unset variables hold the two numbers."""

    def __init__(self, emit: Emitter, flow: Flow) -> None:
        self.emit, self.flow = emit, flow
        self.active, self.float_bits, self.integer = emit.counter(), emit.counter(), emit.counter()
        self.used = False

    def value(self, type_id: int) -> int:
        """0 for a type that cannot be poisoned."""
        emit, type_ = self.emit, self.emit.ctx.types[type_id]
        self.used = True
        if type_.width and not self._computable(type_):
            return 0
        if type_.opcode == Op.TypeFloat:
            value = emit(Op.Bitcast, emit.float, emit(Op.Load, emit.uint, self.float_bits))
            return value if type_id == emit.float else emit(Op.FConvert, type_id, value)
        if type_.opcode in (Op.TypeInt, Op.TypeBool):
            value = emit(Op.Load, emit.uint, self.integer)
            if type_.opcode == Op.TypeBool:
                return emit(Op.INotEqual, type_id, value, emit.word(0))
            return (
                value
                if type_id == emit.uint
                else emit(Op.Bitcast if type_.width == 32 else Op.SConvert, type_id, value)
            )
        if type_.opcode == Op.TypeStruct:
            parts = [self.value(member) for member in type_.members]
        elif type_.count or (type_.opcode == Op.TypeArray and emit.ctx.constants.get(type_.length)):
            length = type_.count or self.flow.layout.length(type_id)
            parts = [self.value(type_.element)] * length if length <= MAX_POISONED_ELEMENTS else [0]
        else:
            return 0
        return emit(Op.CompositeConstruct, type_id, *parts) if all(parts) else 0

    def fill(self, variable: Instruction) -> None:
        pointee = self.emit.ctx.types[variable.type].element
        if value := self.value(pointee):
            self.emit(Op.Store, 0, variable.id, value)

    def replace(self, value: int, type_id: int, undefined: int, by_component: bool = False) -> int:
        """`value`, or poison where `undefined`. Only for scalars and vectors."""
        emit = self.emit
        active = emit(Op.INotEqual, emit.bool, emit(Op.Load, emit.uint, self.active), emit.word(0))
        mask = emit.like(emit.bool, type_id)
        if by_component:
            chosen = emit(Op.LogicalAnd, mask, undefined, emit.splat(active, mask))
        else:
            chosen = emit.splat(emit(Op.LogicalAnd, emit.bool, undefined, active), mask)
        return emit(Op.Select, type_id, chosen, self.value(type_id), value)

    def can_replace(self, type_id: int) -> bool:
        types = self.emit.ctx.types
        return types[type_id].opcode != Op.TypeMatrix and self._computable(types.scalar(type_id))

    def _computable(self, scalar: Type) -> bool:
        """Small types may be declared for storage alone, and a float with an encoding is not IEEE 754."""
        if scalar.opcode != Op.TypeInt and (scalar.opcode != Op.TypeFloat or len(scalar.args) > 1):
            return False
        return scalar.width >= 32 or self.flow.ctx.has_capability(_ARITHMETIC[scalar.opcode, scalar.width])

    def operation(self, original: Instruction, args: list[int]) -> int:
        """The result of an operation with poison where its operands leave it undefined, or 0 if they never can."""
        if not original.type or not self.can_replace(original.type):
            return 0
        emit, mask = self.emit, self.emit.like(self.emit.bool, original.type)

        def test(opcode: int, at: int, bound: float) -> int:
            return emit(opcode, mask, args[at], emit.constant(self.flow.ctx.definition(original.args[at]).type, bound))

        if original.opcode in _BIT_FIELDS:
            offset, count = (emit.to_uint(args[at], self.flow.ctx.type_of(original.args[at]).id) for at in (-2, -1))
            width = emit.word(emit.ctx.types.scalar(original.type).width)
            most = emit.glsl(
                Glsl.UMax,
                emit.uint,
                emit.glsl(Glsl.UMax, emit.uint, offset, count),
                emit(Op.IAdd, emit.uint, offset, count),
            )
            return self.replace(original.id, original.type, emit(Op.UGreaterThan, emit.bool, most, width))
        extended = self.flow.ctx.extended(original) if original.opcode == Op.ExtInst else None
        if extended and extended[0] == "GLSL.std.450":
            tests = self._extended(extended[1], original.type, args, mask, test)
        else:
            tests = self._core(original, test)
        if not tests:
            return 0
        undefined = tests[0]
        for other in tests[1:]:
            undefined = emit(Op.LogicalOr, mask, undefined, other)
        return self.replace(original.id, original.type, undefined, by_component=True)

    def _core(self, original: Instruction, test: Callable[[int, int, float], int]) -> list[int]:
        opcode, ctx = original.opcode, self.flow.ctx
        width = ctx.types.scalar(original.type).width
        if opcode in (Op.ConvertFToU, Op.ConvertFToS):
            top = 2.0 ** (width - (opcode == Op.ConvertFToS))
            top = min(top, 65504.0) if ctx.types.scalar(ctx.type_of(original.args[0]).id).width == 16 else top
            low = (Op.FOrdLessThanEqual, 0, -1.0) if opcode == Op.ConvertFToU else (Op.FOrdLessThan, 0, -top)
            return [test(Op.FUnordGreaterThanEqual, 0, top), test(*low)]
        if opcode in (Op.SMod, Op.SRem):  # Vulkan leaves negative operands undefined
            return [test(Op.SLessThan, 0, 0), test(Op.SLessThanEqual, 1, 0)]
        if opcode in _SHIFTS:
            return [test(Op.UGreaterThanEqual, 1, width)]
        if opcode in (Op.UDiv, Op.SDiv, Op.UMod, Op.FMod, Op.FRem):
            return [test(Op.FOrdEqual if opcode in (Op.FMod, Op.FRem) else Op.IEqual, 1, 0)]
        return []

    def _extended(
        self, number: int, type_id: int, args: list[int], mask: int, test: Callable[[int, int, float], int]
    ) -> list[int]:
        emit = self.emit
        if number in _DOMAINS:
            opcode, bound, magnitude = _DOMAINS[number]
            operand = emit.glsl(Glsl.FAbs, type_id, args[2]) if magnitude else args[2]
            return [emit(opcode, mask, operand, emit.constant(type_id, bound))]
        if number in (Glsl.FMin, Glsl.FMax):  # either operand may come back
            return [emit(Op.IsNan, mask, operand) for operand in args[2:]]
        if number == Glsl.FClamp:
            return [emit(Op.IsNan, mask, args[2]), emit(Op.FUnordGreaterThan, mask, args[3], args[4])]
        if number in _CLAMPS:
            return [emit(_CLAMPS[number], mask, args[3], args[4])]
        if number == Glsl.SmoothStep:  # reversed edges are undefined too, but an idiom that every driver follows
            return [emit(Op.FUnordEqual, mask, args[2], args[3]), emit(Op.IsNan, mask, args[4])]
        if number == Glsl.Atan2:
            return [emit(Op.LogicalAnd, mask, test(Op.FOrdEqual, 2, 0), test(Op.FOrdEqual, 3, 0))]
        if number == Glsl.Pow:
            both = emit(Op.LogicalAnd, mask, test(Op.FOrdEqual, 2, 0), test(Op.FOrdLessThanEqual, 3, 0))
            return [test(Op.FOrdLessThan, 2, 0), both]
        return []


def may_be_unset(flow: Flow, variable: Instruction, function: Function) -> bool:
    """False where one store of the whole variable plainly comes before every use, and before the shader's end."""
    ctx = flow.ctx
    if len(variable.args) > 1:
        return False
    uses = [use for use in ctx.users(variable.id) if use.opcode not in _BOOKKEEPING]
    blocks = [(use, block) for use in uses if (block := ctx.block_of(use))]
    first = min(blocks, key=lambda pair: pair[0].origin or 0, default=None)
    if not first:
        return False
    if first[0].opcode != Op.Store or any(ctx.function_of(use) is not function for use, _ in blocks):
        return True
    later = [block.id for _, block in blocks]
    if variable.args[0] == StorageClass.Output:
        later += [block.id for block in function.blocks if block.terminator.opcode == Op.Return]
    others = [label for label in later if label != first[1].id]
    return not all(ctx.dominators(function).dominates(first[1].id, label) for label in others)
