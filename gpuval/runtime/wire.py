"""What a Worker and its process say to each other. A message is a small header and then blobs, which go uncopied."""

import io
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from gpuval.runtime.job import Job
from gpuval.runtime.limits import ShaderLimits

Header = TypeVar("Header")
OWN_FAULT = 70  # the exit status of a worker process whose own code has failed, and not its driver
_JOIN_BELOW = 1 << 18
_MOST_BYTES_KEPT = 32 << 20  # a larger Job's bytes are freed as soon as it is done


class Route(Struct, frozen=True, omit_defaults=True):
    """The way to one device: its Vulkan loader and driver, and the relay if it is remote."""

    loader: str = "libvulkan.so.1"
    icd: str = ""  # the manifest of the one driver to load
    ordinal: int = 0  # among that driver's devices
    relay: tuple[str, ...] = ()  # the command that starts a relay, for a remote device that adb does not reach
    serial: str = ""  # of a device that adb reaches
    as_phone: bool = False  # the device is behind the limits of Android's 2022 baseline

    @property
    def remote(self) -> bool:
        return bool(self.relay or self.serial)


class Identity(Struct, frozen=True):
    """A device's name, driver and versions, as Vulkan reports them."""

    model: str
    driver: str
    driver_version: str
    vendor: str
    kind: str
    api_version: str
    uuid: str = ""  # tells two GPUs of one model apart; a software driver's says nothing, and is left out
    fraction_bits: tuple[int, int, int] = (8, 4, 8)  # of a place in a texture, of its level, and of a vertex in a pixel
    limits: ShaderLimits = ShaderLimits()


class Hello(Struct, frozen=True):
    """The first message to a worker process: which device and back end to open."""

    route: Route
    backend: str | None  # None only lists the driver's devices
    validate: bool = False
    robust: bool = True  # with robust buffer access
    quick_compiles: bool = False  # see `Worker.prefer_quick_compiles`


class JobShape(Struct, frozen=True):
    """A Job without the bytes of its resources. Jobs of one shape share all their Vulkan objects.

    A stencil's bytes and those of a Write are part of the shape.
    """

    job: Job
    sizes: dict[str, int]  # of the resources that have bytes, in the order in which those are sent


class Request(Struct, frozen=True, array_like=True):
    """The message that asks a worker process to run one Job. The resources' bytes follow it."""

    slot: int
    shape: msgspec.Raw  # the JobShape that the slot holds from now on, or nil to use the one it has


class Reply(Struct, frozen=True, omit_defaults=True):
    """A worker process's answer: the labels of a Job's outputs, a list of devices, or an error."""

    labels: tuple[str, ...] = ()
    devices: tuple[Identity, ...] = ()
    driver_seconds: float = 0.0
    round_trips: int = 0
    error: tuple[str, str] | None = None  # the name of its class, and its message
    fatal: bool = False  # the process is of no more use
    # If set, this is no answer yet, but a notice that bytes move to or from a remote device, or have ceased to.
    transferring: bool | None = None


class LastPayload:
    """The bytes that each resource had in the last Job. Most of the next Job's are the same, and need not be sent.

    A Worker and its process each have one, and pass every Job through it. An empty blob stands for the last bytes.
    """

    def __init__(self) -> None:
        self._by_name: dict[str, bytes] = {}

    def shorten(self, payload: dict[str, bytes]) -> list[bytes]:
        """Return the blobs to send for the bytes of a Job's resources."""
        last = self._by_name
        self._keep(payload)
        return [b"" if last.get(name) == data else data for name, data in payload.items()]

    def restore(self, names: Iterable[str], blobs: list[bytes]) -> list[bytes]:
        """Return the bytes of these resources, from the blobs that `shorten` gave."""
        payload = {name: blob or self._by_name[name] for name, blob in zip(names, blobs, strict=True)}
        self._keep(payload)
        return list(payload.values())

    def _keep(self, payload: dict[str, bytes]) -> None:
        self._by_name = payload if sum(map(len, payload.values())) <= _MOST_BYTES_KEPT else {}


class _PatientSocket(io.RawIOBase):
    """A socket that calls `on_wait` whenever its timeout passes, and then waits on."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.on_wait: Callable[[], None] = lambda: None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        while True:
            try:
                return self._connection.recv_into(buffer)
            except TimeoutError:
                self.on_wait()

    def send_all(self, data: bytes) -> None:
        unsent = memoryview(data).cast("B")
        while unsent:
            try:
                unsent = unsent[self._send_at_once(unsent) or self._connection.send(unsent) :]
            except TimeoutError:
                self.on_wait()

    def _send_at_once(self, data: memoryview) -> int:
        """Send what fits in the socket's buffer, and return how much that was.

        A send with a timeout first waits until three quarters of the buffer are free. A Worker that sends Jobs ahead
        would then wait for a process which is itself waiting to send a large reply.
        """
        timeout = self._connection.gettimeout()
        if timeout is None:
            return 0
        self._connection.setblocking(False)
        try:
            return self._connection.send(data)
        except BlockingIOError:
            return 0
        finally:
            self._connection.settimeout(timeout)


class Channel:
    """One end of the socket between a Worker and its process, which carries whole messages."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._socket = _PatientSocket(connection)
        self._reader = io.BufferedReader(self._socket, 1 << 16)
        self._decoder = msgspec.msgpack.Decoder(tuple[msgspec.Raw, list[int]])

    def call_while_waiting(self, on_wait: Callable[[], None], interval: float) -> None:
        """Have `on_wait` called after each `interval` seconds in which nothing moves. It may raise to end the wait."""
        self._socket.on_wait = on_wait
        if self.connection.gettimeout() != interval:
            self.connection.settimeout(interval)

    def send(self, header: Struct, blobs: Sequence[bytes] = ()) -> None:
        """Send one message. Small blobs are joined to the header, to save system calls."""
        sizes = [len(blob) for blob in blobs]
        encoded = msgspec.msgpack.encode((header, sizes))
        parts = [len(encoded).to_bytes(4, "little") + encoded, *blobs]
        if sum(sizes) < _JOIN_BELOW:
            parts = [b"".join(parts)]
        for part in filter(None, parts):
            self._socket.send_all(part)

    def receive(self, kind: type[Header]) -> tuple[Header, list[bytes]]:
        """Return the next message's header and blobs. Raise EOFError if the other end has closed."""
        header_size = int.from_bytes(self._read(4), "little")
        header, sizes = self._decoder.decode(self._read(header_size))
        return msgspec.msgpack.decode(header, type=kind), [self._read(size) if size else b"" for size in sizes]

    def close(self) -> None:
        """Close this process's copy of the socket."""
        self.connection.close()

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise EOFError
        return data
