"""Moves a fragment shader's interpolated inputs, and its derivatives."""

from gpuval.instrument.numbering import shades_by_sample
from gpuval.instrument.rounding.mover import ONE_STEP, Mover
from gpuval.instrument.rounding.precision import FORMATS
from gpuval.instrument.rounding.terms import Term
from gpuval.instrument.undefined_values import computes_with
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionModel, Glsl, Op, StorageClass
from gpuval.spirv.ir.module import Instruction

_ULPS = 4  # Vulkan sets no bound; this covers three weighted corners and the division by w
_FINE = (Op.DPdxFine, Op.DPdyFine)
# The axes of each derivative, and whether it must come from the pixel's own row or column.
_DERIVATIVES = {
    **dict.fromkeys((Op.DPdx, Op.DPdxCoarse), ((0,), False)),
    **dict.fromkeys((Op.DPdy, Op.DPdyCoarse), ((1,), False)),
    **dict.fromkeys((Op.Fwidth, Op.FwidthCoarse), ((0, 1), False)),
    Op.DPdxFine: ((0,), True),
    Op.DPdyFine: ((1,), True),
    Op.FwidthFine: ((0, 1), True),
}
_INTERPOLATED_BUILT_INS = (BuiltIn.FragCoord, BuiltIn.PointCoord, BuiltIn.BaryCoordKHR, BuiltIn.BaryCoordNoPerspKHR)
_INTERPOLATE_AT = (Glsl.InterpolateAtCentroid, Glsl.InterpolateAtSample, Glsl.InterpolateAtOffset)
_PLACED = (
    Decoration.Sample,
    Decoration.Centroid,
    Decoration.BuiltIn,
)  # any other input may be taken anywhere in a pixel
_OFFSET_STEP = 2.0**-4  # by subPixelInterpolationOffsetBits


class Interpolation:
    """The instrument that gives each interpolated input a moved twin, which the shader then reads.

    The twins are filled before the shader starts, while each quad is whole and can tell how steep an input is.
    """

    def __init__(self, mover: Mover, flow: Flow) -> None:
        self.mover, self.emit, self.flow = mover, mover.emit, flow
        self._fragment = flow.interface.entry.model == ExecutionModel.Fragment
        self._odd = [self.emit.counter() for _ in range(2 * self._fragment)]  # the pixel's place in its quad
        ctx, builtins = flow.ctx, flow.interface.builtins
        inputs = [each.variable for each in flow.interface.inputs]
        inputs += [builtins[which] for which in _INTERPOLATED_BUILT_INS if which in builtins]
        self._inputs = [id for id in inputs if self._fragment and self._varies(id, None, ctx.type_of(id).element)]
        self._twins = {id: self.emit.variable(StorageClass.Private, ctx.type_of(id).element) for id in self._inputs}
        if self._fragment:
            self._pixel = self.emit.ctx.builtin_input(BuiltIn.FragCoord, self.emit.vector(self.emit.float, 4))
            self.emit.ctx.add_capability(Capability.DerivativeControl)

    def _varies(self, id: int, member: int | None, type_id: int) -> bool:
        ctx, type_ = self.flow.ctx, self.flow.ctx.types[type_id]
        if any(ctx.decoration(id, kind, member) is not None for kind in (Decoration.Flat, Decoration.PerVertexKHR)):
            return False
        if type_.members or type_.element:
            return all(self._can_hold(part) for part in type_.members or (type_.element,))
        return type_.opcode == Op.TypeFloat and computes_with(ctx, type_)

    def _can_hold(self, type_id: int) -> bool:
        """A type that is declared for storage alone cannot be in a variable of the copy's own."""
        type_ = self.flow.ctx.types[type_id]
        if type_.width:
            return computes_with(self.flow.ctx, type_)
        return all(map(self._can_hold, type_.members or (type_.element,)))

    def begin(self) -> None:
        emit, ctx = self.emit, self.flow.ctx
        pixel = self.mover.writer.op(Op.Load, emit.vector(emit.float, 4), self._pixel)
        for odd, place in zip(self._odd, pixel.parts, strict=False):
            emit(Op.Store, 0, odd, (place.cast(Op.ConvertFToU, emit.uint) & 1).id)
        for variable in self._inputs:
            type_id = ctx.type_of(variable).element
            value = emit(Op.Load, type_id, variable)
            placed = any(ctx.decoration(variable, kind) is not None for kind in _PLACED)
            step = "sample_step" if shades_by_sample(self.flow) and not placed else "pixel_step"
            moved = self._moved(value, type_id, self.mover.setting(step, frozenset()))
            if variable == self.flow.interface.builtins.get(BuiltIn.FragCoord):
                moved = emit(Op.VectorShuffle, type_id, value, moved, 0, 1, 6, 7)
            emit(Op.Store, 0, self._twins[variable], moved)

    def _moved(self, id: int, type_id: int, step: Term) -> int:
        emit, ctx, type_ = self.emit, self.flow.ctx, self.flow.ctx.types[type_id]
        if type_.opcode in (Op.TypeStruct, Op.TypeArray, Op.TypeMatrix):
            parts = []
            for at, part in enumerate(type_.members or [type_.element] * self.flow.layout.length(type_id)):
                value = emit(Op.CompositeExtract, part, id, at)
                flat = type_.members and not self._varies(type_id, at, part)
                parts.append(value if flat else self._moved(value, part, step))
            return emit(Op.CompositeConstruct, type_id, *parts)
        if ctx.types.scalar(type_id).opcode != Op.TypeFloat:
            return id
        return self._interpolated(self.mover.writer.term(id, type_id), step).id

    def _interpolated(self, given: Term, pixel_step: Term) -> Term:
        """Snapping the corners to the subpixel grid moves the triangle, and so the value by its slope."""
        value = given.as_float()
        steepness = abs(value.op(Op.DPdxFine)) + abs(value.op(Op.DPdyFine))
        bound = abs(value) * (_ULPS * FORMATS[given.width].ulp) + steepness * pixel_step
        return self.mover.move(value, bound).as_float(given.scalar)

    def slope(self, value: Term, axis: int, fine: bool = False) -> Term:
        """A derivative that is not fine may come from the quad's other row or column."""
        if not self._fragment:
            return value.op((Op.DPdx, Op.DPdy)[axis])
        own = value.op(_FINE[axis])
        if fine:
            return own
        change = own.op(_FINE[1 - axis])
        odd = self.mover.writer.op(Op.Load, self.emit.uint, self._odd[1 - axis]).equals(1)
        return (own + (-change).where(odd, change)).where(self.mover.share() > 0.0, own)

    def before(self, original: Instruction, copy: Instruction) -> None:
        if original.opcode == Op.Load:
            copy.args[0] = self._twins.get(original.args[0], copy.args[0])
        elif original.opcode == Op.CopyMemory:
            copy.args[1] = self._twins.get(original.args[1], copy.args[1])

    def after(self, original: Instruction, copy: Instruction) -> int:
        """The id to use in place of the result, or 0."""
        emit, ctx, term = self.emit, self.flow.ctx, self.mover.writer.term
        if original.opcode in CHAIN_OPS and original.args[0] in self._twins:
            pointer = emit.pointer(StorageClass.Private, ctx.types[original.type].element)
            self._twins[original.id] = emit(original.opcode, pointer, self._twins[original.args[0]], *copy.args[1:])
        elif original.opcode in _DERIVATIVES and self._fragment:
            (axes, fine), given = _DERIVATIVES[original.opcode], term(copy.args[0], original.type)
            value = self.mover.without_denormals(given.as_float(), FORMATS[given.width])
            first, *second = (self.slope(value, axis, fine) for axis in axes)
            result = abs(first) + abs(second[0]) if second else first
            moved = self.mover.move(result, result * (len(axes) * ONE_STEP * FORMATS[given.width].ulp))
            return moved.as_float(given.scalar).id
        elif (extended := ctx.extended(original)) and extended[0] == "GLSL.std.450" and extended[1] in _INTERPOLATE_AT:
            step = self.mover.setting("pixel_step", frozenset())
            at_offset = extended[1] == Glsl.InterpolateAtOffset
            return self._interpolated(term(original.id, original.type), step + _OFFSET_STEP * at_offset).id
        return 0
