"""From a shader or a case to the Plan of `audit`."""

from dataclasses import dataclass

from gpuval.checking.audit.plan import AuditPlan
from gpuval.checking.loaders.cases import load_original
from gpuval.checking.loaders.tasks import Task
from gpuval.checking.plan import Plan
from gpuval.checking.settings import Settings


@dataclass(frozen=True)
class AuditTask(Task):
    """A shader, or a case with its inputs and without its rewrite."""

    def prepare(self, settings: Settings) -> Plan:
        return AuditPlan(name=self.source.name, modules=load_original(self.source, settings).modules)
