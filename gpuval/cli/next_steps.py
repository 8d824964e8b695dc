"""Adds to a Result what only the command line knows: the commands that follow from it, and the user's files."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuval.cli.options import RunFlags
from gpuval.commands.tasks import Task
from gpuval.results.result import Result

_FOR_REPLAY = ("backend", "timeout", "validate", "waive", "farm", "tls")


def with_next_steps(result: Result, task: Task, choosing: Mapping[str, Sequence[str]], options: RunFlags) -> Result:
    """For a Result whose bundle is saved. `choosing` has the flags that choose each device of the run, by its name."""
    if result.golden_stale:
        # All the devices, as blessing an edited shader drops the records of those that are absent.
        devices = [word for flags in choosing.values() for word in flags]
        blessing = dataclasses.replace(options, reference=None, typed=options.typed - {"reference"})
        line = ["gpuval", "bless", str(task.source.key), *devices, *blessing.repeating()]
        result = replace(result, accept=shlex.join(line))
    if result.witness and result.witness.bundle:
        flags = RunFlags(**{name: getattr(options, name) for name in _FOR_REPLAY}).repeating()
        name = Path(result.witness.bundle).name
        line = ["gpuval", "replay", "./" * name.startswith("-") + name, *choosing.get(result.device, ()), *flags]
        result = replace(result, replay=shlex.join(line))
    if options.html:
        from gpuval.findings.excerpts import with_excerpts_from_disk

        result = with_excerpts_from_disk(result, task.source.path)
    return result
