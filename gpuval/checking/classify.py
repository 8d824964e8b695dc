"""Sorts the elements of an observation. An unequal element is broken until evidence about that element excuses it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpuval.checking.contracts import Allowance
from gpuval.checking.differences import Difference
from gpuval.checking.elements import ACCUSING, ElementClass, Elements
from gpuval.checking.execute import Observation
from gpuval.checking.oracles.base import Oracle
from gpuval.checking.rewrite_faults import rewrite_faults
from gpuval.compare.arrays import Mask
from gpuval.spirv.reflect.layout import Field

_EXCUSING = (ElementClass.AGREE, ElementClass.ALLOWED, ElementClass.CURED, ElementClass.UNJUDGED)


def classify(seen: Observation, oracles: Sequence[Oracle]) -> list[Elements]:
    """All but the elements that are equal or undefined. A class may come more than once, by different evidence."""
    allowance = Allowance(seen)
    faults = list(rewrite_faults(seen, allowance))
    if seen.fault and not seen.scenario.given:  # the order of atomics decides the values
        return faults
    ruled = [elements for oracle in oracles for elements in oracle.rule(seen, allowance)]
    rest = _without(seen.unequal, [elements for elements in ruled if elements.kind in (*_EXCUSING, *ACCUSING)])
    allowed = list(filter(None, (each.within(allowance.of(each.output)) for each in rest)))
    rest = list(filter(None, (each.within(~allowance.of(each.output)) for each in rest)))
    if rest and seen.fault and seen.fault.kind in ("index", "loop", "unset"):
        ruled.append(
            Elements(ElementClass.UNJUDGED, f"the outputs differ, but in the original {seen.fault.text}", rest)
        )
    elif rest:
        ruled.append(Elements(ElementClass.BROKEN, "the outputs differ", rest))
    return [*faults, *ruled, *([Elements(ElementClass.ALLOWED, found=allowed)] if allowed else [])]


def _without(unequal: Sequence[Difference], classes: Sequence[Elements]) -> list[Difference]:
    taken: dict[tuple[str, Field], list[Mask]] = defaultdict(list)
    for each in (each for elements in classes for each in elements.found):
        taken[each.output.label, each.output.field].append(each.where)
    rest = (
        each.within(~np.logical_or.reduce(taken[each.output.label, each.output.field], initial=False))
        for each in unequal
    )
    return list(filter(None, rest))


def worst_accusation(classes: Sequence[Elements]) -> Elements | None:
    """That the original is wrong too comes first, then undefined behaviour, which explains any wrong value."""
    accusing = (elements for elements in classes if elements.kind in ACCUSING)
    return max(accusing, key=weight, default=None)


def weight(elements: Elements) -> tuple[bool, bool, float]:
    by_stored_values = elements.kind is ElementClass.BOTH_WRONG and not elements.workaround
    return by_stored_values, elements.undefined_at is not None, elements.severity
