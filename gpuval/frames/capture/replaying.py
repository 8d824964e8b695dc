"""Finds RenderDoc on this machine, and runs the exporter in it."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path

import msgspec
from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.base.processes.programs import run_program
from gpuval.base.processes.time_limits import OutOfTimeError
from gpuval.frames.capture.export import MakingDevice
from gpuval.runtime.devices import Device

BY_HAND = "`gpuval import --script` prints a script to run in RenderDoc on the device that made it"
_START_SECONDS = 120
_KEPT_OUTPUT_BYTES = 1 << 20
# Without this, qrenderdoc waits for the answer to a dialog on its first run.
_WINDOW_SETTINGS = '{"rdocConfigData": 1, "Analytics_TotalOptOut": true, "CheckUpdate_AllowChecks": false}'

Progress = Callable[[int, int], None]  # takes the steps that are done, and their total


class _Status(Struct):
    """A line that the exporter writes as it goes."""

    done: int = 0
    total: int = 0
    made_on: MakingDevice | None = None
    is_finished: bool = False
    does_not_replay: bool = False
    error: str = ""


def read_script() -> str:
    return (files(__package__) / "exporter.py").read_text(encoding="utf-8")


def find_renderdocs(named: str | None) -> Iterator[str]:
    """Yield each program that can run the exporter: a Python that has RenderDoc's module, or qrenderdoc."""
    if named:
        program = shutil.which(os.path.join(named, "qrenderdoc") if os.path.isdir(named) else named)
        if not (program and (_is_window(program) or _has_module(program))):
            raise InputError(f"--renderdoc {named}: it is neither qrenderdoc nor a Python with the renderdoc module")
        yield os.path.abspath(program)
        return
    pythons = filter(None, (sys.executable, shutil.which("python3"), shutil.which("python3", path=os.defpath)))
    yield from filter(_has_module, dict.fromkeys(map(os.path.abspath, pythons)))
    if window := shutil.which("qrenderdoc"):
        yield os.path.abspath(window)


def _is_window(program: str) -> bool:
    return "renderdoc" in os.path.basename(program).lower()


def _has_module(python: str) -> bool:
    try:
        probe = [python, "-c", "from renderdoc import OpenCaptureFile; print('found')"]
        with tempfile.TemporaryDirectory() as empty:  # Python looks for modules in its working folder too
            return run_program(probe, seconds=_START_SECONDS, folder=empty).stdout.strip().endswith(b"found")
    except (OSError, OutOfTimeError):
        return False


def identify(capture: Path, named: str | None, scratch: Path) -> tuple[str, MakingDevice]:
    """Return the first RenderDoc that can read a capture, and the device that made the capture."""
    errors = []
    for program in find_renderdocs(named):
        try:
            statuses = _run_exporter(program, capture, scratch, {"GPUVAL_IDENTIFY": "1"})
            return program, next(status.made_on for status in statuses if status.made_on)
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[-1]
    advice = (
        "install it, or name its qrenderdoc with --renderdoc. On another machine, run `gpuval import --script`'s script"
    )
    raise InputError(f"{capture}: only RenderDoc can read a capture, and none was found; {advice}")


def export_capture(program: str, capture: Path, device: Device, scratch: Path, progress: Progress) -> Path:
    """Replay a capture on a device, and return the path of its export."""
    export = scratch / "export.zip"
    variables = {"GPUVAL_EXPORT": str(export), "GPUVAL_GPU": device.model}
    variables |= {"VK_DRIVER_FILES": device.route.icd, "VK_ICD_FILENAMES": device.route.icd}
    _run_exporter(program, capture, scratch, variables, progress)
    return export


def _run_exporter(
    program: str, capture: Path, scratch: Path, variables: dict[str, str], progress: Progress = lambda done, total: None
) -> list[_Status]:
    script, status_path = scratch / "export.py", scratch / "status"
    script.write_text(read_script(), encoding="utf-8")
    status_path.write_bytes(b"")
    environment = {name: value for name, value in os.environ.items() if name not in ("GPUVAL_IDENTIFY", "GPUVAL_GPU")}
    environment |= variables | {"GPUVAL_CAPTURE": os.path.abspath(capture), "GPUVAL_STATUS": str(status_path)}
    environment["RENDERDOC_TEMP"] = str(scratch)  # for its log
    command = [program, str(script)]
    if _is_window(program):
        command.insert(1, "--python")
        environment |= _prepare_window(scratch)
    statuses: list[_Status] = []
    deadline = time.monotonic() + _START_SECONDS
    with status_path.open("rb") as lines:

        def follow() -> None:
            while (line := lines.readline()).endswith(b"\n"):
                statuses.append(status := msgspec.json.decode(line, type=_Status))
                if status.total:
                    progress(status.done, status.total)
            if not statuses and time.monotonic() > deadline:
                raise InputError(f"{program}: it did not start the exporter; it may be waiting in a dialog")
            lines.seek(-len(line), os.SEEK_CUR)  # the rest of that line is yet to be written

        try:
            done = run_program(
                command, folder=scratch, environment=environment, kept_bytes=_KEPT_OUTPUT_BYTES, watch=follow
            )
        except OSError as error:
            raise InputError(f"{program}: cannot run it: {error.strerror}") from None
    if statuses and statuses[-1].error:
        advice = f"; {BY_HAND}" if any(status.does_not_replay for status in statuses) else ""
        raise InputError(f"{capture}: {statuses[-1].error.rstrip('. ')}{advice}")
    if not (statuses and (statuses[-1].is_finished or statuses[-1].made_on)):
        end = (
            f"was killed by signal {-done.returncode}"
            if done.returncode < 0
            else f"ended with status {done.returncode}"
        )
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if statuses and statuses[-1].total:
            end += f" at step {statuses[-1].done + 1:,} of {statuses[-1].total:,}"
        raise InputError(f"{capture}: RenderDoc ({program}) {end}{last_words and ': '}{last_words}")
    return statuses


def _prepare_window(scratch: Path) -> dict[str, str]:
    """Return the environment in which qrenderdoc asks nothing, and leaves the user's own settings alone."""
    (scratch / "qrenderdoc").mkdir(exist_ok=True)
    (scratch / "qrenderdoc" / "UI.config").write_text(_WINDOW_SETTINGS)
    return {"XDG_DATA_HOME": str(scratch)} | ({} if os.environ.get("DISPLAY") else {"QT_QPA_PLATFORM": "offscreen"})
