"""Validation for the commands that run nothing, and so need not adapt a module for OpenGL to Vulkan."""

from collections.abc import Sequence

from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.opengl import is_for_opengl
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.validation import unwaived, validate, validate_core


def fault_in_original(binary: bytes, waived: Sequence[str]) -> str | None:
    return validate_core(binary) if is_for_opengl(Context(read_module(binary))) else unwaived(binary, waived)


def fault_in_rewrite(binary: bytes, original: bytes) -> str | None:
    module = read_module(original)
    return validate_core(binary) if is_for_opengl(Context(module)) else validate(binary, like=module)
