"""What the probe asks. Each question is one expression or one construct, and gets a shader of its own.

A driver's answer to `x == 0` can change once the same shader also computes `abs(x) < 1e-4`.
"""

from collections.abc import Iterator
from enum import StrEnum
from itertools import product

from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.probe.floats import Precision

WORKAROUND = "eliminate-float-equals-zero"
UNIFY = "unify-const"
LEAST_NORMAL = 1.1754944e-38  # of 32 bits, rounded up
MAX_EPSILON = 1000.0


class Stage(StrEnum):
    """The shader stage in which a question is asked."""

    COMPUTE = "compute"
    FRAGMENT = "fragment"
    VERTEX = "vertex"  # for constructs only


class Subject(StrEnum):
    """The floating-point behaviour or the construct that a question tests."""

    LOADED = "loaded operand"
    CANCELLATION = "cancellation"
    RESIDUE = "fma residue"
    EVERY = "every float"
    SIGNED_ZERO = "signed zero"
    NAN = "NaN"
    DENORMAL = "denormal flushing"
    CONSTANTS = "duplicated constants"
    MIN_MAX = "vector min, max, clamp"
    BITWISE = "vector and, or, xor"
    PACKING = "4x8 packing"
    MATRIX = "matrix times vector"
    SWITCH = "switch"
    SELECT = "select"
    SIGN = "negate and abs"
    UNSIGNED_ZERO = "unsigned equals zero"
    ATOMIC_STORE = "workgroup atomic store"
    UNIFORM_VECTOR = "uniform vector component"
    DISCARD = "discard"
    RELAXED = "mediump arithmetic"
    SPECIALISATION = "specialisation constants"
    POSITION = "position"


class Construct(Struct, frozen=True):
    """Something that drivers have miscompiled, the pass that avoids it, and the shaders that ask about it."""

    workaround: str
    variants: tuple[str, ...]  # a shader for each, at each stage and precision
    precisions: tuple[Precision, ...] = (Precision.SINGLE, Precision.HALF, Precision.DOUBLE)  # of integers, their width
    stages: tuple[Stage, ...] = tuple(Stage)


BYTES = "bytes"  # the variant for integers of 8 bits, which is asked beside those of 16
_SINGLE, _WIDE, _KINDS = (Precision.SINGLE,), (Precision.SINGLE, Precision.DOUBLE), ("floats", "integers")
_DISCARDS = ("before the output", "after the output", "in a function", "in a loop", "before a store", "as terminate")
_POSITIONS = tuple(f"{where}, {how}" for where in ("variable", "block") for how in ("read back", "rasterised"))
CONSTRUCTS = {
    Subject.MIN_MAX: Construct("scalarize-min-max-clamp", (*_KINDS, BYTES)),
    Subject.BITWISE: Construct("scalarize-bitwise", ("integers", BYTES)),
    Subject.PACKING: Construct("expand-pack-4x8", ("floats",), _SINGLE),
    Subject.MATRIX: Construct("expand-matrix-times-vector", ("floats",)),
    Subject.SWITCH: Construct("switch-to-if", ("integers", "with a continue")),
    Subject.SELECT: Construct("select-to-branch", _KINDS),
    Subject.SIGN: Construct("float-sign-by-bits", ("floats",)),
    Subject.UNSIGNED_ZERO: Construct("unsigned-equals-zero", ("integers", BYTES)),
    Subject.ATOMIC_STORE: Construct("atomic-store-to-exchange", ("integers",), _WIDE, (Stage.COMPUTE,)),
    Subject.UNIFORM_VECTOR: Construct("load-whole-vectors", _KINDS, _WIDE),
    Subject.DISCARD: Construct("discard-to-demote", _DISCARDS, _SINGLE, (Stage.FRAGMENT,)),
    Subject.RELAXED: Construct("full-precision", _KINDS, (Precision.RELAXED,)),
    Subject.SPECIALISATION: Construct("bake-spec-constants", ("defaults", "given values")),
    Subject.POSITION: Construct("invariant-position", _POSITIONS, _SINGLE, (Stage.VERTEX,)),
}


class Compare(StrEnum):
    """A SPIR-V opcode that tests floats for equality or inequality."""

    ORD_EQUAL = "OpFOrdEqual"
    UNORD_EQUAL = "OpFUnordEqual"
    ORD_NOT_EQUAL = "OpFOrdNotEqual"
    UNORD_NOT_EQUAL = "OpFUnordNotEqual"

    @property
    def equal(self) -> bool:
        """Whether it tests for equality, and not for inequality."""
        return "Not" not in self

    @property
    def ordered(self) -> bool:
        """Whether it is false for NaN."""
        return "Unord" not in self


COMPUTED = (Subject.CANCELLATION, Subject.RESIDUE)
_EXPRESSIONS = {
    Subject.LOADED: "x",
    Subject.EVERY: "x",
    Subject.CANCELLATION: "x + y - x - z",
    Subject.RESIDUE: "fma(x, y, -(x * y))",
    Subject.SIGNED_ZERO: "signbit(x + 0)",
    Subject.NAN: "x != x",
    Subject.DENORMAL: "bits(x + x) are not zero",
    Subject.CONSTANTS: "x is 0.5 or 2",
}


def epsilon_text(epsilon: float) -> str:
    """Format an epsilon as a user would type it."""
    return "1e-4" if epsilon == 1e-4 else repr(epsilon).removesuffix(".0")


class Question(Struct, frozen=True):
    """One floating-point expression, or one variant of a construct, to ask at one stage and precision."""

    stage: Stage
    precision: Precision
    subject: Subject
    compare: Compare | None = None  # against zero, where that is what the subject is about
    epsilon: float | None = None  # of the workaround, where it is applied
    unified: bool = False
    variant: str = ""  # of a construct

    @property
    def rewrite(self) -> str:
        """The pass that makes this question's shader, as -p takes it, or "" for an original."""
        if self.epsilon is not None:
            return f"{WORKAROUND}:epsilon={epsilon_text(self.epsilon)}"
        return UNIFY if self.unified else ""

    @property
    def expression(self) -> str:
        """What the question asks, in GLSL-like notation for a message."""
        if self.variant:
            return f"{self.subject} ({self.variant})"
        operand = _EXPRESSIONS[self.subject]
        if not self.compare:
            return f"{operand}, unified" if self.unified else operand
        if self.epsilon is None:
            return f"{operand} {'==' if self.compare.equal else '!='} 0"
        if_equal, if_unequal = ("<", ">=") if self.epsilon else ("<=", ">")
        return f"abs({operand}) {if_equal if self.compare.equal else if_unequal} {epsilon_text(self.epsilon)}"


class Options(Struct, frozen=True, kw_only=True):
    """The settings of a probe run, which decide its questions and their operands."""

    seed: int = 0
    exhaustive: bool = False
    epsilons: tuple[float, ...] = ()  # beside those that are always tried
    stages: tuple[Stage, ...] = tuple(Stage)
    precisions: tuple[Precision, ...] = tuple(Precision)
    share: tuple[int, int] = (0, 1)  # (k, n): this worker takes every nth question, from the kth

    def __post_init__(self) -> None:
        for epsilon in self.epsilons:
            if not 0 <= epsilon <= MAX_EPSILON:
                raise InputError(f"an epsilon must be from 0 to {MAX_EPSILON:g}, not {epsilon}")

    def ladder(self, precision: Precision) -> list[float]:
        """Return the epsilons to try, smallest first, without those that come to the same shader."""
        usual = [0.0, LEAST_NORMAL, 1e-4]
        if precision.narrow:
            usual.append(1e-2)
        distinct: dict[float, float] = {}
        for epsilon in (*usual, *self.epsilons):
            distinct.setdefault(precision.epsilon_in_effect(epsilon), epsilon)
        return sorted(distinct.values())


def questions(options: Options) -> list[Question]:
    """Return this worker's share of the questions: those about floats, and then those about constructs."""
    first, step = options.share
    places = list(product(dict.fromkeys(options.stages), dict.fromkeys(options.precisions)))
    floats = [
        each
        for stage, width in places
        if stage is not Stage.VERTEX
        for each in _list_float_questions(stage, width, options)
    ]
    return [*floats, *(question for place in places for question in _list_constructs(*place))][first::step]


def _list_constructs(stage: Stage, precision: Precision) -> Iterator[Question]:
    """Yield the questions about constructs for one stage and precision."""
    for subject, construct in CONSTRUCTS.items():
        if stage in construct.stages and precision in construct.precisions:
            variants = (each for each in construct.variants if each != BYTES or precision is Precision.HALF)
            yield from (Question(stage, precision, subject, variant=variant) for variant in variants)


def _list_float_questions(stage: Stage, precision: Precision, options: Options) -> Iterator[Question]:
    """Yield the questions about floats for one stage and precision, each compare also in its rewritten forms."""
    forms = (None, *options.ladder(precision))
    for subject, compares in _choose_compares(precision, options.exhaustive).items():
        for compare, epsilon in product(compares, forms):
            yield Question(stage, precision, subject, compare, epsilon)
    # Relaxed precision promises nothing about these.
    if precision is not Precision.RELAXED:
        for subject in (Subject.SIGNED_ZERO, Subject.NAN, Subject.DENORMAL):
            yield Question(stage, precision, subject)
    for unified in (False, True):
        yield Question(stage, precision, Subject.CONSTANTS, unified=unified)


def _choose_compares(precision: Precision, exhaustive: bool) -> dict[Subject, tuple[Compare, ...]]:
    """Return the opcodes to try by subject. Costly ones get only GLSL's == and !=; the rest differ only on NaN."""
    every, usual = tuple(Compare), (Compare.ORD_EQUAL, Compare.UNORD_NOT_EQUAL)
    computed = dict.fromkeys(COMPUTED, every if exhaustive else usual)
    swept = {Precision.HALF: every, Precision.SINGLE: usual} if exhaustive else {}
    return {Subject.LOADED: every, **computed, Subject.EVERY: swept.get(precision, ())}
