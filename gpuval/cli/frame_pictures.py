"""Reads from a frame's folder the pictures that the page needs and that no device made."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.engine.step_views import view_finished, view_step
from gpuval.frames.reading import open_frame
from gpuval.results.result import Result
from gpuval.results.step_views import FinishedFrame, StepView


def with_captured_views(results: Sequence[Result], folders: Mapping[str, Path]) -> list[Result]:
    """Give each step that has no views those of the capture alone. `folders` has each frame by its name."""

    @cache
    def view_captured(name: str, event: int) -> tuple[StepView, ...]:
        with suppress(GpuvalError):  # the step's own result tells of a damaged frame
            frame = open_frame(folders[name])
            if (step := frame.steps.get(event)) and not step.missing:
                return view_step(frame.read_step(step))
        return ()

    return [
        replace(each, views=view_captured(each.step.frame, each.step.event))
        if each.step and each.views is None and each.step.frame in folders
        else each
        for each in results
    ]


def find_finished(folder: Path) -> FinishedFrame | None:
    """Return the picture that a frame's last draw left, or None if no draw with a colour target was carried."""
    with suppress(GpuvalError):
        frame = open_frame(folder)
        for step in reversed(frame.manifest.steps):
            is_draw = any(shader.endswith(".vert.spv") for shader in step.shaders)
            if is_draw and not step.missing and (finished := view_finished(frame.read_step(step), step.event)):
                return finished
    return None
