"""Defines the Plan of `audit`, which looks for all that a shader relies on and that Vulkan does not promise."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from gpuval.base.deadline import was_cut_short
from gpuval.commands.audit.entry import EntryAudit, find_unwritten_outputs, has_source_lines, report_audit
from gpuval.commands.audit.evidence import HazardKey, RiskEvidence
from gpuval.commands.audit.inputs import TrialMaker
from gpuval.commands.audit.precision import HalfPrecisionCopies, PrecisionAudit, has_mediump
from gpuval.commands.audit.races import race_hazards
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.commands.plan import Plan
from gpuval.harness.job_builder import flow_of, runnable_entries
from gpuval.instrument.risks.subgroup_log import uses_subgroups
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.results.hazards import Hazard
from gpuval.results.result import Result
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.verdict.decide import AuditFacts


@dataclass(frozen=True, kw_only=True, eq=False)
class AuditPlan(Plan):
    """The audit of one shader.

    Its question is about every GPU, so it runs on the device that steers. The devices under test only add their own
    sizes of subgroup.
    """

    modules: ModulePair

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return [self.modules, self.modules.vertex] if self.modules.vertex else [self.modules]

    def make_results(self, pool: DevicePool) -> list[Result]:
        facts, notes = AuditFacts(), list[str]()
        for modules in self.quoted:
            notes += modules.notes
            facts.doubts += modules.doubts
            ctx = Context(read_module(modules.original))
            for entry in runnable_entries(ctx, modules.pins):
                _GeneratedAudit(modules, flow_of(ctx, entry, modules.pins), pool, facts, notes).carry_out()
            if facts.hazards and not has_source_lines(ctx):
                notes.append("the module has no source lines; audit its source, or build it with -g")
        return report_audit(self.name, facts, notes, pool)


class _GeneratedAudit(EntryAudit):
    """The audit of one entry point, on generated inputs."""

    def __init__(self, modules: ModulePair, flow: Flow, pool: DevicePool, facts: AuditFacts, notes: list[str]) -> None:
        run = pool.tracing(pool.steering)
        self._modules, self._maker = (
            modules,
            TrialMaker(flow, modules.all_pins, run, pool.settings.search, modules.seeds),
        )
        super().__init__(flow, self._maker, RiskEvidence(), pool, facts, notes)
        self._on_screens: list[list[AuditTrial]] = []  # for each real screen, the trials that have its size

    def _find_hazards(self) -> list[Hazard]:
        flow, maker = self._flow, self._maker
        has_all_plausible_trials = False
        with self._looking_for("undefined behaviour"):
            self._examine(maker.plausible())
            has_all_plausible_trials = True
            self._examine(maker.steered(list(self._trials)))
            self._on_screens = list(maker.at_each_screen_size())
            self._examine(chain(*self._on_screens))
            self._examine(maker.extreme())
        found: dict[HazardKey, Hazard] = {}
        # A risk counts by the share of the plausible inputs on which it shows, so the first few of those say nothing.
        if has_all_plausible_trials or not was_cut_short():
            found |= self._evidence.hazards()
        found |= race_hazards(self._trials)
        has_likely_input = any(trial.likelihood is not Likelihood.EXTREME for trial in self._trials)
        if has_likely_input and uses_subgroups(flow):
            found = self._look_at_subgroup_sizes(found)
        hazards = [*self._group_by_cause(found), *find_unwritten_outputs(flow)]
        if has_likely_input and has_mediump(flow):
            with self._looking_for("lost precision"):
                hazards += self._find_lost_precision()
        return hazards

    def _find_lost_precision(self) -> list[Hazard]:
        maker = self._maker
        groups = [*([trial] for trial in maker.across_a_screen()), *maker.at_each_finish(), *self._on_screens]
        groups = [group for group in groups if not any(trial.trace.tripped for trial in group)]
        for trial in chain(*groups):
            if trial not in self._trials:
                RiskEvidence().add(trial)  # this marks the trial's undefined outputs
        precision = PrecisionAudit(HalfPrecisionCopies(self._modules.original), self._flow, maker.run)
        return list(precision.hazards(self._evidence.trials, groups))
