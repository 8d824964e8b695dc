"""Names the first pass that goes wrong, also among those that one run of spirv-opt makes, as for `-O`."""

import dataclasses
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpuval.base.deadline import check_deadline
from gpuval.base.errors import GpuvalError
from gpuval.base.processes.programs import run_program
from gpuval.base.processes.time_limits import OutOfTimeError, StarvedError
from gpuval.findings.reducing.attempts import apply_pass
from gpuval.passes.base import Pass
from gpuval.passes.external import ExecPass
from gpuval.passes.pipeline import EXEC_SECONDS
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.programs import assemble
from gpuval.spirv.tools.validation import validate

_MAX_LISTING_BYTES = 256 << 20
_HEADING = re.compile(r"^; IR (?:before pass (\S+)|after last pass)\r?$", re.MULTILINE)


def is_optimiser(each: Pass) -> bool:
    return isinstance(each, ExecPass) and Path(shlex.split(each.command)[0]).name.startswith("spirv-opt")


def find_first_wrong_step(original: bytes, passes: Sequence[Pass], shows: Callable[[bytes], bool]) -> str:
    """Return the first pass whose output `shows` the finding, if that is a pass inside spirv-opt, and else ""."""
    before, like = original, read_module(original)
    for each in passes:
        after = apply_pass(each, before)
        if each is passes[-1] or (not validate(after, like) and shows(after)):
            steps = _list_steps(each, before) if isinstance(each, ExecPass) and is_optimiser(each) else ()
            return next(
                (f"{each.spec}, at {name}" for name, made in steps if not validate(made, like) and shows(made)), ""
            )
        before = after
    return ""


def _list_steps(optimiser: ExecPass, binary: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield each of spirv-opt's passes that changes the module, in words, with the module that it leaves."""
    printing = dataclasses.replace(optimiser, command=f"{optimiser.command} --print-all")
    _, *parts = _HEADING.split(_read_listings(printing, binary))
    names, listings = parts[::2], parts[1::2]  # each listing is of the module before the pass of that name
    major, minor = read_module(binary).version
    for number, (name, before, after) in enumerate(zip(names, listings, listings[1:], strict=False), start=1):
        if after != before:
            with suppress(GpuvalError):
                yield f"--{name} (pass {number} of {len(names) - 1})", assemble(after, f"spv{major}.{minor}")


def _read_listings(optimiser: ExecPass, binary: bytes) -> str:
    with tempfile.TemporaryDirectory(prefix="gpuval-") as folder, suppress(OSError, OutOfTimeError, StarvedError):
        source, target = Path(folder, "in.spv"), Path(folder, "out.spv")
        source.write_bytes(binary)
        line = optimiser.make_command_line(source, target)
        done = run_program(line, seconds=EXEC_SECONDS, kept_bytes=_MAX_LISTING_BYTES, watch=check_deadline)
        return done.stderr.decode(errors="replace")
    return ""
