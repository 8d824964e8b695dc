"""Moves values at random within a bound, and takes Vulkan's liberties with special ones."""

from math import inf
from random import Random

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.rounding.modes import Moves
from gpuval.instrument.rounding.precision import FloatRules
from gpuval.instrument.rounding.terms import Operand, Term, TermWriter
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.reflect.places import Place

Ask = tuple[str, frozenset[Place] | None]  # a field of Moves, or one of ImageFacts and the resources that it is about
ONE_STEP = 0.7  # times the ULP of 1 and a float's size, this rounds to one step from that float
NEARLY_HALF = 0.49  # of a step: rounding then gives either neighbour of a value, but keeps one that fits
_BEYOND_HALF = 0x1FFF  # the bits of a float that a 16-bit one lacks


class Mover:
    """The source of every move.

    A move depends on the run, the instruction and the value, and never on the invocation. So what is uniform stays
    uniform: barriers are still met by all, and the derivative of a constant is still zero.
    """

    def __init__(self, emit: IdEmitter) -> None:
        self.emit, self.writer = emit, TermWriter(emit)
        self.asked: dict[Ask, int] = {}  # the variable that holds each word of the control buffer
        self._dice = Random(0)

    def setting(self, name: str, about: frozenset[Place] | None = None) -> Term:
        emit = self.emit
        if (name, about) not in self.asked:
            self.asked[name, about] = emit.counter()
        word = self.writer.op(Op.Load, emit.uint, self.asked[name, about])
        return word if isinstance(Moves._field_defaults.get(name), int) else word.cast(Op.Bitcast, emit.float)

    def share(self, of: Term | None = None, anywhere: bool = False) -> Term:
        """From -1 to 1, for each component of a value. With `anywhere`, the same at all instructions."""
        emit, word = self.emit, self.setting("key")
        if of:
            word = (of.bits & self.setting("by_value")).op(Op.BitwiseXor, word)
        odd = [0x9E3779B1 if anywhere else int(self._dice.random() * 2**32) | 1 for _ in range(word.count)]
        word *= self.writer.term(emit.ctx.constants.id_of(word.type, odd if odd[1:] else odd[0]), word.type)
        share = word.cast(Op.ConvertSToF, emit.float) * (self.setting("gain") * 2.0**-31)
        return share.glsl(Glsl.FClamp, -1.0, 1.0).as_float(of.scalar if of else 0)

    def move(self, value: Term, bound: Operand, anywhere: bool = False) -> Term:
        """NaN, infinity and a zero that is not moved keep their bits."""
        step = self.share(value, anywhere) * bound
        return (value + step).where((abs(value) < inf) & step.differs(0.0), value)

    def underflow(self, result: Term, source: Term, rules: FloatRules) -> Term:
        """How far a result may be off because it is too small for its format, unless `source` is zero.

        The device that runs the copy may flush it, so the copy cannot tell what another would keep.
        """
        reach = self.setting("small").as_float(result.scalar) * (0.0 if rules.keeps_denormals else rules.tiny)
        return reach.where((abs(result) < rules.tiny) & source.differs(0.0), 0.0)

    def without_denormals(self, value: Term, rules: FloatRules) -> Term:
        """Each becomes zero or the smallest normal number, between which lies all that a device can make of it."""
        if rules.keeps_denormals:
            return value
        limit = self.setting("small").as_float(value.scalar) * rules.tiny
        raised = self.setting("raised").as_float(value.scalar) * rules.tiny
        if value.width == 64:
            return (value.glsl(Glsl.FSign) * raised).where(abs(value) < limit, value)
        # By the bits, as a device that flushes takes a denormal for zero. Less 1, a zero is the largest word.
        bits = value.bits
        small = (bits & 0x7FFFFFFF).op(Op.ISub, 1) < limit.bits.glsl(Glsl.UMax, 1).op(Op.ISub, 1)
        return ((bits & 0x80000000) | raised.bits).cast(Op.Bitcast, value.scalar).where(small, value)

    def without_specials(self, value: Term, rules: FloatRules) -> Term:
        """A compiler may assume that there is no NaN and no infinity, so any number can stand in for one."""
        if rules.keeps_specials:
            return value
        special = abs(value).test(Op.FUnordGreaterThan, rules.largest) & (self.setting("special") > 0.0)
        return self.setting("stand_in").as_float(value.scalar).where(special, value)

    def either_zero(self, value: Term, rules: FloatRules) -> Term:
        if rules.keeps_specials:
            return value
        return (value * self.setting("zero_sign").as_float(value.scalar)).where(value.equals(0.0), value)

    def relaxed(self, value: Term, rules: FloatRules) -> Term:
        """A 32-bit value as RelaxedPrecision may hold it."""
        value = self.without_specials(self.without_denormals(value, rules), rules)
        return self.move(value, (value.binade * rules.ulp).where(exceeds_half(value), 0.0))

    def before_narrowing(self, value: Term, rules: FloatRules) -> Term:
        """A value that is about to be rounded to the format of `rules`, so that it can round either way."""
        value = self.without_denormals(value, rules)
        if rules.fixed_rounding:
            return value
        return self.move(value, value.binade.at_least(rules.tiny) * (NEARLY_HALF * rules.ulp))


def exceeds_half(value: Term) -> Term:
    """Whether it has more significant bits than a 16-bit float."""
    return (value.bits & _BEYOND_HALF).differs(0)
