"""A case file as one test for each device."""

import os
import shlex
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from gpuval.base.errors import GpuvalError
from gpuval.checking.loaders.tasks import Task, perform
from gpuval.checking.settings import Settings
from gpuval.goldens.bless import BlessTask
from gpuval.report.describe import Standing, facts, standing
from gpuval.results.result import Result, Verdict
from gpuval.runner.devices import DevicePool, told_apart
from gpuval.runtime.devices import Device, select_devices
from gpuval.spirv.tools.sources import Input


class SharedRun:
    """What the tests of one pytest process share."""

    def __init__(self, config: pytest.Config) -> None:
        goldens = config.getoption("gpuval_goldens")
        self.settings = Settings(goldens=goldens and config.invocation_params.dir / goldens, root=config.rootpath)
        self.devices = told_apart(select_devices(config.getoption("gpuval_device")))
        self.pool = DevicePool(self.devices, self.settings)
        self.blessed: set[Path] = set()
        config.add_cleanup(lambda: self.pool.__exit__(None, None, None))


_RUN = pytest.StashKey[SharedRun]()


def run_of(config: pytest.Config) -> SharedRun:
    if _RUN not in config.stash:
        try:
            config.stash[_RUN] = SharedRun(config)
        except GpuvalError as error:
            raise pytest.Collector.CollectError(f"gpuval: {error}") from None
    return config.stash[_RUN]


class CaseFile(pytest.File):
    """A case, as pytest collects it."""

    def collect(self) -> Iterator[pytest.Item]:
        for device in run_of(self.config).devices:
            yield CaseItem.from_parent(self, name=device.name, device=device)


class CaseItem(pytest.Item):
    """One case on one device."""

    def __init__(self, *, device: Device, **more: Any) -> None:
        super().__init__(**more)
        self.device = device

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name} on {self.name}"

    def runtest(self) -> None:
        run = run_of(self.config)
        source = Input(self.path, os.path.relpath(self.path, run.settings.root), False)
        # On all devices at once, so that the golden does not depend on which test comes first.
        if self.config.getoption("gpuval_bless") and self.path not in run.blessed:
            for change in perform(BlessTask(source), run.pool):
                if change.verdict is Verdict.ERROR:
                    pytest.fail(self._account(change), pytrace=False)
            run.blessed.add(self.path)
        for result in perform(Task(source), run.pool.only([self.device])):
            self._conclude(result)

    def _conclude(self, result: Result) -> None:
        rank = standing(result, self.config.getoption("gpuval_strict"))
        if rank <= Standing.ERROR:
            pytest.fail(self._account(result), pytrace=False)
        if rank is Standing.KNOWN:
            pytest.xfail(f"{result.verdict}: {result.known}")
        if result.known:
            warnings.warn(f"{result.name} on {result.device}: {result.notes[-1]}", stacklevel=1)
        if rank is Standing.DOUBT and result.verdict not in (Verdict.INTENDED, Verdict.FIXED):
            pytest.skip(f"{result.verdict}: {result.reason}")
        if result.verdict is Verdict.UNCHANGED:
            pytest.skip("nothing to check: no pass changes it, and it has no golden or expectation")

    def _account(self, result: Result) -> str:
        goldens = self.config.getoption("gpuval_goldens")
        repeat = ["gpuval", "check", result.name, "-d", self.device.model, *(["--goldens", goldens] if goldens else [])]
        lines = [(result.verdict, result.reason), *facts(result), ("repeat", shlex.join(repeat))]
        return "\n".join(f"{label}: {text}" for label, text in lines)
