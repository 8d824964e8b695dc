"""What the optional parts of `gpuval setup` share: a scratch folder with a pip of its own, and running a tool."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuval.base.errors import GpuvalError


def run(purpose: str, *command: str | Path) -> None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise GpuvalError(f"cannot {purpose}: {command[0]}: {error.strerror}") from None
    if done.returncode:
        lines = (done.stdout + done.stderr).strip().splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])
        raise GpuvalError(f"cannot {purpose}: {cause.strip()}")


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="gpuval-build-") as folder:
            yield Path(folder)
    except OSError as error:
        raise GpuvalError(f"{error.filename or 'the temporary folder'}: cannot build: {error.strerror}") from None


def pip(folder: Path, *arguments: str | Path) -> None:
    """The user's environment may have no pip, and must not gain packages."""
    if not (folder / "venv").exists():
        run("make a build environment", sys.executable, "-m", "venv", folder / "venv")
    run("download from PyPI", folder / "venv/bin/python", "-m", "pip", "--quiet", *arguments)
