"""The instrument that moves a fragment shader's interpolated inputs and its derivatives.

The rounding copy is a shader that is run many times to see which values each output can take. To *move* a value is to
add a random error to it, of at most a *bound*. An input is moved by the rounding of interpolation, and by how much it
changes over a `step`: the fraction of a pixel by which devices may differ in where they evaluate it. Both are the
device's freedoms, so where two modules are judged on one device, no input is moved.

`begin_invocation` fills a moved copy of each input. `before` sends loads to those copies, and `after` repeats access
chains on them. `after` also moves derivatives and the results of InterpolateAt, which reads the real input.
"""

from typing import NamedTuple

from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.float_modes import find_glsl_function
from gpuval.instrument.rounding.floats import to_float, to_float32
from gpuval.instrument.rounding.images import ImageFact
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import FIXED_FUNCTION_ERROR, FORMATS, ONE_STEP
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, Glsl, Op, StorageClass
from gpuval.spirv.ir.types import Type
from gpuval.spirv.memory import operand_position

X_AXIS, Y_AXIS = 0, 1


class _Derivative(NamedTuple):
    """What one derivative instruction computes. With two axes, it is the sum of both magnitudes."""

    axes: tuple[int, ...]
    fine: bool = False  # whether it must come from the pixel's own row or column


_DERIVATIVES = {
    Op.DPdx: _Derivative((X_AXIS,)),
    Op.DPdxCoarse: _Derivative((X_AXIS,)),
    Op.DPdxFine: _Derivative((X_AXIS,), fine=True),
    Op.DPdy: _Derivative((Y_AXIS,)),
    Op.DPdyCoarse: _Derivative((Y_AXIS,)),
    Op.DPdyFine: _Derivative((Y_AXIS,), fine=True),
    Op.Fwidth: _Derivative((X_AXIS, Y_AXIS)),
    Op.FwidthCoarse: _Derivative((X_AXIS, Y_AXIS)),
    Op.FwidthFine: _Derivative((X_AXIS, Y_AXIS), fine=True),
}
_FINE_OPCODES = (Op.DPdxFine, Op.DPdyFine)  # by axis
_INTERPOLATED_BUILT_INS = (BuiltIn.FragCoord, BuiltIn.PointCoord, BuiltIn.BaryCoordKHR, BuiltIn.BaryCoordNoPerspKHR)
_INTERPOLATE_AT = (Glsl.InterpolateAtCentroid, Glsl.InterpolateAtSample, Glsl.InterpolateAtOffset)
# With several samples, an input that has neither of these may be interpolated anywhere in its pixel.
_POSITION_DECORATIONS = (Decoration.Sample, Decoration.BuiltIn)
_INTERPOLATION_ULPS = 4  # of a 16-bit input, for three weighted corners and the division by w
_OFFSET_STEP = 2.0**-4  # of a pixel, by subPixelInterpolationOffsetBits
_FIRST_XY_SECOND_ZW = (0, 1, 6, 7)  # the components of an OpVectorShuffle of two vec4s


class Interpolation(Instrument):
    """The instrument that makes a fragment shader read a moved copy of each interpolated input, and moves derivatives.

    The copies are private variables. They are filled before the shader starts, while each quad is whole and can tell
    how steep an input is.
    """

    def __init__(self, copy: InstrumentedCopy, mover: Mover) -> None:
        super().__init__(copy)
        self._mover, emit, interface = mover, self.emit, self.flow.interface
        # By axis: 1 if the pixel is in the second column, or the second row, of its quad.
        self._is_odd = [PrivateWord(emit), PrivateWord(emit)]
        variables = [each.variable for each in interface.inputs]
        variables += [interface.builtins[which] for which in _INTERPOLATED_BUILT_INS if which in interface.builtins]
        self._inputs: list[Value] = []
        self._moved_pointers: dict[int, Value] = {}  # by the id of each such input, and of each access chain into one
        for variable in map(emit.value, variables):
            pointee = emit.element_of(variable.type)
            if self._is_interpolated(variable.id, pointee):
                self._inputs.append(variable)
                self._moved_pointers[variable.id] = emit.global_variable(StorageClass.Private, pointee)
        self._frag_coord = emit.builtin_input(BuiltIn.FragCoord, emit.vector(emit.float32, 4))
        emit.ctx.add_capability(Capability.DerivativeControl)

    def _is_interpolated(self, id: int, type_: Type, member: int | None = None) -> bool:
        """Tell whether an input variable, or a member of the struct type with this id, may hold interpolated floats."""
        for kind in (Decoration.Flat, Decoration.PerVertexKHR):
            if self.flow.ctx.decoration(id, kind, member) is not None:
                return False
        is_composite = bool(type_.members or type_.element)
        return (is_composite or type_.opcode == Op.TypeFloat) and self._fits_private_variable(type_)

    def _fits_private_variable(self, type_: Type) -> bool:
        """Tell whether a private variable can have this type. A small number may be declared for storage alone."""
        if type_.width:
            return computes_with(self.flow.ctx, type_)
        return all(self._fits_private_variable(self.emit.type_by_id(id)) for id in type_.members or (type_.element,))

    def begin_invocation(self) -> None:
        """Emit the code that finds the pixel's place in its quad, and fills the moved copy of each input."""
        emit = self.emit
        pixel = emit.load(self._frag_coord)
        for axis, is_odd in enumerate(self._is_odd):
            is_odd.store(emit.convert(Op.ConvertFToU, emit.extract(pixel, axis), emit.uint) & 1)
        for variable in self._inputs:
            value = emit.load(variable)
            moved = self._move_input(value, self._has_fixed_position(variable.id))
            if variable.id == self.flow.interface.builtins.get(BuiltIn.FragCoord):
                moved = emit(Op.VectorShuffle, value, moved, *_FIRST_XY_SECOND_ZW, type=value.type)  # x, y are exact
            emit.store(self._moved_pointers[variable.id], moved)

    def _has_fixed_position(self, id: int, member: int | None = None) -> bool:
        """Tell whether Vulkan says where in the pixel an input, or a member of a struct type, is interpolated."""
        return any(self.flow.ctx.decoration(id, kind, member) is not None for kind in _POSITION_DECORATIONS)

    def _find_step(self, has_fixed_position: bool) -> Value:
        """Emit the fraction of a pixel by which devices may differ in where they interpolate an input."""
        mover = self._mover
        step = mover.load_image_fact(ImageFact.SUBPIXEL_STEP)
        if has_fixed_position:
            return step
        return step + mover.load_image_fact(ImageFact.POSITION_FREEDOM) * mover.load_setting(Setting.RARE_FREEDOMS)

    def _move_input(self, value: Value, has_fixed_position: bool) -> Value:
        """Move every interpolated float in a value of any type."""
        emit, type_ = self.emit, value.type
        if type_.opcode not in (Op.TypeStruct, Op.TypeArray, Op.TypeMatrix):
            is_float = value.scalar.opcode == Op.TypeFloat
            return self._move_floats(value, self._find_step(has_fixed_position)) if is_float else value
        parts = []
        for index in range(len(type_.members) or self.flow.layout.length(type_.id)):
            part = emit.extract(value, index)
            if not type_.members or self._is_interpolated(type_.id, part.type, member=index):
                part = self._move_input(part, has_fixed_position or self._has_fixed_position(type_.id, member=index))
            parts.append(part)
        return emit.construct(type_, parts)

    def _move_floats(self, given: Value, step: Value) -> Value:
        """Move interpolated floats by their rounding, and by their slope over `step`, a fraction of a pixel.

        Snapping the corners to the subpixel grid moves the whole triangle by up to that step.
        """
        value = to_float32(given)
        slope = abs(self.emit(Op.DPdxFine, value)) + abs(self.emit(Op.DPdyFine, value))
        relative_error = max(FIXED_FUNCTION_ERROR, _INTERPOLATION_ULPS * FORMATS[given.scalar.width].ulp)
        bound = abs(value) * relative_error + slope * step
        return self.emit.select(
            self._mover.is_one_device, given, to_float(self._mover.move(value, bound), given.scalar)
        )

    def differentiate(self, value: Value, axis: int, fine: bool = False) -> Value:
        """Emit a derivative. Unless it is fine, some runs take it from the quad's other row or column."""
        emit, other_axis = self.emit, 1 - axis
        own = emit(_FINE_OPCODES[axis], value)
        if fine:
            return own
        # `change` is the derivative in the quad's second row or column, less that in its first. Adding it in the first,
        # or subtracting it in the second, gives the other one's derivative.
        change = emit(_FINE_OPCODES[other_axis], own)
        neighbours = own + emit.select(self._is_odd[other_axis].load().equals(1), -change, change)
        return emit.select(self._mover.toss_coin(), neighbours, own)

    def before(self, visit: Visit) -> None:
        """Make a read of an interpolated input read its moved copy."""
        for access in self.copy.accesses.get(visit.original, ()):
            if access.target not in self._moved_pointers:
                continue
            pointer_position = operand_position(visit.original, "target")
            if pointer_position is not None:  # it is None for InterpolateAt, which must keep the real input
                visit.set_operand(pointer_position, self._moved_pointers[access.target])

    def after(self, visit: Visit) -> None:
        if visit.opcode in CHAIN_OPS:
            self._follow_chain(visit)
        elif visit.opcode in _DERIVATIVES:
            visit.replace_result(self._move_derivative(visit.operand(0), _DERIVATIVES[visit.opcode]))
        elif (function := find_glsl_function(self.flow.ctx, visit.original)) in _INTERPOLATE_AT:
            step = self._find_step(has_fixed_position=function != Glsl.InterpolateAtCentroid)
            if function == Glsl.InterpolateAtOffset:
                step += _OFFSET_STEP
            visit.replace_result(self._move_floats(visit.result, step))

    def _follow_chain(self, chain: Visit) -> None:
        """Repeat an access chain into an input on the input's moved copy."""
        emit, base = self.emit, chain.original.operand_ids()[0]
        if base in self._moved_pointers:
            _base, *indices = chain.operands
            pointer_type = emit.pointer(StorageClass.Private, emit.element_of(chain.result.type))
            moved = emit(chain.opcode, self._moved_pointers[base], *indices, type=pointer_type)
            self._moved_pointers[chain.original.id] = moved

    def _move_derivative(self, operand: Value, derivative: _Derivative) -> Value:
        """Emit a derivative afresh, and move it by one rounding for each axis."""
        rules = FORMATS[operand.scalar.width]
        value = self._mover.replace_denormals(to_float32(operand), rules)
        slopes = [self.differentiate(value, axis, derivative.fine) for axis in derivative.axes]
        result = abs(slopes[0]) + abs(slopes[1]) if len(slopes) == 2 else slopes[0]
        moved = self._mover.move(result, result * (len(slopes) * ONE_STEP * rules.ulp))
        return to_float(moved, operand.scalar)
