"""Runs a Job on the executor with no driver behind its port, and notes each write, read and call.

Whatever a driver would give back, such as a handle or an address, is a *placeholder*: a number that stands for a
variable of the program.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from gpuval.runtime.job import Job, Read, Timestamp
from gpuval.runtime.shapes import payload, shape_of
from gpuval.runtime.vulkan.api import Api, Call
from gpuval.runtime.vulkan.as_c.any_device import AnyDevice, Requirements
from gpuval.runtime.vulkan.as_c.declarations import spell_type
from gpuval.runtime.vulkan.as_c.text import make_name_part
from gpuval.runtime.vulkan.binding import ffi
from gpuval.runtime.vulkan.commands import END_BUFFER, END_MARK
from gpuval.runtime.vulkan.device import LogicalDevice, Owner
from gpuval.runtime.vulkan.executor import Executor
from gpuval.runtime.vulkan.marshal import Out
from gpuval.runtime.vulkan.memory import WHOLE_SIZE, BoundMemory, Unbound
from gpuval.runtime.vulkan.physical import Physical
from gpuval.runtime.vulkan.plan import list_padded_depths
from gpuval.runtime.vulkan.port import CallResult
from gpuval.runtime.wire import JobShape

_FIRST_PLACEHOLDER = 0xE3A9_5C71_B6D4_0000  # arbitrary, so that no size or input has the value of one
_HANDLE_BYTES = 8


class Called(NamedTuple):
    """A call of a Vulkan function, with its arguments as `marshal.py` takes them."""

    function: str
    arguments: tuple[Any, ...]
    address: int = 0  # the placeholder of the device address that it returns, if it does


class Bound(NamedTuple):
    """Memory was given to a buffer or an image."""

    kind: str  # "Buffer" or "Image"
    handle: int
    mapping: int  # the placeholder of the host's address for it, or 0
    has_address: bool


class Written(NamedTuple):
    """The host wrote to the start of a mapped buffer."""

    mapping: int
    data: bytes


class ReadBack(NamedTuple):
    """The host read an output, or the mark that the Job's last command leaves."""

    mapping: int
    size: int
    is_end_mark: bool


Event = Called | Bound | Written | ReadBack


class Transcript(NamedTuple):
    """All that the executor did for one Job."""

    events: list[Event]
    names: dict[int, str]  # a C expression for each placeholder
    labels: list[str]  # of the outputs, in the order in which they were read
    padded_depths: list[str]  # the labels of those whose every fourth byte is cleared


def transcribe(job: Job, requirements: Requirements) -> Transcript:
    """Return what the executor does to run a Job, and add what it asks of the device to `requirements`."""
    job = replace(job, steps=tuple(step for step in job.steps if not isinstance(step, Timestamp)))
    port = _NotingPort()
    executor = Executor(AnyDevice(_NotingApi(port), requirements), _OpenDevice)
    outputs = executor.run(0, msgspec.msgpack.decode(shape_of(job), type=JobShape), list(payload(job).values()))
    executor.close()
    return Transcript(port.events, port.names, list(outputs), list_padded_depths(job))


class _NotingPort:
    """A Port that only takes notes."""

    arena = entry = round_trips = 0

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.names: dict[int, str] = {}
        self.end_mapping = 0
        self._counts: dict[str, int] = {}

    def add_placeholder(self, expression: str) -> int:
        """Return a new placeholder for this C expression."""
        placeholder = _FIRST_PLACEHOLDER + len(self.names)
        self.names[placeholder] = expression
        return placeholder

    def name_variable(self, stem: str) -> str:
        """Return a name that no other variable has."""
        self._counts[stem] = self._counts.get(stem, 0) + 1
        return f"{stem}{self._counts[stem]}"

    def answer(self, *values: int) -> CallResult:
        """Return the answer of a driver that gave these 64-bit values."""
        return CallResult(self, b"".join(value.to_bytes(_HANDLE_BYTES, "little") for value in values))

    def write(self, address: int, data: bytes) -> None:
        self.events.append(Written(address, data))

    def read(self, address: int, size: int) -> CallResult:
        is_end_mark = address == self.end_mapping
        self.events.append(ReadBack(address, size, is_end_mark))
        return CallResult(self, END_MARK if is_end_mark else b"")

    def call(self, function: int, arguments: Sequence[int], checked: str = "") -> CallResult:
        raise AssertionError("calls are noted by _NotingApi, before their arguments lose their types")

    def sync(self) -> None:
        """Do nothing, since nothing is queued."""

    def driver_seconds(self) -> float:
        return 0.0


class _NotingApi(Api):
    """An Api that notes each call before it is laid out as bytes, so that the program can name every member."""

    port: _NotingPort

    def __init__(self, port: _NotingPort) -> None:
        super().__init__(port)
        self._prepared: list[Called] = []

    def load(self, getter: str, handle: int, names: Iterable[str]) -> None:
        """Do nothing, since the program looks up each function that it names."""

    def call(self, name: str, *values: Any, checked: bool = True) -> CallResult:
        signature = ffi.typeof(f"PFN_vk{name}")
        for ctype, value in zip(signature.args, values, strict=True):
            if isinstance(value, Out):
                self._give_handles(value, ctype.item)
        address = 0
        if name.startswith("GetBufferDeviceAddress"):
            address = self.port.add_placeholder(self.port.name_variable("address"))
        self.port.events.append(Called(name, values, address))
        return self.port.answer(address)

    def prepare(self, name: str, *values: Any) -> Call:
        self._prepared.append(Called(name, values))
        return Call(b"", len(self._prepared) - 1, [], "")

    def make(self, call: Call) -> CallResult:
        self.port.events.append(self._prepared[call.function])
        return self.port.answer(0)

    def _give_handles(self, out: Out, handle_type: Any) -> None:
        """Fill an output parameter with placeholders: those of a new variable, or of the elements of an array."""
        kind = spell_type(handle_type).removeprefix("Vk")
        name, count = self.port.name_variable(kind[0].lower() + kind[1:]), len(out.initial) // _HANDLE_BYTES
        expressions = [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]
        out.answer = self.port.answer(*map(self.port.add_placeholder, expressions))


class _OpenDevice(LogicalDevice):
    """The device that `device.c` has opened. That also chooses the queue family and each object's memory type."""

    def __init__(self, physical: Physical, extensions: set[str]) -> None:
        assert isinstance(physical.api, _NotingApi)
        self._port = physical.api.port
        self.physical, self.api, self.extensions, self.draws = physical, physical.api, extensions, True
        self.handle, self.queue, self.family = map(self._port.add_placeholder, ("device", "queue", "queue_family"))

    def bind_memory(self, owner: Owner, objects: Sequence[Unbound], has_addresses: bool) -> BoundMemory:
        port, bound = self._port, BoundMemory({}, [])
        for index, (kind, key, handle, is_mapped) in enumerate(objects):
            if purpose := make_name_part(_describe(key)):
                port.names[handle] += f"_{purpose}"
            mapping = port.add_placeholder(f"in_{port.names[handle]}") if is_mapped else 0
            if is_mapped:
                bound.mapped[key] = port.answer(mapping), 0
                # `device.c` keeps the allocations in this order. Flushing does no harm where memory is coherent.
                bound.incoherent.append({"memory": port.add_placeholder(f"memories[{index}]"), "size": WHOLE_SIZE})
            port.events.append(Bound(kind, handle, mapping, has_addresses))
            if key is END_BUFFER:
                port.end_mapping = mapping
        return bound

    def close(self) -> None:
        """Do nothing, since the program's runs share the device."""


def _describe(key: Hashable) -> str:
    """Return what the buffer or image with this key is for."""
    if key is END_BUFFER:
        return "end mark"
    if isinstance(key, Read):
        return f"read {key.label}"
    return key if isinstance(key, str) else "staging"
