"""Puts together one C file that runs some versions of a Job, which differ in one module."""

import textwrap
from collections.abc import Iterable, Mapping
from importlib.resources import files
from string import Template

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.job import Draw, Job
from gpuval.runtime.vulkan.as_c.any_device import Requirements
from gpuval.runtime.vulkan.as_c.declarations import declare_vulkan
from gpuval.runtime.vulkan.as_c.statements import Statements
from gpuval.runtime.vulkan.as_c.text import write_array, write_comment
from gpuval.runtime.vulkan.as_c.transcript import transcribe
from gpuval.runtime.vulkan.multisample import has_multisampled_image
from gpuval.runtime.vulkan.physical import NEWEST_MINOR

MAX_DATA_BYTES = 64 << 20  # each byte takes about four in the file


class CProgram:
    """The C code for some versions of a Job.

    For a version named NAME it defines `void run_NAME(char *outputs[])`, which gives a copy of each output in the order
    of `labels`. `open_device` of `device.c` must be called first.
    """

    def __init__(self, versions: Mapping[str, Job], module: str, robust: bool = True) -> None:
        """`module` names the one in which the Jobs differ, and `robust` turns on robust buffer access."""
        self._requirements = Requirements(robust)
        self._arrays: dict[bytes, str] = {}
        self._functions: dict[str, str] = {}  # the name for each body. Versions usually have the same, and share it.
        self._entries: list[str] = []
        for name, job in versions.items():
            transcript, shader = transcribe(job, self._requirements), job.modules[module]
            self.labels = transcript.labels
            array = self._arrays.setdefault(shader, f"spirv_of_{name}")
            body = _indent(Statements(transcript, shader, self._arrays).write())
            function = self._functions.setdefault(body, f"make_calls{len(self._functions) or ''}")
            call = f"{function}((uint32_t *){array}, {len(shader)}, outputs);"
            self._entries.append(f"static void run_{name}(char *outputs[]) {{\n    {call}\n}}")
            if has_multisampled_image(job) or any(isinstance(step, Draw) for step in job.steps):
                self._requirements.add("queue_flags & VK_QUEUE_GRAPHICS_BIT", "a queue for graphics")
        if sum(len(data.rstrip(b"\0")) for data in self._arrays) > MAX_DATA_BYTES:
            raise UnsupportedError(f"its inputs are over the limit of {MAX_DATA_BYTES >> 20} MiB for a C file")

    def write(self, heading: str, time_limit: int, main: str) -> str:
        """Return the whole file. `heading` is text, `time_limit` is in seconds for each run, and `main` is C."""
        template = Template((files(__package__) / "device.c").read_text(encoding="utf-8"))
        signature = "(uint32_t *shader, size_t shader_size, char *outputs[])"
        functions = [f"static void {name}{signature} {{\n{body}\n}}" for body, name in self._functions.items()]
        parts = {
            "time_limit": time_limit,
            "newest_minor": NEWEST_MINOR,
            "tables": self._requirements.write_tables(),
            "checks": _indent(self._requirements.write_checks()),
            "runs": "\n\n".join([*functions, *self._entries]),
            "main": main,
        }
        vulkan = declare_vulkan(template.substitute(parts, vulkan="", data=""))
        data = "\n".join(write_array(name, data) for data, name in self._arrays.items())
        return f"{write_comment(heading)}\n\n{template.substitute(parts, vulkan=vulkan, data=data)}"


def _indent(statements: Iterable[str]) -> str:
    return textwrap.indent("\n".join(statements).strip("\n"), "    ")
