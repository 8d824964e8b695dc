"""The operands for which SPIR-V, GLSL.std.450 and Vulkan leave the result of an operation undefined."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.undefined_values import Condition, UndefinedValues
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import ExecutionMode, Glsl, Op
from gpuval.spirv.ir.module import Instruction

Undefined = tuple[str, Condition]  # in words, and as a test

# A test on the first operand and a bound, and whether the bound itself is a pole.
_BOUNDED: dict[int, tuple[str, int, float, bool]] = {
    Glsl.Sqrt: ("sqrt of a negative number", Op.FOrdLessThan, 0.0, False),
    Glsl.InverseSqrt: ("inversesqrt of a number that is not positive", Op.FOrdLessThan, 0.0, True),
    Glsl.Log: ("log of a number that is not positive", Op.FOrdLessThan, 0.0, True),
    Glsl.Log2: ("log2 of a number that is not positive", Op.FOrdLessThan, 0.0, True),
    Glsl.Acosh: ("acosh of a number below 1", Op.FOrdLessThan, 1.0, False),
    Glsl.Asin: ("asin of a number beyond 1", Op.FOrdGreaterThan, 1.0, False),
    Glsl.Acos: ("acos of a number beyond 1", Op.FOrdGreaterThan, 1.0, False),
    Glsl.Atanh: ("atanh of 1 or beyond", Op.FOrdGreaterThan, 1.0, True),
}
_CLAMPS = {Glsl.SClamp: Op.SGreaterThan, Glsl.UClamp: Op.UGreaterThan, Glsl.NClamp: Op.FOrdGreaterThan}
PACKS = (Glsl.PackUnorm4x8, Glsl.PackSnorm4x8, Glsl.PackUnorm2x16, Glsl.PackSnorm2x16)
_PACKED_STEP = 0.13  # times a small integer, it is within the range of every packing
_SHIFTS = (Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic)
_BIT_FIELDS = (Op.BitFieldInsert, Op.BitFieldSExtract, Op.BitFieldUExtract)
_EXPONENTS = {16: (-14, 16), 32: (-126, 128), 64: (-1022, 1024)}  # that ldexp takes, by the float's width
_NEARLY_SINGULAR = 2.0**-20  # the determinant, as a share of the most that columns of such lengths can give
_NOT_NAN = 1  # of FPFastMathMode


class Domains:
    """Emits, after an operation, the test of whether its operands leave it undefined."""

    def __init__(self, emit: IdEmitter, flow: Flow, undefined_values: UndefinedValues) -> None:
        self.emit, self.flow, self._can_replace = emit, flow, undefined_values.can_replace
        self._stand_in, self._keeps_nan = undefined_values.stand_in, set(_widths_that_keep_nan(flow))

    def of(self, original: Instruction, args: list[int]) -> Undefined | None:
        """`args` are the operands in the copy. None where the result is always defined."""
        ctx = self.flow.ctx
        extended = ctx.extended(original) if original.opcode == Op.ExtInst else None
        if extended and extended[0] == "GLSL.std.450" and len(args) > 2:
            if extended[1] in (Glsl.MatrixInverse, Glsl.FrexpStruct):
                return self._composite(extended[1], _Operands(self.emit, ctx, original, args, 2))
            if self._can_replace(original.type):
                return self._extended(extended[1], _Operands(self.emit, ctx, original, args, 2))
        elif original.type and self._can_replace(original.type):
            return self._core(_Operands(self.emit, ctx, original, args, 0))
        return None

    def _repacked(self, x: "_Operands", nan: int) -> int:
        """With a stand-in for each NaN alone. It is made from the integer one, as the float may be NaN itself."""
        emit, vector = self.emit, x.type(0)
        scalar = emit.ctx.types.scalar(vector).id
        whole = emit(Op.ConvertUToF, scalar, self._stand_in(emit.uint))
        other = emit.splat(emit(Op.FMul, scalar, whole, emit.constant(scalar, _PACKED_STEP)), vector)
        return emit.glsl(x.original.args[1], x.original.type, emit(Op.Select, vector, nan, other, x.ids[0]))

    def _core(self, x: "_Operands") -> Undefined | None:
        emit, opcode, width = self.emit, x.original.opcode, self.emit.ctx.types.scalar(x.original.type).width
        if opcode in _BIT_FIELDS:
            offset, length = (emit.to_uint(x.ids[at], x.type(at)) for at in (-2, -1))
            most = emit.glsl(Glsl.UMax, emit.uint, offset, length)
            most = emit.glsl(Glsl.UMax, emit.uint, most, emit(Op.IAdd, emit.uint, offset, length))
            return "a bit field beyond its integer", Condition(emit(Op.UGreaterThan, emit.bool, most, emit.word(width)))
        if opcode in (Op.ConvertFToU, Op.ConvertFToS):
            top = 2.0 ** (width - (opcode == Op.ConvertFToS))
            top = min(top, 65504.0) if x.width(0) == 16 else top
            low = (Op.FOrdLessThanEqual, 0, -1.0) if opcode == Op.ConvertFToU else (Op.FOrdLessThan, 0, -top)
            beyond = x.either(x.test(Op.FOrdGreaterThanEqual, 0, top), x.test(*low))
            return "a float that its integer type cannot hold", Condition(beyond, x.nan(0), True)
        if opcode in (Op.SMod, Op.SRem):
            negative = x.either(x.test(Op.SLessThan, 0, 0), x.test(Op.SLessThanEqual, 1, 0))
            return "% of a negative number or by zero", Condition(negative, 0, True)
        if opcode in _SHIFTS and not x.always(1, lambda value: 0 <= value < width):
            return f"a shift by {width} or more", Condition(x.test(Op.UGreaterThanEqual, 1, width), 0, True)
        if opcode in (Op.UDiv, Op.UMod) and not x.always(1, bool):
            return "a division by zero", Condition(x.test(Op.IEqual, 1, 0), 0, True)
        if opcode == Op.SDiv and not x.always(1, lambda value: value > 0):
            overflows = x.both(x.test(Op.IEqual, 0, -(1 << width - 1)), x.test(Op.IEqual, 1, -1))
            return "a division by zero, or INT_MIN / -1", Condition(
                x.either(x.test(Op.IEqual, 1, 0), overflows), 0, True
            )
        if opcode in (Op.FMod, Op.FRem) and not x.always(1, bool):
            return "mod by zero", Condition(0, x.test(Op.FOrdEqual, 1, 0), True)
        if opcode == Op.FDiv and width not in self._keeps_nan and not (x.always(0, bool) or x.always(1, bool)):
            return "0/0", Condition(0, x.both(x.test(Op.FOrdEqual, 0, 0), x.test(Op.FOrdEqual, 1, 0)), True)
        return None

    def _extended(self, number: int, x: "_Operands") -> Undefined | None:
        emit = self.emit
        if number in _BOUNDED:
            what, opcode, bound, pole = _BOUNDED[number]
            if opcode == Op.FOrdGreaterThan:
                x.ids[0] = emit.glsl(Glsl.FAbs, x.type(0), x.ids[0])
            return what, Condition(x.test(opcode, 0, bound), x.test(Op.FOrdEqual, 0, bound) if pole else 0, True)
        if number in (Glsl.FMin, Glsl.FMax):
            return "min or max of NaN", Condition(0, x.either(x.nan(0), x.nan(1)), True)
        if number == Glsl.FClamp:
            nan = x.either(x.nan(0), x.nan(1), x.nan(2))
            return "clamp of NaN or with reversed bounds", Condition(x.compare(Op.FOrdGreaterThan, 1, 2), nan, True)
        if number in _CLAMPS:
            return "clamp with reversed bounds", Condition(x.compare(_CLAMPS[number], 1, 2), 0, True)
        if number == Glsl.SmoothStep:  # reversed edges are undefined too, but an idiom that every driver follows
            odd = x.either(x.compare(Op.FUnordEqual, 0, 1), x.nan(2))
            return "smoothstep of NaN or with equal edges", Condition(0, odd, True)
        if number == Glsl.Atan2:
            return "atan(0, 0)", Condition(0, x.both(x.test(Op.FOrdEqual, 0, 0), x.test(Op.FOrdEqual, 1, 0)), True)
        if number == Glsl.Pow:
            zero = x.both(x.test(Op.FOrdEqual, 0, 0), x.test(Op.FOrdLessThanEqual, 1, 0))
            what = "pow of a negative number, or of zero to no positive power"
            return what, Condition(x.test(Op.FOrdLessThan, 0, 0), zero, True)
        if number == Glsl.Ldexp:
            lowest, highest = _EXPONENTS[x.width(0)]
            loose = x.either(x.test(Op.SLessThan, 1, lowest), emit(Op.IsInf, x.mask, x.original.id))
            return "ldexp beyond the range of its type", Condition(x.test(Op.SGreaterThan, 1, highest), loose, True)
        if number == Glsl.FSign:
            return "sign of NaN", Condition(0, x.nan(0), True)
        if number in PACKS and (nan := x.nan(0)):
            return "packing of NaN", Condition(0, emit.any(nan, x.type(0)), instead=lambda: self._repacked(x, nan))
        if number == Glsl.Normalize and x.width(0) not in self._keeps_nan:
            scalar = emit.ctx.types.scalar(x.type(0)).id
            square = emit(Op.FMul if scalar == x.type(0) else Op.Dot, scalar, x.ids[0], x.ids[0])
            return "normalize(0)", Condition(0, emit(Op.FOrdEqual, emit.bool, square, emit.constant(scalar, 0.0)))
        return None

    def _composite(self, number: int, x: "_Operands") -> Undefined | None:
        emit, type_ = self.emit, self.emit.ctx.types[x.type(0)]
        if number == Glsl.FrexpStruct:
            odd = x.either(x.nan(0), emit(Op.IsInf, x.mask, x.ids[0]))
            return "frexp of NaN or infinity", Condition(0, odd, True)
        scalar = emit.ctx.types.scalar(type_.element).id
        least = emit.constant(scalar, _NEARLY_SINGULAR)
        for column in emit.components(x.ids[0], type_.id):
            least = emit(Op.FMul, scalar, least, emit.glsl(Glsl.Length, scalar, column))
        size = emit.glsl(Glsl.FAbs, scalar, emit.glsl(Glsl.Determinant, scalar, x.ids[0]))
        return "the inverse of a singular matrix", Condition(0, emit(Op.FUnordLessThanEqual, emit.bool, size, least))


class _Operands:
    """The operands of one instruction, with shorthand for tests on each of their components. 0 stands for false."""

    def __init__(self, emit: IdEmitter, ctx: Context, original: Instruction, args: list[int], first: int) -> None:
        self.emit, self.ctx, self.original = emit, ctx, original
        self.ids, self._in_original = args[first:], original.args[first:]

    @cached_property
    def mask(self) -> int:
        return self.emit.like(self.emit.bool, self.type(0))

    def type(self, at: int) -> int:
        return self.ctx.type_of(self._in_original[at]).id

    def width(self, at: int) -> int:
        return self.ctx.types.scalar(self.type(at)).width

    def always(self, at: int, holds: Callable[[Any], bool]) -> bool:
        """Whether it is a constant, and this holds of each component."""
        constant = self.ctx.constants.get(self._in_original[at])
        return constant is not None and all(holds(part.value) for part in constant.components or (constant,))

    def test(self, opcode: int, at: int, bound: float) -> int:
        scalar = self.ctx.types.scalar(self.type(at))
        if scalar.opcode == Op.TypeInt and not scalar.signed:
            bound %= 1 << scalar.width
        return self.emit(opcode, self.mask, self.ids[at], self.emit.constant(self.type(at), bound))

    def compare(self, opcode: int, first: int, second: int) -> int:
        return self.emit(opcode, self.mask, self.ids[first], self.ids[second])

    def nan(self, at: int) -> int:
        return 0 if self.always(at, lambda value: value == value) else self.emit(Op.IsNan, self.mask, self.ids[at])

    def both(self, first: int, second: int) -> int:
        return self.emit(Op.LogicalAnd, self.mask, first, second)

    def either(self, *tests: int) -> int:
        found = 0
        for test in filter(None, tests):
            found = self.emit(Op.LogicalOr, self.mask, found, test) if found else test
        return found


def _widths_that_keep_nan(flow: Flow) -> Iterator[int]:
    for mode in flow.ctx.module.modes:
        if mode.args[:2] == [flow.interface.entry.function, ExecutionMode.SignedZeroInfNanPreserve]:
            yield mode.args[2]
        elif mode.args[:2] == [flow.interface.entry.function, ExecutionMode.FPFastMathDefault]:
            yield from () if flow.layout.integer(mode.args[3]) & _NOT_NAN else (flow.ctx.types[mode.args[2]].width,)
