"""The path by which passes import analysis/values.py."""

from gpuval.spirv.analysis.values import ValueNumbers

__all__ = ["ValueNumbers"]
