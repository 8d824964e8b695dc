"""Coverage beyond blocks: what loops, switches and integer operations did."""

from collections.abc import Iterator

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.probes import Probes
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.module import Block, Instruction

CHOOSING = (Glsl.UMin, Glsl.SMin, Glsl.UMax, Glsl.SMax, Glsl.UClamp, Glsl.SClamp)
_ROUNDS = (3, 4, 6)  # visits to a loop's header; the first two make one iteration


class ArithmeticCoverage:
    """The instrument that tells a trivial shape from one in which each extent and stride matters.

    It marks loops that went round again, each label of a switch, each outcome of a compare, both sides of `min`, `max`
    and `clamp`, products of two numbers above 1, and quotients and remainders that are not 0.
    """

    def __init__(self, emit: IdEmitter, flow: Flow, probes: Probes) -> None:
        self.emit, self.flow, self._mark = emit, flow, probes.mark
        self._rounds = {i.args[0]: emit.counter() for i in flow.code if i.opcode == Op.LoopMerge}  # by merge block

    def begin_block(self, block: Block) -> None:
        emit, merge = self.emit, block.merge
        if block.id in self._rounds:
            emit(Op.Store, 0, self._rounds[block.id], emit.word(0))
        if merge and merge.opcode == Op.LoopMerge:
            rounds = emit.update(self._rounds[merge.args[0]], Op.IAdd, emit.word(1))
            for number in _ROUNDS:
                self._mark(emit(Op.IEqual, emit.bool, rounds, emit.word(number)))

    def before_switch(self, switch: Instruction, selector: int) -> None:
        type_id = self.flow.ctx.type_of(switch.args[0]).id
        for literal in switch_cases(switch) if self._is_word(type_id) else ():
            self._mark(self.emit(Op.IEqual, self.emit.bool, selector, self.emit.word(literal)))

    def after(self, original: Instruction, args: list[int]) -> None:
        for condition in self._conditions(original, args):
            self._mark(condition)

    def _is_word(self, type_id: int) -> bool:
        type_ = self.flow.ctx.types[type_id]
        return type_.opcode == Op.TypeInt and type_.width == 32

    def _conditions(self, i: Instruction, args: list[int]) -> Iterator[int]:
        emit, ctx = self.emit, self.flow.ctx

        def above(value: int, bound: int) -> int:
            return emit(Op.UGreaterThan, emit.bool, value, emit.word(bound))

        if i.opcode in COMPARES and self._is_word(ctx.type_of(i.args[0]).id):
            yield from (i.id, emit(Op.LogicalNot, emit.bool, i.id))
        elif not (i.type and self._is_word(i.type)):
            return
        elif i.opcode == Op.IMul and not any(ctx.constants.operands(i)):
            yield above(i.id, 0)
            yield emit(Op.LogicalAnd, emit.bool, above(args[0], 1), above(args[1], 1))
        elif i.opcode in (Op.UDiv, Op.SDiv, Op.ShiftRightLogical, Op.UMod, Op.SMod):
            yield from (above(i.id, 0), above(i.id, 1), emit(Op.INotEqual, emit.bool, i.id, args[0]))
        elif (extended := ctx.extended(i)) and extended[0] == "GLSL.std.450" and extended[1] in CHOOSING:
            yield from (emit(Op.INotEqual, emit.bool, i.id, operand) for operand in args[2:])
