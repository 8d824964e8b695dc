"""Finds which risks reach an output, and on how many of the inputs that an application would give.

A risk is a place in the shader that can be undefined, and a trial is one input with what its run showed. The audit's
plan adds each trial to a RiskEvidence. For each risk that the trial meets, that runs the input again with a stand-in
for the risk's value: if an output changes, that is an Occurrence. `hazards` then makes a Hazard of each risk that
occurred, and calls it extreme unless it occurred often enough.

A risk whose `bit` is None is a value that may be unset. One whose `number` is 0 has no value, as a store has none.

A hazard must show on this many inputs, or it is extreme:

- One, if it is an unset value or a derivative, or rests only on built-ins, stated ranges or a frame's values.
- All that give one uniform the same value, and at least two, if its only uniforms are declared parameters and sizes.
- Nine in ten, if it rests only on uniforms, or on the order of two unrelated edges.
- Otherwise a quarter of those that run it, or all of those in one mode.

Also extreme are stores that collide only by the application's indices or by a second workgroup, and a divergent look-up
in an image that is compared or named like a shadow map or a depth buffer, which is taken to have one level. The
application sizes buffers and images, so their far end counts only where the shader asked for the size.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from math import prod

import numpy as np
from msgspec.structs import replace

from gpuval.base.deadline import TimeUpError, using_reserve
from gpuval.commands.audit.advice import advise_on
from gpuval.commands.audit.grouping import identify_divergence, identify_values
from gpuval.commands.audit.guessed_ranges import add_guesses, list_guessed
from gpuval.commands.audit.nans import NanTracer
from gpuval.commands.audit.showing import describe_inputs, list_conditions, name_outputs_after
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.compare.arrays import Mask
from gpuval.engine.differences import Output
from gpuval.engine.observation import union_of
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.launch import Inputs
from gpuval.instrument.records import OWN_ROWS
from gpuval.instrument.risks.checks import ALL_UNSET, Risk
from gpuval.instrument.tracer import Controls
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import read_by

HazardKey = tuple[Instruction, str]  # the place, and what is wrong there
# Shares of the plausible inputs, on which a risk must show to count.
FAIR_SHARE = 1 / 4
NEARLY_ALL = 9 / 10
# A float and an integer to try for each risk: an ordinary pair, NaN and zero, and a negative float with a huge integer.
_STAND_INS = ((1234.5, 3), (float("nan"), 0), (-0.375, 0x7FFF_FFF2))
# The functions that take a lower and an upper bound, each with the place of those among its operands.
_BOUNDS = {
    "SmoothStep": slice(0, 2),  # smoothstep(low, high, x)
    **dict.fromkeys(("FClamp", "SClamp", "UClamp", "NClamp"), slice(1, 3)),  # clamp(x, low, high)
}
_DECIDED_BY_SECOND_OPERAND = (
    *(Op.UDiv, Op.SDiv, Op.UMod, Op.ImageFetch, Op.ImageRead),
    *(Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic),
)


@dataclass(frozen=True)
class Occurrence:
    """One input on which a risk reached outputs."""

    trial: AuditTrial
    risk: Risk
    outputs: tuple[str, ...]  # with the components, as in color.a, where it spares some


@dataclass
class RiskEvidence:
    """The inputs on which each risk of one entry point reached an output."""

    tries_each_unset: bool = True  # on the first input, even if all of them together reach no output
    trials: list[AuditTrial] = field(default_factory=list)
    causes: dict[HazardKey, Hashable] = field(default_factory=dict)  # `hazards` fills it; see grouping.py
    _nans: NanTracer = field(default_factory=NanTracer)
    _seen: dict[HazardKey, list[Occurrence]] = field(default_factory=lambda: defaultdict(list))

    def add(self, trial: AuditTrial) -> None:
        """Try each risk that this input meets, to see whether it reaches an output."""
        self.trials.append(trial)
        tries_unset = self._is_worth_trying_unset(trial)
        for risk in trial.risks:
            key = risk.at, risk.what
            if trial.likelihood is Likelihood.EXTREME and key in self._seen:  # it would add nothing
                continue
            if _is_met(trial, risk, tries_unset) and (outputs := _name_outputs_of(trial, risk)):
                self._seen[key].append(Occurrence(trial, risk, outputs))

    def _is_worth_trying_unset(self, trial: AuditTrial) -> bool:
        """Tell whether to try each unset value by itself, which is only if all of them together reach an output.

        Two of them may cancel, so each is tried once in any case.
        """
        if all(risk.bit is not None for risk in trial.risks):
            return False
        return (self.tries_each_unset and len(self.trials) == 1) or bool(_mark_outputs_reached(trial, ALL_UNSET))

    def hazards(self) -> Iterator[tuple[HazardKey, Hazard]]:
        """Yield a hazard for each risk that reached an output, shown on the likeliest input on which it did."""
        for key, occurrences in self._seen.items():
            likeliest = min(occurrences, key=lambda each: each.trial.likelihood.value)
            hazard = _make_hazard(likeliest, extreme=not self._is_likely(occurrences))
            self.causes[key] = _identify_cause(likeliest.trial.flow, likeliest.risk)
            with suppress(TimeUpError), using_reserve("explaining a hazard"):
                hazard = self._explain(key, hazard, likeliest)
            yield key, hazard

    def _explain(self, key: HazardKey, hazard: Hazard, shown: Occurrence) -> Hazard:
        """Move a hazard that only meets a NaN to where that is made, and add the guessed range that it rests on."""
        trial, risk = shown.trial, shown.risk
        if risk.bit is None or _is_about_derivative(risk):
            return hazard  # only the path matters
        deciding = _list_deciding_operands(trial.flow, risk)
        lane = _choose_lane_to_show(trial, risk)
        if lane is not None and (origin := self._nans.find_origin(trial, risk.at, lane)):
            self.causes[key], deciding = origin.at, [origin.at.id]
            location, inputs = trial.flow.where(origin.at), describe_inputs(trial, deciding, lane)
            hazard = replace(hazard, location=location, text=origin.text, inputs=inputs, fix=origin.fix)
        return hazard if hazard.extreme else self._add_guesses(hazard, shown, deciding)

    def _add_guesses(self, hazard: Hazard, shown: Occurrence, deciding: list[int]) -> Hazard:
        """Return the hazard with the guessed range that it rests on. `deciding` are the ids of the values behind it."""
        risk = shown.risk

        def is_clear(trial: AuditTrial, inputs: Inputs) -> bool:
            trace, data = trial.setup.runner.run(inputs, Controls())
            changed = AuditTrial(trial.setup, inputs, trace, data, trial.likelihood)
            return not trace.tripped and bool(changed.lanes_at(risk.at).any()) and not changed.meets(risk)

        others = (each for each in self._list_likely_trials_at(risk) if each is not shown.trial)
        return add_guesses(hazard, [shown.trial, *others], deciding, is_clear)

    def _list_likely_trials_at(self, risk: Risk) -> list[AuditTrial]:
        """Return the trials that are not extreme, and that ran a risk's instruction."""
        likely = (each for each in self.trials if each.likelihood is not Likelihood.EXTREME)
        return [each for each in likely if each.lanes_at(risk.at).any()]

    def _is_likely(self, occurrences: list[Occurrence]) -> bool:
        """Tell whether an application would meet a risk, as opposed to only an extreme input."""
        risk, setup = occurrences[0].risk, occurrences[0].trial.setup
        shown = {each.trial: each for each in occurrences if each.trial.likelihood is not Likelihood.EXTREME}
        is_lookup = _is_about_derivative(risk) and "Sample" in risk.at.name
        if not shown or (is_lookup and setup.ignores_derivatives(risk.at)):
            return False
        if setup.is_captured:
            return True
        if risk.bit is None or _is_about_derivative(risk):
            return True  # only the path matters, and a path that the author wrote is meant to be taken
        return _shows_often_enough(shown, self._list_likely_trials_at(risk))


def _is_about_derivative(risk: Risk) -> bool:
    """Tell whether a risk is that of a derivative. A look-up that takes one may also be undefined by its index."""
    return takes_derivative(risk.at) and not risk.indices


def _identify_cause(flow: Flow, risk: Risk) -> Hashable:
    """Return a key that is equal for risks with one cause, or None. An unset variable has only one risk anyway."""
    if _is_about_derivative(risk):
        return identify_divergence(flow, risk.at)
    if risk.bit is None:
        return None
    deciding = _list_deciding_operands(flow, risk)
    return identify_values(flow, deciding[:1] if flow.ctx.mnemonic(risk.at) == "Pow" else deciding)


def _is_met(trial: AuditTrial, risk: Risk, tries_unset: bool) -> bool:
    """Tell whether a risk is undefined on this input. A value that may be unset is taken to be, if `tries_unset`."""
    if risk.bit is None:
        return tries_unset and not _is_unset_by_race(trial, risk)
    return trial.meets(risk)


def _name_outputs_of(trial: AuditTrial, risk: Risk) -> tuple[str, ...]:
    """Name the outputs that follow a risk's stand-ins. If it has no value, name all that the code can carry it to."""
    if risk.number:
        return _mark_outputs_reached(trial, risk.number)
    return name_outputs_after(trial, risk.at)


def _make_hazard(occurrence: Occurrence, extreme: bool) -> Hazard:
    trial, risk, flow = occurrence.trial, occurrence.risk, occurrence.trial.flow
    derivative = _is_about_derivative(risk)
    if derivative or risk.bit is None:  # the path decides, and its last branch most of all
        deciding = list_conditions(sorted(flow.behind([risk.at]), key=lambda each: each.origin or 0, reverse=True))
    else:
        deciding = _list_deciding_operands(flow, risk)
    return Hazard(
        kind=HazardKind.DERIVATIVE if derivative else HazardKind.UNDEFINED,
        location=flow.where(risk.at),
        text=risk.what,
        outputs=occurrence.outputs,
        inputs=describe_inputs(trial, deciding, _choose_lane_to_show(trial, risk)),
        fix=advise_on(flow, risk),
        extreme=extreme,
    )


def _shows_often_enough(shown: Mapping[AuditTrial, Occurrence], ran: list[AuditTrial]) -> bool:
    """Tell whether a risk reached outputs on so many inputs that this is no accident of the generated values.

    `ran` has the trials that ran the risk's instruction, and `shown` those of them on which it reached an output.
    """
    first = next(iter(shown.values()))
    trial, risk = first.trial, first.risk
    flow = trial.flow
    deciding = _list_deciding_operands(flow, risk)
    guessed = list_guessed(trial, deciding)
    if not guessed and (trial.generated.builder.pinned or flow.sources(deciding)):
        return True  # the values are built-ins, or the user or the source said that they occur
    if _always_shows_at_one_setting(trial, deciding, shown, ran):
        return True

    # Steered inputs are made to reach odd cases, so they count only if no plausible one ran the instruction.
    counted = [each for each in ran if each.likelihood is Likelihood.PLAUSIBLE] or ran
    occurrences = [shown[each] for each in counted if each in shown]
    if _has_unrelated_bounds(trial, risk):  # gpuval cannot know which is meant to be the larger
        lanes_met = sum(int(each.trial.trace.bits[:, each.risk.bit].sum()) for each in occurrences)
        lanes_run = sum(int(each.lanes_at(risk.at).sum()) for each in counted)
        return lanes_met >= NEARLY_ALL * lanes_run
    uniforms = {each.block.place for each in guessed if each.block.role == "uniform"}
    rests_only_on_uniforms = bool(uniforms) and all(place in uniforms for place, _ in flow.sources(deciding))
    if rests_only_on_uniforms:  # the application chooses those, and would avoid the bad values
        return len(occurrences) >= NEARLY_ALL * len(counted)
    return len(occurrences) >= FAIR_SHARE * len(counted) or _always_shows_in_one_mode(trial, shown, ran)


def _always_shows_at_one_setting(
    trial: AuditTrial, deciding: list[int], shown: Mapping[AuditTrial, Occurrence], ran: list[AuditTrial]
) -> bool:
    """Tell whether a risk showed on all the inputs, and at least two, that give one setting the same value.

    A setting is a declared parameter or a screen's size, whose values are sure to occur. No other uniform may matter.
    """
    uniforms = [each for each in trial.generated.values.feeding(trial.flow, deciding) if each.role == "uniform"]
    if not all(each.declared or each in trial.generated.plausible.sizes for each in uniforms):
        return False
    for setting in uniforms:
        by_value = defaultdict[bytes, list[AuditTrial]](list)
        for each in ran:
            by_value[setting.get(each.inputs).tobytes()].append(each)
        if any(len(alike) > 1 and all(each in shown for each in alike) for alike in by_value.values()):
            return True
    return False


def _has_unrelated_bounds(trial: AuditTrial, risk: Risk) -> bool:
    """Tell whether it is a clamp or a smoothstep whose two bounds come from different generated inputs."""
    flow = trial.flow
    if flow.ctx.mnemonic(risk.at) not in _BOUNDS:
        return False
    low, high = (set(list_guessed(trial, [id])) for id in _list_deciding_operands(flow, risk))
    return bool(low and high) and low != high


def _always_shows_in_one_mode(trial: AuditTrial, shown: Mapping[AuditTrial, Occurrence], ran: list[AuditTrial]) -> bool:
    """Tell whether a risk showed on all the inputs, and at least two, that put the shader in some one mode."""
    for label in _find_mode_blocks(trial):
        in_mode = [each for each in ran if each.lanes_at(label).any()]
        if len(in_mode) > 1 and all(each in shown for each in in_mode):
            return True
    return False


def _find_mode_blocks(trial: AuditTrial) -> Iterator[Instruction]:
    """Yield the labels of the blocks that integers or flags switch on for a whole dispatch or draw."""
    flow = trial.flow
    switches = {
        (each.block.place, each.field.members)
        for each in trial.generated.values.free
        if each.block.role in ("uniform", "spec") and not each.is_float
    }
    if not switches:
        return
    for block in flow.live_blocks:
        sources = flow.graph.source_set(list_conditions(each.terminator for each in flow.deciders_of(block)))
        if sources and sources <= switches:
            yield block.label


def _list_deciding_operands(flow: Flow, risk: Risk) -> list[int]:
    """Return the ids of the operands that make an instruction undefined."""
    operands, mnemonic = risk.at.operand_ids(), flow.ctx.mnemonic(risk.at)
    if risk.at.opcode == Op.ExtInst:
        _instruction_set, *operands = operands
    if mnemonic in _BOUNDS:
        return operands[_BOUNDS[mnemonic]]
    if risk.at.opcode in _DECIDED_BY_SECOND_OPERAND:  # a divisor, a coordinate or a shift
        return operands[1:2]
    return list(risk.indices) or operands


def _is_unset_by_race(trial: AuditTrial, risk: Risk) -> bool:
    """Tell whether workgroup memory seems unset because of a race or a skipped barrier, which is reported instead."""
    read = read_by(trial.flow.ctx, risk.at)
    if not read or read.atomic or trial.flow.ctx.type_of(read.target).storage != StorageClass.Workgroup:
        return False
    races = (logged.faults().race for logged in trial.trace.logs if logged.log.of_workgroup)
    return bool(trial.trace.uneven_barrier or any(races))


def _choose_lane_to_show(trial: AuditTrial, risk: Risk) -> int | None:
    """Return a lane that met a risk, and if it can be told, one whose own output that reached.

    The far lanes of a large launch share their records. So if only those met it, it may not be known which: None.
    """
    rows = trial.lanes_at(risk.at) if risk.bit is None else trial.trace.bits[:, risk.bit]
    lanes = trial.trace.tracer.by_lane(rows)
    for output, reached in trial.reached_by.get(risk.number, trial.undefined).items():
        if output.field.grid and prod(output.field.shape[: output.field.grid]) == len(lanes):
            candidates = lanes & reached.reshape(len(lanes), -1).any(axis=1)
            if candidates.any():
                return int(np.argmax(candidates))
    first = int(np.argmax(lanes))
    return first if first < OWN_ROWS or len(rows) == len(lanes) else None


def _mark_outputs_reached(trial: AuditTrial, number: int) -> tuple[str, ...]:
    """Name the outputs that follow the stand-ins of the risk with this number, and mark them in `trial.undefined`."""
    if number == ALL_UNSET:
        selected = [risk for risk in trial.risks if risk.bit is None]
    else:
        selected = [risk for risk in trial.risks if risk.number == number]
    are_unset = all(risk.bit is None for risk in selected)
    thresholds = trial.setup.runner.tracer.undefined_values.thresholds
    aimed_at_compares = thresholds.stand_ins([risk.at for risk in selected], unset=are_unset)
    for float_value, integer in (*_STAND_INS, *aimed_at_compares):  # until one shows
        controls = Controls(strict_causes=number, float_stand_in=float_value, integer_stand_in=integer)
        names = []
        for output, changed in _find_steady_changes(trial, controls).items():
            if changed.any():
                trial.undefined[output] = changed | trial.undefined.get(output, False)
                trial.reached_by.setdefault(number, {})[output] = changed
                names.append(_name_components(output, changed))
        if names:
            return tuple(dict.fromkeys(names))
    return ()


def _find_steady_changes(trial: AuditTrial, controls: Controls) -> dict[Output, Mask]:
    """Return the elements that these controls move. Those that change from one run to the next are no evidence."""
    moved = trial.influence().moved_by(controls)
    if not moved:
        return {}
    repeated = () if trial.setup.is_repeatable else (controls, Controls())
    unsteady = union_of(*(trial.influence(each).moved_by(each) for each in repeated))
    return {output: output.any_byte(moved) & ~output.any_byte(unsteady) for output in trial.setup.outputs}


def _name_components(output: Output, elements: Mask) -> str:
    """Name an output, with a swizzle if these elements spare some of its components."""
    field = output.field
    is_vector = len(field.shape) == field.array_axes + 1
    affected = elements.reshape(-1, field.shape[-1] if is_vector else 1).any(axis=0)
    if affected.all():
        return field.name
    letters = "rgba" if field.kind == "texel" else "xyzw"
    swizzle = "".join(compress(letters, np.ravel(affected)))
    return f"{field.name}.{swizzle}"
