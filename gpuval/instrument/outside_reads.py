"""Gives a stand-in to each read beyond the end of a buffer or outside an image. Such a read is safe, but undefined.

So is the size of a mip level that the image lacks, and the result of an atomic on a texel that it lacks.
"""

from functools import reduce
from operator import or_

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.guards import Guards
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Capability, Decoration, Dim, ImageOperands, Op
from gpuval.spirv.memory import Footprint, MemoryAccess, find_image_operands

TEXEL_READS = (Op.ImageFetch, Op.ImageRead)
OUTSIDE_IMAGE = "a read outside an image"
MISSING_LEVEL = "the size of a mip level that the image lacks"
_AXES: dict[int, int] = {Dim._1D: 1, Dim.Buffer: 1, Dim._2D: 2, Dim.Cube: 2, Dim._3D: 3}
_QUERIES = (Op.ImageQuerySize, Op.ImageQuerySizeLod, Op.ImageQueryLevels, Op.ImageQuerySamples)
_WITH_SAMPLER = 1  # of an image type's operand Sampled
_HIGHEST_LEVEL = 15
_FACES_OF_A_CUBE = 6


class OutsideReads(Instrument):
    """The instrument that makes the result of a read out of bounds an undefined value."""

    def __init__(self, copy: InstrumentedCopy, guards: Guards, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self.guards, self.undefined_values = guards, undefined_values
        # By instruction: the reads of one texel, among them the atomics.
        self._texel_reads = {
            access.instruction: access
            for access in self.flow.graph.accesses
            if access.reads and access.footprint is Footprint.TEXEL
        }
        self.opcodes = {Op.Load, *_QUERIES, *(read.opcode for read in self._texel_reads)}

    def before(self, visit: Visit) -> None:
        if visit.opcode in _QUERIES:
            _mark_if_non_uniform(self.copy, visit.operand(0), visit.original.operand_ids()[0])

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.Load:
            if check := self.guards.note_overrun(visit.original):
                self.undefined_values.replace(visit, "a read beyond the end of a buffer", Condition(check.outside))
        elif visit.opcode == Op.ImageQuerySizeLod:
            if missing := self.check_level(visit):
                self.undefined_values.replace(visit, MISSING_LEVEL, Condition(missing))
        elif outside := self.check_texel(visit):
            self.undefined_values.replace(visit, OUTSIDE_IMAGE, Condition(outside))

    def check_level(self, query: Visit) -> Value | None:
        """Emit the test of whether the level that a size is asked of is missing. Return None if it is level 0."""
        emit = self.emit
        image, level = query.operands
        if level.constant and level.constant.bits == 0:
            return None
        return emit.to_uint(level) >= emit(Op.ImageQueryLevels, image, type=emit.uint)

    def check_texel(self, read: Visit) -> Value | None:
        """Emit the test of whether a read is outside its image. Return None if it cannot, or has no stand-in."""
        access = self._texel_reads.get(read.original)
        if not (access and can_replace(self.flow.ctx, read.original.type)):
            return None
        return is_outside_image(self.copy, read, access)


def is_outside_image(copy: InstrumentedCopy, visit: Visit, access: MemoryAccess) -> Value | None:
    """Emit the test of whether an access's texel, level or sample is outside its image. Return None if it cannot be."""
    emit = copy.emit
    if access.atomic:
        variable, *_ = copy.flow.ctx.definition(access.target).operand_ids()  # those of its OpImageTexelPointer
        image = emit.load(copy.walker.current(variable))
    else:
        image = visit.operand(0)
    _, dim, _, arrayed, multisampled, sampled = image.type.args[:6]
    if dim not in _AXES:
        return None
    emit.ctx.add_capability(Capability.ImageQuery)
    _mark_if_non_uniform(copy, image, access.target)
    optional = {bit: visit.operand(position) for bit, position in find_image_operands(visit.original).items()}
    bounded: list[tuple[Value, Value]] = []  # each index with its limit
    size_type = emit.vector(emit.uint, _AXES[dim] + arrayed)
    if sampled == _WITH_SAMPLER and not multisampled and dim != Dim.Buffer:
        level = emit.to_uint(optional.get(ImageOperands.Lod, emit.word(0)))
        bounded.append((level, emit(Op.ImageQueryLevels, image, type=emit.uint)))
        size = emit(Op.ImageQuerySizeLod, image, level.at_most(_HIGHEST_LEVEL), type=size_type)
    else:
        size = emit(Op.ImageQuerySize, image, type=size_type)
    if sample := optional.get(ImageOperands.Sample):
        bounded.append((emit.to_uint(sample), emit.word(copy.launch.samples)))
    texel = emit.components(emit.to_uint(copy.walker.current(access.coordinate)))
    if offset := optional.get(ImageOperands.ConstOffset) or optional.get(ImageOperands.Offset):
        for axis, step in enumerate(emit.components(offset)):
            texel[axis] += step
    extents = emit.components(size)
    if dim == Dim.Cube:  # the third coordinate counts faces, and the third extent whole cubes
        width, height, *cubes = extents
        extents = [width, height, cubes[0] * _FACES_OF_A_CUBE if cubes else emit.word(_FACES_OF_A_CUBE)]
    bounded += zip(texel, extents, strict=False)
    return reduce(or_, [index >= limit for index, limit in bounded])


def _mark_if_non_uniform(copy: InstrumentedCopy, image: Value, handle: int) -> None:
    """Decorate an image NonUniform if invocations may take it from different elements of an array of descriptors.

    A shader that lacks the decoration is at fault, and the copy must run to show that. But lavapipe aborts when it is
    asked for the size of such an image. `handle` is the original's id for the image, or for a pointer to its texel.
    """
    flow, ctx = copy.flow, copy.emit.ctx
    arrays = {flow.places[each.variable] for each in flow.interface.resources if each.count is not None}
    is_from_array = bool(arrays and arrays & flow.places_of(handle))
    if is_from_array and not flow.graph.is_uniform(handle) and ctx.decoration(image.id, Decoration.NonUniform) is None:
        ctx.add_extension("SPV_EXT_descriptor_indexing")
        ctx.add_capability(Capability.ShaderNonUniform)
        ctx.decorate(image.id, Decoration.NonUniform)
