"""Loads a shader and its rewrite from their files."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.harness.resources.pins import Pins
from gpuval.loaders.stale_builds import find_stale_build
from gpuval.loaders.trees import ORIGINAL_SIDE, REWRITE_SIDE, TreePair
from gpuval.pairs.modules import ModulePair, paired, rewritten
from gpuval.pairs.remap.fitting import NO_HOST_CHANGES, HostChanges
from gpuval.pool.settings import Settings
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.opengl import is_for_opengl
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.languages import SOURCE_SUFFIXES
from gpuval.spirv.tools.options import OPENGL, BuildOptions
from gpuval.spirv.tools.sources import Input, load_shader


def binary_from(source: Path | bytes, build: BuildOptions) -> bytes:
    """Return SPIR-V as it is, or build it from a file."""
    return source if isinstance(source, bytes) else load_shader(source, build)


def load_pair(
    name: str,
    shader: Path | bytes,
    rewrite: Path | bytes | None,
    passes: Sequence[str],
    build: BuildOptions,
    called: tuple[str, str],
    whole_trees: bool = False,
    host: HostChanges = NO_HOST_CHANGES,
) -> ModulePair:
    """Load a shader, and either load its rewrite or make one with the passes.

    `called` names the two files in messages. An included file that went into both builds, though the two trees may not
    agree on it, gets a note. With `whole_trees` it is a doubt, since the user asked for all changes to be compared.
    """
    trees = TreePair.of(shader, rewrite) if isinstance(shader, Path) and isinstance(rewrite, Path) else None
    original = binary_from(shader, trees.build_for(ORIGINAL_SIDE, build) if trees else build)
    if not rewrite:
        return rewritten(name, original, passes, build.waived, host)
    original_name, _ = called
    rewrite_is_source = isinstance(rewrite, Path) and rewrite.suffix.lower() in SOURCE_SUFFIXES
    given = b""
    if rewrite_is_source and is_for_opengl(Context(read_module(original, original_name))):
        as_opengl = dataclasses.replace(build, env=OPENGL)
        try:
            given = binary_from(rewrite, trees.build_for(REWRITE_SIDE, as_opengl) if trees else as_opengl)
            build = as_opengl
        except InputError:
            if host.remap is None:  # with a mapping, it may be a port to Vulkan
                raise
    given = given or binary_from(rewrite, trees.build_for(REWRITE_SIDE, build) if trees else build)
    modules = paired(name, original, given, called, build.waived, host)
    uncompared = list(trees.describe_uncompared_includes(original, given, build)) if trees and rewrite_is_source else []
    if whole_trees:
        return replace(modules, doubts=(*modules.doubts, *(Doubt(DoubtKind.UNREACHED, text) for text in uncompared)))
    return replace(modules, notes=(*modules.notes, *uncompared))


def load_bare_shader(source: Input, rewrite: Path | None, passes: Sequence[str], settings: Settings) -> ModulePair:
    """Load a shader that has no case, with the run's entry point, ranges and tolerances."""
    build = settings.build.under(source.build)
    called = str(source.path), str(rewrite)
    modules = load_pair(
        source.name, source.path, rewrite, passes, build, called, source.from_folder, HostChanges(settings.remap)
    )
    if build.entry:
        # In a folder, a shader that lacks the run's entry point is checked at its own.
        modules = _choose_entry(modules, build.entry, optional=source.from_folder and not source.build.entry)
    if source.from_folder:
        modules = replace(modules, doubts=(*modules.doubts, *_find_stale_builds(source.path, rewrite, build)))
    if not (settings.ranges or settings.tolerances):
        return modules
    from gpuval.loaders.case_binding import with_shared_settings

    return with_shared_settings(modules, settings)


def _choose_entry(modules: ModulePair, name: str, optional: bool) -> ModulePair:
    from gpuval.harness.job_builder import runnable_entries  # a check that is only repeated starts sooner without

    ctx, pins = Context(read_module(modules.original)), Pins(entry=name)
    if optional and all(entry.name != name for entry in runnable_entries(ctx)):
        return modules
    runnable_entries(ctx, pins)  # this raises an error if the module has no such entry point
    return replace(modules, pins=pins)


def _find_stale_builds(original: Path, rewrite: Path | None, build: BuildOptions) -> Iterator[Doubt]:
    trees = TreePair.of(original, rewrite or original)
    for side, path in ((ORIGINAL_SIDE, original), (REWRITE_SIDE, rewrite)):
        if path and (doubt := find_stale_build(path, trees.build_for(side, build).includes)):
            yield doubt
