"""Finds the constants that a shader tests each input against. As in a fuzzer's dictionary, they are called *words*."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import floor, isfinite
from typing import NamedTuple

from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.undoing import undo_arithmetic
from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.probes import LIMITS, REMAINDERS
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_TESTING = {*COMPARES, *REMAINDERS, Op.BitwiseAnd}
_MAX_SOURCES = 4  # a value that is computed from more inputs has little in common with any one of them
_MAX_WORDS = 96
_FLOAT_STEP = 1 / 16  # of a constant's size
_SMALL_TRIP_COUNTS = (2, 3, 4, 5, 1, 0)
_MAX_TRIP_COUNT = 4100
_MAX_CONSTANT_TRIP_COUNTS = 10


class _ConstantTest(NamedTuple):
    """An operand that the shader tests against constants."""

    flow: Flow
    operand: int
    sources: set[Source]  # the inputs that it is computed from
    constants: list[float]


class Dictionary:
    """The telling values of the inputs of one round, from both modules."""

    def __init__(self, values: InputGenerator, flows: Sequence[Flow]) -> None:
        self._values, self._flows = values, flows
        self._constants: dict[Source, dict[float, None]] = defaultdict(dict)  # those of the most direct tests first
        self._all_constants: dict[float, None] = {}  # also of tests that no input feeds, as of a loop's counter
        tests = [test for flow in flows for test in _find_tests(flow)]
        for test in sorted(tests, key=lambda test: len(test.sources)):
            self._all_constants |= dict.fromkeys(test.constants)
            if 0 < len(test.sources) <= _MAX_SOURCES:
                at_input = filter(isfinite, undo_arithmetic(test.flow, test.operand, test.constants))
                words = dict.fromkeys(at_input)
                for source in test.sources:
                    self._constants[source] |= words
        self._learnt: dict[InputField, dict[float, None]] = defaultdict(dict)
        self._words: dict[tuple[InputField, bool], list[float]] = {}

    def learn_from(self, steered: Iterable[State]) -> None:
        """Make a word of each single value that steering gave to a whole field, such as a key in its high bits."""
        for state in steered:
            for input_field in state.held:
                values = input_field.get(state.inputs)
                if (values == values.flat[0]).all():
                    self._learnt[input_field][values.flat[0].item()] = None
        self._words.clear()

    def list_words(self, input_field: InputField, with_neighbours: bool) -> list[float]:
        """Return the constants that an input is tested against, and if asked also a value to either side of each."""
        if (input_field, with_neighbours) not in self._words:
            # The graph's sets have no fixed order, and a seed must give the same inputs in every run.
            sources = sorted(source for source in self._constants if input_field.is_part_of(source))
            constants = [number for source in sources for number in self._constants[source]]
            constants += filter(isfinite, self._learnt[input_field])
            words = [number if input_field.is_float else floor(number) for number in constants]
            if with_neighbours:
                words = [near for word in words for near in _list_neighbourhood(word, input_field.is_float)]
            allowed = [word for word in dict.fromkeys(words) if self._values.allowed(input_field, word)]
            self._words[input_field, with_neighbours] = allowed[:_MAX_WORDS]
        return self._words[input_field, with_neighbours]

    @cached_property
    def trip_counts(self) -> list[int]:
        """The values to give a loop's bound, in rising order: small ones, and those around the modules' constants."""
        constants = (floor(number) for number in (*self._all_constants, *self._values.integer_constants[::-1]))
        large = [number for number in dict.fromkeys(constants) if max(_SMALL_TRIP_COUNTS) <= number <= _MAX_TRIP_COUNT]
        around = (number + step for number in large[:_MAX_CONSTANT_TRIP_COUNTS] for step in (-1, 0, 1, 2))
        return sorted({*_SMALL_TRIP_COUNTS, *around})


def _list_neighbourhood(word: float, is_float: bool) -> tuple[float, float, float]:
    step = (abs(word) or 1) * _FLOAT_STEP if is_float else 1
    return word, word + step, word - step


def _find_tests(flow: Flow) -> Iterator[_ConstantTest]:
    """Yield each compare, switch, limit, remainder or mask that has both constants and an operand that varies."""
    for instruction in flow.live_code.values():
        if instruction.opcode == Op.Switch:
            selector = instruction.operand_ids()[0]
            literals = _list_literals(flow, instruction, selector)
            yield _ConstantTest(flow, selector, flow.graph.source_set([selector]), literals)
        elif instruction.opcode in _TESTING or _is_limit(flow, instruction):
            operands = instruction.args[2:] if instruction.opcode == Op.ExtInst else instruction.args
            constants = filter(None, map(flow.ctx.constants.get, operands))
            numbers = [part.value for constant in constants for part in constant.components or (constant,)]
            finite = [number for number in numbers if isinstance(number, int | float) and isfinite(number)]
            for operand in operands:
                if finite and not flow.ctx.constants.get(operand):
                    yield _ConstantTest(flow, operand, flow.graph.source_set([operand]), finite)


def _is_limit(flow: Flow, instruction: Instruction) -> bool:
    return instruction.opcode == Op.ExtInst and flow.ctx.extended(instruction) in LIMITS


def _list_literals(flow: Flow, switch: Instruction, selector: int) -> list[float]:
    """Return the values of a switch's cases, with a sign if its selector has one."""
    scalar = flow.ctx.type_of(selector)
    sign_bit = 1 << (scalar.width - 1) if scalar.signed else 0
    return [(literal % (1 << scalar.width) ^ sign_bit) - sign_bit for literal in switch_cases(switch)]
