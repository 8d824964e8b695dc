"""Records each run of the user's own modules, so that a later run of gpuval can repeat them without building a Job.

A *tape* has each Job with a digest of what the device gave. Successive Jobs share most of their bytes, so a Job is
kept as numbers into a table of *parts*.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.byte_table import ByteTable
from gpuval.base.digests import digest_of_value
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job, Resource, Sampler
from gpuval.runtime.worker import Worker
from gpuval.spirv.tools.validation import validate

Outcome = Mapping[str, bytes] | UnsupportedError  # what a Job read back, or the device's refusal of it


class TapedRun(Struct, frozen=True, array_like=True):
    """One Job on one device. All numbers but the first are those of parts."""

    device: int  # its place among the tape's devices
    frame: int  # the Job, without its modules and the bytes of its resources
    modules: dict[str, int]
    data: dict[str, int]  # by resource
    outcome: str  # a digest


class Tape(Struct, frozen=True):
    """All the runs of one check. It holds none of the modules under test, which are its first parts."""

    runs: list[TapedRun]
    parts: list[bytes]


class TapeRecorder:
    """Makes a Tape of the runs that it is told of."""

    def __init__(self, devices: Sequence[Device], under_test: Sequence[bytes], most_bytes: int) -> None:
        """`under_test` has the distinct modules that whoever plays the tape will have too."""
        self._devices, self._known = devices, len(under_test)
        self._runs: list[TapedRun] = []
        self._is_whole = True
        self._parts = ByteTable(most_bytes)
        for module in under_test:
            self._parts.add(module)

    def add(self, device: Device, job: Job, outcome: Outcome) -> None:
        """Record one run."""
        self._is_whole &= device in self._devices and not self._parts.overflowed
        if not self._is_whole:
            return
        resources, data = dict(job.resources), {}
        for name, resource in job.resources.items():
            if not isinstance(resource, Sampler):
                resources[name], data[name] = replace(resource, data=b""), self._parts.add(resource.data)
        frame = self._parts.add(msgspec.msgpack.encode(replace(job, modules={}, resources=resources)))
        modules = {name: self._parts.add(binary) for name, binary in job.modules.items()}
        self._runs.append(TapedRun(self._devices.index(device), frame, modules, data, _digest(outcome)))

    def finish(self) -> Tape | None:
        """Return the Tape, or None if it would be too large or lack a run."""
        if not self._is_whole or self._parts.overflowed:
            return None
        return Tape(self._runs, self._parts.contents[self._known :])


def gives_same_outputs(tape: Tape, workers: Sequence[Worker], under_test: Sequence[bytes]) -> bool:
    """Run every Job of a tape, and tell whether each gave the very bytes that it gave then.

    Any failure makes the answer no. It is left to the check that follows to meet that failure again, and report it.
    """
    parts = [*under_test, *tape.parts]
    with suppress(GpuvalError, msgspec.DecodeError, LookupError):
        if not _has_valid_modules(tape, parts, under_test):
            return False
        runs = zip(tape.runs, _make_jobs(tape, parts), strict=True)
        return all(_digest(_run(workers[run.device], job)) == run.outcome for run, job in runs)
    return False


def _has_valid_modules(tape: Tape, parts: Sequence[bytes], under_test: Sequence[bytes]) -> bool:
    """Validate the modules that the tape holds, such as a generated vertex shader. No driver gets an invalid one."""
    numbers = {number for run in tape.runs for number in run.modules.values()}
    return not any(validate(parts[number]) for number in numbers if parts[number] not in under_test)


def _make_jobs(tape: Tape, parts: Sequence[bytes]) -> Iterator[Job]:
    frames = {number: msgspec.msgpack.decode(parts[number], type=Job) for number in {run.frame for run in tape.runs}}
    for run in tape.runs:
        frame = frames[run.frame]
        resources: dict[str, Resource] = {
            name: resource if isinstance(resource, Sampler) else replace(resource, data=parts[run.data[name]])
            for name, resource in frame.resources.items()
        }
        yield replace(frame, modules={name: parts[number] for name, number in run.modules.items()}, resources=resources)


def _run(worker: Worker, job: Job) -> Outcome:
    try:
        return worker.run(job).data
    except UnsupportedError as error:
        return error


def _digest(outcome: Outcome) -> str:
    return digest_of_value(str(outcome) if isinstance(outcome, UnsupportedError) else dict(outcome))
