"""A port reaches a driver with three operations: write memory, read memory, call a function.

A port may queue them. They happen in order, and asking for a CallResult waits for all that came before it.
"""

import ctypes
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

from gpuval.base.errors import GpuvalError
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.vulkan.binding import ffi, result_name

ARENA_BYTES = 64 << 20  # untouched pages cost nothing


class CallError(GpuvalError):
    """An error code that a Vulkan function returned. The operations queued after that call did not happen."""

    def __init__(self, function: str, code: int, remark: str = "") -> None:
        self.function, self.result = function, result_name(code)
        super().__init__(f"{function} gave {self.result}{remark}")


def check_result(function: str, register: int) -> None:
    if register & 0x8000_0000:
        raise CallError(function, (register & 0xFFFF_FFFF) - (1 << 32))


class CallResult:
    """The bytes that a call or a memory read gives back. Asking for them waits until the Port has them."""

    __slots__ = ("_port", "received")

    def __init__(self, port: "Port", received: bytes | None = None) -> None:
        self._port = port
        self.received = received

    @property
    def data(self) -> bytes:
        if self.received is None:
            self._port.sync()
            assert self.received is not None
        return self.received

    @property
    def value(self) -> int:
        return int.from_bytes(self.data, "little")


class Port(Protocol):
    """The interface to a Vulkan driver, local or remote: write its memory, read its memory, call a function."""

    arena: int  # the address of ARENA_BYTES for the arguments of a call
    entry: int  # the address of vkGetInstanceProcAddr
    round_trips: int

    def write(self, address: int, data: bytes) -> None: ...

    def read(self, address: int, size: int) -> CallResult: ...

    def call(self, function: int, arguments: Sequence[int], checked: str = "") -> CallResult:
        """With a name in `checked`, a negative VkResult raises CallError, now or at the next wait."""

    def sync(self) -> None: ...

    def driver_seconds(self) -> float: ...


class LocalPort:
    """A Port to the Vulkan loader in this process. Each operation happens at once."""

    round_trips = 0

    def __init__(self, loader: str, shared: bool = False) -> None:
        """With `shared`, libraries that are opened later find the loader's functions."""
        try:
            self._library = ctypes.CDLL(loader, ctypes.RTLD_GLOBAL if shared else ctypes.RTLD_LOCAL)
        except OSError as error:
            raise DeviceError(f"cannot open the Vulkan loader ({error})") from None
        self.entry = ctypes.cast(self._library.vkGetInstanceProcAddr, ctypes.c_void_p).value or 0
        self._memory = ffi.new("char[]", ARENA_BYTES)
        self.arena = int(ffi.cast("uintptr_t", self._memory))
        self._bytes = ffi.typeof("char *")
        self.seconds_in_calls = 0.0

    def write(self, address: int, data: bytes) -> None:
        ffi.memmove(ffi.cast(self._bytes, address), data, len(data))

    def read(self, address: int, size: int) -> CallResult:
        return CallResult(self, ffi.unpack(ffi.cast(self._bytes, address), size))

    def call(self, function: int, arguments: Sequence[int], checked: str = "") -> CallResult:
        callee = _function(function, len(arguments))
        start = time.thread_time()
        result = callee(*arguments)
        self.seconds_in_calls += time.thread_time() - start
        if checked:
            check_result(checked, result)
        return CallResult(self, result.to_bytes(8, "little"))

    def sync(self) -> None:
        """Nothing is ever queued."""

    def driver_seconds(self) -> float:
        """This thread's time inside calls, and all the time of the other threads, which are the driver's."""
        return self.seconds_in_calls + max(0.0, -time.thread_time() + time.process_time())


@cache
def _function(address: int, arity: int) -> Any:
    # No function that we call takes a float, and 64-bit ABIs pass every integer and pointer alike.
    return ffi.cast(f"uint64_t(*)({','.join(['uint64_t'] * arity)})", address)
