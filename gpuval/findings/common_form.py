"""Optimises two unlike modules with setup's spirv-opt, which often leaves only their real difference.

Most optimised SPIR-V has been through spirv-opt, whatever compiler made it. An original that is optimised likewise
keeps its source lines, and can be aligned with such a rewrite. The result is the two modules' *common form*. It is only
a lead, as the optimiser may be the one at fault: `blame.py` takes a guess from it, and a reduction runs it first.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpuval.base.errors import GpuvalError
from gpuval.findings.reducing.draft import open_module
from gpuval.findings.reducing.tidying import optimise
from gpuval.passes.sites.align import Alignment

_LEVELS = ("-O", "-Os")
_FEW_CHANGES = 8  # instructions; no other form is tried after one with so few


class CommonForm(NamedTuple):
    """Two modules whose code can be paired."""

    original: bytes
    rewrite: bytes
    level: str  # the flag that spirv-opt got
    changes: int  # how many of the original's instructions the rewrite changes


def find_common_form(original: bytes, rewrite: bytes) -> CommonForm | None:
    """Return the optimised modules that are the most alike, or None if even they have little in common."""
    forms = []
    with suppress(GpuvalError):
        for form in _list_forms(original, rewrite):
            forms.append(form)
            if form.changes <= _FEW_CHANGES:
                break
    return min(forms, key=lambda form: form.changes, default=None)


def _list_forms(original: bytes, rewrite: bytes) -> Iterator[CommonForm]:
    for level in _LEVELS:
        ours = optimise(original, [level])
        # A second run of the optimiser still finds work, so a rewrite that had one is first tried as it is.
        for flags in ((), [level]):
            theirs = optimise(rewrite, flags)
            alignment = Alignment(open_module(ours), open_module(theirs))
            if alignment.is_close:
                yield CommonForm(ours, theirs, level, len(alignment.list_changed()))
