"""From shader files to a ModulePair."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuval.devices.settings import Settings
from gpuval.harness.job_builder import runnable_entries
from gpuval.harness.resources.pins import Pins
from gpuval.loaders.stale_builds import stale_build
from gpuval.loaders.trees import TreePair
from gpuval.pairs.modules import ModulePair, paired, rewritten
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.opengl import is_for_opengl
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.languages import SOURCE_SUFFIXES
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
    whole_trees: bool = False,
) -> ModulePair:
    """`called` names the two files in messages. With `whole_trees`, an include that is not compared is a doubt."""
    trees = TreePair.of(shader, rewrite) if isinstance(shader, Path) and isinstance(rewrite, Path) else None
    original = binary_from(shader, trees.build_for(0, build) if trees else build)
    if not rewrite:
        return rewritten(name, original, passes, build.waived)
    is_source = isinstance(rewrite, Path) and rewrite.suffix.lower() in SOURCE_SUFFIXES
    if is_source and is_for_opengl(Context(read_module(original, called[0]))):
        build = dataclasses.replace(build, env=OPENGL)
    given = binary_from(rewrite, trees.build_for(1, build) if trees else build)
    modules = paired(name, original, given, called, build.waived)
    uncompared = list(trees.uncompared_includes(original, given, build)) if trees and is_source else []
    if whole_trees:
        return replace(modules, doubts=(*modules.doubts, *(Doubt(DoubtKind.UNREACHED, text) for text in uncompared)))
    return replace(modules, notes=(*modules.notes, *uncompared))


def load_bare_shader(source: Input, rewrite: Path | None, passes: Sequence[str], settings: Settings) -> ModulePair:
    build = settings.build.under(source.build)
    called = str(source.path), str(rewrite)
    modules = load_pair(source.name, source.path, rewrite, passes, build, called, source.from_folder)
    if build.entry:
        ctx, pins = Context(read_module(modules.original)), Pins(entry=build.entry)
        # In a folder, a shader that lacks the run's entry point is checked at its own.
        lenient = source.from_folder and not source.build.entry
        if not lenient or any(entry.name == build.entry for entry in runnable_entries(ctx)):
            runnable_entries(ctx, pins)
            modules = replace(modules, pins=pins)
    if source.from_folder:
        trees = TreePair.of(source.path, rewrite or source.path)
        files = enumerate(filter(None, (source.path, rewrite)))
        stale = (stale_build(path, trees.build_for(side, build).includes) for side, path in files)
        modules = replace(modules, doubts=(*modules.doubts, *filter(None, stale)))
    if not (settings.ranges or settings.tolerances):
        return modules
    from gpuval.loaders.case_binding import with_shared_settings

    return with_shared_settings(modules, settings, tell_unused=not source.from_folder)
