"""Evaluates the instructions that compute numbers."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf

from gpuval.spirv.analysis.ranges import choices, floats, integers
from gpuval.spirv.analysis.ranges.intervals import ANY, Interval, integer_bounds
from gpuval.spirv.analysis.ranges.scalars import UNDEFINED, ScalarNode, Symbol, Value, copy_of, unknown_value
from gpuval.spirv.analysis.ranges.state import Step, WalkState
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Capability, Decoration, Glsl, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

# These work on each component alone, and nothing is known of their results.
_OTHER_CORE = (
    *(Op.FMod, Op.FRem, Op.BitReverse, Op.BitFieldInsert, Op.BitFieldSExtract),
    *(opcode for opcode, group in OP_CLASSES.items() if group == "Derivative"),
)
_OTHER_GLSL = (
    *(Glsl.Radians, Glsl.Degrees, Glsl.Tan, Glsl.Asin, Glsl.Acos, Glsl.Atan, Glsl.Atan2, Glsl.Log, Glsl.Log2),
    *(Glsl.Sinh, Glsl.Cosh, Glsl.Tanh, Glsl.Asinh, Glsl.Acosh, Glsl.Atanh, Glsl.Ldexp),
)
_NAN_KEEPING_CAPABILITIES = (Capability.SignedZeroInfNanPreserve, Capability.FloatControls2)

_Factors = tuple[ScalarNode, ScalarNode]


class Arithmetic:
    """The steps that evaluate arithmetic: each gives its result a range, and the operands that it needs."""

    def __init__(self, state: WalkState) -> None:
        self._state, self._ctx, self._values = state, state.ctx, state.values
        self._keeps_nan = any(map(self._ctx.has_capability, _NAN_KEEPING_CAPABILITIES))
        self._core_steps: dict[int, Step] = {
            **dict.fromkeys((Op.FMul, Op.VectorTimesScalar, Op.MatrixTimesScalar), self._multiply),
            Op.Dot: self._dot,
            Op.MatrixTimesVector: self._multiply_matrices,
            Op.VectorTimesMatrix: self._multiply_matrices,
            Op.MatrixTimesMatrix: self._multiply_matrices,
            Op.Bitcast: self._bitcast,
        }
        self._glsl_steps: dict[int, Step] = {
            Glsl.Length: self._measure_length,
            Glsl.Distance: self._measure_length,
            Glsl.Cross: self._cross,
        }

    def find_step(self, instruction: Instruction) -> Step | None:
        """Return the step that evaluates the instruction, or None if it is no arithmetic that is known here."""
        if not (instruction.type and self._state.shapes[instruction.type].scalar):
            return None
        extended = self._ctx.extended(instruction)
        if not extended:
            return self._core_steps.get(instruction.opcode) or self._find_core_step(instruction)
        set_name, number = extended
        if set_name != GLSL:
            return None
        if number in self._glsl_steps:
            return self._glsl_steps[number]
        operands, choose = instruction.args[2:], choices.GLSL_RULES.get(number)
        if number in integers.GLSL_RULES:
            return self._make_integer_step(integers.GLSL_RULES[number], choose, operands)
        if number in floats.GLSL_RULES:
            return partial(self._compute, operands, floats.GLSL_RULES[number], choose)
        return partial(self._follow_components, operands) if number in _OTHER_GLSL else None

    def _find_core_step(self, instruction: Instruction) -> Step | None:
        opcode, operands = instruction.opcode, instruction.args
        choose = choices.CORE_RULES.get(opcode)
        if opcode in floats.CORE_RULES:
            return partial(self._compute, operands, floats.CORE_RULES[opcode], choose)
        if opcode in integers.CORE_RULES:
            return self._make_integer_step(integers.CORE_RULES[opcode], choose, operands)
        if opcode in (Op.ConvertSToF, Op.ConvertUToF):
            width, signed = self._state.shape_of(operands[0]).width, opcode == Op.ConvertSToF
            return partial(
                self._compute, operands, lambda a: floats.from_integer(*integer_bounds(a, width, signed)), None
            )
        if opcode in (Op.ConvertFToS, Op.ConvertFToU):
            width, signed = self._state.shapes[instruction.type].width, opcode == Op.ConvertFToS
            return partial(self._compute, operands, lambda a: floats.to_integer(a, width, signed), None)
        return partial(self._follow_components, operands) if opcode in _OTHER_CORE else None

    def _make_integer_step(
        self, rule: integers.IntegerRule, choose: choices.ChoiceRule | None, operands: list[int]
    ) -> Step:
        widths = [self._state.shape_of(operand).width for operand in operands]

        def compute(*ranges: Interval) -> Interval:
            return rule.compute(*map(rule.read, ranges, widths))

        def choose_as_read(*ranges: Interval) -> choices.Positions:
            assert choose
            return choose(*(Interval(each.low, each.high) for each in map(rule.read, ranges, widths)))

        return partial(self._compute, operands, compute, choose_as_read if choose else None)

    def _zip_components(self, operands: Sequence[int]) -> list[tuple[ScalarNode, ...]]:
        """Return the operands' first components, then their second, and so on. A scalar goes with each."""
        values = [self._values[operand] for operand in operands]
        count = len(values[0])
        return list(zip(*[value if len(value) == count else value * count for value in values], strict=False))

    def _follow_components(self, operands: list[int], _instruction: Instruction) -> Value:
        visit = self._state.visit  # a derivative depends on which invocations run it
        return tuple([ScalarNode(Symbol(), (*scalars, visit)) for scalars in self._zip_components(operands)])

    def _compute(
        self,
        operands: list[int],
        rule: Callable[..., Interval],
        choose: choices.ChoiceRule | None,
        instruction: Instruction,
    ) -> Value:
        """Evaluate an instruction that works on each component alone."""
        facts, result = self._state.facts, []
        for scalars in self._zip_components(operands):
            ranges = [facts.get(each.symbol, each.symbol.range) for each in scalars]
            scalar = ScalarNode(Symbol(rule(*ranges)), scalars)
            if choose and len(positions := choose(*ranges)) < len(scalars):
                self._keep_only(instruction, scalar, positions)
            result.append(scalar)
        return tuple(result)

    def _keep_only(self, instruction: Instruction, result: ScalarNode, positions: choices.Positions) -> None:
        """Cut what a result needs down to the operands at these positions.

        The others could still make it NaN. A driver may ignore that, unless the module tells it not to.
        """
        may_be_nan = result.symbol.range.may_be_nan
        is_precise = self._keeps_nan or self._ctx.decoration(instruction.id, Decoration.NoContraction) is not None
        if may_be_nan and is_precise:
            return
        needless = [operand for position, operand in enumerate(result.needs) if position not in positions]
        result.needs = [result.needs[position] for position in positions]
        self._state.note_decision(instruction, positions, needless)
        if may_be_nan:
            self._state.nan_sources[result] = needless

    def _find_product(self, instruction: Instruction, factors: _Factors) -> ScalarNode:
        a, b = factors
        facts = self._state.facts
        range_a, range_b = facts.get(a.symbol, a.symbol.range), facts.get(b.symbol, b.symbol.range)
        if a.symbol is b.symbol and a.symbol is not UNDEFINED.symbol:
            return ScalarNode(Symbol(floats.square(range_a)), factors)
        if range_a is ANY and range_b is ANY:
            return ScalarNode(Symbol(), factors)
        product = ScalarNode(Symbol(floats.multiply(range_a, range_b)), factors)
        if floats.is_zero(product.symbol.range):
            self._keep_only(instruction, product, choices.choose_factors(range_a, range_b))
        return product

    def _add_products(
        self, instruction: Instruction, left: Sequence[ScalarNode], right: Sequence[ScalarNode]
    ) -> ScalarNode:
        products = [self._find_product(instruction, factors) for factors in zip(left, right, strict=True)]
        total = products[0].symbol.range
        for product in products[1:]:
            total = floats.add(total, product.symbol.range)
        return ScalarNode(Symbol(total), products)

    def _multiply(self, instruction: Instruction) -> Value:
        return tuple([self._find_product(instruction, (a, b)) for a, b in self._zip_components(instruction.args)])

    def _dot(self, instruction: Instruction) -> Value:
        left, right = instruction.args
        return (self._add_products(instruction, self._values[left], self._values[right]),)

    def _multiply_matrices(self, instruction: Instruction) -> Value:
        """Evaluate a product of matrices. A vector is one row if it is on the left, and one column on the right."""
        left_id, right_id = instruction.args
        left, right = self._values[left_id], self._values[right_id]
        inner = len(self._state.shape_of(left_id).parts)  # the columns of the left side, and the rows of the right
        row_count = len(left) // inner
        rows = [left[row::row_count] for row in range(row_count)]
        columns = [right[start : start + inner] for start in range(0, len(right), inner)]
        return tuple([self._add_products(instruction, row, column) for column in columns for row in rows])

    def _cross(self, instruction: Instruction) -> Value:
        _set, _number, left_id, right_id = instruction.args
        left, right = self._values[left_id], self._values[right_id]
        result = []
        for first, second in ((1, 2), (2, 0), (0, 1)):
            plus = self._find_product(instruction, (left[first], right[second]))
            minus = self._find_product(instruction, (left[second], right[first]))
            result.append(ScalarNode(Symbol(floats.subtract(plus.symbol.range, minus.symbol.range)), (plus, minus)))
        return tuple(result)

    def _measure_length(self, instruction: Instruction) -> Value:
        return (ScalarNode(Symbol(Interval(0.0, inf, True)), self._state.gather_operands(instruction)),)

    def _bitcast(self, instruction: Instruction) -> Value:
        (operand,) = instruction.args
        source, target = self._state.shape_of(operand), self._state.shapes[instruction.type]
        value = self._values[operand]
        if source == target:  # only the sign differs, and a range does not depend on that
            return copy_of(value)
        if source.size == target.size:
            result = tuple([ScalarNode(Symbol(), (scalar,)) for scalar in value])
        else:
            result = unknown_value(target.size, value)
        self._state.visit.nan_tests += result
        return result
