"""Finds dispatches, buffer lengths and integer inputs that fit together, for a compute kernel."""
