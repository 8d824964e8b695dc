"""What `cure` and `--cost` find."""

from msgspec import Struct


class Cost(Struct, frozen=True, kw_only=True):
    """The rewrite's time on the device, divided by the original's."""

    ratio: float | None = None  # None if it could not be measured
    low: float | None = None  # with `high`, a 99% confidence interval for the ratio
    high: float | None = None
    significant: bool = False  # whether the ratio can be told from noise
    text: str = ""  # all of that in words, or why there is no ratio


class Remedy(Struct, frozen=True, kw_only=True):
    """One pass, or several together, that makes a device right."""

    passes: tuple[str, ...]  # by name, in order
    specs: tuple[str, ...] = ()  # the same as -p takes them, with their options and sites
    sites: tuple[str, ...] = ()  # the fewest places that must change
    command: str = ""  # the `gpuval opt` line to ship
    cost: Cost | None = None
