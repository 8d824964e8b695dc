"""Rewrites, one file each. Each reports the sites that it changed. The names here are what a pass is written with."""

from gpuval.passes.base import Change, Pass
from gpuval.passes.contract import EXACT, ROUNDING, Contract, near_zero
from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.builder import Builder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op

__all__ = [
    "EXACT",
    "ROUNDING",
    "Builder",
    "Change",
    "Context",
    "Contract",
    "Glsl",
    "Op",
    "Pass",
    "PatternPass",
    "Rewriter",
    "Value",
    "matches",
    "near_zero",
]
