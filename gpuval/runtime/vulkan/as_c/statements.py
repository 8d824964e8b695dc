"""Turns the executor's transcript of a Job into the body of a C function."""

from collections.abc import Iterator
from typing import Any

from gpuval.runtime.vulkan.as_c.declarations import declare_variable
from gpuval.runtime.vulkan.as_c.expressions import Expressions, Verbatim, lay_out_call, write_bytes_in_place
from gpuval.runtime.vulkan.as_c.text import write_comment, write_string
from gpuval.runtime.vulkan.as_c.transcript import Bound, Called, ReadBack, Transcript, Written
from gpuval.runtime.vulkan.binding import ffi
from gpuval.runtime.vulkan.commands import END_MARK
from gpuval.runtime.vulkan.marshal import Out

_FEW_BYTES = 16  # so many are written in place. A buffer that only repeats so many is written as those.
_ADDRESS_BYTES = 8
_MARGIN = len("    CHECK();")


class Statements:
    """The statements for one Job. They take its module under test from `shader` and `shader_size`."""

    def __init__(self, transcript: Transcript, under_test: bytes, arrays: dict[bytes, str]) -> None:
        """`arrays` gains a name for each array of bytes that the statements use."""
        self._transcript, self._under_test, self._arrays = transcript, under_test, arrays
        self._names = transcript.names
        self._expressions = Expressions(transcript.names, self._write_bytes)
        self._addresses: dict[bytes, str] = {}  # the variable of each device address, by its placeholder's bytes
        self._used_mappings = {each.mapping for each in transcript.events if isinstance(each, Written | ReadBack)}
        self._lines: list[str] = []

    def write(self) -> list[str]:
        """Return the statements in order. One may take several lines."""
        labels = enumerate(self._transcript.labels)
        for event in self._transcript.events:
            match event:
                case Called():
                    self._call(event)
                case Bound():
                    self._bind(event)
                case Written():
                    self._write(event)
                case ReadBack(is_end_mark=True):
                    mark = write_string(END_MARK.decode())
                    self._lines.append(f"check_end_mark({self._names[event.mapping]}, {mark});")
                case ReadBack():
                    index, label = next(labels)
                    copy = f"copy_bytes({self._names[event.mapping]}, {event.size})"
                    self._lines += [write_comment(label), f"outputs[{index}] = {copy};"]
                    if label in self._transcript.padded_depths:
                        self._lines.append(f"for (size_t at = 3; at < {event.size}; at += 4) outputs[{index}][at] = 0;")
        return self._lines

    def _call(self, call: Called) -> None:
        signature, values = ffi.typeof(f"PFN_vk{call.function}"), list(call.arguments)
        if call.function == "WaitForFences":  # the executor waits for ever, since its parent keeps the time
            values[-1] = Verbatim("TIME_LIMIT * 1000000000ull")
        if call.function == "CreateShaderModule" and values[1]["pCode"] == self._under_test:
            values[1] = {"codeSize": Verbatim("shader_size"), "pCode": Verbatim("shader")}
        elif call.function == "CreateShaderModule":
            self._arrays.setdefault(values[1]["pCode"], f"spirv{len(self._arrays)}")
        arguments = [
            self._declare(ctype.item, value) if isinstance(value, Out) else self._expressions.write(ctype, value)
            for ctype, value in zip(signature.args, values, strict=True)
        ]
        code = lay_out_call(f"vk{call.function}", arguments, _MARGIN)
        if call.address:
            self._addresses[call.address.to_bytes(_ADDRESS_BYTES, "little")] = self._names[call.address]
            code = f"uint64_t {self._names[call.address]} = {code}"
        elif signature.result.kind == "enum":
            code = f"CHECK({code})"
        self._lines.append(f"{code};")

    def _declare(self, handle_type: Any, out: Out) -> str:
        """Declare the variable that a call fills with handles, and return a pointer to it."""
        handles = out.view("uint64_t")
        name = self._names[handles[0]].removesuffix("[0]")
        is_array = len(handles) > 1
        self._lines += ["", declare_variable(handle_type, f"{name}[{len(handles)}]" if is_array else name) + ";"]
        return name if is_array else f"&{name}"

    def _bind(self, bound: Bound) -> None:
        handle = self._names[bound.handle]
        if bound.kind == "Image":
            self._lines.append(f"bind_image({handle});")
        else:
            flags = "VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT" if bound.has_address else "0"
            variable = f"char *{self._names[bound.mapping]} = " if bound.mapping in self._used_mappings else ""
            self._lines.append(f"{variable}bind_and_map_buffer({handle}, {flags});")

    def _write(self, written: Written) -> None:
        target, data = self._names[written.mapping], written.data
        if len(data) > _FEW_BYTES and data[_FEW_BYTES:] == data[:-_FEW_BYTES]:
            pattern = self._write_bytes(data[:_FEW_BYTES])
            self._lines.append(f"repeat_bytes({target}, {len(data)}, {pattern}, {_FEW_BYTES});")
        elif data:
            source = self._write_bytes(data)
            self._lines.append(f"memcpy({target}, {source}, {len(data)});")

    def _write_bytes(self, data: bytes) -> str:
        """Return a pointer to these bytes. Any device address among them is first put in by a statement."""
        places = list(self._find_addresses(data))
        if len(data) <= _FEW_BYTES and not places:
            return write_bytes_in_place(data)
        name = self._arrays.setdefault(data, f"data{len(self._arrays)}")
        self._lines += [f"memcpy((char *){name} + {at}, &{address}, {_ADDRESS_BYTES});" for at, address in places]
        return f"(void *){name}"

    def _find_addresses(self, data: bytes) -> Iterator[tuple[int, str]]:
        """Yield the offset and the variable of each device address in these bytes."""
        for placeholder, variable in self._addresses.items():
            offset = data.find(placeholder)
            while offset >= 0:
                yield offset, variable
                offset = data.find(placeholder, offset + _ADDRESS_BYTES)
