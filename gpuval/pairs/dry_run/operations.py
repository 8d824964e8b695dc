"""What each instruction that only computes or rearranges values gives in a dry run."""

from collections.abc import Callable, Sequence
from functools import reduce

from gpuval.pairs.dry_run.declared import Declared
from gpuval.pairs.dry_run.folding import compare_known, fold
from gpuval.pairs.dry_run.lanes import ALL_LANES, Fingerprint, mix, other_than, symbol, toss
from gpuval.pairs.dry_run.numbers import Algebra, Kind, Number, commuted, exact_float, hashed
from gpuval.pairs.dry_run.values import Cell, Trail, Use, Value, cells_of, split_by_constants
from gpuval.spirv.analysis.relations import COMPARES, Relation
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_NO_COMPONENT = 0xFFFFFFFF
_PRODUCTS = (Op.FMul, Op.IMul, Op.VectorTimesScalar, Op.MatrixTimesScalar)
_ALGEBRA: dict[int, Callable[..., Number]] = {
    Op.FAdd: Algebra.add,
    Op.IAdd: Algebra.add,
    Op.FSub: Algebra.subtract,
    Op.ISub: Algebra.subtract,
    Op.FNegate: Algebra.negate,
    Op.SNegate: Algebra.negate,
    Op.FDiv: Algebra.divide,
    **dict.fromkeys(_PRODUCTS, Algebra.multiply),
}
_SUMS_OF_PRODUCTS = (Op.Dot, Op.MatrixTimesVector, Op.VectorTimesMatrix, Op.MatrixTimesMatrix)
_OPS_BY_COMPONENT = {
    *(op for op, group in OP_CLASSES.items() if group in ("Bit", "Conversion") and op != Op.Bitcast),
    *(Op.UDiv, Op.SDiv, Op.UMod, Op.SMod, Op.SRem, Op.FMod, Op.FRem),
    *_ALGEBRA,
}
# From Round to Fma, GLSL.std.450's functions work on each component by itself, but for these.
_FUNCTIONS_BY_COMPONENT = set(range(Glsl.Round, Glsl.Fma + 1)) - {Glsl.Determinant, Glsl.MatrixInverse, Glsl.ModfStruct}
_FUNCTIONS_BY_COMPONENT |= {Glsl.NMin, Glsl.NMax, Glsl.NClamp}
_LOGIC = (Op.LogicalNot, Op.LogicalAnd, Op.LogicalOr, Op.LogicalEqual, Op.LogicalNotEqual)
_OPPOSITE_TESTS = {
    "Equal": "NotEqual",
    "NotEqual": "Equal",
    "LessThan": "GreaterThanEqual",
    "GreaterThanEqual": "LessThan",
    "GreaterThan": "LessThanEqual",
    "LessThanEqual": "GreaterThan",
}


def lanes_in_which(relation: Relation, cells: Sequence[Cell], lanes: int, width: int) -> int:
    """Return those of some lanes in which a compare of two cells holds."""
    return sum(share & _answer(relation, a, b, width) for share, (a, b) in split_by_constants(cells, lanes))


def _answer(relation: Relation, a: Number, b: Number, width: int) -> int:
    """Return the lanes in which a compare holds. All ways to write one question get the same answer."""
    if (known := compare_known(relation, a, b, width)) is not None:
        return ALL_LANES if known else 0
    family, test = relation.family, relation.test
    is_integer_opposite = not relation.floating and test in ("NotEqual", "LessThanEqual", "GreaterThanEqual")
    if family == "FUnord" or is_integer_opposite:
        opposite = Relation("FOrd" if relation.floating else family, _OPPOSITE_TESTS[test])
        return ALL_LANES ^ _answer(opposite, a, b, width)
    if test.startswith("Greater"):
        test, a, b = test.replace("Greater", "Less"), b, a
    name = symbol(family, test, width)
    if test.startswith("Less"):
        return toss(mix(name, a.fingerprint, b.fingerprint))
    return toss(commuted(name, a, b).fingerprint, is_equality=True)


class Operations:
    """Computes the values of one module's instructions, in the lanes that are running."""

    def __init__(self, declared: Declared, algebra: Algebra, trail: Trail) -> None:
        self._declared, self._algebra, self._trail = declared, algebra, trail
        self._ctx = declared.ctx
        self.lanes = ALL_LANES
        self.zero_factors: set[int] = set()  # the lanes of each product in which zero cancelled an unknown float

    def compute(self, instruction: Instruction, operands: Sequence[Value]) -> Value:
        """Return the value of an instruction that depends on nothing but its operands."""
        opcode = instruction.opcode
        if OP_CLASSES[opcode] == "Composite" and (rearranged := self._rearrange(instruction, operands)):
            return rearranged
        function = instruction.args[1] if opcode == Op.ExtInst else 0
        if opcode in _OPS_BY_COMPONENT or function in _FUNCTIONS_BY_COMPONENT or self._only_changes_sign(instruction):
            return self._by_component(self._calculate, instruction, operands)
        if opcode in COMPARES:
            return self._by_component(self._compare, instruction, operands)
        if opcode in _LOGIC:
            return self._by_component(self._combine, instruction, operands)
        if opcode == Op.Select:
            return self._by_component(self._select, instruction, operands)
        if opcode in (Op.Any, Op.All):
            return self._combine(instruction, operands[0], 0)
        if opcode in _SUMS_OF_PRODUCTS and not self._declared.kind_of(instruction).is_exact:
            return self._multiply_out(instruction, *operands)
        return self.unknown(instruction, operands)

    def unknown(self, instruction: Instruction, operands: Sequence[Value], *context: Fingerprint) -> Value:
        """Return the value of an instruction as a hash of all that it depends on."""
        fingerprint, step = self.digest(instruction, operands, *context)
        return self.spread(instruction, fingerprint, step)

    def digest(
        self, instruction: Instruction, operands: Sequence[Value], *context: Fingerprint
    ) -> tuple[Fingerprint, int]:
        """Return a hash of an instruction with its operands, and a step that uses them all."""
        cells = list(cells_of(operands))
        fingerprints = (cell.number(self.lanes).fingerprint for cell in cells)
        return mix(self._declared.name_of(instruction), *fingerprints, *context), self._trail.add(self._uses(cells))

    def spread(self, instruction: Instruction, fingerprint: Fingerprint, step: int) -> Value:
        """Return a result for an instruction whose components all follow from one fingerprint."""
        return self.credit(instruction, self._declared.made_from(instruction.type, fingerprint, step))

    def credit(self, instruction: Instruction, value: Value) -> Value:
        """Return the same value, with a step for each component that names the instruction."""

        def credit_cell(instruction: Instruction, cells: Sequence[Cell], component: int) -> Cell:
            (cell,) = cells
            return Cell(cell.parts, cell.true_in, self._trail.add(self._uses(cells), instruction.origin, component))

        return self._by_component(credit_cell, instruction, [value])

    def _uses(self, cells: Sequence[Cell]) -> list[Use]:
        return [(cell.step, self.lanes) for cell in cells]

    def _by_component(
        self, compute: Callable[[Instruction, Sequence[Cell], int], Cell], instruction: Instruction, operands: Value
    ) -> Value:
        """Apply a function to the operands' components, one by one. A scalar operand counts for each."""
        count = next((len(each) for each in operands if not isinstance(each, Cell)), None)
        if count is None:
            return compute(instruction, operands, 0)
        results = []
        for index in range(count):
            parts = [each if isinstance(each, Cell) else each[index] for each in operands]
            if all(isinstance(each, Cell) for each in parts):
                results.append(compute(instruction, parts, index))
            else:
                results.append(self._by_component(compute, instruction, parts))
        return tuple(results)

    def _rearrange(self, instruction: Instruction, operands: Sequence[Value]) -> Value:
        """Return the result of an instruction that only moves components about, or None for any other."""
        opcode, args = instruction.opcode, instruction.args
        if opcode in (Op.CopyObject, Op.CopyLogical):
            return operands[0]
        if opcode == Op.CompositeExtract:
            return reduce(lambda value, index: value[index], args[1:], operands[0])
        if opcode == Op.CompositeInsert:
            return _with_part(operands[1], args[2:], operands[0])
        if opcode == Op.CompositeConstruct:
            is_vector = self._ctx.types[instruction.type].opcode == Op.TypeVector
            return tuple(cells_of(operands) if is_vector else operands)
        if opcode == Op.VectorShuffle:
            both = operands[0] + operands[1]
            undefined = self._declared.undefined(self._ctx.types[instruction.type].element)
            return tuple(undefined if index == _NO_COMPONENT else both[index] for index in args[2:])
        if opcode == Op.Transpose:
            return tuple(zip(*operands[0], strict=True))
        return None

    def _only_changes_sign(self, instruction: Instruction) -> bool:
        """Tell whether this is a bit cast between signed and unsigned integers."""
        if instruction.opcode != Op.Bitcast:
            return False
        before, after = self._declared.operand_kind_of(instruction), self._declared.kind_of(instruction)
        return before.width == after.width and not (before.is_float or after.is_float)

    def _calculate(self, instruction: Instruction, cells: Sequence[Cell], component: int) -> Cell:
        shares = split_by_constants(cells, self.lanes)
        parts = [(lanes, self._find_number(instruction, numbers)) for lanes, numbers in shares]
        for lanes, numbers in shares:
            self._note_zero_factor(instruction, numbers, lanes)
        first_lanes, first_number = parts[0]
        parts[0] = first_lanes | other_than(self.lanes), first_number  # a cell has a number in every lane
        uses = self._uses(cells)
        if instruction.opcode in _PRODUCTS:
            a, b = cells
            uses = [(a.step, self._lanes_without_zero(b)), (b.step, self._lanes_without_zero(a))]
        return Cell(parts, step=self._trail.add(uses, instruction.origin, component))

    def _note_zero_factor(self, instruction: Instruction, numbers: Sequence[Number], lanes: int) -> None:
        """Note where algebra drops a value that would show on a device if it were undefined, as in a blend."""
        function = instruction.args[1] if instruction.opcode == Op.ExtInst else 0
        if function == Glsl.FMix:
            has_zero = numbers[2].value in (0, 1)
        else:
            multiplies = instruction.opcode in (*_PRODUCTS, *_SUMS_OF_PRODUCTS) or function == Glsl.Fma
            has_zero = multiplies and any(each.value == 0 for each in numbers)
        if has_zero and any(each.value is None for each in numbers) and self._declared.kind_of(instruction).is_float:
            self.zero_factors.add(lanes)

    def _lanes_without_zero(self, factor: Cell) -> int:
        """Return the lanes in which a factor lets the other through. Beside a plain zero, that one cannot matter."""
        zero_in = sum(holders for holders, number in factor.parts if number.value == 0)
        return self.lanes & ~zero_in if zero_in and self.lanes & ~zero_in else self.lanes

    def _find_number(self, instruction: Instruction, numbers: Sequence[Number]) -> Number:
        opcode, algebra, kind = instruction.opcode, self._algebra, self._declared.kind_of(instruction)
        if opcode in _ALGEBRA:
            return _ALGEBRA[opcode](algebra, *numbers, kind)
        if opcode == Op.Bitcast:
            return numbers[0]
        function = instruction.args[1] if opcode == Op.ExtInst else 0
        if function in (Glsl.Fma, Glsl.FMix) and not kind.is_exact:
            a, b, c = numbers
            if function == Glsl.Fma:
                return algebra.add(algebra.multiply(a, b, kind), c, kind)
            return self._sum_products([a, b], [algebra.subtract(exact_float(1.0), c, kind), c], kind)
        width = self._declared.operand_kind_of(instruction).width
        if folded := fold(algebra, (opcode, function), numbers, kind, width):
            return folded
        result = hashed(self._declared.name_of(instruction), *numbers)
        if function == Glsl.FClamp:
            _, least, most = (each.value for each in numbers)
            result.clamped_to = None if least is None or most is None else (least, most)
        return result

    def _sum_products(self, row: Sequence[Number], column: Sequence[Number], kind: Kind) -> Number:
        products = (self._algebra.multiply(a, b, kind) for a, b in zip(row, column, strict=True))
        return reduce(lambda total, product: self._algebra.add(total, product, kind), products)

    def _multiply_out(self, instruction: Instruction, left: Value, right: Value) -> Value:
        """Return a product of vectors and matrices. A matrix is a tuple of its columns."""
        kind = self._declared.kind_of(instruction)

        def dot(row: Sequence[Cell], column: Sequence[Cell], component: int) -> Cell:
            a, b = ([cell.number(self.lanes) for cell in cells] for cells in (row, column))
            self._note_zero_factor(instruction, [*a, *b], self.lanes)
            step = self._trail.add(self._uses([*row, *column]), instruction.origin, component)
            return Cell.of(self._sum_products(a, b, kind), step)

        if instruction.opcode == Op.Dot:
            return dot(left, right, 0)
        if instruction.opcode == Op.VectorTimesMatrix:
            return tuple(dot(left, column, index) for index, column in enumerate(right))
        rows = list(zip(*left, strict=True))
        if instruction.opcode == Op.MatrixTimesVector:
            return tuple(dot(row, right, index) for index, row in enumerate(rows))
        return tuple(tuple(dot(row, column, index) for index, row in enumerate(rows)) for column in right)

    def _compare(self, instruction: Instruction, cells: Sequence[Cell], component: int) -> Cell:
        width = self._declared.operand_kind_of(instruction).width
        true_in = lanes_in_which(COMPARES[instruction.opcode], cells, self.lanes, width)
        return Cell(true_in=true_in, step=self._trail.add(self._uses(cells), instruction.origin, component))

    def _combine(self, instruction: Instruction, cells: Sequence[Cell], component: int) -> Cell:
        """Return a boolean that is made of others. An operand of `and` is used only where the rest are true."""
        opcode, uses = instruction.opcode, self._uses(cells)
        if opcode in (Op.LogicalAnd, Op.All, Op.LogicalOr, Op.Any):
            flip = 0 if opcode in (Op.LogicalAnd, Op.All) else ALL_LANES  # `or` is `and` with all turned round
            flags = [cell.true_in ^ flip for cell in cells]
            true_in = reduce(int.__and__, flags) ^ flip
            uses = [
                (cell.step, reduce(int.__and__, flags[:index] + flags[index + 1 :], self.lanes))
                for index, cell in enumerate(cells)
            ]
        else:
            true_in = reduce(int.__xor__, (cell.true_in for cell in cells))
            true_in ^= 0 if opcode == Op.LogicalNotEqual else ALL_LANES
        return Cell(true_in=true_in, step=self._trail.add(uses, instruction.origin, component))

    def _select(self, instruction: Instruction, cells: Sequence[Cell], component: int) -> Cell:
        condition, if_true, if_false = cells
        true_in = condition.true_in
        uses = [(condition.step, self.lanes), (if_true.step, true_in), (if_false.step, other_than(true_in))]
        step = self._trail.add(uses, instruction.origin, component)
        return Trail.choose_cell(true_in, if_true, if_false, step)


def _with_part(whole: Value, indices: Sequence[int], part: Value) -> Value:
    if not indices:
        return part
    index = indices[0]
    return (*whole[:index], _with_part(whole[index], indices[1:], part), *whole[index + 1 :])
