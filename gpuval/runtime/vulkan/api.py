"""Vulkan functions by name, through a port."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gpuval.runtime.vulkan.binding import ffi
from gpuval.runtime.vulkan.marshal import Frame, Out
from gpuval.runtime.vulkan.port import CallResult, Port


class Call(NamedTuple):
    """A Vulkan call with its arguments already laid out in memory, so that it can be repeated cheaply."""

    frame: bytes
    function: int
    arguments: list[int]
    checked: str


class Api:
    """A table of Vulkan functions, called by name through a Port."""

    def __init__(self, port: Port) -> None:
        self.port = port
        self._functions: dict[str, CallResult] = {
            "GetInstanceProcAddr": CallResult(port, port.entry.to_bytes(8, "little"))
        }

    def load(self, getter: str, handle: int, names: Iterable[str]) -> None:
        """Looks functions up together, as one at a time would cost a round trip each."""
        self._functions |= {name: self.call(getter, handle, f"vk{name}") for name in names}

    def has(self, name: str) -> bool:
        return self._functions[name].value != 0

    def call(self, name: str, *values: Any, checked: bool = True) -> CallResult:
        call, frame = self._lay_out(name, values)
        answer = self.make(call if checked else call._replace(checked=""))
        # The port works in order, so the next call may have the arena.
        for address, out in frame.outs:
            out.answer = self.port.read(address, len(out.initial))
        return answer

    def get(self, name: str, *values: Any) -> CallResult:
        """Calls a function whose last argument, left out here, receives a handle."""
        out = Out(bytes(8))
        self.call(name, *values, out)
        return out.answer

    def query(self, name: str, type_name: str, *values: Any) -> Out:
        """Calls a function whose last argument, left out here, receives a struct."""
        out = Out.of(type_name)
        self.call(name, *values, out)
        return out

    def enumerate(self, name: str, type_name: str, *values: Any) -> Any:
        count = Out(bytes(4))
        self.call(name, *values, count, 0)
        items = Out.of(type_name, count.answer.value)
        self.call(name, *values, [count.answer.value], items)
        return items.view(type_name)

    def prepare(self, name: str, *values: Any) -> Call:
        return self._lay_out(name, values)[0]

    def make(self, call: Call) -> CallResult:
        if call.frame:
            self.port.write(self.port.arena, call.frame)
        return self.port.call(call.function, call.arguments, call.checked)

    def _lay_out(self, name: str, values: tuple[Any, ...]) -> tuple[Call, Frame]:
        signature = ffi.typeof(f"PFN_vk{name}")
        frame = Frame(self.port.arena)
        arguments = [frame.argument(ctype, value) for ctype, value in zip(signature.args, values, strict=True)]
        checked = f"vk{name}" if signature.result.kind == "enum" else ""
        return Call(bytes(frame.data), self._functions[name].value, arguments, checked), frame
