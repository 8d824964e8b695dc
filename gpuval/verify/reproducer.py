"""A finding as an Amber script, which is what a driver's vendor takes as a bug report."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from gpuval.base.errors import UnsupportedError
from gpuval.cases.amber.writer import Check, unit_of, write_script
from gpuval.compare.arrays import Array, show
from gpuval.runtime.job import Job, Read
from gpuval.verify.differences import Data, Difference

_CHECKS = 16
_CANDIDATES = 4096  # of each output's elements


def reproducer(
    title: str, jobs: tuple[Job, Job], found: Sequence[Difference], right: Data, undefined: Mapping[str, Array]
) -> str:
    """Holds the rewrite to the bytes in `right`, and the original too unless a reference gave them."""
    by_reference = any(difference.expected is not None for difference in found)
    ordered = sorted(found, key=lambda difference: not difference.between_numbers.any())
    checks = [check for each in ordered for check in islice(_checks(jobs[0], each, right, undefined), _CHECKS)]
    if not checks:
        raise UnsupportedError("Amber has no way to expect the elements that differ without undefined ones")
    versions = {"rewrite": jobs[1]} if by_reference else {"original": jobs[0], "rewrite": jobs[1]}
    minor = max(binary[5] for job in jobs for binary in job.modules.values())
    heading = (
        f"{' '.join(title.split())}\n"
        f"The EXPECTs hold what {'the reference' if by_reference else 'the original'} gave. The rewrite misses them.\n"
        f"Run: amber -v {'1.1' if minor < 4 else '1.2' if minor < 6 else '1.3'} reproducer.amber"
    )
    return write_script(heading, versions, checks[:_CHECKS])


def _checks(job: Job, difference: Difference, right: Data, undefined: Mapping[str, Array]) -> Iterator[Check]:
    label, field, numbers = difference.output.label, difference.output.field, difference.between_numbers
    unit = unit_of(job, next(step.resource for step in job.steps if isinstance(step, Read) and step.label == label))
    word = next(size for size in (4, 2, 1) if unit % size == 0)
    wanted = difference.original if difference.expected is None else difference.expected
    for mask in (numbers, difference.where & ~numbers):
        for index in map(tuple, np.argwhere(mask)[:_CANDIDATES].tolist()):
            at = field.offset + sum(step * stride for step, stride in zip(index, field.strides, strict=True))
            # An EXPECT starts at a whole element, so a channel brings those before it along.
            span = slice(at - at % unit, -(-(at + field.itemsize) // word) * word)
            if label not in undefined or not undefined[label][span].any():
                told = f"{field.element(index)} is {show(wanted[index])}; the rewrite gave"
                yield Check(label, span.start, right[label][span], f"{told} {show(difference.rewrite[index])}")
