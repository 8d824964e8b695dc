"""Says which method of RoundedFunctions computes each float instruction afresh in the rounding copy.

`operations.py` looks an instruction up here, and puts the formula's result, which has a random error within what Vulkan
allows, in place of the device's own. A matrix is passed and returned as a list of its columns.
"""

from collections.abc import Callable
from math import pi

from gpuval.instrument.rounding.functions import Columns, RoundedFunctions
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op

_ANGLE_CONVERSION_ULPS = 2.0  # one for rounding the constant, and one for the multiplication

# Takes a RoundedFunctions and then the instruction's operands, and emits its moved result.
Formula = Callable[..., Value | Columns]

# The opcodes that pass NaN and infinity on into their result. The others may turn one into a number.
NAN_PROPAGATING_FORMULAS: dict[int, Formula] = {
    Op.FAdd: RoundedFunctions.add,
    Op.FSub: lambda rounded, a, b: rounded.add(a, -b),
    Op.FMul: RoundedFunctions.multiply,
    Op.VectorTimesScalar: RoundedFunctions.multiply,
    Op.MatrixTimesScalar: lambda rounded, matrix, x: [rounded.multiply(column, x) for column in matrix],
    Op.OuterProduct: lambda rounded, a, b: [rounded.multiply(a, x) for x in rounded.emit.components(b)],
    Op.Dot: RoundedFunctions.dot,
    Op.MatrixTimesVector: RoundedFunctions.transform,
    Op.VectorTimesMatrix: lambda rounded, x, matrix: rounded.emit.join([rounded.dot(x, column) for column in matrix]),
    Op.MatrixTimesMatrix: lambda rounded, left, right: [rounded.transform(left, column) for column in right],
    Op.FmaKHR: RoundedFunctions.fuse,
}
CORE_FORMULAS: dict[int, Formula] = NAN_PROPAGATING_FORMULAS | {
    Op.FDiv: RoundedFunctions.divide,
    Op.FMod: lambda rounded, x, y: rounded.take_remainder(x, y, Glsl.Floor),
    Op.FRem: lambda rounded, x, y: rounded.take_remainder(x, y, Glsl.Trunc),
}
GLSL_FORMULAS: dict[int, Formula] = {
    Glsl.Fma: RoundedFunctions.fma,
    Glsl.Exp: RoundedFunctions.exp,
    Glsl.Exp2: lambda rounded, x: rounded.exp(x, Glsl.Exp2),
    Glsl.Log: RoundedFunctions.log,
    Glsl.Log2: lambda rounded, x: rounded.log(x, Glsl.Log2),
    Glsl.Pow: RoundedFunctions.pow,
    Glsl.Sqrt: RoundedFunctions.sqrt,
    Glsl.InverseSqrt: RoundedFunctions.inverse_sqrt,
    Glsl.Radians: lambda rounded, x: rounded.move_result_by_ulps(x * (pi / 180), _ANGLE_CONVERSION_ULPS, x),
    Glsl.Degrees: lambda rounded, x: rounded.move_result_by_ulps(x * (180 / pi), _ANGLE_CONVERSION_ULPS),
    Glsl.Sin: lambda rounded, x: rounded.sin_or_cos(x, Glsl.Sin),
    Glsl.Cos: lambda rounded, x: rounded.sin_or_cos(x, Glsl.Cos),
    Glsl.Tan: RoundedFunctions.tan,
    Glsl.Asin: RoundedFunctions.asin,
    Glsl.Acos: RoundedFunctions.acos,
    Glsl.Atan: RoundedFunctions.atan,
    Glsl.Atan2: RoundedFunctions.atan,
    Glsl.Sinh: lambda rounded, x: rounded.sinh_or_cosh(x, sign=-1.0),
    Glsl.Cosh: lambda rounded, x: rounded.sinh_or_cosh(x, sign=1.0),
    Glsl.Tanh: RoundedFunctions.tanh,
    Glsl.Asinh: lambda rounded, x: rounded.asinh_or_acosh(x, sign=1.0),
    Glsl.Acosh: lambda rounded, x: rounded.asinh_or_acosh(x, sign=-1.0),
    Glsl.Atanh: RoundedFunctions.atanh,
    Glsl.Length: RoundedFunctions.length,
    Glsl.Distance: lambda rounded, a, b: rounded.length(rounded.add(a, -b)),
    Glsl.Cross: RoundedFunctions.cross,
    Glsl.Normalize: RoundedFunctions.normalize,
    Glsl.FaceForward: RoundedFunctions.face_forward,
    Glsl.Reflect: RoundedFunctions.reflect,
    Glsl.Refract: RoundedFunctions.refract,
    Glsl.FMix: RoundedFunctions.mix,
    Glsl.SmoothStep: RoundedFunctions.smooth_step,
    Glsl.Fract: RoundedFunctions.fract,
    Glsl.Round: RoundedFunctions.round,
    Glsl.Determinant: RoundedFunctions.determinant,
    Glsl.MatrixInverse: RoundedFunctions.invert,
}
