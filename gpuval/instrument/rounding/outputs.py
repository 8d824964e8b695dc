"""The instruments that move what a shader hands to fixed-function hardware: texels, colours and positions."""

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.floats import is_nan_or_above, power_of_two_below, to_float, to_float32
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import FORMATS, FloatControls
from gpuval.instrument.stored_nan import NAN_MARK
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.types import Type
from gpuval.spirv.reflect.places import Place
from gpuval.spirv.reflect.vertex_io import vertex_outputs

_BOUND_BY_CHANNEL = ("write_absolute", "write_absolute", "write_absolute", "write_alpha")  # fields of ImageFacts


class TexelWrites(Instrument):
    """The instrument that moves each texel written to an image or a colour target, so it can round either way."""

    opcodes = (Op.ImageWrite,)

    def __init__(self, copy: InstrumentedCopy, mover: Mover, controls: FloatControls) -> None:
        super().__init__(copy)
        self._mover, self._controls = mover, controls

    def before(self, visit: Visit) -> None:
        (write,) = self.copy.accesses[visit.original]
        texel_position = 2  # after the image and the coordinate
        texel = visit.operand(texel_position)
        if self._holds_floats(texel.type):
            visit.set_operand(texel_position, self._move_texel(texel, frozenset(self.flow.places_of(write.target))))

    def end_invocation(self) -> None:
        if self.flow.interface.entry.stage == "fragment":
            for output in self.flow.interface.outputs:
                self._move_output(self.emit.value(output.variable), output.location, output.component)

    def _holds_floats(self, type_: Type) -> bool:
        scalar = self.emit.scalar_of(type_)
        return scalar.opcode == Op.TypeFloat and computes_with(self.flow.ctx, scalar)

    def _move_output(self, pointer: Value, location: int, first_channel: int) -> None:
        """Move a fragment output in place. Each element of an array or struct goes to a target of its own."""
        emit = self.emit
        held = emit.element_of(pointer.type)
        if held.length or held.members:
            for index in range(len(held.members) or self.flow.layout.length(held.id)):
                self._move_output(emit.access(pointer, index), location + index, first_channel)
        elif self._holds_floats(held):
            target = frozenset({("output", location, 0)})
            emit.store(pointer, self._move_texel(emit.load(pointer), target, first_channel))

    def _move_texel(self, texel: Value, places: frozenset[Place], first_channel: int = 0) -> Value:
        """Move a texel by nearly half a step of the format of the images at these places."""
        emit, mover, value = self.emit, self._mover, to_float32(texel)
        fields = _BOUND_BY_CHANNEL[first_channel : first_channel + (value.type.count or 1)]
        bound = emit.join([mover.load_image_fact(field, places) for field in fields])
        bound += power_of_two_below(value).at_least(FORMATS[16].tiny) * mover.load_image_fact("write_relative", places)
        moved = mover.move(value, bound)
        if not self._controls.by_width[texel.scalar.width].keeps_specials:
            # Once a format has clamped them, NaN and infinity could not be told from numbers, so replace them here.
            replacement = emit.select(mover.is_on("special"), mover.load_setting("stand_in"), NAN_MARK)
            is_clamped = mover.load_image_fact("normalised", places) > 0.0
            moved = emit.select(is_nan_or_above(value, FORMATS[32].largest) & is_clamped, replacement, moved)
        return to_float(moved, texel.scalar)


class PositionSnapping(Instrument):
    """The instrument that moves a vertex's position by as much as snapping it to the subpixel grid may."""

    def __init__(self, copy: InstrumentedCopy, mover: Mover) -> None:
        super().__init__(copy)
        self._mover = mover

    def end_invocation(self) -> None:
        emit = self.emit
        for output in vertex_outputs(self.flow.layout, self.flow.interface.entry):
            if output.builtin == BuiltIn.Position:
                pointer = emit.value(output.variable)
                if output.member is not None:
                    pointer = emit.access(pointer, output.member)
                x, y, z, w = emit.components(emit.load(pointer))
                emit.store(pointer, emit.join([self._snap(x, w, "snap_across"), self._snap(y, w, "snap_down"), z, w]))

    def _snap(self, coordinate: Value, w: Value, step_field: str) -> Value:
        """Move one clip coordinate. The step is zero in a draw with no target, where the position is read back."""
        step = self._mover.load_image_fact(step_field)
        return self._mover.move(coordinate, self.emit.select(step > 0.0, abs(w) * step, 0.0))
