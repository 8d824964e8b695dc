"""Counts what `--tolerance vulkan` let pass, for the ledger."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from gpuval.compare.arrays import Mask
from gpuval.instrument.rounding.bounds import Classed, Leeway
from gpuval.spirv.reflect.layout import Field
from gpuval.verdict.ledger import Accepted

_MAX_COMPONENTS = 16  # a matrix


def tally(field: Field, written: Mask, accepted: Classed | None) -> Iterator[Accepted]:
    """By component, so that a hash in one channel does not hide behind three plain ones."""
    components = prod(field.shape[field.array_axes :])
    masks = [written]
    if accepted:
        rounded, special = (accepted.leeway == kind for kind in (Leeway.ROUNDING, Leeway.LIBERTY))
        masks = [written | rounded | special, rounded, special, accepted.wide]
    counts = [np.reshape(mask, (-1, components if components <= _MAX_COMPONENTS else 1)).sum(axis=0) for mask in masks]
    for component, own in enumerate(zip(*counts, strict=True)):
        yield Accepted(field.name, component, *map(int, own))


def mostly_wide(counts: Sequence[Accepted]) -> bool:
    return 2 * sum(each.wide for each in counts) > sum(each.written for each in counts)
