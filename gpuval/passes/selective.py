"""The option `sites`, which limits a pass to some of the places that it would change."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gpuval.passes.base import Pass, PassError
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.module import Instruction

T = TypeVar("T")


@dataclass(frozen=True)
class SelectivePass(Pass):
    """A pass whose sites are numbered from 1 in the order of its input, so that `sites=2+5-7` can choose some."""

    sites: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        _ranges(self.sites)

    def candidates(self, ctx: Context) -> list[Instruction]:
        """The instruction that each site is about, in their order, whatever `sites` says. It changes nothing."""
        raise NotImplementedError(f"{type(self).__name__} does not list its sites")

    def subject(self, ctx: Context, candidate: Instruction) -> tuple[str, str]:
        """What to call a site, and its place in the source."""
        return ctx.describe(candidate), ctx.location(candidate)

    def chosen(self, found: Sequence[T]) -> list[T]:
        """Those that `sites` picks, given one thing for each site. A module that has no site is no error."""
        if not (self.sites and found):
            return list(found)
        ranges = _ranges(self.sites)
        if (highest := max(each[-1] for each in ranges)) > len(found):
            raise PassError(f"there is no site {highest}, as the module has {len(found)}")
        return [each for number, each in enumerate(found, 1) if any(number in some for some in ranges)]


def _ranges(text: str) -> list[range]:
    parts = [re.fullmatch(r"([1-9][0-9]{0,8})(?:-([0-9]{1,9}))?", part) for part in text.split("+")] if text else []
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else range(0) for part in parts]
    if not all(ranges):
        raise ValueError(f"sites must be numbers from 1, such as 2+5-7, not {text!r}")
    return ranges


def sites_text(numbers: Iterable[int]) -> str:
    """The value of `sites` that picks these."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if not runs or runs[-1][-1] != number - 1:
            runs.append([])
        runs[-1].append(number)
    return "+".join(f"{run[0]}-{run[-1]}" if run[2:] else "+".join(map(str, run)) for run in runs)
