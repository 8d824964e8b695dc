"""Worker processes that were started before anything asked for them."""

import os

from gpuval.base.errors import GpuvalError
from gpuval.runtime.process import Process
from gpuval.runtime.wire import Hello, Identity

_spare: dict[tuple[int, Hello], Process] = {}  # by its owner's id too, as a fork cannot supervise it


def start_spare(hello: Hello) -> None:
    _spare[os.getpid(), hello] = Process(hello)


def process_for(hello: Hello) -> Process:
    return _spare.pop((os.getpid(), hello), None) or Process(hello)


def devices_of_spare(hello: Hello) -> tuple[Identity, ...]:
    """All those of its driver, so that it need not be loaded twice. Empty if there is no such spare, or it failed."""
    key = os.getpid(), hello
    try:
        return _spare[key].ready().devices if key in _spare else ()
    except GpuvalError:
        _spare.pop(key).kill()
        return ()
