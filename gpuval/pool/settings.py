"""Defines the choices that apply to a whole run."""

import dataclasses
from collections.abc import Mapping
from enum import Enum
from pathlib import Path

from msgspec import Struct, field

from gpuval.base.errors import InputError
from gpuval.cases.programs import StagePair
from gpuval.compare.arrays import EXACT, Tolerance, own_or_usual
from gpuval.harness.inputs.search import Search
from gpuval.spirv.reflect.places import Remap
from gpuval.spirv.tools.options import PLAIN, BuildOptions

# Where the user names no pass, the rewrite is exact, so that nobody is red for an epsilon that they did not choose.
EXACT_PASSES = ("eliminate-float-equals-zero:epsilon=0", "unify-const")
# With a reference device the question is whether the device needs the workaround, so that keeps its epsilon.
WORKAROUND_PASSES = ("eliminate-float-equals-zero", "unify-const")
DEFAULT_TIME = 900.0  # seconds; several times what `check` takes on a shader of 20,000 instructions


class BetweenDevices(Enum):
    """How a value is held to one that another device or driver gave."""

    USER_TOLERANCE = "user"  # the user named a tolerance, or asked for exact values
    VULKAN = "vulkan"  # all that Vulkan allows is accepted, and a large legal difference is shown
    SMALL_ROUNDING = "small"  # as VULKAN, but a large legal difference counts as wrong; `cure` looks for those


class Settings(Struct, frozen=True):
    """The options of one run."""

    passes: tuple[str, ...] = ()  # those of -p, which replace all others
    project_passes: tuple[str, ...] = ()  # for whatever names no rewrite of its own
    default_passes: tuple[str, ...] = EXACT_PASSES  # for a bare shader, if neither of those has any
    build: BuildOptions = PLAIN  # how source files are compiled
    search: Search = field(default_factory=Search)  # how inputs are generated
    tolerance: Tolerance = EXACT
    between_devices: BetweenDevices = BetweenDevices.VULKAN
    # By the name of an output, in any shader that has one so named. The empty name stands for all other outputs.
    tolerances: Mapping[str, Tolerance] = {}
    ranges: Mapping[str, tuple[float, float]] = {}  # the least and greatest value, by the name of an input
    remap: Remap | None = None  # if the application changes with the rewrite: what the names alone do not say
    programs: tuple[StagePair, ...] = ()  # the project's pairs of stages
    timeout: float = 10.0  # for one run on a device
    time: float | None = None  # for all the work on one shader; None gives DEFAULT_TIME for each device under test
    backend: str = "vulkan"
    validate: bool = False  # with the Khronos validation layer
    robust: bool = True  # the two modules run with robust buffer access
    goldens: Path | None = None  # the folder, if it is not the usual one
    goldens_required: bool = False  # a shader with no golden is an error
    goldens_ignored: bool = False  # no shader is held to its golden
    root: Path = Path()  # the project's: goldens are named by paths from here
    details: bool = False  # pictures and the disassembly diff, which only the HTML page shows
    cost: bool = False  # time both modules on the device
    reduce: bool = False  # cut the shader of each finding down, for its bundle
    on_farm_worker: bool = False  # the work has come from another host, whose programs and passes must not run here
    cache: bool = True  # searches are looked up in gpuval's cache, and kept there

    def __post_init__(self) -> None:
        if self.time is not None and not self.time > 0:
            raise InputError(f"the time limit for a shader (--time) must be above 0, not {self.time:g}")

    @property
    def goldens_folder(self) -> Path:
        return self.goldens or self.root / "goldens"

    def tolerance_of(self, own: Tolerance | None, other_device: bool = False) -> Tolerance:
        """Return the tolerance for an output. `own` is the one that a case or the project gives it by name.

        Against the values of another device, an output that the user gave no tolerance accepts what Vulkan allows.
        """
        if other_device and not own and self.between_devices is not BetweenDevices.USER_TOLERANCE:
            return dataclasses.replace(self.tolerance, vulkan=True)
        return own_or_usual(own, self.tolerance)
