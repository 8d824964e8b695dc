"""The choices that apply to a whole run."""

from dataclasses import dataclass, field
from pathlib import Path

from gpuval.compare.arrays import EXACT, Tolerance
from gpuval.harness.inputs.search import Search
from gpuval.spirv.tools import DEFAULT_ENV

DEFAULT_PASSES = ("eliminate-float-equals-zero", "unify-const")


@dataclass(frozen=True)
class Settings:
    """The options of one run."""

    passes: tuple[str, ...] = ()  # empty: a case's own, or the default for a bare shader
    target_env: str = DEFAULT_ENV
    search: Search = field(default_factory=Search)
    tolerance: Tolerance = EXACT
    timeout: float = 10.0
    backend: str = "vulkan"
    validate: bool = False  # with the Khronos validation layer
    goldens: Path | None = None  # where given, every shader must have one
    root: Path = Path()  # the project's: goldens are named by paths from here
    details: bool = False  # pictures and the disassembly diff, which only the HTML page shows

    @property
    def goldens_folder(self) -> Path:
        return self.goldens or self.root / "goldens"
