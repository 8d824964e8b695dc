"""Emits division and the built-in functions, each with a random error as large as Vulkan allows.

This is code for the rounding copy, a shader that is run many times to see which values each output can take.
`formulas.py` maps each instruction to its method here. The bounds are those of "Precision of Individual Operations" in
Vulkan's appendix on SPIR-V. Where its tables say "inherited from" a formula, the method emits that formula.

To *move* a value is to add a random error to it, of at most its *bound*. There are three ways, each built on the last:

    mover.move(value, bound)           adds the error, and does no more
    move_result(result, bound)         also lets a 16-bit result overflow, as the copy computes it in 32 bits
    move_result_by_ulps(result, ulps)  takes the bound in ULP of the result, and allows for underflow

`add`, `multiply`, `dot` and `add_up` (a sum in any order, in which a `Product` may be fused) are moved too, and come
from the base class. Python's operators on a Value emit plain instructions, which are not moved.

A `Setting` is a parameter of the run. Runs with REPLACE_DENORMALS turn each denormal into zero or, if RAISE_DENORMALS
is on as well, into the smallest normal number. Runs with REPLACE_NON_FINITE turn NaN and infinity into some number.
"""

from math import inf, log2, pi

from gpuval.instrument.rounding.floats import constant_like, to_float, to_float32
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.own_bounds import OwnBound
from gpuval.instrument.rounding.precision import DIVISION_ULPS, FORMATS
from gpuval.instrument.rounding.sums import Product, RoundedArithmetic
from gpuval.spirv.edit.values import Operand, Value
from gpuval.spirv.enums import Glsl, Op

Columns = list[Value]  # a matrix, taken apart

# From Vulkan's table "Precision of GLSL.std.450 Instructions". Those named HALF are for 16 bits.
_EXP_BASE_ULPS, _HALF_EXP_BASE_ULPS = 3.0, 1.0
_EXP_ULPS_PER_UNIT = 2.0  # exp(x) and exp2(x) may be off by the base, plus this times |x|
_LOG_ULPS = 3  # for x outside 0.5 to 2
_LOG_ERROR_NEAR_ONE, _HALF_LOG_ERROR_NEAR_ONE = 2.0**-21, 2.0**-7  # absolute, for x from 0.5 to 2
_INVERSE_SQRT_ULPS = 2.0
_SINE_ERROR, _HALF_SINE_ERROR = 2.0**-11, 2.0**-7  # absolute, for x from -π to π
_ATAN_ULPS, _HALF_ATAN_ULPS = 4096.0, 5.0

# These are gpuval's own.
_LN_2 = 0.7  # rounded up
_MAX_EXPONENT = 256.0  # exp2 of any larger magnitude is 0 or infinite, so a bound need not grow beyond it
_MAX_POW_ULPS = 2.0**64  # keeps the bound finite
_SINE_RANGE = 2.0  # from -1 to 1, so no error is larger
_LARGEST_ANGLE = 2.0**23  # beyond it a 32-bit float has no fraction, and drivers' sines are constant, or no number
_SMOOTH_STEP_ULPS = 4.0  # one for each operation in t * t * (3 - 2 * t)
_TIE_NUDGE = 0.25  # takes n + 0.5 off the tie, and not past a whole number
_MATRIX_ULPS_PER_COLUMN = 2.0


class RoundedFunctions(RoundedArithmetic):
    """An emitter of the operations of SPIR-V and GLSL.std.450 whose results Vulkan lets a device choose."""

    @property
    def _ulp(self) -> float:
        """The ULP of 1 for these operations, in which doubles need be no more precise than singles."""
        return max(self.rules.ulp, FORMATS[32].ulp)

    def move_result_by_ulps(self, result: Value, ulps: Operand, zero_indicator: Value | None = None) -> Value:
        """Move a result by up to so many ULP.

        If the result can underflow, give a `zero_indicator`: any value that is zero only where the true result is.
        It tells a result that the device flushed, which needs a wider bound, from a true zero.
        """
        bound = self.find_ulp_magnitude(result) * (ulps * self._ulp)
        if zero_indicator:
            bound += self.bound_near_underflow(result, zero_indicator)
        return self.move_result(result, bound)

    # Division

    def divide(self, dividend: Value, divisor: Value) -> Value:
        """Emit a division, which is good to 2.5 ULP. It may give anything if the divisor's reciprocal is a denormal."""
        if self.rules.keeps_infinity:  # then the sign of a zero divisor shows, as that of the infinity
            divisor = self.mover.flip_zeros(divisor, self.rules)
        quotient = self.move_result_by_ulps(dividend / divisor, DIVISION_ULPS, zero_indicator=dividend)
        has_no_bound = (abs(divisor) > 1 / self.rules.smallest_normal) & (abs(divisor) < inf)
        quotient = self.mover.replace_arbitrary(quotient, has_no_bound)
        return self._overflow_if_divisor_was_denormal(quotient, divisor)

    def _overflow_if_divisor_was_denormal(self, quotient: Value, divisor: Value) -> Value:
        """Turn a quotient into infinity if its divisor may be a denormal that this run raised to the smallest normal.

        A device that keeps the denormal divides by less than the copy did, so its quotient may be larger by any amount.
        """
        was_raised = abs(divisor).equals(self.rules.smallest_normal) & self.mover.is_on(Setting.RAISE_DENORMALS)
        return self.emit.select(was_raised & quotient.differs(0.0), quotient * inf, quotient)

    def take_remainder(self, x: Value, y: Value, to_integer: int) -> Value:
        """Emit `x - y * to_integer(x / y)`, where `to_integer` is Floor or Trunc."""
        return self.add_up([x, Product(-y, self.emit.glsl(to_integer, self.divide(x, y)))])

    # Exponentials and roots

    @property
    def _exp_base_ulps(self) -> float:
        return _HALF_EXP_BASE_ULPS if self.rules.is_16_bit else _EXP_BASE_ULPS

    def exp(self, x: Value, function: int = Glsl.Exp) -> Value:
        """Emit Exp or Exp2, which are good to 3 + 2|x| ULP, or to 1 + 2|x| in 16 bits."""
        ulps = abs(x).at_most(_MAX_EXPONENT) * _EXP_ULPS_PER_UNIT + self._exp_base_ulps
        zero_indicator = self._zero_if_far_below_denormals(constant_like(x, 1.0), exponent=x)
        return self.move_result_by_ulps(self.emit.glsl(function, x), ulps, zero_indicator)

    def _zero_if_far_below_denormals(self, zero_indicator: Value, exponent: Value) -> Value:
        """Emit a power's zero indicator, set to zero where 2 ** exponent is so small that every device gives 0.

        The line is drawn at the square of the smallest normal number, far below the least denormal.
        """
        return self.emit.select(exponent > 2 * log2(self.rules.smallest_normal), zero_indicator, 0.0)

    def log(self, x: Value, function: int = Glsl.Log) -> Value:
        """Emit Log or Log2."""
        result = self.emit.glsl(function, x)
        return self.move_result(result, self._bound_log(x, result))

    def _bound_log(self, x: Value, result: Value) -> Value:
        """Emit the error of a logarithm: an absolute one for x from 0.5 to 2, and 3 ULP elsewhere."""
        absolute_error = _HALF_LOG_ERROR_NEAR_ONE if self.rules.is_16_bit else _LOG_ERROR_NEAR_ONE
        is_near_one = abs(x - 1.25) <= 0.75  # 0.5 <= x <= 2, in one compare
        return self.emit.select(is_near_one, absolute_error, abs(result) * (_LOG_ULPS * self._ulp))

    def pow(self, x: Value, y: Value) -> Value:
        """Emit Pow with the error of `exp2(t)`, where `t = y * log2(x)`, in one move.

        An absolute error e in t changes exp2(t) by a fraction ln(2) * e. So the result's error has three parts:
        log2's error times |y| ln(2), the multiplication's ULP of t times ln(2), and exp2's own 3 + 2|t| ULP.
        """
        emit, smallest_normal = self.emit, FORMATS[32].smallest_normal
        # A device's log2(0) may be finite, though below any other logarithm. So raise a zero as if it were a denormal.
        is_zero = x.equals(0.0)
        zero_replacement = to_float(self.mover.load_setting(Setting.RAISE_DENORMALS), x.scalar) * smallest_normal
        x = emit.select(is_zero, zero_replacement, x)
        log = emit.glsl(Glsl.Log2, x.at_least(smallest_normal))
        ulps_from_log = abs(y) * self._bound_log(x, log) * (_LN_2 / self._ulp)
        ulps_growing_with_t = abs(y * log) * (_LN_2 + _EXP_ULPS_PER_UNIT)
        ulps = ulps_from_log + ulps_growing_with_t + self._exp_base_ulps
        # Zero to a negative power is undefined: lavapipe gives 0 and SwiftShader infinity. Screening drops such
        # inputs, but a move can still lead here. Infinity then marks the result as having no bound.
        result = emit.select(x.equals(0.0) & (y < 0.0), inf, emit.glsl(Glsl.Pow, x, y))
        ulps = ulps.at_most(_MAX_POW_ULPS)
        return self.move_result_by_ulps(result, ulps, self._zero_if_far_below_denormals(x, exponent=y * log))

    def sqrt(self, x: Value) -> Value:
        """Emit Sqrt with the error of `1 / inversesqrt(x)`."""
        return self.move_result_by_ulps(self.emit.glsl(Glsl.Sqrt, x), _INVERSE_SQRT_ULPS + DIVISION_ULPS)

    def inverse_sqrt(self, x: Value) -> Value:
        """Emit InverseSqrt."""
        result = self.move_result_by_ulps(self.emit.glsl(Glsl.InverseSqrt, x), _INVERSE_SQRT_ULPS)
        return self._overflow_if_divisor_was_denormal(result, x)

    # Trigonometry

    def sin_or_cos(self, x: Value, function: int) -> Value:
        """Emit Sin or Cos. Vulkan sets no bound beyond ±π, so reducing the angle may cost 2 ULP of the excess."""
        excess = (abs(x) - pi).at_least(0.0)
        absolute_error = _HALF_SINE_ERROR if self.rules.is_16_bit else _SINE_ERROR
        bound = (excess * (2 * self._ulp) + absolute_error).at_most(_SINE_RANGE)
        moved = self.move_result(self.emit.glsl(function, x), bound)
        moved = self.mover.replace_arbitrary(moved, to_float32(excess) > _LARGEST_ANGLE)
        return self.mover.mark_own_bound(moved, OwnBound.LARGE_ANGLE, where=excess > 0.0)

    def tan(self, x: Value) -> Value:
        """Emit Tan as `sin(x) / cos(x)`."""
        return self.divide(self.sin_or_cos(x, Glsl.Sin), self.sin_or_cos(x, Glsl.Cos))

    def atan(self, y: Value, x: Value | None = None) -> Value:
        """Emit Atan, or Atan2 if `x` is given."""
        if x:  # for a negative x, the sign of a zero y decides between π and -π
            result = self.emit.glsl(Glsl.Atan2, self.mover.flip_zeros(y, self.rules), x)
        else:
            result = self.emit.glsl(Glsl.Atan, y)
        return self.move_result_by_ulps(
            result, _HALF_ATAN_ULPS if self.rules.is_16_bit else _ATAN_ULPS, zero_indicator=y
        )

    def asin(self, x: Value) -> Value:
        """Emit Asin as `atan(x, sqrt(1 - x * x))`."""
        return self.atan(x, self._sqrt_of_one_minus_square(x))

    def acos(self, x: Value) -> Value:
        """Emit Acos as `atan(sqrt(1 - x * x), x)`. It is never negative, even if `atan` flips the sign of a zero."""
        return abs(self.atan(self._sqrt_of_one_minus_square(x), x))

    def _sqrt_of_one_minus_square(self, x: Value) -> Value:
        """Emit `sqrt(1 - x * x)`."""
        return self.sqrt(self.add_up([constant_like(x, 1.0), Product(-x, x)]).at_least(0.0))

    def sinh_or_cosh(self, x: Value, sign: float) -> Value:
        """Emit `(exp(x) + sign * exp(-x)) / 2`, which is Sinh for a sign of -1 and Cosh for 1."""
        return self.add_up([self.exp(x) * 0.5, self.exp(-x) * (0.5 * sign)], may_be_exact=False)

    def tanh(self, x: Value) -> Value:
        """Emit Tanh as `sinh(x) / cosh(x)`. Where that overflows, a device may give anything, or the true value."""
        sinh, cosh = self.sinh_or_cosh(x, sign=-1.0), self.sinh_or_cosh(x, sign=1.0)
        overflows = abs(cosh) > self.rules.largest
        takes_true_value = overflows & self.mover.load_setting(Setting.REPLACE_NON_FINITE).equals(0.0)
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
        """Emit `dot(x, x)`, which may underflow or overflow though the length itself would not."""
        square = abs(self.dot(x, x, may_be_exact=False))
        if self.rules.is_16_bit:  # computed in 32 bits, it has not underflowed where a device's does
            square = self.mover.replace_denormals(square, self.rules)
        return self.mover.replace_non_finite(square, self.rules)

    def length(self, x: Value) -> Value:
        """Emit Length as `sqrt(dot(x, x))`."""
        return self.sqrt(self._square_length(x))

    def normalize(self, x: Value) -> Value:
        """Emit Normalize as `x * inversesqrt(dot(x, x))`."""
        product = x * self.inverse_sqrt(self._square_length(x))
        return self.move_result_by_ulps(product, ulps=1.0, zero_indicator=x)

    def cross(self, a: Value, b: Value) -> Value:
        """Emit Cross as `a.yzx * b.zxy - a.zxy * b.yzx`."""
        join = self.emit.join
        (ax, ay, az), (bx, by, bz) = self.emit.components(a), self.emit.components(b)
        positive = Product(join([ay, az, ax]), join([bz, bx, by]))
        negative = Product(-join([az, ax, ay]), join([by, bz, bx]))
        return self.add_up([positive, negative])

    def face_forward(self, normal: Value, incident: Value, reference: Value) -> Value:
        """Emit FaceForward, whose choice the rounding of its dot product may tip."""
        return self.emit.select(self.dot(reference, incident) < 0.0, normal, -normal)

    def reflect(self, incident: Value, normal: Value) -> Value:
        """Emit Reflect as `incident - 2 * dot(normal, incident) * normal`."""
        return self.add_up([incident, Product(self.dot(normal, incident) * -2.0, normal)])

    def refract(self, incident: Value, normal: Value, eta: Value) -> Value:
        """Emit Refract by GLSL's formula, `eta * I - (eta * dot(N, I) + sqrt(k)) * N`.

        There `k = 1 - eta² * (1 - dot(N, I)²)`. A negative `k` means total internal reflection, which gives zero.
        """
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
        return self.emit.select(
            t.equals(1.0), result, self.move_result_by_ulps(result, _SMOOTH_STEP_ULPS, zero_indicator=t)
        )

    def fract(self, x: Value) -> Value:
        """Emit Fract as `x - floor(x)`. Just below a whole negative number, that rounds to 1 or stays below it."""
        result = self.add(x, -self.emit.glsl(Glsl.Floor, x))
        return self.emit.select(result > 1.0, 1.0, result)

    def round(self, x: Value) -> Value:
        """Emit Round, which may take a tie either way."""
        is_tie = self.emit.glsl(Glsl.Fract, x).equals(0.5)
        bound = self.emit.select(is_tie, constant_like(x, _TIE_NUDGE), 0.0)
        return self.emit.glsl(Glsl.Round, self.mover.move(x, bound))

    # Matrices

    def transform(self, matrix: Columns, vector: Value) -> Value:
        """Emit `matrix * vector`, as a sum of scaled columns."""
        return self.add_up(list(map(Product, matrix, self.emit.components(vector))))

    def determinant(self, matrix: Columns) -> Value:
        """Emit Determinant. Vulkan sets no bound, so this allows that of a matrix a few ULP away."""
        nearby = self._join_columns(self._move_columns(matrix))
        result = self.emit.glsl(Glsl.Determinant, nearby, type=nearby.scalar)
        moved = self.move_result_by_ulps(result, _MATRIX_ULPS_PER_COLUMN * len(matrix))
        return self.mover.mark_own_bound(moved, OwnBound.MATRIX_FUNCTION)

    def invert(self, matrix: Columns) -> Columns:
        """Emit MatrixInverse. Vulkan sets no bound, so this allows that of a matrix a few ULP away."""
        nearby = self._join_columns(self._move_columns(matrix))
        moved = self._move_columns(self.emit.components(self.emit.glsl(Glsl.MatrixInverse, nearby)))
        return [self.mover.mark_own_bound(column, OwnBound.MATRIX_FUNCTION) for column in moved]

    def _move_columns(self, matrix: Columns) -> Columns:
        return [self.move_result_by_ulps(column, _MATRIX_ULPS_PER_COLUMN * len(matrix)) for column in matrix]

    def _join_columns(self, matrix: Columns) -> Value:
        return self.emit.construct(self.emit.type(Op.TypeMatrix, matrix[0].type, len(matrix)), matrix)
