"""Makes a NaN show in an image that cannot hold one.

Lavapipe stores it in a normalised format as 1 and SwiftShader as 0, so it passes for a value that was clamped.
"""

from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.walker import Visit
from gpuval.spirv.enums import ImageFormat, Op

NAN_MARK = 0.3137  # what a copy stores in its place
_FORMATS_HOLDING_NAN = {number for name, number in vars(ImageFormat).items() if name.endswith("f")}
_FORMAT = 6  # among the operands of OpTypeImage
_TEXEL = 2  # among those of OpImageWrite


class StoredNan(Instrument):
    """The instrument that stores NAN_MARK for NaN, unless the parameter "stores_nan" is set."""

    opcodes = (Op.ImageWrite,)
    used = False  # whether the shader writes any such image

    def before(self, visit: Visit) -> None:
        image, _coordinate, texel, *_ = visit.operands
        is_float = texel.scalar.opcode == Op.TypeFloat and computes_with(self.flow.ctx, texel.scalar)
        if not is_float or image.type.args[_FORMAT] in _FORMATS_HOLDING_NAN:
            return
        self.used = True
        marks_nan = self.control.parameter("stores_nan").load().equals(0)
        visit.set_operand(_TEXEL, self.emit.select(self.emit(Op.IsNan, texel) & marks_nan, NAN_MARK, texel))
