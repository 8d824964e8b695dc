"""Picks the step that evaluates each instruction of a block."""

from functools import partial
from typing import NamedTuple

from gpuval.spirv.analysis.ranges.accesses import Accesses
from gpuval.spirv.analysis.ranges.arithmetic import Arithmetic
from gpuval.spirv.analysis.ranges.composites import Composites
from gpuval.spirv.analysis.ranges.floats import at_half_precision
from gpuval.spirv.analysis.ranges.intervals import ANY, Interval, contains
from gpuval.spirv.analysis.ranges.logic import Logic
from gpuval.spirv.analysis.ranges.scalars import UNDEFINED, FlatType, ScalarNode, Symbol, Value
from gpuval.spirv.analysis.ranges.state import Step, WalkState
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Block, Instruction

_DO_NOTHING = (Op.Nop, Op.SelectionMerge, Op.LoopMerge)
_RELAXED_INTEGERS = Interval(-(1 << 15), (1 << 15) - 1)  # what RelaxedPrecision is sure to keep


class BlockSteps(NamedTuple):
    """The instructions of a block that do something."""

    phis: list[Instruction]
    steps: list[tuple[Instruction, Step | None]]  # a call has no step, as it is the walker's to follow
    terminator: Instruction


class Steps(dict[Block, BlockSteps]):
    """The steps of each block, picked on first use."""

    def __init__(self, state: WalkState, accesses: Accesses) -> None:
        self._state, self._ctx, self._accesses = state, state.ctx, accesses
        self._arithmetic = Arithmetic(state)
        self._logic = Logic(state)
        self._by_opcode = accesses.steps | Composites(state).steps
        ctx = state.ctx
        decorated = ctx.decorations.by_id
        self._relaxed = {id for id in decorated if ctx.decoration(id, Decoration.RelaxedPrecision) is not None}
        self._has_halves = any(each.opcode == Op.TypeFloat and each.width == 16 for each in ctx.types.by_id.values())

    def __missing__(self, block: Block) -> BlockSteps:
        found = BlockSteps([], [], block.terminator)
        for instruction in block.body:
            if instruction is found.terminator or instruction.opcode in _DO_NOTHING or is_debug(self._ctx, instruction):
                continue
            if instruction.type:
                self._accesses.check_result(instruction)
            if instruction.opcode == Op.Phi:
                found.phis.append(instruction)
            elif instruction.opcode == Op.FunctionCall:
                found.steps.append((instruction, None))
            else:
                found.steps.append((instruction, self._pick(instruction)))
        self[block] = found
        return found

    def _pick(self, instruction: Instruction) -> Step:
        step = self._by_opcode.get(instruction.opcode)
        step = step or self._logic.find_step(instruction) or self._arithmetic.find_step(instruction)
        if not step:
            return self._accesses.evaluate_other
        if (self._relaxed or self._has_halves) and instruction.type and self._may_use_halves(instruction):
            return partial(self._run_at_half_precision, step)
        return step

    def _may_use_halves(self, instruction: Instruction) -> bool:
        """Tell whether a driver may work the instruction out in 16 bits."""
        shape = self._state.shapes[instruction.type]
        if shape.scalar == Op.TypeFloat and shape.width == 16:
            return True
        ids = [instruction.id, *instruction.operand_ids()]
        if self._has_halves and shape.scalar == Op.TypeBool:  # a compare of halves may flush their denormals
            return any(self._ctx.definition(id).type and self._state.shape_of(id).width == 16 for id in ids)
        return not self._relaxed.isdisjoint(ids)

    def _run_at_half_precision(self, step: Step, instruction: Instruction) -> Value:
        state = self._state
        operands = {id: state.values[id] for id in instruction.operand_ids() if state.values[id]}
        state.values.update({id: self._blur(value, state.shape_of(id)) for id, value in operands.items()})
        result = step(instruction)
        state.values.update(operands)
        return self._blur(result, state.shapes[instruction.type])

    def _blur(self, value: Value, shape: FlatType) -> Value:
        """Return a value as it may be after a stay in 16 bits."""
        if shape.scalar not in (Op.TypeFloat, Op.TypeInt):
            return value
        blurred = []
        for scalar in value:
            values = self._state.range_of(scalar)
            if scalar.symbol is UNDEFINED.symbol:
                symbol = scalar.symbol
            elif shape.scalar == Op.TypeFloat:
                symbol = Symbol(at_half_precision(values))
            else:
                symbol = scalar.symbol if contains(_RELAXED_INTEGERS, values) else Symbol(ANY)
            blurred.append(ScalarNode(symbol, (scalar,)))
        return tuple(blurred)
