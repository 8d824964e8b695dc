"""Finds the line behind the wrong values of a device that is not at hand, such as the one that made a capture.

Nothing can be logged there. So each instruction that ran is got wrong in several ways on this device (see
`instrument/wrong_forms.py`), and a way that gives the wrong values is a *hypothesis*. The line is confirmed if some
hypothesis gives nearly all of them and spoils no right value, and all that do so are on that line.
"""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask, mismatches
from gpuval.engine.differences import Difference, Output, find_far_apart
from gpuval.engine.observation import Observation
from gpuval.engine.scenario import Use
from gpuval.engine.windows import find_window
from gpuval.findings.source_edits import line_of
from gpuval.instrument.entry import validated
from gpuval.instrument.influence import Influence, JobData
from gpuval.instrument.mutation_points import ALL_COMPONENTS
from gpuval.instrument.trace import Trace
from gpuval.instrument.wrong_forms import ChosenForm, WrongForm, WrongFormsCopy, list_wrong_forms
from gpuval.results.result import DeparturePoint, Witness
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Glsl
from gpuval.spirv.ir.grammar import enum_name

_FORMS_IN_A_COPY = 1024
_MOST_FORMS = 8192  # of one shader; each costs a run or a few
_NEAR = 1 / 16  # a form gives a wrong value if it leaves no more than this share of the error
_NEARLY_ALL, _MOST = 0.97, 0.9  # of the wrong values: what confirms a hypothesis, and what is worth a guess
_OTHER_LINES_NAMED = 3
_NO_FORM = (
    "no fault that was tried in one instruction gives these values; the cause may also be in blending or sampling"
)
_UNTOUCHED = "only one device wrote these values, so look at the positions, culling, and the depth and stencil tests"


class _Hypothesis(NamedTuple):
    """A wrong form that gives some of the wrong values."""

    flow: Flow
    form: WrongForm
    components: int
    given: float  # the share of the wrong values that it gives
    spoilt: float  # how many right values it plainly changes, for each wrong one

    @property
    def location(self) -> str:
        return self.flow.where(self.form.instruction)

    @property
    def explains_all(self) -> bool:
        return self.given >= _NEARLY_ALL and self.spoilt <= 1 - _NEARLY_ALL

    @property
    def fit(self) -> tuple[float, float]:
        return (inf, 0.0) if self.explains_all else (round(self.given, 2), -round(self.spoilt, 2))

    def rank(self) -> tuple[float, ...]:
        """Return a key by which the best is the greatest."""
        return *self.fit, not self.form.is_blunt, self.components == ALL_COMPONENTS


def find_fault_behind(witness: Witness, seen: Observation, wrong: Difference) -> Witness:
    """Add the line and the instruction to a witness, if some fault would give its values.

    `seen` has this device's right values. `wrong` has the other device's as its `original`, and those as `expected`.
    """
    sides = witness.expected_from, witness.original_from
    hypotheses: list[_Hypothesis] = []
    # The last stage goes first, since much that it does could also be blamed on its inputs.
    for use, screening in reversed(list(zip(seen.scenario.workload.uses, seen.screenings, strict=True))):
        if screening.trace and not any(each.explains_all for each in hypotheses):
            hypotheses += _list_hypotheses(seen, use, screening.trace, wrong)
    hypotheses = sorted((each for each in hypotheses if each.given >= _MOST), key=_Hypothesis.rank, reverse=True)
    only_coverage = _is_only_coverage(seen, wrong)
    if only_coverage:  # nearly any fault in a vertex shader would move a triangle away
        hypotheses = [each for each in hypotheses if each.flow.interface.entry.stage != "vertex"]
    if not hypotheses:
        return replace(witness, departure=DeparturePoint(sides=sides, note=_UNTOUCHED if only_coverage else _NO_FORM))
    best = hypotheses[0]
    lines = dict.fromkeys(line_of(each.location) for each in hypotheses if each.fit == best.fit)
    other_lines = [each for each in lines if each != line_of(best.location)]
    departure = DeparturePoint(
        sides=sides,
        instruction=_name_instruction(best),
        location=best.location,
        note=_describe(best, other_lines),
    )
    # A fault in culling or in a depth test can look just like one in the vertex shader.
    may_be_state = only_coverage or best.flow.interface.entry.stage == "vertex"
    is_guess = bool(other_lines) or may_be_state or not best.explains_all
    return replace(witness, location=best.location, location_is_guess=is_guess, departure=departure)


def _is_only_coverage(seen: Observation, wrong: Difference) -> bool:
    """Tell whether one side left the wrong elements as they were. Their values then say little of the cause."""
    where = wrong.where
    before = wrong.output.of(seen.find_untouched())[where]
    is_drawn_by_both = mismatches(before, wrong.original[where]) & mismatches(before, wrong.wanted[where])
    return bool(is_drawn_by_both.mean() <= 1 - _NEARLY_ALL)


def _name_instruction(hypothesis: _Hypothesis) -> str:
    instruction = hypothesis.form.instruction
    extended = hypothesis.flow.ctx.extended(instruction)
    return enum_name(Glsl, extended[1]) if extended else instruction.name


def _describe(best: _Hypothesis, other_lines: Sequence[str]) -> str:
    part = "" if best.components == ALL_COMPONENTS else f" in .{'xyzw'[best.components.bit_length() - 1]}"
    share = "" if best.given >= _NEARLY_ALL else f"{best.given:.0%} of "
    text = f"{share}the captured values follow if it {best.form.text}{part}"
    if best.spoilt > 1 - _NEARLY_ALL:
        text += ", though that would change others too"
    if other_lines:
        text += f"; so would a fault at {' or '.join(other_lines[:_OTHER_LINES_NAMED])}"
    return text


def _list_hypotheses(seen: Observation, use: Use, trace: Trace, wrong: Difference) -> Iterator[_Hypothesis]:
    """Try the wrong forms of each instruction that ran in one shader, and yield those that give the worst value."""
    flow, ran = use.pair.original.flow, trace.origins()
    behind = flow.behind(flow.effects)
    code = [each for each in flow.code if each.origin in ran and each in behind]
    forms = [form for each in code for form in list_wrong_forms(flow.ctx, each)][-_MOST_FORMS:]
    workload = seen.scenario.workload
    launch = workload.launch(use, workload.originals)
    run, inputs = seen.runner.run_instrumented, seen.scenario.inputs
    worst = np.zeros_like(wrong.where)
    worst[wrong.worst_position] = True
    window = find_window(workload, wrong.output, worst)
    for first in range(0, len(forms), _FORMS_IN_A_COPY):
        batch = forms[first : first + _FORMS_IN_A_COPY]
        copy = validated(WrongFormsCopy(flow, launch, batch))
        whole = around_worst = copy.influence(run, inputs, launch)
        output, position = wrong.output, wrong.worst_position
        if window:
            around_worst = copy.influence(window.reading(run), inputs, window.launch(launch))
            output, position = window.output, (0, 0, *position[2:])
        wanted = np.atleast_1d(wrong.original[wrong.worst_position])
        for chosen in _find_forms_giving(wanted, around_worst, batch, output, position):
            (data,) = whole.outputs_with([chosen])
            assert chosen.number is not None
            yield _Hypothesis(flow, batch[chosen.number], chosen.components, *_measure_fit(wrong, whole.plain, data))


def _find_forms_giving(
    wanted: Array,
    influence: Influence[ChosenForm],
    forms: Sequence[WrongForm],
    output: Output,
    position: tuple[int, ...],
) -> Iterator[ChosenForm]:
    """Yield the forms that give one element the wanted value, in all components and in each alone."""

    def get_worst(data: JobData) -> Array:
        return np.atleast_1d(output.of(data)[position])

    right = get_worst(influence.plain)
    whole = [ChosenForm(number) for number in range(len(forms))]
    in_part = []
    for chosen, form, data in zip(whole, forms, influence.outputs_with(whole), strict=True):
        value = get_worst(data)
        if _is_near(value, wanted, right).all():
            yield chosen
        if form.components > 1 and mismatches(right, value).any():
            in_part += [chosen._replace(components=1 << component) for component in range(form.components)]
    for chosen, data in zip(in_part, influence.outputs_with(in_part), strict=True):
        if _is_near(get_worst(data), wanted, right).all():
            yield chosen


def _is_near(values: Array, wrong: Array, right: Array) -> Mask:
    """Tell which values are the wrong ones, but for the rounding in which two devices differ."""
    with np.errstate(all="ignore"):
        left, error = (np.abs(each.astype(np.float64) - wrong) for each in (values, right))
        one_level = 0 if values.dtype.kind == "f" else 1
        is_near = (left < error) & (left <= _NEAR * error + one_level)
    return np.asarray(is_near | ~mismatches(wrong, values))


def _measure_fit(wrong: Difference, plain: JobData, data: JobData) -> tuple[float, float]:
    """Return the share of the wrong values that a run gives, and how many right ones it spoils for each wrong one."""
    output, where = wrong.output, wrong.where
    right, values = output.of(plain), output.of(data)
    given = np.count_nonzero(_is_near(values[where], wrong.original[where], right[where]))
    others = mismatches(right, values) & ~where
    spoilt = find_far_apart(output, values[others], wrong.original[others])
    spoilt &= ~_is_near(values[others], wrong.original[others], right[others])
    return int(given) / wrong.count, int(np.count_nonzero(spoilt)) / wrong.count
