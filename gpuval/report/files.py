"""Writing several reports."""

import sys
from collections.abc import Callable
from pathlib import Path

from gpuval.base.errors import InputError


def write_each(*reports: tuple[Path | None, Callable[[Path], object]]) -> bool:
    """Whether all that have a path were written. One that cannot be is named, and does not cost the others."""
    written = True
    for path, write in reports:
        try:
            if path:
                write(path)
        except InputError as error:
            print(f"gpuval: {error}", file=sys.stderr)
            written = False
    return written
