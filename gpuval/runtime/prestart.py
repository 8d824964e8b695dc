"""Loads setup's lavapipe on another core while Python still imports the rest. It steers inputs for every device."""

from contextlib import suppress

from gpuval.base.errors import GpuvalError
from gpuval.runtime import drivers
from gpuval.runtime.spares import start_spare
from gpuval.runtime.wire import Hello, Route


def prestart() -> None:
    """No other driver is started unasked. Any failure is left for the run itself to meet."""
    with suppress(GpuvalError):
        for icd in drivers.setup_manifests()[:1]:
            if icd in drivers.manifests():
                start_spare(Hello(Route(drivers.vulkan_loader(), icd), "vulkan"))
