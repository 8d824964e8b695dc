"""Finds which risks reach an output, and on how many of the inputs that an application would give."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from gpuval.commands.audit.advice import advise_on
from gpuval.commands.audit.showing import describe_inputs, list_conditions, name_outputs_after
from gpuval.commands.audit.trial import AuditTrial, Likelihood, holds_floats
from gpuval.compare.arrays import EXACT, Mask, mismatches
from gpuval.engine.differences import Data, Output
from gpuval.harness.inputs.plausible import words_of
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.risks.checks import ALL_UNSET, Risk
from gpuval.instrument.tracer import Controls
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import read_by

HazardKey = tuple[Instruction, str]  # the place, and what is wrong there
FAIR_SHARE = 1 / 4
NEARLY_ALL = 9 / 10
_STAND_INS = ((1234.5, 3), (float("nan"), 0), (-0.375, 0x7FFF_FFF2))
# The functions that take a lower and an upper bound, each with the place of those among its operands.
_BOUNDS = {"SmoothStep": slice(0, 2), **dict.fromkeys(("FClamp", "SClamp", "UClamp", "NClamp"), slice(1, 3))}
_DECIDED_BY_SECOND_OPERAND = (
    *(Op.UDiv, Op.SDiv, Op.UMod, Op.ImageFetch, Op.ImageRead),
    *(Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic),
)
_ONE_LEVEL = re.compile("shadows?|depth|ssao|position|lut")  # names of images that have no mip levels


@dataclass(frozen=True)
class Occurrence:
    """One input on which a risk reached outputs."""

    trial: AuditTrial
    risk: Risk
    outputs: tuple[str, ...]  # with the components, as in color.a, where it spares some


@dataclass
class RiskEvidence:
    """The inputs on which each risk of one entry point reached an output."""

    trials: list[AuditTrial] = field(default_factory=list)
    _seen: dict[HazardKey, list[Occurrence]] = field(default_factory=lambda: defaultdict(list))

    def add(self, trial: AuditTrial) -> None:
        """Try each risk that this input meets, to see whether it reaches an output."""
        self.trials.append(trial)
        # Two unset values may cancel, so on the first input each is tried by itself whatever they do together.
        has_unset = any(risk.bit is None for risk in trial.risks)
        tries_unset = has_unset and (len(self.trials) == 1 or bool(_find_outputs_reached(trial, ALL_UNSET)))
        for risk in trial.risks:
            if trial.likelihood is Likelihood.EXTREME and (risk.at, risk.what) in self._seen:
                continue
            is_met = tries_unset and not _is_unset_by_race(trial, risk) if risk.bit is None else trial.meets(risk)
            if not is_met:
                continue
            outputs = _find_outputs_reached(trial, risk.number) if risk.number else name_outputs_after(trial, risk.at)
            if outputs:
                self._seen[risk.at, risk.what].append(Occurrence(trial, risk, outputs))

    def hazards(self) -> Iterator[tuple[HazardKey, Hazard]]:
        """Yield a hazard for each risk that reached an output, shown on the likeliest input on which it did."""
        for key, occurrences in self._seen.items():
            likeliest = min(occurrences, key=lambda each: each.trial.likelihood.value)
            yield key, _make_hazard(likeliest, extreme=not self._is_likely(occurrences))

    def _is_likely(self, occurrences: list[Occurrence]) -> bool:
        """Tell whether an application would meet a risk, as opposed to only an extreme input."""
        risk, flow = occurrences[0].risk, occurrences[0].trial.flow
        shown = {each.trial: each for each in occurrences if each.trial.likelihood is not Likelihood.EXTREME}
        if not shown or (takes_derivative(risk.at) and _samples_one_level(flow, risk.at)):
            return False
        if risk.bit is None or takes_derivative(risk.at):
            return True  # only the path matters, and a path that the author wrote is meant to be taken
        usable = (each for each in self.trials if each.likelihood is not Likelihood.EXTREME)
        return _shows_often_enough(shown, [each for each in usable if each.lanes_at(risk.at).any()])


def _make_hazard(occurrence: Occurrence, extreme: bool) -> Hazard:
    trial, risk, flow = occurrence.trial, occurrence.risk, occurrence.trial.flow
    lanes = trial.lanes_at(risk.at) if risk.bit is None else trial.trace.bits[:, risk.bit]
    derivative = takes_derivative(risk.at)
    if derivative or risk.bit is None:  # the path decides, and its last branch most of all
        deciding = list_conditions(sorted(flow.behind([risk.at]), key=lambda each: each.origin or 0, reverse=True))
    else:
        deciding = _list_deciding_operands(flow, risk)
    return Hazard(
        kind=HazardKind.DERIVATIVE if derivative else HazardKind.UNDEFINED,
        location=flow.where(risk.at),
        text=risk.what,
        outputs=occurrence.outputs,
        inputs=describe_inputs(trial, deciding, _choose_lane_to_show(trial, lanes)),
        fix=advise_on(flow, risk),
        extreme=extreme,
    )


def _shows_often_enough(shown: Mapping[AuditTrial, Occurrence], ran: list[AuditTrial]) -> bool:
    """Tell whether a risk reached outputs on so many of the inputs that ran it that this is no accident."""
    first = next(iter(shown.values()))
    trial, risk, flow, values = first.trial, first.risk, first.trial.flow, first.trial.setup.values
    deciding = _list_deciding_operands(flow, risk)
    fair = [each for each in ran if each.likelihood is Likelihood.PLAUSIBLE] or ran
    shown_on_fair = [shown[each] for each in fair if each in shown]
    guessed = values.feeding(flow, deciding)
    if not guessed and (trial.setup.builder.pinned or flow.sources(deciding)):
        return True  # the values are built-ins, or the user said that they occur
    inputs_of_bounds = [set(values.feeding(flow, [id])) for id in deciding]
    if flow.ctx.mnemonic(risk.at) in _BOUNDS and all(inputs_of_bounds) and inputs_of_bounds[0] != inputs_of_bounds[1]:
        # Nothing says which of two inputs is the larger.
        lanes_met = sum(int(each.trial.trace.bits[:, each.risk.bit].sum()) for each in shown_on_fair)
        return lanes_met >= NEARLY_ALL * sum(int(each.lanes_at(risk.at).sum()) for each in fair)
    uniforms = {each.block.place for each in guessed if each.block.role == "uniform"}
    if uniforms and all(place in uniforms for place, _ in flow.sources(deciding)):
        return len(shown_on_fair) >= NEARLY_ALL * len(fair)
    if len(shown_on_fair) >= FAIR_SHARE * len(fair):
        return True
    for label in _find_mode_blocks(trial):  # it is enough that it always shows in one mode of the shader
        in_mode = [each for each in ran if each.lanes_at(label).any()]
        if len(in_mode) > 1 and all(each in shown for each in in_mode):
            return True
    return False


def _find_mode_blocks(trial: AuditTrial) -> Iterator[Instruction]:
    """Yield the labels of the blocks that integers or flags switch on for a whole dispatch or draw."""
    flow = trial.flow
    switches = {
        (each.block.place, each.field.members)
        for each in trial.setup.values.free
        if each.block.role in ("uniform", "spec") and not holds_floats(each)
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


def _samples_one_level(flow: Flow, instruction: Instruction) -> bool:
    """Tell whether it samples a shadow map or a depth buffer, which has no levels for a derivative to pick from."""
    if "Sample" not in instruction.name:
        return False
    sampled = flow.places_of(instruction.operand_ids()[0])
    images = (each for each in flow.interface.resources if flow.places[each.variable] in sampled)
    named_so = any(_ONE_LEVEL.fullmatch(word) for image in images for word in words_of(image.name))
    return "Dref" in instruction.name or named_so


def _is_unset_by_race(trial: AuditTrial, risk: Risk) -> bool:
    """Tell whether workgroup memory seems unset because of a race or a skipped barrier, which is reported instead."""
    read = read_by(trial.flow.ctx, risk.at)
    if not read or read.atomic or trial.flow.ctx.type_of(read.target).storage != StorageClass.Workgroup:
        return False
    races = (log.faults().race for log in trial.trace.logs if log.log.of_workgroup)
    return bool(trial.trace.uneven_barrier or any(races))


def _choose_lane_to_show(trial: AuditTrial, lanes: Mask) -> int:
    """Return one of these lanes, and if it can be told, one whose own output is undefined."""
    for output, undefined in trial.undefined.items():
        has_element_per_lane = output.field.grid and not undefined.size % len(lanes)
        candidates = lanes & undefined.reshape(len(lanes), -1).any(axis=1) if has_element_per_lane else lanes
        if candidates.any():
            return int(np.argmax(candidates))
    return int(np.argmax(lanes))


def _find_outputs_reached(trial: AuditTrial, number: int) -> tuple[str, ...]:
    """Name the outputs that follow the stand-ins of the risk with this number, and mark them in `trial.undefined`."""
    named = [risk for risk in trial.risks if risk.number == number or (number == ALL_UNSET and risk.bit is None)]
    all_unset = all(risk.bit is None for risk in named)
    thresholds = trial.setup.runner.tracer.undefined_values.thresholds
    for float_value, integer in (*_STAND_INS, *thresholds.stand_ins([risk.at for risk in named], all_unset)):
        controls = Controls(strict_causes=number, float_stand_in=float_value, integer_stand_in=integer)
        names = []
        for output, changed in _find_steady_changes(trial, controls).items():
            if changed.any():
                trial.undefined[output] = changed | trial.undefined.get(output, False)
                names.append(_name_components(output, changed))
        if names:
            return tuple(dict.fromkeys(names))
    return ()


def _find_steady_changes(trial: AuditTrial, controls: Controls) -> dict[Output, Mask]:
    """Return the elements that these controls change. Those that change from one run to the next are no evidence."""

    def run_and_compare(controls: Controls, before: Data) -> tuple[Data, dict[Output, Mask]]:
        _, data = trial.setup.runner.run(trial.inputs, controls)
        unequal = (each for each in trial.setup.outputs if before[each.label] != data[each.label])
        return data, {each: mismatches(each.of(before), each.of(data), EXACT) for each in unequal}

    spoilt_data, changed = run_and_compare(controls, trial.data)
    if not changed:
        return {}
    for same_controls, before in (controls, spoilt_data), (Controls(), trial.data):
        _, unsteady = run_and_compare(same_controls, before)
        for output, elements in unsteady.items():
            changed[output] = changed.get(output, elements) & ~elements
    return changed


def _name_components(output: Output, elements: Mask) -> str:
    """Name an output, with a swizzle if these elements spare some of its components."""
    field = output.field
    is_vector = len(field.shape) == field.array_axes + 1
    affected = elements.reshape(-1, field.shape[-1] if is_vector else 1).any(axis=0)
    if affected.all():
        return field.name
    return f"{field.name}.{''.join(compress('rgba' if field.kind == 'texel' else 'xyzw', np.ravel(affected)))}"
