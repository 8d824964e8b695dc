"""Forces the outcome of a compare whose operand is inside its epsilon, to see which outputs that can reach."""

from collections.abc import Mapping

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.probes import classify_operand
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.relations import COMPARES

# The bits of the parameter "flip": the signs of operand to force, and whether they count as equal to zero or unequal.
_POSITIVE, _NEGATIVE, _TO_EQUAL = 1, 2, 4
FLIPS = (_POSITIVE | _NEGATIVE, _POSITIVE | _NEGATIVE | _TO_EQUAL)
# Two flips can cancel, and a pass need not make both.
MORE_FLIPS = (_POSITIVE, _NEGATIVE, _POSITIVE | _TO_EQUAL, _NEGATIVE | _TO_EQUAL)
# The instrumented copy may round an operand at the edge of the epsilon to the other side of it.
_MARGIN = 1 + 2**-8


class Flips(Instrument):
    """The instrument of the near-zero contract."""

    opcodes = frozenset(opcode for opcode, relation in COMPARES.items() if relation.floating)

    def __init__(self, copy: InstrumentedCopy, epsilons: Mapping[int, float]) -> None:
        """`epsilons` has that of each compare, by origin."""
        super().__init__(copy)
        self._epsilons = epsilons

    def after(self, visit: Visit) -> None:
        epsilon = self._epsilons.get(visit.original.origin or 0)
        if not epsilon:
            return
        emit, flip = self.emit, self.control.parameter("flip").load()
        forced_outcome = (flip & _TO_EQUAL).differs(0)
        if COMPARES[visit.opcode].test == "NotEqual":
            forced_outcome = ~forced_outcome
        classes = classify_operand(self.flow, visit, epsilon, epsilon * _MARGIN)
        outcomes = []
        for operand, outcome in zip(classes, emit.components(visit.result), strict=True):
            sign_is_forced = (flip & emit.select(operand.negative, _NEGATIVE, _POSITIVE)).differs(0)
            outcomes.append(emit.select(operand.in_band & sign_is_forced, forced_outcome, outcome))
        visit.replace_result(emit.join(outcomes))
