"""Forces the outcome of a compare whose operand is inside its epsilon, to see which outputs that can reach."""

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.probes import Probes
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_POSITIVE, _NEGATIVE, _TO_EQUAL = 1, 2, 4
FLIPS = (_POSITIVE | _NEGATIVE, _POSITIVE | _NEGATIVE | _TO_EQUAL)
# Two flips can cancel, and a pass need not make both.
MORE_FLIPS = (_POSITIVE, _NEGATIVE, _POSITIVE | _TO_EQUAL, _NEGATIVE | _TO_EQUAL)
# The instrumented copy may round an operand at the edge of the epsilon to the other side of it.
_MARGIN = 1 + 2**-8


class Flips:
    """The instrument of the near-zero contract."""

    def __init__(self, emit: IdEmitter, probes: Probes) -> None:
        self.emit, self.probes = emit, probes
        self.mode = emit.counter()

    def after(self, original: Instruction, args: list[int]) -> int:
        """The id to use in place of a compare's result, or 0."""
        epsilon = self.probes.watched.get(original.origin or 0)
        if not epsilon or not COMPARES[original.opcode].floating:
            return 0
        emit, mode = self.emit, self.emit(Op.Load, self.emit.uint, self.mode)

        def is_set(bit: int) -> int:
            return emit(Op.INotEqual, emit.bool, emit(Op.BitwiseAnd, emit.uint, mode, bit), emit.word(0))

        outcomes, to_true = [], is_set(emit.word(_TO_EQUAL))
        if COMPARES[original.opcode].test == "NotEqual":
            to_true = emit(Op.LogicalNot, emit.bool, to_true)
        operands = self.probes.operand_of(original, args, epsilon, epsilon * _MARGIN)
        for operand, outcome in zip(operands, emit.components(original.id, original.type), strict=True):
            forced = emit(
                Op.LogicalAnd, emit.bool, operand.in_band, is_set(emit.choose(operand.negative, _NEGATIVE, _POSITIVE))
            )
            outcomes.append(emit(Op.Select, emit.bool, forced, to_true, outcome))
        return emit(Op.CompositeConstruct, original.type, *outcomes) if len(outcomes) > 1 else outcomes[0]
