"""The port that speaks to relay.c. Operations are queued, and waiting for an answer costs one round trip."""

import contextlib
import struct
from collections.abc import Callable, Sequence

from gpuval.base.errors import GpuvalError
from gpuval.base.processes.child import PIPE, ChildProcess
from gpuval.base.processes.streams import OWN_LOG, quote_last_line
from gpuval.runtime.android import adb
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.faults import explain_signal
from gpuval.runtime.vulkan.port import CallResult, check_result
from gpuval.runtime.wire import Route

VERSION = 1
_MAGIC = b"gpuval\r\n"  # a terminal in the way would change it
_HELLO = struct.Struct("<8sQQQ")
_REQUEST = struct.Struct("<QQQ")
_WRITE, _READ, _CALL, _CHECKED_CALL, _SYNC = range(1, 6)
_EXIT_SECONDS = 3.0
_BULK_BYTES = 32 << 10  # fewer take no time worth telling apart from the driver's, on any link
_PART_BYTES = 1 << 20  # of a transfer; after each part the port reports that the link still moves


class RemotePort:
    """A Port to a driver on another device, such as a phone, through the relay program that runs there."""

    def __init__(self, route: Route, report_transfer: Callable[[bool], None]) -> None:
        """`report_transfer` gets True before each part of a large upload or download, and False after the last."""
        self._report_transfer = report_transfer
        self._unsynced_bytes = 0
        self._serial = route.serial
        self._name = f"the relay on adb:{route.serial}" if route.serial else "the relay"
        command = adb.relay_command(route.serial) if route.serial else route.relay
        try:
            self._relay = ChildProcess.start(command, stdin=PIPE, stdout=PIPE)
        except OSError as error:
            raise DeviceError(f"cannot start {command[0]}: {error.strerror}") from None
        assert self._relay.stdin and self._relay.stdout
        self._requests, self._replies = self._relay.stdin, self._relay.stdout
        self._awaited: list[tuple[CallResult, int, str]] = []
        self.round_trips = 0
        magic, version, self.arena, self.entry = _HELLO.unpack(self._receive(_HELLO.size))
        if magic != _MAGIC:
            raise DeviceError(f"{self._name} answered with {magic!r}, which is not its greeting")
        if version != VERSION:
            raise DeviceError(f"{self._name} speaks version {version}, not {VERSION}; run `gpuval setup --android`")
        if not self.entry:
            raise DeviceError(f"{self._name} found no Vulkan loader")

    def write(self, address: int, data: bytes) -> None:
        """Queue a write. Once many bytes are queued, wait until they have arrived, and report that as a transfer."""
        self._unsynced_bytes += len(data)
        if self._unsynced_bytes < _BULK_BYTES:
            self._send(_WRITE, address, len(data), data)
            return
        if self._awaited:  # the calls before it may take long, and that is the driver's time
            self.sync()
        for start in range(0, len(data), _PART_BYTES):
            self._report_transfer(True)
            part = data[start : start + _PART_BYTES]
            self._send(_WRITE, address + start, len(part), part)
            self.read(address + start, 1)  # its answer shows that the part has arrived
            self.sync()
        self._report_transfer(False)

    def read(self, address: int, size: int) -> CallResult:
        self._send(_READ, address, size)
        return self._await(size)

    def call(self, function: int, arguments: Sequence[int], checked: str = "") -> CallResult:
        packed = struct.pack(f"<{len(arguments)}Q", *arguments)
        self._send(_CHECKED_CALL if checked else _CALL, function, len(packed), packed)
        return self._await(8, checked)

    def sync(self) -> None:
        awaited, self._awaited = self._awaited, []
        self._send(_SYNC, 0, 0)
        with contextlib.suppress(BrokenPipeError):
            self._requests.flush()
        self.round_trips += 1
        self._unsynced_bytes = 0
        is_download = sum(size for _, size, _ in awaited) >= _BULK_BYTES
        for answer, size, checked in awaited:
            answer.received = self._download(size) if is_download else self._receive(size)
            if checked:
                check_result(checked, answer.value)
        if is_download:
            self._report_transfer(False)

    def driver_seconds(self) -> float:
        """Return 0, as a remote driver uses none of this machine's CPU."""
        return 0.0

    def _send(self, kind: int, address: int, size: int, data: bytes = b"") -> None:
        try:
            self._requests.write(_REQUEST.pack(kind, address, size))
            self._requests.write(data)
        except BrokenPipeError:
            raise self._death() from None

    def _await(self, size: int, checked: str = "") -> CallResult:
        self._awaited.append((CallResult(self), size, checked))
        return self._awaited[-1][0]

    def _receive(self, size: int) -> bytes:
        data = self._replies.read(size)
        if len(data) < size:
            raise self._death()
        return data

    def _download(self, size: int) -> bytes:
        """Receive one answer of a large batch. The relay is silent until the batch is done, so a byte shows it is."""
        parts = [self._receive(min(size, 1))]
        for start in range(1, size, _PART_BYTES):
            self._report_transfer(True)
            parts.append(self._receive(min(size - start, _PART_BYTES)))
        return b"".join(parts)

    def _death(self) -> GpuvalError:
        """Return the error for a relay whose stream has ended. adb exits with 0 even if the phone went away."""
        status = self._relay.wait(_EXIT_SECONDS) or 0
        words = quote_last_line(OWN_LOG)
        if self._serial and (problem := adb.trouble(self._serial)):
            return DeviceError(f"the connection was lost: {problem}")
        if status < 0 or 128 < status < 160:
            return explain_signal(-status if status < 0 else status - 128, self._name, words)
        return DeviceError(f"{self._name} ended unexpectedly, with status {status}{words}")
