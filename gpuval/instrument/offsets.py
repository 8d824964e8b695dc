"""Tells when a texel offset or an interpolation offset is beyond what every device takes, or a sample is missing.

The ranges are the least that Vulkan requires of minTexelOffset, minTexelGatherOffset, minInterpolationOffset and their
maxima. A device may take more, but a result that needs more is another result on the next device.
"""

from functools import reduce
from operator import or_

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.faults import Fault
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.tolerated import ToleratedFaults
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, ImageOperands, Op
from gpuval.spirv.memory import find_image_operands

_LEAST_TEXELS, _MOST_TEXELS = -8, 7
_LEAST_OF_A_PIXEL, _MOST_OF_A_PIXEL = -0.5, 0.4375
TEXEL_OFFSET = f"a texel offset outside {_LEAST_TEXELS} to {_MOST_TEXELS}"
PIXEL_OFFSET = f"an interpolation offset outside {_LEAST_OF_A_PIXEL} to {_MOST_OF_A_PIXEL}"
_OFFSET_OPERANDS = (ImageOperands.ConstOffset, ImageOperands.Offset, ImageOperands.ConstOffsets)


class Offsets(Instrument):
    """The instrument that makes the result of a look-up an undefined value where its offset is out of range."""

    def __init__(
        self, copy: InstrumentedCopy, undefined_values: UndefinedValues, tolerated: ToleratedFaults | None
    ) -> None:
        """With `tolerated`, an offset that no input decides is only noted there: its author chose the devices."""
        super().__init__(copy)
        self._values, self._tolerated = undefined_values, tolerated
        self.opcodes = {
            Op.ExtInst,
            *(each.instruction.opcode for each in self.flow.graph.accesses if each.through_image),
        }

    def after(self, visit: Visit) -> None:
        if visit.opcode != Op.ExtInst:
            self._check_texel_offset(visit)
            return
        extended = self.flow.ctx.extended(visit.original)
        if extended == (GLSL, Glsl.InterpolateAtOffset):
            _input, offset = visit.operands
            outside = self.emit.any((offset < _LEAST_OF_A_PIXEL) | (offset > _MOST_OF_A_PIXEL))
            self._note(visit, PIXEL_OFFSET, visit.original.args[-1], outside)
        elif extended == (GLSL, Glsl.InterpolateAtSample) and self._tolerated:  # to `audit`, a draw may have more
            _input, sample = visit.operands
            is_missing = self.emit.to_uint(sample) >= self.copy.launch.samples
            self._note(visit, "an interpolation at a sample that is not there", visit.original.args[-1], is_missing)

    def _check_texel_offset(self, visit: Visit) -> None:
        emit, positions = self.emit, find_image_operands(visit.original)
        for position in (positions[bit] for bit in _OFFSET_OPERANDS if bit in positions):
            operand = visit.operand(position)
            if operand.type.opcode == Op.TypeArray:  # one offset for each of the four texels of a gather
                offsets = [emit.extract(operand, texel) for texel in range(4)]
            else:
                offsets = [operand]
            if tests := [self._is_too_far(offset) for offset in offsets if not self._is_surely_near(offset)]:
                self._note(visit, TEXEL_OFFSET, visit.original.args[position], reduce(or_, tests))

    def _is_surely_near(self, offset: Value) -> bool:
        constant = offset.constant
        parts = (constant.components or (constant,)) if constant else ()
        return bool(parts) and all(_LEAST_TEXELS <= part.value <= _MOST_TEXELS for part in parts)

    def _is_too_far(self, offset: Value) -> Value:
        """Emit the test of whether any component is out of range. A negative one wraps around to a large number."""
        emit = self.emit
        return emit.any(emit.compare(Op.UGreaterThan, offset + -_LEAST_TEXELS, _MOST_TEXELS - _LEAST_TEXELS))

    def _note(self, visit: Visit, what: str, offset: int, outside: Value) -> None:
        """Note that an offset, given by its id in the original, is out of range where `outside` holds."""
        flow, at = self.flow, visit.original
        if self._tolerated and not flow.graph.source_set([offset]):
            self._tolerated.note(
                outside, Fault("offset", f"{what} at {flow.where(at)}", location=flow.ctx.location(at))
            )
        elif at.type and can_replace(flow.ctx, at.type):
            self._values.replace(visit, what, Condition(outside))
