"""Adds to a Result what only the command line knows: the commands that follow from it, and the user's files."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuval.cli.options import RunFlags
from gpuval.commands.tasks import Task
from gpuval.results.result import Result

Choosing = Mapping[str, Sequence[str]]  # the flags that choose each device of the run, by its name
_FOR_REPLAY = ("backend", "timeout", "validate", "waive", "farm", "tls")


def with_next_steps(result: Result, task: Task, choosing: Choosing, options: RunFlags, peers: bool = False) -> Result:
    """Add the commands that accept, cure or replay a result. Its bundle must have been saved.

    With `peers`, the devices were set against each other, so a cure needs the other one as its reference.
    """
    own_device = choosing.get(result.device, ())
    if result.golden_stale:
        result = replace(result, accept=_write_bless_line(task, choosing, options))
    if result.legal_difference and not result.remedies:
        other = result.legal_difference.expected_from
        reference = choosing.get(other, [other])[-1] if peers else options.reference
        if peers and task.source.step and other not in choosing:  # it is the capture, on which nothing can run
            reference = None
        flags = [*(["--reference", reference] if reference else []), *_without_reference(options).repeating()]
        result = replace(result, cure=shlex.join(["gpuval", "cure", str(task.source.key), *own_device, *flags]))
    if result.witness and result.witness.bundle:
        result = replace(result, replay=_write_replay_line(Path(result.witness.bundle), own_device, options))
    if options.html:
        from gpuval.findings.excerpts import with_excerpts_from_disk

        result = with_excerpts_from_disk(result, task.source.path)
    return result


def _without_reference(options: RunFlags) -> RunFlags:
    return dataclasses.replace(options, reference=None, typed=options.typed - {"reference"})


def _write_bless_line(task: Task, choosing: Choosing, options: RunFlags) -> str:
    # It names all the devices, as blessing an edited shader drops the records of those that are absent.
    devices = [word for flags in choosing.values() for word in flags]
    return shlex.join(["gpuval", "bless", str(task.source.key), *devices, *_without_reference(options).repeating()])


def _write_replay_line(bundle: Path, device: Sequence[str], options: RunFlags) -> str:
    flags = RunFlags(**{name: getattr(options, name) for name in _FOR_REPLAY}).repeating()
    name = f"./{bundle.name}" if bundle.name.startswith("-") else bundle.name
    return shlex.join(["gpuval", "replay", name, *device, *flags])
