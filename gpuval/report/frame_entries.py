"""Turns frames and their steps into the data that the page's script draws."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from gpuval.report.blobs import Blobs
from gpuval.report.describe import step_facts
from gpuval.report.steps import kind_of, name_shaders
from gpuval.report.text import printable
from gpuval.results.result import Result
from gpuval.results.step_views import FinishedFrame, StepView

STEP_DETAIL_BYTES = 3 << 20  # in one page, for the exact pictures and the bundles of all wrong steps


def pack_frames(frames: Mapping[str, FinishedFrame], blobs: Blobs) -> list[dict[str, Any]]:
    return [
        {"name": printable(name), "event": frame.event, "size": frame.size, "image": blobs.add(frame.image)}
        for name, frame in frames.items()
    ]


def pack_step(result: Result, blobs: Blobs) -> dict[str, Any] | None:
    """Return where a result's step is in its frame, and its views. Return None if it is about no step."""
    if not (step := result.step):
        return None
    return {
        "frame": printable(step.frame),
        "event": step.event,
        "call": printable(step.call),
        "markers": printable(" > ".join(step.markers)),
        "shaders": printable(name_shaders(step)),
        "capturedOn": printable(step.captured_on),
        "facts": [(label, printable(text)) for label, text in step_facts(step) if text],
        "views": [] if blobs.full else [_pack_view(view, blobs) for view in result.views or ()],
    }


def _pack_view(view: StepView, blobs: Blobs) -> dict[str, Any]:
    fields = asdict(replace(view, name=printable(view.name), drawn_on=printable(view.drawn_on)))
    images = {name: blobs.add(value) for name, value in fields.items() if value and isinstance(value, bytes)}
    return {name: value for name, value in fields.items() if not isinstance(value, bytes)} | {"images": images}


def put_first_of_each_kind_first(results: Sequence[Result]) -> list[int]:
    """Return the places of the results in the order in which they get the page's room. A step that repeats waits."""
    seen, first, later = set[Hashable](), list[int](), list[int]()
    for place, result in enumerate(results):
        kind = kind_of(result) if result.step else place
        (later if kind in seen else first).append(place)
        seen.add(kind)
    return first + later
