"""Runs a shader at every size of subgroup, and makes hazards of what goes wrong at only some."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gpuval.commands.audit.evidence import HazardKey, RiskEvidence
from gpuval.commands.audit.races import find_races, race_hazards
from gpuval.commands.audit.showing import describe_inputs
from gpuval.commands.audit.size_dependence import SizeDependence, in_words, outputs_differ
from gpuval.commands.audit.trial import AuditTrial, Likelihood, Repeater
from gpuval.engine.differences import Output
from gpuval.harness.inputs.plausible import words_of
from gpuval.instrument.definedness import Run
from gpuval.instrument.risks.subgroup_log import (
    is_reached_by_all,
    is_subgroup_operation,
)
from gpuval.instrument.subgroups import find_subgroup_barriers
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.results.result import Doubt, DoubtKind

SIZES = (4, 8, 16, 32, 64, 128)
_PLAUSIBLE_INPUTS = 3
_FIX = "make no assumption about gl_SubgroupSize, or require a size when the pipeline is made"


class SubgroupAudit:
    """The runs of one entry point with each size of subgroup emulated."""

    def __init__(self, maker: Repeater, trials: Sequence[AuditTrial]) -> None:
        self._maker, self._flow = maker, trials[0].flow
        self.doubts: list[Doubt] = []
        self.notes: list[str] = []
        self._native = _choose_trials(trials)  # on the device's own subgroups
        self.sizes = self._choose_sizes()
        self._faithful = self._find_faithful_sizes()
        self.trials = {size: [maker.again(each, size) for each in self._native] for size in self.sizes}

    def _choose_sizes(self) -> list[int]:
        """Return all sizes, or only the one that a specialisation constant such as SUBGROUP_SIZE gives."""
        for constant in self._flow.interface.spec:
            value = self._flow.layout.spec.get(constant.spec_id, constant.bits)
            if _names_subgroup_size(constant.name) and value in SIZES:
                text = f"only subgroups of {value} were tried, as the application is taken to set {constant.name}"
                self.doubts.append(Doubt(DoubtKind.UNOBSERVABLE, text))
                return [value]
        return list(SIZES)

    def _find_faithful_sizes(self) -> list[int]:
        """Return the sizes at which the emulation's values are right.

        A subgroup barrier in a branch cannot be widened, so it holds together no more than the device's own subgroup.
        """
        flow, native_size = self._flow, max(self._native[0].trace.subgroup_size, SIZES[0])
        in_branch = not all(is_reached_by_all(flow, barrier) for barrier in find_subgroup_barriers(flow))
        if not (in_branch and any(race.within_group for each in self._native for race in find_races(each, 1))):
            return self.sizes
        text = (
            f"with subgroups above {native_size} only races were looked for, as a subgroup barrier stands in a branch"
        )
        self.doubts.append(Doubt(DoubtKind.UNOBSERVABLE, text))
        return [size for size in self.sizes if size <= native_size] or self.sizes[:1]

    def merged_with(self, native: Mapping[HazardKey, Hazard]) -> dict[HazardKey, Hazard]:
        """Return the hazards on the device's own subgroups together with those of the emulated sizes.

        What is undefined or races at only some sizes becomes a hazard of the subgroup.
        """
        by_size, found = {size: self._find_hazards_at(size) for size in self.sizes}, dict(native)
        if len(self.sizes) < len(SIZES):  # the device's own size may be one that the shader is not meant for
            found = {(at, what): each for (at, what), each in native.items() if not is_subgroup_operation(at)}
        for key in dict.fromkeys(key for hazards in by_size.values() for key in hazards):
            sizes = [size for size, hazards in by_size.items() if key in hazards]
            hazard = by_size[sizes[0]][key]
            if sizes == (self.sizes if hazard.kind is HazardKind.RACE else self._faithful):
                found.setdefault(key, hazard)
            else:
                text = f"with subgroups of {in_words(sizes)}, {hazard.text}"
                inputs = {"subgroup size": str(sizes[0]), **hazard.inputs}
                found[key] = replace(hazard, kind=HazardKind.SUBGROUP, text=text, inputs=inputs, fix=_FIX)
        spoilt = {name for hazards in by_size.values() for each in hazards.values() for name in each.outputs}
        spoilt |= {name.rpartition(".")[0] for name in spoilt}  # one component stands for its vector
        for output in self._native[0].setup.outputs:
            if output.field.name not in spoilt:
                found |= self._compare_across_sizes(output)
        return found

    def _find_hazards_at(self, size: int) -> dict[HazardKey, Hazard]:
        evidence = RiskEvidence()
        if size in self._faithful:
            for trial in self.trials[size]:
                evidence.add(trial)
        found = dict(evidence.hazards()) | race_hazards(self.trials[size], size)
        return {key: hazard for key, hazard in found.items() if not hazard.extreme}

    def _compare_across_sizes(self, output: Output) -> dict[HazardKey, Hazard]:
        """Return the hazard of an output whose values depend on the size by mistake, if it has one."""
        name, native = output.field.name, self._native[0]
        dependence = SizeDependence(native, {size: self.trials[size] for size in self._faithful}, output)
        if len(dependence.agreeing) == 1:
            return {}
        if not (fault := dependence.find_fault()):
            self.notes.append(f"{name} follows the size of the subgroup, which the shader seems to intend")
            return {}
        hazard = Hazard(
            kind=HazardKind.SUBGROUP,
            location=self._flow.where(fault.at),
            text=fault.text,
            outputs=(name,),
            inputs={"subgroup size": str(fault.wrong_sizes[0]), **describe_inputs(native, fault.at.operand_ids(), 0)},
            fix=_FIX,
        )
        return {(fault.at, name): hazard}

    def really_run(self, run: Run, device: str, spoilt: bool) -> int:
        """Run on a device's own subgroups, and return their size.

        Unless a hazard has `spoilt` the outputs, they must be those of the emulation, or else there is a doubt.
        """
        real = self._maker.again(self._native[0], run=run)
        size = real.trace.subgroup_size
        # Which pixels or vertices share a subgroup is for each driver to choose.
        if size in self._faithful and self._flow.interface.entry.has_workgroups and not spoilt:
            names = (each.field.name for each in real.setup.outputs)
            if name := next((each for each in names if outputs_differ(real, self.trials[size][0], each)), None):
                text = f"{name} is not the same on {device} as with its subgroups of {size} emulated"
                self.doubts.append(Doubt(DoubtKind.UNJUDGED, text))
        return size


def _names_subgroup_size(name: str) -> bool:
    words = words_of(name)
    return bool(words) and words[0] in ("subgroup", "warp", "wave") and words[1:] in ([], ["size"], ["width"])


def _choose_trials(trials: Sequence[AuditTrial]) -> list[AuditTrial]:
    """Return a few plausible inputs, and those that ran other code."""
    usable = [each for each in trials if each.likelihood is not Likelihood.EXTREME]
    usable.sort(key=lambda each: (each.likelihood.value, not each.setup.is_shaped))
    chosen = usable[:_PLAUSIBLE_INPUTS]
    for trial in usable[_PLAUSIBLE_INPUTS:]:
        if trial.trace.origins().difference(*(each.trace.origins() for each in chosen)):
            chosen.append(trial)
    return chosen
