"""Starts child processes, ties them to this one, and ends them.

Each child leads a session of its own. So Ctrl-C reaches only gpuval, and one signal reaches the child together with
all that it started.

The tie is a pipe, the lifeline. The parent holds its write end. When that closes, however the parent ended, the kernel
signals the child's process group. No code has to run in the child, which may be hanging in a driver.
"""

import fcntl
import gc
import os
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from gpuval.base.processes.forks import reset_in_forks

NO_STREAM = subprocess.DEVNULL
PIPE = subprocess.PIPE
Stream = int | IO[bytes] | None  # a descriptor, a file, NO_STREAM, PIPE, or None for this process's own

_FIRST_PAUSE_SECONDS = 0.0001
_LONGEST_PAUSE_SECONDS = 0.02


class _Lifeline:
    """The pipe that ties one child to this process."""

    def __init__(self) -> None:
        read_end, write_end = os.pipe()
        self.child_end = open(read_end, "rb", buffering=0)  # noqa: SIM115
        self.parent_end = open(write_end, "wb", buffering=0)  # noqa: SIM115
        self.keep_in_next_fork = False
        reset_in_forks(self)

    def tie(self, group: int, gentle: bool) -> None:
        """Have the kernel signal a process group when the parent's end closes: SIGTERM if `gentle`, else SIGKILL."""
        fcntl.fcntl(self.child_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(self.child_end, fcntl.F_SETSIG, signal.SIGTERM if gentle else signal.SIGKILL)
        fcntl.fcntl(self.child_end, fcntl.F_SETFL, os.O_ASYNC)
        self.child_end.close()

    def close(self) -> None:
        """Close this process's ends of the pipe."""
        self.parent_end.close()
        self.child_end.close()

    def reset_after_fork(self) -> None:
        """Close the fork's copy of the parent's end, which would keep the child alive after the parent's death."""
        if not self.keep_in_next_fork:
            self.parent_end.close()
        self.keep_in_next_fork = False


class ChildProcess:
    """A running child that cannot outlive this process. It also ends when this object is collected."""

    def __init__(self, pid: int, lifeline: _Lifeline, popen: "subprocess.Popen[bytes] | None" = None) -> None:
        """Take charge of a process that has been started and tied. Use `start` or `fork` to get one."""
        self.pid = pid
        self.stdin = popen.stdin if popen else None
        self.stdout = popen.stdout if popen else None
        self.stderr = popen.stderr if popen else None
        self._parent_pid = os.getpid()
        self._lifeline = lifeline
        self._status: int | None = None
        self._finalizer = weakref.finalize(self, _kill_and_reap, self._parent_pid, pid, lifeline, popen)

    @classmethod
    def start(
        cls,
        command: Sequence[str | Path],
        *,
        stdin: Stream = NO_STREAM,
        stdout: Stream = None,
        stderr: Stream = None,
        environment: Mapping[str, str] | None = None,
        folder: str | Path | None = None,
        shared_descriptors: Sequence[int] = (),
        gentle: bool = False,
    ) -> Self:
        """Start a program, or raise OSError. A `gentle` child gets SIGTERM and not SIGKILL when its parent dies."""
        lifeline = _Lifeline()
        try:
            popen = subprocess.Popen(
                command,
                bufsize=1 << 16,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=environment,
                cwd=folder,
                pass_fds=[lifeline.child_end.fileno(), *shared_descriptors],
                start_new_session=True,
            )
        except BaseException:
            lifeline.close()
            raise
        lifeline.tie(popen.pid, gentle)
        return cls(popen.pid, lifeline, popen)

    @classmethod
    def fork(cls, main: Callable[[], None], handed_over: "ChildProcess | None" = None) -> Self:
        """Run `main` in a gentle child that is a copy of this process, which spares it all imports.

        `handed_over` is another child of this process. From now on it is tied to the new one, which may talk to it.
        """
        sys.stdout.flush()
        lifeline = _Lifeline()
        if handed_over:
            handed_over._lifeline.keep_in_next_fork = True
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                gc.freeze()  # the parent's garbage is the parent's to finalise
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                main()
            finally:
                os._exit(1)
        lifeline.tie(pid, gentle=True)
        if handed_over:
            handed_over._lifeline.close()
        return cls(pid, lifeline)

    @property
    def is_ours(self) -> bool:
        """Whether this process started it. Only then can it be asked for its exit status."""
        return os.getpid() == self._parent_pid

    def poll(self) -> int | None:
        """Return the exit status, or None while it runs. A negative status is the signal that killed it."""
        return self._read_status(os.WNOHANG)

    def wait(self, seconds: float | None = None) -> int | None:
        """Wait until it ends, and return its exit status. Return None if `seconds` pass first."""
        if seconds is None:
            return self._read_status(0)
        deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return self._status

    def ask_to_stop(self) -> None:
        """Tell a gentle child to clean up and end, as the death of its parent would."""
        if self._finalizer.alive:
            _signal_group(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        """End it and all that it started, at once. In a fork of its parent, only let go of it."""
        self._finalizer()

    def _read_status(self, options: int) -> int | None:
        if self._status is None and self._finalizer.alive:
            # WNOWAIT leaves it unreaped, so that no other process can get its group's number before `kill`.
            ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | options)
            if ended is not None:
                self._status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        return self._status


def _signal_group(leader: int, number: int) -> None:
    try:
        os.killpg(leader, number)
    except ProcessLookupError:  # a fork that has not yet made its group
        with suppress(ProcessLookupError):
            os.kill(leader, number)


def _kill_and_reap(parent_pid: int, pid: int, lifeline: _Lifeline, popen: "subprocess.Popen[bytes] | None") -> None:
    if os.getpid() == parent_pid:
        _signal_group(pid, signal.SIGKILL)
        if popen:
            with suppress(BrokenPipeError), popen:  # closes its pipes, and reaps it
                pass
        else:
            os.waitpid(pid, 0)
    elif popen:
        popen.poll()  # learns that it is no child of this process, and so does not warn that it was left running
    lifeline.close()
