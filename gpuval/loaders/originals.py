"""Loads a shader or a case without its rewrite, and hashes its source."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes
from gpuval.cases.case import Case
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.cases.toml import read_case
from gpuval.goldens.recording import digest_of
from gpuval.loaders.case_binding import bind
from gpuval.loaders.file_kinds import is_frame
from gpuval.loaders.shaders import load_bare_shader
from gpuval.pairs.modules import ModulePair
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.sources import Input


@dataclass(frozen=True, eq=False)
class Original:
    """A shader or a case, without the rewrite that the case asks for."""

    modules: ModulePair
    hash: str
    golden: bool | None = None  # as the case says


def case_of(source: Input) -> Case:
    """Read a case's file, and add the build options of its variant."""
    case = read_case(source.path)
    return replace(case, build=source.build.under(case.build))


def load_original(source: Input, settings: Settings, passes: tuple[str, ...] = ()) -> Original:
    """Load a shader or a case. Only the `passes` given here are applied to it."""
    if is_frame(source.path):
        return _load_from_frame(source, settings, passes)
    if source.path.suffix.lower() == ".amber":
        raise InputError(f"{source.path}: an Amber script carries its own expectations; use `gpuval check`")
    if source.path.suffix.lower() != CASE_SUFFIX:
        modules = load_bare_shader(source, None, passes, settings)
        return Original(modules, source_hash(Case(source.path, build=source.build), settings))
    case = case_of(source)
    modules = bind(replace(case, passes=passes, rewrite=None, vertex_rewrite=None), source.name, settings).modules
    return Original(modules, source_hash(case, settings), case.golden)


def _load_from_frame(source: Input, settings: Settings, passes: tuple[str, ...]) -> Original:
    from gpuval.loaders.frames import find_module_file, load_frame_shader  # most runs start sooner without

    if source.step:
        raise InputError(f"{source.name}: a step of a frame, where one of its shaders is wanted")
    modules = load_frame_shader(source, None, passes, settings)
    return Original(modules, source_hash(Case(find_module_file(source)), settings))


def source_hash(case: Case, settings: Settings) -> str:
    """Return a hash that changes when the user edits the shader or its defines.

    It is of the source, since the build changes with the compiler. It ignores line endings, which change with git.
    """
    sources = (read_bytes(each) if isinstance(each, Path) else each or b"" for each in (case.shader, case.vertex))
    texts = [data.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf") for data in sources]
    return digest_of(*texts, *map(os.fsencode, sorted(settings.build.under(case.build).macros)))
