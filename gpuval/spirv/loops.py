"""The path by which passes import analysis/loops.py."""

from gpuval.spirv.analysis.loops import Loop, Loops, Structure

__all__ = ["Loop", "Loops", "Structure"]
