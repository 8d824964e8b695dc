"""The instrument that moves what a shader samples or reads from an image.

The rounding copy is a shader that is run many times to see which values each output can take. To *move* a value is to
add a random error to it, of at most a *bound*. Any read is moved by the error of its format's conversion. A sample or
gather is first made again at a moved coordinate and level of detail, by `ImageLookup`. An `ImageFact` is a parameter
that describes the bound image, and `places` are the bindings of that image and its sampler.
"""

from msgspec.structs import replace

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.floats import is_nan_or_above, to_float, to_float32
from gpuval.instrument.rounding.images import ImageFact
from gpuval.instrument.rounding.interpolation import X_AXIS, Interpolation
from gpuval.instrument.rounding.level_of_detail import (
    LevelOfDetail,
    holds_in_quad,
    lacks_direction_in_quad,
    locate_on_cube,
)
from gpuval.instrument.rounding.lookup import GATHERS, ImageLookup
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import FORMATS, RELAXED, FloatControls
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Dim, Glsl, Op
from gpuval.spirv.memory import Footprint, MemoryAccess, operand_position
from gpuval.spirv.reflect.places import Place

_COORDINATE_RULES = replace(FORMATS[32], largest=2.0**23)  # a larger coordinate has no fraction to pick a texel by
# Vulkan allows a scale factor from max(du, dv) to √2 * (du + dv). The ends are up to 2√2 apart, which is 1.5 levels.
_SCALE_FACTOR_LEVELS = 1.5
_ALWAYS_MAGNIFIED = -2.0  # no move lifts a level of detail below this off level 0
_LARGEST_QUERIED_LEVEL = 16.0  # a device may clamp a "very large" answer of OpImageQueryLod; no image has more levels
_LARGEST_LOGARITHM = 128.0  # of a 32-bit float


class ImageReads(Instrument):
    """The instrument that moves texels by the precision of the sampler and of the image's format."""

    def __init__(
        self, copy: InstrumentedCopy, mover: Mover, controls: FloatControls, interpolation: Interpolation | None
    ) -> None:
        """`interpolation` is that of a fragment shader, which takes the derivatives for implicit levels of detail."""
        super().__init__(copy)
        self._mover, self._controls, self._interpolation = mover, controls, interpolation
        # A sparse read gives a struct. It is left as it is.
        self._reads = {
            access.instruction: access
            for access in self.flow.graph.accesses
            if access.through_image and access.reads and not self.flow.ctx.types[access.instruction.type].members
        }
        self.opcodes = {Op.ImageQueryLod, *(instruction.opcode for instruction in self._reads)}

    def before(self, visit: Visit) -> None:
        """In some runs, replace a sample's or gather's coordinate if it is denormal, huge or not finite."""
        read = self._reads.get(visit.original)
        if read and read.footprint is Footprint.FILTERED:
            position = operand_position(visit.original, "coordinate")
            assert position is not None
            given = visit.operand(position)
            coordinate = self._mover.replace_denormals_and_non_finite(to_float32(given), FORMATS[32])
            coordinate = self._mover.replace_non_finite(coordinate, _COORDINATE_RULES)
            visit.set_operand(position, to_float(coordinate, given.scalar))
            if self._controls.is_relaxed(visit.original.id):
                self._relax_operands(visit)

    def _relax_operands(self, visit: Visit) -> None:
        """Let a sample that has RelaxedPrecision lose bits of its coordinate and other floats, as a rare freedom."""
        for position in visit.original.id_positions:
            operand = visit.operand(position)
            if operand.scalar == self.emit.float32:
                relaxed = self._mover.relax(operand, RELAXED)
                visit.set_operand(
                    position, self.emit.select(self._mover.is_on(Setting.RARE_FREEDOMS), relaxed, operand)
                )

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.ImageQueryLod:
            visit.replace_result(self._move_query(visit))
        else:
            visit.replace_result(self._move_texel(visit, self._reads[visit.original]))

    def _move_texel(self, visit: Visit, read: MemoryAccess) -> Value:
        """Emit what a device may return for a read. Where only one device is judged, its own texel is kept."""
        emit, mover, texel = self.emit, self._mover, visit.result
        places = frozenset(self.flow.places_of(read.target))
        holds_floats = texel.scalar.opcode == Op.TypeFloat and computes_with(self.flow.ctx, texel.scalar)
        if read.footprint is Footprint.FILTERED:
            lookup = ImageLookup(mover, visit, places, self._differentiate)
            if not holds_floats:
                return emit.select(mover.is_one_device, texel, lookup.look_up_nearby())
            nearby = lookup.gather_nearby() if visit.opcode in GATHERS else lookup.filter_nearby()
            texel = lookup.replace_if_no_direction(emit.select(mover.is_one_device, to_float32(texel), nearby))
            texel = self._replace_if_nowhere(texel, coordinate=visit.operands[1])
        elif not holds_floats:
            return texel
        value = to_float32(texel)
        relative = mover.load_image_fact(ImageFact.READ_RELATIVE_ERROR, places)
        absolute = mover.load_image_fact(ImageFact.READ_ABSOLUTE_ERROR, places)
        is_exact = abs(value).equals(1.0)  # the largest integer of a format gives exactly 1
        moved = mover.move(value, emit.select(is_exact, 0.0, abs(value) * relative + absolute))
        return to_float(emit.select(mover.is_one_device, value, moved), visit.result.scalar)

    def _replace_if_nowhere(self, texel: Value, coordinate: Value) -> Value:
        """Free a texel whose coordinate is not finite, as the few that stand in for it may all find the same one.

        `before` has replaced such a coordinate, so this takes effect in the runs whose stand-in is infinite too.
        """
        is_nowhere = self.emit.any(is_nan_or_above(to_float32(coordinate), FORMATS[32].largest))
        return self._mover.replace_arbitrary(texel, is_nowhere)

    def _move_query(self, visit: Visit) -> Value:
        """Emit what a device may answer to OpImageQueryLod. A huge coordinate or NaN in the quad frees it."""
        image, coordinate = visit.operand(0), to_float32(visit.operand(1))
        places = frozenset(self.flow.places_of(visit.original.operand_ids()[0]))
        levels = self._move_queried_level(visit.result, places)
        _sampled_type, dim, *_ = self.emit.element_of(image.type).args
        if dim == Dim.Cube:
            levels = self._move_cube_levels(levels, coordinate, places)
        is_nowhere = self.emit.any(is_nan_or_above(coordinate, _COORDINATE_RULES.largest))
        return self._mover.replace_arbitrary(levels, holds_in_quad(is_nowhere))

    def _move_cube_levels(self, levels: Value, coordinate: Value, places: frozenset[Place]) -> Value:
        """In some runs, work out a cube's queried level as that of a sample. Free it where there is no direction.

        Devices project onto the face before or after they take derivatives, which can be any number of levels apart.
        """
        emit, mover = self.emit, self._mover
        point = locate_on_cube(
            emit.join(emit.components(coordinate)[:3]), mover.load_image_fact(ImageFact.WIDTH, places)
        )
        assert point.major_axis
        unclamped = LevelOfDetail(mover, places, point, self._differentiate).choose({})
        level = emit.glsl(Glsl.NClamp, unclamped, 0.0, mover.load_image_fact(ImageFact.LAST_LEVEL, places))
        afresh = to_float(emit.join([level, unclamped]), levels.scalar)
        levels = emit.select(~mover.is_one_device & mover.toss_coin(), afresh, levels)
        return mover.replace_arbitrary(levels, lacks_direction_in_quad(point.major_axis))

    def _differentiate(self, value: Value, axis: int) -> Value:
        """Emit a derivative along the screen's x (axis 0) or y (axis 1)."""
        if self._interpolation:
            return self._interpolation.differentiate(value, axis)
        return self.emit(Op.DPdx if axis == X_AXIS else Op.DPdy, value)  # a kernel may have derivative groups

    def _move_queried_level(self, result: Value, places: frozenset[Place]) -> Value:
        """Move the answer of OpImageQueryLod by as much as two approximations of the scale factor can differ."""
        emit, mover = self.emit, self._mover
        level, unclamped_level = emit.components(to_float32(result))
        step = mover.draw_fraction() * (mover.load_image_fact(ImageFact.LOD_STEP, places) + _SCALE_FACTOR_LEVELS)
        is_between_devices = ~mover.is_one_device
        step = emit.select(is_between_devices, step, 0.0)
        level = emit.glsl(Glsl.FClamp, level + step, 0.0, mover.load_image_fact(ImageFact.LAST_LEVEL, places))
        level = emit.select(unclamped_level > _ALWAYS_MAGNIFIED, level, 0.0)
        may_be_clamped = is_between_devices & (abs(unclamped_level) > _LARGEST_QUERIED_LEVEL)
        any_large_level = emit.glsl(Glsl.FMix, _LARGEST_QUERIED_LEVEL, _LARGEST_LOGARITHM, mover.draw_weight())
        clamped_level = emit.glsl(Glsl.FSign, unclamped_level) * any_large_level
        return to_float(
            emit.join([level, emit.select(may_be_clamped, clamped_level, unclamped_level + step)]), result.scalar
        )
