"""Loads setup's lavapipe on another core while Python still imports the rest. It steers inputs for every device."""

import os
from contextlib import suppress

from gpuval.base.errors import GpuvalError
from gpuval.runtime import drivers
from gpuval.runtime.process import Process
from gpuval.runtime.wire import Hello, Route

_spare: dict[tuple[int, Hello], Process] = {}  # by its owner's id too, as a fork cannot supervise it


def prestart() -> None:
    """No other driver is started unasked. Any failure is left for the run itself to meet."""
    with suppress(GpuvalError):
        for icd in drivers.setup_manifests()[:1]:
            if icd in drivers.manifests():
                hello = Hello(Route(drivers.vulkan_loader(), icd), "vulkan")
                _spare[os.getpid(), hello] = Process(hello)


def process_for(hello: Hello) -> Process:
    return _spare.pop((os.getpid(), hello), None) or Process(hello)
