"""The path by which passes import analysis/liveness.py."""

from gpuval.spirv.analysis.liveness import Access, Liveness

__all__ = ["Access", "Liveness"]
