"""Defines a draft: the two modules of a finding at some point on their way from large to small."""

from msgspec import Struct

from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.debug import is_debug


class Draft(Struct, frozen=True):
    """An original and its rewrite. They are equal where the finding is about one module on two devices."""

    original: bytes
    rewrite: bytes
    alone: bool = False  # a compute shader that is dispatched as one invocation

    @property
    def size(self) -> int:
        """Return how many instructions the larger of the two modules has in its functions."""
        return max(map(count_instructions, {self.original, self.rewrite}))


def open_module(binary: bytes) -> Context:
    return Context(read_module(binary))


def count_instructions(binary: bytes) -> int:
    """Count the instructions from each OpFunction to its OpFunctionEnd, but for debug information."""
    ctx = open_module(binary)
    return sum(not is_debug(ctx, each) for function in ctx.module.functions for each in function.instructions())
