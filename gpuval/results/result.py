"""Defines what gpuval found for one shader on one device. Every report is made from these alone."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gpuval.base.frame_step import FrameStep
from gpuval.results.cures import Cost, Remedy
from gpuval.results.hazards import Hazard
from gpuval.results.step_views import StepView

THE_CAPTURE = "the capture"  # how a witness's `original_from` or `expected_from` starts, for the values in a frame
_MOST_ULP_SHOWN = 10_000  # a larger distance says more as a plain difference


class Verdict(StrEnum):
    """What a check concluded, in the order that reports list them."""

    DIFFERS = "differs"
    INVALID = "invalid"
    CRASH = "crash"
    TIMEOUT = "timeout"
    FRAGILE = "fragile"
    ERROR = "error"
    UNSUPPORTED = "unsupported"
    UNSTABLE = "unstable"
    UNEXERCISED = "unexercised"
    INTENDED = "intended"
    FIXED = "fixed"
    SAME = "same"
    PORTABLE = "portable"
    UNCHANGED = "unchanged"


FINDINGS = frozenset({Verdict.DIFFERS, Verdict.INVALID, Verdict.CRASH, Verdict.TIMEOUT, Verdict.FRAGILE})
DOUBTS = frozenset({Verdict.INTENDED, Verdict.UNEXERCISED, Verdict.UNSTABLE, Verdict.UNSUPPORTED})


class DoubtKind(StrEnum):
    """Why a result proves less than it should."""

    UNSUPPORTED = "unsupported"  # the device or gpuval cannot run it
    UNDEFINED = "undefined"  # the original is undefined where it mattered
    UNCONFIRMED = "unconfirmed"  # something went wrong that did not repeat
    UNJUDGED = "unjudged"  # outputs differ, and nothing says which is right
    UNTRACED = "untraced"  # an instrumented copy failed or ran out of time
    UNWRITTEN = "unwritten"  # there was nothing to compare
    UNREACHED = "unreached"  # changed code did not run
    UNOBSERVED = "unobserved"  # changed code ran, and a fault in it would have moved no output that was compared
    UNFINISHED = "unfinished"  # the budget of runs or the time limit cut the work short
    UNOBSERVABLE = "unobservable"  # a change that these runs cannot show


class Doubt(Struct, frozen=True):
    """One thing that was not tested."""

    kind: DoubtKind
    text: str


class SiteEvidence(Struct, frozen=True, kw_only=True):
    """What the instrumented copy saw at one rewritten place."""

    description: str
    pass_name: str = ""
    location: str = ""  # file:line:column, where the module tells
    executed: bool = False
    observed: bool | None = None  # whether a fault in it would have moved a compared output; None after a finding
    executions: int = 0  # counted for compares only, as are the fields below
    operands: tuple[str, ...] = ()  # of "zero", "inside epsilon", "outside", "nan"
    outcomes: tuple[bool, ...] = ()
    flips: int | None = None  # executions whose outcome the rewrite changes, where the pass's contract tells


class LineMark(StrEnum):
    """How far a check tested one line of source, from the least to the most. A line is as weak as its weakest part."""

    NEVER_RAN = "never ran"
    RAN = "ran only"
    OBSERVED = "observed"


class DifferenceClass(StrEnum):
    """What explains a difference. `--tolerance vulkan` accepts all but BEYOND."""

    BEYOND = "beyond"  # what Vulkan allows
    LIBERTY = "liberty"  # with a denormal, the sign of zero, NaN or infinity
    ROUNDING = "rounding"


class DeparturePoint(Struct, frozen=True, kw_only=True):
    """The first instruction of one invocation that gives two sides another result."""

    sides: tuple[str, str]  # two modules or two devices, the more trusted first
    instruction: str = ""  # empty if none was found
    location: str = ""
    operands: tuple[str, ...] = ()
    results: tuple[str, ...] = ()  # on each side
    note: str = ""


class WrongOutput(Struct, frozen=True, kw_only=True):
    """How much of one output is wrong, by which two runs can tell whether a finding has grown."""

    differing: int
    distance: int | None = None  # the largest, in ULP for floats
    not_finite: int = 0  # elements that are NaN or infinite on one side
    example: str = ""  # its largest change, such as "color(3, 5).g is 1.0, not 0.0"


class Reduction(Struct, frozen=True):
    """How far `--reduce` cut a shader down, in instructions inside the functions of the larger module."""

    before: int
    after: int
    cut_short: bool = False  # the time ran out, so more might have gone

    def __str__(self) -> str:
        cut_short = ", when the time ran out" if self.cut_short else ""
        return f"from {self.before:,} instructions to {self.after:,}{cut_short}"


class Witness(Struct, frozen=True, kw_only=True):
    """One output element that differs. Values are text, since JSON has no NaN."""

    element: str  # "particles[17].vel.y", "color pixel (3, 5).g"
    original: str = ""
    rewrite: str = ""
    expected: str = ""  # by the golden, the expectation or the reference
    differing: int = 1
    compared: int = 1
    counts_all_inputs: bool = False  # in `differing` and `compared`, and not this one alone
    max_ulp: int | None = None
    max_difference: float | None = None  # between two finite numbers
    discarded: int = 0  # how many of those that differ are in a pixel that some side discarded
    outputs: dict[str, WrongOutput] = {}  # by name, the largest change first; against a golden, over all its inputs
    location: str = ""  # of the change that is at fault
    location_is_guess: bool = False  # running did not confirm it
    inputs: dict[str, str] = {}  # the values that it takes, by their names in the shader
    needs: tuple[str, ...] = ()  # of "NaN", "infinity", "denormal"
    first_pass: str = ""
    difference: DifferenceClass | None = None  # the worst class among all that differ, where that is known
    own_bounds: tuple[str, ...] = ()  # for BEYOND: what the values came through that only gpuval bounds, not Vulkan
    departure: DeparturePoint | None = None
    shrunk: bool = False  # its input was made smaller, while the Result's rows and pictures are as first seen
    original_from: str = ""  # what gave `original`, where that is not set against a rewrite
    expected_from: str = ""  # such as "the golden", or a device's name
    between_devices: bool = False  # another device gave `expected`
    known_bug: str = ""  # the driver's bug that the values show, if it is one that gpuval knows
    cause: str = ""  # the same text for all findings that meet one fault of a driver
    reduced: Reduction | None = None  # the bundle has smaller modules, with a witness of their own
    bundle: str = ""

    def describe_size(self) -> str:
        """Say how far apart the values are, as in "by up to 3 ULP" or "by up to 0.25". Return "" if none tells."""
        if self.max_ulp and self.max_ulp <= _MOST_ULP_SHOWN:
            return f"by up to {self.max_ulp:,} ULP"
        if not self.max_difference:
            return ""
        is_whole = self.max_difference.is_integer() and self.max_difference < 1 << 32
        return f"by up to {self.max_difference:{',.0f' if is_whole else '.3g'}}"


class Pixels(Struct, frozen=True):
    """The texels of one image, as the device gave them."""

    height: int
    width: int
    data: bytes
    dtype: str = "<f4"  # as numpy spells it
    channels: int = 4

    @classmethod
    def of(cls, texels: NDArray[np.generic]) -> "Pixels":
        height, width, channels = texels.shape
        return cls(height, width, texels.tobytes(), f"<{texels.dtype.kind}{texels.itemsize}", channels)


class Picture(Struct, frozen=True, kw_only=True):
    """An image output that differs, or one area of it. A large one is scaled down, and has areas at full size."""

    name: str
    original: Pixels
    rewrite: Pixels
    expected: Pixels | None = None
    size: tuple[int, int] = (0, 0)  # the width and height that it covers, in the output's pixels
    corner: tuple[int, int] = (0, 0)  # x and y of its top left
    step: int = 1  # each pixel is one from a square of this side: the worst that differs, or else the first
    places: bytes = b""  # with a step above 1: which one, row by row within its square, as a uint16 for each pixel
    marks: bytes = b""  # for each pixel, a bit for each channel that is part of the finding
    differing: int = 0  # pixels of all that it covers
    discard_mark: float | None = None  # a pixel that has this value in each channel was discarded
    depth_levels: int = 0  # of a depth image: the stored value that stands for a depth of 1
    is_alpha: bool = False  # its one channel is the alpha of a texel whose colours are another output
    areas: "tuple[Picture, ...]" = ()


class Excerpt(Struct, frozen=True, kw_only=True):
    """The lines of source around a location."""

    location: str
    line: int  # that the location names
    first: int  # the number of the first line
    lines: tuple[str, ...]
    version: str = ""  # which text this is, where there is more than one


class Row(Struct, frozen=True):
    """One of the first few elements that differ."""

    element: str
    original: str
    rewrite: str
    expected: str = ""


class Result(Struct, frozen=True, kw_only=True):
    """The verdict on one shader on one device, with its evidence."""

    name: str
    device: str
    verdict: Verdict
    reason: str = ""
    step: FrameStep | None = None  # if it is about one draw or dispatch of a frame
    doubts: tuple[Doubt, ...] = ()
    sites: tuple[SiteEvidence, ...] = ()
    witness: Witness | None = None
    legal_difference: Witness | None = None  # a large difference from another device, which Vulkan allows
    notes: tuple[str, ...] = ()
    runs: int = 0  # inputs on which both modules ran and were compared
    blocks: tuple[int, int] | None = None  # (ran, of)
    observed: tuple[int, int] | None = None  # (observed, of) among the values that had to be
    compared_share: float | None = None  # of the output elements that were written, from 0 to 1
    never_ran: tuple[str, ...] = ()  # the lines of the blocks that did not run, such as "a.frag:7-9"
    unobserved: tuple[str, ...] = ()  # the lines of the values that had to be observed, and that only ran
    workaround: str = ""  # with a reference device: what the rewrite does for this device
    hazards: tuple[Hazard, ...] = ()  # of `audit`
    cures: tuple[str, ...] = ()  # of `cure`: the passes that each cure alone
    remedies: tuple[Remedy, ...] = ()  # of `cure`: those and the combinations, the best first
    cost: Cost | None = None
    known: str = ""  # the reason from the list of known failures, where this one is listed
    flaky: bool = False
    driver_failed: bool = False  # a driver died, hung or was lost during the work, perhaps on an instrumented copy
    out_of_time: bool = False  # the time limit cut the work short, as the first doubt says
    action: str = ""  # what `bless` did to the golden
    command: str = ""  # a shell line that repeats this check
    accept: str = ""  # the `gpuval bless` line that brings the golden up to date, where that would help
    cure: str = ""  # the `gpuval cure` line that looks for a way around the legal difference
    replay: str = ""  # the `gpuval replay` line for the bundle, in the folder that holds it
    seconds: float = 0.0
    driver_seconds: float = 0.0
    # The rest are in NOT_IN_JSON.
    golden_stale: bool = False  # the original does not meet its golden, or has none
    written: dict[str, str] = {}  # the digest of each file that this result reports as written, by its path
    excerpts: tuple[Excerpt, ...] = ()
    source_marks: dict[str, dict[int, LineMark]] = {}  # of the original, by file and line
    source_texts: dict[str, bytes] = {}  # of those files, as `SourceLines.pack` makes them
    rows: tuple[Row, ...] = ()
    pictures: tuple[Picture, ...] = ()
    views: tuple[StepView, ...] | None = None  # of a frame's step, if the check made them
    is_trimmed: bool = False  # its pictures and its bundle were dropped, as earlier steps of the frame show the same
    disassembly_diff: str = ""
    bundle: bytes = b""  # packed; whoever started the run saves it, and puts its path in the witness

    @property
    def in_doubt(self) -> bool:
        return self.verdict in DOUBTS or bool(self.doubts)

    @property
    def is_error(self) -> bool:
        """Tell whether gpuval could not do what it was asked. For `bless`, that is any shader left unrecorded."""
        return self.verdict is Verdict.ERROR or self.action == "failed"

    def fails(self, strict: bool = False) -> bool:
        """Tell whether this is a finding that should turn a run red."""
        return not self.known and (self.verdict in FINDINGS or (strict and self.in_doubt))


NOT_IN_JSON = (
    "golden_stale",
    "written",
    "excerpts",
    "source_marks",
    "source_texts",
    "rows",
    "pictures",
    "views",
    "is_trimmed",
    "disassembly_diff",
    "bundle",
)


def format_share(share: float) -> str:
    """Write a share in per cent. Only all is 100%, and only nothing is 0%."""
    if 0 < share < 0.01:
        return "under 1%"
    return f"{int(100 * share + 1e-9)}%"


def exit_code(results: Sequence[Result], strict: bool = False) -> int:
    """Return 1 for a run with a finding, 2 for one with an error or in which nothing could run, and else 0."""
    if all(result.verdict is Verdict.UNSUPPORTED and not result.runs for result in results):
        return 2
    if any(result.fails(strict) for result in results):
        return 1
    return 2 if any(result.is_error and not result.known for result in results) else 0


def compared_nothing(results: Sequence[Result]) -> bool:
    """Tell whether no shader of a run was held to anything: not to a rewrite, a golden or an expectation."""
    idle = (Verdict.UNSUPPORTED, Verdict.ERROR)
    if any(result.action == "saved" for result in results):  # to be compared on another machine
        return False
    return all(each.verdict is Verdict.UNCHANGED or (each.verdict in idle and not each.runs) for each in results)
