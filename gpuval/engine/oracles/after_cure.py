"""Judges generated inputs once stored values have shown that the original is wrong on this device.

A *cure* is an element in which only the rewrite meets a golden or a case. Each DeviceCheck has one AfterCure. It calls
`learn` for each given input, and then adds it to the oracles of each generated one. A *path* here is which sites of the
rewrite ran, and how each changed compare came out.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation, union_of
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import EntryKey, Use
from gpuval.instrument.entry import validated
from gpuval.instrument.influence import ByteMasks
from gpuval.instrument.mutants import Mutant, MutantCopy, set_to
from gpuval.instrument.probes import FALSE, TRUE
from gpuval.instrument.trace import Trace
from gpuval.verdict.element_class import ElementClass

SiteKey = tuple[EntryKey, int]  # with the site's number


class CompareOutcome(NamedTuple):
    """One way in which a changed compare came out."""

    entry: EntryKey
    origin: int  # of the compare
    result: bool


class AfterCure(Oracle):
    """What a cure on stored inputs says about other inputs, for which nothing is stored.

    Where the original is known to be wrong on this device, the rewrite ought to differ from it. Such a difference is a
    doubt and not a finding, if it is in an output that was cured, and the rewrite takes only paths that the stored
    inputs took.
    """

    def __init__(self) -> None:
        self.cured_outputs: set[str] = set()  # by name
        self._known_sites: set[SiteKey] = set()  # that ran on stored inputs
        self._known_outcomes: set[CompareOutcome] = set()  # that stored inputs gave
        self._forcing_copies: dict[Use, MutantCopy] = {}  # a cache, as each costs a compile

    def learn(self, seen: Observation, classes: Sequence[Elements]) -> None:
        """Note the cures and the paths of a scenario that was held to stored values."""
        for use, trace in _list_rewrite_traces(seen):
            self._known_sites |= _find_sites_run(use, trace)
            self._known_outcomes |= _find_outcomes(use, trace)
        for elements in classes:
            if elements.kind is ElementClass.CURED:
                self.cured_outputs |= {found.output.field.name for found in elements.found}

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        """Class as unjudged the differences in cured outputs that come from paths which the stored inputs took."""
        in_cured = [found for found in seen.unequal if found.output.field.name in self.cured_outputs]
        if not in_cured:
            return
        for use, trace in _list_rewrite_traces(seen):
            if _find_sites_run(use, trace) - self._known_sites:
                return  # nothing vouches for that site, so every difference stays broken
        on_new_paths = self._mark_effects_of_new_outcomes(seen)
        on_known_paths = not_empty(
            found.within(~allowance.of(found.output) & ~found.output.any_byte(on_new_paths)) for found in in_cured
        )
        if unjudged := allowance.bounds.drop_accepted(on_known_paths):
            names = ", ".join(found.output.field.name for found in unjudged)
            reason = f"the rewrite also changes {names} on inputs for which nothing says what is right; see --reference"
            yield Elements(ElementClass.UNJUDGED, reason, unjudged)

    def _mark_effects_of_new_outcomes(self, seen: Observation) -> ByteMasks:
        """Mark the output bytes that depend on an outcome of a compare which no stored input gave.

        For each such outcome, it runs the rewrite with that compare forced the other way, and sees what changes.
        """
        marks = ByteMasks()
        workload = seen.scenario.workload
        for use, trace in _list_rewrite_traces(seen):
            new_outcomes = sorted(_find_outcomes(use, trace) - self._known_outcomes)
            if not new_outcomes:
                continue
            if use not in self._forcing_copies:
                rewrite = use.pair.rewrite
                changed_compares = [each for each in rewrite.flow.code if each.origin in rewrite.watched]
                launch = workload.launch(use, workload.rewrites)
                self._forcing_copies[use] = validated(MutantCopy(rewrite.flow, launch, changed_compares))
            influence = self._forcing_copies[use].influence(seen.runner.run_instrumented, seen.scenario.inputs)
            forced = (Mutant(set_to(0.0, not new.result), [new.origin]) for new in new_outcomes)
            marks = union_of(marks, influence.moved_by(*forced))
        return marks


def _list_rewrite_traces(seen: Observation) -> Iterator[tuple[Use, Trace]]:
    """Yield each step of the Job that runs changed code, with what its instrumented copy recorded."""
    for use, screening in zip(seen.scenario.workload.uses, seen.rewrite_screenings, strict=False):
        if screening and screening.trace:
            yield use, screening.trace


def _find_sites_run(use: Use, trace: Trace) -> set[SiteKey]:
    """Return the sites of which some instruction in the rewrite ran."""
    ran = trace.origins()
    return {(use.entry_key, site.number) for site in use.pair.sites if not ran.isdisjoint(site.rewrite)}


def _find_outcomes(use: Use, trace: Trace) -> set[CompareOutcome]:
    """Return each way that each changed compare came out in this run."""
    outcomes = set()
    for compare, watch in trace.tracer.probes.watches.items():
        for bit, outcome in ((TRUE, True), (FALSE, False)):
            if np.any(trace.records[:, watch.seen] & bit):  # that column has a bit for each outcome
                outcomes.add(CompareOutcome(use.entry_key, compare.origin or 0, outcome))
    return outcomes
