"""Writes a finding as an Amber script, which is what a driver's vendor takes as a bug report."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from gpuval.cases.amber.writer import ExpectedScalar, write_script
from gpuval.compare.arrays import Mask, show
from gpuval.engine.differences import Difference
from gpuval.runtime.job import Job

_MAX_EXPECTS = 16
_MINOR_VERSION_BYTE = 5  # of a little-endian SPIR-V module


def write_reproducer(title: str, original: Job, rewrite: Job, found: Sequence[Difference]) -> str:
    """Write a script that fails where the finding shows.

    It runs the original and then the rewrite against the original's values. If an oracle gave the right values, it
    runs only the rewrite against those.
    """
    by_oracle = any(each.expected is not None for each in found)
    versions = {"rewrite": rewrite} if by_oracle else {"original": original, "rewrite": rewrite}
    heading = (
        f"{' '.join(title.split())}\n"
        f"The EXPECTs hold the bits that {'the reference' if by_oracle else 'the original'} gave.\n"
        f"Run: amber -v {_choose_vulkan_version([original, rewrite])} reproducer.amber"
    )
    # A wrong number convinces a vendor sooner than a NaN or an infinity, so those come first.
    numbers = (_list_expects(each, each.where & each.between_numbers) for each in found)
    others = (_list_expects(each, each.where & ~each.between_numbers) for each in found)
    return write_script(heading, versions, list(islice(chain(*numbers, *others), _MAX_EXPECTS)))


def _choose_vulkan_version(jobs: Sequence[Job]) -> str:
    """Return the lowest version of Vulkan that takes all the modules."""
    spirv_minor = max(binary[_MINOR_VERSION_BYTE] for job in jobs for binary in job.modules.values())
    if spirv_minor < 4:
        return "1.1"
    return "1.2" if spirv_minor < 6 else "1.3"


def _list_expects(found: Difference, chosen: Mask) -> Iterator[ExpectedScalar]:
    field, right = found.output.field, found.wanted
    for position in map(tuple, np.argwhere(chosen)[:_MAX_EXPECTS].tolist()):
        offset = field.offset + sum(index * stride for index, stride in zip(position, field.strides, strict=True))
        comment = (
            f"{field.element(position)} is {show(right[position])}; the rewrite gave {show(found.rewrite[position])}"
        )
        yield ExpectedScalar(found.output.label, offset, right[position].tobytes(), comment)
