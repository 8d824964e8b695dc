"""Takes the steps of `cure` for one shader on one device, and makes the Result.

1. Check the original on the device under test (the *suspect*), against stored values and against any reference.
2. If it is wrong, search for *cures*: candidates, each the shader after some passes, with which it is right.
3. If none was found and the shader samples textures, set aside differences that start in a sampler, and try again.
4. Look for *legal faults*: differences that Vulkan allows and a pass mends. If there are any, search again.
5. Narrow each cure to the sites that it needs to mend all that is visible, time it, and report the cheapest first.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import TypeGuard

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.deadline import TimeUpError, require_not_cut_short
from gpuval.base.errors import InputError
from gpuval.commands.cost.ratios import not_measured
from gpuval.commands.cure.candidates import Candidate, Candidates, pass_name
from gpuval.commands.cure.drift import samples_textures
from gpuval.commands.cure.legal_faults import add_legal_faults, differs_at_all
from gpuval.commands.cure.remedies import RemedySearch
from gpuval.commands.cure.search import Specs
from gpuval.commands.cure.suspect import SuspectDevice
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.oracles.reference import NOT_NEEDED
from gpuval.engine.sighting import Sighting
from gpuval.findings.departure import departure_of
from gpuval.findings.explain import report_check
from gpuval.passes.builtin.bake_spec_constants import BakeSpecConstants
from gpuval.results.cures import Remedy
from gpuval.results.failures import Failed
from gpuval.results.result import FINDINGS, Result, Verdict
from gpuval.runtime.errors import LimitError
from gpuval.verdict.conclude import Account, conclude, make_result
from gpuval.verdict.decide import ProvenCure, decide, decide_cure
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.ledger import Fact, Finding, Note

_DOES_NOT_RUN = (Verdict.CRASH, Verdict.TIMEOUT)


class Treatment:
    """The whole of `cure` for one shader on one device."""

    def __init__(
        self,
        name: str,
        suspect: SuspectDevice,
        candidates: Candidates,
        specs: Specs,
        write_command: Callable[[Candidate], str],
    ) -> None:
        """`specs` are the passes to try. `write_command` gives the `gpuval opt` command that ships a cure."""
        self._name, self._suspect, self._sound = name, suspect, suspect.sound
        self._original, self._write_command = candidates.original, write_command
        self._search = RemedySearch(suspect, candidates, specs)
        self._disagrees = f"the original disagrees with {suspect.sound.device.name}"
        self._last_check: DeviceCheck | None = None  # of the original

    def run(self) -> Result:
        """Take all the steps. If the time runs out, return the finding that the original has shown, or else raise."""
        try:
            with doing("searching for a cure"):
                result = self._take_steps()
            require_not_cut_short()
        except TimeUpError:
            if not (self._last_check and self._has_sure_finding(self._last_check)):
                raise
            return report_check(self._last_check)
        return result

    def _has_sure_finding(self, check: DeviceCheck) -> bool:
        """Tell whether a check of the original has a finding that step 3 cannot set aside."""
        may_be_drift = self._suspect.has_reference and _was_accused_while_sampling(check)
        return decide(check.ledger).verdict in FINDINGS and not may_be_drift

    def _take_steps(self) -> Result:
        check, cures = self._check_and_search()
        before = _add_departure(report_check(check), check)
        if self._should_seek_legal_faults(before, cures):
            accusation = self._add_legal_faults(cures)
            if accusation and not cures:
                before = accusation
            if accusation and self._suspect.legal_faults:
                cures = self._search.find_cures()
        if cures:
            return self._report_cured(self._search.keep_thorough(cures), before, check)
        if before.verdict in FINDINGS or self._suspect.legal_faults:
            return self._report_uncured(before, check)
        workaround = NOT_NEEDED if before.verdict in (Verdict.SAME, Verdict.UNCHANGED) else ""
        return replace(before, workaround=workaround, notes=(*before.notes, *self._search.notes))

    def _check_and_search(self) -> tuple[DeviceCheck, list[Candidate]]:
        """Take steps 1 to 3. Return the last check of the original, and the cures."""
        suspect, sound = self._suspect, self._sound
        check = self._check_original()
        if suspect.device == sound.device:
            sound.runs_original = decide(check.ledger).verdict not in _DOES_NOT_RUN
        elif suspect.missed_outputs and self._original.plan.generates:
            sound.explore(self._original)  # a cure must be right on more inputs than the stored ones
        cures = self._find_cures_if_wrong(check)
        if not cures and suspect.has_reference and _was_accused_while_sampling(check):
            suspect.let_samplers_drift()
            check = self._check_original()
            cures = self._find_cures_if_wrong(check)
        return check, cures

    def _find_cures_if_wrong(self, check: DeviceCheck) -> list[Candidate]:
        return self._search.find_cures() if decide(check.ledger).verdict in FINDINGS else []

    def _should_seek_legal_faults(self, before: Result, cures: Sequence[Candidate]) -> bool:
        if not self._suspect.has_reference:
            return False
        if cures:
            return before.verdict is Verdict.DIFFERS  # a cure of wrong values may leave legal faults behind
        return before.verdict not in FINDINGS  # a device that seems right may have nothing but legal faults

    def _add_legal_faults(self, cures: Sequence[Candidate]) -> Result | None:
        """Give the suspect its legal faults. Return a result of `check --reference` that calls it wrong, if any."""
        best = cures[0] if cures else self._original
        if not differs_at_all(self._suspect, best):
            return None
        candidates = list(self._search.singles)
        if self._search.together:
            candidates.append(self._search.together)
        return add_legal_faults(self._suspect, best, candidates) if candidates else None

    def _check_original(self) -> DeviceCheck:
        """Compare the original with stored values. Compare it with any reference too, on all generated inputs."""
        suspect, sound = self._suspect, self._sound
        check = self._last_check = suspect.check_stored_values()
        for sighting in _list_accusations(check):
            suspect.missed_outputs |= {found.output.field.name for found in sighting.differing}
        if not suspect.has_reference:
            return check
        prefix = f"on the reference, {sound.device.name}: "
        for failed in sound.explore(self._original):
            if failed.verdict in FINDINGS:
                raise InputError(prefix + failed.reason)
            check.ledger.add(Failed(failed.verdict, prefix + failed.reason))
        self._search.check_singles()  # this adds the inputs that reach each pass's sites
        self._examine_generated(check)
        return check

    def _examine_generated(self, check: DeviceCheck) -> None:
        """Run the original on each generated input, and add to `check` how it compares with the sound device."""
        suspect = self._suspect
        for kept in suspect.generated:
            facts_before = len(check.ledger.facts)
            with check.catching_failures():
                try:
                    check.examine(kept.original, [suspect.make_oracle(kept)])
                except LimitError as error:
                    check.ledger.add(Note(f"some inputs could not run: {error}"))
            facts = check.ledger.facts[facts_before:]
            if any(map(_shows_a_fault, facts)):
                suspect.failed_on.insert(0, kept)
            if accusation := next(filter(_is_accusation, facts), None):
                suspect.remember_wrong(kept, check.get_sighting(accusation).seen)
            if check.done:
                return

    def _report_cured(self, cures: list[Candidate], before: Result, check: DeviceCheck) -> Result:
        """Narrow and rank the cures, and make the Result. `before` is that of the original."""
        suspect = self._suspect
        timed = suspect.pool.settings.cost or len(cures) > 1  # several cures are ranked by their cost
        narrowed = [self._search.narrow(cure) for cure in cures]
        ranked = sorted(((self._describe_remedy(cure, before, timed), cure) for cure in narrowed), key=_rank)
        remedies = tuple(remedy for remedy, _ in ranked)
        best_remedy, best = ranked[0]
        cause = before.reason if before.verdict in FINDINGS else self._disagrees
        runs = len(suspect.stored) + len(suspect.generated)
        reason = f"{cause}; {' + '.join(best_remedy.passes)} cures it"
        proof = ProvenCure(reason, runs, self._sound.check(best).doubts)
        notes = [*(note.text for note in check.ledger.all(Note)), *self._search.notes]
        if any(cure.baked for cure in cures):
            notes.append(f"each input was baked at its own values; give {BakeSpecConstants.name} those that ship")
        decision = decide_cure(check.ledger, proof)
        return replace(
            make_result(self._name, suspect.device.name, decision, notes, _get_account(before)),
            bundle=before.bundle if suspect.pool.settings.reduce else b"",  # the device's fault is worth a bug report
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
        return Remedy(
            passes=tuple(map(pass_name, cure.specs)),
            specs=cure.specs,
            sites=tuple(": ".join(filter(None, (site.location, site.description))) for site in cure.list_sites()),
            command=self._write_command(cure),
            cost=cost,
        )

    def _report_uncured(self, before: Result, check: DeviceCheck) -> Result:
        """Add to the original's result, `before`, what was tried and why it did not do."""
        search = self._search
        if before.verdict not in FINDINGS:  # the device has legal faults: some pass mends a part of them, and none all
            check.ledger.add(Finding(ElementClass.BOTH_WRONG, self._disagrees))
            before = conclude(self._name, check.device.name, check.ledger, decide(check.ledger), _get_account(before))
        tried = ", ".join(dict.fromkeys(pass_name(single.specs[0]) for single in search.singles))
        notes = [f"tried {tried}, alone and together"] if tried else []
        notes += search.notes
        notes += (f"{each} meets the stored values, but is wrong on other inputs" for each in search.find_near_misses())
        reason = f"{before.reason}; {'no pass cures it' if tried else 'no pass applies'}"
        return replace(before, reason=reason, notes=(*before.notes, *notes))


def _list_accusations(check: DeviceCheck) -> list[Sighting]:
    """Return the sightings of a check in which some output elements are wrong."""
    return [check.get_sighting(finding) for finding in filter(_is_accusation, check.ledger.facts)]


def _is_accusation(fact: Fact) -> TypeGuard[Finding]:
    return isinstance(fact, Finding) and fact.kind in ACCUSING


def _was_accused_while_sampling(check: DeviceCheck) -> bool:
    """Tell whether a shader that samples textures was wrong on a generated input."""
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
    ratio = inf  # a cost that is unknown goes last
    if remedy.cost and remedy.cost.ratio is not None:
        ratio = remedy.cost.ratio if remedy.cost.significant else 1.0
    site_count = len(remedy.sites) if remedy.sites else inf  # so does a remedy whose sites are unknown
    return ratio, candidate.has_epsilon, site_count
