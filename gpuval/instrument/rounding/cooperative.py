"""The instrument that moves the results of arithmetic on cooperative matrices.

The rounding copy is a shader that is run many times to see which values each output can take. To *move* a value is to
add a random error to it. A cooperative matrix is spread over a subgroup, and each invocation can reach only its own
components, by index. So this instrument loops over those, and treats each as `operations.py` treats a scalar.

Vulkan leaves the order and the inner precision of a matrix product to the device. gpuval's own bound is that of a sum
in any order, at the precision of the result's type.
"""

from collections.abc import Callable

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.floats import to_float, to_float32
from gpuval.instrument.rounding.functions import RoundedFunctions
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.neighbours import round_to_narrower_float
from gpuval.instrument.rounding.own_bounds import OwnBound
from gpuval.instrument.rounding.precision import FloatControls, FloatRules
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.constants import is_ieee
from gpuval.spirv.ir.types import Type

_BY_COMPONENT: dict[int, Callable[[RoundedFunctions, Value, Value], Value]] = {
    Op.FAdd: RoundedFunctions.add,
    Op.FSub: lambda rounded, a, b: rounded.add(a, -b),
    Op.FMul: RoundedFunctions.multiply,
    Op.FDiv: RoundedFunctions.divide,
    Op.MatrixTimesScalar: RoundedFunctions.multiply,
}


class CooperativeMatrices(Instrument):
    """The instrument that moves products of cooperative matrices, and their arithmetic and conversions by component."""

    opcodes = (Op.CooperativeMatrixMulAddKHR, Op.FConvert, *_BY_COMPONENT)

    def __init__(self, copy: InstrumentedCopy, mover: Mover, controls: FloatControls) -> None:
        super().__init__(copy)
        self._mover, self._controls = mover, controls

    def _is_float_matrix(self, type_: Type) -> bool:
        return type_.opcode == Op.TypeCooperativeMatrixKHR and is_ieee(self.emit.element_of(type_))

    def _find_rules(self, visit: Visit, matrix_type: Type) -> FloatRules:
        return self._controls.find_rules(visit.original, self.emit.element_of(matrix_type).width)

    def before(self, visit: Visit) -> None:
        """Round the operand of a conversion to either neighbour, if the result's components are narrower."""
        result_type = self.emit.type_by_id(visit.original.type)
        if visit.opcode != Op.FConvert or not self._is_float_matrix(result_type):
            return
        (source,) = visit.operands
        is_narrowed = self.emit.element_of(source.type).width > self.emit.element_of(result_type).width
        if is_narrowed:
            rules = self._find_rules(visit, result_type)
            visit.set_operand(0, self._map(lambda each: round_to_narrower_float(self._mover, each, rules), source))

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.FConvert or not self._is_float_matrix(visit.result.type):
            return
        rounded = RoundedFunctions(self._mover, self._find_rules(visit, visit.result.type))
        if visit.opcode in _BY_COMPONENT:
            visit.replace_result(self._compute_by_component(visit, rounded))
        elif all(self._is_float_matrix(operand.type) for operand in visit.operands):
            visit.replace_result(self._multiply_and_add(visit, rounded))

    def _compute_by_component(self, visit: Visit, rounded: RoundedFunctions) -> Value:
        """Emit an instruction afresh for each component."""

        def compute(left: Value, right: Value) -> Value:
            left = self._mover.replace_denormals_and_non_finite(left, rounded.rules)
            right = self._mover.replace_denormals_and_non_finite(right, rounded.rules)
            return _BY_COMPONENT[visit.opcode](rounded, left, right)

        return self._map(compute, *visit.operands)

    def _multiply_and_add(self, visit: Visit, rounded: RoundedFunctions) -> Value:
        """Emit `A * B + C`, moved by one ULP of `|A| * |B| + |C|` for each term of its sums."""
        emit, mover, rules = self.emit, self._mover, rounded.rules
        operands = [self._take_liberties(visit, operand) for operand in visit.operands]
        magnitudes = [self._map(abs, operand) for operand in operands]
        result = emit(Op.CooperativeMatrixMulAddKHR, *operands, type=visit.result.type)
        total_magnitude = emit(Op.CooperativeMatrixMulAddKHR, *magnitudes, type=visit.result.type)
        _component, _scope, _rows, columns_of_a, _use = operands[0].type.args
        products = emit.convert(Op.ConvertUToF, emit.value(columns_of_a), emit.float32)  # it may be specialised

        def move(value: Value, magnitude: Value) -> Value:
            terms = to_float(products, value.scalar) + 1.0
            error_of_one_term = rounded.find_ulp_magnitude(magnitude) * rules.ulp
            error_of_one_term += rounded.bound_near_underflow(magnitude, zero_indicator=magnitude)
            moved = rounded.move_result(value, error_of_one_term * terms)
            return mover.mark_own_bound(moved, OwnBound.COOPERATIVE_MATRIX)

        return self._map(move, result, total_magnitude)

    def _take_liberties(self, visit: Visit, matrix: Value) -> Value:
        """Emit a matrix with its denormals, NaN and infinity replaced in the runs that do so."""
        rules = self._find_rules(visit, matrix.type)
        return self._map(lambda each: self._mover.replace_denormals_and_non_finite(each, rules), matrix)

    def _map(self, compute: Callable[..., Value], first: Value, *others: Value) -> Value:
        """Emit the matrix whose components are `compute` of those of `first` and `others`, in at least 32 bits.

        Each of the others is a matrix of the same type, or a scalar that goes with every component.
        """
        emit = self.emit
        result = emit.local(first.type, first)
        variables = [emit.local(each.type, each) for each in others]
        with emit.for_(0, emit.append(Op.CooperativeMatrixLengthKHR, emit.uint, first.type.id)) as index:
            target = emit.access(result, index)
            pointers = [target]
            for other, variable in zip(others, variables, strict=True):
                pointers.append(emit.access(variable, index) if other.type == first.type else variable)
            components = [emit.load(pointer) for pointer in pointers]
            widened = [to_float32(each) if each.type.width == 16 else each for each in components]
            emit.store(target, to_float(compute(*widened), emit.element_of(first.type)))
        return emit.load(result)
