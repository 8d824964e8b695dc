"""From shader files to a ModulePair."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuval.base.files import read_head
from gpuval.checking.modules import ModulePair, paired, rewritten
from gpuval.checking.settings import Settings
from gpuval.harness.job_builder import runnable_entries
from gpuval.harness.resources.pins import Pins
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.opengl import is_for_opengl
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module
from gpuval.spirv.ir.source_text import embedded_sources
from gpuval.spirv.tools.languages import SOURCE_SUFFIXES, text_of
from gpuval.spirv.tools.options import OPENGL, BuildOptions
from gpuval.spirv.tools.sources import Input, load_shader


def binary_from(source: Path | bytes, build: BuildOptions) -> bytes:
    return source if isinstance(source, bytes) else load_shader(source, build)


def load_pair(
    name: str,
    shader: Path | bytes,
    rewrite: Path | bytes | None,
    passes: Sequence[str],
    build: BuildOptions,
    called: tuple[str, str],
) -> ModulePair:
    """`called` names the two files in messages."""
    original = binary_from(shader, build)
    if not rewrite:
        return rewritten(name, original, passes, build.waived)
    is_source = isinstance(rewrite, Path) and rewrite.suffix.lower() in SOURCE_SUFFIXES
    if is_source and is_for_opengl(Context(read_module(original, called[0]))):
        build = replace(build, env=OPENGL)
    return paired(name, original, binary_from(rewrite, build), called, build.waived)


def load_bare_shader(source: Input, rewrite: Path | None, passes: Sequence[str], settings: Settings) -> ModulePair:
    build = settings.build.under(source.build)
    modules = load_pair(source.name, source.path, rewrite, passes, build, (str(source.path), str(rewrite)))
    if build.entry:
        ctx, pins = Context(read_module(modules.original)), Pins(entry=build.entry)
        # In a folder, a shader that lacks the run's entry point is checked at its own.
        lenient = source.from_folder and not source.build.entry
        if not lenient or any(entry.name == build.entry for entry in runnable_entries(ctx)):
            runnable_entries(ctx, pins)
            modules = replace(modules, pins=pins)
    builds = filter(None, (source.path, rewrite) if source.from_folder else ())
    modules = replace(modules, doubts=(*modules.doubts, *filter(None, map(_stale_build, builds))))
    if not (settings.ranges or settings.tolerances):
        return modules
    from gpuval.checking.loaders.case_binding import with_shared_settings

    return with_shared_settings(modules, settings, tell_unused=not source.from_folder)


def _stale_build(path: Path) -> Doubt | None:
    """A build is checked in place of the source beside it, so it had better be of that source."""
    source = path.with_suffix("")
    if path.suffix.lower() != ".spv" or source.suffix.lower() not in SOURCE_SUFFIXES or not os.path.isfile(source):
        return None
    embedded = [text_of(each).strip() for each in embedded_sources(read_module(load_shader(path), str(path)))]
    # Some compilers embed what the preprocessor made.
    if (
        not embedded
        or embedded[0].startswith("#line")
        or text_of(read_head(source, MAX_MODULE_BYTES)).strip() in embedded
    ):
        return None
    return Doubt(DoubtKind.UNREACHED, f"{path.name} was built from other text than {source} now has; build it again")
