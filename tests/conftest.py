import json
import os
import signal
import subprocess
import sys
from collections import Counter
from functools import cache

import pytest

from gpuval.base.cache import toolchain_dir
from gpuval.runtime.devices import find_devices
from gpuval.runtime.worker import Worker
from tests.support import has_layer, missing

DRIVERS = {
    "lavapipe": ("the lavapipe of `gpuval setup`", lambda device: device.pinned),
    "system-lavapipe": ("the system's lavapipe", lambda device: "llvmpipe" in device.name and not device.pinned),
    "swiftshader": ("Chromium's SwiftShader", lambda device: "SwiftShader" in device.name),
}


@cache
def local_devices():
    return [device for device in find_devices() if not device.remote]


def driver(name):
    what, matches = DRIVERS[name]
    return next(filter(matches, local_devices()), None) or missing(what)


def pytest_configure():
    """An `exec:` pass takes its program from PATH, so setup's tools go before any that the machine has."""
    os.environ["PATH"] = f"{toolchain_dir() / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of child processes compiles gpuval anew
    os.environ["GPUVAL_NO_CACHE"] = "1"  # no test may use another's search; tests/cache has folders of its own
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, as its children would
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup ignores the signal by which adbd ends a relay


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="also run the runtime tests on the first GPU")
    parser.addoption("--slow", action="store_true", help="also run the tests that only CI runs otherwise")


def _in_sample(row, device):
    """In CI the other two drivers each take another third of a table."""
    if not os.environ.get("CI"):
        return row % 4 == 0
    return device not in DRIVERS or device == "lavapipe" or row % 3 == list(DRIVERS).index(device)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--slow"):
        return
    seen, kept, left_out = Counter(), [], []
    for item in items:
        device = item.callspec.params.get("device", "lavapipe") if hasattr(item, "callspec") else "lavapipe"
        row = seen[table := (item.nodeid.partition("[")[0], device)]
        seen[table] += 1
        unwanted = item.get_closest_marker("sampled") and not _in_sample(row, device)
        unwanted = unwanted or (item.get_closest_marker("slow") and not os.environ.get("CI"))
        (left_out if unwanted else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{reason} ({count} tests)")


def pytest_generate_tests(metafunc):
    chosen = any(mark.args[0] == "device" for mark in metafunc.definition.iter_markers("parametrize"))
    if "device" in metafunc.fixturenames and not chosen:
        brief = metafunc.definition.get_closest_marker("table") and not os.environ.get("CI")
        names = [
            *(["lavapipe"] if brief else DRIVERS),
            *(["hardware"] if metafunc.config.getoption("--hardware") else []),
        ]
        metafunc.parametrize("device", names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request):
    """Each real driver in turn."""
    if request.param == "hardware":
        return next((device for device in local_devices() if not device.software), None) or missing("a GPU")
    return driver(request.param)


@pytest.fixture(scope="session")
def lavapipe():
    return driver("lavapipe")


@pytest.fixture(scope="session")
def system_lavapipe():
    return driver("system-lavapipe")


@pytest.fixture(scope="session")
def swiftshader():
    return driver("swiftshader")


@pytest.fixture(scope="session")
def layer(lavapipe):
    return has_layer(lavapipe) or missing("the Khronos validation layer")


@pytest.fixture(scope="session")
def worker(device):
    with Worker(device, timeout=60) as worker:
        yield worker


@pytest.fixture
def cli(tmp_path):
    """Runs `gpuval` as a user would, in an empty folder. With `report=True`, `.results` holds its JSON by name."""

    def run(*arguments, cwd=tmp_path, env=None, report=False):
        path = tmp_path / "cli-report.json"
        line = [sys.executable, "-m", "gpuval", *map(str, arguments), *(["--json", str(path)] if report else [])]
        done = subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
        assert "Traceback" not in done.stderr, done.stderr
        if report:
            assert path.exists(), done.stderr
            done.results = {result["name"]: result for result in json.loads(path.read_text())["results"]}
            path.unlink()
        return done

    return run
