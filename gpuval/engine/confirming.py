"""Confirms a difference by running its input again, and keeps the findings of one check with their evidence.

Each input gets a quick *first look*. That is enough unless it shows *news*: an *accusation* (elements that would give
the verdict `differs`) that is worse than any so far, or the first cure. News gets a *second look*, which screens the
input thoroughly and runs the original several times. Only what the second look shows can accuse or cure.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpuval.base.activity import doing
from gpuval.base.deadline import TimeUpError, using_reserve
from gpuval.engine.differences import GROSS, differences
from gpuval.engine.elements import Elements
from gpuval.engine.judge import find_worst_accusation, judge, weigh
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.sighting import Sighting
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.results.result import Doubt, DoubtKind
from gpuval.verdict.decide import find_heaviest
from gpuval.verdict.element_class import ACCUSING, ElementClass
from gpuval.verdict.ledger import Finding, Ledger

REPEATS = 3  # further runs of the original in a second look
# Once the verdict is `differs` for certain, this many more generated inputs may be tried as a clearer witness.
_MAX_LATER_WITNESSES = 2
UNSTEADY = "the original gives other outputs from one run to the next"


class Judged(NamedTuple):
    """An observation that can be relied on, with its output elements sorted into classes."""

    seen: Observation
    classes: list[Elements]


class Confirmer:
    """The part of a DeviceCheck that adds findings to its Ledger, or a doubt for one that does not repeat."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.sightings: dict[Finding, Sighting] = {}  # the evidence for each finding
        self._has_clear_witness = False
        self._later_witnesses = 0

    @property
    def has_seen_enough(self) -> bool:
        """Tell whether the verdict is `differs` for certain, and a better witness is not worth more inputs."""
        return self._has_clear_witness or self._later_witnesses >= _MAX_LATER_WITNESSES

    def judge_and_confirm(self, first_look: Observation, oracles: Sequence[Oracle]) -> Judged | None:
        """Judge an observation, and take a second look if it shows news. Return None if that leaves a doubt."""
        try:
            with using_reserve():
                return self._judge_and_confirm(first_look, oracles)
        except TimeUpError:
            if found := differences(first_look.outputs, first_look.original, first_look.rewrite, first_look.ignored):
                text = f"`{found[0].output.field.name}` differed on one input, and there was no time to judge that"
                self._ledger.add(Doubt(DoubtKind.UNFINISHED, text))
            raise

    def _judge_and_confirm(self, first_look: Observation, oracles: Sequence[Oracle]) -> Judged | None:
        classes = self._judge_first_look(first_look, oracles)
        if news := self._find_news(first_look, classes):
            with doing("confirming a difference"):
                return self._take_second_look(first_look, news, oracles)
        if may_be_undefined(first_look, classes) and (
            screened := first_look.runner.observe_thoroughly(first_look.scenario)
        ):
            return self._judge_and_confirm(screened, oracles)
        if first_look.unsteady:
            self.add_doubt(UNSTEADY)
            return None
        judged = Judged(first_look, classes)
        self._keep_first_examples(judged, oracles, {ElementClass.ALLOWED, ElementClass.LEGAL})
        return judged

    def _judge_first_look(self, seen: Observation, oracles: Sequence[Oracle]) -> list[Elements]:
        """Judge an observation. Measuring what Vulkan allows costs many runs, so skip that where it cannot matter."""
        worst_so_far = find_heaviest(self._ledger, *ACCUSING)
        if worst_so_far and _is_beyond_vulkan(worst_so_far):
            # The verdict is certain. Bounds can only excuse elements, so what is no news without them is none at all.
            classes = judge(seen, oracles, bounded=False)
            if not self._find_news(seen, classes):
                return classes
            if not seen.scenario.given:
                self._later_witnesses += 1
        return judge(seen, oracles)

    def _find_news(self, seen: Observation, classes: Sequence[Elements]) -> Elements | None:
        """Return an accusation that is worse than any so far. With no accusation, return the check's first cure."""
        if worst := find_worst_accusation(classes):
            worst_so_far = find_heaviest(self._ledger, *ACCUSING)
            if worst_so_far and _weigh_finding(worst, seen) <= worst_so_far.weight:
                return None
            return worst
        if find_heaviest(self._ledger, ElementClass.CURED):
            return None
        return next((elements for elements in classes if elements.kind is ElementClass.CURED), None)

    def _take_second_look(self, first_look: Observation, news: Elements, oracles: Sequence[Oracle]) -> Judged | None:
        """Observe the scenario again, and keep the findings that show. Return None if that leaves a doubt."""
        again = first_look.runner.observe_thoroughly(first_look.scenario, REPEATS)
        if not again:
            self.add_doubt("a difference could not be confirmed: the original may be undefined on its input")
            return None
        judged = Judged(again, judge(again, oracles))
        if worst := find_worst_accusation(judged.classes):
            self.keep(Sighting(again, worst, judged.classes, oracles))
            self._has_clear_witness |= _is_clear_witness(worst, again)
        elif doubt := _explain_vanished(first_look, again, news):
            self.add_doubt(doubt)
            return None
        self._keep_first_examples(judged, oracles, {ElementClass.ALLOWED, ElementClass.LEGAL, ElementClass.CURED})
        return judged

    def _keep_first_examples(self, judged: Judged, oracles: Sequence[Oracle], kinds: set[ElementClass]) -> None:
        """Keep a finding for each of these classes that has none yet."""
        for elements in judged.classes:
            if elements.kind in kinds and not find_heaviest(self._ledger, elements.kind):
                self.keep(Sighting(judged.seen, elements, judged.classes, oracles))

    def keep(self, sighting: Sighting, finding: Finding | None = None) -> None:
        """Record a finding with its evidence. Give `finding` to report it in other words or with another weight."""
        elements = sighting.elements
        if not finding:
            weight = _weigh_finding(elements, sighting.seen)
            finding = Finding(elements.kind, elements.reason, weight, elements.workaround)
        self._ledger.add(finding)
        self.sightings[finding] = sighting

    def add_doubt(self, text: str) -> None:
        """Record that something was seen, and could be neither confirmed nor ruled out."""
        self._ledger.add(Doubt(DoubtKind.UNCONFIRMED, text))


def may_be_undefined(seen: Observation, classes: Sequence[Elements]) -> bool:
    """Tell whether a look with no screening let a plain difference pass, which an undefined value may have made."""
    if seen.thorough or not seen.scenario.is_screened_late:
        return False
    has_special_values = any((each.leeway == Leeway.LIBERTY).any() for each in seen.bounds.accepted.values())
    return has_special_values or any(elements.kind is ElementClass.LEGAL for elements in classes)


def _weigh_finding(elements: Elements, seen: Observation) -> tuple[float, ...]:
    """Return the key by which findings of different inputs are ranked: the fields of a Weight, and a tie-break.

    All gross gaps count alike, so that among them a generated input wins, which can be shrunk.
    """
    weight = weigh(elements)
    capped = weight._replace(severity=min(weight.severity, GROSS))
    can_be_shrunk = not seen.scenario.given
    return *capped, can_be_shrunk


def _is_beyond_vulkan(finding: Finding) -> bool:
    """Read `Weight.beyond_vulkan`, the first field, from a finding's key. One made elsewhere may have an empty key."""
    return finding.weight[:1] == (True,)


def _is_clear_witness(accusation: Elements, seen: Observation) -> bool:
    """Tell whether a confirmed accusation is so plain that no other input would make a better report."""
    weight = weigh(accusation)
    # A generated input can be shrunk, so one is sought even after a given one has shown the fault.
    is_gross_and_can_be_shrunk = weight.severity >= GROSS and not seen.scenario.given
    return weight.beyond_vulkan and (weight.original_misses_stored_values or is_gross_and_can_be_shrunk)


def _explain_vanished(first: Observation, again: Observation, news: Elements) -> str:
    """Return the text of the doubt that remains when a second look accuses nothing, or "" if none remains.

    None remains if both looks gave the same values. The news was then a cure, or lay in elements that the thorough
    screening found to be undefined.
    """
    if again.fault and not first.fault:
        return f"a difference could not be confirmed: {again.fault.text}"
    values_should_repeat = first.scenario.given or not first.fault
    if values_should_repeat:
        if again.unsteady or differences(first.outputs, first.original, again.original, again.ignored):
            return UNSTEADY
        if differences(first.outputs, first.rewrite, again.rewrite, again.ignored):
            return "the rewrite differed once, and then did not"
    was_not_about_values = news.undefined_at is not None and not news.found  # such as a race
    if was_not_about_values:
        return f"this did not repeat: {news.reason}"
    return ""
