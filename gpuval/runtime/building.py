"""What the optional parts of `gpuval setup` share: a scratch folder with a pip of its own, and running a tool."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuval.base.errors import GpuvalError
from gpuval.base.processes.programs import run_program


def run(purpose: str, *command: str | Path) -> None:
    """Run a build tool. If it fails, raise "cannot `purpose`" with its first error."""
    try:
        done = run_program(command)
    except OSError as error:
        raise GpuvalError(f"cannot {purpose}: {command[0]}: {error.strerror}") from None
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace")
        lines = output.strip().splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])
        raise GpuvalError(f"cannot {purpose}: {cause.strip()}")


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """Yield a temporary folder to build in."""
    try:
        with tempfile.TemporaryDirectory(prefix="gpuval-build-") as folder:
            yield Path(folder)
    except OSError as error:
        raise GpuvalError(f"{error.filename or 'the temporary folder'}: cannot build: {error.strerror}") from None


def pip(folder: Path, *arguments: str | Path) -> None:
    """Run pip from a new environment in `folder`. The user's may have no pip, and must not gain packages."""
    if not (folder / "venv").exists():
        run("make a build environment", sys.executable, "-m", "venv", folder / "venv")
    run("download from PyPI", folder / "venv/bin/python", "-m", "pip", "--quiet", *arguments)
