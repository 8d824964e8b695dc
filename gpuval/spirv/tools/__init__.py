"""The external SPIR-V tools, and the shader files that they read."""

from gpuval.spirv.tools.programs import (
    DEFAULT_ENV,
    TARGET_ENVS,
    assemble,
    compile_glsl,
    complaint,
    disassemble,
    find_tool,
    glslc_target,
    run_tool,
)
from gpuval.spirv.tools.validation import validate

__all__ = [
    "DEFAULT_ENV",
    "TARGET_ENVS",
    "assemble",
    "compile_glsl",
    "complaint",
    "disassemble",
    "find_tool",
    "glslc_target",
    "run_tool",
    "validate",
]
