"""The path by which passes import analysis/pressure.py."""

from gpuval.spirv.analysis.pressure import Pressure

__all__ = ["Pressure"]
