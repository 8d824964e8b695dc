"""`gpuval import`"""

import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpuval.base.errors import InputError
from gpuval.frames.capture.importing import import_frame, is_export
from gpuval.frames.capture.replaying import Progress, read_script
from gpuval.frames.format import CapturingDevice, Manifest
from gpuval.report.progress import progress
from gpuval.report.text import pasteable, plural, printable

_MOST_CAUSES = 8


def command(
    capture: Annotated[Path | None, Argument(help="An .rdc file, or what the script exported of one.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FOLDER", help="The frame to write.")] = None,
    device: Annotated[
        str | None, Option("-d", "--device", metavar="DEVICE", help="Replay here, not on the one most like its own.")
    ] = None,
    renderdoc: Annotated[
        str | None,
        Option(
            "--renderdoc", metavar="PROGRAM", envvar="GPUVAL_RENDERDOC", help="qrenderdoc, or a Python with its module."
        ),
    ] = None,
    script: Annotated[bool, Option("--script", help="Print the script that exports inside RenderDoc.")] = False,
) -> None:
    """Make a frame of a RenderDoc capture: each draw and dispatch, with its inputs and outputs."""
    if script:
        if capture or output:
            raise InputError("--script takes no capture and no -o; it prints the script, as in `--script > export.py`")
        sys.stdout.write(read_script())
        return
    if not (capture and output):
        raise InputError("name a capture and a folder for its frame, as in `gpuval import bug.rdc -o frame`")
    if device and is_export(capture):
        raise InputError(f"{capture}: an export has been replayed already, so -d cannot apply")
    manifest = import_frame(capture, output, device, renderdoc, _show_progress)
    for line in _summarise(manifest, output):
        print(printable(line))
    print(f"Next: {pasteable(shlex.join(['gpuval', 'check', str(output), '-p', 'none']))}")


@contextmanager
def _show_progress(stage: str) -> Iterator[Progress]:
    """Show a stage's progress from when its total is known."""
    with ExitStack() as stack:
        advance, shown = None, 0

        def update(done: int, total: int) -> None:
            nonlocal advance, shown
            advance = advance or stack.enter_context(progress(total, stage))
            for _ in range(shown, done):
                advance()
            shown = done

        yield update


def _summarise(manifest: Manifest, folder: Path) -> Iterator[str]:
    shaders = {name for step in manifest.steps for name in step.shaders}
    yield f"{folder}: {plural(len(manifest.steps), 'step')} with {plural(len(shaders), 'shader')}"
    yield f"Its outputs are those of the replay on {_name(manifest.device)}."
    if maker := manifest.made_on:
        if maker.name == manifest.device.name and not manifest.device.driver:
            yield f"The capture was made on that model, with {maker.driver}. The replay's driver is not known."
        else:
            yield f"Warning: the capture was made on {_name(maker)}. A fault of that device is not in this frame."
    causes = Counter(cause for step in manifest.steps for cause in step.missing)
    if incomplete := sum(bool(step.missing) for step in manifest.steps):
        yield f"{plural(incomplete, 'step')} will get no verdict, for what was not carried:"
    for cause, count in causes.most_common(_MOST_CAUSES):
        yield f"  {count:,}: {cause}"
    if len(causes) > _MOST_CAUSES:
        yield f"  and {plural(len(causes) - _MOST_CAUSES, 'other cause')}"


def _name(device: CapturingDevice) -> str:
    return f"{device.name}, with {device.driver}" if device.driver else device.name
