"""Evaluates compares, logical operators and selects."""

from collections.abc import Sequence
from math import inf

from gpuval.spirv.analysis.ranges.conditions import Junction, Negation, NumberCompare, assume, range_at
from gpuval.spirv.analysis.ranges.intervals import ANY, Interval, range_of_truth, truth_of, union
from gpuval.spirv.analysis.ranges.scalars import UNDEFINED, ScalarNode, Symbol, Value
from gpuval.spirv.analysis.ranges.state import Step, WalkState
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction


class Logic:
    """The steps that evaluate conditions. One whose outcome is proved needs none of its operands."""

    def __init__(self, state: WalkState) -> None:
        self._state, self._values = state, state.values
        self._outcomes: dict[NumberCompare, Symbol] = {}  # so that a compare which is repeated has one outcome
        self._steps: dict[int, Step] = {
            **dict.fromkeys(COMPARES, self._compare),
            **dict.fromkeys((Op.LogicalAnd, Op.LogicalOr), self._join_pairs),
            **dict.fromkeys((Op.All, Op.Any), self._join_components),
            **dict.fromkeys((Op.LogicalEqual, Op.LogicalNotEqual), self._compare_booleans),
            **dict.fromkeys((Op.IsNan, Op.IsInf), self._classify),
            Op.LogicalNot: self._negate,
            Op.Select: self._select,
        }

    def find_step(self, instruction: Instruction) -> Step | None:
        """Return the step that evaluates the instruction, or None if it is no logic on plain scalars or vectors."""
        step = self._steps.get(instruction.opcode)
        return step if step and self._state.shape_of(instruction.args[0]).scalar else None

    def _zip_operands(self, instruction: Instruction) -> list[tuple[ScalarNode, ScalarNode]]:
        left, right = instruction.args
        return list(zip(self._values[left], self._values[right], strict=True))

    def _read_truth(self, boolean: ScalarNode) -> bool | None:
        return truth_of(self._state.range_of(boolean))

    def _settle(self, instruction: Instruction, outcome: bool, operands: Sequence[ScalarNode]) -> ScalarNode:
        """Return the result of an instruction whose outcome is proved."""
        self._state.note_decision(instruction, outcome, operands)
        return ScalarNode(Symbol(range_of_truth(outcome)))

    def _compare(self, instruction: Instruction) -> Value:
        state, relation = self._state, COMPARES[instruction.opcode]
        width = state.shape_of(instruction.args[0]).width
        result = []
        for left, right in self._zip_operands(instruction):
            compare = NumberCompare(relation, left.symbol, right.symbol, width)
            symbol = Symbol(ANY, compare)
            if UNDEFINED.symbol not in (left.symbol, right.symbol):
                symbol = self._outcomes.setdefault(compare, symbol)
            outcome = truth_of(range_at(state.facts, symbol))
            if outcome is None:
                outcome = compare.decide(state.facts)
            if outcome is not None:
                result.append(self._settle(instruction, outcome, (left, right)))
                continue
            result.append(ScalarNode(symbol, (left, right)))
            if relation.floating and compare.decide(state.facts, ignoring_nan=True) is not None:
                state.visit.nan_tests.append(result[-1])
        return tuple(result)

    def _classify(self, instruction: Instruction) -> Value:
        result = []
        for scalar in self._values[instruction.args[0]]:
            values = self._state.range_of(scalar)
            is_possible = values.may_be_nan if instruction.opcode == Op.IsNan else inf in (-values.low, values.high)
            result.append(
                ScalarNode(Symbol(), (scalar,)) if is_possible else self._settle(instruction, False, (scalar,))
            )
        self._state.visit.nan_tests += result
        return tuple(result)

    def _negate(self, instruction: Instruction) -> Value:
        result = []
        for operand in self._values[instruction.args[0]]:
            truth = self._read_truth(operand)
            if truth is None:
                result.append(ScalarNode(Symbol(ANY, Negation(operand.symbol)), (operand,)))
            else:
                result.append(self._settle(instruction, not truth, (operand,)))
        return tuple(result)

    def _compare_booleans(self, instruction: Instruction) -> Value:
        result = []
        for operands in self._zip_operands(instruction):
            left, right = map(self._read_truth, operands)
            if left is None or right is None:
                result.append(ScalarNode(Symbol(), operands))
            else:
                outcome = (left == right) == (instruction.opcode == Op.LogicalEqual)
                result.append(self._settle(instruction, outcome, operands))
        return tuple(result)

    def _join_pairs(self, instruction: Instruction) -> Value:
        return tuple([self._join(instruction, operands) for operands in self._zip_operands(instruction)])

    def _join_components(self, instruction: Instruction) -> Value:
        return (self._join(instruction, self._values[instruction.args[0]]),)

    def _join(self, instruction: Instruction, operands: Sequence[ScalarNode]) -> ScalarNode:
        """Return the AND or the OR of some booleans."""
        deciding = instruction.opcode in (Op.LogicalOr, Op.Any)
        truths = [self._read_truth(operand) for operand in operands]
        if deciding in truths:
            return self._settle(instruction, deciding, operands)
        if None not in truths:
            return self._settle(instruction, not deciding, operands)
        open_operands = [operand for operand, truth in zip(operands, truths, strict=True) if truth is None]
        if self._contradict(open_operands, not deciding):
            return self._settle(instruction, deciding, operands)
        if len(open_operands) < len(operands):
            self._state.note_decision(instruction, tuple(truths), operands)
        junction = Junction([operand.symbol for operand in open_operands], deciding)
        return ScalarNode(Symbol(ANY, junction), open_operands)

    def _contradict(self, booleans: Sequence[ScalarNode], truth: bool) -> bool:
        """Tell whether these cannot all have this value at once, as in `x < 1 && x > 2`."""
        facts = self._state.facts.copy()
        for boolean in booleans:
            symbol = boolean.symbol
            known = truth_of(range_at(facts, symbol))
            if known is None and isinstance(symbol.condition, NumberCompare):
                known = symbol.condition.decide(facts)
            if known == (not truth):
                return True
            assume(facts, symbol, truth)
        return False

    def _select(self, instruction: Instruction) -> Value:
        conditions, if_true, if_false = (self._values[operand] for operand in instruction.args)
        if len(conditions) < len(if_true):
            conditions *= len(if_true)
        result = []
        for condition, first, second in zip(conditions, if_true, if_false, strict=True):
            truth = self._read_truth(condition)
            if truth is not None:
                chosen, other = (first, second) if truth else (second, first)
                self._state.note_decision(instruction, truth, (condition, other))
                result.append(ScalarNode(chosen.symbol, (chosen,)))
            elif first.symbol is second.symbol:
                self._state.note_decision(instruction, "either", (condition,))
                result.append(ScalarNode(first.symbol, (first, second)))
            else:
                values = union(self._range_if(condition, True, first), self._range_if(condition, False, second))
                result.append(ScalarNode(Symbol(values), (condition, first, second)))
        return tuple(result)

    def _range_if(self, condition: ScalarNode, truth: bool, scalar: ScalarNode) -> Interval:
        """Return the range that a scalar has where a condition has this value."""
        facts = self._state.facts
        compare = condition.symbol.condition
        if isinstance(compare, NumberCompare) and scalar.symbol in (compare.left, compare.right):
            facts = facts.copy()
            assume(facts, condition.symbol, truth)
        return range_at(facts, scalar.symbol)
