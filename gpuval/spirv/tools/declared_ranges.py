"""Reads the ranges that a shader's source declares for its parameters.

RetroArch and the tools that follow it spell one as `#pragma parameter NAME "label" default min max step`, where the
step may be left out, and NAME is a member of a uniform block or of the push constants. The source is read from the
module, in which a compiler embeds it with every included file when it builds with debug information.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.module import Instruction, Module
from gpuval.spirv.ir.source_text import embedded_sources
from gpuval.spirv.tools.languages import text_of

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PARAMETER = (
    r'^[ \t]*\#[ \t]*pragma[ \t]+parameter[ \t]+(?P<name>\w+)[ \t]+"[^"\n]*"[ \t]*'
    rf"(?P<default>{_NUMBER})f?[ \t]+(?P<low>{_NUMBER})f?[ \t]+(?P<high>{_NUMBER})f?(?:[ \t]+(?P<step>{_NUMBER}))?"
)
# Comments are matched too, so that a pragma in one is passed over, and a label may hold the marks of one.
_PARAMETER_OR_COMMENT = re.compile(rf"{_PARAMETER}|//[^\n]*|/\*.*?\*/", re.MULTILINE | re.DOTALL)


class DeclaredRange(NamedTuple):
    """The values that a user can give one parameter."""

    default: float
    low: float
    high: float
    whole_step: float = 0  # the step of a parameter that takes only whole numbers, as a switch or a mode does; else 0


class DeclaredRanges(Analysis):
    """The ranges that a module's source declares, read once."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self.by_name = _read_ranges(ctx.module)

    def spoiled_by(self, inst: Instruction) -> bool:
        return True


def _read_ranges(module: Module) -> dict[str, DeclaredRange]:
    """Return the range of each parameter by its name. One that is declared twice may take the values of both."""
    ranges: dict[str, DeclaredRange] = {}
    for name, declared in _list_declarations(module):
        if (earlier := ranges.setdefault(name, declared)) != declared:
            whole_step = 1 if earlier.whole_step and declared.whole_step else 0
            low, high = min(earlier.low, declared.low), max(earlier.high, declared.high)
            ranges[name] = DeclaredRange(earlier.default, low, high, whole_step)
    return ranges


def _list_declarations(module: Module) -> Iterator[tuple[str, DeclaredRange]]:
    for source in embedded_sources(module):
        if b"parameter" not in source:
            continue
        for found in _PARAMETER_OR_COMMENT.finditer(text_of(source)):
            if not found["name"]:
                continue
            default, low, high, step = (float(found[part] or 0) for part in ("default", "low", "high", "step"))
            # Shaders ship with a default outside the range, or with the ends swapped, and run with those values.
            low, high = min(default, low, high), max(default, low, high)
            is_whole = step >= 1 and all(number.is_integer() for number in (default, low, step))
            yield found["name"], DeclaredRange(default, low, high, step if is_whole else 0)
