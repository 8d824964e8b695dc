"""Assembling, disassembling and compiling, by SPIRV-Tools and shaderc."""

import shutil
import subprocess
from array import array
from functools import cache
from pathlib import Path

from gpuval.base.cache import toolchain_dir
from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.installs import require_finished_setup, require_whole_setup

DEFAULT_ENV = "vulkan1.1"
TARGET_ENVS = ("vulkan1.0", "vulkan1.1", "vulkan1.1spv1.4", "vulkan1.2", "vulkan1.3", "vulkan1.4")
TOOL_SECONDS = 120
_CANNOT_LOAD = 127  # the exit status where a library is missing


@cache
def find_tool(name: str) -> str:
    require_finished_setup()
    if not (path := shutil.which(name, path=toolchain_dir() / "bin")):
        require_whole_setup()
    if not (path := path or shutil.which(name)):
        raise GpuvalError(f"{name} is not installed; run `gpuval setup`")
    return path


def run_tool(
    name: str, *arguments: str, data: bytes = b"", cwd: str | Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    line = [find_tool(name), *arguments]
    try:
        done = subprocess.run(line, input=data, cwd=cwd, capture_output=True, timeout=TOOL_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"{name} did not finish in {TOOL_SECONDS} s") from None
    except OSError as error:
        require_whole_setup()
        raise GpuvalError(f"cannot run {line[0]}: {error.strerror}") from None
    if done.returncode < 0 or done.returncode == _CANNOT_LOAD:
        require_whole_setup()
    return done


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """A failed tool's first error, on one line."""
    lines = [line.strip() for line in done.stderr.decode(errors="replace").splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line] or lines
    return errors[0].removeprefix("error: ") if errors else f"exit status {done.returncode}"


def _output(done: subprocess.CompletedProcess[bytes], name: str) -> bytes:
    if done.returncode:
        raise InputError(f"{name}: {complaint(done).replace('<stdin>:', 'line ')}")
    return done.stdout


def assemble(text: str, env: str = DEFAULT_ENV, name: str = "assembly") -> bytes:
    arguments = ("--target-env", env, "--preserve-numeric-ids", "-o", "-", "-")
    return _output(run_tool("spirv-as", *arguments, data=text.encode(errors="surrogateescape")), name)


@cache
def compile_glsl(text: str, stage: str, env: str = DEFAULT_ENV, name: str = "shader") -> bytes:
    """`stage` is as in a file's ending: "comp", "frag" or "vert"."""
    return _output(
        run_tool("glslc", *glslc_target(env), f"-fshader-stage={stage}", "-o-", "-", data=text.encode()), name
    )


def glslc_target(env: str) -> list[str]:
    vulkan, _, spirv = env.partition("spv")
    return [f"--target-env={vulkan}", *([f"--target-spv=spv{spirv}"] if spirv else [])]


def for_tools(binary: bytes) -> bytes:
    """SPIRV-Tools misreads the strings of a big-endian module."""
    if not binary.startswith(b"\x07\x23\x02\x03") or len(binary) % 4:
        return binary
    words = array("I", binary)
    words.byteswap()
    return words.tobytes()


def disassemble(binary: bytes) -> str:
    done = run_tool("spirv-dis", "--no-header", "-", data=for_tools(binary))
    return _output(done, "spirv-dis").decode(errors="replace")
