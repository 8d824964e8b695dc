"""The pytest plugin. Every project's test run loads this file, so the rest waits for a case or the `gpu` fixture."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from gpuval import Gpu
    from gpuval.runtime.devices import Device


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuval")
    group.addoption(
        "--gpuval-device", action="append", default=[], metavar="DEVICE", help="as gpuval's -d; may be repeated"
    )
    group.addoption("--gpuval-bless", action="store_true", help="record each case's golden before checking it")
    group.addoption("--gpuval-goldens", metavar="DIR", help="where the goldens are; every case must then have one")
    group.addoption("--gpuval-strict", action="store_true", help="fail on a verdict that leaves doubt")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() != ".toml":
        return None
    from gpuval.cases.recognise import looks_like_case

    try:
        if not looks_like_case(file_path):
            return None
    except OSError:  # it may well be another tool's file
        return None
    from gpuval.pytest_plugin.items import CaseFile

    return CaseFile.from_parent(parent, path=file_path)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # By our own fixture's name, since a project may have a `gpu` of its own.
    if "gpuval_device" in metafunc.fixturenames:
        from gpuval.pytest_plugin.items import run_of

        devices = run_of(metafunc.config).devices
        metafunc.parametrize("gpuval_device", devices, ids=[device.name for device in devices], scope="session")


@pytest.fixture(scope="session")
def gpu(gpuval_device: "Device", pytestconfig: pytest.Config) -> Iterator["Gpu"]:
    """A gpuval.Gpu for each device that --gpuval-device selects."""
    from gpuval import Gpu
    from gpuval.pytest_plugin.items import run_of

    settings = run_of(pytestconfig).settings
    with Gpu(gpuval_device, goldens=settings.goldens, root=settings.root) as opened:
        yield opened
