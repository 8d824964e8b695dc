"""Carries out `--resume`, with the journal of a run and the devices that it began with."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from gpuval.cli.options import RunFlags
from gpuval.commands.tasks import Task
from gpuval.pool.settings import Settings
from gpuval.report.text import plural, printable
from gpuval.results.result import Result, Verdict
from gpuval.results.run_record import DeviceDetails
from gpuval.runner.journal import Journal, is_worth_another_try, lineup_path
from gpuval.runner.lineup import Lineup, load_lineup
from gpuval.runtime.devices import Device

Select = Callable[[], tuple[Sequence[Device], Device | None]]


class Resumable:
    """A run's devices and journal. With `--resume` they are those of the run that was cut short."""

    def __init__(self, tasks: Sequence[Task], settings: Settings, options: RunFlags, select: Select) -> None:
        self._on_farm = options.farm is not None
        self._path = lineup_path(tasks, settings, (options.device, options.reference, self._on_farm))
        lineup = load_lineup(self._path) if options.resume else None
        if not lineup:
            devices, reference = select()
            lineup = Lineup(tuple(devices), reference)
        elif not self._on_farm:  # a farm waits for a device that is gone, and then gives `error` for it
            devices, reference = select()
            lineup = lineup.find_again([*devices, *filter(None, [reference])])
        self.devices, self.reference, self._details = lineup.devices, lineup.reference, lineup.details
        self.journal = Journal(tasks, self.devices, self.reference, settings)
        if not options.resume:
            self.journal.start()
        elif count := self.journal.resume():
            print(f"gpuval: resuming, with {plural(count, 'result')} in the journal", file=sys.stderr)
        else:
            print("gpuval: no journal has these inputs, options and devices, so all is run", file=sys.stderr)

    def remember(self, details: Sequence[DeviceDetails]) -> list[DeviceDetails]:
        """Note where the devices are, and return that with where they were before."""
        self._details = tuple(dict.fromkeys((*self._details, *details)))
        Lineup(self.devices, self.reference, self._details).save(self._path)
        return list(self._details)

    def close(self, results: Sequence[Result], written: bool) -> None:
        """Remove the journal of a finished run. It stays while there is anything that `--resume` tries again."""
        errors = [result for result in results if result.verdict is Verdict.ERROR]
        if written and not any(map(is_worth_another_try, results)):
            self.journal.discard()
            with suppress(OSError):
                self._path.unlink()
        elif any(not each.known for each in errors) and (self._on_farm or any(each.remote for each in self.devices)):
            arguments = sys.argv[1:] if "--resume" in sys.argv else [*sys.argv[1:], "--resume"]
            line = shlex.join(["gpuval", *arguments])
            print(printable(f"gpuval: to try only the {plural(len(errors), 'error')} again: {line}"), file=sys.stderr)
