"""Vulkan's table of precisions: each operation with its own bound, or with the formula that it inherits one from.

The table is in "Precision and Operation of SPIR-V Instructions" in the Vulkan specification. A method that is named
after a GLSL function emits that function, with its result moved as far as the table allows.
"""

from collections.abc import Callable
from math import inf, log2, pi

from gpuval.instrument.rounding.floats import constant_like, to_float
from gpuval.instrument.rounding.precision import FORMATS
from gpuval.instrument.rounding.sums import Product, RoundedArithmetic
from gpuval.spirv.edit.values import Operand, Value
from gpuval.spirv.enums import Glsl, Op

Columns = list[Value]  # a matrix, taken apart


class RoundedFunctions(RoundedArithmetic):
    """An emitter of the operations of SPIR-V and GLSL.std.450 whose results Vulkan lets a device choose."""

    @property
    def _ulp(self) -> float:
        """The ULP of 1 for these operations, in which doubles need be no more precise than singles."""
        return max(self.rules.ulp, FORMATS[32].ulp)

    def move_by_ulps(self, result: Value, ulps: Operand, source: Value | None = None) -> Value:
        """Move a result by up to so many ULP.

        Give `source` if the result can underflow: a value that is zero only where the true result is.
        """
        bound = self.measure(result) * (ulps * self._ulp)
        if source:
            bound += self.bound_near_underflow(result, source)
        return self.move_within(result, bound)

    # Division

    def divide(self, dividend: Value, divisor: Value) -> Value:
        """Emit a division, which is good to 2.5 ULP unless the divisor's reciprocal is a denormal."""
        has_no_bound = (abs(divisor) > 1 / self.rules.tiny) & self.mover.is_on("small")
        ulps = self.emit.select(has_no_bound, constant_like(dividend, 1 / self._ulp), 2.5)
        return self._allow_pole(self.move_by_ulps(dividend / divisor, ulps, dividend), divisor)

    def _allow_pole(self, result: Value, divisor: Value) -> Value:
        """Give infinity where the divisor may be a denormal that this run raised, as it stands for all smaller ones."""
        was_raised = abs(divisor).equals(self.rules.tiny) & self.mover.is_on("raised")
        return self.emit.select(was_raised & result.differs(0.0), result * inf, result)

    def take_remainder(self, x: Value, y: Value, to_integer: int) -> Value:
        """Emit `x - y * to_integer(x / y)`, where `to_integer` is Floor or Trunc."""
        return self.add_up([x, Product(-y, self.emit.glsl(to_integer, self.divide(x, y)))])

    # Exponentials and roots

    def exp(self, x: Value, function: int = Glsl.Exp) -> Value:
        """Emit Exp or Exp2, which are good to 3 + 2|x| ULP, or to 1 + 2|x| in 16 bits."""
        ulps = abs(x).at_most(256.0) * 2.0 + (1.0 if self.rules.narrow else 3.0)
        source = self._zero_if_vanishing(constant_like(x, 1.0), x)
        return self.move_by_ulps(self.emit.glsl(function, x), ulps, source)

    def _zero_if_vanishing(self, source: Value, exponent: Value) -> Value:
        """Emit `source`, or zero where 2 ** exponent is so far below the least denormal that any device gives 0."""
        return self.emit.select(exponent > 2 * log2(self.rules.tiny), source, 0.0)

    def log(self, x: Value, function: int = Glsl.Log) -> Value:
        """Emit Log or Log2."""
        result = self.emit.glsl(function, x)
        return self.move_within(result, self._bound_log(x, result))

    def _bound_log(self, x: Value, result: Value) -> Value:
        """Emit the error of a logarithm: an absolute one for x from 0.5 to 2, and 3 ULP elsewhere."""
        absolute_error = 2.0**-7 if self.rules.narrow else 2.0**-21
        return self.emit.select(abs(x - 1.25) <= 0.75, absolute_error, abs(result) * (3 * self._ulp))

    def pow(self, x: Value, y: Value) -> Value:
        """Emit Pow with the error of `exp2(y * log2(x))`, in one move."""
        emit, tiny = self.emit, FORMATS[32].tiny
        # The logarithm of 0 need not be infinite, but is below any other.
        x = emit.select(x.equals(0.0), to_float(self.mover.load_setting("raised"), x.scalar) * tiny, x)
        log = emit.glsl(Glsl.Log2, x.at_least(tiny))
        ulps = abs(y) * self._bound_log(x, log) * (0.7 / self._ulp) + abs(y * log) * 2.7 + 3.0
        # At the pole lavapipe gives 0 and SwiftShader infinity. Screening misses it where only rounding leads there.
        result = emit.select(x.equals(0.0) & (y < 0.0), inf, emit.glsl(Glsl.Pow, x, y))
        return self.move_by_ulps(result, ulps.at_most(2.0**64), self._zero_if_vanishing(x, y * log))

    def sqrt(self, x: Value) -> Value:
        """Emit Sqrt with the error of `1 / inversesqrt(x)`."""
        return self.move_by_ulps(self.emit.glsl(Glsl.Sqrt, x), 4.5)

    def inverse_sqrt(self, x: Value) -> Value:
        """Emit InverseSqrt, which is good to 2 ULP."""
        return self._allow_pole(self.move_by_ulps(self.emit.glsl(Glsl.InverseSqrt, x), 2.0), x)

    # Trigonometry

    def sin_or_cos(self, x: Value, function: int) -> Value:
        """Emit Sin or Cos. Vulkan sets no bound beyond ±π, so there this allows for reducing the angle in its type."""
        reduction_error = (abs(x) - pi).at_least(0.0) * (2 * self._ulp)
        absolute_error = 2.0**-7 if self.rules.narrow else 2.0**-11
        return self.move_within(self.emit.glsl(function, x), (reduction_error + absolute_error).at_most(2.0))

    def tan(self, x: Value) -> Value:
        """Emit Tan as `sin(x) / cos(x)`."""
        return self.divide(self.sin_or_cos(x, Glsl.Sin), self.sin_or_cos(x, Glsl.Cos))

    def atan(self, y: Value, x: Value | None = None) -> Value:
        """Emit Atan, or Atan2 if `x` is given."""
        if x:
            result = self.emit.glsl(Glsl.Atan2, self.mover.flip_zeros(y, self.rules), x)
        else:
            result = self.emit.glsl(Glsl.Atan, y)
        return self.move_by_ulps(result, 5.0 if self.rules.narrow else 4096.0, y)

    def asin(self, x: Value) -> Value:
        """Emit Asin as `atan(x, sqrt(1 - x * x))`."""
        return self.atan(x, self._find_other_leg(x))

    def acos(self, x: Value) -> Value:
        """Emit Acos as `atan(sqrt(1 - x * x), x)`."""
        return abs(self.atan(self._find_other_leg(x), x))

    def _find_other_leg(self, x: Value) -> Value:
        """Emit `sqrt(1 - x * x)`."""
        return self.sqrt(self.add_up([constant_like(x, 1.0), Product(-x, x)]).at_least(0.0))

    def sinh_or_cosh(self, x: Value, sign: float) -> Value:
        """Emit `(exp(x) + sign * exp(-x)) / 2`, which is Sinh for a sign of -1 and Cosh for 1."""
        return self.add_up([self.exp(x) * 0.5, self.exp(-x) * (0.5 * sign)], may_be_exact=False)

    def tanh(self, x: Value) -> Value:
        """Emit Tanh as `sinh(x) / cosh(x)`. Where that overflows, a device may give anything, or the true value."""
        sinh, cosh = self.sinh_or_cosh(x, -1.0), self.sinh_or_cosh(x, 1.0)
        takes_true_value = (abs(cosh) > self.rules.largest) & self.mover.load_setting("special").equals(0.0)
        return self.emit.select(takes_true_value, self.emit.glsl(Glsl.Tanh, x), self.divide(sinh, cosh))

    def asinh_or_acosh(self, x: Value, sign: float) -> Value:
        """Emit `log(x + sqrt(x * x + sign))`, which is Asinh for a sign of 1 and Acosh for -1."""
        square = self.add_up([Product(x, x), constant_like(x, sign)])
        return self.log(self.add_up([x, self.sqrt(square.at_least(0.0))], may_be_exact=False))

    def atanh(self, x: Value) -> Value:
        """Emit Atanh as `log((1 + x) / (1 - x)) / 2`."""
        one = constant_like(x, 1.0)
        return self.log(self.divide(self.add(one, x), self.add(one, -x))) * 0.5

    # Geometry

    def _square_length(self, x: Value) -> Value:
        square = abs(self.dot(x, x, may_be_exact=False))
        if self.rules.narrow:  # computed in 32 bits, it has not underflowed where a device's does
            square = self.mover.replace_denormals(square, self.rules)
        return self.mover.replace_non_finite(square, self.rules)

    def length(self, x: Value) -> Value:
        """Emit Length as `sqrt(dot(x, x))`."""
        return self.sqrt(self._square_length(x))

    def normalize(self, x: Value) -> Value:
        """Emit Normalize as `x * inversesqrt(dot(x, x))`."""
        return self.move_by_ulps(x * self.inverse_sqrt(self._square_length(x)), 1.0, x)

    def cross(self, a: Value, b: Value) -> Value:
        """Emit Cross as `a.yzx * b.zxy - a.zxy * b.yzx`."""
        join = self.emit.join
        (ax, ay, az), (bx, by, bz) = self.emit.components(a), self.emit.components(b)
        first, second = (
            Product(join([ay, az, ax]), join([bz, bx, by])),
            Product(-join([az, ax, ay]), join([by, bz, bx])),
        )
        return self.add_up([first, second])

    def face_forward(self, normal: Value, incident: Value, reference: Value) -> Value:
        """Emit FaceForward, whose choice the rounding of its dot product may tip."""
        return self.emit.select(self.dot(reference, incident) < 0.0, normal, -normal)

    def reflect(self, incident: Value, normal: Value) -> Value:
        """Emit Reflect as `incident - 2 * dot(normal, incident) * normal`."""
        return self.add_up([incident, Product(self.dot(normal, incident) * -2.0, normal)])

    def refract(self, incident: Value, normal: Value, eta: Value) -> Value:
        """Emit Refract by GLSL's formula, in which a negative `k` means total internal reflection."""
        eta = to_float(eta, normal.scalar)
        cosine, eta_squared = self.dot(normal, incident), self.multiply(eta, eta)
        k = self.add_up([constant_like(eta, 1.0), -eta_squared, Product(eta_squared, self.multiply(cosine, cosine))])
        k = self.mover.replace_non_finite(k, self.rules)
        addends = [Product(eta, incident), Product(-eta * cosine, normal), Product(-self.sqrt(k), normal)]
        return self.emit.select(k < 0.0, 0.0, self.add_up(addends, may_be_exact=False))

    # Common functions

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        """Emit `a * b + c`, which a device need not fuse."""
        return self.add_up([Product(a, b), c])

    def mix(self, x: Value, y: Value, weight: Value) -> Value:
        """Emit FMix with the terms of `x + (y - x) * weight`, which errs the most of the formulas that devices use."""
        return self.add_up([x, Product(-x, weight), Product(y, weight)])

    def smooth_step(self, low: Value, high: Value, x: Value) -> Value:
        """Emit SmoothStep as `t * t * (3 - 2 * t)`, which is exactly 1 where `t` is clamped to 1."""
        t = self.divide(self.add_up([x, -low]), self.add_up([high, -low]))
        t = self.emit.glsl(Glsl.FClamp, self.mover.replace_non_finite(t, self.rules), 0.0, 1.0)
        result = t * t * (3.0 - t * 2.0)
        return self.emit.select(t.equals(1.0), result, self.move_by_ulps(result, 4.0, t))

    def fract(self, x: Value) -> Value:
        """Emit Fract as `x - floor(x)`. Just below a whole negative number, that rounds to 1 or stays below it."""
        result = self.add(x, -self.emit.glsl(Glsl.Floor, x))
        return self.emit.select(result > 1.0, 1.0, result)

    def round(self, x: Value) -> Value:
        """Emit Round, which may take a tie either way."""
        is_tie = self.emit.glsl(Glsl.Fract, x).equals(0.5)
        bound = self.emit.select(is_tie, constant_like(x, 0.25), 0.0)
        return self.emit.glsl(Glsl.Round, self.mover.move(x, bound))

    # Matrices

    def transform(self, matrix: Columns, vector: Value) -> Value:
        """Emit `matrix * vector`, as a sum of scaled columns."""
        return self.add_up(list(map(Product, matrix, self.emit.components(vector))))

    def determinant(self, matrix: Columns) -> Value:
        """Emit Determinant. Vulkan sets no bound, so this allows that of a matrix a few ULP away."""
        nearby = self._join_columns(self._move_columns(matrix))
        return self.move_by_ulps(self.emit.glsl(Glsl.Determinant, nearby, type=nearby.scalar), 2.0 * len(matrix))

    def invert(self, matrix: Columns) -> Columns:
        """Emit MatrixInverse. Vulkan sets no bound, so this allows that of a matrix a few ULP away."""
        nearby = self._join_columns(self._move_columns(matrix))
        return self._move_columns(self.emit.components(self.emit.glsl(Glsl.MatrixInverse, nearby)))

    def _move_columns(self, matrix: Columns) -> Columns:
        return [self.move_by_ulps(column, 2.0 * len(matrix)) for column in matrix]

    def _join_columns(self, matrix: Columns) -> Value:
        return self.emit.construct(self.emit.type(Op.TypeMatrix, matrix[0].type, len(matrix)), matrix)


# Takes a RoundedFunctions and then the instruction's operands, and emits its moved result.
Formula = Callable[..., Value | Columns]

# The opcodes that pass NaN and infinity on into their result. The others may turn one into a number.
PROPAGATING: dict[int, Formula] = {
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
    Op.FmaKHR: RoundedFunctions.fma,
}
CORE_FORMULAS: dict[int, Formula] = PROPAGATING | {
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
    Glsl.Radians: lambda rounded, x: rounded.move_by_ulps(x * (pi / 180), 2.0, x),
    Glsl.Degrees: lambda rounded, x: rounded.move_by_ulps(x * (180 / pi), 2.0),
    Glsl.Sin: lambda rounded, x: rounded.sin_or_cos(x, Glsl.Sin),
    Glsl.Cos: lambda rounded, x: rounded.sin_or_cos(x, Glsl.Cos),
    Glsl.Tan: RoundedFunctions.tan,
    Glsl.Asin: RoundedFunctions.asin,
    Glsl.Acos: RoundedFunctions.acos,
    Glsl.Atan: RoundedFunctions.atan,
    Glsl.Atan2: RoundedFunctions.atan,
    Glsl.Sinh: lambda rounded, x: rounded.sinh_or_cosh(x, -1.0),
    Glsl.Cosh: lambda rounded, x: rounded.sinh_or_cosh(x, 1.0),
    Glsl.Tanh: RoundedFunctions.tanh,
    Glsl.Asinh: lambda rounded, x: rounded.asinh_or_acosh(x, 1.0),
    Glsl.Acosh: lambda rounded, x: rounded.asinh_or_acosh(x, -1.0),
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
