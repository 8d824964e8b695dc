"""Writes a finding as an Amber script, which is what a driver's vendor takes as a bug report.

`findings/attachments.py` puts the script into the bundle. This file chooses what it runs and expects, and
`cases/amber/writer.py` writes the text.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from gpuval.cases.amber.writer import ExpectedScalar, write_script
from gpuval.compare.arrays import Mask, show
from gpuval.engine.differences import Difference
from gpuval.runtime.job import Job

_MAX_EXPECTS = 16  # enough to show the fault, in a script that stays readable
_MINOR_VERSION_BYTE = 5  # the second word of a little-endian SPIR-V module has the bytes 0, minor, major, 0
# The newest SPIR-V 1.x that each version of Vulkan must accept, oldest first.
_NEWEST_SPIRV_MINOR = {"1.1": 3, "1.2": 5}
_LATEST_VULKAN = "1.3"


def write_reproducer(title: str, original: Job, rewrite: Job, found: Sequence[Difference]) -> str:
    """Write a script that fails where the finding shows.

    It runs the original and then the rewrite against the original's values. If an oracle gave the right values, it
    runs only the rewrite against those.
    """
    by_oracle = any(each.expected is not None for each in found)
    versions = {"rewrite": rewrite} if by_oracle else {"original": original, "rewrite": rewrite}
    title_on_one_line = " ".join(title.split())
    source_of_values = "the reference" if by_oracle else "the original"
    heading = (
        f"{title_on_one_line}\n"
        f"The EXPECTs hold the bits that {source_of_values} gave.\n"
        f"Run: amber -v {choose_vulkan_version([original, rewrite])} reproducer.amber"
    )
    # A wrong number convinces a vendor sooner than a NaN or an infinity, so those come first.
    groups = [(each, each.where & each.between_numbers) for each in found]
    groups += [(each, each.where & ~each.between_numbers) for each in found]
    expects = (expect for difference, chosen in groups for expect in _list_expects(difference, chosen))
    return write_script(heading, versions, list(islice(expects, _MAX_EXPECTS)))


def choose_vulkan_version(jobs: Sequence[Job]) -> str:
    """Return the lowest version of Vulkan that takes all the modules."""
    spirv_minor = max(binary[_MINOR_VERSION_BYTE] for job in jobs for binary in job.modules.values())
    for vulkan, newest_minor in _NEWEST_SPIRV_MINOR.items():
        if spirv_minor <= newest_minor:
            return vulkan
    return _LATEST_VULKAN


def _list_expects(found: Difference, chosen: Mask) -> Iterator[ExpectedScalar]:
    """Yield an EXPECT for the first few chosen elements: the right bytes, at their offset in the output."""
    field, right = found.output.field, found.wanted
    for indices in np.argwhere(chosen)[:_MAX_EXPECTS].tolist():
        position = tuple(indices)  # along each axis
        offset = field.offset + sum(index * stride for index, stride in zip(position, field.strides, strict=True))
        comment = (
            f"{field.element(position)} is {show(right[position])}; the rewrite gave {show(found.rewrite[position])}"
        )
        yield ExpectedScalar(found.output.label, offset, right[position].tobytes(), comment)
