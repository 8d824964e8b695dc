"""Judges generated inputs once stored values have shown that the original is wrong on this device."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import EntryKey, Use
from gpuval.instrument.definedness import ByteMasks, mark_changes
from gpuval.instrument.entry import validated
from gpuval.instrument.probes import FALSE, TRUE
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Controls, Tracer
from gpuval.verdict.element_class import ElementClass

SiteKey = tuple[EntryKey, int]  # with the site's number
CompareOutcome = tuple[EntryKey, int, bool]  # with the compare's origin, and how it came out


class AfterCure(Oracle):
    """What a cure on stored inputs says about other inputs, for which nothing is stored.

    Where the original is known to be wrong on this device, the rewrite ought to differ from it. Such a difference is a
    doubt and not a finding, if it is in an output that was cured, and the rewrite takes only paths that the stored
    inputs took.
    """

    def __init__(self) -> None:
        self.cured_outputs: set[str] = set()
        self._known_sites: set[SiteKey] = set()
        self._known_outcomes: set[CompareOutcome] = set()
        self._forcing_copies: dict[Use, Tracer] = {}

    def learn(self, seen: Observation, classes: Sequence[Elements]) -> None:
        """Note the cures and the paths of a scenario that was held to stored values."""
        for use, trace in _list_rewrite_traces(seen):
            self._known_sites |= _find_sites_run(use, trace)
            self._known_outcomes |= _find_outcomes(use, trace)
        for elements in classes:
            if elements.kind is ElementClass.CURED:
                self.cured_outputs |= {found.output.field.name for found in elements.found}

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        in_cured = [found for found in seen.unequal if found.output.field.name in self.cured_outputs]
        if not in_cured:
            return
        if not all(_find_sites_run(use, trace) <= self._known_sites for use, trace in _list_rewrite_traces(seen)):
            return
        on_new_paths = self._mark_effects_of_new_outcomes(seen)
        on_known_paths = not_empty(
            found.within(~allowance.of(found.output) & ~found.output.any_byte(on_new_paths)) for found in in_cured
        )
        if unjudged := allowance.bounds.drop_accepted(on_known_paths):
            names = ", ".join(found.output.field.name for found in unjudged)
            reason = f"the rewrite also changes {names} on inputs for which nothing says what is right; see --reference"
            yield Elements(ElementClass.UNJUDGED, reason, unjudged)

    def _mark_effects_of_new_outcomes(self, seen: Observation) -> ByteMasks:
        """Mark the outputs that change when a changed compare is kept from an outcome that no stored input gave it."""
        marks = ByteMasks()
        workload = seen.scenario.workload
        for use, trace in _list_rewrite_traces(seen):
            new_outcomes = sorted(_find_outcomes(use, trace) - self._known_outcomes)
            if not new_outcomes:
                continue
            numbers = {origin: number for number, origin in enumerate(use.pair.rewrite.watched, 1)}
            if use not in self._forcing_copies:
                launch = workload.launch(use, workload.rewrites)
                self._forcing_copies[use] = validated(Tracer(use.pair.rewrite.flow, launch, {}, False, numbers))
            forced = [Controls(suspect=numbers[origin], integer_stand_in=not came) for _, origin, came in new_outcomes]
            runs = seen.runner.definedness(self._forcing_copies[use]).runs(seen.scenario.inputs, [Controls(), *forced])
            _, unforced = next(runs)
            for _, data in runs:
                mark_changes(marks, unforced, data)
        return marks


def _list_rewrite_traces(seen: Observation) -> Iterator[tuple[Use, Trace]]:
    for use, screening in zip(seen.scenario.workload.uses, seen.rewrite_screenings, strict=True):
        if screening and screening.trace:
            yield use, screening.trace


def _find_sites_run(use: Use, trace: Trace) -> set[SiteKey]:
    ran = trace.origins()
    return {(use.entry_key, site.number) for site in use.pair.sites if not ran.isdisjoint(site.rewrite)}


def _find_outcomes(use: Use, trace: Trace) -> set[CompareOutcome]:
    """Return each way that each changed compare came out in this run."""
    outcomes = set()
    for compare, watch in trace.tracer.probes.watches.items():
        for bit, outcome in ((TRUE, True), (FALSE, False)):
            if np.any(trace.records[:, watch.seen] & bit):
                outcomes.add((use.entry_key, compare.origin or 0, outcome))
    return outcomes
