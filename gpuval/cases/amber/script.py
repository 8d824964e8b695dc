"""What a script declares."""

from math import prod
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.cases.amber.datatypes import DataType
from gpuval.cases.amber.words import Place
from gpuval.runtime.job import Attribute, Binding, Blend, DepthTest, ImageView, Rasteriser, Sampler, StencilFace, Target

MAX_SCRIPT_BYTES = 64 << 20
MAX_BUFFER_BYTES = 1 << 30  # of all a script's buffers together


class ScriptShader(NamedTuple):
    """A shader that a script declares with SHADER: its code, and where that came from."""

    stage: str  # "compute", "fragment", "vertex" or "multi"
    language: str
    code: bytes
    env: str  # empty for the run's
    file: Path  # that holds the code
    first_line: int  # of the code in that file
    place: Place


class Attached(NamedTuple):
    """A shader as attached to a pipeline, with its entry point, specialisation constants and spirv-opt flags."""

    shader: str
    entry: str = "main"
    spec: tuple[tuple[int, bytes], ...] = ()
    optimisations: tuple[str, ...] = ()

    @property
    def module(self) -> str:
        return " ".join((self.shader, *self.optimisations))


class Store(Struct, eq=False):
    """A BUFFER or an IMAGE. A script can bind either as the other."""

    name: str
    type: DataType
    size: tuple[int, int, int] = (0, 1, 1)
    data: bytes | None = None  # of the first mip level; None where the script gives none
    view: ImageView = "2d"
    mips: int = 1
    samples: int = 1
    framed: bool = False  # whether a pipeline's framebuffer has fixed its size

    @property
    def count(self) -> int:
        return prod(self.size)

    @property
    def has_stencil(self) -> bool:
        return self.type.format.endswith("S8_UINT")

    def initial(self) -> bytes:
        size = self.count * self.type.size
        return (self.data or b"")[:size].ljust(size, b"\0")


class ScriptPipeline(Struct, eq=False):
    """A PIPELINE of a script. Its bindings, targets and attributes name Stores."""

    graphics: bool
    shaders: dict[str, Attached] = {}  # by stage
    bindings: dict[tuple[int, int], Binding] = {}
    targets: dict[int, Target] = {}
    attributes: dict[int, Attribute] = {}
    size: tuple[int, int] = (250, 250)
    push: str | None = None
    indices: str | None = None
    depth: str | None = None
    tests_depth: bool = False
    writes_depth: bool = False
    depth_test: DepthTest = "always"
    tests_stencil: bool = False
    stencil_faces: tuple[StencilFace, StencilFace] = (StencilFace(), StencilFace())
    blend: Blend | None = None
    rasteriser: Rasteriser = Rasteriser()


class Script(Struct):
    """The declarations of one script: its shaders, buffers, samplers, pipelines and device requirements."""

    path: Path
    shaders: dict[str, ScriptShader] = {}
    files: dict[str, tuple[str, int]] = {}  # virtual: the text and its first line
    structs: dict[str, tuple[DataType, DataType]] = {}  # std430 and std140
    stores: dict[str, Store] = {}
    samplers: dict[str, Sampler] = {}
    pipelines: dict[str, ScriptPipeline] = {}
    features: list[str] = []
    extensions: list[str] = []
    notes: list[str] = []
    buffer_bytes: int = 0

    def spend(self, size: int) -> None:
        self.buffer_bytes += size
        if self.buffer_bytes > MAX_BUFFER_BYTES:
            raise InputError(f"the script's buffers take over the limit of {MAX_BUFFER_BYTES >> 20:,} MiB")

    def resize(self, store: Store, size: tuple[int, int, int]) -> None:
        """Comes before any allocation."""
        self.spend((prod(size) - store.count) * store.type.size * store.samples)
        store.size = size

    def file(self, name: str) -> Path:
        if "\0" in name:
            raise InputError("a file's name holds a NUL")
        return self.path.parent / name
