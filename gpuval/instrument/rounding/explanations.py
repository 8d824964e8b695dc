"""Decides, for pairs of values of one output, whether rounding or a liberty explains how they differ.

`bounds.py` calls it with the values that the rounding copy gave: a shader that was run many times, with a random error
in each result. Some of those runs also took a *liberty*, which is what Vulkan permits besides rounding. *Denormal runs*
replaced denormals and flipped the sign of zeros, and others replaced NaN and infinity.

`Outcomes` turns the runs' values into intervals. Their width is the *spread*, and a value may lie outside them by a
*margin* of half of that. Every array here has one entry for each element, or one row of those for each run.
"""

from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array, Mask, bits
from gpuval.instrument.rounding.outcomes import Outcomes
from gpuval.instrument.rounding.poles import find_poles
from gpuval.instrument.rounding.precision import FloatRules

# For `_find_crowded_margin`:
_NOISY_SPREAD = 2.0**-12  # an element is noisy if its spread is more than this much of its scale
_NARROW_MARGIN = 1 / 16  # of the spread
_LEAST_CROWD = 64  # elements
_CROWD_ONE_IN = 5  # a crowd is also at least one in so many of the noisy elements

WIDE = 1 / 8  # of an element's scale: a bound this wide, with its margins, would let a quarter of that scale pass


class Evidence(NamedTuple):
    """What the runs showed of some elements, and what else is known of them."""

    rounded_runs: Array  # the values of the runs that only rounded. The first run moved nothing.
    all_runs: Array  # the same, and then those of the denormal runs
    may_group: bool  # every run was kept, so a gap between their values means something
    changed_by_denormals: Mask  # a denormal run gave another value than the same run without that liberty
    changed_by_non_finite: Mask  # likewise for replacing NaN and infinity
    slack: Array | float  # the error that a value may gain outside the shader
    scale: Array  # the magnitude against which a spread counts as large
    typical_scale: float  # that of the whole output, which no element's is less than
    rules: FloatRules | None  # None for integers
    untouched: Array | None = None  # what the target of a real draw held before it


class Explanations(NamedTuple):
    """What explains each pair of values. Both masks may be true, and then rounding is the explanation to give."""

    by_rounding: Mask
    by_liberty: Mask
    width: Array  # of the range of values that the same explanation would have let pass


class _Value(NamedTuple):
    """One side of the pairs."""

    stored: Array  # in the output's own type
    number: Array  # as doubles


def explain(first_values: Array, second_values: Array, evidence: Evidence) -> Explanations:
    """Return what explains the difference between each first value and the second."""
    rules, slack = evidence.rules, evidence.slack
    unmoved = evidence.rounded_runs[0]
    first = _Value(first_values, to_doubles(first_values, unmoved))
    second = _Value(second_values, to_doubles(second_values, unmoved))
    are_integers = rules is None
    rounded = Outcomes.from_runs(to_doubles(evidence.rounded_runs, unmoved), are_integers, evidence.may_group)
    with_denormals = Outcomes.from_runs(to_doubles(evidence.all_runs, unmoved), are_integers, evidence.may_group)
    differ, distance = first.number != second.number, np.abs(first.number - second.number)
    coverage_tips = np.zeros_like(differ)
    if evidence.untouched is not None and evidence.may_group:
        runs, untouched = to_doubles(evidence.rounded_runs, unmoved), to_doubles(evidence.untouched, unmoved)
        rounded, coverage_tips = rounded.set_apart(runs, untouched)

    # Rounding explains two values that are both in its intervals. Both may also be off the copy's values, as on a
    # device with a fault of its own, and yet only rounding apart.
    first_is_rounded, second_is_rounded = rounded.contain(first.number, slack), rounded.contain(second.number, slack)
    by_rounding = (first_is_rounded & second_is_rounded) | (differ & (distance <= rounded.spread))

    # A value is allowed if rounding gives it, or the liberty with denormals does.
    changed = evidence.changed_by_denormals
    first_is_allowed = first_is_rounded | (changed & with_denormals.contain(first.number, slack))
    second_is_allowed = second_is_rounded | (changed & with_denormals.contain(second.number, slack))
    both_allowed = first_is_allowed & second_is_allowed

    if rules:
        believable = changed | ~_find_crowded_margin(rounded, first, second, evidence)
        first_is_allowed = _correct_allowed(first_is_allowed & believable, first.stored, evidence.all_runs, rules)
        second_is_allowed = _correct_allowed(second_is_allowed & believable, second.stored, evidence.all_runs, rules)
        both_allowed = first_is_allowed & second_is_allowed
        by_rounding = _correct_rounding(by_rounding & believable, both_allowed, first, second, evidence, rules)

    # The runs tried only the ends of what a denormal may become, so what lies between is allowed too.
    hull = with_denormals.hull
    in_hull = changed & differ & hull.contain(first.number, slack) & hull.contain(second.number, slack)

    # Where a compiler may assume that there is no NaN or infinity, an element that one reaches may have any value.
    unbounded = evidence.changed_by_non_finite
    if rules and not rules.keeps_nan:
        unbounded = unbounded | np.isnan(evidence.all_runs).any(axis=0)
    if rules and not rules.keeps_infinity:
        unbounded = unbounded | np.isinf(evidence.all_runs).any(axis=0)
    by_liberty = both_allowed | in_hull

    if rules and rules.flushes_denormals:
        is_unflushed = _is_unflushed(first, evidence.all_runs, rules) | _is_unflushed(second, evidence.all_runs, rules)
        by_rounding, by_liberty = by_rounding & ~is_unflushed, by_liberty & ~is_unflushed

    spread = np.select(
        [by_rounding, both_allowed, in_hull], [rounded.spread, with_denormals.spread, hull.spread], default=np.inf
    )
    if rules:
        at_pole = ~(by_rounding | by_liberty | unbounded)
        if rules.keeps_nan:
            at_pole &= ~np.isnan(first.number) & ~np.isnan(second.number)
        if at_pole.any():
            at_pole[at_pole] = find_poles(evidence.rounded_runs[:, at_pole], evidence.typical_scale)
        by_rounding = by_rounding | at_pole  # their spread is infinite already
    # Where a decision tipped, each outcome is tight, but the wrong decision would pass too. So the distance counts.
    # Whether a fragment is drawn at all is the rasteriser's decision, and no shader's.
    width = np.where(coverage_tips & by_rounding, spread, np.fmax(spread, distance))
    return Explanations(by_rounding, by_liberty | unbounded, width)


def _is_unflushed(value: _Value, runs: Array, rules: FloatRules) -> Mask:
    """Tell which values are denormals where every run flushed its own. A mere copy of a denormal need not be."""

    def is_denormal(numbers: Array) -> Mask:
        return np.asarray((numbers != 0) & (np.abs(numbers) < rules.smallest_normal))

    return np.asarray(is_denormal(value.number) & ~is_denormal(runs).any(axis=0))


def _correct_allowed(is_allowed: Mask, values: Array, runs: Array, rules: FloatRules) -> Mask:
    """Return `is_allowed`, corrected for denormals, zeros, NaN and infinity, of which intervals say too little."""
    if not rules.keeps_denormals:  # where a run gave a denormal or zero, any other will do
        is_tiny, run_was_tiny = np.abs(values) < rules.smallest_normal, np.abs(runs) < rules.smallest_normal
        is_allowed = is_allowed | (is_tiny & run_was_tiny.any(axis=0))
    # Where the rules keep it, some run must have given this very zero or infinity, or a NaN.
    must_match = np.zeros_like(is_allowed)
    if rules.keeps_zero_sign:
        must_match |= (values == 0) & (runs == 0).all(axis=0)
    if rules.keeps_infinity:
        must_match |= np.isinf(values)
    if rules.keeps_nan:
        must_match |= np.isnan(values)
    return np.where(must_match, _was_seen(values, runs), is_allowed) if must_match.any() else is_allowed


def _correct_rounding(
    by_rounding: Mask, both_allowed: Mask, first: _Value, second: _Value, evidence: Evidence, rules: FloatRules
) -> Mask:
    """Return `by_rounding`, corrected for denormals, zeros, NaN and infinity, of which intervals say too little."""
    x, y = first.number, second.number
    differ_in_sign_of_zero = (x == 0) & (y == 0) & (bits(first.stored) != bits(second.stored))
    by_rounding = by_rounding & ~differ_in_sign_of_zero
    if rules.keeps_zero_sign:  # a zero must be allowed as it is, sign and all
        neither_is_zero = (x != 0) & (y != 0)
        by_rounding &= both_allowed | neither_is_zero
    if rules.keeps_zero_sign or rules.keeps_nan or rules.keeps_infinity:  # any two values that rounding gave will do
        by_rounding |= _was_seen(first.stored, evidence.rounded_runs) & _was_seen(second.stored, evidence.rounded_runs)
    if not rules.keeps_denormals:  # two different denormals take a liberty
        both_are_tiny = (np.abs(x) < rules.smallest_normal) & (np.abs(y) < rules.smallest_normal)
        by_rounding &= ~(both_are_tiny & (x != y))
    return np.asarray(by_rounding)


def _find_crowded_margin(outcomes: Outcomes, first: _Value, second: _Value, evidence: Evidence) -> Mask:
    """Return the noisy elements in which one value needs the margin, if there are so many that a fault is likelier.

    A hash such as `fract(sin(x) * 43758.5)` gives each run another value, so the runs find its whole range, 0 to 1.
    With the margins, wrong values from -0.5 to 1.5 would pass. An honest device has only a few values out there.
    """
    is_noisy = (outcomes.spread > evidence.scale * _NOISY_SPREAD) & (first.number != second.number)
    first_is_inside = outcomes.contain(first.number, evidence.slack, _NARROW_MARGIN)
    second_is_inside = outcomes.contain(second.number, evidence.slack, _NARROW_MARGIN)
    in_margin = is_noisy & (first_is_inside != second_is_inside)
    is_crowded = in_margin.sum() >= max(_LEAST_CROWD, is_noisy.sum() / _CROWD_ONE_IN)
    return np.asarray(in_margin & is_crowded)


def to_doubles(values: Array, unmoved: Array) -> Array:
    """Convert values to doubles. Integers count from the unmoved run's, as a double cannot hold all of 64 bits."""
    if values.dtype.kind == "f":
        return values.astype(np.float64)
    # Read as unsigned, a difference is right even where the subtraction wraps around.
    ahead, behind = bits(values - unmoved).astype(np.float64), bits(unmoved - values).astype(np.float64)
    return np.where(values >= unmoved, ahead, -behind)


def _was_seen(values: Array, runs: Array) -> Mask:
    """Tell for each element whether some run gave its very bits. Any NaN matches any other."""
    return np.asarray(((bits(runs) == bits(values)) | (np.isnan(runs) & np.isnan(values))).any(axis=0))
