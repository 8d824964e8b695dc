"""Compares what an application sees of an original and of its rewrite: descriptors, bytes and locations."""
