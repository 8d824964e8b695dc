"""The worker process: one driver, and Jobs from the socket on standard input. It imports little, to start fast."""

import os
import re
import sys
from typing import Protocol

import msgspec
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.base.processes.streams import OWN_LOG, open_socket_to_parent, read_log
from gpuval.runtime.errors import ValidationLayerError
from gpuval.runtime.vulkan.executor import Executor, blame
from gpuval.runtime.vulkan.instance import Instance
from gpuval.runtime.vulkan.port import CallError, LocalPort, Port
from gpuval.runtime.wire import OWN_FAULT, Channel, Hello, JobShape, LastPayload, Reply, Request

_LAYER_ERROR = re.compile(r"Validation Error: (.*(?:\n(?!.*Validation Error).+)?)")
_LAYER_NOISE = re.compile(r"Object \d+: [^;]*;|\| MessageID = \w+( \|)?|Objects: \d+")


class Backend(Protocol):
    """The interface of what runs Jobs inside the worker process: plain Vulkan or Kompute."""

    def run(self, slot: int, shape: JobShape, blobs: list[bytes]) -> dict[str, bytes]:
        """Run one Job and return its outputs. It may empty `blobs`, to free them before the outputs are read."""

    def close(self) -> None: ...


def main() -> None:
    """Serve the parent until it hangs up or the driver fails, and then end the process."""
    channel = Channel(open_socket_to_parent())
    try:
        _serve(channel)
    except GpuvalError as failure:
        error = blame(failure) if isinstance(failure, CallError) else failure
        channel.send(Reply(error=(type(error).__name__, str(error)), fatal=True))
    except BaseException as bug:
        sys.excepthook(type(bug), bug, bug.__traceback__)
        os._exit(OWN_FAULT)
    os._exit(0)  # a broken driver could hang in its exit handlers


def _serve(channel: Channel) -> None:
    hello, _ = channel.receive(Hello)
    port = _open_port(hello, channel)
    instance = Instance(port, hello.validate)
    if hello.backend is None:
        devices = instance.identities()
        if hello.route.icd and not devices:
            from gpuval.runtime.manifests import require_loadable

            require_loadable(hello.route.icd)
        channel.send(Reply(devices=devices))
        return
    backend = _open_backend(hello, port, instance)
    channel.send(Reply(devices=() if hello.route.remote else instance.identities()))
    shapes: dict[int, JobShape] = {}
    last_payload = LastPayload()
    seconds = 0.0
    while True:
        try:
            request, blobs = channel.receive(Request)
        except EOFError:
            break
        if shape := msgspec.msgpack.decode(request.shape, type=JobShape | None):
            shapes[request.slot] = shape
        blobs = last_payload.restore(shapes[request.slot].sizes, blobs)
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


def _open_port(hello: Hello, channel: Channel) -> Port:
    if hello.route.remote:
        from gpuval.runtime.android.remote import RemotePort

        return RemotePort(hello.route, lambda transferring: channel.send(Reply(transferring=transferring)))
    return LocalPort(hello.route.loader, shared=hello.backend == "kompute")


def _open_backend(hello: Hello, port: Port, instance: Instance) -> Backend:
    if hello.backend == "vulkan":
        return Executor(instance.physical(hello.route, hello.robust))
    if not isinstance(port, LocalPort):
        raise UnsupportedError("Kompute runs only on this machine's devices")
    from gpuval.runtime.kompute.backend import Kompute

    return Kompute(hello, port, instance.physical(hello.route, hello.robust))


def _run(backend: Backend, slot: int, shape: JobShape, blobs: list[bytes]) -> tuple[Reply, list[bytes]]:
    try:
        outputs = backend.run(slot, shape, blobs)
    except (InputError, UnsupportedError) as error:
        return Reply(error=(type(error).__name__, str(error))), []
    return Reply(labels=tuple(outputs)), list(outputs.values())


def _check_layer() -> None:
    """Raise the first error that the validation layer has written to the log."""
    errors = _LAYER_ERROR.finditer(read_log(OWN_LOG))
    # A layer that is older than Slang objects to the name of that language, which means nothing to a driver.
    if found := next((each for each in errors if "Invalid source language operand" not in each[1]), None):
        words = _LAYER_NOISE.sub("", found[1]).split()
        raise ValidationLayerError(f"the validation layer objects: {' '.join(words)[:1000]}")
