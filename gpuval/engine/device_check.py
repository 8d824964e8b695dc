"""Carries out one check on one device, and keeps its Ledger.

`engine/flow.py` makes a DeviceCheck for each device, calls `examine` for each input until the check is `done`, and then
`close`. Examining screens the input, runs both modules, judges and confirms their outputs (`engine/confirming.py`), and
records the facts (`engine/bookkeeping.py`). A comparison *concludes* if it gets through all four steps.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.engine.bookkeeping import Bookkeeper, may_accept_rounding
from gpuval.engine.confirming import Confirmer
from gpuval.engine.coverage import Coverage
from gpuval.engine.elements import Elements
from gpuval.engine.epsilons import EpsilonSurvey
from gpuval.engine.observation import Observation, first_fault
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.observed.sites import ObservedSites
from gpuval.engine.observed.source_marks import SourceMarks
from gpuval.engine.oracles.after_cure import AfterCure
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Scenario, entry_name
from gpuval.engine.sighting import Breakdown, Sighting
from gpuval.harness.options import PipelineState
from gpuval.instrument.definedness import Screening, TraceFailedError
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.guarantees import weakened_guarantees
from gpuval.pairs.interface.changes import describe_changes, interface_error
from gpuval.pairs.subgroup_sizes import beyond_subgroup_size
from gpuval.pairs.unrolling import MAX_UNROLLED_TRIPS
from gpuval.results.failures import Failed, VerdictError
from gpuval.results.places import merge_places
from gpuval.results.result import FINDINGS, Doubt, DoubtKind, Result
from gpuval.verdict.conclude import Account, conclude
from gpuval.verdict.decide import Decision, find_heaviest
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.guards import has_only_large_differences
from gpuval.verdict.ledger import (
    Accepted,
    Compared,
    ComputedAlike,
    Finding,
    Ledger,
    Note,
    OpenGoals,
    Rejected,
    StoredCoverage,
    Unobserved,
)

# A listener is told of each comparison that concluded. `--cost` and `cure` use one to keep inputs for later.
Listener = Callable[[Observation, Compared], None]

_MAX_EXCUSED_CRASHES = 2  # on inputs that leave the original partly undefined, before one is taken for the verdict
_MOST_CAUSES = 3  # changes of layout in a reason, as one new stride changes every member of an array
_COMPUTED_ALIKE = (
    "a dry run on the host shows that both modules compute alike in lines that never ran or were not observed; "
    "the driver was not tested there"
)
_HINT_DROPPED = f"a hint to unroll a loop over {MAX_UNROLLED_TRIPS} times was left out, as lavapipe takes minutes on it"


class DeviceCheck:
    """One check on one device. Every scenario that runs for a verdict goes through `examine`."""

    def __init__(
        self,
        name: str,
        pairs: Mapping[str, Sequence[EntryPointPair]],
        runner: ScenarioRunner,
        *,
        has_oracle: bool = False,
        must_write: bool = True,
        must_cover_code: bool = True,
        name_modules: bool = False,
    ) -> None:
        """Start a check of the entry points in `pairs`, which lists them by module.

        `has_oracle` says that something gives right values, so there is a question even with no rewrite. `must_write`
        makes it a doubt if the shader writes nothing, and `must_cover_code` if changed code is left untested.
        `name_modules` puts the module's name in each site's description.
        """
        self.name, self.pairs, self.runner = name, pairs, runner
        self.device = runner.device
        self.coverage = Coverage(pairs, name_modules)
        self.observed = ObservedSites(pairs)
        # Marks take seconds on a whole picture. A frame's steps need not cover their code, and go without.
        self._source_marks = SourceMarks(pairs) if runner.pool.settings.details and must_cover_code else None
        self.listeners: list[Listener] = []
        self.first_seen: Observation | None = None  # kept only for the page, which shows what a frame's step drew
        self.refused_states: dict[PipelineState, str] = {}  # that the device cannot run, each with the cause
        self._bookkeeper = Bookkeeper(self.coverage)
        self._after_cure = AfterCure()
        self._epsilon_survey = EpsilonSurvey()
        self._is_surveying = False  # a survey calls `examine`, which must not start another survey
        self._ended_by_failure = False
        self._excused_crashes = 0
        self.breakdowns: dict[str, Breakdown] = {}  # the evidence for each crash or hang, by its reason
        # The entry points of the modules that were rewritten, each with its name for messages.
        self._changed = [
            (entry_name(module, pair.entry), pair)
            for module, entries in pairs.items()
            for pair in entries
            if pair.modules.changed
        ]
        self.ledger = Ledger(
            asked=has_oracle or bool(self._changed),
            must_write=must_write,
            must_cover_code=must_cover_code,
            entries=[entry for entry, _ in self._changed],
            must_run=self.coverage.must_run,
        )
        self._confirmer = Confirmer(self.ledger)
        self.ledger.add(*self.coverage.doubts)
        for entry, pair in self._changed:
            self.ledger.add(*weakened_guarantees(pair, entry, self.device.route.as_phone))

    @property
    def done(self) -> bool:
        """Tell whether further inputs can no longer change the verdict."""
        return self._ended_by_failure or self._confirmer.has_seen_enough

    @property
    def cured_outputs(self) -> set[str]:
        """Return the names of the outputs in which only the rewrite met stored values."""
        return self._after_cure.cured_outputs

    @contextmanager
    def catching_failures(self, ends_check: bool = True) -> Iterator[None]:
        """Record an error as a fact about this device, so that the other devices can go on.

        With `ends_check` false, the check goes on too, unless the error is a finding such as a crash.
        """
        try:
            yield
        except GpuvalError as error:
            failed = Failed.of(error)
            self.ledger.add(failed)
            self._ended_by_failure |= ends_check or failed.verdict in FINDINGS

    def examine(
        self, scenario: Scenario, oracles: Sequence[Oracle] = (), known: Screening | None = None, thorough: bool = False
    ) -> Observation | None:
        """Observe and judge one scenario, and record the facts. Return what was seen, if the comparison concluded.

        `known` is the original's screening, if this device has made it already. `thorough` screens with more
        stand-ins, and runs the original twice.
        """
        try:
            with doing(f"running input {len(self.ledger.all(Compared)) + 1:,}"):
                return self._examine(scenario, oracles, known, thorough)
        except UnsupportedError as error:
            # A device that lacks some pipeline state, such as multiview, can still be checked on plain draws.
            states = scenario.workload.states
            if not states:
                raise
            self.refused_states |= dict.fromkeys(states, str(error))
            self.ledger.add(Note(f"some inputs with {' and '.join(sorted(states))} could not run: {error}"))
            return None

    def _examine(
        self, scenario: Scenario, oracles: Sequence[Oracle], known: Screening | None, thorough: bool
    ) -> Observation | None:
        screenings = self.runner.screen(scenario, thorough, known)
        # A generated input on which the original is undefined is rejected. A given one runs in any case.
        rejected_for = None if scenario.given else first_fault(screenings)
        if rejected_for:
            self.ledger.add(Rejected(rejected_for))
            # Where the order of atomics decides the values, the run can still show a race that only the rewrite has.
            if rejected_for.kind != "order":
                return None
        first_look = self._observe(scenario, screenings, thorough)
        if not first_look:
            return None
        if scenario.given and self.runner.pool.settings.details:
            self.first_seen = self.first_seen or first_look
        if not scenario.given:
            oracles = [*oracles, self._after_cure]
        try:
            judged = self._confirmer.judge_and_confirm(first_look, oracles)
        except TraceFailedError as error:
            self._confirmer.add_doubt(f"a difference could not be judged, as an instrumented copy failed: {error}")
            return None
        if rejected_for or not judged:
            return None
        self._record(judged.seen, judged.classes, oracles)
        if any(elements.kind is ElementClass.ALLOWED for elements in judged.classes):
            self._survey_epsilons(judged.seen)
        return judged.seen

    def _record(self, seen: Observation, classes: Sequence[Elements], oracles: Sequence[Oracle]) -> None:
        """Add the facts of a comparison that concluded to the Ledger, and tell the listeners."""
        if seen.scenario.given:
            self._after_cure.learn(seen, classes)
        for fact in self._bookkeeper.list_facts(seen, classes, oracles):
            self.ledger.add(fact)
            if isinstance(fact, Compared):
                for listener in self.listeners:
                    listener(seen, fact)
        if find_heaviest(self.ledger, *ACCUSING):  # a fault has shown, so it no longer matters whether one could
            return
        accepts_rounding = may_accept_rounding(seen, oracles)
        self.observed.add(seen, accepts_rounding)
        if self._source_marks:
            self._source_marks.add(seen, accepts_rounding)

    def _survey_epsilons(self, seen: Observation) -> None:
        """Examine more inputs, to see whether a compare that an epsilon flipped here also flips on ordinary values.

        That would be a fault, and no longer within the pass's contract; see `engine/epsilons.py`.
        """
        # With a reference, the question is what this device needs, and an output that changes may be its cure.
        has_other_reference = self.runner.pool.reference not in (None, self.device)
        asks_about_device = has_other_reference and seen.scenario.workload.builder is not None
        if self._is_surveying or asks_about_device or find_heaviest(self.ledger, *ACCUSING):
            return
        self._is_surveying = True
        try:
            for scenario, oracle in self._epsilon_survey.propose_trials(seen, self.cured_outputs):
                self.examine(scenario, [oracle])
                if find_heaviest(self.ledger, *ACCUSING):
                    return
        except TraceFailedError as error:
            self._confirmer.add_doubt(f"the flips on ordinary inputs could not be counted: {error}")
        finally:
            self._is_surveying = False

    def _observe(self, scenario: Scenario, screenings: list[Screening], thorough: bool) -> Observation | None:
        """Run both modules. A crash is only a doubt where our own input leaves the original partly undefined."""
        try:
            return self.runner.observe(scenario, screenings, repeats=1 if thorough else 0)
        except VerdictError as error:
            input_is_sound = scenario.given or all(map(_is_wholly_defined, screenings))
            if input_is_sound or self._excused_crashes >= _MAX_EXCUSED_CRASHES:
                self.breakdowns.setdefault(str(error), Breakdown(scenario, screenings, self.runner.last_version))
                raise
            self._excused_crashes += 1
            self._confirmer.add_doubt(f"on an input that leaves the original partly undefined, {error}")
            return None

    def keep(self, sighting: Sighting, finding: Finding | None = None) -> None:
        """Record a finding with its evidence. Give `finding` to report it in other words or with another weight."""
        self._confirmer.keep(sighting, finding)

    def get_sighting(self, finding: Finding) -> Sighting:
        """Return the evidence for a finding that this check has kept."""
        return self._confirmer.sightings[finding]

    def close(self) -> Ledger:
        """Add the facts that can be told only once all inputs have run, and return the Ledger."""
        ledger, runner = self.ledger, self.runner
        for _, pair in self._changed:
            ledger.add(*beyond_subgroup_size(pair, self._bookkeeper.subgroup_size))
        dropped_in_original = runner.hints_dropped.get("original", 0)
        dropped_in_rewrite = runner.hints_dropped.get("rewrite", dropped_in_original)
        if dropped_in_original != dropped_in_rewrite:  # the rewrite changes such a hint, and that was never tested
            ledger.add(Doubt(DoubtKind.UNOBSERVABLE, _HINT_DROPPED))
        elif dropped_in_original:
            ledger.add(Note(_HINT_DROPPED))
        if runner.screened_elsewhere:
            where, why = runner.pool.steering.name, runner.screened_elsewhere
            ledger.add(Note(f"undefined behaviour was looked for on {where}, as {why}"))
        if ledger.find_guards() or self.observed.has_repairs:
            ledger.add(Note("some new code acts only where the original is undefined, so nothing was compared there"))
        for _, pair in self._changed:
            if pair.layouts.certain and not find_heaviest(ledger, *ACCUSING):
                ledger.add(Failed.of(interface_error(pair.layouts.certain, pair.modules.is_remapped)))
        self._add_what_is_untested()
        ledger.add(*map(Note, self._bookkeeper.output_notes.describe_undefined()))
        return ledger

    def _add_what_is_untested(self) -> None:
        """Add the values that were not observed. Excuse those, and the blocks, that a dry run vouches for."""
        ledger = self.ledger
        missed = ledger.find_missed()
        # The emulated phone is there to show what RelaxedPrecision does, of which a dry run knows nothing.
        may_excuse = ledger.must_cover_code and not (self.device.route.as_phone or find_heaviest(ledger, *ACCUSING))
        if may_excuse and (missed or self.observed.has_unobserved or ledger.all(OpenGoals)):
            vouched = list(self.observed.dry_run())
            everywhere = len({key for key, _, _ in vouched}) == len(self._changed)
            for key, of_rewrite, labels in vouched:
                ledger.add(ComputedAlike(self.coverage.find_targets(key, int(of_rewrite), labels), everywhere))
        if has_only_large_differences(ledger) and all(pair.dry_run(accepts_rounding=True) for _, pair in self._changed):
            ledger.add(ComputedAlike())
        ledger.add(*self.observed.list_facts(self._bookkeeper.output_notes))
        if not (ledger.all(Finding) or any(each.special or each.far for each in ledger.all(Accepted))):
            ledger.add(*self.observed.list_lone_limits())
        if len(ledger.find_missed()) < len(missed) or any(each.is_computed_alike for each in ledger.all(Unobserved)):
            ledger.add(Note(_COMPUTED_ALIKE))

    def make_result(self, decision: Decision, account: Account | None = None) -> Result:
        """Make the Result of a check that is closed. `account` explains the finding that the decision rests on."""
        result = conclude(self.name, self.device.name, self.ledger, decision, account)
        notes = list(result.notes)
        if (
            self.ledger.must_cover_code and not account
        ):  # with no finding, it matters if the outputs were constant or all NaN
            notes += self._bookkeeper.output_notes.describe_dull()
        blocks = self.coverage.count_blocks()
        stored = self.ledger.all(StoredCoverage)
        if stored and not blocks:  # nothing was traced now, so go by what was recorded with the stored inputs
            blocks = stored[-1].blocks
        wide = sum(accepted.wide for accepted in self.ledger.all(Accepted))
        is_finding = decision.verdict in FINDINGS  # that ends the measuring of what is observed
        unobserved_sites = None if is_finding else self.observed.find_unobserved_sites()
        result = replace(
            result,
            notes=tuple(notes),
            sites=self.coverage.describe_sites(set(self.ledger.find_missed()), unobserved_sites),
            blocks=blocks,
            compared_share=self._bookkeeper.output_notes.find_share_compared(wide),
            never_ran=self.coverage.list_missed_lines(),
        )
        if is_finding:
            return self._name_likely_cause(result, decision)
        return replace(
            result,
            observed=self.observed.count(),
            unobserved=merge_places(each.place for each in self.ledger.all(Unobserved)),
            source_marks=self._source_marks.by_line() if self._source_marks else {},
        )

    def _name_likely_cause(self, result: Result, decision: Decision) -> Result:
        """Add the changes of layout to the reason for a wrong value."""
        suspects = [change for _, pair in self._changed for change in pair.layouts.suspects]
        if not (suspects and isinstance(decision.basis, Finding)):
            return result
        return replace(
            result, reason=f"{result.reason}; the likely cause is that {describe_changes(suspects, _MOST_CAUSES)}"
        )


def _is_wholly_defined(screening: Screening) -> bool:
    """Tell whether a screening found no fault, no undefined output and no access out of bounds."""
    if screening.undefined or screening.fault or not screening.trace:
        return False
    return not screening.trace.overruns
