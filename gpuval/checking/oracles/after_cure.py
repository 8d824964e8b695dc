"""What a cure on stored inputs says about other inputs, for which nothing is stored."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from gpuval.checking.contracts import Allowance
from gpuval.checking.elements import ElementClass, Elements
from gpuval.checking.execute import Observation
from gpuval.checking.oracles.base import Oracle
from gpuval.instrument.probes import FALSE, TRUE


def paths_of(seen: Observation) -> set[Hashable]:
    """What the rewrite did at its sites: which of them ran, and how their compares came out."""
    paths: set[Hashable] = set()
    for use, screening in zip(seen.scenario.workload.uses, seen.rewrite_screenings, strict=True):
        if screening and (trace := screening.trace):
            ran = trace.origins()
            paths |= {(use.entry_key, site.number) for site in use.pair.sites if not ran.isdisjoint(site.rewrite)}
            for compare, watch in trace.tracer.probes.watches.items():
                outcomes = int(np.bitwise_or.reduce(trace.records[:, watch.seen]))
                paths |= {(use.entry_key, compare.origin, outcome) for outcome in (TRUE, FALSE) if outcomes & outcome}
    return paths


class AfterCure(Oracle):
    """Where the original is known to be wrong on this device, the rewrite ought to differ from it.

    That leaves a difference unjudged only in an output that was cured, and only while the rewrite does nothing that
    the stored values have not vouched for.
    """

    def __init__(self) -> None:
        self._cured: set[str] = set()
        self._paths: set[Hashable] = set()

    def learn(self, seen: Observation, classes: Sequence[Elements]) -> None:
        """From a scenario that was held to stored values."""
        self._paths |= paths_of(seen)
        cured = (elements for elements in classes if elements.kind is ElementClass.CURED)
        self._cured |= {each.output.field.name for elements in cured for each in elements.found}

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        found = [
            each.within(~allowance.of(each.output)) for each in seen.unequal if each.output.field.name in self._cured
        ]
        if any(found) and paths_of(seen) <= self._paths:
            names = ", ".join(each.output.field.name for each in found if each)
            reason = f"the rewrite also changes {names} on inputs for which nothing says what is right; see --reference"
            yield Elements(ElementClass.UNJUDGED, reason, list(filter(None, found)))
