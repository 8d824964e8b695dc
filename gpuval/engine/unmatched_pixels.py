"""Finds a picture that passes pixel by pixel, and is yet plainly another picture.

Vulkan lets each pixel of a line or an edge tip, and lets each blended layer round. So a pixel's own bounds cannot tell
a line that moved from one that is missing, nor a lost layer from rounding. But what only moved is still next door. A
pixel is *unmatched* if one picture has a colour there that the other has neither there nor beside it.
"""

import numpy as np

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.differences import Output, find_far_apart
from gpuval.runtime.job import Draw

_FEW_PIXELS = 8  # may vanish or appear by themselves, as a point or the end of a line does
_MUCH = 1 / 4  # of the pixels that a draw of triangles changed. Fewer may be slivers, or depths that tie.
_ENOUGH_IN_COMMON = 1 / 16  # of those pixels
_STEPS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]


def find_unmatched(output: Output, first: Array, second: Array, before: Array, unequal: Mask, draw: Draw) -> Mask:
    """Return the elements of unmatched pixels, or none if they are so few that any two devices may have them.

    `before` is the picture before the draw, and only the `unequal` elements are looked at.
    """
    unmatched = np.zeros_like(unequal)
    elements = np.nonzero(unequal)
    is_far = find_far_apart(output, first[elements], second[elements])
    height, width = unequal.shape[:2]
    rows, columns = np.divmod(np.unique(elements[0][is_far] * width + elements[1][is_far]), width)
    if len(rows) < _FEW_PIXELS:
        return unmatched
    lacks_match = np.zeros(len(rows), np.bool_)
    for own, other in ((first, second), (second, first)):
        is_far_from_all = np.ones(len(rows), np.bool_)
        for down, right in _STEPS:
            beside = other[(rows + down).clip(0, height - 1), (columns + right).clip(0, width - 1)]
            is_far_from_all &= find_far_apart(output, own[rows, columns], beside).reshape(len(rows), -1).any(axis=1)
        lacks_match |= is_far_from_all
    by_first, by_second = ((each != before).reshape(height, width, -1).any(axis=-1) for each in (first, second))
    changed, by_both = by_first | by_second, by_first & by_second
    of_lines = draw.topology.startswith("line")
    # A second pass over another device's depths loses many pixels to ties. Those that both drew still tell enough.
    may_tie = draw.depth_test != "always" and not of_lines
    if may_tie and np.count_nonzero(by_both) >= _ENOUGH_IN_COMMON * np.count_nonzero(changed):
        lacks_match &= by_both[rows, columns]
    if np.count_nonzero(lacks_match) >= max(_FEW_PIXELS, 0 if of_lines else _MUCH * np.count_nonzero(changed)):
        unmatched[rows[lacks_match], columns[lacks_match]] = True
    return unmatched & unequal
