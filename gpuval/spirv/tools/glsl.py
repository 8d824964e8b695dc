"""GLSL to SPIR-V with line information, cached by content. Starting glslc is the cost, so one call takes many."""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuval.base.cache import cache_dir
from gpuval.base.errors import InputError
from gpuval.base.files import write_atomic
from gpuval.spirv.enums import Op
from gpuval.spirv.ir import encode_string
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.programs import DEFAULT_ENV, TOOL_SECONDS, complaint, find_tool, glslc_target

_BATCH = 100


@dataclass(frozen=True)
class GlslSource:
    """A GLSL shader to compile: its text, stage and target environment."""

    text: str
    stage: str  # "comp", "frag", "vert"
    env: str = DEFAULT_ENV
    folder: Path | None = None  # where #include looks

    @property
    def cacheable(self) -> bool:
        return "include" not in self.text

    @property
    def key(self) -> str:
        compiler = os.stat(find_tool("glslc"))
        identity = f"{compiler.st_size} {compiler.st_mtime_ns} {self.env} {self.stage} {self.text}"
        return f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.{self.stage}"


def build(source: GlslSource, name: str, first_line: int = 1) -> bytes:
    """The last part of `name` becomes the file in the line information, and the text starts at `first_line` of it."""
    module, key = read_module(compiled(source, name, first_line), name), source.key
    files = {i.id: i for i in module.sources if i.opcode == Op.String and i.string(0) == key}
    for file in files.values():
        file.args = encode_string(os.fsencode(Path(name).name).decode(errors="replace"))
    for line in module.instructions() if first_line > 1 else ():
        if line.opcode == Op.Line and line.args[0] in files:
            line.args[1] = min(line.args[1] + first_line - 1, 0xFFFF_FFFF)
    return write_module(module)


def compiled(source: GlslSource, name: str, first_line: int = 1) -> bytes:
    """The same bytes for the same text, wherever it stands. `name` and `first_line` only place an error."""
    if (binary := _cached(source)) is not None:
        return binary
    built, error = _compile([source])
    if source not in built:
        error = re.sub(rf"{source.key}:(\d+)", lambda at: f"line {int(at[1]) + first_line - 1}", error)
        raise InputError(f"{name}: {error.replace(f'{source.key}: ', '')}")
    return built[source]


def prebuild(sources: Iterable[GlslSource]) -> None:
    """Fills the cache. What does not compile is left for `build` to report."""
    wanted = [source for source in dict.fromkeys(sources) if source.cacheable and _cached(source) is None]
    for env in {source.env for source in wanted}:
        alike = [source for source in wanted if source.env == env]
        for start in range(0, len(alike), _BATCH):
            _compile(alike[start : start + _BATCH])


def _cached(source: GlslSource) -> bytes | None:
    with suppress(OSError):
        return (cache_dir() / "glsl" / source.key).read_bytes()
    return None


def _compile(sources: list[GlslSource]) -> tuple[dict[GlslSource, bytes], str]:
    first = sources[0]
    includes = ["-I", str(first.folder.absolute())] if first.folder and not first.cacheable else []
    try:
        with TemporaryDirectory(prefix="gpuval-") as scratch:
            for source in sources:
                Path(scratch, source.key).write_bytes(source.text.encode())
            line = [find_tool("glslc"), "-c", "-g", *glslc_target(first.env), *includes, *(s.key for s in sources)]
            done = subprocess.run(line, cwd=scratch, capture_output=True, timeout=TOOL_SECONDS)
            outputs = {source: Path(scratch, f"{source.key}.spv") for source in sources}
            built = {source: path.read_bytes() for source, path in outputs.items() if path.exists()}
    except (OSError, subprocess.TimeoutExpired) as error:
        return {}, f"cannot run glslc: {error}"
    for source, binary in built.items():
        if source.cacheable:
            with suppress(InputError):  # a cache that cannot be written only costs time
                write_atomic(cache_dir() / "glsl" / source.key, binary)
    return built, complaint(done)
