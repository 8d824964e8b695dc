"""Imports a RenderDoc capture. `exporter.py` runs inside RenderDoc and writes an *export*; the rest makes it a frame."""
