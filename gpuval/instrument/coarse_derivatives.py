"""Tells when a shader needs a fine derivative, and asks for one that may be coarse.

A fine derivative along x is taken in each row of a quad, and a coarse one in only one row, for all four pixels. Vulkan
lets a plain derivative be either. For a smooth value the two hardly differ on a real screen, though they do on
generated inputs. So only three uses count, in which they differ on any screen:

- The derivative is combined with whether the pixel's column or row is odd, which recovers the neighbour's value.
- It is taken of a step, such as the result of `step`, of `floor` or of a conversion from an integer.
- Its own derivative is taken, which for a coarse one is always zero.
"""

from functools import cached_property

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import BuiltIn, Capability, Glsl, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

MAY_BE_COARSE = "a derivative that must be fine and may be coarse"
_MAY_BE_COARSE = (Op.DPdx, Op.DPdy, Op.Fwidth, Op.DPdxCoarse, Op.DPdyCoarse, Op.FwidthCoarse)
# These hand a value on as it is.
_MOVES = (
    *(Op.Variable, Op.AccessChain, Op.Load, Op.Store, Op.CopyObject, Op.FunctionParameter),
    *(Op.CompositeExtract, Op.CompositeConstruct, Op.VectorShuffle, Op.FConvert),
)
_PRODUCTS = (Op.FMul, Op.VectorTimesScalar)
_LINEAR = (*_MOVES, *_PRODUCTS, Op.FAdd, Op.FSub, Op.FNegate)
_GLSL_STEPS = {(GLSL, number) for number in (Glsl.Step, Glsl.Floor, Glsl.Ceil, Glsl.Round, Glsl.Trunc, Glsl.FSign)}
_GLSL_BLENDS = {(GLSL, Glsl.FMix), (GLSL, Glsl.Fma)}
_POSITIONS = {("builtin", BuiltIn.FragCoord, 0), ("builtin", BuiltIn.SubgroupLocalInvocationId, 0)}
_NOTICEABLE = 1 / 8  # the share of the slope by which the two rows of a quad must differ


class CoarseDerivatives(Instrument):
    """The instrument that makes such a derivative an undefined value where the fine and the coarse one differ."""

    opcodes = _MAY_BE_COARSE

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self._values, self._uses = undefined_values, _DerivativeUses(self.flow)

    def after(self, visit: Visit) -> None:
        if not self._uses.must_be_fine(visit.original):
            return
        emit, (operand,) = self.emit, visit.operands
        emit.ctx.add_capability(Capability.DerivativeControl)
        between_rows = abs(emit(Op.DPdyFine, emit(Op.DPdxFine, operand)))  # the same as that between the columns
        differ = between_rows > emit(Op.FwidthFine, operand) * _NOTICEABLE
        self._values.replace(visit, MAY_BE_COARSE, Condition(differ))


class _DerivativeUses:
    """What the code of one entry point tells about the uses of its derivatives."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._ctx = flow, flow.ctx

    def must_be_fine(self, derivative: Instruction) -> bool:
        """Tell whether a derivative has one of the three uses that the head of this file lists."""
        (operand,) = derivative.operand_ids()
        if self._ctx.definition(operand) in self._steps:
            return True
        copies = self._flow.graph.forward_slice([derivative], by_control=False, only=_MOVES)
        if any(OP_CLASSES[user.opcode] == "Derivative" for user in self._list_users(copies)):
            return True
        if not self._parities:
            return False
        linear = self._flow.graph.forward_slice([derivative], by_control=False, only=_LINEAR)
        if any(map(self._is_weighted_by_parity, self._list_users(linear))):
            return True
        sums = (user for user in self._list_users(copies) if user.opcode in (Op.FAdd, Op.FSub))
        return any(map(self._runs_by_parity, sums))

    def _list_users(self, values: set[Instruction]) -> set[Instruction]:
        return {user for value in values if value.id for user in self._ctx.users(value.id)}

    def _is_weighted_by_parity(self, instruction: Instruction) -> bool:
        weighs = instruction.opcode in (*_PRODUCTS, Op.Select) or self._ctx.extended(instruction) in _GLSL_BLENDS
        return weighs and not self._parities.isdisjoint(instruction.operand_ids())

    def _runs_by_parity(self, instruction: Instruction) -> bool:
        block = self._ctx.block_of(instruction)
        assert block
        return any(branch.terminator.operand_ids()[0] in self._parities for branch in self._flow.deciders_of(block))

    @cached_property
    def _steps(self) -> set[Instruction]:
        """The values that are constant between jumps: the results of a step, and their copies that hold no other."""
        steps = set(filter(self._is_step, self._flow.code))
        copies = self._flow.graph.forward_slice(steps, by_control=False, only=_MOVES)
        reused = (each for each in copies if not self._holds_only(each, copies))
        return copies - self._flow.graph.forward_slice(reused, by_control=False, only=_MOVES)

    def _holds_only(self, variable: Instruction, values: set[Instruction]) -> bool:
        """Tell whether nothing but these values is assigned to an instruction. That is so of any but a variable."""
        return all(self._ctx.definition(id) in values for id in self._flow.assigned.get(variable.id, ()))

    def _is_step(self, instruction: Instruction) -> bool:
        if instruction.opcode == Op.Select:
            _condition, *choices = instruction.operand_ids()
            return all(map(self._ctx.constants.get, choices))
        return instruction.opcode in (Op.ConvertSToF, Op.ConvertUToF) or self._ctx.extended(instruction) in _GLSL_STEPS

    @cached_property
    def _parities(self) -> set[int]:
        """The ids of the values that come from whether the pixel's column or row is odd, and from no other input."""
        seeds = [each for each in self._flow.code if self._takes_parity(each) and self._is_of_position(each)]
        return {each.id for each in self._flow.graph.forward_slice(seeds) if each.id and self._is_of_position(each)}

    def _is_of_position(self, instruction: Instruction) -> bool:
        """Tell whether a value is computed from no input but the pixel's position."""
        return all(place in _POSITIONS for place, _ in self._flow.graph.source_set([instruction.id]))

    def _takes_parity(self, instruction: Instruction) -> bool:
        """Tell whether it is `x & 1`, `x & 2`, `x % 2`, or the `fract` or `floor` of half of x."""
        if instruction.opcode == Op.BitwiseAnd:
            return self._has_operand(instruction, 1) or self._has_operand(instruction, 2)
        if instruction.opcode in (Op.UMod, Op.SMod, Op.SRem, Op.FMod, Op.FRem):
            return self._has_operand(instruction, 2)
        if self._ctx.extended(instruction) not in ((GLSL, Glsl.Fract), (GLSL, Glsl.Floor)):
            return False
        operand = self._ctx.definition(instruction.operand_ids()[-1])
        if operand.opcode == Op.FDiv:
            return self._has_operand(operand, 2)
        return operand.opcode in _PRODUCTS and self._has_operand(operand, 0.5)

    def _has_operand(self, instruction: Instruction, number: float) -> bool:
        """Tell whether some operand is a constant with this number in each component."""
        for id in instruction.operand_ids():
            operand = self._ctx.definition(id)
            if operand.opcode == Op.CompositeConstruct:  # a compiler may widen a scalar at run time
                id = operand.operand_ids()[0]
            constant = self._ctx.constants.get(id)
            if constant and all(part.value == number for part in constant.components or (constant,)):
                return True
        return False
