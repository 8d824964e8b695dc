"""Rewrites, one file each. Each reports the sites that it changed. The names here are what a pass is written with."""

from gpuval.passes.base import Change, Pass
from gpuval.spirv.edit.builder import Builder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Glsl, Op

__all__ = ["Builder", "Change", "Context", "Glsl", "Op", "Pass"]
