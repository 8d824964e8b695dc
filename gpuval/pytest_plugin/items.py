"""Makes each input one test for each device."""

import os
import shlex
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.cases.project import read_project
from gpuval.cli.options import RunFlags
from gpuval.cli.running import with_bundle_saved
from gpuval.commands.bless.plan import BlessTask
from gpuval.commands.tasks import Task, not_checked, orphaned_goldens, perform
from gpuval.frames.names import MANIFEST
from gpuval.loaders.file_kinds import SCRIPT_SUFFIX, is_frame
from gpuval.loaders.search import Found, choose_kinds_to_check, find_inputs
from gpuval.passes.pipeline import parse_passes
from gpuval.pool.devices import DevicePool
from gpuval.pytest_plugin import project_file_of
from gpuval.pytest_plugin.idle_runs import COMPARED
from gpuval.report.describe import Standing, facts, standing
from gpuval.report.not_checked import not_checked_lines
from gpuval.report.text import printable
from gpuval.results.result import Result, Verdict, compared_nothing
from gpuval.runtime.devices import Device
from gpuval.spirv.tools.sources import VARIANT_MARK, Input


class ProjectInputs:
    """The options of a pytest process, and the inputs of its project file if it has one."""

    def __init__(self, config: pytest.Config) -> None:
        goldens, file = config.getoption("gpuval_goldens"), project_file_of(config)
        given = {
            "goldens": goldens and config.invocation_params.dir / goldens,
            "no_goldens": config.getoption("gpuval_no_goldens"),
            "device": config.getoption("gpuval_device"),
            "strict": config.getoption("gpuval_strict"),
        }
        typed: dict[str, Any] = {name: value for name, value in given.items() if value}
        if (seconds := config.getoption("gpuval_time")) is not None:
            typed["time"] = seconds
        self.flags = RunFlags(**typed, typed=frozenset(typed))
        self.found = Found()
        if file:
            # By absolute paths, as a test may change the working directory.
            self.flags = self.flags.under(read_project(file.absolute()))
            self.found = self.flags.find((), choose_kinds_to_check(bool(self.flags.passes_or_projects(None))))
        self.settings = self.flags.settings() if file else replace(self.flags.settings(), root=config.rootpath)
        self.settings = replace(self.settings, reduce=config.getoption("gpuval_reduce"))
        parse_passes(self.settings.project_passes)
        self.flags.check_ranges(self.found, self.settings)
        self.inputs: dict[str, list[Input]] = {}  # by file
        for source in self.found.inputs:
            file = source.path / MANIFEST if is_frame(source.path) else source.path
            self.inputs.setdefault(os.path.abspath(file), []).append(source)


class SharedRun:
    """What the tests of one pytest process share."""

    def __init__(self, config: pytest.Config) -> None:
        self.flags, self.settings = project_of(config).flags, project_of(config).settings
        self.devices, reference = self.flags.devices()
        self.pool = DevicePool(self.devices, self.settings, reference)
        self.blessed: set[Path] = set()
        config.add_cleanup(lambda: self.pool.__exit__(None, None, None))


_PROJECT = pytest.StashKey[ProjectInputs]()
_RUN = pytest.StashKey[SharedRun]()


def project_of(config: pytest.Config) -> ProjectInputs:
    if _PROJECT not in config.stash:
        try:
            config.stash[_PROJECT] = ProjectInputs(config)
        except GpuvalError as error:
            pytest.exit(f"gpuval: {error}", pytest.ExitCode.USAGE_ERROR)
    return config.stash[_PROJECT]


def run_of(config: pytest.Config) -> SharedRun:
    if _RUN not in config.stash:
        try:
            config.stash[_RUN] = SharedRun(config)
        except GpuvalError as error:
            raise pytest.Collector.CollectError(f"gpuval: {error}") from None
    return config.stash[_RUN]


def collect_frame(manifest: Path, parent: pytest.Collector) -> "InputFile | None":
    """Collect the steps of a frame that the project does not list. Return None if the file is another program's."""
    if not is_frame(manifest.parent):
        return None
    project = project_of(parent.config)
    try:
        found = find_inputs([str(manifest.parent)], choose_kinds_to_check(bool(project.settings.project_passes)))
    except GpuvalError as error:
        raise pytest.Collector.CollectError(f"gpuval: {error}") from None
    folder = os.path.relpath(manifest.parent, project.settings.root)
    sources = [replace(source, name=f"{folder}{VARIANT_MARK}{source.label}") for source in found.inputs]
    return InputFile.from_parent(parent, path=manifest, sources=sources)


def uncollected_items(session: pytest.Session, items: Sequence[pytest.Item]) -> list[pytest.Item]:
    collected = {str(item.path) for item in items}
    ignored = [os.path.abspath(each) for each in session.config.getoption("ignore") or ()]
    files = [
        InputFile.from_parent(session, path=Path(file), sources=sources)
        for file, sources in project_of(session.config).inputs.items()
        if file not in collected and not any(map(Path(file).is_relative_to, ignored))
    ]
    return [item for file in files for item in session.genitems(file)]


def passed_over_lines(config: pytest.Config) -> list[str]:
    if not (project := config.stash.get(_PROJECT, None)):
        return []
    files = [*project.found.not_checked, *orphaned_goldens(project.found, project.settings)]
    lines = not_checked_lines(files, config.getoption("verbose") > 0)
    return ["gpuval: " + printable("".join(text for text, _ in line)) for line in lines]


class InputFile(pytest.File):
    """A shader, a case, a script or a frame, as pytest collects it."""

    def __init__(self, *, sources: Sequence[Input] = (), **more: Any) -> None:
        super().__init__(**more)
        self.sources = sources

    def collect(self) -> Iterator[pytest.Item]:
        run = run_of(self.config)
        for source in self.sources or [Input(self.path, os.path.relpath(self.path, run.settings.root), False)]:
            for device in run.devices:
                name = f"{source.label} on {device.name}" if source.label else device.name
                yield InputItem.from_parent(self, name=name, source=source, device=device)


class InputItem(pytest.Item):
    """One input on one device."""

    def __init__(self, *, source: Input, device: Device, **more: Any) -> None:
        super().__init__(**more)
        self.source, self.device = source, device

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.source.key.name} on {self.device.name}"

    def runtest(self) -> None:
        if self.device.is_broken_driver:
            pytest.fail(self.device.problem, pytrace=False)
        run, task = run_of(self.config), Task(self.source)
        wants_golden = self.config.getoption("gpuval_bless") and self.path.suffix.lower() != SCRIPT_SUFFIX
        # On all devices at once, so that the golden does not depend on which test comes first.
        if wants_golden and self.source.key not in run.blessed:
            self._bless(run)
        results = perform(task, run.pool.only([self.device]))
        if run.flags.strict:
            self.user_properties.append((COMPARED, not compared_nothing(results)))
        if why := not_checked(task, results, run.settings, run.flags.strict):
            pytest.skip(f"not checked: {why.detail or why.reason}")
        for result in results:
            self._conclude(with_bundle_saved(result, run.flags, run.pool.details) if run.settings.reduce else result)

    def _bless(self, run: SharedRun) -> None:
        """Record the golden, and fail the test if that cannot be done."""
        task = BlessTask(self.source)
        changes = perform(task, run.pool)
        if not not_checked(task, changes, run.settings, run.flags.strict):
            for change in changes:
                if change.action in ("", "failed") and not change.known:
                    pytest.fail(self._account(change), pytrace=False)
        run.blessed.add(self.source.key)

    def _conclude(self, result: Result) -> None:
        """Fail, skip or pass the test by one result."""
        rank = standing(result, run_of(self.config).flags.strict)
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
