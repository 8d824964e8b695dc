"""Defines the Task of `audit`."""

from dataclasses import dataclass

from gpuval.commands.audit.plan import AuditPlan
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.loaders.originals import load_original
from gpuval.pool.settings import Settings


@dataclass(frozen=True)
class AuditTask(Task):
    """A shader, or a case with its inputs and without its rewrite, or a step of a frame."""

    def prepare(self, settings: Settings) -> Plan:
        if self.source.step:
            from gpuval.commands.audit.steps import make_step_audit_plan

            return make_step_audit_plan(self.source, settings)
        return AuditPlan(name=self.source.name, modules=load_original(self.source, settings).modules)
