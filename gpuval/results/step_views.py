"""Defines the small pictures by which the page shows a frame, and what each of its steps did.

They are PNG or JPEG files, for the eye. The exact values of a finding are in its `Picture`.
"""

from msgspec import Struct


class StepView(Struct, frozen=True, kw_only=True):
    """One image that a step may write, cut to the area that it changed. If it changed none, there is only `whole`."""

    name: str
    format: str
    drawn_on: str = ""  # the device that gave `after`, if that is not the one that the Result is about
    size: tuple[int, int]  # the width and height of the image
    area: tuple[int, int, int, int] = (0, 0, 0, 0)  # the x, y, width and height of what the sides show
    scale: int = 1  # each pixel of a side stands for a square of this many across
    shown_range: tuple[float, float] | None = None  # the values of black and white, where they are not 0 and 1
    whole: bytes = b""  # all of the image after the step, unless the area is all of it
    before: bytes = b""
    after: bytes = b""  # empty if the step did not run on the device
    rewrite: bytes = b""
    captured: bytes = b""
    marks: bytes = b""  # to lay over a side: a colour for each of the four counts below, which are of pixels
    changed: int = 0  # by the step, on any side
    slightly_off: int = 0  # between the device and the capture
    plainly_off: int = 0
    rewritten: int = 0  # between the original and the rewrite


class FinishedFrame(Struct, frozen=True, kw_only=True):
    """The colour target of a frame's last draw, as it was captured."""

    event: int
    size: tuple[int, int]
    image: bytes
