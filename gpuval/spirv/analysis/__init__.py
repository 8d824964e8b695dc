"""Facts about a module or a function, worked out on demand."""

from gpuval.spirv.analysis.base import Analysis, FunctionAnalysis

__all__ = ["Analysis", "FunctionAnalysis"]
