"""Standard output and error that cannot stop a run, so that its reports are written whatever becomes of them."""

import io
import os
import sys
from typing import Any, TextIO


class ForgivingFile(io.FileIO):
    """A standard stream that drops what it cannot write, and remembers why."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.error = self.error or error
            return len(data)


def guard_streams() -> ForgivingFile:
    """Gives the file behind standard output."""
    # The next file to be opened would take the number of a stream that is closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    output = ForgivingFile(1, "w", closefd=False)
    sys.stdout = _like(sys.stdout, output)
    sys.stderr = _like(sys.stderr, ForgivingFile(2, "w", closefd=False))
    return output


def _like(stream: TextIO | None, file: ForgivingFile) -> TextIO:
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=True)
