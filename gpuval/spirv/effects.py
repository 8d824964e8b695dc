"""The path by which passes import analysis/effects.py."""

from gpuval.spirv.analysis.effects import base_pointer, is_pure, is_removable

__all__ = ["base_pointer", "is_pure", "is_removable"]
