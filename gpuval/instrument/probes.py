"""Records what compares, selects and limits did in each invocation: their outcomes, and their operands.

A *limit* is a `min`, `max`, `clamp`, `step` or `smoothstep`. Like a select, it can keep a value from mattering.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.instrument.block_coverage import BlockCoverage
from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.history import LoopHistory
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.constants import float_bits
from gpuval.spirv.ir.module import Block, Instruction

# What a watched compare saw. Its operand is the side that is not a zero, or else the difference of the two sides.
ZERO, INSIDE, OUTSIDE, NAN, TRUE, FALSE = (1 << bit for bit in range(6))
DEFAULT_EPSILON = 1e-4  # what counts as near zero where no pass says
CLASS_NAMES = {ZERO: "zero", INSIDE: "inside epsilon", OUTSIDE: "outside", NAN: "nan"}

_MINIMA = {(GLSL, number) for number in (Glsl.FMin, Glsl.NMin, Glsl.SMin, Glsl.UMin)}
_MAXIMA = {(GLSL, number) for number in (Glsl.FMax, Glsl.NMax, Glsl.SMax, Glsl.UMax)}
_CLAMPS = {(GLSL, number) for number in (Glsl.FClamp, Glsl.NClamp, Glsl.SClamp, Glsl.UClamp)}
REMAINDERS = (Op.FMod, Op.FRem, Op.UMod, Op.SMod, Op.SRem)  # below its divisor, each leaves a value as it is
BINARY_WRAPPING = (Op.IAdd, Op.ISub, Op.IMul, Op.SDiv, Op.UDiv)
STEP, SMOOTH_STEP = (GLSL, Glsl.Step), (GLSL, Glsl.SmoothStep)
LIMITS = {*_MINIMA, *_MAXIMA, *_CLAMPS, STEP, SMOOTH_STEP}


class Watch(Struct, frozen=True):
    """The columns of a watched compare's counters in a lane's record."""

    seen: int  # holds the bits ZERO to FALSE
    executions: int
    flips: int | None  # the executions whose outcome a near-zero pass would change, if it has an epsilon


class LimitBits(NamedTuple):
    """The coverage bits of a limit. Each says how its first side lay to its second, in some component."""

    below: int  # for one with two bounds: between them
    above: int
    below_both: int | None = None  # for one with two bounds: at the lower one, or below it


class OperandClass(NamedTuple):
    """One component of a float compare's operand, and the booleans that describe it."""

    value: Value  # the component itself
    zero: Value
    small: Value
    nan: Value
    negative: Value
    in_band: Value  # a pass with this epsilon may change the outcome


class Probes(Instrument):
    """The instrument that watches the compares which a pass rewrote, and that shows steering how branches went."""

    def __init__(
        self,
        copy: InstrumentedCopy,
        coverage: BlockCoverage,
        watched: Mapping[int, float],
        steering: bool,
        aimed_at: Collection[Instruction] = (),
    ) -> None:
        """`watched` gives the epsilon of each compare to watch, by origin. That is 0 where no bit may change.

        With `steering`, every compare, select and limit gets bits of coverage, and loops keep a history. The host can
        then also ask for the operands of one compare, limit, switch or instruction of `aimed_at`, by giving its number
        as the parameter "focus".
        """
        super().__init__(copy)
        self.coverage, self.watched, self.steering, self._aimed_at = coverage, watched, steering, set(aimed_at)
        self.opcodes = {*COMPARES, Op.Select, Op.Switch, Op.ExtInst, *(each.opcode for each in aimed_at)}
        self.outcome_bits: dict[Instruction, tuple[int, int]] = {}  # for all components false, and all true
        self.choice_bits: dict[Instruction, tuple[int, int]] = {}  # for a select's condition false, and true
        self.tie_bits: dict[Instruction, int] = {}  # for equal sides of `<`, `<=`, `>` or `>=`
        self.limit_bits: dict[Instruction, LimitBits] = {}
        self.history = LoopHistory(copy) if steering else None
        self.watches: dict[Instruction, Watch] = {}
        self.numbers: dict[Instruction, int] = {}  # of the instructions that can be in focus, from 1
        self.operand_words: dict[tuple[int, int, int], PrivateWord] = {}  # by side, component and half
        if steering or aimed_at:
            self.focus = self.control.parameter("focus")  # an invocation clears it once it has kept the operands
            self.control.record(self.focus, Merge.OR)

    @property
    def bits(self) -> int:
        """The number of bits of coverage in the copy."""
        return self.coverage.bits

    def begin_block(self, block: Block) -> None:
        if self.history:
            self.history.begin_block(block)

    def before(self, visit: Visit) -> None:
        if visit.opcode == Op.Switch and self.steering:
            self._keep_operands(visit)

    def after(self, visit: Visit) -> None:
        if visit.opcode in COMPARES:
            if self.steering:
                self._mark_outcomes(visit)
                self._mark_tie(visit)
                self._keep_operands(visit)
            if visit.original.origin in self.watched:
                self._watch(visit)
        elif visit.opcode == Op.Select:
            if self.steering:
                self._mark_choice(visit)
        elif self.steering and self.flow.ctx.extended(visit.original) in LIMITS and _is_of_words(visit.result):
            self._mark_limit(visit)
            self._keep_operands(visit)
        elif visit.original in self._aimed_at:
            self._keep_operands(visit)

    def _mark_outcomes(self, compare: Visit) -> None:
        all_true, all_false = self.emit.all(compare.result), ~self.emit.any(compare.result)
        self.outcome_bits[compare.original] = self.coverage.mark(all_false), self.coverage.mark(all_true)
        if self.history:
            self.history.note_outcome(compare.original, all_true)

    def _mark_tie(self, compare: Visit) -> None:
        """Mark equal sides of an ordering, which are all that tells `<` from `<=`."""
        left, right = compare.operands
        if COMPARES[compare.opcode].test not in ("Equal", "NotEqual") and _is_of_words(left):
            self.tie_bits[compare.original] = self._mark_any(self._emit_same_bits(left, right))

    def _mark_limit(self, limit: Visit) -> None:
        """Mark which way a limit went. Its result tells that, so no float compare is added to the shader."""
        kind, result = self.flow.ctx.extended(limit.original), limit.result

        def gave(value: Value) -> Value:
            return self._emit_same_bits(result, value)

        if kind in _CLAMPS or kind == SMOOTH_STEP:
            if kind == SMOOTH_STEP:
                lowest, highest = (self.emit.constant(result.type, number) for number in (0.0, 1.0))
            else:
                _value, lowest, highest = limit.operands
            at_lowest, at_highest = gave(lowest), gave(highest)
            conditions = [~(at_lowest | at_highest), at_highest, at_lowest]
        elif kind == STEP:
            is_zero = gave(self.emit.constant(result.type, 0.0))
            conditions = [~is_zero, is_zero]
        else:
            left, right = limit.operands
            conditions = [~gave(right), ~gave(left)] if kind in _MINIMA else [~gave(left), ~gave(right)]
        self.limit_bits[limit.original] = LimitBits(*map(self._mark_any, conditions))

    def _mark_any(self, condition: Value) -> int:
        return self.coverage.mark(self.emit.any(condition))

    def _emit_same_bits(self, left: Value, right: Value) -> Value:
        return self.emit.to_uint(left).equals(self.emit.to_uint(right))

    def _mark_choice(self, select: Visit) -> None:
        """Mark both ways of a select on a compound condition. Each part of `a && b` may hold, and the whole never."""
        ctx, condition = self.flow.ctx, select.operand(0)
        decided_by = ctx.definition(select.original.operand_ids()[0])
        if not condition.type.count and decided_by.opcode not in COMPARES and ctx.block_of(decided_by):
            self.choice_bits[select.original] = self.coverage.mark(~condition), self.coverage.mark(condition)

    def _keep_operands(self, visit: Visit) -> None:
        """Emit code that keeps the operands of the first execution, if this instruction is in focus."""
        emit = self.emit
        number = self.numbers[visit.original] = len(self.numbers) + 1
        focus = self.focus.load()
        in_focus = focus.equals(number)
        self.focus.store(emit.select(in_focus, 0, focus))
        for side, operand in enumerate(map(emit.value, sides_of(visit.copy))):
            if operand.constant:
                continue
            for component, part in enumerate(emit.components(operand)[:4]):
                for half, bits in enumerate(emit.to_words(part)):
                    if (side, component, half) not in self.operand_words:
                        self.operand_words[side, component, half] = self.control.counter(Merge.OR)
                    self.operand_words[side, component, half].store_if(in_focus, bits)

    def _watch(self, compare: Visit) -> None:
        """Emit code that notes a compare's outcomes, and how near to zero its operand was."""
        emit, relation = self.emit, COMPARES[compare.opcode]
        epsilon = self.watched[compare.original.origin or 0]
        seen, executions = self.control.counter(Merge.OR), self.control.counter(Merge.SUM)
        flips = self.control.counter(Merge.SUM) if epsilon else None  # each column costs a store in every run
        self.watches[compare.original] = Watch(seen.column, executions.column, flips.column if flips else None)
        outcomes = emit.components(compare.result)
        executions.add(len(outcomes))
        for outcome in outcomes:
            seen.set_bits(emit.select(outcome, TRUE, FALSE))
        if not relation.floating:
            left, right = compare.operands
            for equal in emit.components(left.equals(right)):
                seen.set_bits(emit.select(equal, ZERO, OUTSIDE))
            return
        classes = classify_operand(self.flow, compare, epsilon, epsilon or DEFAULT_EPSILON)
        for operand, outcome in zip(classes, outcomes, strict=True):
            if_small, if_large = emit.select(operand.zero, ZERO, INSIDE), emit.select(operand.nan, NAN, OUTSIDE)
            seen.set_bits(emit.select(operand.small, if_small, if_large))
            if flips:
                unequal = outcome if relation.test == "NotEqual" else ~outcome
                flips.add(emit.select(operand.in_band & unequal, 1, 0))


def _is_of_words(value: Value) -> bool:
    return value.scalar.width == 32


def classify_operand(flow: Flow, compare: Visit, epsilon: float, limit: float) -> list[OperandClass]:
    """Emit the class of each component of a float compare's operand.

    A constant side below `epsilon` stands for zero, and an operand below `limit` is small.
    """
    left, right = compare.operands
    left_size, right_size = (_measure_constant(flow, side) for side in compare.original.args)
    zero_sizes = [size for size in (left_size, right_size) if size == 0 or size < epsilon]
    if right_size in zero_sizes:
        operand = left
    elif left_size in zero_sizes:
        operand = right
    else:
        operand = left - right
    # Against a constant that is small but not zero, the rewrite changes the answer for zero too.
    zero_is_safe = not any(zero_sizes)
    return [_classify(part, limit, zero_is_safe) for part in operand.emitter.components(operand)]


def _classify(value: Value, limit: float, zero_is_safe: bool) -> OperandClass:
    """Emit the class of one float, from its bits.

    Float compares are what the device may get wrong, and one more of them can change how it treats the rest.
    """
    width = value.type.width
    words = value.emitter.to_words(value)
    sign_bit = 1 << (min(width, 32) - 1)
    negative = words[-1] >= sign_bit
    magnitude = [*words[:-1], words[-1] & (sign_bit - 1)]
    nan = ~_is_below(magnitude, float_bits(np.inf, width) + 1)
    zero, small = _is_below(magnitude, 1), _is_below(magnitude, max(float_bits(limit, width), 1))
    return OperandClass(value, zero, small, nan, negative, small & ~zero if zero_is_safe else small)


def _is_below(words: Sequence[Value], bound: int) -> Value:
    """Emit the test of whether a number of one or two words, the low one first, is less than a bound."""
    if len(words) == 1:
        return words[0] < bound
    low, high = words
    carry = low.emitter.select(low < (bound & 0xFFFFFFFF), 1, 0)
    return high < carry + (bound >> 32)


def sides_of(instruction: Instruction) -> list[int]:
    """Return the ids of the operands that steering may aim at. Of a clamp, they are the value and its upper bound."""
    if instruction.opcode == Op.ExtInst:
        _set, number, *operands = instruction.args
        if number == Glsl.SmoothStep:
            _lower_edge, upper_edge, value = operands
            return [value, upper_edge]
        return [operands[0], operands[-1]]
    has_two_sides = instruction.opcode in COMPARES or instruction.opcode in (*REMAINDERS, *BINARY_WRAPPING)
    return instruction.args[: 2 if has_two_sides else 1]


def read_constant_bits(flow: Flow, id: int) -> list[int] | None:
    """Return the bits of each component of a constant, or None if the id is no constant."""
    constant = flow.ctx.constants.get(id)
    return [part.bits for part in constant.components or (constant,)] if constant else None


def _measure_constant(flow: Flow, id: int) -> float:
    """Return the largest magnitude in a float constant, and infinity for anything else."""
    if (bits := read_constant_bits(flow, id)) is None:
        return np.inf
    size = flow.ctx.types.scalar(flow.ctx.type_of(id).id).width // 8
    return float(np.abs(np.array(bits, f"<u{size}").view(f"<f{size}")).max())
