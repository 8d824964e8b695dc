"""Stand-ins that the shader draws at random, so that no two unset values need be alike.

One run then tries as many values as it has invocations.
"""

from itertools import cycle

from gpuval.instrument.emit import IdEmitter
from gpuval.spirv.enums import Op

_SLOTS = 8  # of each kind; further unset values share them
_STEPS = 0xF5332000  # a float takes one of these digits, n, and is within 2 to the power n (n + 1) / 2
BY_LANE = 1  # the bit of a seed that gives each invocation values of its own


class Scatter:
    """The words that unset values take. With a seed of 0 they hold the host's two stand-ins."""

    def __init__(self, emit: IdEmitter) -> None:
        self._emit, self._slots = emit, cycle(range(_SLOTS))
        self._counters: dict[tuple[bool, int], int] = {}

    def _counter(self, is_float: bool, slot: int) -> int:
        if (is_float, slot) not in self._counters:
            self._counters[is_float, slot] = self._emit.counter()
        return self._counters[is_float, slot]

    def next_counter(self, is_float: bool) -> int:
        return self._counter(is_float, next(self._slots))

    def begin(self, seed: int, lane: int, float_bits: int, integer: int) -> None:
        """Before any is used. All four are values."""
        emit, word = self._emit, self._emit.word
        drawn = emit(Op.INotEqual, emit.bool, seed, word(0))
        own = emit(Op.IMul, emit.uint, lane, emit(Op.BitwiseAnd, emit.uint, seed, word(BY_LANE)))
        state = self._mixed(emit(Op.IAdd, emit.uint, self._mixed(seed), own))
        for slot in range(_SLOTS):
            bits = self._mixed(emit(Op.IAdd, emit.uint, state, word((slot + 1) * 0x9E3779B9 % 2**32)))
            for is_float, random, given in (
                (True, self._float(bits), float_bits),
                (False, self._integer(bits), integer),
            ):
                emit(Op.Store, 0, self._counter(is_float, slot), emit(Op.Select, emit.uint, drawn, random, given))

    def _mixed(self, value: int) -> int:
        emit = self._emit
        for factor in (0x85EBCA6B, 0xC2B2AE35):
            value = emit(Op.IMul, emit.uint, value, emit.word(factor))
            high = emit(Op.ShiftRightLogical, emit.uint, value, emit.word(15))
            value = emit(Op.BitwiseXor, emit.uint, value, high)
        return value

    def _integer(self, bits: int) -> int:
        """Of any length, as small ones matter most, and of either sign."""
        emit = self._emit
        size = emit(Op.BitwiseAnd, emit.uint, bits, emit.word(31))
        return emit(Op.ShiftRightArithmetic, emit.uint, self._mixed(bits), size)

    def _float(self, bits: int) -> int:
        """The bits of one within 1, 8, 64, 2**15 or 2**120."""
        emit, word = self._emit, self._emit.word
        place = emit(Op.BitwiseAnd, emit.uint, bits, word(7 << 2))
        step = emit(Op.BitwiseAnd, emit.uint, emit(Op.ShiftRightLogical, emit.uint, word(_STEPS), place), word(15))
        twice = emit(Op.IMul, emit.uint, step, emit(Op.IAdd, emit.uint, step, word(1)))
        exponent = emit(Op.IAdd, emit.uint, emit(Op.ShiftRightLogical, emit.uint, twice, word(1)), word(127 - 31))
        scale = emit(Op.Bitcast, emit.float, emit(Op.ShiftLeftLogical, emit.uint, exponent, emit.word(23)))
        return emit(Op.Bitcast, emit.uint, emit(Op.FMul, emit.float, emit(Op.ConvertSToF, emit.float, bits), scale))
