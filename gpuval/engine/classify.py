"""Sorts the elements of an observation. An unequal element is broken until evidence about that element excuses it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.packed_words import beside_undefined
from gpuval.engine.rewrite_faults import rewrite_faults
from gpuval.spirv.reflect.layout import Field
from gpuval.verdict.element_class import ACCUSING, ElementClass

_EXCUSING = (ElementClass.AGREE, ElementClass.ALLOWED, ElementClass.CURED, ElementClass.UNJUDGED)


def classify(seen: Observation, oracles: Sequence[Oracle], bounded: bool = True) -> list[Elements]:
    """All but the elements that are equal or undefined. A class may come more than once, by different evidence.

    Unless `bounded`, it does not ask what Vulkan allows, which is quicker and accuses no less.
    """
    allowance = Allowance(seen, bounded)
    faults = list(rewrite_faults(seen, allowance))
    if seen.fault and not seen.scenario.given:  # the order of atomics decides the values
        return faults
    ruled = [elements for oracle in oracles for elements in oracle.rule(seen, allowance)]
    rest = _without(seen.unequal, [elements for elements in ruled if elements.kind in (*_EXCUSING, *ACCUSING)])
    allowed = list(filter(None, (each.within(allowance.of(each.output)) for each in rest)))
    rest = allowance.bounds.unaccepted(filter(None, (each.within(~allowance.of(each.output)) for each in rest)))
    if rest and seen.fault and seen.fault.kind in ("index", "loop", "unset"):
        ruled.append(
            Elements(ElementClass.UNJUDGED, f"the outputs differ, but in the original {seen.fault.text}", rest)
        )
    elif rest:
        ruled.append(Elements(ElementClass.BROKEN, "the outputs differ", rest))
    if hidden := beside_undefined(seen, allowance):
        why = f"{hidden[0].output.field.name} differs in the other bytes of packed words that are partly undefined"
        ruled.append(Elements(ElementClass.UNJUDGED, why, hidden))
    ruled = [
        replace(each, found=allowance.bounds.with_classes(each.found))
        if each.kind in ACCUSING and not each.witness
        else each
        for each in ruled
    ]
    ruled += [Elements(ElementClass.ALLOWED, found=allowed)] * bool(allowed)
    return [*faults, *(replace(e, reason=allowance.terms) if e.kind is ElementClass.ALLOWED else e for e in ruled)]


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
    """What Vulkan does not allow comes first. Then that the original is wrong too, then undefined behaviour."""
    accusing = (elements for elements in classes if elements.kind in ACCUSING)
    return max(accusing, key=weight, default=None)


def weight(elements: Elements) -> tuple[bool, bool, bool, float]:
    by_stored_values = elements.kind is ElementClass.BOTH_WRONG and not elements.workaround
    return elements.unexplained, by_stored_values, elements.undefined_at is not None, elements.severity
