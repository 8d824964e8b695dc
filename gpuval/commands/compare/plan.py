"""The Plan of `compare`: the same inputs on each device, and the other devices as the oracle."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec import structs
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.check.plan import plan_for
from gpuval.commands.compare.peers import judge_peers
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.devices.pool import DevicePool
from gpuval.devices.settings import Settings
from gpuval.engine.classify import classify, worst_accusation
from gpuval.engine.execute import ScenarioRunner
from gpuval.engine.oracles.other_device import OtherDevice
from gpuval.engine.sighting import Sighting
from gpuval.findings.explain import explain
from gpuval.goldens.choosing import choose
from gpuval.goldens.grades import graded
from gpuval.goldens.record import Recorded, not_recorded, record_on
from gpuval.goldens.recording import RECORDING_VERSION, DeviceRecord, Recording, StoredInput, digest_of
from gpuval.goldens.saved_results import load_saved, save_results, saved_name
from gpuval.goldens.staging import Staged, Stager
from gpuval.goldens.stored_source import scenarios_of
from gpuval.loaders.originals import load_original
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.results.failures import Failed
from gpuval.results.result import DoubtKind, Result, Verdict
from gpuval.results.run_record import RunRecord, this_run
from gpuval.verdict.conclude import Account, conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.ledger import Ledger

PLAIN_INPUTS = 12


@dataclass(frozen=True, kw_only=True)
class CompareTask(Task):
    """A shader or a case to run on every device."""

    saved: tuple[Path, ...] = ()  # the manifests of its results on other machines
    save_to: Path | None = None
    reference: str | None = None  # among the saved results
    run: RunRecord = field(default_factory=this_run)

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
            run=self.run,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ComparePlan(Plan):
    """Records the module, or its rewrite if there is one, on each device. It takes the inputs of an earlier run."""

    all_devices_at_once = True

    modules: ModulePair
    shader: str  # a hash of the source and the passes
    run: RunRecord
    earlier: tuple[Recording, ...] = ()
    problems: tuple[Result, ...] = ()  # saved results that do not open
    save_to: Path | None = None
    reference: str | None = None

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return [self.modules]

    def _results(self, pool: DevicePool) -> list[Result]:
        (recording, staged), labels = self._recording(pool), [device.name for device in pool.devices]
        alike = [each for each in self.earlier if each.shader == self.shader]
        others = [each for each in self.earlier if each.shader != self.shader]
        if staged:
            recording, *alike = graded([recording, *alike], staged, pool, to_save=bool(self.save_to))
        if self.save_to:
            save_results(self.save_to, recording, [self.run.on(pool.details()).only(label) for label in labels])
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
        explained = partial(
            _explained, pool, dict(zip((each.hash for each in recording.samples), staged, strict=False))
        )
        return [*judge_peers([recording, *alike, *others], pool.settings, reference, labels, explained), *self.problems]

    def _recording(self, pool: DevicePool) -> tuple[Recording, list[Staged]]:
        pairs, staged = pairs_of(_rewrite_alone(self.modules)), []
        samples = next((each.samples for each in self.earlier if each.shader == self.shader), ())
        try:
            samples = samples or choose(pairs, pool, PLAIN_INPUTS)
            staged = Stager(pairs).all(samples)
            made = [record_on(self.name, pairs, staged, pool, device) for device in pool.devices]
        except GpuvalError as error:
            made = [not_recorded(self.name, device, error) for device in pool.devices]
        alone = pool.only(pool.devices)
        alone.reference = None
        recording = Recording(
            version=RECORDING_VERSION,
            name=self.name,
            shader=self.shader,
            samples=samples,
            records=tuple(map(_with_evidence, made, plan_for(self.modules).carry_out(alone))),
            tolerances=dict(self.modules.tolerances),
        )
        return recording, staged


def _explained(
    pool: DevicePool, staged: Mapping[str, Staged], odd: str, right: str, sample: StoredInput
) -> Account | None:
    """None if the odd device is not here. The trusted one stands in for a right one that is not."""
    here = {device.name: device for device in pool.devices}
    if odd not in here or sample.hash not in staged:
        return None
    (scenario,) = scenarios_of([staged[sample.hash]], pool.settings.tolerance, traced=True, given=False)
    oracles = [OtherDevice(ScenarioRunner(pool, here.get(right, pool.trusted)))]
    with suppress(GpuvalError):
        seen = ScenarioRunner(pool, here[odd]).look(scenario)
        if seen and (worst := worst_accusation(classes := classify(seen, oracles))):
            return explain(Sighting(seen, worst, classes, oracles))
    return None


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
