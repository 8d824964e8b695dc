"""Carries out one check on one device: observes each scenario, judges it, confirms any news, and keeps the Ledger."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.engine.bookkeeping import Bookkeeper
from gpuval.engine.coverage import Coverage
from gpuval.engine.differences import GROSS, differences
from gpuval.engine.elements import Elements
from gpuval.engine.epsilons import EpsilonSurvey
from gpuval.engine.judge import find_worst_accusation, judge, weigh
from gpuval.engine.observation import Observation, first_fault
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.after_cure import AfterCure
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Scenario, entry_name
from gpuval.engine.sighting import Sighting
from gpuval.harness.options import PipelineState
from gpuval.instrument.definedness import Screening, TraceFailedError
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.guarantees import weakened_guarantees
from gpuval.pairs.subgroup_sizes import beyond_subgroup_size
from gpuval.pairs.unrolling import MAX_UNROLLED_TRIPS
from gpuval.results.failures import Failed, VerdictError
from gpuval.results.result import FINDINGS, Doubt, DoubtKind, Result
from gpuval.verdict.conclude import Account, conclude
from gpuval.verdict.decide import Decision, find_heaviest
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.ledger import Compared, Finding, Ledger, Note, Rejected, StoredCoverage

# A listener is told of each comparison that concluded. `--cost` and `cure` use one to keep inputs for later.
Listener = Callable[[Observation, Compared], None]
Judged = tuple[Observation, list[Elements]]

_REPEATS = 3  # runs of the original, before a difference counts
_MAX_LATER_LOOKS = 2  # for a worse witness once the verdict is settled; each costs the runs of its bounds
_MAX_EXCUSED_CRASHES = 2  # on inputs that leave the original partly undefined, before one is taken for the verdict
_UNSTEADY = "the original gives other outputs from one run to the next"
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
        name_modules: bool = False,
    ) -> None:
        """`pairs` holds the entry points that must be tested, by module. `name_modules` puts that name in each site."""
        self.name, self.pairs, self.runner = name, pairs, runner
        self.device = runner.device
        self.coverage = Coverage(pairs, name_modules)
        self.listeners: list[Listener] = []
        self.done = False  # no further input can change the verdict
        self.refused_states: dict[PipelineState, str] = {}  # that the device cannot run, each with the cause
        self._bookkeeper = Bookkeeper(self.coverage)
        self._after_cure = AfterCure()
        self._epsilon_survey = EpsilonSurvey()
        self._is_surveying = False
        self._sightings: dict[Finding, Sighting] = {}
        self._excused_crashes = 0
        self._later_looks = 0
        self._changed = [
            (entry_name(module, pair.entry), pair)
            for module, entries in pairs.items()
            for pair in entries
            if pair.modules.changed
        ]
        self.ledger = Ledger(
            asked=has_oracle or bool(self._changed),
            must_write=must_write,
            entries=[entry for entry, _ in self._changed],
            must_run=self.coverage.must_run,
        )
        self.ledger.add(*self.coverage.doubts)
        for entry, pair in self._changed:
            self.ledger.add(*weakened_guarantees(pair, entry, self.device.route.as_phone))

    @property
    def cured_outputs(self) -> set[str]:
        """Return the names of the outputs in which only the rewrite met stored values."""
        return self._after_cure.cured_outputs

    @contextmanager
    def catching_failures(self, ends_check: bool = True) -> Iterator[None]:
        """Record an error as a fact about this device, so that the other devices can go on."""
        try:
            yield
        except GpuvalError as error:
            failed = Failed.of(error)
            self.ledger.add(failed)
            self.done |= ends_check or failed.verdict in FINDINGS

    def examine(
        self, scenario: Scenario, oracles: Sequence[Oracle] = (), known: Screening | None = None, thorough: bool = False
    ) -> Observation | None:
        """Observe and judge one scenario, and record the facts. Return what was seen, if the comparison concluded.

        `known` is the original's screening, if this device has made it already.
        """
        try:
            return self._examine(scenario, oracles, known, thorough)
        except UnsupportedError as error:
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
        rejected_for = None if scenario.given else first_fault(screenings)
        if rejected_for:
            self.ledger.add(Rejected(rejected_for))
            # Where the order of atomics decides the values, the run can still show a race that only the rewrite has.
            if rejected_for.kind != "order":
                return None
        first_sight = self._observe(scenario, screenings, thorough)
        if not first_sight:
            return None
        if not scenario.given:
            oracles = [*oracles, self._after_cure]
        try:
            judged = self._judge_and_confirm(first_sight, oracles)
        except TraceFailedError as error:
            self._doubt_unconfirmed(f"a difference could not be judged, as an instrumented copy failed: {error}")
            return None
        if not judged or rejected_for:
            return None
        seen, classes = judged
        if scenario.given:
            self._after_cure.learn(seen, classes)
        for fact in self._bookkeeper.list_facts(seen, classes, oracles):
            self.ledger.add(fact)
            for listener in self.listeners:
                if isinstance(fact, Compared):
                    listener(seen, fact)
        if any(elements.kind is ElementClass.ALLOWED for elements in classes):
            self._survey_epsilons(seen)
        return seen

    def _survey_epsilons(self, seen: Observation) -> None:
        """Find out whether the compares that flipped here flip on real values too, and accuse them if so."""
        # With a reference, the question is what this device needs, and an output that changes may be its cure.
        asks_about_device = self.runner.pool.reference not in (None, self.device) and seen.scenario.workload.builder
        if self._is_surveying or asks_about_device or find_heaviest(self.ledger, *ACCUSING):
            return
        self._is_surveying = True
        try:
            for scenario, oracle in self._epsilon_survey.propose_trials(seen, self.cured_outputs):
                self.examine(scenario, [oracle])
                if find_heaviest(self.ledger, *ACCUSING):
                    return
        except TraceFailedError as error:
            self._doubt_unconfirmed(f"the flips on ordinary inputs could not be counted: {error}")
        finally:
            self._is_surveying = False

    def _observe(self, scenario: Scenario, screenings: list[Screening], thorough: bool) -> Observation | None:
        """Run both modules. A crash is only a doubt where our own input leaves the original partly undefined."""
        try:
            return self.runner.observe(scenario, screenings, repeats=1 if thorough else 0)
        except VerdictError as error:
            input_is_sound = scenario.given or all(map(_is_wholly_defined, screenings))
            if input_is_sound or self._excused_crashes >= _MAX_EXCUSED_CRASHES:
                raise
            self._excused_crashes += 1
            self._doubt_unconfirmed(f"on an input that leaves the original partly undefined, {error}")
            return None

    def _judge_and_confirm(self, seen: Observation, oracles: Sequence[Oracle]) -> Judged | None:
        """Judge an observation. If it holds news, observe the scenario again, and go by that second look."""
        classes = self._judge_first_sight(seen, oracles)
        news = self._find_news(seen, classes)
        if news:
            again = self.runner.observe_thoroughly(seen.scenario, _REPEATS)
            if not again:
                self._doubt_unconfirmed(
                    "a difference could not be confirmed: the original may be undefined on its input"
                )
                return None
            classes = judge(again, oracles)
            if not find_worst_accusation(classes) and (why := _explain_vanished(seen, again, news)):
                self._doubt_unconfirmed(why)
                return None
            seen = again
        elif seen.unsteady:
            self._doubt_unconfirmed(_UNSTEADY)
            return None
        self._keep_findings(seen, classes, oracles, confirmed=news is not None)
        return seen, classes

    def _judge_first_sight(self, seen: Observation, oracles: Sequence[Oracle]) -> list[Elements]:
        """Judge an observation. Once the verdict is settled, measure bounds only for what may be a worse witness."""
        heaviest = find_heaviest(self.ledger, *ACCUSING)
        is_beyond_vulkan = heaviest is not None and heaviest.weight[:1] == (True,)
        if not is_beyond_vulkan:
            return judge(seen, oracles)
        classes = judge(seen, oracles, bounded=False)
        if not self._find_news(seen, classes):
            return classes
        if not seen.scenario.given:
            self._later_looks += 1
        self.done |= self._later_looks >= _MAX_LATER_LOOKS
        return judge(seen, oracles)

    def _find_news(self, seen: Observation, classes: Sequence[Elements]) -> Elements | None:
        """Return an accusation that is worse than any so far, or else the first cure of this check."""
        if worst := find_worst_accusation(classes):
            heaviest = find_heaviest(self.ledger, *ACCUSING)
            return worst if not heaviest or _weigh_finding(worst, seen) > heaviest.weight else None
        if find_heaviest(self.ledger, ElementClass.CURED):
            return None
        return next((elements for elements in classes if elements.kind is ElementClass.CURED), None)

    def _keep_findings(
        self, seen: Observation, classes: Sequence[Elements], oracles: Sequence[Oracle], confirmed: bool
    ) -> None:
        """Keep a confirmed accusation, and the first example of each other class that a result shows."""
        worst = find_worst_accusation(classes) if confirmed else None
        if worst:
            self.keep(Sighting(seen, worst, classes, oracles))
            weight = weigh(worst)
            # A generated input can be shrunk, so one is sought even after a given one has shown the fault.
            is_good_witness = worst.severity >= GROSS and not seen.scenario.given
            self.done |= weight.beyond_vulkan and (weight.original_misses_stored_values or is_good_witness)
        kinds = {ElementClass.ALLOWED, ElementClass.LEGAL}
        if confirmed:
            kinds.add(ElementClass.CURED)
        for elements in classes:
            if elements.kind in kinds and not find_heaviest(self.ledger, elements.kind):
                self.keep(Sighting(seen, elements, classes, oracles))

    def keep(self, sighting: Sighting, finding: Finding | None = None) -> None:
        """Record a finding with its evidence. Give `finding` to report it in other words or with another weight."""
        elements = sighting.elements
        if not finding:
            weight = _weigh_finding(elements, sighting.seen)
            finding = Finding(elements.kind, elements.reason, weight, elements.workaround)
        self.ledger.add(finding)
        self._sightings[finding] = sighting

    def get_sighting(self, finding: Finding) -> Sighting:
        return self._sightings[finding]

    def _doubt_unconfirmed(self, text: str) -> None:
        self.ledger.add(Doubt(DoubtKind.UNCONFIRMED, text))

    def close(self) -> Ledger:
        """Add the facts that can be told only once all inputs have run, and return the Ledger."""
        ledger, runner = self.ledger, self.runner
        for _, pair in self._changed:
            ledger.add(*beyond_subgroup_size(pair, self._bookkeeper.subgroup_size))
        from_original = runner.hints_dropped.get("original", 0)
        from_rewrite = runner.hints_dropped.get("rewrite", from_original)
        if from_original != from_rewrite:
            ledger.add(Doubt(DoubtKind.UNOBSERVABLE, _HINT_DROPPED))
        elif from_original:
            ledger.add(Note(_HINT_DROPPED))
        if runner.screened_elsewhere:
            ledger.add(Note(f"inputs were screened on {runner.pool.steering.name}, as {runner.screened_elsewhere}"))
        if ledger.find_guards():
            ledger.add(Note("some new code ran only where the original is undefined, so nothing was compared there"))
        ledger.add(*map(Note, self._bookkeeper.output_notes.describe_undefined()))
        return ledger

    def make_result(self, decision: Decision, account: Account | None = None) -> Result:
        """Make the Result of a check that is closed. `account` explains the finding that the decision rests on."""
        result = conclude(self.name, self.device.name, self.ledger, decision, account)
        dull = () if account else tuple(self._bookkeeper.output_notes.describe_dull())
        stored = self.ledger.all(StoredCoverage)
        return replace(
            result,
            notes=(*result.notes, *dull),
            sites=self.coverage.describe_sites(set(self.ledger.find_missed())),
            blocks=self.coverage.count_blocks() or (stored[-1].blocks if stored else None),
        )


def _weigh_finding(elements: Elements, seen: Observation) -> tuple[float, ...]:
    """Weigh elements against those of other inputs. Among gross faults, a generated input wins, as it can be shrunk."""
    weight = weigh(elements)
    return *weight._replace(severity=min(weight.severity, GROSS)), not seen.scenario.given


def _is_wholly_defined(screening: Screening) -> bool:
    if screening.undefined or screening.fault or not screening.trace:
        return False
    return not screening.trace.overruns


def _explain_vanished(first: Observation, again: Observation, news: Elements) -> str:
    """Say why a difference that a second look did not show is still in doubt.

    Return "" if the second look's better screening explains it.
    """
    if again.fault and not first.fault:
        return f"a difference could not be confirmed: {again.fault.text}"
    if not first.fault or first.scenario.given:
        if again.unsteady or differences(first.outputs, first.original, again.original, again.ignored):
            return _UNSTEADY
        if differences(first.outputs, first.rewrite, again.rewrite, again.ignored):
            return "the rewrite differed once, and then did not"
    if news.undefined_at is not None and not news.found:
        return f"this did not repeat: {news.reason}"
    return ""
