"""Sorts the output elements of an observation into classes. Every command judges values here, and nowhere else.

An element in which the two modules differ is broken, until evidence about that very element excuses it.

The evidence is asked in this order. First each oracle *claims* the elements that it can class. The passes' contracts
then allow some of the rest, and the tolerance accepts some. What is left is broken. The classes are listed in
`verdict/element_class.py`; those that give the verdict `differs` are called *accusations*. An element's *leeway* says
what it takes to explain it: rounding, a special value such as a denormal, or more than Vulkan allows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.packed_words import find_changes_beside_undefined
from gpuval.engine.rewrite_faults import find_rewrite_faults
from gpuval.spirv.reflect.layout import Field
from gpuval.verdict.element_class import ACCUSING, ElementClass

# These classes compare a device with another, and say nothing of why the two modules differ.
_ABOUT_THE_DEVICE = (ElementClass.DRIFT, ElementClass.LEGAL)
# With one of these faults in the original, which only a given input can have here, the two modules may well differ.
_FAULTS_THAT_UNFIX_VALUES = ("index", "loop", "unset")


def judge(
    seen: Observation, oracles: Sequence[Oracle], bounded: bool = True, with_leeway: bool = True
) -> list[Elements]:
    """Return the classes of all elements but those that are equal or undefined. A class may come more than once.

    With `bounded` false, do not work out what Vulkan allows. That is quicker, and accuses no fewer elements. With
    `with_leeway` false, work it out only where a tolerance asks, and not to describe the elements that are wrong.
    """
    allowance = Allowance(seen, bounded)
    faults = list(find_rewrite_faults(seen, allowance))
    if seen.fault and not seen.scenario.given:
        # Only one fault lets a generated input get this far: the order of atomics decides its values. So skip those.
        return faults
    classes = [elements for oracle in oracles for elements in oracle.rule(seen, allowance)]
    unclaimed = _drop_claimed(seen.unequal, classes)
    allowed = not_empty(found.within(allowance.of(found.output)) for found in unclaimed)
    classes += _judge_unexcused(seen, allowance, unclaimed)
    if allowed:
        classes.append(Elements(ElementClass.ALLOWED, found=allowed))
    classes = [_add_details(elements, allowance, with_leeway) for elements in classes]
    if failures := allowance.bounds.left_open:  # measuring bounds failed somewhere above
        reason = f"values differ, and what Vulkan allows is not known: {failures[0]}"
        classes.append(Elements(ElementClass.UNJUDGED, reason))
    return [*faults, *classes]


def _judge_unexcused(seen: Observation, allowance: Allowance, unclaimed: Sequence[Difference]) -> Iterator[Elements]:
    """Class the differences between the two modules that no oracle claimed and no contract allows."""
    outside_contracts = not_empty(found.within(~allowance.of(found.output)) for found in unclaimed)
    if wrong := allowance.bounds.drop_accepted(outside_contracts):
        if seen.fault and seen.fault.kind in _FAULTS_THAT_UNFIX_VALUES:
            yield Elements(ElementClass.UNJUDGED, f"the outputs differ, but in the original {seen.fault.text}", wrong)
        else:
            yield Elements(ElementClass.BROKEN, "the outputs differ", wrong)
    if hidden := find_changes_beside_undefined(seen, allowance):
        reason = f"{hidden[0].output.field.name} differs in the other bytes of packed words that are partly undefined"
        yield Elements(ElementClass.UNJUDGED, reason, hidden)


def _add_details(elements: Elements, allowance: Allowance, with_leeway: bool) -> Elements:
    """Say of wrong elements whether Vulkan allows them, and of allowed ones which contract does."""
    if with_leeway and elements.kind in ACCUSING and not elements.witness:
        return replace(elements, found=allowance.bounds.add_leeway(elements.found))
    if elements.kind is ElementClass.ALLOWED:
        return replace(elements, reason=allowance.describe())
    return elements


def _drop_claimed(unequal: Sequence[Difference], classes: Sequence[Elements]) -> list[Difference]:
    """Return the unequal elements that are in none of the classes that the oracles gave."""
    claimed: dict[tuple[str, Field], list[Mask]] = defaultdict(list)
    for elements in classes:
        if elements.kind not in _ABOUT_THE_DEVICE:
            for found in elements.found:
                claimed[found.output.key].append(found.where)
    unclaimed = []
    for found in unequal:
        claimed_by_any = np.logical_or.reduce(claimed[found.output.key], initial=False)
        unclaimed.append(found.within(~claimed_by_any))
    return not_empty(unclaimed)


class Weight(NamedTuple):
    """How much an accusation is worth reporting. Weights compare field by field."""

    beyond_vulkan: bool
    original_misses_stored_values: bool
    rewrite_is_undefined: bool
    severity: float  # how far apart the values are; see `engine/differences.py`


def weigh(elements: Elements) -> Weight:
    """Return how much an accusation is worth reporting."""
    by_reference_device = bool(elements.workaround)  # no other oracle sets that
    return Weight(
        beyond_vulkan=elements.unexplained,
        original_misses_stored_values=elements.kind is ElementClass.BOTH_WRONG and not by_reference_device,
        rewrite_is_undefined=elements.undefined_at is not None,
        severity=elements.severity,
    )


def find_worst_accusation(classes: Sequence[Elements]) -> Elements | None:
    """Return the wrong elements that are the most worth reporting, if there are any."""
    return max((elements for elements in classes if elements.kind in ACCUSING), key=weigh, default=None)
