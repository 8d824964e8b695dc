"""Source to SPIR-V with line information, cached by content. Starting glslc is the cost, so one call takes many."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from gpuval.base.cache import cache_dir, read_entry, trim_cache, write_entry
from gpuval.base.errors import InputError
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.module import Module, encode_string
from gpuval.spirv.ir.source_text import embed_sources, encode_file_name
from gpuval.spirv.tools.joining import FILE_LABEL, SourceFile
from gpuval.spirv.tools.old_glsl import OWN_PREFIX
from gpuval.spirv.tools.programs import DEFAULT_ENV, complaint, find_tool, glslc_target, run_tool

_BATCH = 100


class GlslSource(Struct, frozen=True):
    """A shader for glslc to compile: its text, stage and target environment."""

    text: str  # bytes that are not UTF-8 stand in it as surrogates
    stage: str  # "comp", "frag", "vert"
    env: str = DEFAULT_ENV
    folder: Path | None = None  # where #include looks first
    flags: tuple[str, ...] = ()
    files: tuple[SourceFile, ...] = ()  # from which the text was joined, if it was; it then includes no more

    @property
    def cacheable(self) -> bool:
        return bool(self.files) or "include" not in self.text

    @property
    def key(self) -> str:
        compiler = os.stat(find_tool("glslc"))
        identity = f"{compiler.st_size} {compiler.st_mtime_ns} {self.env} {self.stage} {self.flags} {self.text}"
        return f"{hashlib.sha256(identity.encode(errors='surrogateescape')).hexdigest()[:32]}.{self.stage}"


def build(source: GlslSource, name: str, first_line: int = 1) -> bytes:
    """Compile a source, with line information that places its text at `first_line` of the file `name`."""
    module, key = read_module(compiled(source, name, first_line), name), source.key
    if source.files:
        _restore_users_text(module, source, Path(name).name)
    files = {i.id: i for i in module.sources if i.opcode == Op.String and i.string(0) == key}
    for file in files.values():
        file.args = encode_file_name(Path(name).name)
    for line in module.instructions() if first_line > 1 else ():
        if line.opcode == Op.Line and line.args[0] in files:
            line.args[1] = min(line.args[1] + first_line - 1, 0xFFFF_FFFF)
    return write_module(module)


def _restore_users_text(module: Module, source: GlslSource, name: str) -> None:
    """Put the user's own files in place of the joined text, and give old built-in variables their names back."""
    files = {
        f"{FILE_LABEL}{index}": (file.name if index else name, file.text.encode(errors="surrogateescape"))
        for index, file in enumerate(source.files)
    }
    embed_sources(module, files | {source.key: files[f"{FILE_LABEL}0"]})
    for inst in module.names:
        if inst.opcode == Op.Name and inst.string(1).startswith(OWN_PREFIX):
            inst.args[1:] = encode_string(inst.string(1).removeprefix(OWN_PREFIX))


def _name_users_files(error: str, source: GlslSource) -> str:
    """Return an error in a joined text with the user's names for its files and variables."""

    def name_place(place: re.Match[str]) -> str:
        return f"{source.files[int(place[1])].name}:" if int(place[1]) else "line "

    return re.sub(rf"^{FILE_LABEL}(\d+):", name_place, error).replace(OWN_PREFIX, "") if source.files else error


def compiled(source: GlslSource, name: str, first_line: int = 1) -> bytes:
    """Compile a source to bytes that depend on its text alone. `name` and `first_line` only place an error."""
    if (binary := _cached(source)) is not None:
        return binary
    built, error = _compile([source])
    if source not in built:
        error = re.sub(rf"{source.key}:(\d+)", lambda at: f"line {int(at[1]) + first_line - 1}", error)
        error = _name_users_files(error, source)
        raise InputError(f"{name}: {error.replace(f'{source.key}: ', '')}")
    return built[source]


def prebuild(sources: Iterable[GlslSource]) -> None:
    """Fill the cache. What does not compile is left for `build` to report."""
    wanted = [source for source in dict.fromkeys(sources) if source.cacheable and _cached(source) is None]
    for kind in {(source.env, source.flags) for source in wanted}:
        alike = [source for source in wanted if (source.env, source.flags) == kind]
        for start in range(0, len(alike), _BATCH):
            _compile(alike[start : start + _BATCH])


def _cached(source: GlslSource) -> bytes | None:
    """Return the module that the cache holds for a source, or None if it has none that is whole."""
    with suppress(OSError):  # from looking at the compiler; running it will say what is wrong
        if binary := read_entry(cache_dir() / "glsl" / source.key):
            return bytes(binary)
    return None


def _compile(sources: list[GlslSource]) -> tuple[dict[GlslSource, bytes], str]:
    """Compile sources that share their flags in one call. Return the modules that built, and the first error."""
    first = sources[0]
    includes = ["-I", str(first.folder.absolute())] if first.folder and not first.cacheable else []
    try:
        with TemporaryDirectory(prefix="gpuval-") as scratch:
            for source in sources:
                Path(scratch, source.key).write_bytes(source.text.encode(errors="surrogateescape"))
            flags = ["-c", "-g", *glslc_target(first.env), *includes, *first.flags]
            done = run_tool("glslc", *flags, *(source.key for source in sources), cwd=scratch)
            outputs = {source: Path(scratch, f"{source.key}.spv") for source in sources}
            built = {source: path.read_bytes() for source, path in outputs.items() if path.exists()}
    except (OSError, InputError) as error:
        return {}, f"cannot run glslc: {error}"
    # For HLSL that lacks its entry point, glslc only warns, and makes an empty one.
    if b"Entry point not found" in done.stderr:
        return {}, "it has no such entry point; name one with --entry"
    for source, binary in built.items():
        if source.cacheable:
            write_entry(cache_dir() / "glsl" / source.key, binary)
    if any(source.cacheable for source in built):
        trim_cache(cache_dir() / "glsl")
    return built, complaint(done)
