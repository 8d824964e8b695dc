"""Tells when a fragment shader leaves a depth outside 0 to 1.

Without depth clamping, Vulkan leaves such a depth undefined, though most drivers clamp it. Only the value at the end
counts, as a shader may store a depth and then clamp it.
"""

from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues
from gpuval.instrument.variable_visit import VariableVisit
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Op

DEPTH_OUT_OF_RANGE = "a depth outside 0 to 1"
# The stand-ins are 0 to 3 times this. The usual two then lie on either side of the depth that a draw is tested against.
_STAND_IN_STEP = 0.3125


class DepthRange(Instrument):
    """The instrument that makes gl_FragDepth an undefined value where it ends up outside 0 to 1."""

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self._values = undefined_values
        self._variable = self.flow.interface.builtins.get(BuiltIn.FragDepth)
        self._writes = self.flow.graph.writes_by_place.get(("builtin", BuiltIn.FragDepth, 0), [])
        self.opcodes = {write.opcode for write in self._writes}
        if self._writes:
            self._last_write = PrivateWord(self.emit)  # 1 + its index in `_writes`

    def after(self, visit: Visit) -> None:
        if visit.original in self._writes:
            self._last_write.store(1 + self._writes.index(visit.original))

    def end_invocation(self) -> None:
        if not (self._variable and self._writes):
            return
        emit, variable = self.emit, self.emit.value(self._variable)
        depth = emit.load(variable)
        outside, is_nan = (depth < 0.0) | (depth > 1.0), emit(Op.IsNan, depth)
        for number, write in enumerate(self._writes, 1):
            came_last = self._last_write.load().equals(number)
            condition = Condition(strict=outside & came_last, loose=is_nan & came_last, instead=self._make_stand_in)
            self._values.replace(VariableVisit(self.copy, write, variable), DEPTH_OUT_OF_RANGE, condition)

    def _make_stand_in(self) -> Value:
        """Emit a depth that is in range. The host's float is not, and the driver's clamping would hide it."""
        steps = self._values.make_stand_in(self.emit.uint) % 4
        return self.emit.convert(Op.ConvertUToF, steps, self.emit.float32) * _STAND_IN_STEP
