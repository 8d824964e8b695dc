"""Takes one sample or gather apart, so that it can be made again at a moved coordinate and level of detail.

`sampling.py` uses it in the rounding copy, a shader that is run many times to see which values each output can take.
To *move* a value (`mover.move`) is to add a random error to it, of at most a *bound*. Here the bounds are those of a
sampler, which keeps only a few bits of a position within a texel (subTexelPrecisionBits) and of a level of detail.

An `ImageFact` is a parameter that describes the bound image, and `images.py` defines each. A `Setting` is a parameter
of the run. Runs with REPLACE_DENORMALS turn each denormal into zero or, if RAISE_DENORMALS is on as well, into the
smallest normal number. Runs with REPLACE_NON_FINITE turn NaN and infinity into an arbitrary number, their STAND_IN.
"""

from functools import reduce
from operator import mul, or_

from gpuval.instrument.rounding.floats import to_float32
from gpuval.instrument.rounding.images import CHANNELS, ChannelFact, ImageFact, TexelRange
from gpuval.instrument.rounding.level_of_detail import (
    LEVEL_OPERANDS,
    SHORTEST_DIRECTION,
    Differentiate,
    LevelOfDetail,
    SamplePoint,
    locate_on_cube,
)
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.own_bounds import OwnBound
from gpuval.instrument.rounding.precision import DIVISION_ULPS, FORMATS
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Dim, Glsl, ImageOperands, Op
from gpuval.spirv.memory import operand_position
from gpuval.spirv.reflect.places import Place

GATHERS = (Op.ImageGather, Op.ImageDrefGather)

_AXES = {Dim._1D: 1, Dim._2D: 2, Dim._3D: 3, Dim.Cube: 3}  # of the coordinate
_SIZE_BY_AXIS = (ImageFact.WIDTH, ImageFact.HEIGHT, ImageFact.DEPTH)
# How many ids follow the mask for each image operand. The others are mere flags.
_IDS_BY_OPERAND = {
    ImageOperands.Bias: 1,
    ImageOperands.Lod: 1,
    ImageOperands.Grad: 2,
    ImageOperands.ConstOffset: 1,
    ImageOperands.Offset: 1,
    ImageOperands.ConstOffsets: 1,
    ImageOperands.Sample: 1,
    ImageOperands.MinLod: 1,
    ImageOperands.MakeTexelAvailable: 1,
    ImageOperands.MakeTexelVisible: 1,
    ImageOperands.Offsets: 1,
}
_SINGLE = FORMATS[32]
_COORDINATE_ULPS = 2  # for scaling a coordinate to texels, and subtracting half a texel
# A second sample half a texel away sees half of the difference between two texels, so that is scaled by this.
_CONTRAST_GAIN = 2.0
_FLUSH_ERROR = 2 * _SINGLE.smallest_normal  # of a filter that flushes weighted texels


class ImageLookup:
    """One sample or gather instruction, with its coordinate and a level of detail that is moved as Vulkan allows."""

    def __init__(self, mover: Mover, visit: Visit, places: frozenset[Place], differentiate: Differentiate) -> None:
        """Emit the code that finds the coordinate and the level. `places` are the bindings of the image and sampler."""
        self._mover, self._visit, self._places = mover, visit, places
        self._emit = emit = mover.emit
        self._image, given_coordinate, *further_operands = visit.operands
        _sampled_type, dim, _depth, arrayed, *_ = emit.element_of(self._image.type).args
        # After its axes, a coordinate has either an array layer or the divisor of a projective sample.
        parts, axes = emit.components(to_float32(given_coordinate)), _AXES[dim]
        coordinate = emit.join(parts[:axes])
        self._layer = [self._choose_layer(parts[axes])] if arrayed else []
        self._depth_reference = None
        if "Dref" in visit.original.name:
            self._depth_reference = self._replace_special_values(further_operands[0])
        if "Proj" in visit.original.name:
            divisor = parts[axes]
            coordinate /= divisor
            if self._depth_reference:
                quotient = self._depth_reference / divisor
                self._depth_reference = mover.move(quotient, quotient * (DIVISION_ULPS * _SINGLE.ulp))
        self._image_operands = self._read_image_operands()
        self._point = self._locate(coordinate, dim)
        self._level_of_detail = LevelOfDetail(mover, places, self._point, differentiate)
        self._level = self._choose_level()
        self._level_size = self._find_level_size()

    def _load_fact(self, fact: ImageFact) -> Value:
        return self._mover.load_image_fact(fact, self._places)

    def _replace_special_values(self, operand: Value) -> Value:
        """Emit an operand in 32 bits, with denormals, NaN and infinity replaced in the runs that do so."""
        return self._mover.replace_denormals_and_non_finite(to_float32(operand), _SINGLE)

    def _choose_layer(self, layer: Value) -> Value:
        """Round an array layer in either of the two ways that Vulkan allows, which differ at a tie."""
        emit = self._emit
        return emit.select(
            self._mover.toss_coin(), emit.glsl(Glsl.Floor, layer + 0.5), emit.glsl(Glsl.RoundEven, layer)
        )

    def _read_image_operands(self) -> dict[int, list[Value]]:
        """Return the values of the instruction's optional image operands, by the bit of each in its mask."""
        mask_position = operand_position(self._visit.original, "mask")
        if mask_position is None:
            return {}
        mask, *ids = self._visit.copy.args[mask_position:]
        operands = {}
        for bit in (1 << place for place in range(mask.bit_length())):
            if mask & bit:
                count = _IDS_BY_OPERAND.get(bit, 0)
                operands[bit] = [self._emit.value(id) for id in ids[:count]]
                ids = ids[count:]
        return operands

    def _locate(self, coordinate: Value, dim: int) -> SamplePoint:
        """Emit what relates a coordinate to the texels of an image of this dimensionality."""
        emit = self._emit
        sizes = [self._load_fact(fact) for fact in _SIZE_BY_AXIS[: _AXES[dim]]]
        if dim != Dim.Cube:
            return SamplePoint(coordinate, emit.join(sizes), span=emit.constant(emit.float32, 1.0), major_axis=None)
        return locate_on_cube(coordinate, face_width=sizes[0])

    def _choose_level(self) -> Value:
        """Emit a level of detail that a device may choose. A gather always reads level 0."""
        if self._visit.opcode in GATHERS:
            return self._emit.constant(self._emit.float32, 0.0)
        operands = {
            bit: [self._replace_special_values(value) for value in values]
            for bit, values in self._image_operands.items()
            if bit & LEVEL_OPERANDS
        }
        return self._level_of_detail.choose(operands)

    def _find_level_size(self) -> Value:
        """Emit the size in texels of the coarser of the two mip levels that the lookup may blend."""
        emit = self._emit
        biased = self._level + self._load_fact(ImageFact.SAMPLER_BIAS)
        rounded_up = emit.glsl(Glsl.Ceil, biased.at_least(self._load_fact(ImageFact.LEAST_LEVEL)))
        coarser_level = emit.glsl(Glsl.NClamp, rounded_up, 0.0, self._load_fact(ImageFact.LAST_LEVEL))
        return (self._point.image_size * emit.glsl(Glsl.Exp2, -coarser_level)).at_least(1.0)

    # Looking up again

    def _move_coordinate(self) -> Value:
        """Move the coordinate by the bits of a texel that a device may drop, and by the rounding of a large one."""
        coordinate = self._point.coordinate
        subtexel_error = self._point.span * self._load_fact(ImageFact.SUBTEXEL_STEP) / self._level_size
        rounding_error = abs(coordinate) * (_COORDINATE_ULPS * _SINGLE.ulp)
        return self._mover.move(coordinate, subtexel_error + rounding_error)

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
        kept = {bit: values for bit, values in self._image_operands.items() if not bit & LEVEL_OPERANDS}
        mask = reduce(or_, kept, ImageOperands.Lod)
        kept_values = [value for values in kept.values() for value in values]
        opcode = Op.ImageSampleDrefExplicitLod if self._depth_reference else Op.ImageSampleExplicitLod
        return emit(opcode, *operands, mask, level, *kept_values, type=result_type)

    def look_up_nearby(self) -> Value:
        """Emit the lookup at a moved coordinate and level."""
        return self._look_up(self._move_coordinate(), self._level)

    def filter_nearby(self) -> Value:
        """Emit the sample at a moved coordinate and level, and move it by the error of the filter's weights.

        Each weight is rounded on its own, which moving the coordinate cannot show where the filtered image is flat. So
        a second sample finds how much the texels around differ, and the bound is the sum of four errors.
        """
        emit, mover = self._emit, self._mover
        coordinate = self._level_of_detail.move_in_footprint(self._move_coordinate())
        value = to_float32(self._look_up(coordinate, self._level))
        neighbour = self._sample_neighbour(coordinate)
        weight_error = self._bound_weights()

        # 1. Wrong weights, times the difference between the texels that they blend.
        bound = abs(neighbour - value) * weight_error
        # 2. The filter's arithmetic, which need be no more precise than the image's format.
        bound += abs(value) * self._load_fact(ImageFact.FILTER_RELATIVE_ERROR)
        bound += self._load_fact(ImageFact.FILTER_ABSOLUTE_ERROR)
        # 3. Rounding to the denormals of a small float format, unless there is nothing but zeros to blend.
        is_all_zero = (abs(value) + abs(neighbour)).equals(0.0)
        denormal_step = emit.splat(self._load_fact(ImageFact.FILTER_DENORMAL_STEP), value.type)
        bound += emit.select(is_all_zero, 0.0, denormal_step)
        # 4. Flushing the product of a weight and a tiny texel. Both flags are 0 or 1.
        may_flush = self._load_fact(ImageFact.HAS_TINY_TEXELS) * mover.load_setting(Setting.REPLACE_DENORMALS)
        bound += may_flush * _FLUSH_ERROR

        is_filtered = self._load_fact(ImageFact.IS_FILTERED) > 0.0
        moved = mover.move(value, emit.select(is_filtered, bound, 0.0))
        if self._depth_reference:
            return self._reweigh_compares(value, moved, is_filtered)
        return self._free_if_anisotropic(moved)

    def _free_if_anisotropic(self, texel: Value) -> Value:
        """In the runs that ask what any anisotropic filter might give, emit a value from the range of the image."""
        emit, mover = self._emit, self._mover
        least, most = (
            emit.join([mover.load_image_fact(ChannelFact(end, channel), self._places) for channel in CHANNELS])
            for end in (TexelRange.LEAST, TexelRange.MOST)
        )
        is_free = mover.is_on(Setting.FREES_ANISOTROPY) & (self._load_fact(ImageFact.IS_ANISOTROPIC) > 0.0)
        return emit.select(is_free, emit.glsl(Glsl.FMix, least, most, mover.draw_weight(texel)), texel)

    def _reweigh_compares(self, value: Value, moved: Value, is_filtered: Value) -> Value:
        """Give any value from 0 to 1 for a filtered depth compare whose texels disagree, as a rare freedom.

        Vulkan asks only that the result lie in that range, and that it "should" follow the number of texels that pass
        ("Depth Compare Operation"). So to hold it to 0 or 1 where they all agree is gpuval's own bound.
        """
        mover = self._mover
        is_reweighed = is_filtered & (value > 0.0) & (value < 1.0) & mover.is_on(Setting.RARE_FREEDOMS)
        result = self._emit.select(is_reweighed, mover.draw_weight(value), moved)
        return mover.mark_own_bound(result, OwnBound.FILTERED_COMPARE, where=is_filtered)

    def _sample_neighbour(self, coordinate: Value) -> Value:
        """Emit a sample up to half a texel away from the coordinate, in a random direction.

        A NaN in the next mip level may spoil a sample even where that level has no weight. So if the image has any,
        a few runs sample that level instead. RAISE_DENORMALS only serves to pick those runs.
        """
        mover = self._mover
        has_non_finite_texels = self._load_fact(ImageFact.HAS_NON_FINITE_TEXELS)
        tries_next_level = has_non_finite_texels * mover.load_setting(Setting.RAISE_DENORMALS) > 0.0
        level = self._emit.select(tries_next_level, self._level.at_least(0.0) + 1.0, self._level)
        direction = mover.draw_fraction(coordinate)  # from -1 to 1 along each axis
        half_a_texel = self._point.span * 0.5 / self._level_size
        return to_float32(self._look_up(coordinate + direction * half_a_texel, level))

    def _bound_weights(self) -> Value:
        """Emit how far the filter's weights may be off, as a multiple of the difference from the neighbouring sample.

        A weight is good to one subtexel step. On a cube, the texel beyond a corner is the device's choice ("Cube Map
        Edge Handling" in the Vulkan specification), so its whole weight counts as well.
        """
        error = self._load_fact(ImageFact.SUBTEXEL_STEP) * _CONTRAST_GAIN
        major_axis = self._point.major_axis
        return error + self._weigh_corner(major_axis) * _CONTRAST_GAIN if major_axis else error

    def _weigh_corner(self, major_axis: Value) -> Value:
        """Emit the weight that a linear filter gives the texel beyond a cube's corner. It is 0 away from corners."""
        # Along each axis, |coordinate| / major_axis runs from 0 at the face's centre to 1 at its edge. So this is minus
        # the distance from the edge, in half texels.
        from_edge = (abs(self._point.coordinate) / major_axis - 1.0) * self._level_size
        # The texel beyond an edge has a weight of 1/2 on that edge, which falls to 0 half a texel inside.
        edge_weights = (from_edge + 1.0).at_least(0.0) * 0.5
        # The corner's weight is the product of those for the face's two axes. The major axis always gives 1/2.
        return reduce(mul, self._emit.components(edge_weights)) * 2.0

    def gather_nearby(self) -> Value:
        """Emit the gather at a moved coordinate. At a cube's corner, give each texel any value among the four.

        Only three texels meet there. The fourth is the device's choice, and so is its place among them.
        """
        emit, texels = self._emit, to_float32(self.look_up_nearby())
        major_axis = self._point.major_axis
        if not major_axis:
            return texels
        least = emit.splat(reduce(Value.at_most, emit.components(texels)), texels.type)
        most = emit.splat(reduce(Value.at_least, emit.components(texels)), texels.type)
        is_free = (self._weigh_corner(major_axis) > 0.0) & self._mover.is_on(Setting.RARE_FREEDOMS)
        return emit.select(is_free, emit.glsl(Glsl.FMix, least, most, self._mover.draw_weight(texels)), texels)

    def replace_if_no_direction(self, texel: Value) -> Value:
        """Give the run's stand-in for a cube lookup whose direction has no length, as its face coordinates are NaN.

        A direction that is nearly a denormal counts as that too, since a device may flush what it computes from it.
        """
        major_axis = self._point.major_axis
        return self._mover.replace_arbitrary(texel, major_axis < SHORTEST_DIRECTION) if major_axis else texel
