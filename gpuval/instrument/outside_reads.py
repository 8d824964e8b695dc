"""Gives a stand-in to each read beyond the end of a buffer or outside an image. Such a read is safe, but undefined."""

from functools import reduce
from operator import or_

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.guards import Guards
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Capability, Dim, ImageOperands, Op
from gpuval.spirv.ir.module import Instruction

TEXEL_READS = (Op.ImageFetch, Op.ImageRead)
_AXES: dict[int, int] = {Dim._1D: 1, Dim.Buffer: 1, Dim._2D: 2, Dim.Cube: 2, Dim._3D: 3}
_WITH_SAMPLER = 1  # of an image type's operand Sampled
_HIGHEST_LEVEL = 15


class OutsideReads(Instrument):
    """The instrument that makes the result of a read out of bounds an undefined value."""

    opcodes = (Op.Load, *TEXEL_READS)

    def __init__(self, copy: InstrumentedCopy, guards: Guards, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self.guards, self.undefined_values = guards, undefined_values

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.Load:
            if check := self.guards.note_overrun(visit.original):
                self.undefined_values.replace(visit, "a read beyond the end of a buffer", Condition(check.outside))
        elif outside := self.check_texel(visit):
            self.undefined_values.replace(visit, "a read outside an image", Condition(outside))

    def check_texel(self, read: Visit) -> Value | None:
        """Emit the test of whether a read's texel, level or sample is outside its image. Return None if it cannot."""
        emit = self.emit
        image, coordinate, *_ = read.operands
        _, dim, _, arrayed, multisampled, sampled = image.type.args[:6]
        if dim not in _AXES or not can_replace(self.flow.ctx, read.original.type):
            return None
        emit.ctx.add_capability(Capability.ImageQuery)
        optional = {bit: read.operand(position) for bit, position in find_image_operands(read.original).items()}
        bounded: list[tuple[Value, Value]] = []  # each index with its limit
        size_type = emit.vector(emit.uint, _AXES[dim] + arrayed)
        if sampled == _WITH_SAMPLER and not multisampled and dim != Dim.Buffer:
            level = emit.to_uint(optional.get(ImageOperands.Lod, emit.word(0)))
            bounded.append((level, emit(Op.ImageQueryLevels, image, type=emit.uint)))
            size = emit(Op.ImageQuerySizeLod, image, level.at_most(_HIGHEST_LEVEL), type=size_type)
        else:
            size = emit(Op.ImageQuerySize, image, type=size_type)
        if sample := optional.get(ImageOperands.Sample):
            bounded.append((emit.to_uint(sample), emit.word(self.copy.launch.samples)))
        texel = emit.components(emit.to_uint(coordinate))
        if offset := optional.get(ImageOperands.ConstOffset):
            for axis, step in enumerate(emit.components(offset)):
                texel[axis] += step
        extents = emit.components(size)
        if dim == Dim.Cube:  # the third coordinate counts faces, and the third extent whole cubes
            extents = extents[:2]
        bounded += zip(texel, extents, strict=False)
        return reduce(or_, [index >= limit for index, limit in bounded])


def find_image_operands(read: Instruction) -> dict[int, int]:
    """Return the position in `args` of each optional operand of a texel read, by its bit of ImageOperands."""
    _image, _coordinate, *optional = read.args
    mask = optional[0] if optional else 0
    bits = [bit for bit in (1 << number for number in range(7)) if mask & bit]  # up to Sample
    return {bit: position for position, bit in enumerate(bits, 3)}
