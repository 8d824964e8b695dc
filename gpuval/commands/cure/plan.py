"""The Plan of `cure`: is the device wrong, and which passes make it right?"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.commands.cost.ratios import not_measured
from gpuval.commands.cure.candidates import Candidate, Candidates, pass_name
from gpuval.commands.cure.drift import samples
from gpuval.commands.cure.liberties import differs_at_all, weigh_liberties
from gpuval.commands.cure.referee import Referee
from gpuval.commands.cure.remedies import RemedySearch
from gpuval.commands.cure.search import Specs
from gpuval.commands.cure.shipping import opt_command
from gpuval.commands.cure.trial import DeviceTrial
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.devices.pool import DevicePool
from gpuval.devices.settings import Settings
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.oracles.reference import NOT_NEEDED
from gpuval.findings.departure import departure_of
from gpuval.findings.explain import explain
from gpuval.pairs.disassembly import disassembly_diff
from gpuval.pairs.modules import ModulePair
from gpuval.passes.builtin.bake_spec_constants import BakeSpecConstants
from gpuval.results.cures import Remedy
from gpuval.results.failures import Failed, failure
from gpuval.results.result import FINDINGS, Result, Verdict
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import LimitError
from gpuval.verdict.conclude import Account, conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.ledger import Finding, Ledger


@dataclass(frozen=True, kw_only=True)
class CureTask(Task):
    """A shader, a case or a script on which a device may be wrong."""

    project_flags: tuple[str, ...] = ()  # that give `gpuval opt` the project file of this run

    def prepare(self, settings: Settings) -> Plan:
        candidates = Candidates(Task(self.source), settings)
        original, specs = candidates.original, candidates.specs()
        for spec in specs:
            candidates.of((spec,))
        plan = original.plan
        return CurePlan(
            name=plan.name,
            notes=plan.notes,
            known=plan.known,
            partial=plan.partial,
            task=self,
            original=original,
            candidates=candidates,
            specs=specs,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class CurePlan(Plan):
    """What to try next depends on what the device does, so this Plan still needs its host's files and passes."""

    task: CureTask
    original: Candidate
    candidates: Candidates
    specs: Specs

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return self.original.plan.quoted

    def _results(self, pool: DevicePool) -> list[Result]:
        if not (pool.reference or self.original.plan.sources):
            raise InputError(
                f"{self.name}: nothing says what is right; give --reference, --goldens, or a case that expects values"
            )
        referees, results = dict[Device, Referee](), []
        for device in pool.devices:
            sound = pool.reference or pool.own_lavapipe or device
            sound = device if sound.route == device.route and not pool.reference and device.pinned else sound
            referee = referees.get(sound) or referees.setdefault(sound, Referee(pool, sound))
            try:
                results.append(self._result(DeviceTrial(pool, device, referee, self.candidates)))
            except GpuvalError as error:
                results.append(failure(self.name, device, error))
        return results

    def _result(self, trial: DeviceTrial) -> Result:
        search = RemedySearch(trial, self.candidates, self.specs)
        check = self._check_original(trial, search)
        verdict = decide(check.ledger).verdict
        if trial.device == trial.referee.device:
            trial.referee.runs_original = verdict not in (Verdict.CRASH, Verdict.TIMEOUT)
        elif trial.missed and self.original.plan.generates:
            trial.referee.explore(self.original)
        cures = search.cures() if verdict in FINDINGS else []
        if not cures and trial.has_reference and _accused_while_sampling(check):
            trial.let_samplers_drift()
            check = self._check_original(trial, search)
            cures = search.cures() if decide(check.ledger).verdict in FINDINGS else []
        wrong = _with_departure(check.result(explain), check)
        best = cures[0] if cures else self.original
        if trial.has_reference and (wrong.verdict is Verdict.DIFFERS if cures else wrong.verdict not in FINDINGS):
            candidates = [*search.singles, *filter(None, [search.together])] if differs_at_all(trial, best) else []
            if candidates and (by_check := weigh_liberties(trial, best, candidates)):
                wrong = wrong if cures else by_check
                cures = search.cures() if trial.mended else cures
        if cures:
            return self._cured(trial, search, cures, wrong, check.ledger)
        if wrong.verdict in FINDINGS or trial.mended:
            return self._uncured(trial, search, wrong, check.ledger)
        needless = wrong.verdict in (Verdict.SAME, Verdict.UNCHANGED)
        return replace(wrong, workaround=NOT_NEEDED * needless, notes=(*wrong.notes, *search.notes))

    def _check_original(self, trial: DeviceTrial, search: RemedySearch) -> DeviceCheck:
        """On stored values, and with a reference on the inputs of every pass's check."""
        check = trial.stored_check(DeviceCheck)
        for finding in (each for each in check.ledger.all(Finding) if each.kind in ACCUSING):
            trial.missed |= {each.output.field.name for each in check.sighting(finding).differing}
        if trial.has_reference:
            lead = f"on the reference, {trial.referee.device.name}: "
            troubles = trial.referee.explore(self.original)
            if failed := [each for each in troubles if each.verdict in FINDINGS]:
                raise InputError(lead + failed[0].reason)
            check.ledger.add(*(Failed(each.verdict, lead + each.reason) for each in troubles))
            search.check_singles()
            _examine_generated(check, trial)
        return check

    def _cured(
        self, trial: DeviceTrial, search: RemedySearch, cures: list[Candidate], wrong: Result, ledger: Ledger
    ) -> Result:
        narrowed = [search.narrowed(cure) for cure in cures]
        timed = trial.pool.settings.cost or len(cures) > 1
        ranked = sorted(((self._remedy(trial, each, wrong, timed), each) for each in narrowed), key=_rank)
        (best, candidate), names = ranked[0], [remedy.passes for remedy, _ in ranked]
        cause = (
            wrong.reason if wrong.verdict in FINDINGS else f"the original disagrees with {trial.referee.device.name}"
        )
        finding = Finding(ElementClass.CURED, f"{cause}; {' + '.join(best.passes)} cures it")
        outcomes = [each for each in ledger.outcomes if not _is_wrong(each)]
        cured = Ledger(outcomes=[*outcomes, *trial.referee.check(candidate).doubts, finding])
        cured.notes += [*ledger.notes, *search.notes]
        if any(each.baked for each in cures):
            cured.notes.append(f"each input was baked at its own values; give {BakeSpecConstants.name} those that ship")
        result = conclude(self.name, trial.device.name, cured, decide(cured), _account_of(wrong))
        shown = candidate.plan.modules.values() if trial.pool.settings.details else ()
        return replace(
            result,
            disassembly_diff="\n".join(filter(None, map(disassembly_diff, shown))),
            runs=len(trial.stored) + len(trial.generated),
            cures=tuple(dict.fromkeys(passes[0] for passes in names if len(passes) == 1)),
            remedies=tuple(remedy for remedy, _ in ranked),
        )

    def _remedy(self, trial: DeviceTrial, cure: Candidate, wrong: Result, timed: bool) -> Remedy:
        cost, check = None, trial.referee.check(cure).check
        if timed and check:
            runs = wrong.verdict not in (Verdict.CRASH, Verdict.TIMEOUT)
            cost = check.cost(trial.device) if runs else not_measured("the original does not run")
        return Remedy(
            passes=tuple(map(pass_name, cure.specs)),
            specs=cure.specs,
            sites=tuple(": ".join(filter(None, (site.location, site.description))) for site in cure.sites),
            command=opt_command(self.task.source, self.candidates.settings.build, cure, self.task.project_flags),
            cost=cost,
        )

    def _uncured(self, trial: DeviceTrial, search: RemedySearch, wrong: Result, ledger: Ledger) -> Result:
        if wrong.verdict not in FINDINGS:  # some pass mends a part, and none all
            reason = f"the original disagrees with {trial.referee.device.name}"
            ledger.add(Finding(ElementClass.BOTH_WRONG, reason))
            wrong = conclude(self.name, trial.device.name, ledger, decide(ledger), _account_of(wrong))
        tried = ", ".join(dict.fromkeys(pass_name(each.specs[0]) for each in search.singles))
        notes = [f"tried {tried}, alone and together"] * bool(tried) + search.notes
        notes += (f"{each} meets the stored values, but is wrong on other inputs" for each in search.near_misses())
        reason = f"{wrong.reason}; {'no pass cures it' if tried else 'no pass applies'}"
        return replace(wrong, reason=reason, notes=(*wrong.notes, *notes))


def _examine_generated(check: DeviceCheck, trial: DeviceTrial) -> None:
    for exhibit in trial.generated:
        before = len(check.ledger.outcomes)
        with check.failing():
            try:
                check.examine(exhibit.original, [trial.oracle(exhibit)])
            except LimitError as error:
                check.ledger.notes.append(f"some inputs could not run: {error}")
        if any(map(_is_wrong, check.ledger.outcomes[before:])):
            trial.telling.insert(0, exhibit)
        if check.done:
            return


def _accused_while_sampling(check: DeviceCheck) -> bool:
    seen = (check.sighting(each).seen for each in check.ledger.all(Finding) if each.kind in ACCUSING)
    return any(samples(each) for each in seen if not each.scenario.given)


def _account_of(wrong: Result) -> Account | None:
    return Account(wrong.witness, wrong.rows, wrong.pictures) if wrong.witness else None


def _is_wrong(outcome: object) -> bool:
    return isinstance(outcome, Finding) or (isinstance(outcome, Failed) and outcome.verdict in FINDINGS)


def _with_departure(result: Result, check: DeviceCheck) -> Result:
    """`check` seeks it only for values beyond what Vulkan allows. Here any miss needs it."""
    basis = decide(check.ledger).basis
    if not (result.witness and isinstance(basis, Finding)) or result.witness.departure:
        return result
    sighting = check.sighting(basis)
    if not (sighting.elements.found and sighting.seen.scenario.workload.builder):
        return result
    return replace(
        result, witness=replace(result.witness, departure=departure_of(sighting.seen, sighting.elements, None))
    )


def _rank(entry: tuple[Remedy, Candidate]) -> tuple[float, bool, int]:
    """By cost. Where that cannot be told from noise, exact rewrites go first, and then those with fewer sites."""
    (remedy, candidate), cost = entry, entry[0].cost
    ratio = inf if not cost or cost.ratio is None else cost.ratio if cost.significant else 1.0
    return ratio, candidate.near_zero, len(remedy.sites) or 1 << 30
