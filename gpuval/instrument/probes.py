"""What the instrumented copy notes in each invocation: blocks run, outcomes of compares, and their operands."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.instrument.emit import IdEmitter
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.constants import float_bits
from gpuval.spirv.ir.module import Instruction

# What a watched compare saw. Its operand is the side that is not a zero, or else the difference of the two sides.
ZERO, INSIDE, OUTSIDE, NAN, TRUE, FALSE = (1 << bit for bit in range(6))
DEFAULT_EPSILON = 1e-4  # what counts as near zero where no pass says
CLASS_NAMES = {ZERO: "zero", INSIDE: "inside epsilon", OUTSIDE: "outside", NAN: "nan"}


class Watch(Struct, frozen=True):
    """Where in a lane's record a watched compare has its words."""

    seen: int
    executions: int
    flips: int


class _OperandClass(NamedTuple):
    """Ids of booleans that describe one component of a float compare's operand."""

    zero: int
    small: int
    nan: int
    negative: int
    in_band: int  # a pass with this epsilon may change the outcome


class Probes:
    """The instrument that records coverage and compares.

    All is kept in private words and written once, as a store for each probe makes lavapipe slow to compile."""

    def __init__(self, emit: IdEmitter, flow: Flow, watched: Mapping[int, float], steering: bool) -> None:
        """`watched` gives the epsilon of each compare to watch, by origin; 0 where the bits must not change."""
        self.emit, self.flow, self.watched, self.steering = emit, flow, watched, steering
        self.words: list[int] = []  # the private variables that make up a lane's record
        self.bit_words: list[int] = []  # the places in the record that hold bits
        self.bits = 0
        self.outcome_bits: dict[Instruction, tuple[int, int]] = {}  # for all components false, and all true
        self.choice_bits: dict[Instruction, tuple[int, int]] = {}
        self.watches: dict[Instruction, Watch] = {}
        self.numbers: dict[Instruction, int] = {}  # what the host names to have a compare's operands logged
        self.focus = self.add_word()  # cleared once the operands are logged
        self.operand_words: dict[tuple[int, int, int], int] = {}  # by side, component and half

    def add_word(self, variable: int = 0) -> int:
        self.words.append(variable or self.emit.counter())
        return len(self.words) - 1

    @property
    def count_words(self) -> set[int]:
        """The places in the record that add up across invocations."""
        return {at for watch in self.watches.values() for at in (watch.executions, watch.flips)}

    def _or(self, word: int, value: int) -> None:
        self.emit.update(self.words[word], Op.BitwiseOr, value)

    def mark(self, condition: int = 0) -> int:
        """Sets a new bit here, if the condition holds, and returns its number."""
        if self.bits % 32 == 0:
            self.bit_words.append(self.add_word())
        mask = 1 << self.bits % 32
        self._or(self.bit_words[-1], self.emit.choose(condition, mask) if condition else self.emit.word(mask))
        self.bits += 1
        return self.bits - 1

    def compare(self, original: Instruction, args: list[int]) -> None:
        emit = self.emit
        if self.steering:
            vector = emit.ctx.types[original.type].count
            all_true = emit(Op.All, emit.bool, original.id) if vector else original.id
            all_false = emit(Op.LogicalNot, emit.bool, emit.any(original.id, original.type))
            self.outcome_bits[original] = self.mark(all_false), self.mark(all_true)
            self.log_operands(original, args)
        if original.origin in self.watched:
            self._watch(original, args)

    def choice(self, select: Instruction, condition: int) -> None:
        """Each compare of `a && b` can go both ways and the whole never hold, so a select has bits of its own."""
        emit, ctx = self.emit, self.flow.ctx
        decided_by = ctx.definition(select.args[0])
        if (
            self.steering
            and decided_by.type == emit.bool
            and decided_by.opcode not in COMPARES
            and ctx.block_of(decided_by)
        ):
            self.choice_bits[select] = self.mark(emit(Op.LogicalNot, emit.bool, condition)), self.mark(condition)

    def log_operands(self, original: Instruction, operands: list[int]) -> None:
        """Keeps those of the first execution, if this is the compare or switch in focus."""
        emit, focus = self.emit, self.words[self.focus]
        self.numbers[original] = len(self.numbers) + 1
        wanted = emit(Op.Load, emit.uint, focus)
        chosen = emit(Op.IEqual, emit.bool, wanted, emit.word(self.numbers[original]))
        emit(Op.Store, 0, focus, emit(Op.Select, emit.uint, chosen, emit.word(0), wanted))
        for side, operand in enumerate(operands):
            if self.flow.ctx.constants.get(sides_of(original)[side]):
                continue
            type_id = self.flow.ctx.type_of(sides_of(original)[side]).id
            for component, part in enumerate(emit.components(operand, type_id)[:4]):
                for half, bits in enumerate(emit.bits(part, type_id)):
                    if (side, component, half) not in self.operand_words:
                        self.operand_words[side, component, half] = self.add_word()
                    word = self.words[self.operand_words[side, component, half]]
                    emit(Op.Store, 0, word, emit(Op.Select, emit.uint, chosen, bits, emit(Op.Load, emit.uint, word)))

    def _watch(self, original: Instruction, args: list[int]) -> None:
        emit, relation = self.emit, COMPARES[original.opcode]
        self.watches[original] = watch = Watch(self.add_word(), self.add_word(), self.add_word())
        epsilon = self.watched[original.origin or 0]
        outcomes = emit.components(original.id, original.type)
        emit.update(self.words[watch.executions], Op.IAdd, emit.word(len(outcomes)))
        for outcome in outcomes:
            self._or(watch.seen, emit.choose(outcome, TRUE, FALSE))
        if not relation.floating:
            for equal in emit.components(emit(Op.IEqual, original.type, *args), original.type):
                self._or(watch.seen, emit.choose(equal, ZERO, OUTSIDE))
            return
        operands = self.operand_of(original, args, epsilon, epsilon or DEFAULT_EPSILON)
        for (zero, small, nan, _, in_band), outcome in zip(operands, outcomes, strict=True):
            kind = emit(Op.Select, emit.uint, small, emit.choose(zero, ZERO, INSIDE), emit.choose(nan, NAN, OUTSIDE))
            self._or(watch.seen, kind)
            if epsilon:
                unequal = outcome if relation.test == "NotEqual" else emit(Op.LogicalNot, emit.bool, outcome)
                flipped = emit.choose(emit(Op.LogicalAnd, emit.bool, in_band, unequal), 1)
                emit.update(self.words[watch.flips], Op.IAdd, flipped)

    def operand_of(self, original: Instruction, args: list[int], epsilon: float, limit: float) -> list[_OperandClass]:
        """For each component. A constant below `epsilon` stands for zero, and an operand below `limit` is small."""
        emit, ctx = self.emit, self.flow.ctx
        type_id = ctx.type_of(original.args[0]).id
        sizes = [constant_size(self.flow, operand) for operand in original.args]
        zeros = [side for side in (1, 0) if sizes[side] == 0 or sizes[side] < epsilon]
        operand = args[1 - zeros[0]] if zeros else emit(Op.FSub, type_id, *args)
        # Against a constant that is small but no zero, the rewrite changes the answer for zero too.
        exact = not any(sizes[side] for side in zeros)
        found = []
        for part in emit.components(operand, type_id):
            zero, small, nan, negative = self._classify(part, ctx.types.scalar(type_id).id, limit)
            in_band = emit(Op.LogicalAnd, emit.bool, small, emit(Op.LogicalNot, emit.bool, zero)) if exact else small
            found.append(_OperandClass(zero, small, nan, negative, in_band))
        return found

    def _classify(self, value: int, scalar: int, epsilon: float) -> tuple[int, int, int, int]:
        """Whether a float is zero, below epsilon, NaN, and negative.

        By its bits: float compares are what the device may get wrong, and one more can change how it treats the rest.
        """
        emit, width = self.emit, self.emit.ctx.types[scalar].width
        *low, high = emit.bits(value, scalar)
        negative = emit(Op.UGreaterThanEqual, emit.bool, high, emit.word(1 << min(width, 32) - 1))
        high = emit(Op.BitwiseAnd, emit.uint, high, emit.word((1 << min(width, 32) - 1) - 1))

        def below(bits: int) -> int:
            if not low:
                return emit(Op.ULessThan, emit.bool, high, emit.word(bits))
            carry = emit.choose(emit(Op.ULessThan, emit.bool, low[0], emit.word(bits & 0xFFFFFFFF)), 1)
            return emit(Op.ULessThan, emit.bool, high, emit(Op.IAdd, emit.uint, emit.word(bits >> 32), carry))

        nan = emit(Op.LogicalNot, emit.bool, below(float_bits(np.inf, width) + 1))
        return below(1), below(max(float_bits(epsilon, width), 1)), nan, negative


def sides_of(i: Instruction) -> list[int]:
    """The operands that steering may aim at. Of a clamp, they are the value and its upper bound."""
    if i.opcode == Op.ExtInst:
        return [i.args[2], i.args[-1]]
    return i.args[: 2 if i.opcode in COMPARES else 1]


def constant_parts(flow: Flow, id: int) -> list[int] | None:
    """The bits of each component of a constant."""
    constant = flow.ctx.constants.get(id)
    return [part.bits for part in constant.components or (constant,)] if constant else None


def constant_size(flow: Flow, id: int) -> float:
    """The largest magnitude in a float constant, and infinity for anything else."""
    if (parts := constant_parts(flow, id)) is None:
        return np.inf
    size = flow.ctx.types.scalar(flow.ctx.type_of(id).id).width // 8
    return float(np.abs(np.array(parts, f"<u{size}").view(f"<f{size}")).max())
