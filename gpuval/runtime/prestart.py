"""Loads setup's lavapipe on other cores while Python still imports the rest. It steers inputs for every device."""

from contextlib import suppress

from gpuval.base.errors import GpuvalError
from gpuval.runtime import drivers
from gpuval.runtime.process import Process
from gpuval.runtime.spares import add_spare
from gpuval.runtime.wire import Hello, Route


def prestart(count: int) -> None:
    """No other driver is started unasked. Any failure is left for the run itself to meet."""
    with suppress(GpuvalError):
        for icd in drivers.setup_manifests()[:1]:
            if icd in drivers.manifests():
                for _ in range(count):
                    add_spare(Process(Hello(Route(drivers.vulkan_loader(), icd), "vulkan")))
