"""The worker process: one driver, and Jobs from the socket on standard input. It must start fast, so imports are few."""

import _thread
import os
import re
import signal
import socket
import time
from typing import Protocol

import msgspec
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.runtime.errors import ValidationLayerError
from gpuval.runtime.vulkan.executor import Executor, blame
from gpuval.runtime.vulkan.instance import Instance
from gpuval.runtime.vulkan.port import CallError, LocalPort, Port
from gpuval.runtime.wire import Channel, Hello, Reply, Request, Shape

_LOG = 2  # a file, which the layer's and the driver's standard output go to as well
_LAYER_ERROR = re.compile(r"Validation Error: (.*(?:\n(?!.*Validation Error).+)?)")


class Backend(Protocol):
    def run(self, slot: int, shape: Shape, blobs: list[bytes]) -> dict[str, bytes]:
        """May empty `blobs`, to free them before the outputs are read."""

    def close(self) -> None: ...


def main(parent: int) -> None:
    _thread.start_new_thread(_follow, (parent,))
    channel = Channel(socket.socket(fileno=0))
    try:
        _serve(channel)
    except GpuvalError as failure:
        error = blame(failure) if isinstance(failure, CallError) else failure
        channel.send(Reply(error=(type(error).__name__, str(error)), fatal=True))
    os.killpg(0, signal.SIGKILL)  # any relay goes too, and a broken driver cannot hang in its exit handlers


def _follow(parent: int) -> None:
    """Ends this process when its parent is gone, even while the driver hangs."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def _serve(channel: Channel) -> None:
    hello, _ = channel.receive(Hello)
    port = _open_port(hello)
    instance = Instance(port, hello.validate)
    if hello.backend is None:
        channel.send(Reply(devices=instance.identities()))
        return
    backend = _open_backend(hello, instance)
    channel.send(Reply())
    shapes: dict[int, Shape] = {}
    seconds = 0.0
    while True:
        try:
            request, blobs = channel.receive(Request)
        except EOFError:
            break
        if shape := msgspec.msgpack.decode(request.shape, type=Shape | None):
            shapes[request.slot] = shape
        trips = port.round_trips
        reply, outputs = _run(backend, request.slot, shapes[request.slot], blobs)
        if hello.validate:
            _check_layer()
        before, seconds = seconds, port.driver_seconds()
        channel.send(replace(reply, driver_seconds=seconds - before, round_trips=port.round_trips - trips), outputs)
        del outputs
    backend.close()
    instance.close()
    _check_layer()
    channel.send(Reply())


def _open_port(hello: Hello) -> Port:
    return LocalPort(hello.route.loader)


def _open_backend(hello: Hello, instance: Instance) -> Backend:
    return Executor(instance.physical(hello.route.ordinal))


def _run(backend: Backend, slot: int, shape: Shape, blobs: list[bytes]) -> tuple[Reply, list[bytes]]:
    try:
        outputs = backend.run(slot, shape, blobs)
    except (InputError, UnsupportedError) as error:
        return Reply(error=(type(error).__name__, str(error))), []
    return Reply(labels=tuple(outputs)), list(outputs.values())


def _check_layer() -> None:
    if found := _LAYER_ERROR.search(os.pread(_LOG, os.fstat(_LOG).st_size, 0).decode(errors="replace")):
        raise ValidationLayerError(f"the validation layer objects: {' '.join(found[1].split())[:1000]}")
