"""The scalarize-min-max-clamp pass."""

from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl

_FLOATS = (Glsl.FMin, Glsl.FMax, Glsl.FClamp, Glsl.NMin, Glsl.NMax, Glsl.NClamp)
_INTEGERS = (Glsl.SMin, Glsl.SMax, Glsl.SClamp, Glsl.UMin, Glsl.UMax, Glsl.UClamp)


class ScalarizeMinMaxClamp(PatternPass):
    """Compute min, max and clamp of vectors one component at a time."""

    name = "scalarize-min-max-clamp"

    @matches(glsl=_FLOATS + _INTEGERS)
    def rewrite(self, call: Value, r: Rewriter) -> None:
        if call.type.count:
            r.replace(call, r.by_component(call))
