"""Makes a frame of a capture, or of the export that a user made of one."""

import tempfile
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.base.files import read_head
from gpuval.frames.capture.devices import choose_device, describe_device, describe_maker, infer_replayer, is_maker
from gpuval.frames.capture.export import Export
from gpuval.frames.capture.replaying import Progress, export_capture, identify
from gpuval.frames.capture.steps import convert_step
from gpuval.frames.format import FRAME_VERSION, Manifest, StoredStep
from gpuval.frames.writing import FrameWriter, writing_frame
from gpuval.runtime.devices import Device, find_local_devices, select_devices

_CAPTURE_MAGIC, _ZIP_MAGIC = b"RDOC", b"PK\x03\x04"

# Takes the name of a stage of the work, and gives the context in which its progress is shown.
ShowProgress = Callable[[str], AbstractContextManager[Progress]]


def _show_nothing(stage: str) -> AbstractContextManager[Progress]:
    return nullcontext(lambda done, total: None)


def is_export(path: Path) -> bool:
    return read_head(path, len(_ZIP_MAGIC)) == _ZIP_MAGIC


def import_frame(
    source: Path,
    folder: Path,
    device: str | None = None,
    renderdoc: str | None = None,
    show: ShowProgress = _show_nothing,
) -> Manifest:
    """Write the frame of a capture or an export. `device` is a pattern of `-d`, and `renderdoc` names a program."""
    _require_importable(source)
    with writing_frame(folder) as writer:
        if is_export(source):
            return _convert(source, writer, None, show)
        with tempfile.TemporaryDirectory(prefix="gpuval-import-") as scratch:
            program, maker = identify(source, renderdoc, Path(scratch))
            replayer = _select_device(device) if device else choose_device(find_local_devices(), maker)
            with show("replaying") as progress:
                export = export_capture(program, source, replayer, Path(scratch), progress)
            return _convert(export, writer, replayer, show)


def _require_importable(source: Path) -> None:
    try:
        if source.exists() and not source.is_file():
            raise InputError(f"{source}: not a regular file")
        source.open("rb").close()
    except OSError as error:
        raise InputError(f"{source}: cannot read: {error.strerror}") from None
    if read_head(source, len(_CAPTURE_MAGIC)) != _CAPTURE_MAGIC and not is_export(source):
        raise InputError(f"{source}: neither a RenderDoc capture, nor an export that gpuval's script made of one")


def _select_device(pattern: str) -> Device:
    devices = select_devices([pattern])
    if len(devices) > 1:
        raise InputError(f"-d {pattern} matches {len(devices)} devices, and a capture is replayed on one")
    if devices[0].remote or devices[0].route.as_phone:
        advice = "for a phone, run the script of `gpuval import --script` in RenderDoc's window"
        raise InputError(f"-d {pattern}: gpuval replays a capture only on this machine's own drivers; {advice}")
    return devices[0]


def _convert(path: Path, writer: FrameWriter, replayer: Device | None, show: ShowProgress) -> Manifest:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"{path}: not a whole export of gpuval's script: {error}") from None
    with archive, show("importing") as progress:
        export = Export(archive, path)
        header = export.header
        steps: list[StoredStep] = []
        if not (events := sorted(set(header.events))):
            raise InputError(f"{header.capture}: the capture has no draw and no dispatch")
        for event in events:
            progress(len(steps), len(events))
            steps.append(_store_step(export, event, writer))
    manifest = Manifest(
        version=FRAME_VERSION,
        capture=header.capture,
        renderdoc=header.renderdoc,
        device=describe_device(replayer) if replayer else infer_replayer(header),
        made_on=None if replayer and is_maker(replayer, header.made_on) else describe_maker(header.made_on),
        steps=tuple(steps),
        blobs=writer.blobs.index,
    )
    writer.finish(manifest)
    return manifest


def _store_step(export: Export, event: int, writer: FrameWriter) -> StoredStep:
    exported = export.read_step(event)
    step = convert_step(export, exported)
    for name, binary in step.modules.items():
        writer.add_shader(name, binary)
    data = writer.add_data(step.data) if step.data else None
    return StoredStep(event, step.call, exported.markers, tuple(step.modules), step.missing, data)
