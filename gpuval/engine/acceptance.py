"""Counts the differences that were accepted because Vulkan allows them, as facts for the Ledger."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

import numpy as np

from gpuval.compare.arrays import Mask, Tolerance, mismatches
from gpuval.engine.differences import PLAIN_TO_SEE, SLIGHT
from gpuval.engine.observation import Observation
from gpuval.instrument.rounding.bounds import Classed, Leeway, TypedOutput
from gpuval.spirv.reflect.layout import Field
from gpuval.verdict.ledger import Accepted

_MAX_COMPONENTS = 16  # those of a matrix
_PLAINLY_OFF = Tolerance(atol=SLIGHT, rtol=PLAIN_TO_SEE)


def count_accepted(seen: Observation, accepted: Mapping[TypedOutput, Classed]) -> list[Accepted]:
    """Count, for each component of each output, the elements that were written and those that were accepted."""
    written = dict(seen.find_written())
    counts: list[Accepted] = []
    for output in seen.outputs:
        own = written[output] if output in written else np.zeros(output.field.shape, np.bool_)
        far = np.zeros_like(own)
        # An integer may be a packed word, in which one step of rounding is a large number.
        is_float = np.dtype(output.field.dtype).kind == "f"
        if is_float and output.key in accepted and output.label in seen.rewrite:
            far = mismatches(output.of(seen.original), output.of(seen.rewrite), _PLAINLY_OFF)
        counts += _count_by_component(output.field, own, far, accepted.get(output.key))
    return counts


def _count_by_component(field: Field, written: Mask, far: Mask, accepted: Classed | None) -> Iterator[Accepted]:
    """Count each component apart, so that a hash in one channel does not hide behind three plain channels."""
    components = prod(field.shape[field.array_axes :])
    if components > _MAX_COMPONENTS:
        components = 1
    rounded = special = wide = np.zeros_like(written)
    if accepted:
        rounded = accepted.leeway == Leeway.ROUNDING
        special = accepted.leeway == Leeway.LIBERTY
        wide = accepted.wide
        written = written | rounded | special

    def count(mask: Mask, component: int) -> int:
        return int(np.count_nonzero(np.reshape(mask, (-1, components))[:, component]))

    for component in range(components):
        yield Accepted(
            field.name,
            component,
            written=count(written, component),
            rounded=count(rounded, component),
            special=count(special, component),
            wide=count(wide, component),
            far=count(far & rounded, component),
        )


def is_mostly_wide(counts: Sequence[Accepted]) -> bool:
    """Tell whether most written elements passed by a bound that any value would meet."""
    return 2 * sum(each.wide for each in counts) > sum(each.written for each in counts)
