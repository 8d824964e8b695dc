"""Measures what a rewrite costs, by timing both modules on the device."""
