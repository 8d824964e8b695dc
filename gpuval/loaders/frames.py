"""Finds the inputs that a frame gives, and loads their modules.

A frame gives an input for each of its steps, such as `frame@57`, and one for each of its shaders, such as
`frame@3fa2c1d09b7e.frag`. A step has the inputs that were captured. A shader gets generated ones, which
start from those of its steps.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.frame_step import FrameStep
from gpuval.frames.format import StoredStep
from gpuval.frames.names import SHADERS
from gpuval.frames.reading import StoredFrame, open_frame
from gpuval.loaders.file_kinds import FileKind
from gpuval.loaders.shaders import load_pair
from gpuval.pairs.modules import ModulePair, rewritten
from gpuval.pairs.remap.fitting import HostChanges
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.sources import VARIANT_MARK, Input
from gpuval.spirv.tools.validation import HARMLESS_RULES

_MODULE_SUFFIX = ".spv"
_LAST_EVENT = 1 << 32
_KEPT_PAIRS = 256  # a shader serves many steps, and `cure` tries each with some twenty passes


def parse_steps(text: str) -> list[range]:
    """Return the events that `--steps` picks, from text such as "12,40-90,200-"."""
    picked = []
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{0,10})(-?)([0-9]{0,10})", part.strip())
        first, dash, last = match.groups() if match else ("", "", "")
        events = range(int(first or 0), int((last or _LAST_EVENT) if dash else first or 0) + 1)
        if not (events and (first or last) and (dash or not last)):
            raise InputError(f"--steps takes event IDs and ranges of them, as in 12,40-90,200-, not {text!r}")
        picked.append(events)
    return picked


def list_inputs(
    folder: Path, name: str, kinds: Collection[FileKind], events: Sequence[range] = (), from_folder: bool = False
) -> Iterator[Input]:
    """Yield the inputs of these kinds that a frame gives. With `events`, only those steps count, and their shaders."""
    frame, name = open_frame(folder), name.rstrip("/")
    steps = [step for step in frame.steps.values() if not events or any(step.event in each for each in events)]
    if not frame.steps:
        raise InputError(f"{folder}: the frame has no draw and no dispatch")
    if not (steps or from_folder):
        raise InputError(f"{folder}: --steps picks none of its events, from {min(frame.steps)} to {max(frame.steps)}")
    if FileKind.FRAME_STEP in kinds:
        for step in steps:
            label, about = str(step.event), _describe_step(frame, name, step)
            yield Input(folder, f"{name}{VARIANT_MARK}{label}", from_folder, label, step=about)
    if FileKind.FRAME_SHADER in kinds:
        for shader in dict.fromkeys(shader for step in steps for shader in step.shaders):
            label = shader.removesuffix(_MODULE_SUFFIX)
            yield Input(folder, f"{name}{VARIANT_MARK}{label}", from_folder, label)


def _describe_step(frame: StoredFrame, name: str, step: StoredStep) -> FrameStep:
    return FrameStep(
        frame=name,
        event=step.event,
        index=bisect_left(frame.manifest.steps, step.event, key=lambda each: each.event),
        call=step.call,
        markers=step.markers,
        shaders=step.shaders,
        captured_on=frame.manifest.device.name,
    )


def load_frame_shader(source: Input, rewrites: Path | None, passes: Sequence[str], settings: Settings) -> ModulePair:
    """Load an input that is one shader of a frame, with its seeds and with the run's ranges and tolerances."""
    from gpuval.loaders.frame_seeds import read_seeds  # a frame's steps do without

    frame = open_frame(source.path)
    if not source.label:  # the search could not list the frame's inputs; this raises the error again
        list(list_inputs(source.path, source.name, ()))
    shader = source.label + _MODULE_SUFFIX
    modules = replace(load_modules(frame, shader, rewrites, passes, settings), name=source.name)
    if settings.ranges or settings.tolerances:
        from gpuval.loaders.case_binding import with_shared_settings

        modules = with_shared_settings(modules, settings)
    return replace(modules, seeds=read_seeds(frame, shader))


def find_module_file(source: Input) -> Path:
    """Return the file of an input that is one shader of a frame."""
    return source.path / SHADERS / (source.label + _MODULE_SUFFIX)


def find_rewrites(frame: StoredFrame, rewrites: Path) -> dict[str, Path]:
    """Return the rewrite that `diff` was given for each module. `rewrites` is one file, or a folder of them.

    A file belongs to the module whose hash and stage its name starts with, so it may be a source too.
    """
    try:
        files = sorted(rewrites.iterdir()) if os.path.isdir(rewrites) else [rewrites]
    except OSError as error:
        raise InputError(f"{rewrites}: cannot read: {error.strerror}") from None
    found: dict[str, Path] = {}
    for file in files:
        shader = ".".join(file.name.lower().split(".")[:2]) + _MODULE_SUFFIX
        if shader in found:
            raise InputError(f"{found[shader]} and {file} are both rewrites of {shader}; keep one")
        if shader in frame.shaders:
            found[shader] = file
    if not found:
        example = next(iter(frame.shaders), "its module")
        raise InputError(f"{rewrites}: name each rewrite as its original in {frame.folder / SHADERS}, like {example}")
    return found


def load_modules(
    frame: StoredFrame, shader: str, rewrites: Path | None, passes: Sequence[str], settings: Settings
) -> ModulePair:
    """Return a module of a frame with its rewrite: the one that `diff` was given, or else what the passes make."""
    binary, path = frame.read_shader(shader), str(frame.folder / SHADERS / shader)
    rewrite = find_rewrites(frame, rewrites).get(shader) if rewrites else None
    build = settings.build.under(BuildOptions(waived=HARMLESS_RULES))
    if rewrite:
        called, host = (path, str(rewrite)), HostChanges(settings.remap)
        return load_pair(shader, binary, rewrite, (), build, called, host=host)
    modules = _rewrite_once(path, binary, () if rewrites else tuple(passes), tuple(build.waived))
    return replace(modules, name=shader, notes=modules.notes if modules.changed else ())


_rewrite_once = lru_cache(maxsize=_KEPT_PAIRS)(rewritten)
