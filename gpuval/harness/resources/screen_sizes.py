"""Finds the uniforms that give the size of a screen or of a picture, so that they can be tried at a real one.

Generated draws are a few pixels wide. A size of 1,920 or 3,840 is where half precision and narrow integers give out.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.image_sizes import NAMES_BOTH_SIDES, NAMES_RECIPROCAL
from gpuval.spirv.analysis.flow import Flow

Size = tuple[int, int]  # width and height
SCREENS: tuple[Size, ...] = ((1920, 1080), (3840, 2160))

_NAMES_SCREEN = re.compile(r"(?i:viewport|screen)$|(^|_)res$|Res$")
_NAMES_SIDE_OF_SCREEN = re.compile(
    r"(^[a-z]?_?|screen|viewport|view|window|frame|buffer|target|output|source|image|texture|tex|texel|pixel|inv)"
    r"_?(?P<side>width|height)$",
    re.IGNORECASE,
)
_NAMES_SMALL_THING = re.compile(
    r"tile|cell|block|kernel|group|point|brush|particle|grid|rect|quad|box|sprite|font|dot|step|mask|world|cluster",
    re.IGNORECASE,
)
_NAMES_VIEWPORT = re.compile(r"viewport$", re.IGNORECASE)


class SizeUniform(NamedTuple):
    """A uniform that holds a size, or the reciprocal of one."""

    input_field: InputField
    name: str  # without that of its block

    def make_values(self, size: Size) -> Array:
        """Return what it holds for a screen or a picture of this size."""
        sides, shape = np.array(size, np.float64), self.input_field.field.shape
        if self.input_field.is_float and NAMES_RECIPROCAL.search(self.name):
            sides = 1 / sides
        if not shape:
            return np.asarray(sides[1 if self.name.lower().endswith("height") else 0])
        if shape == (3,):  # as on Shadertoy, where the third is a pixel's aspect ratio
            return np.append(sides, 1)
        # Engines pack a size with its reciprocal. A viewport may have its size in either half.
        is_packed = self.input_field.is_float and not _NAMES_VIEWPORT.search(self.name)
        return np.resize(np.concatenate([sides, 1 / sides]) if is_packed else sides, shape)


def find_size_uniforms(flow: Flow, free: Iterable[InputField]) -> list[SizeUniform]:
    """Return the uniforms whose name and type say that they are such a size, and that can take a real screen's."""
    found = []
    for uniform in free:
        name = uniform.field.name.rpartition(".")[2]
        is_single = uniform.role == "uniform" and not (uniform.in_array or uniform.is_bool or uniform.declared)
        holds_a_screen = uniform.field.itemsize > 1 and not _NAMES_SMALL_THING.search(name)
        if (
            is_single
            and holds_a_screen
            and _names_size(name, uniform.field.shape)
            and not _must_stay_small(flow, uniform)
        ):
            found.append(SizeUniform(uniform, name))
    return found


def _must_stay_small(flow: Flow, uniform: InputField) -> bool:
    """Tell whether it is an integer that must fit a kernel's buffers, or that says how long a loop runs."""
    if uniform.is_float:
        return False
    return flow.interface.entry.has_workgroups or uniform.source in flow.graph.source_set(flow.loop_conditions)


def _names_size(name: str, shape: tuple[int, ...]) -> bool:
    if shape in ((2,), (4,)):
        return bool(NAMES_BOTH_SIDES.search(name) or _NAMES_SCREEN.search(name))
    if shape == (3,):
        return name.lower().endswith("resolution")
    return not shape and bool(_NAMES_SIDE_OF_SCREEN.search(name))
