"""A module as data: its binary form, instructions, types, constants and look-up tables."""

from gpuval.spirv.ir.module import MAX_ID_BOUND, Block, Function, Instruction, Module, encode_string

__all__ = ["MAX_ID_BOUND", "Block", "Function", "Instruction", "Module", "encode_string"]
