"""IEEE 754's answer to a question, and whether Vulkan lets a device give another.

The rules are from "Precision and Operation of SPIR-V Instructions" in the Vulkan specification, for a shader with no
float-controls execution mode and no NoContraction, and from "Relaxed Precision" in SPIR-V's.

These are permitted:

- A denormal may be flushed to zero, by one instruction and not by the next.
- A shader may be taken to meet no NaN or infinity.
- The sign of a zero may be ignored.
- Operations may be reordered, fused or not, and rounded either way, so a residue of rounding may or may not be zero.
- Relaxed precision may keep only 10 bits, and only magnitudes from 2^-14 to 2^14.

Anything else is a bug: `-0 == 0` false, a normal number equal to zero, or an exact cancellation that is not zero.
"""

import math
from enum import StrEnum
from fractions import Fraction
from functools import cache

from gpuval.probe.floats import Precision
from gpuval.probe.questions import COMPUTED, Question, Subject
from gpuval.probe.samples import INEXACT, Sample

LANDMARKS = (0.5, 2.0)  # the constants that are declared twice
_RELAXED_RANGE = 2.0**14 * (1 - 2.0**-11)
_ROUNDING_STEPS = 8  # bounds the error of rounding three operands and three operations, on numbers below 2


class Liberty(StrEnum):
    """A rule of Vulkan or SPIR-V that permits an answer other than IEEE 754's."""

    FLUSH = "a denormal may be flushed to zero"
    NOT_FINITE = "a shader may be taken to meet no NaN or infinity"
    SIGN = "the sign of a zero may be ignored"
    REARRANGED = "operations may be fused, reordered and rounded either way"
    RELAXED_TINY = "relaxed precision may take what is below 2^-14 for zero"
    RELAXED_COARSE = "relaxed precision may keep only 10 bits, and nothing from 2^14 up"


def answer(question: Question, sample: Sample) -> bool:
    """Return IEEE 754's answer to a question on one sample."""
    return _answer_for(question, _compute_operand(question.subject, question.precision, sample))


def liberty(question: Question, sample: Sample) -> Liberty | None:
    """Return the rule that permits another answer, or None. A zero of either sign must compare equal to zero."""
    precision, subject = question.precision, question.subject
    value = _compute_operand(subject, precision, sample)
    if not math.isfinite(precision.rounded(2 * value) if subject is Subject.DENORMAL else value):
        return Liberty.NOT_FINITE
    if subject in COMPUTED and sample.kind == INEXACT:
        return Liberty.REARRANGED if _epsilon(question) <= _ROUNDING_STEPS * precision.step else None
    tiny = abs(value) < precision.flushable_below
    if tiny and subject is Subject.SIGNED_ZERO:
        return Liberty.FLUSH if value else Liberty.SIGN
    if tiny and _answer_for(question, 0.0) != _answer_for(question, value):
        return Liberty.RELAXED_TINY if precision is Precision.RELAXED else Liberty.FLUSH
    if precision is Precision.RELAXED and _is_too_fine(question, value):
        return Liberty.RELAXED_COARSE
    return None


def _is_too_fine(question: Question, value: float) -> bool:
    """Tell whether rounding the operand and the constant to 10 bits could change the answer."""
    if question.subject is Subject.CONSTANTS and value in LANDMARKS:
        return False
    edges = LANDMARKS if question.subject is Subject.CONSTANTS else (_epsilon(question),)
    near = any(abs(abs(value) - edge) < 2 * question.precision.step * edge for edge in edges)
    return near or abs(value) >= _RELAXED_RANGE


def _epsilon(question: Question) -> float:
    """Return the question's epsilon as its shader has it, or 0 for an original."""
    return question.precision.epsilon_in_effect(question.epsilon) if question.epsilon else 0.0


@cache
def _compute_operand(subject: Subject, precision: Precision, sample: Sample) -> float:
    """Return the value that the question tests, with each step rounded as IEEE 754 says."""
    values = [precision.number(bits) for bits in sample.operands]
    rounded = precision.rounded
    if subject is Subject.CANCELLATION:
        x, y, z = values
        return rounded(rounded(rounded(x + y) - x) - z)
    if subject is Subject.RESIDUE:
        x, y = values
        return rounded(float(Fraction(x) * Fraction(y) - Fraction(rounded(x * y))))
    return values[0]


def _answer_for(question: Question, value: float) -> bool:
    """Return IEEE 754's answer when the tested value is this one."""
    if compare := question.compare:
        if math.isnan(value):
            return not compare.ordered
        return (value == 0 or abs(value) < _epsilon(question)) == compare.equal
    if question.subject is Subject.SIGNED_ZERO:
        return value < 0
    if question.subject is Subject.NAN:
        return math.isnan(value)
    return value != 0 if question.subject is Subject.DENORMAL else value in LANDMARKS
