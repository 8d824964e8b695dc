"""Which risks reach an output, and on how many of the inputs that an application would give."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from gpuval.commands.audit.advice import advice_for
from gpuval.commands.audit.showing import inputs_behind, outputs_after
from gpuval.commands.audit.trial import AuditTrial, Likelihood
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

HazardKey = tuple[Instruction, str]  # the place, and what is wrong there
FAIR_SHARE = 1 / 4
NEARLY_ALL = 9 / 10
_STAND_INS = ((1234.5, 3), (float("nan"), 0), (-0.375, 0x7FFF_FFF2))
_EDGES = {"SmoothStep": slice(2, 4), **dict.fromkeys(("FClamp", "SClamp", "UClamp", "NClamp"), slice(3, 5))}
_ONE_LEVEL = re.compile("shadows?|depth|ssao|position|lut")  # names of images that have no mip levels


@dataclass(frozen=True)
class Occurrence:
    """One input on which a risk reached outputs."""

    trial: AuditTrial
    risk: Risk
    outputs: tuple[str, ...]  # with the components, as in color.a, where it spares some


@dataclass
class RiskEvidence:
    """Of one entry point."""

    trials: list[AuditTrial] = field(default_factory=list)
    _seen: dict[HazardKey, list[Occurrence]] = field(default_factory=lambda: defaultdict(list))

    def add(self, trial: AuditTrial) -> None:
        self.trials.append(trial)
        # Two unset values may cancel, so on the first input each is tried by itself whatever they do together.
        unset = any(risk.bit is None for risk in trial.risks) and (len(self.trials) == 1 or _reached(trial, ALL_UNSET))
        for risk in trial.risks:
            if trial.likelihood is Likelihood.EXTREME and (risk.at, risk.what) in self._seen:
                continue
            if (unset and not _unset_by_race(trial, risk)) if risk.bit is None else trial.meets(risk):
                outputs = _reached(trial, risk.number) if risk.number else outputs_after(trial, risk.at)
                if outputs:
                    self._seen[risk.at, risk.what].append(Occurrence(trial, risk, outputs))

    def hazards(self) -> Iterator[tuple[HazardKey, Hazard]]:
        for key, seen in self._seen.items():
            first = min(seen, key=lambda each: each.trial.likelihood.value)
            trial, risk, flow = first.trial, first.risk, first.trial.flow
            lanes = trial.lanes_at(risk.at) if risk.bit is None else trial.trace.bits[:, risk.bit]
            derivative = takes_derivative(risk.at)
            ids = _conditions(flow, risk.at) if derivative or risk.bit is None else _deciding(flow, risk)
            yield (
                key,
                Hazard(
                    kind=HazardKind.DERIVATIVE if derivative else HazardKind.UNDEFINED,
                    location=flow.where(risk.at),
                    text=risk.what,
                    outputs=first.outputs,
                    inputs=inputs_behind(trial, ids, _spoilt_lane(trial, lanes)),
                    fix=advice_for(flow, risk),
                    extreme=not self._is_likely(seen),
                ),
            )

    def _is_likely(self, seen: list[Occurrence]) -> bool:
        risk, flow = seen[0].risk, seen[0].trial.flow
        shown = {each.trial: each for each in seen if each.trial.likelihood is not Likelihood.EXTREME}
        if not shown or (takes_derivative(risk.at) and _has_one_level(flow, risk.at)):
            return False
        if risk.bit is None or takes_derivative(risk.at):
            return True  # only the path matters, and a path that the author wrote is meant to be taken
        usable = (each for each in self.trials if each.likelihood is not Likelihood.EXTREME)
        ran = [each for each in usable if each.lanes_at(risk.at).any()]
        return _is_enough(shown, [each for each in ran if each.likelihood is Likelihood.PLAUSIBLE] or ran, ran)


def _is_enough(shown: Mapping[AuditTrial, Occurrence], fair: list[AuditTrial], ran: list[AuditTrial]) -> bool:
    """`ran` are the inputs that ran it, and `fair` the most plausible of those."""
    trial, risk = next((each.trial, each.risk) for each in shown.values())
    flow, values, deciding = trial.flow, trial.setup.values, _deciding(trial.flow, risk)
    among_fair, stated = [shown[each] for each in fair if each in shown], trial.setup.builder.pinned
    if not (free := values.feeding(flow, deciding)) and (stated or flow.sources(deciding)):
        return True  # nothing was guessed: the values are built-ins, or the user said that they occur
    sides = [set(values.feeding(flow, [id])) for id in deciding]
    if flow.ctx.mnemonic(risk.at) in _EDGES and all(sides) and sides[0] != sides[1]:
        # Nothing says which of two inputs is the larger.
        met = sum(int(each.trial.trace.bits[:, each.risk.bit].sum()) for each in among_fair)
        return met >= NEARLY_ALL * sum(int(each.lanes_at(risk.at).sum()) for each in fair)
    uniforms = {column.memory.place for column in free if column.memory.role == "uniform"}
    if uniforms and all(place in uniforms for place, _ in flow.sources(deciding)):
        return len(among_fair) >= NEARLY_ALL * len(fair)
    in_modes = ([each for each in ran if each.lanes_at(label).any()] for label in _modes(trial))
    return len(among_fair) >= FAIR_SHARE * len(fair) or any(own[1:] and shown.keys() >= {*own} for own in in_modes)


def _modes(trial: AuditTrial) -> Iterator[Instruction]:
    """The labels of the blocks that integers or flags switch on for a whole dispatch or draw."""
    flow = trial.flow
    settings = (c for c in trial.setup.values.free if c.memory.role in ("uniform", "spec") and c.field.dtype[1] != "f")
    switches = {(each.memory.place, each.field.members) for each in settings}
    for block in flow.live_blocks if switches else ():
        sources = flow.sources(each.terminator.args[0] for each in flow.deciders_of(block))
        if sources and switches.issuperset(sources):
            yield block.label


def _deciding(flow: Flow, risk: Risk) -> list[int]:
    """The operands that make it undefined."""
    at, mnemonic = risk.at, flow.ctx.mnemonic(risk.at)
    if mnemonic in _EDGES:
        return at.args[_EDGES[mnemonic]]
    if at.opcode in (Op.UDiv, Op.SDiv, Op.UMod, Op.ImageFetch, Op.ImageRead) or "Shift" in at.name:
        return at.args[1:2]
    return list(risk.indices) or at.operand_ids()[at.opcode == Op.ExtInst :]


def _conditions(flow: Flow, at: Instruction) -> list[int]:
    """Of the branches that it depends on."""
    branches = (i for i in flow.behind([at]) if i.opcode in (Op.BranchConditional, Op.Switch))
    return [i.args[0] for i in sorted(branches, key=lambda i: i.origin or 0, reverse=True)]


def _has_one_level(flow: Flow, sample: Instruction) -> bool:
    """A derivative only picks the level and the anisotropy, which a shadow map or a depth buffer does not have."""
    if "Sample" not in sample.name:
        return False
    images = (each for each in flow.interface.resources if flow.places[each.variable] in flow.places_of(sample.args[0]))
    return "Dref" in sample.name or any(_ONE_LEVEL.fullmatch(word) for each in images for word in words_of(each.name))


def _unset_by_race(trial: AuditTrial, risk: Risk) -> bool:
    """A read that races with the first write, or follows a barrier that some skip, is reported as that."""
    at, ctx = risk.at, trial.flow.ctx
    shared = at.opcode == Op.Load and ctx.type_of(at.args[0]).storage == StorageClass.Workgroup
    races = (log.faults().race for log in trial.trace.logs if log.log.of_workgroup)
    return shared and bool(trial.trace.uneven_barrier or any(races))


def _spoilt_lane(trial: AuditTrial, lanes: Mask) -> int:
    """One of these lanes, and if it can be told, one whose own output is undefined."""
    for output, mask in trial.undefined.items():
        own = mask.reshape(len(lanes), -1).any(axis=1) if output.field.grid and not mask.size % len(lanes) else lanes
        if (own & lanes).any():
            return int(np.argmax(own & lanes))
    return int(np.argmax(lanes))


def _reached(trial: AuditTrial, number: int) -> tuple[str, ...]:
    """The outputs that follow a risk's stand-ins. What does not repeat is no evidence."""
    runner, names = trial.setup.runner, list[str]()

    def changes(first: Data, second: Data) -> dict[Output, Mask]:
        unequal = (each for each in trial.setup.outputs if first[each.label] != second[each.label])
        return {each: mismatches(each.of(first), each.of(second), EXACT) for each in unequal}

    named = [risk for risk in trial.risks if risk.number == number or (number == ALL_UNSET and risk.bit is None)]
    unset = all(risk.bit is None for risk in named)
    telling = runner.tracer.undefined_values.thresholds.stand_ins([risk.at for risk in named], unset)
    for stand_ins in (*_STAND_INS, *telling):
        controls = Controls(0, number, 0, *stand_ins)
        if not (changed := changes(trial.data, data := runner.run(trial.inputs, controls)[1])):
            continue
        for data_before, again in (data, controls), (trial.data, Controls()):
            for output, unsteady in changes(data_before, runner.run(trial.inputs, again)[1]).items():
                changed[output] = changed.get(output, unsteady) & ~unsteady
        for output, mask in changed.items():
            if mask.any():
                trial.undefined[output] = mask | trial.undefined.get(output, False)
                names.append(_components_of(output, mask))
        if names:
            break
    return tuple(dict.fromkeys(names))


def _components_of(output: Output, elements: Mask) -> str:
    field = output.field
    is_vector = len(field.shape) == field.array_axes + 1
    if all(which := elements.reshape(-1, field.shape[-1] if is_vector else 1).sum(axis=0).tolist()):
        return field.name
    return f"{field.name}.{''.join(compress('rgba' if field.kind == 'texel' else 'xyzw', which))}"
