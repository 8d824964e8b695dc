"""Draws stand-ins at random inside the shader, so that no two unset values need be alike.

One run then tries as many values as it has invocations.
"""

from itertools import cycle

from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op

_SLOTS = 8  # for floats, and as many for integers; further unset values share them
_SCALE_DIGITS = 0xF5332000  # a float takes one of these hex digits, n, and is within 2 to the power n (n + 1) / 2
_GOLDEN_RATIO = 0x9E3779B9
BY_LANE = 1  # the bit of a seed that gives each invocation values of its own


class Scatter:
    """The words that unset values take. The parameter "scatter" is their seed, and 0 gives the host's two stand-ins."""

    def __init__(self, copy: InstrumentedCopy) -> None:
        self._copy, self._emit, self._slots = copy, copy.emit, cycle(range(_SLOTS))
        self._words: dict[tuple[bool, int], PrivateWord] = {}  # by whether it is for a float, and by slot
        self._drawn = False

    def _find_word(self, is_float: bool, slot: int) -> PrivateWord:
        if (is_float, slot) not in self._words:
            self._words[is_float, slot] = PrivateWord(self._emit)
        return self._words[is_float, slot]

    def load_next(self, is_float: bool) -> Value:
        """Emit a load of the bits for one more unset scalar."""
        return self._find_word(is_float, next(self._slots)).load()

    def draw(self, float_bits: Value, integer: Value) -> None:
        """Emit the code that fills the words, unless that was done. It must run before any is loaded."""
        if self._drawn:
            return
        self._drawn = True
        emit, seed = self._emit, self._copy.control_block.parameter("scatter").load()
        at_random = seed.differs(0)
        state = _hash(_hash(seed) + self._copy.lane.load() * (seed & BY_LANE))
        for slot in range(_SLOTS):
            bits = _hash(state + (slot + 1) * _GOLDEN_RATIO)
            self._find_word(True, slot).store(emit.select(at_random, self._make_float(bits), float_bits))
            self._find_word(False, slot).store(emit.select(at_random, self._make_integer(bits), integer))

    def _make_integer(self, bits: Value) -> Value:
        """Emit an integer of either sign and of any length, as small ones matter most."""
        return self._emit.compute(Op.ShiftRightArithmetic, _hash(bits), bits & 31)

    def _make_float(self, bits: Value) -> Value:
        """Emit the bits of a float that is within 1, 8, 64, 2**15 or 2**120."""
        emit = self._emit
        digit = (emit.word(_SCALE_DIGITS) >> (bits & (7 << 2))) & 15
        exponent = ((digit * (digit + 1)) >> 1) + (127 - 31)  # biased, and less the 31 bits of the integer
        scale = emit.bitcast(exponent << 23, emit.float32)
        return emit.bitcast(emit.convert(Op.ConvertSToF, bits, emit.float32) * scale, emit.uint)


def _hash(value: Value) -> Value:
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        value *= factor
        value ^= value >> 15
    return value
