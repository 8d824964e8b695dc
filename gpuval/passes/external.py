"""Passes that are not ours: any program, or a user's Python. Their sites are found by alignment."""

import os
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuval.base.cache import toolchain_dir
from gpuval.base.errors import GpuvalError
from gpuval.base.files import read_bytes
from gpuval.base.lifeline import lifeline, tie
from gpuval.passes.base import Change, Pass, PassError, spec_of
from gpuval.passes.contract import Contract
from gpuval.passes.rewriter.pattern import PatternPass, RecordedChanges
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES

_STDERR_BYTES = 2000  # that are kept
_POLL_SECONDS = 0.02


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

    def run(self, binary: bytes, timeout: float) -> bytes:
        program, *words = shlex.split(self.command)
        with tempfile.TemporaryDirectory(prefix="gpuval-") as folder:
            source, target, log = Path(folder, "in.spv"), Path(folder, "out.spv"), bytearray()
            source.write_bytes(binary)
            words = [word.replace("{in}", str(source)).replace("{out}", str(target)) for word in words]
            failure = _run([_program(program), *words], target, log, timeout)
            if failure or not target.exists():
                said = " ".join(log.decode(errors="replace").split())
                raise PassError((failure or "it wrote no output file") + (f": {said}" if said else ""))
            return read_bytes(target, MAX_MODULE_BYTES)


def _program(name: str) -> str:
    """The user's own comes before that of `gpuval setup`."""
    if path := shutil.which(os.path.expanduser(name)) or shutil.which(name, path=toolchain_dir() / "bin"):
        return path
    raise ValueError(f"there is no program {name!r}")


def _run(line: list[str], target: Path, log: bytearray, timeout: float) -> str:
    """Why it failed, or "". Neither it nor its children outlive this call, or gpuval."""
    inherited, held = lifeline()
    with inherited, held:
        try:
            process = subprocess.Popen(
                line,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[inherited.fileno()],
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot start {line[0]}: {error.strerror}"
        with process:
            try:
                tie(inherited, process.pid)
                if failure := _watch(process, target, log, timeout):
                    return failure
            finally:
                os.killpg(process.pid, signal.SIGKILL)
    if (status := process.returncode) < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exit status {status}" if status else ""


def _watch(process: "subprocess.Popen[bytes]", target: Path, log: bytearray, timeout: float) -> str:
    """Waits until it ends or passes a limit. It is left unreaped, so that its group's number stays ours."""
    assert process.stderr
    deadline, open_pipes = time.monotonic() + timeout, [process.stderr.fileno()]
    while True:
        ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)
        for pipe in select.select(open_pipes, [], [], 0 if ended else _POLL_SECONDS if open_pipes else 0.001)[0]:
            said = os.read(pipe, 1 << 16)
            log += said[: _STDERR_BYTES - len(log)]
            open_pipes = open_pipes if said else []
        with suppress(OSError):
            if target.stat().st_size > MAX_MODULE_BYTES:
                return f"its output is over the limit of {MAX_MODULE_BYTES >> 20} MiB"
        if ended:
            return ""
        if time.monotonic() > deadline:
            return f"no result in {timeout:g} s"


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
    """Turns whatever a user's code raises into one line that points into that code."""
    try:
        yield
    except (Exception, SystemExit) as error:
        ours = str(Path(__file__).parent.parent) + os.sep
        frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if not f.filename.startswith((ours, "<"))]
        where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        kind = "" if isinstance(error, GpuvalError) else f"{type(error).__name__}: "
        raise failure(f"{lead}{kind}{' '.join(str(error).split())}{where}") from error
