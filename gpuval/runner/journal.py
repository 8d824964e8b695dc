"""Writes Results down as they come, so that a run that was cut short can go on.

A record is filed under a digest of its Plan, which holds the modules after the passes and all that they are
checked against. So whatever changed since, be it an included file, a golden or a pass's tool, misses its old record.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

import gpuval
from gpuval.base.cache import cache_dir
from gpuval.base.digests import digest_of_value
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.frames.format import StepData
from gpuval.pool.devices import likeness
from gpuval.pool.settings import Settings
from gpuval.results.result import Result, Verdict
from gpuval.results.run_record import RunRecord
from gpuval.results.written import are_unchanged
from gpuval.runtime.devices import Device

JOURNAL_VERSION = 1
_KEPT_SECONDS = 30 * 24 * 3600


class JournalEntry(Struct):
    """One line of a journal."""

    version: int
    key: str
    results: list[Result]


class Journal:
    """One file of JSON lines for each device. Any number of processes may add to it, and none fails if it cannot."""

    def __init__(
        self, tasks: Sequence[Task], devices: Sequence[Device], reference: Device | None, settings: Settings
    ) -> None:
        run = os.stat(gpuval.__file__).st_mtime_ns, _run_of(tasks, settings), reference and likeness(reference)
        self._folder = _folder()
        self._paths = {
            device: self._folder / f"{_digest((run, device.name, likeness(device)))}.jsonl" for device in devices
        }
        self._offsets: dict[tuple[str, Device], int] = {}

    def start(self) -> None:
        """Begin anew, and remove the journals of other runs that have lain unused for long."""
        self.discard()
        for path in self._folder.glob("*.json*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    path.unlink()

    def resume(self) -> int:
        """Read what the earlier run wrote, and return how many records that is."""
        for device, path in self._paths.items():
            self._offsets |= {(record.key, device): offset for offset, record in read_records(path)}
        return len(self._offsets)

    def recall(self, key: str, device: Device) -> list[Result] | None:
        """Return the earlier run's Results for a Plan. They count only while the files that they wrote are still so."""
        if (offset := self._offsets.get((key, device))) is None:
            return None
        # Another run of the same command may have started the file anew.
        _, record = next(read_records(self._paths[device], offset), (0, None))
        if not record or record.key != key:
            return None
        return record.results if all(are_unchanged(result.written) for result in record.results) else None

    def record(self, key: str, device: Device, results: list[Result]) -> None:
        """Write down a Plan's Results. An `error`, or work that ran out of time, is left to be tried again."""
        if any(map(is_worth_another_try, results)):
            return
        # The standard encoder, as it takes file names that are not UTF-8.
        line = json.dumps(msgspec.to_builtins(JournalEntry(JOURNAL_VERSION, key, results)))
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._paths[device].open("ab", buffering=0) as file:
                file.write(f"\n{line}".encode())  # the newline comes first, and so ends any record that was torn

    def discard(self) -> None:
        for path in self._paths.values():
            with suppress(OSError):
                path.unlink()


def is_worth_another_try(result: Result) -> bool:
    """Tell whether a Result says less of its shader than a resumed run might."""
    return result.verdict is Verdict.ERROR or result.out_of_time


def lineup_path(tasks: Sequence[Task], settings: Settings, choice: object) -> Path:
    """Return where the Lineup of a run lies. `choice` is how the user named the devices."""
    return _folder() / f"{_digest((_run_of(tasks, settings), choice))}.json"


def _folder() -> Path:
    return cache_dir() / "journals"


def _run_of(tasks: Sequence[Task], settings: Settings) -> object:
    """Return what tells one run from another. The time limit does not, so that a run can be resumed with more."""
    return [type(task).__name__ for task in tasks[:1]], _roots(tasks), msgspec.structs.replace(settings, time=None)


def key_of(plan: Plan) -> str:
    """Return the digest under which a Plan's Results are filed."""
    # A resumed run has another time and command, and a step of a frame has a digest of its data already.
    return digest_of_value(plan, ignoring=[RunRecord, StepData])


def read_records(path: Path, offset: int = 0) -> Iterator[tuple[int, JournalEntry]]:
    """Yield each record with its offset. A line that is torn, damaged or of another version is passed over."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(offset)
        for line in file:
            with suppress(ValueError, RecursionError, msgspec.ValidationError):
                if (record := msgspec.convert(json.loads(line), JournalEntry)).version == JOURNAL_VERSION:
                    yield offset, record
            offset += len(line)


def _roots(tasks: Sequence[Task]) -> list[str]:
    """Return the files and folders as the user gave them, so that a file added to a folder leaves the journal valid."""
    roots = set()
    for task in tasks:
        depth_in_folder = len(Path(task.source.name).parts) if task.source.from_folder else 0
        for path in task.paths:
            roots.add(os.path.abspath(Path(*path.parts[: len(path.parts) - depth_in_folder])))
    return sorted(roots)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
