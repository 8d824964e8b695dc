"""From a shader or a case to the Plan of `audit`."""

from dataclasses import dataclass

from gpuval.commands.audit.plan import AuditPlan
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.devices.settings import Settings
from gpuval.loaders.originals import load_original


@dataclass(frozen=True)
class AuditTask(Task):
    """A shader, or a case with its inputs and without its rewrite."""

    def prepare(self, settings: Settings) -> Plan:
        return AuditPlan(name=self.source.name, modules=load_original(self.source, settings).modules)
