"""Writes a finding as one C file, for a Job that Amber cannot express.

This file chooses what the program runs and compares. `runtime/vulkan/as_c/` writes the Vulkan calls, and
`c_reproducer.c` is the part that compares the values and sets the exit status.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from string import Template
from typing import NamedTuple

import numpy as np

from gpuval.base.deadline import TimeUpError
from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, Mask
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import Difference, worst_first
from gpuval.engine.windows import take_sample
from gpuval.runtime.job import Job
from gpuval.runtime.vulkan.as_c.program import CProgram
from gpuval.runtime.vulkan.as_c.text import write_string

_MAX_ELEMENTS = 16  # enough to show the fault, in a listing that stays readable
_MOST_HALVINGS = 32  # of a wrong value's distance, in the search for what Vulkan allows
_KINDS = {"f": "FLOAT", "i": "SIGNED", "u": "UNSIGNED"}
_USAGE = """\
Build:  cc reproducer.c -o reproducer    (add -ldl with a glibc before 2.34; no Vulkan SDK is needed)
Run:    ./reproducer [the number of a device, or a part of its name]
Exit:   1 if the fault shows, 0 if it does not, and 2 if the device lacks something that the test needs.

The test itself is in the last two parts of this file."""


class RunConditions(NamedTuple):
    """How the finding was run."""

    device_name: str  # as Vulkan has it; the program prefers that device
    robust: bool  # with robust buffer access
    time_limit: int  # in seconds, for each run


def write_c_reproducer(
    heading: str,
    versions: Mapping[str, Job],
    module: str,
    setup: RunConditions,
    found: Sequence[Difference],
    bounds: Bounds,
) -> str:
    """Write a program that runs these versions of a Job in order, and fails where the finding shows.

    The last version is held to an oracle's values if there are any, and else to what the first gives on that device.
    With nothing in `found`, the program fails only if a run crashes or does not end.
    """
    program = CProgram(versions, module, setup.robust)
    readable = [each for each in found if each.output.label in program.labels]
    rows: list[str] = []
    by_oracle = False
    if readable:
        worst = worst_first(readable)[0]
        by_oracle = worst.expected is not None
        got = worst.original if list(versions)[-1] == "original" else worst.rewrite
        rows = list(_write_elements(worst, got, program.labels.index(worst.output.label), bounds))
    runs = [f'    run_in_time("{name}", run_{name}, outputs[{index}]);' for index, name in enumerate(versions)]
    main = Template((files(__package__) / "c_reproducer.c").read_text(encoding="utf-8")).substitute(
        elements="".join(rows),
        device_name=write_string(setup.device_name),
        version_count=len(versions),
        output_count=len(program.labels) + 1,  # C has no empty array
        runs="\n".join(runs),
        first_outputs="NULL" if by_oracle else "outputs[0]",
        last=len(versions) - 1,
    )
    return program.write(f"{heading}\n\n{_USAGE}", setup.time_limit, main)


def _write_elements(found: Difference, got: Array, output: int, bounds: Bounds) -> Iterator[str]:
    """Yield a row of the program's table for the worst element, and for some more from all over the output."""
    field, sample = found.output.field, take_sample(found)
    # A wrong number convinces a vendor sooner than a NaN or an infinity.
    convincing = sample & found.between_numbers
    others = np.flatnonzero(convincing if convincing.any() else sample & found.worth_showing)
    spread = others[np.linspace(0, len(others) - 1, min(len(others), _MAX_ELEMENTS - 1)).astype(int)]
    indices = list(dict.fromkeys([found.worst_index, *spread.tolist()]))
    slacks = _find_slacks(found, got, indices, sample, bounds)
    for index, slack in zip(indices, slacks, strict=True):
        position = tuple(map(int, np.unravel_index(index, found.where.shape)))
        offset = field.offset + sum(at * stride for at, stride in zip(position, field.strides, strict=True))
        pair = np.array([found.wanted[position], got[position]])
        expected, reported = (f"{bits:#x}u" for bits in pair.view(f"u{field.itemsize}").tolist())
        # Only their bits tell apart two zeros, or two NaNs.
        by_bits = pair[0] == pair[1] or np.isnan(pair).all()
        place = f"{output}, {offset}, {_KINDS[pair.dtype.kind]}, {field.itemsize}"
        limit = "SAME_BITS" if by_bits else f"{slack:.6g}"
        yield f"    {{{write_string(field.element(position))}, {place}, {expected}, {reported}, {limit}}},\n"


def _find_slacks(found: Difference, got: Array, indices: list[int], sample: Mask, bounds: Bounds) -> Array:
    """Return how far each of these elements may be from its expected value, so that a sound device passes.

    That is what Vulkan allows, rounded up to the wrong value's distance over a power of two. It is zero where the
    bounds are not known, and where Vulkan allows the reported difference too.
    """
    none = np.zeros(len(indices))
    wanted = found.wanted
    if wanted.dtype.kind != "f" and wanted.itemsize >= 4:  # an integer or a packed word, which is not near another
        return none
    with suppress(GpuvalError, TimeUpError), np.errstate(all="ignore"):
        allowed = (bounds.between_modules if found.expected is None else bounds).of_elements(found.output, sample)
        if not allowed:
            return none
        start = wanted.flat[indices].astype(np.float64)
        distance = got.flat[indices].astype(np.float64) - start
        distance = np.where(np.isfinite(distance), distance, np.maximum(np.abs(start), 1))

        def is_beyond(halvings: Array) -> Mask:
            moved = wanted.copy()
            moved.flat[indices] = (start + distance / 2.0**halvings).astype(wanted.dtype)
            return np.asarray(allowed.between(wanted, moved).beyond.flat[indices])

        halvings, step = none, _MOST_HALVINGS // 2
        while step:
            halvings = np.where(is_beyond(halvings + step), halvings + step, halvings)
            step //= 2
        # The reported value must fail even where it is only just beyond its bound.
        slacks = np.abs(distance) / 2.0**halvings * np.where(halvings > 0, 1, 0.99)
        return np.asarray(np.where(is_beyond(halvings) & np.isfinite(slacks), slacks, 0))
    return none
