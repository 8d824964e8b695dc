"""Emits a level of detail that a device may choose for one sample, picked at random within what Vulkan allows.

`lookup.py` uses it to repeat a sample in the rounding copy, a shader that is run many times to see which values each
output can take. It follows "Scale Factor Operation, LOD Operation and Image Level(s) Selection" in the Vulkan
specification. `mover.draw_fraction` emits a random number from -1 to 1, and `mover.toss_coin` a random bool. Both
change from run to run.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from math import sqrt
from operator import add
from typing import NamedTuple

from gpuval.instrument.rounding.images import ImageFact
from gpuval.instrument.rounding.interpolation import X_AXIS, Y_AXIS
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import FORMATS
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Capability, Glsl, ImageOperands, Op
from gpuval.spirv.reflect.places import Place

LEVEL_OPERANDS = ImageOperands.Bias | ImageOperands.Lod | ImageOperands.Grad | ImageOperands.MinLod
Differentiate = Callable[[Value, int], Value]  # emits the derivative of a value along an axis of the screen

_TIE_NUDGE = 2.0**-8  # of a step of the level: enough to break a tie, and too little to change a blend of two levels
_DERIVATIVE_ULPS = 4  # of the coordinate: a derivative is the difference of two, and each may be off by 2 ULP
_LEAST_SCALE_FACTOR = 2.0**-60  # keeps its logarithm finite
SHORTEST_DIRECTION = FORMATS[32].smallest_normal / FORMATS[32].ulp  # below this, a direction's ULP is a denormal


class SamplePoint(NamedTuple):
    """The point that a lookup reads, with what it takes to measure distances from it in texels."""

    coordinate: Value  # after any projection, and without the array layer. For a cube it is a direction.
    image_size: Value  # in texels along each axis of level 0
    span: Value  # how much the coordinate changes across the image: 1, or for a cube's face twice the major axis
    major_axis: Value | None  # the largest magnitude in a cube's direction, and None for any other image


def locate_on_cube(direction: Value, face_width: Value) -> SamplePoint:
    """Emit what relates a direction to the texels of a cube."""
    major_axis = reduce(Value.at_least, direction.emitter.components(abs(direction)))
    return SamplePoint(direction, face_width, span=major_axis * 2.0, major_axis=major_axis)


def lacks_direction_in_quad(major_axis: Value) -> Value:
    """Emit the test of whether a cube's direction has no length in some pixel of the quad.

    Its place on a face is then 0/0, and a device may take the level of the whole quad from that.
    """
    return holds_in_quad(major_axis < SHORTEST_DIRECTION)


def holds_in_quad(test: Value) -> Value:
    """Emit whether a test holds in any of the quad's four pixels."""
    emit = test.emitter
    emit.ctx.add_capability(Capability.DerivativeControl)
    count = emit.select(test, emit.constant(emit.float32, 1.0), 0.0)
    for derivative in Op.DPdxFine, Op.DPdyFine:
        count += abs(emit(derivative, count))
    return count > 0.0


class LevelOfDetail:
    """An emitter of one sample's level of detail. `places` are the bindings of its image and sampler."""

    def __init__(
        self, mover: Mover, places: frozenset[Place], point: SamplePoint, differentiate: Differentiate
    ) -> None:
        self._mover, self._emit = mover, mover.emit
        self._places, self._point, self._differentiate = places, point, differentiate
        self._slopes: list[Value] = []  # of the coordinate along each axis of the screen, once `choose` has found them

    def choose(self, operands: Mapping[int, list[Value]]) -> Value:
        """Emit the level. `operands` has the values of those LEVEL_OPERANDS that the instruction has, by mask bit."""
        error = self._mover.load_image_fact(ImageFact.LOD_STEP, self._places)
        if ImageOperands.Lod in operands:
            (level,) = operands[ImageOperands.Lod]
            error = self._bound_explicit_level(level, step=error)
        else:
            level = self._emit.glsl(Glsl.Log2, self._choose_scale_factor(operands.get(ImageOperands.Grad)))
            level += self._mover.draw_weight() * self._mover.load_image_fact(ImageFact.LARGER_BY_LEVELS, self._places)
            level -= self._mover.draw_weight() * self._bound_anisotropy(level)
            if self._point.major_axis and ImageOperands.Grad not in operands:
                any_level = self._mover.draw_weight() * self._mover.load_image_fact(ImageFact.LAST_LEVEL, self._places)
                level = self._emit.select(lacks_direction_in_quad(self._point.major_axis), any_level, level)
        if ImageOperands.Bias in operands:
            (bias,) = operands[ImageOperands.Bias]
            level += self._clamp_bias(bias)
        level += self._mover.draw_fraction() * error
        if ImageOperands.MinLod in operands:
            (lowest_level,) = operands[ImageOperands.MinLod]
            level = level.at_least(lowest_level)
        return level

    def _bound_anisotropy(self, level: Value) -> Value:
        """Emit how many levels finer an anisotropic filter may sample. As a rare freedom, that is down to level 0."""
        usual = self._mover.load_image_fact(ImageFact.ANISOTROPY_LEVELS, self._places)
        is_free = (usual > 0.0) & self._mover.is_on(Setting.RARE_FREEDOMS)
        return self._emit.select(is_free, usual.at_least(level), usual)

    def move_in_footprint(self, coordinate: Value) -> Value:
        """For an anisotropic sampler, move a coordinate to anywhere in its pixel. Call `choose` first.

        Such a filter blends samples from there at a lower level, so its result lies among those that runs take.
        """
        mover, moved = self._mover, coordinate
        for slope in self._slopes:
            moved += slope * (mover.draw_fraction() * 0.5)
        is_anisotropic = mover.load_image_fact(ImageFact.IS_ANISOTROPIC, self._places) > 0.0
        return self._emit.select(is_anisotropic, moved, coordinate)

    def _bound_explicit_level(self, level: Value, step: Value) -> Value:
        """Emit the error of a level that the shader gives, which a device rounds to a multiple of `step`.

        A level that is such a multiple has no error, but one halfway between two mip levels may select either.
        """
        emit = self._emit
        level += self._mover.load_image_fact(ImageFact.SAMPLER_BIAS, self._places)
        is_exact = emit.glsl(Glsl.Fract, level / step).equals(0.0)
        is_tie = emit.glsl(Glsl.Fract, level).equals(0.5)
        return emit.select(is_exact, emit.select(is_tie, step * _TIE_NUDGE, 0.0), step)

    def _clamp_bias(self, bias: Value) -> Value:
        """Clamp a bias to maxSamplerLodBias. Devices differ in that limit, so each run takes one from their range."""
        highest = self._mover.load_image_fact(ImageFact.HIGHEST_BIAS_LIMIT, self._places)
        lowest = self._mover.load_image_fact(ImageFact.LOWEST_BIAS_LIMIT, self._places)
        limit = self._emit.glsl(Glsl.FMix, lowest, highest, self._mover.draw_weight())
        return self._emit.glsl(Glsl.FClamp, bias, -limit, limit)

    def _choose_scale_factor(self, gradients: list[Value] | None) -> Value:
        """Emit how many texels one pixel covers, from the shader's own gradients or else from derivatives.

        For each axis of the screen, Vulkan allows from the largest component of the derivative up to √2 times the sum
        of its components. The larger of the two axes counts.
        """
        emit, point = self._emit, self._point
        lower_bounds, upper_bounds = [], []
        for axis in (X_AXIS, Y_AXIS):
            slope = self._find_slope(axis, gradients[axis] if gradients else None)
            self._slopes.append(slope)
            texels_per_unit = point.image_size / point.span
            texels = abs(slope) * texels_per_unit
            error = abs(point.coordinate) * texels_per_unit * (_DERIVATIVE_ULPS * FORMATS[32].ulp)
            lower_bounds += emit.components(texels - error)
            upper_bounds.append(reduce(add, emit.components(texels + error)) * sqrt(2))
        lowest = reduce(Value.at_least, lower_bounds).at_least(_LEAST_SCALE_FACTOR)
        highest = reduce(Value.at_least, upper_bounds).at_least(_LEAST_SCALE_FACTOR)
        return emit.glsl(Glsl.FMix, lowest, highest, self._mover.draw_weight()).at_least(lowest)

    def _find_slope(self, axis: int, gradient: Value | None) -> Value:
        """Emit the coordinate's derivative along an axis of the screen. That of a cube lies along its face.

        A direction c with major axis m meets its face at c / m. By the quotient rule, m times the derivative of that is
        dc - c * dm / m ("Cube Map Derivative Transformation").
        """
        emit, coordinate, major_axis = self._emit, self._point.coordinate, self._point.major_axis
        slope = gradient or self._differentiate(coordinate, axis)
        if not major_axis:
            return slope
        x_is_major, y_is_major, z_is_major = (abs(part).equals(major_axis) for part in emit.components(coordinate))
        dx, dy, dz = emit.components(slope * emit.glsl(Glsl.FSign, coordinate))
        major_slope = emit.select(z_is_major, dz, emit.select(y_is_major, dy, emit.select(x_is_major, dx, 0.0)))
        slope -= coordinate * (major_slope / major_axis)
        if gradient:
            return slope
        # A device may also project each pixel of the quad onto the face first, and then subtract.
        projected_first = self._differentiate(coordinate / major_axis, axis) * major_axis
        return emit.select(self._mover.toss_coin(), projected_first, slope)
