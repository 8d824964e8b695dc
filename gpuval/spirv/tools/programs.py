"""Assembling, disassembling and compiling, by SPIRV-Tools and shaderc."""

import shutil
from array import array
from functools import cache, lru_cache
from pathlib import Path

from gpuval.base.cache import toolchain_dir
from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.installs import require_finished_setup, require_whole_setup
from gpuval.base.processes.programs import ProgramOutput, run_program
from gpuval.base.processes.time_limits import OutOfTimeError, StarvedError

DEFAULT_ENV = "vulkan1.1"
TARGET_ENVS = ("vulkan1.0", "vulkan1.1", "vulkan1.1spv1.4", "vulkan1.2", "vulkan1.3", "vulkan1.4")
TOOL_SECONDS = 120
_CANNOT_LOAD = 127  # the exit status where a library is missing


@cache
def find_tool(name: str) -> str:
    """Return the path of a shader tool: that of `gpuval setup`, or else the one on PATH."""
    require_finished_setup()
    if not (path := shutil.which(name, path=toolchain_dir() / "bin")):
        require_whole_setup()
    if not (path := path or shutil.which(name)):
        raise GpuvalError(f"{name} is not installed; run `gpuval setup`")
    return path


def run_tool(name: str, *arguments: str, data: bytes = b"", cwd: str | Path | None = None) -> ProgramOutput:
    """Run one of the shader tools on `data`, and return its exit status and output."""
    line = [find_tool(name), *arguments]
    try:
        done = run_program(line, data=data, folder=cwd, seconds=TOOL_SECONDS)
    except OutOfTimeError:
        raise InputError(f"{name} did not finish in {TOOL_SECONDS} s") from None
    except StarvedError as error:
        raise GpuvalError(f"{name} {error}") from None
    except OSError as error:
        require_whole_setup()
        raise GpuvalError(f"cannot run {line[0]}: {error.strerror}") from None
    if done.returncode < 0 or done.returncode == _CANNOT_LOAD:
        require_whole_setup()
    return done


def complaint(done: ProgramOutput) -> str:
    """Return a failed tool's first error, on one line."""
    lines = [line.strip() for line in done.stderr.decode(errors="replace").splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line] or lines
    return errors[0].removeprefix("error: ") if errors else f"exit status {done.returncode}"


def _output(done: ProgramOutput, name: str) -> bytes:
    if done.returncode:
        raise InputError(f"{name}: {complaint(done).replace('<stdin>:', 'line ')}")
    return done.stdout


def assemble(text: str, env: str = DEFAULT_ENV, name: str = "assembly") -> bytes:
    arguments = ("--target-env", env, "--preserve-numeric-ids", "-o", "-", "-")
    return _output(run_tool("spirv-as", *arguments, data=text.encode(errors="surrogateescape")), name)


@lru_cache(maxsize=1024)
def compile_glsl(text: str, stage: str, env: str = DEFAULT_ENV, name: str = "shader") -> bytes:
    """Compile GLSL text to SPIR-V. `stage` is as in a file's ending: "comp", "frag" or "vert"."""
    return _output(
        run_tool("glslc", *glslc_target(env), f"-fshader-stage={stage}", "-o-", "-", data=text.encode()), name
    )


def glslc_target(env: str) -> list[str]:
    vulkan, _, spirv = env.partition("spv")
    return [f"--target-env={vulkan}", *([f"--target-spv=spv{spirv}"] if spirv else [])]


def for_tools(binary: bytes) -> bytes:
    """Return the module in little-endian order, as SPIRV-Tools misreads the strings of a big-endian one."""
    if not binary.startswith(b"\x07\x23\x02\x03") or len(binary) % 4:
        return binary
    words = array("I", binary)
    words.byteswap()
    return words.tobytes()


def disassemble(binary: bytes) -> str:
    done = run_tool("spirv-dis", "--no-header", "-", data=for_tools(binary))
    return _output(done, "spirv-dis").decode(errors="replace")
