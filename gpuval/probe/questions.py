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
        return "Not" not in self

    @property
    def ordered(self) -> bool:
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
        """As -p takes it, or "" for an original."""
        if self.epsilon is not None:
            return f"{WORKAROUND}:epsilon={epsilon_text(self.epsilon)}"
        return UNIFY if self.unified else ""

    @property
    def expression(self) -> str:
        if self.variant:
            return f"{self.subject} ({self.variant})"
        operand = _EXPRESSIONS[self.subject]
        if not self.compare:
            return f"{operand}, unified" if self.unified else operand
        if self.epsilon is None:
            return f"{operand} {'==' if self.compare.equal else '!='} 0"
        signs = ("<", ">=") if self.epsilon else ("<=", ">")
        return f"abs({operand}) {signs[not self.compare.equal]} {epsilon_text(self.epsilon)}"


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
        """The epsilons to try, smallest first, without those that come to the same shader."""
        usual = (0.0, LEAST_NORMAL, 1e-4, *([1e-2] if precision.narrow else []))
        distinct: dict[float, float] = {}
        for epsilon in (*usual, *self.epsilons):
            distinct.setdefault(precision.epsilon_in_effect(epsilon), epsilon)
        return sorted(distinct.values())


def questions(options: Options) -> list[Question]:
    first, step = options.share
    places = list(product(dict.fromkeys(options.stages), dict.fromkeys(options.precisions)))
    floats = [each for stage, width in places if stage is not Stage.VERTEX for each in _at(stage, width, options)]
    return [*floats, *(question for place in places for question in _constructs_at(*place))][first::step]


def _constructs_at(stage: Stage, precision: Precision) -> Iterator[Question]:
    for subject, construct in CONSTRUCTS.items():
        if stage in construct.stages and precision in construct.precisions:
            variants = (each for each in construct.variants if each != BYTES or precision is Precision.HALF)
            yield from (Question(stage, precision, subject, variant=variant) for variant in variants)


def _at(stage: Stage, precision: Precision, options: Options) -> Iterator[Question]:
    forms = (None, *options.ladder(precision))
    for subject, compares in _compares(precision, options.exhaustive).items():
        for compare, epsilon in product(compares, forms):
            yield Question(stage, precision, subject, compare, epsilon)
    # Relaxed precision promises nothing about these.
    if precision is not Precision.RELAXED:
        for subject in (Subject.SIGNED_ZERO, Subject.NAN, Subject.DENORMAL):
            yield Question(stage, precision, subject)
    for unified in (False, True):
        yield Question(stage, precision, Subject.CONSTANTS, unified=unified)


def _compares(precision: Precision, exhaustive: bool) -> dict[Subject, tuple[Compare, ...]]:
    """Where it is dear, only the two opcodes of GLSL's == and !=. The others differ from them only on NaN."""
    every, usual = tuple(Compare), (Compare.ORD_EQUAL, Compare.UNORD_NOT_EQUAL)
    computed = dict.fromkeys(COMPUTED, every if exhaustive else usual)
    swept = {Precision.HALF: every, Precision.SINGLE: usual} if exhaustive else {}
    return {Subject.LOADED: every, **computed, Subject.EVERY: swept.get(precision, ())}
