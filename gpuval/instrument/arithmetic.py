"""Coverage beyond blocks: what loops, switches and integer operations did."""

from collections.abc import Iterator

from gpuval.instrument.block_coverage import BlockCoverage
from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.module import Block

CHOOSING = (Glsl.UMin, Glsl.SMin, Glsl.UMax, Glsl.SMax, Glsl.UClamp, Glsl.SClamp)
_DIVIDING = (Op.UDiv, Op.SDiv, Op.ShiftRightLogical, Op.UMod, Op.SMod)
_MARKED_VISITS = (3, 4, 6)  # to a loop's header; the first two make one iteration


class ArithmeticCoverage(Instrument):
    """The instrument that tells a trivial shape from one in which each extent and stride matters.

    It marks loops that went round again, each label of a switch, each outcome of a compare, both sides of `min`, `max`
    and `clamp`, products of two numbers above 1, and quotients and remainders that are not 0.
    """

    opcodes = frozenset({Op.Switch, Op.IMul, Op.ExtInst, *COMPARES, *_DIVIDING})

    def __init__(self, copy: InstrumentedCopy, coverage: BlockCoverage) -> None:
        super().__init__(copy)
        self._coverage = coverage
        merges = (each.operand_ids()[0] for each in self.flow.code if each.opcode == Op.LoopMerge)
        self._visits = {label: PrivateWord(self.emit) for label in merges}  # to each loop's header, by its merge block

    def begin_block(self, block: Block) -> None:
        if block.id in self._visits:
            self._visits[block.id].store(0)
        if (merge := block.merge) and merge.opcode == Op.LoopMerge:
            visits = self._visits[merge.operand_ids()[0]].add(1)
            for number in _MARKED_VISITS:
                self._coverage.mark(visits.equals(number))

    def before(self, visit: Visit) -> None:
        if visit.opcode == Op.Switch and _is_word(selector := visit.operand(0)):
            for literal in switch_cases(visit.original):
                self._coverage.mark(selector.equals(literal))

    def after(self, visit: Visit) -> None:
        for condition in self._emit_conditions(visit):
            self._coverage.mark(condition)

    def _emit_conditions(self, visit: Visit) -> Iterator[Value]:
        """Yield each condition on an instruction's operands and result that is worth a bit."""
        ctx, result = self.flow.ctx, visit.result
        if visit.opcode in COMPARES:
            if _is_word(visit.operand(0)):
                yield from (result, ~result)
        elif not _is_word(result):
            return
        elif visit.opcode == Op.IMul:
            if not any(ctx.constants.operands(visit.original)):
                left, right = visit.operands
                yield self._exceeds(result, 0)
                yield self._exceeds(left, 1) & self._exceeds(right, 1)
        elif visit.opcode in _DIVIDING:
            dividend, _divisor = visit.operands
            yield from (self._exceeds(result, 0), self._exceeds(result, 1), result.differs(dividend))
        elif ctx.extended(visit.original) in [(GLSL, number) for number in CHOOSING]:
            for operand in visit.operands:
                yield result.differs(operand)

    def _exceeds(self, value: Value, bound: int) -> Value:
        return self.emit.compare(Op.UGreaterThan, value, bound)


def _is_word(value: Value) -> bool:
    return value.type.opcode == Op.TypeInt and value.type.width == 32
