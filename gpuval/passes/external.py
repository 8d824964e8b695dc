"""Passes that are not ours: any program, or a user's Python. Their sites are found by alignment."""

import os
import shlex
import shutil
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuval.base.cache import toolchain_dir
from gpuval.base.deadline import check_deadline
from gpuval.base.errors import GpuvalError
from gpuval.base.files import read_bytes
from gpuval.base.processes.programs import run_program
from gpuval.base.processes.signals import describe_exit
from gpuval.base.processes.time_limits import OutOfTimeError, StarvedError
from gpuval.passes.base import Change, Pass, PassError, spec_of
from gpuval.passes.contract import Contract
from gpuval.passes.rewriter.pattern import PatternPass, RecordedChanges
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES

_STDERR_BYTES = 2000  # that are kept


@dataclass(frozen=True)
class ExecPass(Pass):
    """Run any program, with no shell. {in} and {out} in the command stand for the two files."""

    name = "exec"

    command: str

    def __post_init__(self) -> None:
        words = shlex.split(self.command)
        if missing := [mark for mark in ("{in}", "{out}") if not any(mark in word for word in words[1:])]:
            raise ValueError(f"the command needs {' and '.join(missing)}")
        _program(words[0])

    @property
    def spec(self) -> str:
        return f"exec:{self.command}"

    def make_command_line(self, source: Path, target: Path) -> list[str]:
        """Return the program and its arguments, with these files for {in} and {out}."""
        program, *words = shlex.split(self.command)
        return [_program(program), *(word.replace("{in}", str(source)).replace("{out}", str(target)) for word in words)]

    def run(self, binary: bytes, timeout: float) -> bytes:
        """Run the program on a module, and return the module that it writes."""
        with tempfile.TemporaryDirectory(prefix="gpuval-") as folder:
            source, target = Path(folder, "in.spv"), Path(folder, "out.spv")
            source.write_bytes(binary)
            _run_until_written(self.make_command_line(source, target), target, timeout)
            return read_bytes(target, MAX_MODULE_BYTES)


def _program(name: str) -> str:
    """Return the path of a program. The user's own comes before that of `gpuval setup`."""
    if path := shutil.which(os.path.expanduser(name)) or shutil.which(name, path=toolchain_dir() / "bin"):
        return path
    raise ValueError(f"there is no program {name!r}")


def _run_until_written(command: list[str], target: Path, timeout: float) -> None:
    """Run a pass's program, and raise PassError unless it succeeds and writes `target`."""

    def check_limits() -> None:
        check_deadline()
        with suppress(OSError):
            if target.stat().st_size > MAX_MODULE_BYTES:
                raise PassError(f"its output is over the limit of {MAX_MODULE_BYTES >> 20} MiB")

    try:
        done = run_program(command, seconds=timeout, kept_bytes=_STDERR_BYTES, watch=check_limits)
    except OSError as error:
        raise PassError(f"cannot start {command[0]}: {error.strerror}") from None
    except OutOfTimeError as error:
        raise PassError(_with_log(f"no result in {timeout:g} s", error.stderr)) from None
    except StarvedError as error:
        raise GpuvalError(f"{command[0]} {error}") from None
    if done.returncode:
        raise PassError(_with_log(describe_exit(done.returncode), done.stderr))
    if not target.exists():
        raise PassError(_with_log("it wrote no output file", done.stderr))


def _with_log(failure: str, stderr: bytes) -> str:
    """Add what a program wrote to standard error to the words for its failure, on one line."""
    log = " ".join(stderr.decode(errors="replace").split())
    return f"{failure}: {log}" if log else failure


@dataclass(frozen=True)
class UserPass(Pass):
    """A Python pass, and the file or entry point that it came from."""

    inner: Pass
    source: str

    @property
    def spec(self) -> str:
        return spec_of(self.source, self.inner)

    def apply(self, ctx: Context) -> list[Change]:
        with users_code(PassError):
            given = self.inner.apply(ctx) or ()
            # An `apply` of the user's own may have edited more than the rewriter knows of.
            if isinstance(given, RecordedChanges) and type(self.inner).apply is PatternPass.apply:
                return given
            changes = list(given)
            if not all(isinstance(change, Change) for change in changes):
                raise PassError("apply must give Change objects, or nothing")
            return [Change(list(c.instructions), str(c.note), float(c.epsilon), c.contract) for c in changes]

    def contract_for(self, ctx: Context) -> Contract:
        with users_code(PassError):
            if not isinstance(contract := self.inner.contract_for(ctx), Contract):
                raise PassError("contract_for must give a Contract")
            return contract


@contextmanager
def users_code(failure: type[GpuvalError], lead: str = "") -> Iterator[None]:
    """Turn whatever a user's code raises into one line that points into that code."""
    try:
        yield
    except (Exception, SystemExit) as error:
        ours = str(Path(__file__).parent.parent) + os.sep
        frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if not f.filename.startswith((ours, "<"))]
        where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        kind = "" if isinstance(error, GpuvalError) else f"{type(error).__name__}: "
        raise failure(f"{lead}{kind}{' '.join(str(error).split())}{where}") from error
