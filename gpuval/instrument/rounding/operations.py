"""The instrument that puts a moved result in place of that of each float instruction.

The rounding copy is a shader that is run many times to see which values each output can take. To *move* a value is to
add a random error to it, of at most a *bound*. A *liberty* is what Vulkan permits besides rounding: to flush a
denormal, to ignore the sign of a zero, or to assume that there is no NaN or infinity. Some runs *take* a liberty, by
replacing such operands. To *relax* a value is to lose what RelaxedPrecision may lose.

The walker calls `before` and `after` for each instruction of the original. A float instruction is one of:

- the root of a tree of additions and products, which is computed afresh as one sum in any order;
- an inner part of such a tree that nothing else uses, which is left alone;
- one with an entry in `formulas.py`, by which it is computed afresh;
- a *kept* instruction, such as a compare or a conversion, whose operands are changed and whose result may be moved.
"""

from collections.abc import Sequence
from functools import cache
from math import inf

from msgspec.structs import replace

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.domains import PACKS
from gpuval.instrument.mediump import keep_low_half
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.distribution import Factor, bound_multiplying_out, move_as_multiplied_out
from gpuval.instrument.rounding.expressions import SUM_OPCODES, SumFinder
from gpuval.instrument.rounding.float_modes import find_glsl_function, limit_to_bound_instructions
from gpuval.instrument.rounding.floats import constant_like, is_nan_or_above, to_float, to_float32
from gpuval.instrument.rounding.formulas import CORE_FORMULAS, GLSL_FORMULAS, NAN_PROPAGATING_FORMULAS, Formula
from gpuval.instrument.rounding.functions import Columns, RoundedFunctions
from gpuval.instrument.rounding.loop_sums import LoopSums
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.neighbours import round_to_narrower_float
from gpuval.instrument.rounding.own_bounds import OwnBound
from gpuval.instrument.rounding.precision import DIVISION_ULPS, RELAXED, FloatControls, FloatRules
from gpuval.instrument.rounding.sums import Addend, Product, evaluate
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.constants import is_ieee
from gpuval.spirv.ir.module import Instruction

# The copy keeps these instructions, and changes only their operands.
_KEPT_OPCODES = {
    *COMPARES,
    *(Op.IsNan, Op.IsInf, Op.GroupNonUniformFMin, Op.GroupNonUniformFMax),
    *(Op.ConvertFToS, Op.ConvertFToU, Op.Bitcast, Op.FConvert, Op.QuantizeToF16),
}
_PACK_ULPS = 2.0  # of the operand, so that rounding it to an integer may go either way at a tie
_UNPACKS = (Glsl.UnpackUnorm4x8, Glsl.UnpackSnorm4x8, Glsl.UnpackUnorm2x16, Glsl.UnpackSnorm2x16)
_PRODUCTS_OF_TWO = (Op.FMul, Op.VectorTimesScalar, Op.Dot, Op.FDiv)  # that may be multiplied out


class FloatOperations(Instrument):
    """The instrument that moves the results of float arithmetic and conversions, and applies RelaxedPrecision."""

    def __init__(self, copy: InstrumentedCopy, mover: Mover, controls: FloatControls, moves_inner_sums: bool) -> None:
        """With `moves_inner_sums`, even the parts of a sum that nothing else uses get a move of their own."""
        super().__init__(copy)
        self._mover, self._controls, self._ctx = mover, controls, self.flow.ctx
        self._sum_finder = SumFinder(self.flow, controls, absorbs_inner_parts=not moves_inner_sums)
        self._loop_sums = LoopSums(self.flow, controls)
        # The ids of results whose own move allows for underflow, so that their users need not replace denormals.
        self._moved_for_underflow: set[int] = set()
        self._terms: dict[Instruction, Sequence[Addend]] = {}  # of each sum so far, for a later product to multiply out
        self._float_width = cache(self._find_float_width)

    def _find_float_width(self, type_id: int) -> int:
        """Return the width of a float, vector or matrix type that the module can compute with, and 0 for any other."""
        scalar = self._ctx.types.scalar(type_id)
        return scalar.width if is_ieee(scalar) and computes_with(self._ctx, scalar) else 0

    def _find_rules(self, original: Instruction, width: int) -> FloatRules:
        """Return an instruction's rules. A module's float controls bind only the instructions that Vulkan lists."""
        return limit_to_bound_instructions(self._ctx, original, self._controls.find_rules(original, width))

    # Operands

    def before(self, visit: Visit) -> None:
        """Change the float operands of a kept instruction, and what is stored to a RelaxedPrecision variable."""
        function = find_glsl_function(self._ctx, visit.original)
        if visit.opcode == Op.Store:
            self._relax_stored_value(visit)
        elif visit.opcode == Op.FmaKHR:  # `after` computes it afresh, so the copy's device need not have it
            visit.drop(visit.operands[0])
        elif visit.opcode in _KEPT_OPCODES or (function and function not in GLSL_FORMULAS):
            self._change_float_operands(visit)

    def _change_float_operands(self, visit: Visit) -> None:
        original = visit.original
        for position in original.id_positions:
            operand = visit.operand(position)
            is_value = bool(operand.instruction.type)  # an instruction set is not
            if is_value and (width := self._float_width(operand.type.id)):
                rules = self._find_rules(original, width)
                changed = self._change_operand(original, original.args[position], operand, rules)
                visit.set_operand(position, to_float(changed, operand.scalar))

    def _relax_stored_value(self, store: Visit) -> None:
        """Make a store to a RelaxedPrecision variable lose what that may lose."""
        pointer, *_ = store.original.operand_ids()
        value_position = 1
        value = store.operand(value_position)
        is_float = self._float_width(value.type.id) == 32
        if (is_float or _is_int32(value)) and self._controls.holds_relaxed(pointer):
            relaxed = self._relax_floats(value) if is_float else self._relax_integer(value)
            store.set_operand(value_position, relaxed)

    def _relax_floats(self, value: Value) -> Value:
        """Make a scalar, vector or matrix of 32-bit floats lose what RelaxedPrecision may lose."""
        if value.type.opcode == Op.TypeMatrix:
            return self.emit.construct(value.type, [self._relax_floats(each) for each in self.emit.components(value)])
        return self._mover.relax(value, RELAXED)

    def _change_operand(self, original: Instruction, id: int, value: Value, rules: FloatRules) -> Value:
        """Return what a kept instruction is to take in place of `value`, which has this id in the original."""
        mover, opcode, function = self._mover, original.opcode, find_glsl_function(self._ctx, original)
        if opcode == Op.Bitcast:  # it must keep a denormal, and it shows the sign of a zero
            return mover.flip_zeros(mover.replace_non_finite(value, rules), rules)
        width = value.scalar.width
        if function == Glsl.PackHalf2x16 and not rules.keeps_nan and not rules.keeps_infinity:
            # One NaN or infinity frees the whole word, and not only its own half.
            value = mover.replace_arbitrary(value, self.emit.any(is_nan_or_above(value, rules.largest)))
        value = self._take_liberties(id, value, rules, hides_non_finite=opcode != Op.FConvert)
        if function in PACKS:
            return RoundedFunctions(mover, rules).move_result_by_ulps(value, _PACK_ULPS)
        if function == Glsl.PackHalf2x16 or opcode == Op.QuantizeToF16:  # the rounding mode does not bind these
            half_rules = replace(self._controls.by_width[16], fixed_rounding=False)
            return mover.flip_zeros(round_to_narrower_float(mover, value, half_rules), rules)
        target = self._ctx.types.scalar(original.type)
        if opcode == Op.FConvert and is_ieee(target) and target.width < width:
            return round_to_narrower_float(mover, value, self._controls.find_rules(original, target.width))
        return value

    def _take_liberties(self, id: int, value: Value, rules: FloatRules, hides_non_finite: bool = False) -> Value:
        """Return an operand as a device may see it, in at least 32 bits. `id` is its id in the original.

        `hides_non_finite` says that the instruction can turn NaN or infinity into a number. Only then are they
        replaced here. Otherwise they reach the result, and are dealt with where that is used.
        """
        if value.scalar.width == 16:
            value = to_float32(value)
        if rules.relaxed:
            return self._mover.relax(value, rules)
        if self._is_ordinary_constant(id, rules):
            return value
        if hides_non_finite or rules.keeps_nan != rules.keeps_infinity:  # an infinity may turn into a NaN
            return self._mover.replace_denormals_and_non_finite(value, rules)
        return value if id in self._moved_for_underflow else self._mover.replace_denormals(value, rules)

    def _is_ordinary_constant(self, id: int, rules: FloatRules) -> bool:
        """Tell whether the id is that of a constant with no denormal, NaN or infinity in it."""
        constant = self._ctx.constants.get(id)
        if not constant:
            return False
        columns = constant.components or (constant,)  # a scalar counts as its own only component
        scalars = [scalar for column in columns for scalar in column.components or (column,)]
        return all(each.is_zero or rules.smallest_normal <= abs(each.value) <= rules.largest for each in scalars)

    def _load_operand(self, id: int, rules: FloatRules, hides_non_finite: bool) -> Value | Columns:
        """Return what now stands for an operand of the original, with liberties taken. A matrix comes as columns."""
        value = self.copy.walker.current(id)
        if value.type.opcode == Op.TypeMatrix:
            return [self._take_liberties(id, each, rules, hides_non_finite) for each in self.emit.components(value)]
        return self._take_liberties(id, value, rules, hides_non_finite)

    def _relax_integer(self, value: Value) -> Value:
        """Keep only the low 16 bits, in the runs that replace infinity. So an overflow counts as a liberty here too."""
        return self.emit.select(self._mover.is_on(Setting.REPLACE_NON_FINITE), keep_low_half(value), value)

    # Results

    def after(self, visit: Visit) -> None:
        """Move a float result, and relax an integer that has RelaxedPrecision."""
        original = visit.original
        if not original.type:
            return
        if width := self._float_width(original.type):
            if original not in self._sum_finder.absorbed:
                self._replace_float_result(visit, RoundedFunctions(self._mover, self._find_rules(original, width)))
        elif self._ctx.types.scalar(original.type).opcode == Op.TypeInt:
            is_relaxed = self._controls.is_relaxed(original.id) or self._loads_relaxed(original)
            if is_relaxed and _is_int32(visit.result):
                visit.replace_result(self._relax_integer(visit.result))

    def _loads_relaxed(self, instruction: Instruction) -> bool:
        """Tell whether it is a load from a RelaxedPrecision variable."""
        return instruction.opcode == Op.Load and self._controls.holds_relaxed(instruction.operand_ids()[0])

    def _replace_float_result(self, visit: Visit, rounded: RoundedFunctions) -> None:
        """Put a moved value in place of a float result. `rounded` emits arithmetic under the instruction's rules."""
        original, result = visit.original, visit.result
        function = find_glsl_function(self._ctx, original)
        formula = GLSL_FORMULAS.get(function) if function else CORE_FORMULAS.get(visit.opcode)
        moved: Value | Columns
        if original in self._sum_finder.sums:
            moved = self._add_up_tree(original, rounded)
        elif formula:
            moved = self._apply_formula(original, formula, rounded)
        elif result.type.opcode == Op.TypeMatrix:  # it only loads, builds or transposes one
            if rounded.rules.relaxed or (result.scalar.width == 32 and self._loads_relaxed(original)):
                visit.replace_result(self._relax_floats(result))
            return
        else:
            moved = self._move_without_formula(visit, rounded)
        if formula and visit.opcode not in (Op.FAdd, Op.FSub):  # a sum that is a denormal is exact, and not moved
            self._moved_for_underflow.add(original.id)
        columns = [moved] if isinstance(moved, Value) else moved
        if formula and result.scalar.width == 64:
            columns = [self._mover.mark_own_bound(each, OwnBound.DOUBLE_PRECISION) for each in columns]
        columns = [self._apply_float_modes(original, each, rounded.rules) for each in columns]
        visit.replace_result(self.emit.construct(result.type, [to_float(each, result.scalar) for each in columns]))

    def _apply_float_modes(self, original: Instruction, result: Value, rules: FloatRules) -> Value:
        """Flush a result that must be flushed, and free a NaN or infinity that only this instruction need not keep."""
        default_rules = self._controls.by_width[self._float_width(original.type)]
        loses_nan = default_rules.keeps_nan and not rules.keeps_nan
        loses_infinity = default_rules.keeps_infinity and not rules.keeps_infinity
        if loses_nan or loses_infinity:
            result = self._mover.replace_non_finite(result, rules)
        if rules.flushes_denormals and original in self._sum_finder.intermediates:
            return result
        return self._mover.flush_if_required(result, rules)

    def _add_up_tree(self, root: Instruction, rounded: RoundedFunctions) -> Value:
        """Emit a whole tree of additions and products as one sum in any order."""
        summands, rules = self._sum_finder.sums[root], rounded.rules
        addends: list[Addend] = []
        distribution_errors = []
        for negative, ids in summands:
            factors = [self._take_liberties(id, self.copy.walker.current(id), rules) for id in ids]
            if len(factors) == 2:
                distribution_errors += self._bound_distribution(root, Op.FMul, ids, factors, rounded)
            if negative:
                factors[0] = -factors[0]
            addends.append(Product(*factors) if len(factors) == 2 else factors[0])
        self._terms[root] = addends
        moved = rounded.add_up(addends, earlier_steps=self._loop_sums.count_earlier_steps(root, summands, rules))
        return move_as_multiplied_out(rounded, moved, distribution_errors)

    def _bound_distribution(
        self, user: Instruction, opcode: int, ids: Sequence[int], values: Sequence[Value], rounded: RoundedFunctions
    ) -> list[Value]:
        """Emit the error of multiplying out a product in `user`, or nothing if neither of its factors is a sum.

        The factors come as their `ids` in the original and their `values` in the copy.
        """
        sums = [self._sum_finder.find_sum_behind(id, user) for id in ids]
        if opcode == Op.FDiv:
            sums[-1] = None  # a divisor cannot be taken apart
        if not any(sums):
            return []
        factors = []
        for sum_, value in zip(sums, values, strict=True):
            factors.append(Factor([evaluate(term) for term in self._terms[sum_]] if sum_ else [value]))
        return [bound_multiplying_out(rounded, opcode, *factors)]

    def _apply_formula(self, original: Instruction, formula: Formula, rounded: RoundedFunctions) -> Value | Columns:
        """Emit an instruction's formula on its operands. A product that may be regrouped may also overflow early."""
        ids = original.operand_ids()
        if self._ctx.extended(original):
            _instruction_set, *ids = ids
        hides_non_finite = original.opcode not in NAN_PROPAGATING_FORMULAS
        operands = [self._load_operand(id, rounded.rules, hides_non_finite) for id in ids]
        moved = formula(rounded, *operands)
        values = [each for each in operands if isinstance(each, Value)]
        if original.opcode in SUM_OPCODES:
            self._terms[original] = values
        elif original.opcode in _PRODUCTS_OF_TWO and isinstance(moved, Value):
            errors = self._bound_distribution(original, original.opcode, ids, values, rounded)
            moved = move_as_multiplied_out(rounded, moved, errors)
        elif formula is RoundedFunctions.fma and isinstance(moved, Value):
            errors = self._bound_distribution(original, Op.FMul, ids[:2], values[:2], rounded)
            moved = move_as_multiplied_out(rounded, moved, errors)
        if isinstance(moved, Value) and self._sum_finder.is_chained(original):
            return rounded.allow_early_overflow(moved, abs(moved))
        return moved

    def _move_without_formula(self, visit: Visit, rounded: RoundedFunctions) -> Value:
        """Move the device's own result, for an instruction that the copy cannot compute afresh."""
        mover, rules, result = self._mover, rounded.rules, visit.result
        function = find_glsl_function(self._ctx, visit.original)
        if visit.opcode in (Op.ConvertSToF, Op.ConvertUToF):
            if rules.is_16_bit:
                result = to_float32(result)
            last_exact_integer = 2 / rules.ulp  # 2 ** 24 in 32 bits, where floats begin to be 2 apart
            return rounded.round_either_way(result, inexact=abs(result) >= last_exact_integer)
        if visit.opcode in (Op.GroupNonUniformFAdd, Op.GroupNonUniformFMul):
            return self._move_subgroup_result(visit, rounded)
        if visit.opcode == Op.AtomicFAddEXT and not rules.is_16_bit:
            self._round_in_memory(visit, rounded)
        if function == Glsl.Ldexp:
            _instruction_set, significand, _exponent = visit.original.operand_ids()
            return mover.move(result, mover.bound_underflow(result, self.copy.walker.current(significand), rules))
        if function in _UNPACKS:
            return rounded.move_result_by_ulps(result, DIVISION_ULPS)  # it divides by the largest integer
        if function == Glsl.UnpackHalf2x16:
            half_rules = self._controls.by_width[16]
            return mover.flush_if_required(mover.replace_denormals(result, half_rules), half_rules)
        if rules.relaxed or (result.scalar.width == 32 and self._loads_relaxed(visit.original)):
            return mover.relax(result, RELAXED)
        return result

    def _round_in_memory(self, atomic: Visit, rounded: RoundedFunctions) -> None:
        """Emit a second atomic, which adds the error that the first one's rounding may make."""
        pointer, scope, semantics, added = atomic.operands
        old_value = atomic.result
        moved_sum = rounded.add(old_value, added)
        error = moved_sum - (old_value + added)
        # An infinite sum makes the error NaN, which would spoil the memory. Adding -0 changes no value at all.
        finite_error = self.emit.select(abs(error) < inf, error, -0.0)
        self.emit(Op.AtomicFAddEXT, pointer, scope, semantics, finite_error, type=old_value.type)

    def _move_subgroup_result(self, visit: Visit, rounded: RoundedFunctions) -> Value:
        """Move a sum or product across a subgroup by an ULP for each step, as its order is the device's choice."""
        emit, result = self.emit, visit.result
        scope, value, *cluster_size = visit.operands
        _scope, group_operation, *_ = visit.original.args
        if rounded.rules.is_16_bit:
            value, result = to_float32(value), to_float32(result)

        def add_across_lanes(addend: Value) -> Value:
            return emit(Op.GroupNonUniformFAdd, scope, group_operation, addend, *cluster_size, type=addend.type)

        one = constant_like(value, 1.0)
        steps = (add_across_lanes(one) - 1.0).at_least(0.0)  # one fewer than the lanes that take part
        relative_error = steps * rounded.rules.ulp
        if visit.opcode == Op.GroupNonUniformFMul:
            return rounded.move_result(result, abs(result) * relative_error)
        # A sum is exact in any order if no lane has bits below the ULP of the sum of all magnitudes.
        total_magnitude = add_across_lanes(abs(value))
        (loses_bits,) = rounded.find_lost_bits(total_magnitude, [abs(value)])
        inexact = add_across_lanes(emit.select(loses_bits, one, 0.0)) > 0.0
        return rounded.move_result(result, emit.select(inexact, total_magnitude * relative_error, 0.0))


def _is_int32(value: Value) -> bool:
    """Tell whether it is a scalar or vector of 32-bit integers."""
    return value.scalar.opcode == Op.TypeInt and value.scalar.width == 32
