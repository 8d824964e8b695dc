"""Builds and carries out the Plans of `check`, `diff` and `replay`."""
