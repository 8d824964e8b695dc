"""The path by which passes import analysis/evolution.py."""

from gpuval.spirv.analysis.evolution import Evolution, Recurrence

__all__ = ["Evolution", "Recurrence"]
