"""The path by which passes import analysis/trips.py."""

from gpuval.spirv.analysis.trips import TripCounts, Trips

__all__ = ["TripCounts", "Trips"]
