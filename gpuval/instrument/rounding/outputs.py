"""The instrument that rounds the texels and colours that a shader writes to the format of their image.

The rounding copy is a shader that is run many times to see which values each output can take. To *move* a value is to
add a random error to it, of at most a *bound*. An `ImageFact` is a parameter that describes the image at some `places`
(bindings or output locations). Runs with `Setting.REPLACE_NON_FINITE` turn NaN and infinity into an
arbitrary number, their `Setting.STAND_IN`.
"""

from math import inf

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.floats import constant_like, is_nan_or_above, to_float, to_float32
from gpuval.instrument.rounding.images import CHANNELS, ChannelFact, ImageFact, WriteSteps
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.neighbours import count_float_steps, round_overflow, round_to_grid
from gpuval.instrument.rounding.precision import FORMATS, FloatControls
from gpuval.instrument.stored_nan import NAN_MARK
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.types import Type
from gpuval.spirv.reflect.places import Place

_HIGHEST_DOUBLING = 2.0**15  # the last power of two that a half, or a float of 10 or 11 bits, can hold


class TexelWrites(Instrument):
    """The instrument that rounds each texel of an image or a colour target to either neighbour in its format."""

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
        pointee = emit.element_of(pointer.type)
        if pointee.length or pointee.members:
            for index in range(len(pointee.members) or self.flow.layout.length(pointee.id)):
                self._move_output(emit.access(pointer, index), location + index, first_channel)
        elif self._holds_floats(pointee):
            target = frozenset({("output", location, 0)})
            emit.store(pointer, self._move_texel(emit.load(pointer), target, first_channel))

    def _move_texel(self, texel: Value, places: frozenset[Place], first_channel: int = 0) -> Value:
        """Round a texel to the format of the images at these places."""
        emit, mover, value = self.emit, self._mover, to_float32(texel)
        rules = self._controls.by_width[texel.scalar.width]
        channels = CHANNELS[first_channel : first_channel + (value.type.count or 1)]
        # An infinity of the shader's own is a liberty, and one that rounding to the format gives is not.
        moved = self._round_to_format(mover.replace_non_finite(value, rules), places, channels)
        if not rules.keeps_specials:
            # Once a format has clamped them, NaN and infinity could not be told from numbers. So runs with no stand-in
            # write a fixed mark, and the texel is sure to differ in those that have one.
            is_clamped = mover.load_image_fact(ImageFact.IS_NORMALISED, places) > 0.0
            is_marked = is_clamped & ~mover.is_on(Setting.REPLACE_NON_FINITE)
            moved = emit.select(is_nan_or_above(value, FORMATS[32].largest) & is_marked, NAN_MARK, moved)
        return to_float(moved, texel.scalar)

    def _round_to_format(self, value: Value, places: frozenset[Place], channels: str) -> Value:
        """Round each of these channels up or down. A channel of 32-bit floats has no steps, and stays as it is."""
        emit, mover = self.emit, self._mover

        def load_steps(kind: WriteSteps) -> Value:
            return emit.join([mover.load_image_fact(ChannelFact(kind, channel), places) for channel in channels])

        per_unit, per_doubling = load_steps(WriteSteps.PER_UNIT), load_steps(WriteSteps.PER_DOUBLING)
        is_small_float = per_doubling > 0.0
        per_unit = emit.select(
            is_small_float, count_float_steps(value, per_doubling, FORMATS[16].smallest_normal), per_unit
        )
        direction = mover.draw_fraction(value)
        rounded = round_to_grid(mover, value, per_unit, direction)
        last_step = constant_like(value, _HIGHEST_DOUBLING) / per_doubling.at_least(1.0)
        largest = emit.select(is_small_float, 2 * _HIGHEST_DOUBLING - last_step, inf)
        return round_overflow(mover, value, rounded, largest, direction)
