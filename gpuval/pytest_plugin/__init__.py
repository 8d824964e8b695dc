"""The pytest plugin. Every project's test run loads this file, so the rest waits until it is needed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from gpuval.cases.recognise import find_project_file, looks_like_case

if TYPE_CHECKING:
    from gpuval import Gpu
    from gpuval.runtime.devices import Device

_PROJECT_FILE = pytest.StashKey[Path | None]()


def project_file_of(config: pytest.Config) -> Path | None:
    if _PROJECT_FILE not in config.stash:
        config.stash[_PROJECT_FILE] = find_project_file(config.invocation_params.dir) or find_project_file(
            config.rootpath
        )
    return config.stash[_PROJECT_FILE]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuval")
    group.addoption(
        "--gpuval-device", action="append", default=[], metavar="DEVICE", help="as gpuval's -d; may be repeated"
    )
    group.addoption("--gpuval-bless", action="store_true", help="record each case's golden before checking it")
    group.addoption("--gpuval-goldens", metavar="DIR", help="where the goldens are; every case must then have one")
    group.addoption("--gpuval-strict", action="store_true", help="fail on a verdict that leaves doubt")
    group.addoption("--gpuval-no-goldens", action="store_true", help="do not compare with goldens")
    group.addoption("--gpuval-reduce", action="store_true", help="cut the shader of each finding down, for its bundle")
    group.addoption("--gpuval-time", type=float, metavar="SECONDS", help="the time limit for one shader")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gpuval_strict") or project_file_of(config):  # a project file can ask for a strict run too
        from gpuval.pytest_plugin.idle_runs import IdleRunGuard

        config.pluginmanager.register(IdleRunGuard())


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect a project's inputs. Collect any case or frame that is named, or is found with no project file."""
    if has_project := bool(project_file_of(parent.config)):
        from gpuval.pytest_plugin.items import InputFile, project_of

        if sources := project_of(parent.config).inputs.get(os.path.abspath(file_path)):
            return InputFile.from_parent(parent, path=file_path, sources=sources)
    if file_path.name == "frame.json":
        from gpuval.pytest_plugin.items import collect_frame

        is_named = any(map(parent.session.isinitpath, (file_path, file_path.parent)))
        return collect_frame(file_path, parent) if is_named or not has_project else None
    if file_path.suffix.lower() != ".toml" or (has_project and not parent.session.isinitpath(file_path)):
        return None
    try:
        if not looks_like_case(file_path):
            return None
    except OSError:  # it may well be another tool's file
        return None
    from gpuval.pytest_plugin.items import InputFile

    return InputFile.from_parent(parent, path=file_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    """With no arguments, add the project's inputs that lie where pytest does not look."""
    is_whole_run = config.args_source != config.ArgsSource.ARGS and config.invocation_params.dir == config.rootpath
    if is_whole_run and project_file_of(config):
        from gpuval.pytest_plugin.items import uncollected_items

        items += uncollected_items(session, items)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter", config: pytest.Config) -> None:
    if project_file_of(config):
        from gpuval.pytest_plugin.items import passed_over_lines

        for line in passed_over_lines(config):
            terminalreporter.write_line(line)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # By our own fixture's name, since a project may have a `gpu` of its own.
    if "gpuval_device" in metafunc.fixturenames:
        from gpuval.pytest_plugin.items import run_of

        devices = run_of(metafunc.config).devices
        metafunc.parametrize("gpuval_device", devices, ids=[device.name for device in devices], scope="session")


@pytest.fixture(scope="session")
def gpu(gpuval_device: "Device", pytestconfig: pytest.Config) -> Iterator["Gpu"]:
    """Give a gpuval.Gpu for each device that --gpuval-device selects."""
    from gpuval import Gpu
    from gpuval.pytest_plugin.items import run_of

    settings = run_of(pytestconfig).settings
    with Gpu(
        gpuval_device, time=settings.time, goldens=settings.goldens, root=settings.root, reduce=settings.reduce
    ) as opened:
        yield opened
