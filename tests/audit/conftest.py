import pytest
from msgspec.structs import replace

from gpuval.commands.audit.task import AuditTask
from gpuval.commands.tasks import perform
from gpuval.loaders.search import find_inputs
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.options import BuildOptions


@pytest.fixture(scope="package")
def pool(lavapipe):
    with DevicePool([lavapipe], Settings(timeout=60)) as pool:
        yield pool


@pytest.fixture
def audit(pool):
    def run(path, mended=False, device=None, **ranges):
        part = pool.only([device] if device else pool.devices)
        build = BuildOptions(defines={"MENDED": "1"} if mended else {})
        part = part.view(settings=replace(pool.settings, ranges=ranges, build=build))
        (result,) = perform(AuditTask(*find_inputs([str(path)]).inputs), part)
        return result

    return run
