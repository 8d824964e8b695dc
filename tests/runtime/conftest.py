import importlib.util
import json
import shutil
import subprocess

import pytest
from msgspec.structs import replace

from gpuval.runtime.worker import Worker
from tests.support import ROOT, has_layer, missing


def compile_c(source, output, *flags):
    subprocess.run([shutil.which("cc") or missing("a C compiler"), source, "-o", output, *flags, "-ldl"], check=True)
    return str(output)


@pytest.fixture(scope="session")
def over_pipe(tmp_path_factory):
    """Makes a device remote, with a relay on this machine."""
    relay = compile_c(ROOT / "gpuval/runtime/android/relay.c", tmp_path_factory.mktemp("relay") / "relay")
    return lambda device: replace(device, remote=True, route=replace(device.route, relay=(relay, device.route.loader)))


@pytest.fixture(scope="session", params=["local", "relay"])
def reach(request):
    """Each way to a device in turn."""
    return request.getfixturevalue("over_pipe") if request.param == "relay" else lambda device: device


@pytest.fixture(scope="session")
def worker(device, reach, lavapipe):
    """Under the validation layer, which also names any object that is left when the worker closes."""
    with Worker(reach(device), timeout=60, validate=has_layer(lavapipe)) as worker:
        yield worker


def compile_stand_in(name, folder, macro, library):
    """Build one of the libraries in native/, in which the macro is the path of the library that it wraps."""
    headers = importlib.util.find_spec("vulkan").submodule_search_locations[0]
    flags = ("-shared", "-fPIC", "-w", f"-I{headers}", f"-D{macro}={json.dumps(library, ensure_ascii=False)}")
    return compile_c(ROOT / f"tests/runtime/native/{name}.c", folder / f"{name}.so", *flags)


def compile_loader(name, lavapipe, folder):
    """Return lavapipe behind one of the libraries in native/ that stand in for the Vulkan loader."""
    loader = compile_stand_in(name, folder, "LOADER", lavapipe.route.loader)
    return replace(lavapipe, route=replace(lavapipe.route, loader=loader))


@pytest.fixture(scope="session")
def weak_phone(lavapipe, over_pipe, tmp_path_factory):
    return over_pipe(compile_loader("weak_phone", lavapipe, tmp_path_factory.mktemp("weak")))


@pytest.fixture(scope="session")
def faulty_driver(lavapipe, tmp_path_factory):
    return compile_loader("faulty_driver", lavapipe, tmp_path_factory.mktemp("faulty"))


@pytest.fixture
def faulty(faulty_driver, monkeypatch):
    """Gives lavapipe with one of the faults in native/faulty_driver.c."""
    return lambda fault: monkeypatch.setenv("FAULT", fault) or faulty_driver
