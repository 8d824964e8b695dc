"""A finding as an Amber script, which is what a driver's vendor takes as a bug report."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from gpuval.cases.amber.writer import ExpectedScalar, write_script
from gpuval.compare.arrays import show
from gpuval.engine.differences import Difference
from gpuval.runtime.job import Job

_CHECKS = 16


def reproducer(title: str, jobs: tuple[Job, Job], found: Sequence[Difference]) -> str:
    """Runs the original and then the rewrite against the original's values, or the rewrite against a reference's."""
    by_reference = any(difference.expected is not None for difference in found)
    checks = (check for numbers in (True, False) for each in found for check in _checks(each, numbers))
    versions = {"rewrite": jobs[1]} if by_reference else {"original": jobs[0], "rewrite": jobs[1]}
    minor = max(binary[5] for job in jobs for binary in job.modules.values())
    heading = (
        f"{' '.join(title.split())}\n"
        f"The EXPECTs hold the bits that {'the reference' if by_reference else 'the original'} gave.\n"
        f"Run: amber -v {'1.1' if minor < 4 else '1.2' if minor < 6 else '1.3'} reproducer.amber"
    )
    return write_script(heading, versions, list(islice(checks, _CHECKS)))


def _checks(difference: Difference, numbers: bool) -> Iterator[ExpectedScalar]:
    """Of the elements where both versions gave a number, or else of the others."""
    label, field = difference.output.label, difference.output.field
    right = difference.original if difference.expected is None else difference.expected
    chosen = difference.where & (difference.between_numbers == numbers)
    for index in map(tuple, np.argwhere(chosen)[:_CHECKS].tolist()):
        offset = field.offset + sum(step * stride for step, stride in zip(index, field.strides, strict=True))
        told = f"{field.element(index)} is {show(right[index])}; the rewrite gave {show(difference.rewrite[index])}"
        yield ExpectedScalar(label, offset, right[index].tobytes(), told)
