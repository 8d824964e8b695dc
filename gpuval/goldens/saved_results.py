"""Writes and finds the results that `compare --save` keeps, to be compared on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from gpuval.base.errors import InputError
from gpuval.goldens import store
from gpuval.goldens.recording import Recording, digest_of
from gpuval.results.failures import Failed
from gpuval.results.result import Result
from gpuval.results.run_record import DeviceDetails, RunRecord
from gpuval.spirv.tools.sources import Input

SAVED = "gpuval-result.json"


def make_saved_name(source: Input) -> str:
    """Return the name by which a shader's saved results are matched. It is valid UTF-8, whatever the file's name."""
    return os.fsencode(source.name).decode(errors="backslashreplace")


def save_results(folder: Path, recording: Recording, runs: Sequence[RunRecord]) -> list[Path]:
    """Save each device's record in a folder of its own, so that the saves of several machines can be copied into one.

    `runs` has the record of the run for each of the recording's devices. Return the files that were written.
    """
    stem = re.sub(r"[^\w.-]+", "_", recording.name, flags=re.ASCII)[-60:].lstrip(".")
    written = []
    with store.locked(folder):
        for record, run in zip(recording.records, runs, strict=True):
            unique = digest_of(recording.name.encode(), repr(record.made_on).encode())
            own = structs.replace(recording, records=(record,), run=run)
            manifest = folder / f"{stem}-{unique}" / SAVED
            store.save(folder, manifest, own)
            written += store.list_files(manifest)
    return written


def find_saved(inputs: Sequence[str]) -> tuple[dict[str, list[Path]], list[Result]]:
    """Return the manifests under these folders by shader, and an error for each unreadable one. No values are read."""
    manifests, problems = defaultdict(list), []
    paths = (path for folder in filter(os.path.isdir, inputs) for path in sorted(Path(folder).rglob(SAVED)))
    # A folder given twice must not vote twice.
    for path in {os.path.realpath(path): path for path in paths}.values():
        try:
            manifests[store.read_summary(path).name].append(path)
        except InputError as error:
            problems.append(Failed.of(error).result(str(path), ""))
    return manifests, problems


def list_saved_devices(manifests: Iterable[Path]) -> Iterator[DeviceDetails]:
    """Yield the devices that these results were made on. Version 1 of the format does not tell."""
    for path in manifests:
        with suppress(InputError):
            if run := store.read_summary(path).run:
                yield from run.devices


def load_saved(name: str, manifests: Sequence[Path]) -> tuple[list[Recording], list[Result]]:
    """Return the saved results that open, and an error for each that does not."""
    recordings, problems = [], []
    for path in manifests:
        try:
            recordings.append(store.load(path))
        except InputError as error:
            problems.append(Failed.of(error).result(name, ""))
    return recordings, problems
