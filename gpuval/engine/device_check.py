"""One check on one device: executes each scenario, classifies its elements, confirms, and keeps the ledger."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.devices.pool import DevicePool
from gpuval.engine.acceptance import mostly_wide, tally
from gpuval.engine.classify import classify, weight, worst_accusation
from gpuval.engine.coverage import Coverage
from gpuval.engine.differences import GROSS, differences
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation, ScenarioRunner, first_fault
from gpuval.engine.oracles.after_cure import AfterCure
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.output_notes import OutputNotes
from gpuval.engine.rewrite_faults import untraced_rewrite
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
from gpuval.runtime.devices import Device
from gpuval.verdict.conclude import Account, conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.ledger import Accepted, Compared, Finding, Ledger, Rejected

_REPEATS = 3  # of the original, before a difference counts
_MAX_LATER_LOOKS = 2  # for a worse witness, once the verdict is settled: each costs the runs of its bounds
_MAX_OWN_FAULTS = 2  # crashes on partly undefined inputs, before one is taken for the verdict
_TURNS = "invocations race or depend on their order, so they ran one at a time"
_ALONE = "invocations race or depend on their order, so one workgroup, pixel or vertex ran alone"
_LIGHT = "the driver could take only lighter instruments, so races and undefined operations were not looked for"
_UNSTEADY = "the original gives other outputs from one run to the next"


class DeviceCheck:
    """Every scenario of every command goes through `examine`."""

    def __init__(
        self,
        name: str,
        pairs: Mapping[str, Sequence[EntryPointPair]],
        pool: DevicePool,
        device: Device,
        name_modules: bool = False,
    ) -> None:
        """`pairs` holds the entry points that must be tested, by module."""
        self.name, self.pairs, self.pool, self.device = name, pairs, pool, device
        self.runner = ScenarioRunner(pool, device)
        self.coverage, self.output_notes = Coverage(pairs, name_modules), OutputNotes()
        changed = [(module, pair) for module, entries in pairs.items() for pair in entries if pair.modules.changed]
        entries = [entry_name(module, pair.entry) for module, pair in changed]
        self.ledger = Ledger(asked=bool(changed), entries=entries, must_run=self.coverage.must_run)
        self.ledger.add(*self.coverage.doubts)
        for (_, pair), entry in zip(changed, entries, strict=True):
            self.ledger.add(*weakened_guarantees(pair, entry, device.route.as_phone))
        self.done = False  # no further input can change the verdict
        self.blocks: tuple[int, int] | None = None  # where they are known without a trace
        self.lacking: dict[PipelineState, str] = {}  # what the device refused, each with why
        self._after_cure = AfterCure()
        self._sightings: dict[Finding, Sighting] = {}
        self._subgroup_size = self._own_faults = self._later_looks = 0

    @contextmanager
    def failing(self, ends: bool = True) -> Iterator[None]:
        """One device's failure is that device's result, and the others go on."""
        try:
            yield
        except GpuvalError as error:
            self.ledger.add(failed := Failed.of(error))
            self.done |= ends or failed.verdict in FINDINGS

    def examine(
        self, scenario: Scenario, oracles: Sequence[Oracle] = (), known: Screening | None = None, thorough: bool = False
    ) -> Observation | None:
        """Gives what was seen, if the comparison concluded. `known` is the original's screening on this device."""
        try:
            return self._examine(scenario, oracles, known, thorough)
        except UnsupportedError as error:
            if not (states := scenario.workload.states):
                raise
            self.lacking |= dict.fromkeys(states, str(error))
            self.ledger.notes.append(f"some inputs with {' and '.join(sorted(states))} could not run: {error}")
            return None

    def _examine(
        self, scenario: Scenario, oracles: Sequence[Oracle], known: Screening | None, thorough: bool
    ) -> Observation | None:
        screenings = self.runner.screen(scenario, thorough, known)
        if (fault := first_fault(screenings)) and not scenario.given:
            self.ledger.add(Rejected(fault))
            if fault.kind != "order":
                return None
        if not (seen := self._observed(scenario, screenings, repeats=int(thorough))):
            return None
        oracles = oracles if scenario.given else [*oracles, self._after_cure]
        try:
            concluded = self._confirmed(seen, oracles)
        except TraceFailedError as error:
            self._doubt(
                DoubtKind.UNCONFIRMED, f"a difference could not be judged, as an instrumented copy failed: {error}"
            )
            return None
        if not concluded or (fault and not scenario.given):
            return None
        self._record(*concluded, oracles)
        return concluded[0]

    def _observed(self, scenario: Scenario, screenings: list[Screening], repeats: int) -> Observation | None:
        try:
            return self.runner.observe(scenario, screenings, repeats)
        except VerdictError as error:
            if scenario.given or all(map(_wholly_defined, screenings)) or self._own_faults >= _MAX_OWN_FAULTS:
                raise
            self._own_faults += 1
            self._doubt(DoubtKind.UNCONFIRMED, f"on an input that leaves the original partly undefined, {error}")
            return None

    def _confirmed(self, seen: Observation, oracles: Sequence[Oracle]) -> tuple[Observation, list[Elements]] | None:
        """Looks again at whatever would be news, and gives the observation to go by."""
        # Once the verdict is settled, bounds are worth their runs only for a worse witness.
        settled = any(each.kind in ACCUSING and each.weight[:1] == (True,) for each in self.ledger.all(Finding))
        classes = classify(seen, oracles, bounded=not settled)
        if settled and self._news(seen, classes):
            classes = classify(seen, oracles)
            self._later_looks += not seen.scenario.given
            self.done |= self._later_looks >= _MAX_LATER_LOOKS
        if news := self._news(seen, classes):
            again = self.runner.look(seen.scenario, _REPEATS)
            if not again:
                self._doubt(
                    DoubtKind.UNCONFIRMED,
                    "a difference could not be confirmed: the original may be undefined on its input",
                )
                return None
            classes = classify(again, oracles)
            if not worst_accusation(classes) and (why := _unsettled(seen, again, news)):
                self._doubt(DoubtKind.UNCONFIRMED, why)
                return None
            seen = again
        elif seen.unsteady:
            self._doubt(DoubtKind.UNCONFIRMED, _UNSTEADY)
            return None
        self._keep_findings(seen, classes, oracles, confirmed=news is not None)
        return seen, classes

    def _news(self, seen: Observation, classes: Sequence[Elements]) -> Elements | None:
        """A worse accusation than any so far, or else the first cure."""
        findings = self.ledger.all(Finding)
        if worst := worst_accusation(classes):
            heaviest = max((each.weight for each in findings if each.kind in ACCUSING), default=())
            return worst if _weight(worst, seen) > heaviest else None
        known = any(each.kind is ElementClass.CURED for each in findings)
        return next((each for each in classes if each.kind is ElementClass.CURED and not known), None)

    def _record(self, seen: Observation, classes: Sequence[Elements], oracles: Sequence[Oracle]) -> None:
        scenario, ledger = seen.scenario, self.ledger
        if scenario.given:
            self._after_cure.learn(seen, classes)
        if (fault := seen.fault) and fault.kind == "driver":
            self._doubt(DoubtKind.UNTRACED, f"the instrumented copy does not run: {fault.text}")
        elif fault:
            ledger.notes.append(f"on the given input, {fault.text}")
        if why := untraced_rewrite(seen):
            self._doubt(DoubtKind.UNTRACED, f"the rewrite could not be screened: {why}")
        for elements in classes:
            if elements.kind is ElementClass.UNJUDGED:
                self._doubt(DoubtKind.UNJUDGED, elements.reason)
            elif elements.kind is ElementClass.DRIFT:
                ledger.notes.append(elements.reason)
        traces = [each.trace for each in (*seen.screenings, *seen.rewrite_screenings) if each and each.trace]
        if any(trace.tracer.light for trace in traces):
            self._doubt(DoubtKind.UNTRACED, _LIGHT)
        self._subgroup_size = max([self._subgroup_size, *(trace.subgroup_size for trace in traces)])
        if builder := scenario.workload.builder:
            ledger.notes += [_TURNS] * builder.options.serial + [_ALONE] * builder.options.lone
        wrote = self.output_notes.add(seen)
        allowed = [each for elements in classes if elements.kind is ElementClass.ALLOWED for each in elements.found]
        ledger.add(*(accepted := _accepted(seen)))
        for why in seen.bounds.failures[:1]:
            ledger.notes.append(f"what Vulkan allows could not be worked out for some inputs: {why}")
        compared = Compared(
            entries=frozenset(entry_name(use.module, use.pair.entry) for use in scenario.workload.uses),
            reached=self.coverage.add(seen),
            wrote=wrote,
            all_undefined=not wrote and any(screening.undefined for screening in seen.screenings),
            undefined_by=self.output_notes.first_cause,
            all_wide=mostly_wide(accepted),
            allowed=sum(int(each.where.sum()) for each in allowed),
            states=scenario.workload.states,
        )
        if builder and seen.screenings and (trace := seen.screenings[0].trace):
            writers = trace.writers
            groups, most = int(np.count_nonzero(writers)), int(writers.max())
            compared = replace(compared, groups=builder.groups_run, writing_groups=groups, writers=most)
        ledger.add(compared)
        ledger.remarks += filter(None, (oracle.met for oracle in oracles))

    def _keep_findings(
        self, seen: Observation, classes: Sequence[Elements], oracles: Sequence[Oracle], confirmed: bool
    ) -> None:
        kept = {each.kind for each in self.ledger.all(Finding)}
        worst = worst_accusation(classes) if confirmed else None
        firsts = (ElementClass.CURED, ElementClass.ALLOWED) if confirmed else (ElementClass.ALLOWED,)
        others = {each.kind: each for each in reversed(classes) if each.kind in firsts and each.kind not in kept}
        for elements in filter(None, (worst, *others.values())):
            finding = Finding(elements.kind, elements.reason, _weight(elements, seen), elements.workaround)
            self.ledger.add(finding)
            self._sightings[finding] = Sighting(seen, elements, classes, oracles)
        if worst:
            # A generated input can be shrunk, so one is sought even after a given one has shown the fault.
            unexplained, by_stored_values, *_ = weight(worst)
            self.done |= unexplained and (by_stored_values or (worst.severity >= GROSS and not seen.scenario.given))

    def _doubt(self, kind: DoubtKind, text: str) -> None:
        self.ledger.add(Doubt(kind, text))

    def adopt(self, finding: Finding, sighting: Sighting) -> None:
        """A finding that was made elsewhere."""
        self.ledger.add(finding)
        self._sightings[finding] = sighting

    def sighting(self, finding: Finding) -> Sighting:
        return self._sightings[finding]

    def close(self) -> Ledger:
        """Adds what can be told only once all inputs have run."""
        ledger = self.ledger
        for pair in (pair for pairs in self.pairs.values() for pair in pairs if pair.modules.changed):
            ledger.add(*beyond_subgroup_size(pair, self._subgroup_size))
        if (dropped := self.runner.hints_dropped).get("original") or dropped.get("rewrite"):
            text = (
                f"a hint to unroll a loop over {MAX_UNROLLED_TRIPS} times was left out, as lavapipe takes minutes on it"
            )
            alike = dropped.get("rewrite", dropped["original"]) == dropped["original"]
            if alike:
                ledger.notes.append(text)
            else:
                self._doubt(DoubtKind.UNOBSERVABLE, text)
        if why := self.runner.screened_elsewhere:
            ledger.notes.append(f"inputs were screened on {self.pool.steering.name}, as {why}")
        if ledger.guarding():
            ledger.notes.append("some new code ran only where the original is undefined, so nothing was compared there")
        ledger.notes += self.output_notes.undefined()
        return ledger

    def result(self, explain: Callable[[Sighting], Account]) -> Result:
        ledger = self.close()
        decision = decide(ledger)
        account = explain(self._sightings[decision.basis]) if isinstance(decision.basis, Finding) else None
        ledger.notes += () if account else self.output_notes.dull()
        return replace(
            conclude(self.name, self.device.name, ledger, decision, account),
            sites=self.coverage.sites(set(ledger.missed())),
            blocks=self.coverage.blocks() or self.blocks,
        )


def _weight(elements: Elements, seen: Observation) -> tuple[float, ...]:
    *kinds, severity = weight(elements)
    return *kinds, min(severity, GROSS), not seen.scenario.given


def _accepted(seen: Observation) -> list[Accepted]:
    stages = (stage for modules in seen.scenario.workload.modules.values() for stage in modules.rewrite.stages)
    may_round = any(stage.contract.rounding for stage in stages)
    if not (outputs := [output for output in seen.outputs if output.tolerance.vulkan or may_round]):
        return []
    written, accepted = dict(seen.written()), seen.bounds.accepted
    return [
        counts
        for output in outputs
        for counts in tally(
            output.field,
            written.get(output, np.zeros(output.field.shape, np.bool_)),
            accepted.get((output.label, output.field)),
        )
    ]


def _wholly_defined(screening: Screening) -> bool:
    """Only such an input can blame a crash on a module."""
    return not (screening.undefined or screening.fault) and screening.trace is not None and not screening.trace.overruns


def _unsettled(first: Observation, again: Observation, news: Elements) -> str:
    """Why a second look that accuses nothing does not settle the matter. Empty if better screening explains it."""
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
