"""Takes one sample or gather apart, so that it can be made again at a moved coordinate and level of detail."""

from collections.abc import Callable
from functools import reduce
from math import sqrt
from operator import add, mul

from gpuval.instrument.rounding.floats import to_float, to_float32
from gpuval.instrument.rounding.interpolation import X_AXIS, Y_AXIS
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import FORMATS
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Dim, Glsl, ImageOperands, Op
from gpuval.spirv.memory import operand_position
from gpuval.spirv.reflect.places import Place

GATHERS = (Op.ImageGather, Op.ImageDrefGather)
Differentiate = Callable[[Value, int], Value]  # emits the derivative of a value along an axis of the screen

_AXES = {Dim._1D: 1, Dim._2D: 2, Dim._3D: 3, Dim.Cube: 3}
_LEVEL_OPERANDS = ImageOperands.Bias | ImageOperands.Lod | ImageOperands.Grad | ImageOperands.MinLod
_OPERANDS_WITH_ONE_ID = 0x103FB  # of the image operands. Grad takes two, and the others none.
_SINGLE = FORMATS[32]


class ImageLookup:
    """One sample or gather instruction, with its coordinate and a level of detail that is moved as Vulkan allows."""

    def __init__(self, mover: Mover, visit: Visit, places: frozenset[Place], differentiate: Differentiate) -> None:
        """Emit the code that finds the coordinate and the level. `places` are those of the image and its sampler."""
        self._mover, self._visit, self._places, self._differentiate = mover, visit, places, differentiate
        self._emit = emit = mover.emit
        self._image, coordinate, *further_operands = visit.operands
        _sampled_type, dim, _depth, arrayed, *_ = emit.element_of(self._image.type).args
        parts, axes = emit.components(to_float32(coordinate)), _AXES[dim]
        self._coordinate = emit.join(parts[:axes])
        self._layer = [parts[axes]] if arrayed else []
        self._depth_reference = self._take_liberties(further_operands[0]) if "Dref" in visit.original.name else None
        if "Proj" in visit.original.name:
            self._project(divisor=parts[axes])
        self._image_operands = self._read_image_operands()

        sizes = [self._load_fact(name) for name in ("width", "height", "depth")[:axes]]
        self._major_axis: Value | None = None  # of a cube: the largest magnitude in the direction
        if dim == Dim.Cube:
            self._major_axis = reduce(Value.at_least, emit.components(abs(self._coordinate)))
            self._size, self._span = sizes[0], self._major_axis * 2.0  # the coordinate's range across one face
        else:
            self._size, self._span = emit.join(sizes), emit.constant(emit.float32, 1.0)
        self._level = emit.constant(emit.float32, 0.0) if visit.opcode in GATHERS else self._move_level()
        coarser_level = emit.glsl(Glsl.NClamp, emit.glsl(Glsl.Ceil, self._level), 0.0, self._load_fact("last_level"))
        self._texels = (self._size * emit.glsl(Glsl.Exp2, -coarser_level)).at_least(1.0)  # along each axis of that

    def _load_fact(self, field: str) -> Value:
        return self._mover.load_image_fact(field, self._places)

    def _take_liberties(self, operand: Value) -> Value:
        return self._mover.replace_denormals_and_non_finite(to_float32(operand), _SINGLE)

    def _project(self, divisor: Value) -> None:
        """Divide the coordinate and the depth reference, as a projective sample does."""
        self._coordinate /= divisor
        if self._depth_reference:
            quotient = self._depth_reference / divisor
            self._depth_reference = self._mover.move(quotient, quotient * (2.5 * _SINGLE.ulp))

    def _read_image_operands(self) -> dict[int, list[Value]]:
        """Return the values of the instruction's optional image operands, by the bit of each in its mask."""
        mask_position = operand_position(self._visit.original, "mask")
        if mask_position is None:
            return {}
        mask, *ids = self._visit.copy.args[mask_position:]
        operands = {}
        for bit in (1 << place for place in range(mask.bit_length())):
            if mask & bit:
                count = 2 if bit == ImageOperands.Grad else 1 if bit & _OPERANDS_WITH_ONE_ID else 0
                operands[bit], ids = [self._emit.value(id) for id in ids[:count]], ids[count:]
        return operands

    # The level of detail

    def _move_level(self) -> Value:
        """Emit a level of detail that a device may choose, from the instruction's own level or from derivatives."""
        emit, mover = self._emit, self._mover
        given = {
            bit: [self._take_liberties(value) for value in values]
            for bit, values in self._image_operands.items()
            if bit & _LEVEL_OPERANDS
        }
        bound = self._load_fact("level_step")
        if ImageOperands.Lod in given:
            (level,) = given[ImageOperands.Lod]
            # A level that its few bits can hold stays, but a tie between two levels may go either way.
            is_exact = emit.glsl(Glsl.Fract, level / bound).equals(0.0)
            is_tie = emit.glsl(Glsl.Fract, level).equals(0.5)
            bound = emit.select(is_exact, emit.select(is_tie, bound * 2.0**-8, 0.0), bound)
        else:
            level = emit.glsl(Glsl.Log2, self._choose_scale_factor(given.get(ImageOperands.Grad)))
        if ImageOperands.Bias in given:
            (bias,) = given[ImageOperands.Bias]
            limit = emit.select(mover.toss_coin(), self._load_fact("most_bias"), self._load_fact("least_bias"))
            level += emit.glsl(Glsl.FClamp, bias, -limit, limit)
        level += mover.draw_fraction() * bound
        if ImageOperands.MinLod in given:
            (lowest_level,) = given[ImageOperands.MinLod]
            level = level.at_least(lowest_level)
        return level

    def _choose_scale_factor(self, gradients: list[Value] | None) -> Value:
        """Emit the texels that one pixel covers. Vulkan allows from the largest derivative up to √2 times their sum."""
        emit = self._emit
        lower_bounds, upper_bounds = [], []
        for axis in (X_AXIS, Y_AXIS):
            slope = self._find_slope(axis, gradients[axis] if gradients else None)
            texels_per_unit = self._size / self._span
            texels = abs(slope) * texels_per_unit
            error = abs(self._coordinate) * texels_per_unit * (4 * _SINGLE.ulp)
            lower_bounds += emit.components(texels - error)
            upper_bounds.append(reduce(add, emit.components(texels + error)) * sqrt(2))
        lowest = reduce(Value.at_least, lower_bounds).at_least(2.0**-60)
        highest = reduce(Value.at_least, upper_bounds).at_least(2.0**-60)
        return emit.glsl(Glsl.FMix, lowest, highest, self._mover.draw_fraction() * 0.5 + 0.5).at_least(lowest)

    def _find_slope(self, axis: int, gradient: Value | None) -> Value:
        """Emit the coordinate's derivative along an axis of the screen. That of a cube lies along its face."""
        emit, coordinate, major_axis = self._emit, self._coordinate, self._major_axis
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

    # Looking up again

    def _move_coordinate(self) -> Value:
        """Move the coordinate by the bits of a texel that a device may drop, and by the rounding of a large one."""
        dropped = self._span * self._load_fact("texel_step") / self._texels
        return self._mover.move(self._coordinate, dropped + abs(self._coordinate) * (2 * _SINGLE.ulp))

    def _look_up(self, coordinate: Value, level: Value) -> Value:
        """Emit the same lookup at another coordinate. A sample gets an explicit level, and a gather has none."""
        emit, copy = self._emit, self._visit.copy
        result_type = emit.type_by_id(copy.type)
        operands = [self._image, emit.join(emit.components(coordinate) + self._layer)]
        if self._depth_reference:
            operands.append(self._depth_reference)
        if copy.opcode in GATHERS:
            words = [each.id for each in operands] + copy.args[len(operands) :]
            return emit.append(copy.opcode, result_type, *words, ids=copy.id_positions)
        kept = {bit: values for bit, values in self._image_operands.items() if not bit & _LEVEL_OPERANDS}
        mask, kept_values = ImageOperands.Lod | sum(kept), [value for values in kept.values() for value in values]
        opcode = Op.ImageSampleDrefExplicitLod if self._depth_reference else Op.ImageSampleExplicitLod
        return emit(opcode, *operands, mask, level, *kept_values, type=result_type)

    def look_up_nearby(self) -> Value:
        """Emit the lookup at a moved coordinate and level."""
        return self._look_up(self._move_coordinate(), self._level)

    def filter_nearby(self) -> Value:
        """Emit the sample at a moved coordinate and level, and move it by the error of the filter's weights.

        Each weight is rounded on its own, which moving the coordinate cannot show where the filtered image is flat. So
        a second sample, up to half a texel away, finds how much the texels around differ.
        """
        emit, mover, fact = self._emit, self._mover, self._load_fact
        coordinate = self._move_coordinate()
        value = to_float32(self._look_up(coordinate, self._level))
        # A NaN in the next level may spoil a sample even where that level has no weight.
        tries_next_level = fact("has_non_finite_texels") * mover.load_setting("raised") > 0.0
        other_level = emit.select(tries_next_level, self._level.at_least(0.0) + 1.0, self._level)
        other_coordinate = coordinate + mover.draw_fraction(coordinate) * (self._span * 0.5 / self._texels)
        other_value = to_float32(self._look_up(other_coordinate, other_level))
        weight_error = fact("texel_step") * 2.0
        if self._major_axis:
            # The texel beyond a cube's corner is the device's choice. The major axis adds a factor of a half.
            beyond_edge = ((abs(self._coordinate) / self._major_axis - 1.0) * self._texels + 1.0).at_least(0.0) * 0.5
            weight_error += reduce(mul, emit.components(beyond_edge)) * 4.0
        bound = abs(other_value - value) * weight_error + abs(value) * fact("filter_relative") + fact("filter_absolute")
        bound += emit.select(
            (abs(value) + abs(other_value)).equals(0.0), 0.0, emit.splat(fact("filter_least"), value.type)
        )
        bound += fact("has_tiny_texels") * mover.load_setting("small") * (2 * _SINGLE.tiny)
        return mover.move(value, emit.select(fact("filtered") > 0.0, bound, 0.0))

    def replace_if_no_direction(self, texel: Value) -> Value:
        """Give the run's stand-in for a cube lookup whose direction has no length, as its face coordinates are NaN.

        A direction that is nearly a denormal counts as that too, since a device may flush what it computes from it.
        """
        if not self._major_axis:
            return texel
        is_replaced = (self._major_axis < _SINGLE.tiny / _SINGLE.ulp) & self._mover.is_on("special")
        return self._emit.select(is_replaced, to_float(self._mover.load_setting("stand_in"), texel.scalar), texel)
