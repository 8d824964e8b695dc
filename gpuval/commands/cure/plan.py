"""Defines the Task and the Plan of `cure`, which asks whether a device is wrong, and which passes make it right."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.commands.cost.ratios import not_measured
from gpuval.commands.cure.candidates import Candidate, Candidates, pass_name
from gpuval.commands.cure.drift import samples_textures
from gpuval.commands.cure.legal_faults import add_legal_faults, differs_at_all
from gpuval.commands.cure.remedies import RemedySearch
from gpuval.commands.cure.search import Specs
from gpuval.commands.cure.shipping import write_opt_command
from gpuval.commands.cure.sound_device import SoundDevice
from gpuval.commands.cure.suspect import SuspectDevice
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.oracles.reference import NOT_NEEDED
from gpuval.engine.sighting import Sighting
from gpuval.findings.departure import departure_of
from gpuval.findings.explain import report_check
from gpuval.pairs.modules import ModulePair
from gpuval.passes.builtin.bake_spec_constants import BakeSpecConstants
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import BetweenDevices, Settings
from gpuval.results.cures import Remedy
from gpuval.results.failures import Failed, failure
from gpuval.results.result import FINDINGS, Result, Verdict
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import LimitError
from gpuval.verdict.conclude import Account, conclude, make_result
from gpuval.verdict.decide import ProvenCure, decide, decide_cure
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.ledger import Fact, Finding, Note

_DOES_NOT_RUN = (Verdict.CRASH, Verdict.TIMEOUT)


@dataclass(frozen=True, kw_only=True)
class CureTask(Task):
    """A shader, a case or a script on which a device may be wrong."""

    project_flags: tuple[str, ...] = ()  # that give `gpuval opt` the project file of this run

    def prepare(self, settings: Settings) -> Plan:
        candidates = Candidates(Task(self.source), settings)
        plan = candidates.original.plan
        specs = candidates.list_specs()
        for spec in specs:  # what the passes make is part of the Plan's key in the journal
            candidates.prepare((spec,))
        return CurePlan(
            name=plan.name,
            notes=plan.notes,
            known=plan.known,
            partial=plan.partial,
            task=self,
            candidates=candidates,
            specs=specs,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class CurePlan(Plan):
    """The search for a cure. What to try next depends on the device, so this Plan needs its host's files and passes."""

    task: CureTask
    candidates: Candidates
    specs: Specs  # the passes to try

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return self.candidates.original.plan.quoted

    def make_results(self, pool: DevicePool) -> list[Result]:
        if not (pool.reference or self.candidates.original.plan.sources):
            advice = "give --reference, bless a golden, or give a case that expects values"
            raise InputError(f"{self.name}: nothing says what is right; {advice}")
        if pool.settings.between_devices is BetweenDevices.VULKAN:
            pool = pool.view(settings=replace(pool.settings, between_devices=BetweenDevices.SMALL_ROUNDING))
        sound_devices: dict[Device, SoundDevice] = {}
        results = []
        for device in pool.devices:
            sound = _choose_sound_device(pool, device)
            if sound not in sound_devices:
                sound_devices[sound] = SoundDevice(pool, sound)
            try:
                results.append(
                    _Treatment(self, SuspectDevice(pool, device, sound_devices[sound], self.candidates)).run()
                )
            except GpuvalError as error:
                results.append(failure(self.name, device, error))
        return results


def _choose_sound_device(pool: DevicePool, device: Device) -> Device:
    """Return the reference, or else setup's lavapipe, or else the device itself."""
    if pool.reference:
        return pool.reference
    lavapipe = pool.own_lavapipe
    if not lavapipe or (device.pinned and device.route == lavapipe.route):
        return device
    return lavapipe


class _Treatment:
    """The whole of `cure` for one shader on one device."""

    def __init__(self, plan: CurePlan, suspect: SuspectDevice) -> None:
        self._plan, self._suspect, self._sound = plan, suspect, suspect.sound
        self._original = plan.candidates.original
        self._search = RemedySearch(suspect, plan.candidates, plan.specs)
        self._disagrees = f"the original disagrees with {suspect.sound.device.name}"

    def run(self) -> Result:
        suspect, sound = self._suspect, self._sound
        check = self._check_original()
        if suspect.device == sound.device:
            sound.runs_original = decide(check.ledger).verdict not in _DOES_NOT_RUN
        elif suspect.missed_outputs and self._original.plan.generates:
            sound.explore(self._original)
        cures = self._find_cures_if_wrong(check)
        if not cures and suspect.has_reference and _was_accused_while_sampling(check):
            suspect.let_samplers_drift()
            check = self._check_original()
            cures = self._find_cures_if_wrong(check)
        before = _add_departure(report_check(check), check)
        # Legal faults matter for a device that seems right, and for a cure of wrong values, which may leave some.
        seeks_legal_faults = before.verdict is Verdict.DIFFERS if cures else before.verdict not in FINDINGS
        if suspect.has_reference and seeks_legal_faults and (by_check := self._add_legal_faults(cures)):
            if not cures:
                before = by_check
            if suspect.legal_faults:
                cures = self._search.find_cures()
        if cures:
            return self._report_cured(cures, before, check)
        if before.verdict in FINDINGS or suspect.legal_faults:
            return self._report_uncured(before, check)
        workaround = NOT_NEEDED if before.verdict in (Verdict.SAME, Verdict.UNCHANGED) else ""
        return replace(before, workaround=workaround, notes=(*before.notes, *self._search.notes))

    def _find_cures_if_wrong(self, check: DeviceCheck) -> list[Candidate]:
        return self._search.find_cures() if decide(check.ledger).verdict in FINDINGS else []

    def _add_legal_faults(self, cures: Sequence[Candidate]) -> Result | None:
        best = cures[0] if cures else self._original
        if not differs_at_all(self._suspect, best):
            return None
        candidates = [*self._search.singles, *filter(None, [self._search.together])]
        return add_legal_faults(self._suspect, best, candidates) if candidates else None

    def _check_original(self) -> DeviceCheck:
        """Hold the original to stored values. Hold it to any reference too, on the inputs of every pass's check."""
        suspect, sound = self._suspect, self._sound
        check = suspect.check_stored_values()
        for sighting in _list_accusations(check):
            suspect.missed_outputs |= {found.output.field.name for found in sighting.differing}
        if not suspect.has_reference:
            return check
        lead = f"on the reference, {sound.device.name}: "
        for failed in sound.explore(self._original):
            if failed.verdict in FINDINGS:
                raise InputError(lead + failed.reason)
            check.ledger.add(Failed(failed.verdict, lead + failed.reason))
        self._search.check_singles()
        self._examine_generated(check)
        return check

    def _examine_generated(self, check: DeviceCheck) -> None:
        suspect = self._suspect
        for kept in suspect.generated:
            facts_before = len(check.ledger.facts)
            with check.catching_failures():
                try:
                    check.examine(kept.original, [suspect.make_oracle(kept)])
                except LimitError as error:
                    check.ledger.add(Note(f"some inputs could not run: {error}"))
            if any(map(_shows_a_fault, check.ledger.facts[facts_before:])):
                suspect.failed_on.insert(0, kept)
            if check.done:
                return

    def _report_cured(self, cures: list[Candidate], before: Result, check: DeviceCheck) -> Result:
        """Narrow and rank the cures, and make the Result. `before` is that of the original."""
        suspect = self._suspect
        timed = suspect.pool.settings.cost or len(cures) > 1
        narrowed = [self._search.narrow(cure) for cure in cures]
        ranked = sorted(((self._describe_remedy(cure, before, timed), cure) for cure in narrowed), key=_rank)
        remedies = tuple(remedy for remedy, _ in ranked)
        _, best = ranked[0]
        cause = before.reason if before.verdict in FINDINGS else self._disagrees
        runs = len(suspect.stored) + len(suspect.generated)
        proof = ProvenCure(f"{cause}; {' + '.join(remedies[0].passes)} cures it", runs, self._sound.check(best).doubts)
        notes = [*(note.text for note in check.ledger.all(Note)), *self._search.notes]
        if any(cure.baked for cure in cures):
            notes.append(f"each input was baked at its own values; give {BakeSpecConstants.name} those that ship")
        decision = decide_cure(check.ledger, proof)
        return replace(
            make_result(self._plan.name, suspect.device.name, decision, notes, _get_account(before)),
            disassembly_diff=best.plan.make_disassembly_diff() if suspect.pool.settings.details else "",
            runs=runs,
            cures=tuple(dict.fromkeys(remedy.passes[0] for remedy in remedies if len(remedy.passes) == 1)),
            remedies=remedies,
        )

    def _describe_remedy(self, cure: Candidate, before: Result, timed: bool) -> Remedy:
        ordinary, cost = self._sound.check(cure), None
        if timed and ordinary.ledger and before.verdict in _DOES_NOT_RUN:
            cost = not_measured("the original does not run")
        elif timed:
            cost = ordinary.measure_cost(self._sound.pool, self._suspect.device)
        task, build = self._plan.task, self._plan.candidates.settings.build
        return Remedy(
            passes=tuple(map(pass_name, cure.specs)),
            specs=cure.specs,
            sites=tuple(": ".join(filter(None, (site.location, site.description))) for site in cure.list_sites()),
            command=write_opt_command(task.source, build, cure, task.project_flags),
            cost=cost,
        )

    def _report_uncured(self, before: Result, check: DeviceCheck) -> Result:
        search = self._search
        if before.verdict not in FINDINGS:  # the device has legal faults: some pass mends a part of them, and none all
            check.ledger.add(Finding(ElementClass.BOTH_WRONG, self._disagrees))
            before = conclude(
                self._plan.name, check.device.name, check.ledger, decide(check.ledger), _get_account(before)
            )
        tried = ", ".join(dict.fromkeys(pass_name(single.specs[0]) for single in search.singles))
        notes = [f"tried {tried}, alone and together"] if tried else []
        notes += search.notes
        notes += (f"{each} meets the stored values, but is wrong on other inputs" for each in search.find_near_misses())
        reason = f"{before.reason}; {'no pass cures it' if tried else 'no pass applies'}"
        return replace(before, reason=reason, notes=(*before.notes, *notes))


def _list_accusations(check: DeviceCheck) -> list[Sighting]:
    return [check.get_sighting(finding) for finding in check.ledger.all(Finding) if finding.kind in ACCUSING]


def _was_accused_while_sampling(check: DeviceCheck) -> bool:
    return any(not each.seen.scenario.given and samples_textures(each.seen) for each in _list_accusations(check))


def _get_account(result: Result) -> Account | None:
    return Account(result.witness, result.rows, result.pictures) if result.witness else None


def _shows_a_fault(fact: Fact) -> bool:
    return isinstance(fact, Finding) or (isinstance(fact, Failed) and fact.verdict in FINDINGS)


def _add_departure(result: Result, check: DeviceCheck) -> Result:
    """Add the first departure to a witness. `check` seeks it only beyond what Vulkan allows; here any miss needs it."""
    basis = decide(check.ledger).basis
    if not (result.witness and isinstance(basis, Finding)) or result.witness.departure:
        return result
    sighting = check.get_sighting(basis)
    if not (sighting.elements.found and sighting.seen.scenario.workload.builder):
        return result
    departure = departure_of(sighting.seen, sighting.elements, None)
    return replace(result, witness=replace(result.witness, departure=departure))


def _rank(entry: tuple[Remedy, Candidate]) -> tuple[float, bool, float]:
    """Order remedies by cost. Where noise hides the cost, exact ones go first, then those with fewer sites."""
    remedy, candidate = entry
    ratio = inf
    if remedy.cost and remedy.cost.ratio is not None:
        ratio = remedy.cost.ratio if remedy.cost.significant else 1.0
    return ratio, candidate.has_epsilon, len(remedy.sites) or inf
