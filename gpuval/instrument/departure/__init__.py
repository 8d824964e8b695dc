"""Finds the first instruction at which two runs of a shader part."""
