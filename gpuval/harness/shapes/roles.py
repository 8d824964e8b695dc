"""Works out from a kernel's code which of its integer inputs are extents, strides, offsets and modes.

In `if (x < width) dst[y * pitch + x] = ...`, `width` is a bound and `pitch` is a stride. The shape search needs to know
that, as random values for them would make the kernel do nothing, race, or go out of bounds.

`x` and `y` are *positions*: values that differ by invocation or by loop iteration. An *extent* is a size of the data:
a bound, a divisor, or a factor of a stride. A *mode* is tested for constants. Roles are given in one pass over the
code, each to all the inputs that an operand is computed from. They are only hints: the probe checks every shape.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Flag, auto
from typing import NamedTuple

from msgspec import Struct

from gpuval.harness.resources.blocks import InputField
from gpuval.harness.shapes.positions import Ingredients
from gpuval.instrument.arithmetic import CHOOSING
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import ALL_CHAINS
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import Footprint, accesses_of
from gpuval.spirv.reflect.places import Place

MAX_PARAMETERS = 96
_MAX_MODES = 24  # to try, of one parameter
_BYTE_STARTS = (0, 8, 16, 24)  # of a 32-bit integer, in bits
_DISTINCT_BYTES = 0x010203
_SMALL_GRANULE = 4  # up to this, a divisor is taken for a vector's width, and not for the size of a block
_MAX_GRANULE = 1 << 16
_QUOTIENTS = (Op.UDiv, Op.SDiv)
_REMAINDERS = (Op.UMod, Op.SMod, Op.SRem)
_RIGHT_SHIFTS = (Op.ShiftRightLogical, Op.ShiftRightArithmetic)


class Role(Flag):
    """A use that the code makes of an input. A position is a value that differs by invocation or by iteration."""

    BOUND = auto()  # compares a position with it
    DIVISOR = auto()  # divides by it
    STRIDE = auto()  # multiplies a position by it
    FACTOR = auto()  # multiplies a stride by it
    SHIFT = auto()  # shifts a position right by it
    MAGIC = auto()  # takes the high word of a product with it, to divide
    COMPARED = auto()  # it takes part in a compare of order, however far behind
    MODE = auto()  # tests it for constants
    INDEX = auto()  # it takes part in an index into a buffer or an image


class Parameter(Struct, eq=False):
    """One integer or boolean input that is the same for all invocations."""

    input: InputField  # a single component
    roles: Role = Role(0)
    places: set[Place] = set()  # the buffers that it helps to index
    constants: dict[int, None] = {}  # an ordered set of those that it is tested for
    granule: int = 1  # the largest constant that it is divided by, such as the 32 of `count / 32`
    replaces: "Parameter | None" = None  # a specialisation constant that is 0 may leave its value to this other input

    @property
    def spec_id(self) -> int | None:
        return self.input.spec_id

    @property
    def default(self) -> int:
        """The value that the module gives a specialisation constant, and 0 for any other input."""
        return int.from_bytes(self.input.block.default, "little")

    @property
    def is_extent(self) -> bool:
        return bool(self.roles & (Role.BOUND | Role.DIVISOR | Role.FACTOR))

    @property
    def is_stride(self) -> bool:
        return Role.STRIDE in self.roles and Role.INDEX in self.roles and not self.is_extent

    @property
    def is_counted_in_blocks(self) -> bool:
        """Whether the kernel divides it by a block's size, so that a small change to it has no effect."""
        return self.granule > _SMALL_GRANULE

    @property
    def field_shifts(self) -> tuple[int, ...]:
        """The bit at which each number in it starts. Some inputs pack one number into each byte."""
        is_taken_apart = self.granule >= 1 << 8 or 0xFF in self.constants  # by `>> 8` or by `& 0xFF`
        return _BYTE_STARTS if is_taken_apart else (0,)

    @property
    def modes(self) -> list[int]:
        """The values worth trying: the constants that it is tested for, one beyond those, and 0."""
        if Role.SHIFT in self.roles:
            return []
        tested = [value for value in self.constants if 0 <= value < 1 << 31][:_MAX_MODES]
        modes = list(tested)
        if len(self.field_shifts) > 1 and not self.is_extent and not self.is_stride:
            modes.append(_DISTINCT_BYTES)  # each packed field gets a value of its own
        if tested:
            modes += [max(tested) + 1, 0]
        return list(dict.fromkeys(modes))


class _Product(NamedTuple):
    """The ids of the two operands of `position * multiplier`."""

    position: int
    multiplier: int


class Roles:
    """The `parameters` of a kernel, and the other inputs that decide its indices and loops.

    `index_data` are the inputs that indices or loop conditions may be computed from. `loop_data` are the arrays of
    integers in the buffers that loop conditions read.
    """

    def __init__(self, flow: Flow, free: Sequence[InputField]) -> None:
        """`free` are the inputs that the user left open."""
        self._flow, self._ctx = flow, flow.ctx
        # For each input that can be a parameter: a Parameter for each of its components.
        self._candidates: dict[Source, list[Parameter]] = defaultdict(list)
        for input_field in filter(self._can_be_parameter, free):
            self._candidates[input_field.source] += map(Parameter, input_field.components())
        self._ingredients = Ingredients(flow, self._candidates)

        indices = []
        spec_operations = [i for i in self._ctx.module.declarations if i.opcode == Op.SpecConstantOp]
        for instruction in (*flow.code, *spec_operations):
            self._note_use(instruction)
            indices += self._note_indices(instruction)
        self._mark_factors()

        used = [parameter for group in self._candidates.values() for parameter in group if parameter.roles]
        # Specialisation constants go last, by their ids.
        used.sort(key=lambda parameter: -1 if parameter.spec_id is None else parameter.spec_id)
        self.parameters = used[:MAX_PARAMETERS]
        self._pair_replacements()
        self.loop_data = self._find_loop_data(free)
        self.index_data = self._find_index_data(free, indices)

    @property
    def has_extents(self) -> bool:
        return any(parameter.is_extent or parameter.is_stride for parameter in self.parameters)

    def _can_be_parameter(self, input_field: InputField) -> bool:
        """Tell whether an input is an integer or a boolean that all invocations see alike."""
        if input_field.in_array or input_field.is_float:
            return False
        if input_field.role == "spec":
            return input_field.field.itemsize == 4
        if input_field.role == "storage":
            return input_field.block.place not in self._flow.written
        return input_field.role == "uniform"

    def _find_loop_data(self, free: Sequence[InputField]) -> list[InputField]:
        """Return the arrays of integers in the buffers that loop conditions read."""
        places = {place for place, _ in self._flow.graph.source_set(self._flow.loop_conditions)}
        return [each for each in free if each.in_array and not each.is_float and each.block.place in places]

    def _find_index_data(self, free: Sequence[InputField], indices: list[int]) -> list[InputField]:
        """Return the inputs behind indices and loops, and all other integers in the same buffers but uniform ones."""
        sources = self._flow.graph.source_set([*indices, *self._flow.loop_conditions])
        places = {place for place, _ in sources}
        return [
            each
            for each in free
            if each.source in sources or (each.block.place in places and each.role != "uniform" and not each.is_float)
        ]

    def _parameters_of(self, value: int) -> Iterator[Parameter]:
        """Yield the parameters that the value is computed from."""
        for source in self._ingredients.inputs_of(value):
            yield from self._candidates[source]

    def _give(self, role: Role, value: int, beside: int | None = None) -> None:
        """Give a role to the parameters behind a value, unless the value is a position.

        With `beside`, the instruction's other operand, do so only if that one is a position.
        """
        if self._ingredients.is_position(value):
            return
        if beside is not None and not self._ingredients.is_position(beside):
            return
        for parameter in self._parameters_of(value):
            parameter.roles |= role

    def _note_use(self, instruction: Instruction) -> None:
        """Give out the roles that this instruction shows."""
        opcode, operands = instruction.opcode, instruction.args
        if opcode == Op.SpecConstantOp:
            opcode, *operands = operands
        extended = self._ctx.extended(instruction)
        if extended and extended[0] == GLSL and extended[1] in CHOOSING:  # min, max and clamp
            _set, _number, *sides = operands
            self._note_order(sides)
        elif opcode in COMPARES and opcode not in (Op.IEqual, Op.INotEqual):  # less, greater, and any compare of floats
            self._note_order(operands)
            self._note_tests(operands, steps=(0, 1))
        elif opcode in (Op.IEqual, Op.INotEqual):
            self._note_tests(operands, steps=(0,))
            for side, other in _both_ways(operands):
                self._give(Role.COMPARED, side, beside=other)
        elif opcode == Op.BitwiseAnd:
            self._note_tests(operands, steps=(0,))
        elif opcode == Op.Switch:
            selector = operands[0]
            self._note_constants(selector, switch_cases(instruction))
        elif opcode in (Op.BranchConditional, Op.Select):
            condition = operands[0]
            self._note_condition(condition)
        elif opcode == Op.UMulExtended:
            for side, other in _both_ways(operands):
                self._give(Role.MAGIC, side, beside=other)
        elif opcode == Op.IMul:
            role = Role.STRIDE | Role.DIVISOR if self._is_subtracted(instruction) else Role.STRIDE
            for side, other in _both_ways(operands):
                self._give(role, side, beside=other)
        elif opcode in (*_QUOTIENTS, *_REMAINDERS):
            dividend, divisor = operands
            self._give(Role.DIVISOR, divisor)
            if opcode in _QUOTIENTS and (constant := self._integer_constant(divisor)):
                self._note_granule(dividend, constant)
        elif opcode in _RIGHT_SHIFTS:
            shifted, shift = operands
            self._give(Role.SHIFT, shift, beside=shifted)
            if constant := self._integer_constant(shift):
                self._note_granule(shifted, 1 << (constant % 32))

    def _note_order(self, sides: Sequence[int]) -> None:
        """Note a compare of order, a `min`, a `max` or a `clamp`. A side that stands against a position is a bound."""
        for side in sides:
            for parameter in self._parameters_of(side):
                parameter.roles |= Role.COMPARED
            for other in sides:
                self._give(Role.BOUND, side, beside=other)

    def _note_tests(self, sides: Sequence[int], steps: Iterable[int]) -> None:
        """Note a test against a constant. `steps` are added to that, so that `n > 4` notes both 4 and 5."""
        for side, other in _both_ways(sides):
            constant = self._integer_constant(other)
            if constant is not None and not self._ingredients.is_position(side):
                self._note_constants(side, [constant + step for step in steps])

    def _note_constants(self, value: int, constants: Iterable[int]) -> None:
        """Make modes of the parameters behind a value that is tested for these constants."""
        for parameter in self._parameters_of(value):
            parameter.roles |= Role.MODE
            parameter.constants.update(dict.fromkeys(constants))

    def _note_condition(self, condition: int) -> None:
        """Make modes of the boolean parameters behind a condition."""
        for parameter in self._parameters_of(condition):
            if parameter.input.is_bool:
                parameter.roles |= Role.MODE
                parameter.constants = dict.fromkeys((0, 1))

    def _note_granule(self, dividend: int, divisor: int) -> None:
        """Note that the parameters behind a value are divided by a constant."""
        for parameter in self._parameters_of(dividend):
            parameter.granule = max(parameter.granule, min(divisor, _MAX_GRANULE))

    def _note_indices(self, instruction: Instruction) -> list[int]:
        """Give the role INDEX for each index into a buffer. Return all the instruction's indices and coordinates."""
        if instruction.opcode not in ALL_CHAINS:
            accesses = accesses_of(self._ctx, instruction)
            return [each.coordinate for each in accesses if each.through_image and each.footprint is Footprint.TEXEL]
        base, *indices = instruction.args
        indices = [index for index in indices if not self._ctx.constants.get(index)]
        if place := min(self._flow.places_of(base), default=None):
            for index in indices:
                for parameter in self._parameters_of(index):
                    parameter.roles |= Role.INDEX
                    parameter.places.add(place)
        return indices

    def _integer_constant(self, value: int) -> int | None:
        constant = self._ctx.constants.get(value)
        return constant.value if constant and constant.type.opcode == Op.TypeInt else None

    def _is_subtracted(self, product: Instruction) -> bool:
        """Tell whether a product is taken from something, as in `index - row * width`, where `width` is an extent."""
        for user in self._ctx.users(product.id):
            if user.opcode == Op.ISub:
                _minuend, subtrahend = user.args
                if subtrahend == product.id:
                    return True
            elif user.opcode == Op.IMul and self._is_subtracted(user):
                return True
        return False

    def _mark_factors(self) -> None:
        """Tell apart the two inputs of `(position * a) * b`, of which one is the stride and the other a small count.

        The stride is the one that elsewhere multiplies a position by itself, or else `b`. The other gets FACTOR.
        """
        products = {i.id: product for i in self._flow.code if (product := self._as_position_times_input(i))}
        inner_ids = {outer.position for outer in products.values() if outer.position in products}
        known_strides: set[Parameter] = set()  # those in a product that is not nested
        for id, product in products.items():
            if id not in inner_ids and product.position not in inner_ids:
                known_strides.update(self._parameters_of(product.multiplier))
        for outer in products.values():
            if inner := products.get(outer.position):
                a, b = set(self._parameters_of(inner.multiplier)), set(self._parameters_of(outer.multiplier))
                counts = b if a & known_strides else a
                for parameter in counts - known_strides:
                    parameter.roles |= Role.FACTOR

    def _as_position_times_input(self, instruction: Instruction) -> _Product | None:
        """Return the position and the multiplier, if the instruction multiplies a position by parameters alone."""
        if instruction.opcode != Op.IMul:
            return None
        is_position = self._ingredients.is_position
        for position, multiplier in _both_ways(instruction.args):
            if is_position(position) and not is_position(multiplier) and self._ingredients.inputs_of(multiplier):
                return _Product(position, multiplier)
        return None

    def _pair_replacements(self) -> None:
        """Find the idiom `constant == 0 ? input : constant`, by a choice whose value comes from just those two."""
        for choice in self._flow.code:
            if choice.opcode not in (Op.Phi, Op.Select, Op.Variable) or self._ingredients.is_position(choice.id):
                continue
            sources = self._ingredients.inputs_of(choice.id)
            if len(sources) == 2:
                one, other = (self._candidates[source][0] for source in sources)
                for constant, given in ((one, other), (other, one)):
                    if self._can_replace(constant, given):
                        constant.replaces = given

    def _can_replace(self, constant: Parameter, given: Parameter) -> bool:
        """Tell whether `constant` is a specialisation constant whose default 0 is tested for, and acts as `given`."""
        is_off_by_default = constant.spec_id is not None and constant.default == 0 and 0 in constant.constants
        used_alike = (constant.roles & ~Role.MODE) == (given.roles & ~Role.MODE)  # apart from that test
        return is_off_by_default and used_alike and given.spec_id is None and given in self.parameters


def _both_ways(operands: Sequence[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return two operands in both orders."""
    left, right = operands
    return (left, right), (right, left)
