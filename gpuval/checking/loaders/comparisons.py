"""The Plan of `compare`: the same inputs on each device, and the other devices as the oracle."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from gpuval.base.errors import GpuvalError
from gpuval.checking.conclude import conclude
from gpuval.checking.decide import decide
from gpuval.checking.entry_points import pairs_of
from gpuval.checking.ledger import Ledger
from gpuval.checking.loaders.cases import load_original
from gpuval.checking.loaders.tasks import Task
from gpuval.checking.modules import ModulePair
from gpuval.checking.oracles.peers import judge_peers
from gpuval.checking.plan import Plan, plan_for
from gpuval.checking.record import Recorded, not_recorded, record_on
from gpuval.checking.settings import Settings
from gpuval.goldens.choosing import choose
from gpuval.goldens.recording import RECORDING_VERSION, DeviceRecord, Recording, digest_of
from gpuval.goldens.saved_results import load_saved, save_results, saved_name
from gpuval.goldens.staging import Stager
from gpuval.results.failures import Failed
from gpuval.results.result import DoubtKind, Result, Verdict
from gpuval.runner.devices import DevicePool

PLAIN_INPUTS = 12


@dataclass(frozen=True, kw_only=True)
class CompareTask(Task):
    """A shader or a case to run on every device."""

    saved: tuple[Path, ...] = ()  # the manifests of its results on other machines
    save_to: Path | None = None
    reference: str | None = None  # among the saved results

    def prepare(self, settings: Settings) -> Plan:
        original, name = load_original(self.source, settings, settings.passes), saved_name(self.source)
        earlier, problems = load_saved(name, self.saved)
        return ComparePlan(
            name=name,
            notes=original.modules.notes,
            modules=original.modules,
            shader=digest_of(original.hash.encode(), *map(os.fsencode, settings.passes)),
            earlier=tuple(earlier),
            problems=tuple(problems),
            save_to=self.save_to,
            reference=self.reference,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ComparePlan(Plan):
    """Records the module, or its rewrite if there is one, on each device. It takes the inputs of an earlier run."""

    all_devices_at_once = True

    modules: ModulePair
    shader: str  # a hash of the source and the passes
    earlier: tuple[Recording, ...] = ()
    problems: tuple[Result, ...] = ()  # saved results that do not open
    save_to: Path | None = None
    reference: str | None = None

    def _results(self, pool: DevicePool) -> list[Result]:
        recording, labels = self._recording(pool), [device.name for device in pool.devices]
        if self.save_to:
            save_results(self.save_to, recording)
        if self.save_to and len(labels) == 1 and not self.earlier:
            failed = recording.records[0].failure
            ledger = Ledger(outcomes=[Failed(*failed)] if failed else [], remarks=["saved, and not compared yet"])
            return [
                structs.replace(
                    conclude(self.name, labels[0], ledger, decide(ledger)), runs=len(recording.records[0].answers)
                ),
                *self.problems,
            ]
        reference = pool.reference.name if pool.reference else self.reference
        return [*judge_peers([recording, *self.earlier], pool.settings, reference, labels), *self.problems]

    def _recording(self, pool: DevicePool) -> Recording:
        pairs = pairs_of(_rewrite_alone(self.modules))
        samples = next((each.samples for each in self.earlier if each.shader == self.shader), ())
        try:
            samples = samples or choose(pairs, pool, PLAIN_INPUTS)
            staged = Stager(pairs).all(samples)
            made = [record_on(self.name, pairs, staged, pool, device) for device in pool.devices]
        except GpuvalError as error:
            made = [not_recorded(self.name, device, error) for device in pool.devices]
        alone = pool.only(pool.devices)
        alone.reference = None
        return Recording(
            version=RECORDING_VERSION,
            name=self.name,
            shader=self.shader,
            samples=samples,
            records=tuple(map(_with_evidence, made, plan_for(self.modules).carry_out(alone))),
            tolerances=dict(self.modules.tolerances),
        )


def _rewrite_alone(modules: ModulePair) -> ModulePair:
    """The rewrite in the original's place, with its sites, which must run before devices can be said to agree."""
    rewrite = modules.rewrite
    sites = tuple(replace(site, original=site.rewrite, rewrite=(), epsilon=0.0) for site in rewrite.sites)
    pins, *more = (replace(each, vertex=modules.vertex_rewrite) for each in modules.all_pins)
    alone = replace(rewrite, sites=sites, stages=())
    return replace(modules, original=rewrite.binary, rewrite=alone, pins=pins, more_pins=tuple(more), vertex=None)


def _with_evidence(made: Recorded, against_original: Result) -> DeviceRecord:
    """Devices that agree on a wrong rewrite must not make it pass."""
    untestable = [doubt for doubt in against_original.doubts if doubt.kind is DoubtKind.UNOBSERVABLE]
    differs = against_original.verdict is Verdict.DIFFERS and against_original.witness
    departure = (against_original.reason, differs) if differs else None
    if made.record.failure:
        return structs.replace(made.record, departure=departure)
    notes = (
        *made.result.notes,
        *([f"the rewrite differs from the original here, in {differs.element}"] if differs else []),
    )
    return structs.replace(made.record, doubts=(*made.result.doubts, *untestable), notes=notes, departure=departure)
