"""Says which draw or dispatch of a frame an input or a result is about."""

from msgspec import Struct


class FrameStep(Struct, frozen=True, kw_only=True):
    """One step of a frame, as RenderDoc's event browser shows it."""

    frame: str  # its folder, by the name that reports give it
    event: int
    index: int | None = None  # its place among the frame's steps, from 0
    call: str
    markers: tuple[str, ...] = ()
    shaders: tuple[str, ...] = ()  # the files in the frame's `shaders` folder, in the order of their stages
    captured_on: str = ""  # the device whose outputs the frame holds
