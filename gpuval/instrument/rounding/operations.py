"""Puts a moved result in place of that of each float instruction."""

from math import inf

from msgspec.structs import replace

from gpuval.instrument.domains import PACKS
from gpuval.instrument.mediump import keep_low_half
from gpuval.instrument.rounding.expressions import SumFinder
from gpuval.instrument.rounding.functions import CORE, EXTENDED, PROPAGATING, Formula, Matrix, RoundedFunctions
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import RELAXED, FloatControls, FloatRules
from gpuval.instrument.rounding.sums import Addend
from gpuval.instrument.rounding.terms import Term
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.untraced import Renamed
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.constants import is_ieee
from gpuval.spirv.ir.module import Instruction

# These have one correct result, so only their operands are touched.
_EXACT = {*COMPARES, Op.IsNan, Op.IsInf, Op.ConvertFToS, Op.ConvertFToU, Op.GroupNonUniformFMin, Op.GroupNonUniformFMax}
_UNPACKS = (Glsl.UnpackUnorm4x8, Glsl.UnpackSnorm4x8, Glsl.UnpackUnorm2x16, Glsl.UnpackSnorm2x16)
# The extended instructions that must respect DenormPreserve.
_KEEP_DENORMALS = (
    *(Glsl.FAbs, Glsl.FSign, Glsl.Radians, Glsl.Degrees, Glsl.FMin, Glsl.FMax, Glsl.FClamp, Glsl.FMix, Glsl.Fma),
    *(Glsl.NMin, Glsl.NMax, Glsl.NClamp, Glsl.PackHalf2x16, Glsl.UnpackHalf2x16),
)


class FloatOperations:
    """The instrument for arithmetic, conversions and RelaxedPrecision."""

    def __init__(self, mover: Mover, flow: Flow, controls: FloatControls, moves_all: bool) -> None:
        self.mover, self.emit, self.ctx, self.controls = mover, mover.emit, flow.ctx, controls
        self._finder = SumFinder(flow, controls, absorbs=not moves_all)
        self._moved: set[int] = set()  # results of the original for which underflow has been allowed

    def _width(self, type_id: int) -> int:
        """Of a float, or a vector or matrix of them, that the module can compute with; else 0."""
        scalar = self.ctx.types.scalar(type_id) if type_id else None
        return scalar.width if scalar and is_ieee(scalar) and computes_with(self.ctx, scalar) else 0

    def _rules(self, original: Instruction, width: int) -> FloatRules:
        """A module's float controls bind only the instructions that Vulkan lists."""
        rules = self.controls.of(original, width)
        if original.opcode == Op.ExtInst:
            keeps = rules.keeps_denormals and original.args[1] in _KEEP_DENORMALS
            return replace(rules, keeps_denormals=keeps, keeps_specials=False)
        return replace(rules, keeps_denormals=False) if original.opcode in (Op.FDiv, Op.FMod, Op.FRem) else rules

    def _number(self, original: Instruction) -> int:
        extended = self.ctx.extended(original)
        return extended[1] if extended and extended[0] == "GLSL.std.450" else 0

    def before(self, original: Instruction, copy: Instruction) -> None:
        """Changes the operands of an instruction that stays."""
        opcode, number = original.opcode, self._number(original)
        if opcode == Op.Store:
            type_id = self.ctx.type_of(original.args[1]).id
            if self._is_single(type_id) and self.controls.holds_relaxed(original.args[0]):
                copy.args[1] = self.mover.relaxed(self.mover.writer.term(copy.args[1], type_id), RELAXED).id
            elif self._is_word(type_id) and self.controls.holds_relaxed(original.args[0]):
                copy.args[1] = self._relaxed_integer(copy.args[1], type_id)
        elif opcode in (*_EXACT, Op.Bitcast, Op.FConvert, Op.QuantizeToF16) or (number and number not in EXTENDED):
            for at in original.id_positions[bool(number) :]:
                type_id = self.ctx.type_of(original.args[at]).id
                if width := self._width(type_id):
                    value = self.mover.writer.term(copy.args[at], type_id)
                    changed = self._exact_operand(original, original.args[at], value, self._rules(original, width))
                    copy.args[at] = changed.as_float(value.scalar).id

    def _exact_operand(self, original: Instruction, id: int, value: Term, rules: FloatRules) -> Term:
        mover, opcode, number = self.mover, original.opcode, self._number(original)
        if opcode == Op.Bitcast:
            return mover.either_zero(mover.without_specials(value, rules), rules)
        width, value = value.width, self._operand(id, value, rules, absorbs=opcode != Op.FConvert)
        if number in PACKS:
            return RoundedFunctions(mover, rules).off_by(value, 2.0)
        if number == Glsl.PackHalf2x16 or opcode == Op.QuantizeToF16:
            half = replace(self.controls.by_width[16], fixed_rounding=False)
            return mover.either_zero(mover.before_narrowing(value, half), rules)
        target = self.ctx.types.scalar(original.type)
        if opcode == Op.FConvert and is_ieee(target) and target.width < width:
            return mover.before_narrowing(value, self.controls.of(original, target.width))
        return value

    def _operand(self, id: int, value: Term, rules: FloatRules, absorbs: bool) -> Term:
        """`absorbs` says that the instruction can turn NaN or infinity into a number."""
        value = value.as_float() if value.width == 16 else value
        if rules.relaxed:
            return self.mover.relaxed(value, rules)
        if constant := self.ctx.constants.get(id):
            scalars = [leaf for part in constant.components or (constant,) for leaf in part.components or (part,)]
            if all(each.is_zero or rules.tiny <= abs(each.value) <= rules.largest for each in scalars):
                return value
        if absorbs:
            return self.mover.without_specials(self.mover.without_denormals(value, rules), rules)
        return value if id in self._moved else self.mover.without_denormals(value, rules)

    def _take(self, id: int, renamed: Renamed, rules: FloatRules, absorbs: bool = False) -> Term | Matrix:
        type_, now, term = self.ctx.type_of(id), renamed.get(id, id), self.mover.writer.term
        if type_.opcode != Op.TypeMatrix:
            return self._operand(id, term(now, type_.id), rules, absorbs)
        columns = self.emit.components(now, type_.id)
        return [self._operand(id, term(column, type_.element), rules, absorbs) for column in columns]

    def _is_single(self, type_id: int) -> bool:
        return self._width(type_id) == 32 and self.ctx.types[type_id].opcode != Op.TypeMatrix

    def _is_word(self, type_id: int) -> bool:
        scalar = self.ctx.types.scalar(type_id)
        return scalar.opcode == Op.TypeInt and scalar.width == 32

    def _relaxed_integer(self, value: int, type_id: int) -> int:
        """Beyond 16 bits it is as loose as a float that overflows. Any other type of value stays."""
        if not self._is_word(type_id):
            return value
        emit = self.emit
        special = emit.splat((self.mover.setting("special") > 0.0).id, emit.like(emit.bool, type_id))
        return emit(Op.Select, type_id, special, keep_low_half(emit.typed.value(value)).id, value)

    def after(self, original: Instruction, result: int, renamed: Renamed) -> int:
        """The id to use in place of `result`."""
        if original.type and original.opcode != Op.Phi:
            held = original.opcode == Op.Load and self._is_word(original.type)
            if self.controls.is_relaxed(original.id) or (held and self.controls.holds_relaxed(original.args[0])):
                result = self._relaxed_integer(result, original.type)
        if not (width := self._width(original.type)) or original in self._finder.absorbed:
            return result
        opcode, number = original.opcode, self._number(original)
        f = RoundedFunctions(self.mover, self._rules(original, width))
        formula: Formula | None = EXTENDED.get(number) if number else CORE.get(opcode)
        moved: Term | Matrix
        if original in self._finder.sums:
            moved = f.total(self._addends(original, renamed, f.rules), hidden=self._finder.hidden_steps(original))
        elif formula:
            operands = original.args[2:] if number else original.args
            moved = formula(f, *(self._take(id, renamed, f.rules, opcode not in PROPAGATING) for id in operands))
            if isinstance(moved, Term) and self._finder.is_chained(original):
                moved = f.rearranged(moved, abs(moved))
        elif self.ctx.types[original.type].opcode == Op.TypeMatrix:
            return result
        else:
            moved = self._other(original, self.mover.writer.term(result, original.type), renamed, f)
        if formula and opcode not in (Op.FAdd, Op.FSub):
            self._moved.add(original.id)
        scalar = self.ctx.types.scalar(original.type).id
        if isinstance(moved, Term):
            return moved.as_float(scalar).id
        return self.emit(Op.CompositeConstruct, original.type, *(column.as_float(scalar).id for column in moved))

    def _addends(self, original: Instruction, renamed: Renamed, rules: FloatRules) -> list[Addend]:
        addends: list[Addend] = []
        for negative, ids in self._finder.sums[original]:
            first, *second = (
                self._operand(id, self.mover.writer.term(renamed.get(id, id), self.ctx.type_of(id).id), rules, False)
                for id in ids
            )
            first = -first if negative else first
            addends.append((first, second[0]) if second else (first,))
        return addends

    def _other(self, original: Instruction, result: Term, renamed: Renamed, f: RoundedFunctions) -> Term:
        """For the instructions that the copy cannot work out by a formula."""
        opcode, number, rules = original.opcode, self._number(original), f.rules
        if opcode in (Op.ConvertSToF, Op.ConvertUToF):
            result = result.as_float() if rules.narrow else result
            return f.rounded(result, abs(result).test(Op.FOrdGreaterThanEqual, 2 / rules.ulp))
        if opcode in (Op.GroupNonUniformFAdd, Op.GroupNonUniformFMul):
            return self._across_subgroup(original, result, renamed, f)
        if opcode == Op.AtomicFAddEXT and not rules.narrow:
            self._round_in_memory(original, result, renamed, f)
        if number == Glsl.Ldexp:
            source = self.mover.writer.term(renamed.get(original.args[2], original.args[2]), original.type)
            return self.mover.move(result, self.mover.underflow(result, source, rules))
        if number in _UNPACKS:
            return f.off_by(result, 2.5)
        if number == Glsl.UnpackHalf2x16:
            return self.mover.without_denormals(result, self.controls.by_width[16])
        held_relaxed = opcode == Op.Load and result.width == 32 and self.controls.holds_relaxed(original.args[0])
        return self.mover.relaxed(result, RELAXED) if rules.relaxed or held_relaxed else result

    def _round_in_memory(self, original: Instruction, old: Term, renamed: Renamed, f: RoundedFunctions) -> None:
        """A second atomic adds what the first one's rounding may."""
        *where, id = (renamed.get(id, id) for id in original.args)
        value = self.mover.writer.term(id, original.type)
        error = f.add(old, value) - (old + value)
        self.emit(Op.AtomicFAddEXT, original.type, *where, error.where(abs(error) < inf, -0.0).id)

    def _across_subgroup(self, original: Instruction, result: Term, renamed: Renamed, f: RoundedFunctions) -> Term:
        scope, operation, id, *cluster = original.args
        value = self.mover.writer.term(renamed.get(id, id), original.type)
        value, result = (each.as_float() if f.rules.narrow else each for each in (value, result))

        def summed(each: Term) -> Term:
            return self.mover.writer.op(Op.GroupNonUniformFAdd, each.type, scope, operation, each.id, *cluster)

        steps = (summed(value.like(1.0)) - 1.0).at_least(0.0) * f.rules.ulp
        if original.opcode == Op.GroupNonUniformFMul:
            return f.within(result, abs(result) * steps)
        whole = summed(abs(value))
        inexact = summed(value.like(1.0).where(f.finer_than(whole, [abs(value)])[0], 0.0)) > 0.0
        return f.within(result, (whole * steps).where(inexact, 0.0))
