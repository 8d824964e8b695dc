import pytest
from msgspec.structs import replace

from gpuval.commands.audit.task import AuditTask
from gpuval.commands.tasks import perform
from gpuval.devices.pool import DevicePool
from gpuval.devices.settings import Settings
from gpuval.loaders.search import find_inputs
from gpuval.spirv.tools.options import BuildOptions


@pytest.fixture(scope="package")
def pool(lavapipe):
    with DevicePool([lavapipe], Settings(timeout=60)) as pool:
        yield pool


@pytest.fixture
def audit(pool):
    def run(path, mended=False, device=None, **ranges):
        part = pool.only([device] if device else pool.devices)
        part.settings = replace(
            pool.settings, ranges=ranges, build=BuildOptions(defines={"MENDED": "1"} if mended else {})
        )
        (result,) = perform(AuditTask(*find_inputs([str(path)]).inputs), part)
        return result

    return run
