"""Imports a RenderDoc capture. `exporter.py` writes an *export* inside RenderDoc, and the rest makes that a frame."""
