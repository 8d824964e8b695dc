"""Vulkan's table of precisions: each operation with its own bound, or with the formula that it inherits one from."""

from collections.abc import Callable
from math import inf, log2, pi
from typing import Any

from gpuval.instrument.rounding.precision import FORMATS
from gpuval.instrument.rounding.sums import Addend, RoundedArithmetic
from gpuval.instrument.rounding.terms import Operand, Term
from gpuval.spirv.enums import Glsl, Op

Matrix = list[Term]  # its columns


class RoundedFunctions(RoundedArithmetic):
    """The operations of SPIR-V and GLSL.std.450 whose results Vulkan lets a device choose."""

    @property
    def _ulp(self) -> float:
        """Doubles need be no more precise than singles."""
        return max(self.rules.ulp, FORMATS[32].ulp)

    def off_by(self, result: Term, ulps: Operand, source: Term | None = None) -> Term:
        """`source` is given where the result can underflow, and is zero only where the true result is."""
        bound = self.size(result) * (ulps * self._ulp)
        return self.within(result, bound + self.near_underflow(result, source) if source else bound)

    def divide(self, a: Term, b: Term) -> Term:
        # Beyond this, the reciprocal is a denormal and there is no bound.
        vast = (abs(b) > 1 / self.rules.tiny) & (self.mover.setting("small") > 0.0)
        return self._near_pole(self.off_by(a / b, a.like(1 / self._ulp).where(vast, 2.5), a), b)

    def _near_pole(self, result: Term, divisor: Term) -> Term:
        """A denormal that was raised to the smallest normal number stands for all below, which give up to infinity."""
        raised = abs(divisor).equals(self.rules.tiny) & (self.mover.setting("raised") > 0.0)
        return (result * inf).where(raised & result.differs(0.0), result)

    def remainder(self, x: Term, y: Term, whole: int) -> Term:
        return self.total([(x,), (-y, self.divide(x, y).glsl(whole))])

    def exponential(self, x: Term, number: int = Glsl.Exp) -> Term:
        ulps = abs(x).at_most(256.0) * 2.0 + (1.0 if self.rules.narrow else 3.0)
        return self.off_by(x.glsl(number), ulps, self._unless_vanishing(x.like(1.0), x))

    def _unless_vanishing(self, source: Term, exponent: Term) -> Term:
        """A power of two that is far below the least denormal is zero on any device."""
        return source.where(exponent > 2 * log2(self.rules.tiny), 0.0)

    def _log_bound(self, x: Term, result: Term) -> Term:
        near_one = abs(x - 1.25).test(Op.FOrdLessThanEqual, 0.75)
        return x.like(2.0**-7 if self.rules.narrow else 2.0**-21).where(near_one, abs(result) * (3 * self._ulp))

    def logarithm(self, x: Term, number: int = Glsl.Log) -> Term:
        result = x.glsl(number)
        return self.within(result, self._log_bound(x, result))

    def power(self, x: Term, y: Term) -> Term:
        """That of exp2(y * log2(x)), in one move. The logarithm of 0 need not be infinite, but is below any other."""
        raised = self.mover.setting("raised").as_float(x.scalar) * FORMATS[32].tiny
        x = raised.where(x.equals(0.0), x)
        log = x.at_least(FORMATS[32].tiny).glsl(Glsl.Log2)
        ulps = abs(y) * self._log_bound(x, log) * (0.7 / self._ulp) + abs(y * log) * 2.7 + 3.0
        # At the pole lavapipe gives 0 and SwiftShader infinity. Screening misses it where only rounding leads there.
        result = x.like(inf).where(x.equals(0.0) & (y < 0.0), x.glsl(Glsl.Pow, y))
        return self.off_by(result, ulps.at_most(2.0**64), self._unless_vanishing(x, y * log))

    def root(self, x: Term) -> Term:
        return self.off_by(x.glsl(Glsl.Sqrt), 4.5)

    def inverse_root(self, x: Term) -> Term:
        return self._near_pole(self.off_by(x.glsl(Glsl.InverseSqrt), 2.0), x)

    def wave(self, x: Term, number: int) -> Term:
        """Vulkan sets no bound beyond ±π. There, this allows for reducing the angle in the type's own precision."""
        reduction = (abs(x) - pi).at_least(0.0) * (2 * self._ulp)
        return self.within(x.glsl(number), (reduction + (2.0**-7 if self.rules.narrow else 2.0**-11)).at_most(2.0))

    def angle(self, y: Term, x: Term | None = None) -> Term:
        result = self.mover.either_zero(y, self.rules).glsl(Glsl.Atan2, x) if x else y.glsl(Glsl.Atan)
        return self.off_by(result, 5.0 if self.rules.narrow else 4096.0, y)

    def other_side(self, x: Term) -> Term:
        return self.root(self.total([(x.like(1.0),), (-x, x)]).at_least(0.0))

    def hyperbolic(self, x: Term, sign: float) -> Term:
        return self.total([(self.exponential(x) * 0.5,), (self.exponential(-x) * (0.5 * sign),)], False)

    def hyperbolic_tangent(self, x: Term) -> Term:
        return self._quotient(self.hyperbolic(x, -1), self.hyperbolic(x, 1), x.glsl(Glsl.Tanh))

    def _quotient(self, a: Term, b: Term, limit: Term) -> Term:
        """Where the formula overflows, a device may give anything, or the true value."""
        overflows = abs(b) > self.rules.largest
        return limit.where(overflows & self.mover.setting("special").equals(0.0), self.divide(a, b))

    def area(self, x: Term, sign: float) -> Term:
        square = self.total([(x, x), (x.like(sign),)])
        return self.logarithm(self.total([(x,), (self.root(square.at_least(0.0)),)], False))

    def area_tangent(self, x: Term) -> Term:
        return self.logarithm(self.divide(self.add(x.like(1.0), x), self.add(x.like(1.0), -x))) * 0.5

    def _square(self, x: Term) -> Term:
        square = abs(self.dot(x, x, False))
        if self.rules.narrow:  # worked out in 32 bits, it would not underflow where a device's does
            square = self.mover.without_denormals(square, self.rules)
        return self.mover.without_specials(square, self.rules)

    def length(self, x: Term) -> Term:
        return self.root(self._square(x))

    def normalize(self, x: Term) -> Term:
        return self.off_by(x * self.inverse_root(self._square(x)), 1.0, x)

    def cross(self, a: Term, b: Term) -> Term:
        (a1, a2), (b1, b2) = ([x.writer.join((x.parts * 2)[n : n + 3]) for n in (1, 2)] for x in (a, b))
        return self.total([(a1, b2), (-a2, b1)])

    def face_forward(self, normal: Term, incident: Term, reference: Term) -> Term:
        return normal.where(self.dot(reference, incident) < 0.0, -normal)

    def reflect(self, incident: Term, normal: Term) -> Term:
        return self.total([(incident,), (self.dot(normal, incident) * -2.0, normal)])

    def refract(self, incident: Term, normal: Term, eta: Term) -> Term:
        eta = eta.as_float(normal.scalar)
        cosine, ratio = self.dot(normal, incident), self.multiply(eta, eta)
        k = self.total([(eta.like(1.0),), (-ratio,), (ratio, self.multiply(cosine, cosine))])
        k = self.mover.without_specials(k, self.rules)
        bent = self.total([(eta, incident), (-eta * cosine, normal), (-self.root(k), normal)], False)
        return bent.like(0.0).where(k < 0.0, bent)

    def mix(self, x: Term, y: Term, share: Term) -> Term:
        """Its terms are those of x + (y - x) * a, which errs the most of the formulas that devices use."""
        return self.total([(x,), (-x, share), (y, share)])

    def smooth_step(self, low: Term, high: Term, x: Term) -> Term:
        t = self.divide(self.total([(x,), (-low,)]), self.total([(high,), (-low,)]))
        t = self.mover.without_specials(t, self.rules).glsl(Glsl.FClamp, 0.0, 1.0)
        result = t * t * (t.like(3.0) - t * 2.0)
        return result.where(t.equals(1.0), self.off_by(result, 4.0, t))

    def fraction(self, x: Term) -> Term:
        """Just below a whole negative number, it rounds to 1 or stays below."""
        result = self.add(x, -x.glsl(Glsl.Floor))
        return result.like(1.0).where(result > 1.0, result)

    def nearest(self, x: Term) -> Term:
        tie = x.glsl(Glsl.Fract).equals(0.5)
        return self.mover.move(x, x.like(0.25).where(tie, 0.0)).glsl(Glsl.Round)

    def transform(self, matrix: Matrix, vector: Term) -> Term:
        addends: list[Addend] = list(zip(matrix, vector.parts, strict=True))
        return self.total(addends)

    def backward(self, matrix: Matrix) -> Matrix:
        """Vulkan sets no bound for a determinant or an inverse. This allows those of a matrix a few ULP away."""
        return [self.off_by(column, 2.0 * len(matrix)) for column in matrix]

    def determinant(self, matrix: Matrix) -> Term:
        return self.off_by(self._of_matrix(Glsl.Determinant, matrix)[0], 2.0 * len(matrix))

    def inverse(self, matrix: Matrix) -> Matrix:
        return self.backward(self._of_matrix(Glsl.MatrixInverse, matrix))

    def _of_matrix(self, number: int, matrix: Matrix) -> Matrix:
        emit, writer, column = self.mover.emit, self.mover.writer, matrix[0]
        type_id = emit.ctx.types.get(Op.TypeMatrix, column.type, len(matrix))
        whole = emit(Op.CompositeConstruct, type_id, *(each.id for each in self.backward(matrix)))
        if number == Glsl.Determinant:
            return [writer.term(emit.glsl(number, column.scalar, whole), column.scalar)]
        return [writer.term(id, column.type) for id in emit.components(emit.glsl(number, type_id, whole), type_id)]


Formula = Callable[..., Any]  # from RoundedFunctions and the operands to a Term or a Matrix
_F = RoundedFunctions

# NaN and infinity go through these into the result.
PROPAGATING: dict[int, Formula] = {
    Op.FAdd: _F.add,
    Op.FSub: lambda f, a, b: f.add(a, -b),
    Op.FMul: _F.multiply,
    Op.VectorTimesScalar: _F.multiply,
    Op.MatrixTimesScalar: lambda f, matrix, x: [f.multiply(column, x) for column in matrix],
    Op.OuterProduct: lambda f, a, b: [f.multiply(a, x) for x in b.parts],
    Op.Dot: _F.dot,
    Op.MatrixTimesVector: _F.transform,
    Op.VectorTimesMatrix: lambda f, x, matrix: x.writer.join([f.dot(x, column) for column in matrix]),
    Op.MatrixTimesMatrix: lambda f, left, right: [f.transform(left, column) for column in right],
    Op.FmaKHR: lambda f, a, b, c: f.total([(a, b), (c,)]),
}
CORE: dict[int, Formula] = PROPAGATING | {
    Op.FDiv: _F.divide,
    Op.FMod: lambda f, x, y: f.remainder(x, y, Glsl.Floor),
    Op.FRem: lambda f, x, y: f.remainder(x, y, Glsl.Trunc),
}
EXTENDED: dict[int, Formula] = {
    Glsl.Fma: PROPAGATING[Op.FmaKHR],
    Glsl.Exp: _F.exponential,
    Glsl.Exp2: lambda f, x: f.exponential(x, Glsl.Exp2),
    Glsl.Log: _F.logarithm,
    Glsl.Log2: lambda f, x: f.logarithm(x, Glsl.Log2),
    Glsl.Pow: _F.power,
    Glsl.Sqrt: _F.root,
    Glsl.InverseSqrt: _F.inverse_root,
    Glsl.Radians: lambda f, x: f.off_by(x * (pi / 180), 2.0, x),
    Glsl.Degrees: lambda f, x: f.off_by(x * (180 / pi), 2.0),
    Glsl.Sin: lambda f, x: f.wave(x, Glsl.Sin),
    Glsl.Cos: lambda f, x: f.wave(x, Glsl.Cos),
    Glsl.Tan: lambda f, x: f.divide(f.wave(x, Glsl.Sin), f.wave(x, Glsl.Cos)),
    Glsl.Asin: lambda f, x: f.angle(x, f.other_side(x)),
    Glsl.Acos: lambda f, x: abs(f.angle(f.other_side(x), x)),
    Glsl.Atan: _F.angle,
    Glsl.Atan2: _F.angle,
    Glsl.Sinh: lambda f, x: f.hyperbolic(x, -1),
    Glsl.Cosh: lambda f, x: f.hyperbolic(x, 1),
    Glsl.Tanh: _F.hyperbolic_tangent,
    Glsl.Asinh: lambda f, x: f.area(x, 1.0),
    Glsl.Acosh: lambda f, x: f.area(x, -1.0),
    Glsl.Atanh: _F.area_tangent,
    Glsl.Length: _F.length,
    Glsl.Distance: lambda f, a, b: f.length(f.add(a, -b)),
    Glsl.Cross: _F.cross,
    Glsl.Normalize: _F.normalize,
    Glsl.FaceForward: _F.face_forward,
    Glsl.Reflect: _F.reflect,
    Glsl.Refract: _F.refract,
    Glsl.FMix: _F.mix,
    Glsl.SmoothStep: _F.smooth_step,
    Glsl.Fract: _F.fraction,
    Glsl.Round: _F.nearest,
    Glsl.Determinant: _F.determinant,
    Glsl.MatrixInverse: _F.inverse,
}
