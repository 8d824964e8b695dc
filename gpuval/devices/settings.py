"""The choices that apply to a whole run."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct, field

from gpuval.compare.arrays import EXACT, Tolerance
from gpuval.harness.inputs.search import Search
from gpuval.spirv.tools.options import PLAIN, BuildOptions

DEFAULT_PASSES = ("eliminate-float-equals-zero", "unify-const")


class Settings(Struct, frozen=True):
    """The options of one run."""

    passes: tuple[str, ...] = ()  # empty: a case's own, or the default for a bare shader
    project_passes: tuple[str, ...] = ()  # for whatever names no rewrite of its own
    build: BuildOptions = PLAIN
    search: Search = field(default_factory=Search)
    tolerance: Tolerance = EXACT
    # These two hold for any shader that has the name. The tolerance under "" is for all outputs.
    tolerances: Mapping[str, Tolerance] = {}
    ranges: Mapping[str, tuple[float, float]] = {}
    timeout: float = 10.0
    backend: str = "vulkan"
    validate: bool = False  # with the Khronos validation layer
    robust: bool = True  # the two modules run with robust buffer access
    goldens: Path | None = None  # where given, every shader must have one
    root: Path = Path()  # the project's: goldens are named by paths from here
    details: bool = False  # pictures and the disassembly diff, which only the HTML page shows
    cost: bool = False  # time both modules on the device

    @property
    def goldens_folder(self) -> Path:
        return self.goldens or self.root / "goldens"
