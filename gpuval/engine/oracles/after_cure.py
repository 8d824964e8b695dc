"""What a cure on stored inputs says about other inputs, for which nothing is stored."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuval.engine.contracts import Allowance
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import EntryKey, Use
from gpuval.instrument.definedness import ByteMasks, mark_changes
from gpuval.instrument.entry import validated
from gpuval.instrument.probes import FALSE, TRUE
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Controls, Tracer
from gpuval.verdict.element_class import ElementClass


class AfterCure(Oracle):
    """Where the original is known to be wrong on this device, the rewrite ought to differ from it.

    That leaves a difference unjudged only in an output that was cured, and only where the rewrite does nothing that
    the stored values have not vouched for.
    """

    def __init__(self) -> None:
        self._cured: set[str] = set()
        self._sites: set[tuple[EntryKey, int]] = set()
        self._outcomes: set[tuple[EntryKey, int, bool]] = set()
        self._forcing: dict[Use, Tracer] = {}

    def learn(self, seen: Observation, classes: Sequence[Elements]) -> None:
        """From a scenario that was held to stored values."""
        for use, trace in _rewrite_traces(seen):
            self._sites |= _sites_run(use, trace)
            self._outcomes |= _outcomes(use, trace)
        cured = (elements for elements in classes if elements.kind is ElementClass.CURED)
        self._cured |= {each.output.field.name for elements in cured for each in elements.found}

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        found = [each for each in seen.unequal if each.output.field.name in self._cured]
        if not found or not all(_sites_run(*each) <= self._sites for each in _rewrite_traces(seen)):
            return
        reached = self._reached_by_new_outcomes(seen)
        rest = (each.within(~allowance.of(each.output) & ~each.output.any_byte(reached)) for each in found)
        if found := allowance.bounds.unaccepted(filter(None, rest)):
            names = ", ".join(each.output.field.name for each in found)
            reason = f"the rewrite also changes {names} on inputs for which nothing says what is right; see --reference"
            yield Elements(ElementClass.UNJUDGED, reason, found)

    def _reached_by_new_outcomes(self, seen: Observation) -> ByteMasks:
        """What changes when a changed compare is kept from an outcome that it never had on the stored inputs."""
        marks, workload = ByteMasks(), seen.scenario.workload
        for use, trace in _rewrite_traces(seen):
            if not (new := sorted(_outcomes(use, trace) - self._outcomes)):
                continue
            numbers = {origin: number for number, origin in enumerate(use.pair.rewrite.watched, 1)}
            if use not in self._forcing:
                launch = workload.launch(use, workload.rewrites)
                self._forcing[use] = validated(Tracer(use.pair.rewrite.flow, launch, {}, False, numbers))
            forced = [Controls(suspect=numbers[origin], integer_stand_in=not outcome) for _, origin, outcome in new]
            runs = seen.runner.definedness(self._forcing[use]).runs(seen.scenario.inputs, [Controls(), *forced])
            _, plain = next(runs)
            for _, data in runs:
                mark_changes(marks, plain, data)
        return marks


def _rewrite_traces(seen: Observation) -> Iterator[tuple[Use, Trace]]:
    for use, screening in zip(seen.scenario.workload.uses, seen.rewrite_screenings, strict=True):
        if screening and screening.trace:
            yield use, screening.trace


def _sites_run(use: Use, trace: Trace) -> set[tuple[EntryKey, int]]:
    ran = trace.origins()
    return {(use.entry_key, site.number) for site in use.pair.sites if not ran.isdisjoint(site.rewrite)}


def _outcomes(use: Use, trace: Trace) -> set[tuple[EntryKey, int, bool]]:
    """How each changed compare came out, by its origin."""
    return {
        (use.entry_key, compare.origin or 0, bit == TRUE)
        for compare, watch in trace.tracer.probes.watches.items()
        for bit in (TRUE, FALSE)
        if np.any(trace.records[:, watch.seen] & bit)
    }
