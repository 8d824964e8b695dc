"""The results that `compare --save` keeps, to be compared on another machine."""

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


def saved_name(source: Input) -> str:
    return os.fsencode(source.name).decode(errors="backslashreplace")


def save_results(folder: Path, recording: Recording, runs: Sequence[RunRecord]) -> None:
    """A folder for each shader and device, so that the saves of several machines can be copied into one.

    `runs` has the record of the run for each of the recording's devices.
    """
    stem = re.sub(r"[^\w.-]+", "_", recording.name, flags=re.ASCII)[-60:].lstrip(".")
    with store.locked(folder):
        for record, run in zip(recording.records, runs, strict=True):
            unique = digest_of(recording.name.encode(), repr(record.made_on).encode())
            own = structs.replace(recording, records=(record,), run=run)
            store.save(folder, folder / f"{stem}-{unique}" / SAVED, own)


def find_saved(inputs: Sequence[str]) -> tuple[dict[str, list[Path]], list[Result]]:
    """The manifests by shader, and an error for each that has no name to read. No array is read yet."""
    manifests, problems = defaultdict(list), []
    paths = (path for folder in filter(os.path.isdir, inputs) for path in sorted(Path(folder).rglob(SAVED)))
    # A folder given twice must not vote twice.
    for path in {os.path.realpath(path): path for path in paths}.values():
        try:
            manifests[store.name_in(path)].append(path)
        except InputError as error:
            problems.append(Failed.of(error).result(str(path), ""))
    return manifests, problems


def saved_devices(manifests: Iterable[Path]) -> Iterator[DeviceDetails]:
    """Where these were made, as far as they tell."""
    for path in manifests:
        with suppress(InputError):
            yield from store.details_in(path)


def load_saved(name: str, manifests: Sequence[Path]) -> tuple[list[Recording], list[Result]]:
    """Those that open, and an error for each that does not."""
    recordings, problems = [], []
    for path in manifests:
        try:
            recordings.append(store.load(path))
        except InputError as error:
            problems.append(Failed.of(error).result(name, ""))
    return recordings, problems
