"""Cuts the shader of a finding down to a few instructions that show the same finding. This is `--reduce`."""
