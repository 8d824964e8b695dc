"""Audits one step of a frame: which hazards its shaders really meet, on the inputs that were captured.

Nothing is guessed, so a hazard counts if it reaches an output at all. Code that the step does not run is no doubt. For
that, the shader is audited by itself, as in `gpuval audit FRAME@HASH.frag`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpuval.commands.audit.captured import SharedShader, StepRepeater, find_shared_shader
from gpuval.commands.audit.entry import EntryAudit, find_unwritten_outputs, has_source_lines, report_audit
from gpuval.commands.audit.evidence import RiskEvidence
from gpuval.commands.audit.precision import PrecisionAudit, has_mediump
from gpuval.commands.audit.races import race_hazards
from gpuval.commands.audit.trial import AuditTrial
from gpuval.commands.check.steps import step_plan
from gpuval.commands.plan import Plan
from gpuval.engine.differences import Output
from gpuval.engine.sources.steps import StepInput
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.engine.step_outputs import list_step_outputs
from gpuval.instrument.risks.subgroup_log import uses_subgroups
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.hazards import Hazard
from gpuval.results.result import Doubt, DoubtKind, Result
from gpuval.runtime.job import Dispatch, Draw, Job
from gpuval.spirv.enums import Decoration
from gpuval.spirv.tools.sources import VARIANT_MARK, Input
from gpuval.verdict.decide import AuditFacts

_WROTE_NOTHING = Doubt(DoubtKind.UNWRITTEN, "the shader wrote nothing")


@dataclass(frozen=True, kw_only=True, eq=False)
class StepAuditPlan(Plan):
    """The audit of one draw or dispatch. Its shaders are instrumented one at a time, on the device that steers."""

    modules: Mapping[str, ModulePair]
    step: StepInput

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return list(self.modules.values())

    def make_results(self, pool: DevicePool) -> list[Result]:
        job = replace(self.step.data.job, modules={name: pair.original for name, pair in self.modules.items()})
        step, outputs = job.steps[0], list_step_outputs(job)
        assert isinstance(step, ShadedStep)
        facts, notes = AuditFacts(must_cover_code=False), list[str]()
        for pair in self.modules.values():
            notes += pair.notes
            facts.doubts += pair.doubts
        if not _starts_invocations(step):
            facts.runs, facts.doubts = 1, [_WROTE_NOTHING]
            return report_audit(self.name, facts, notes, pool)
        audits = [_StepAudit(self.name, stage, job, outputs, pool, facts, notes) for stage in shaders_of(step)]
        for audit in audits:
            audit.carry_out()
        if facts.runs and not any(audit.wrote for audit in audits):
            facts.doubts.append(_WROTE_NOTHING)
        return report_audit(self.name, facts, notes, pool)


def make_step_audit_plan(source: Input, settings: Settings) -> StepAuditPlan:
    """Read a step and validate its shaders. No pass is applied to them."""
    plan = step_plan(source, None, replace(settings, passes=(), project_passes=()))
    return StepAuditPlan(name=plan.name, modules=plan.modules, step=plan.step)


def _starts_invocations(step: ShadedStep) -> bool:
    return all(step.groups if isinstance(step, Dispatch) else (*step.size, step.vertices, step.instances))


class _StepAudit(EntryAudit):
    """The audit of one shader of a step."""

    def __init__(
        self,
        name: str,
        stage: str,
        job: Job,
        outputs: Sequence[Output],
        pool: DevicePool,
        facts: AuditFacts,
        notes: list[str],
    ) -> None:
        assert isinstance(job.steps[0], ShadedStep)
        self._job, self._step = job, job.steps[0]
        self._shader = self._find_shader(stage)
        self._module = shaders_of(self._step)[stage].module
        self._as_input = f"{name.rpartition(VARIANT_MARK)[0]}{VARIANT_MARK}{self._module.removesuffix('.spv')}"
        self._runner = StepRepeater(self._shader, job, outputs, pool.tracing(pool.steering))
        evidence = RiskEvidence(tries_each_unset=not self._shader.was_audited)
        super().__init__(self._shader.flow, self._runner, evidence, pool, facts, notes)
        self.wrote = False  # whether the step changed any output

    def _find_shader(self, stage: str) -> SharedShader:
        return find_shared_shader(self._job, stage, shaders_of(self._step)[stage])

    def _find_hazards(self) -> list[Hazard]:
        flow = self._flow
        with self._looking_for("undefined behaviour"):
            self._examine([self._runner.run_whole()])
        if not self._trials:
            return []
        (trial,) = self._trials
        before = trial.setup.untouched(trial.inputs)
        self.wrote = any(each.of(trial.data).tobytes() != each.of(before).tobytes() for each in trial.setup.outputs)
        self._tell_what_was_left_out(trial)
        found = dict(self._evidence.hazards()) | race_hazards(self._trials)
        if uses_subgroups(flow) and isinstance(self._step, Dispatch):
            found = self._look_at_subgroup_sizes(found)
        hazards = self._group_by_cause(found)
        if self.wrote:
            hazards += find_unwritten_outputs(flow, self._is_output_used)
        if has_mediump(flow):
            with self._looking_for("lost precision"):
                precision = PrecisionAudit(self._shader.half_precision, flow, trial.setup.runner.run_jobs)
                hazards += precision.hazards(self._evidence.trials, sure=())
        self._shader.was_audited = True
        if has_source_lines(flow.ctx):
            return hazards
        return [replace(each, location=f"{self._module}: {each.location}") for each in hazards]

    def _tell_what_was_left_out(self, trial: AuditTrial) -> None:
        """Add a note or a doubt for each part of the step that is too large to be looked into in full."""
        lanes, doubts = trial.setup.launch.lanes, self._facts.doubts
        if (logged := min((len(log.entries) for log in trial.trace.logs), default=lanes)) < lanes:
            self._notes.append(f"races were looked for among the first {logged:,} of {lanes:,} invocations")
        for tried in self._evidence.trials:  # where the order of workgroups decides, that is only the first one
            if untried := next((each for each in trial.risks if trial.meets(each) and not tried.meets(each)), None):
                text = (
                    f"{untried.what} at {self._flow.where(untried.at)}, and atomics hide whether that reaches an output"
                )
                doubts.append(Doubt(DoubtKind.UNJUDGED, text))
        if uses_subgroups(self._flow) and isinstance(self._step, Draw):
            text = f"other sizes of subgroup are not emulated in a real draw; audit {self._as_input}"
            doubts.append(Doubt(DoubtKind.UNOBSERVABLE, text))

    def _is_output_used(self, variable: int) -> bool:
        """Tell whether an output of this stage is an input that the next one reads, or goes into a target."""
        (location,) = self._flow.ctx.decoration(variable, Decoration.Location) or (None,)
        if not isinstance(self._step, Draw):
            return False
        if self._flow.interface.entry.stage == "fragment":
            return any(target.location == location and target.write_mask for target in self._step.targets)
        return any(each.location == location for each in self._find_shader("fragment").flow.interface.inputs)
