"""Defines the Task and the Plan of `compare`, which records the same inputs on each device.

The inputs are those of an earlier saved result if there is one, and are otherwise chosen now. The records are graded
(see goldens/grades.py), saved if the user asked, and then set against each other by `peers.py`.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.deadline import TimeUpError, require_not_cut_short, using_reserve, was_cut_short
from gpuval.base.errors import GpuvalError
from gpuval.commands.check.plan import plan_for
from gpuval.commands.compare.peers import add_rewrite_evidence, judge_peers
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.engine.differences import Difference
from gpuval.engine.judge import find_worst_accusation, judge
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.other_device import OtherDevice
from gpuval.engine.scenario import Scenario
from gpuval.engine.sighting import Sighting
from gpuval.findings.explain import explain
from gpuval.findings.legal import find_deciding_line
from gpuval.goldens.choosing import InputWishes, choose_inputs
from gpuval.goldens.grades import add_grades
from gpuval.goldens.record import Recorded, record_error, record_on
from gpuval.goldens.recorded import Strictness
from gpuval.goldens.recording import RECORDING_VERSION, DeviceRecord, Recording, StoredInput, digest_of
from gpuval.goldens.saved_results import load_saved, make_saved_name, save_results
from gpuval.goldens.scenarios import find_named_outputs, make_scenarios
from gpuval.goldens.staging import Staged, Stager
from gpuval.loaders.originals import load_original
from gpuval.pairs.entry_points import EntryPointPair, pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.failures import Failed
from gpuval.results.result import DoubtKind, Result
from gpuval.results.run_record import RunRecord, this_run
from gpuval.results.written import digest_files
from gpuval.verdict.conclude import Account, make_result
from gpuval.verdict.decide import NOTHING_RAN

PLAIN_INPUTS = 12  # for each entry point, taken as the generator gives them; more are added to reach more code


@dataclass(frozen=True, kw_only=True)
class CompareTask(Task):
    """A shader, a case or a step of a frame, to run on every device."""

    saved: tuple[Path, ...] = ()  # the manifests of its results on other machines
    save_to: Path | None = None
    reference: str | None = None  # among the saved results, or the capture of a frame
    run: RunRecord = field(default_factory=this_run)

    def prepare(self, settings: Settings) -> Plan:
        if self.source.step:
            from gpuval.commands.compare.steps import compare_step_plan

            return compare_step_plan(self.source, self.reference, settings)
        original, name = load_original(self.source, settings, settings.passes), make_saved_name(self.source)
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
    """Records the module, or its rewrite if there is one, on each device, and sets the records against each other."""

    all_devices_at_once = True
    if_unfinished = "the comparison of the devices did not end"

    modules: ModulePair
    shader: str  # a hash of the source and the passes
    run: RunRecord
    earlier: tuple[Recording, ...] = ()  # saved results, whose inputs this run takes
    problems: tuple[Result, ...] = ()  # for the saved results that do not open
    save_to: Path | None = None
    reference: str | None = None

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return [self.modules]

    def make_results(self, pool: DevicePool) -> list[Result]:
        labels = [device.name for device in pool.devices]
        of_this_version = [each for each in self.earlier if each.shader == self.shader]
        of_other_versions = [each for each in self.earlier if each.shader != self.shader]
        saved_inputs = of_this_version[0].samples if of_this_version else ()
        recording, staged, pool = self._record(pool, saved_inputs)
        if staged:
            with using_reserve("working out what Vulkan allows"):
                recording, *of_this_version = add_grades(
                    [recording, *of_this_version], staged, pool, to_save=bool(self.save_to)
                )
        written = {}
        if self.save_to and not was_cut_short():
            runs = [self.run.on(pool.details()).only(label) for label in labels]
            written = digest_files(save_results(self.save_to, recording, runs))
        has_no_peer = len(labels) == 1 and not self.earlier
        if self.save_to and has_no_peer:
            require_not_cut_short()
            results = [self._report_save(labels[0], recording.records[0])]
        else:
            reference = pool.reference.name if pool.reference else self.reference
            shader = _RunnableShader(pool, self._find_strictness(pool), recording.samples, staged)
            results = judge_peers(
                [recording, *of_this_version, *of_other_versions], pool.settings, reference, labels, shader
            )
        return [*(replace(result, written=written) for result in results), *self.problems]

    def _find_strictness(self, pool: DevicePool) -> Strictness:
        return Strictness(pool.settings, self.modules.tolerances, other_device=True)

    def _report_save(self, device: str, record: DeviceRecord) -> Result:
        if record.failure:
            return Failed(*record.failure).result(self.name, device)
        result = make_result(self.name, device, NOTHING_RAN)
        return replace(result, reason="saved, and not compared yet", runs=len(record.answers), action="saved")

    def _record(self, pool: DevicePool, samples: tuple[StoredInput, ...]) -> tuple[Recording, list[Staged], DevicePool]:
        """Run these inputs on each device, or new ones if there are none. Return too the pool to grade them with."""
        pairs, staged = pairs_of(_put_rewrite_first(self.modules)), []
        try:
            wishes = InputWishes(PLAIN_INPUTS, sloped=self._find_strictness(pool).accepts_vulkan)
            with doing("choosing inputs"):
                samples = samples or choose_inputs(pairs, pool, wishes)
            staged = Stager(pairs).stage(samples)
            made, pool = self._record_on_each(pool, pairs, staged)
        except GpuvalError as error:
            made = [record_error(self.name, device, error) for device in pool.devices]
        against_original = plan_for(self.modules).carry_out(pool.with_reference(None))
        recording = Recording(
            version=RECORDING_VERSION,
            name=self.name,
            shader=self.shader,
            samples=samples,
            records=tuple(map(_add_evidence, made, against_original)),
            tolerances=dict(self.modules.tolerances),
        )
        return recording, staged, pool

    def _record_on_each(
        self, pool: DevicePool, pairs: Sequence[EntryPointPair], staged: list[Staged]
    ) -> tuple[list[Recorded], DevicePool]:
        """Record on each device. To write nothing where another device writes is an answer too.

        If the device that would measure the bounds gives that answer, they would accuse all the others. So unless most
        devices write nothing, the pool that is returned measures them on one that wrote.
        """
        made = [record_on(ScenarioRunner(pool, device), self.name, pairs, staged) for device in pool.devices]
        saved = (record for each in self.earlier if each.shader == self.shader for record in each.records)
        if all(record.failure for record in (*saved, *(each.record for each in made))):
            return made, pool
        outcomes = dict(zip(pool.devices, made, strict=True))
        idle = [device for device, each in outcomes.items() if _wrote_nothing(each)]
        writers = [device for device, each in outcomes.items() if not each.record.failure]
        notes: tuple[str, ...] = ()
        if pool.trusted in idle and (pool.reference or not writers):
            idle.remove(pool.trusted)  # no other device can measure the bounds, so its doubt stays
        elif pool.trusted in idle and len(writers) >= len(idle):
            pool = pool.view(replace(pool.roles, steering=writers[0]))
            notes = (f"it wrote nothing, so the bounds were measured on {pool.trusted.name}",)
        for device in idle:
            again = record_on(ScenarioRunner(pool, device), self.name, pairs, staged, must_write=False)
            result = replace(again.result, notes=(*again.result.notes, *notes))
            outcomes[device] = Recorded(again.record, result, again.missed)
        return [outcomes[device] for device in pool.devices], pool


def _wrote_nothing(made: Recorded) -> bool:
    return any(doubt.kind is DoubtKind.UNWRITTEN for doubt in made.result.doubts)


class _RunnableShader:
    """The shader of a ComparePlan on this machine's devices, which can run an input again to explain it."""

    def __init__(
        self, pool: DevicePool, strictness: Strictness, samples: Sequence[StoredInput], staged: Sequence[Staged]
    ) -> None:
        self._pool = pool
        self._tolerance = pool.settings.tolerance_of(None, other_device=strictness.accepts_vulkan)
        self._staged = {sample.hash: each for sample, each in zip(samples, staged, strict=False)}

    def _make_scenario(self, sample: StoredInput) -> Scenario:
        return make_scenarios([self._staged[sample.hash]], self._tolerance, traced=True, given=False)[0]

    def explain_miss(self, odd: str, right: str, sample: StoredInput) -> Account | None:
        """Run an input again on both devices, and explain how they differ. Return None if the odd one is not here.

        The trusted device stands in for a right one that is not here.
        """
        pool = self._pool
        here = {device.name: device for device in pool.devices}
        if odd not in here or sample.hash not in self._staged:
            return None
        oracles = [OtherDevice(ScenarioRunner(pool, here.get(right, pool.trusted)))]
        with suppress(GpuvalError, TimeUpError), using_reserve("explaining the finding"):
            if seen := ScenarioRunner(pool, here[odd]).observe_thoroughly(self._make_scenario(sample)):
                classes = judge(seen, oracles)
                if worst := find_worst_accusation(classes):
                    return explain(Sighting(seen, worst, classes, oracles))
        return None

    def find_deciding_line(self, sample: StoredInput, found: Difference) -> str:
        if sample.hash in self._staged:
            with suppress(GpuvalError, TimeUpError):
                seen = ScenarioRunner(self._pool, self._pool.trusted).observe(self._make_scenario(sample), ())
                in_job = find_named_outputs(self._staged[sample.hash])[found.output.label]
                return find_deciding_line(seen, replace(found, output=in_job))
        return ""


def _put_rewrite_first(modules: ModulePair) -> ModulePair:
    """Put the rewrite in the original's place, as it is the original of a pair that gets recorded.

    The rewrite keeps its sites, since those must run before devices can be said to agree.
    """
    rewrite = modules.rewrite
    sites = tuple(replace(site, original=site.rewrite, rewrite=(), epsilon=0.0) for site in rewrite.sites)
    all_pins = (replace(each, vertex=modules.vertex_rewrite, linked_vertex=None) for each in modules.all_pins)
    unchanged = replace(rewrite, sites=sites, stages=())
    return replace(
        modules.with_pins(all_pins), original=rewrite.binary, rewrite=unchanged, vertex=None, is_linked=False
    )


def _add_evidence(made: Recorded, against_original: Result) -> DeviceRecord:
    """Return a record with what its own runs showed, and how the rewrite fared against its original."""
    record = made.record
    if not record.failure:
        record = replace(record, doubts=made.result.doubts, notes=made.result.notes)
    return add_rewrite_evidence(record, against_original)
