"""Reads all that a shader or a case is to be held to."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes
from gpuval.cases.case import Case
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.cases.toml import read_case
from gpuval.checking.loaders.case_binding import Bound, bind
from gpuval.checking.modules import ModulePair, rewritten
from gpuval.checking.settings import Settings
from gpuval.goldens import store
from gpuval.goldens.hold import Demands, hold
from gpuval.goldens.places import manifest_of
from gpuval.goldens.recording import digest_of
from gpuval.results.result import Result
from gpuval.runner.devices import DevicePool
from gpuval.spirv.tools.sources import Input, load_shader


@dataclass(frozen=True, eq=False)
class Original:
    """A shader or a case, with no pass applied."""

    subject: ModulePair
    hash: str
    golden: bool | None = None  # as the case says


def load_original(source: Input, settings: Settings) -> Original:
    if source.path.suffix.lower() == ".amber":
        raise InputError(f"{source.path}: an Amber script carries its own expectations; use `gpuval check`")
    if source.path.suffix.lower() != CASE_SUFFIX:
        subject = rewritten(source.name, load_shader(source.path, settings.target_env), ())
        return Original(subject, source_hash(Case(source.path)))
    case = read_case(source.path)
    subject = bind(replace(case, passes=(), rewrite=None), source.name, settings.target_env).subject
    return Original(subject, source_hash(case), case.golden)


def source_hash(case: Case) -> str:
    """Of the source, since its build changes with the compiler. Line endings change with the checkout."""
    sources = (read_bytes(each) if isinstance(each, Path) else each or b"" for each in (case.shader, case.vertex))
    return digest_of(*(data.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf") for data in sources))


def prepare_case(source: Input, settings: Settings) -> Callable[[DevicePool], list[Result]]:
    return partial(hold, case_demands(read_case(source.path), source.name, source.path, settings))


def prepare_shader(subject: ModulePair, path: Path, settings: Settings) -> Callable[[DevicePool], list[Result]]:
    return partial(hold, _with_golden(Bound(subject), Case(path), path, settings, required=True))


def case_demands(case: Case, name: str, path: Path | None, settings: Settings) -> Demands:
    """`path` is the file that the golden is named after, if there is one."""
    case = replace(case, passes=settings.passes, rewrite=None) if settings.passes else case
    bound = bind(case, name, settings.target_env)
    if not path or case.golden is False:
        return Demands(bound.subject, bound.expect)
    return _with_golden(bound, case, path, settings, required=bool(case.golden or settings.goldens))


def _with_golden(bound: Bound, case: Case, path: Path, settings: Settings, required: bool) -> Demands:
    manifest = manifest_of(path, settings)
    demands = Demands(bound.subject, bound.expect, manifest=manifest)
    if not os.path.lexists(manifest):
        return replace(demands, problem=f"{manifest}: no such golden; run `gpuval bless`" if required else "")
    try:
        golden = store.load(manifest)
    except InputError as error:
        return replace(demands, problem=str(error))
    if golden.shader == source_hash(case):
        return replace(demands, golden=golden)
    if not golden.samples:
        return replace(demands, problem=f"{manifest}: holds no outputs, and the shader has changed; run `gpuval bless`")
    # What ran of the old source says nothing of the new.
    records = tuple(structs.replace(record, blocks=None) for record in golden.records)
    notes = ("the shader has changed since it was blessed",)
    return replace(demands, golden=structs.replace(golden, records=records), notes=notes)
