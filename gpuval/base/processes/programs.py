"""Runs a program to its end, and collects its output."""

import math
import os
import selectors
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuval.base.processes.child import NO_STREAM, PIPE, ChildProcess
from gpuval.base.processes.time_limits import OutOfTimeError, TimeLimit

_POLL_SECONDS = 0.02
_CHUNK_BYTES = 1 << 20  # as much as any pipe holds, so that one read empties it


class ProgramOutput(NamedTuple):
    """The exit status of a program that has ended, and what it wrote."""

    returncode: int  # negative for the signal that killed it
    stdout: bytes
    stderr: bytes


def run_program(
    command: Sequence[str | Path],
    *,
    seconds: float = math.inf,
    data: bytes = b"",
    folder: str | Path | None = None,
    environment: Mapping[str, str] | None = None,
    kept_bytes: int = sys.maxsize,
    watch: Callable[[], None] = lambda: None,
) -> ProgramOutput:
    """Run a program with `data` as its standard input. Neither it nor its children outlive this call.

    Only the first `kept_bytes` of each output stream are kept. `watch` is called many times a second, and may raise
    to end the run. Raise OSError if the program cannot start, and OutOfTimeError or StarvedError after `seconds`.
    """
    stdin = PIPE if data else NO_STREAM
    child = ChildProcess.start(command, stdin=stdin, stdout=PIPE, stderr=PIPE, environment=environment, folder=folder)
    try:
        limit = TimeLimit(child.pid, seconds)
        with selectors.PollSelector() as selector:
            pipes = _Pipes(child, selector, data, kept_bytes)
            # Its end decides, and not that of its pipes, which something that it started may keep open.
            while (status := child.poll()) is None:
                limit.check()
                watch()
                if selector.get_map():
                    pipes.transfer(_POLL_SECONDS)
                else:
                    child.wait(_POLL_SECONDS)
            pipes.transfer(0)
        watch()
        return ProgramOutput(status, bytes(pipes.stdout), bytes(pipes.stderr))
    except OutOfTimeError as error:
        error.stderr = bytes(pipes.stderr)
        raise
    finally:
        child.kill()


class _Pipes:
    """The standard streams of a running program, which are served together so that none of them blocks it."""

    def __init__(self, child: ChildProcess, selector: selectors.BaseSelector, data: bytes, kept_bytes: int) -> None:
        assert child.stdout and child.stderr
        self.stdout, self.stderr = bytearray(), bytearray()
        self._selector = selector
        self._stdin = child.stdin
        self._unsent = memoryview(data)
        self._kept_bytes = kept_bytes
        selector.register(child.stdout, selectors.EVENT_READ, self.stdout)
        selector.register(child.stderr, selectors.EVENT_READ, self.stderr)
        if child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            selector.register(child.stdin, selectors.EVENT_WRITE)

    def transfer(self, seconds: float) -> None:
        """Wait up to `seconds` for a pipe to be ready, and then read or write each one that is."""
        for pipe, _ in self._selector.select(seconds):
            if pipe.fileobj is self._stdin:
                self._send()
            elif chunk := os.read(pipe.fd, _CHUNK_BYTES):
                collected: bytearray = pipe.data
                collected += chunk[: self._kept_bytes - len(collected)]
            else:
                self._selector.unregister(pipe.fileobj)

    def _send(self) -> None:
        assert self._stdin
        try:
            sent = os.write(self._stdin.fileno(), self._unsent)
        except BrokenPipeError:  # it wants no more; its exit status tells whether that is a failure
            sent = len(self._unsent)
        self._unsent = self._unsent[sent:]
        if not self._unsent:
            self._selector.unregister(self._stdin)
            self._stdin.close()
