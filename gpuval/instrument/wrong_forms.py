"""Compiles into one copy of a shader the ways in which a driver might get each instruction wrong.

Such a way is a *wrong form*: the instruction gives one of its operands, swaps two of them, acts as a related
instruction, or gives a constant. The host switches on one form for each run, in all components or in some. Unlike a
mutant (`mutants.py`), which only asks whether a value matters, a form is meant to give the very values that were seen.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.guards import Guards
from gpuval.instrument.influence import Influence, JobData
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.mutation_points import ALL_COMPONENTS, COMPONENTS, can_mutate
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import PURE_CLASSES
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.grammar import OP_CLASSES, enum_name
from gpuval.spirv.ir.module import Instruction

_CHOSEN, _COMPONENTS = "form", "components"  # the parameters: 1 + the index of the form that is on, and a mask
_NO_CASE = 0x7EAD_BEEF  # a selector that no switch is likely to have a case for

# The members of a family take the same types, and none can trap.
_RELATED_OPCODES = (
    (Op.FAdd, Op.FSub, Op.FMul, Op.FDiv),
    (Op.FMod, Op.FRem),
    (Op.IAdd, Op.ISub, Op.IMul),
    (Op.BitwiseAnd, Op.BitwiseOr, Op.BitwiseXor),
    (Op.ShiftLeftLogical, Op.ShiftRightLogical, Op.ShiftRightArithmetic),
    (Op.LogicalAnd, Op.LogicalOr),
    (Op.FOrdLessThan, Op.FOrdLessThanEqual),
    (Op.FOrdGreaterThan, Op.FOrdGreaterThanEqual),
    (Op.SLessThan, Op.SLessThanEqual, Op.ULessThan, Op.ULessThanEqual),
    (Op.SGreaterThan, Op.SGreaterThanEqual, Op.UGreaterThan, Op.UGreaterThanEqual),
    (Op.ConvertSToF, Op.ConvertUToF),
    (Op.Any, Op.All),
    (Op.DPdx, Op.DPdy),
)
_RELATED_FUNCTIONS = (
    (Glsl.FMin, Glsl.FMax),
    (Glsl.SMin, Glsl.SMax, Glsl.UMin, Glsl.UMax),
    (Glsl.Floor, Glsl.Ceil, Glsl.Trunc, Glsl.Round, Glsl.Fract),
    (Glsl.Sin, Glsl.Cos),
    (Glsl.Exp, Glsl.Exp2),
    (Glsl.Log, Glsl.Log2),
    (Glsl.Sqrt, Glsl.InverseSqrt),
    (Glsl.FMix, Glsl.FClamp, Glsl.SmoothStep),
    (Glsl.PackUnorm4x8, Glsl.PackSnorm4x8),
    (Glsl.UnpackUnorm4x8, Glsl.UnpackSnorm4x8),
    (Glsl.PackUnorm2x16, Glsl.PackSnorm2x16, Glsl.PackHalf2x16),
    (Glsl.UnpackUnorm2x16, Glsl.UnpackSnorm2x16, Glsl.UnpackHalf2x16),
)
_TRANSPOSED = {Op.MatrixTimesVector: Op.VectorTimesMatrix, Op.VectorTimesMatrix: Op.MatrixTimesVector}
_COMMUTATIVE = (Op.FAdd, Op.FMul, Op.IAdd, Op.IMul, Op.Dot, Op.BitwiseAnd, Op.BitwiseOr, Op.BitwiseXor)
_ONLY_HAND_ON = (Op.Phi, Op.FunctionCall, Op.CopyObject, Op.Undef, Op.FunctionParameter)


class WrongForm(NamedTuple):
    """One way to get one instruction wrong."""

    instruction: Instruction
    text: str  # it follows the instruction's name, as in "gave its first operand"
    make: Callable[[Emitter, Visit], Value]  # emits the wrong result, or the wrong selector of a switch
    components: int = 1  # of that value
    is_blunt: bool = False  # it ignores the operands, and so can stand in for many a fault before it


class ChosenForm(NamedTuple):
    """What to get wrong in one run."""

    number: int | None = None  # among the copy's forms
    components: int = ALL_COMPONENTS


def list_wrong_forms(ctx: Context, instruction: Instruction) -> Iterator[WrongForm]:
    """Yield the wrong forms of an instruction. One that only moves a value between variables has none."""
    if instruction.opcode == Op.Switch:
        yield WrongForm(instruction, "took its default", _select_no_case, is_blunt=True)
    if not instruction.type or instruction.opcode in _ONLY_HAND_ON or not can_mutate(ctx, instruction):
        return
    type_ = ctx.types[instruction.type]
    is_local_load = instruction.opcode == Op.Load and ctx.function_of(ctx.definition(instruction.args[0])) is not None
    is_plain_load = is_local_load and ctx.definition(instruction.args[0]).opcode == Op.Variable
    if type_.opcode == Op.TypeMatrix or type_.count > COMPONENTS or is_plain_load:
        return
    form = partial(WrongForm, instruction, components=type_.count or 1)
    extended = ctx.extended(instruction)
    if extended[0] == GLSL if extended else OP_CLASSES[instruction.opcode] in PURE_CLASSES:
        yield from (form(text, make) for text, make in _list_other_computations(ctx, instruction))
    if ctx.types.scalar(type_.id).opcode == Op.TypeBool:
        yield form("gave the opposite", lambda emit, visit: ~visit.result)
    else:
        yield form("had the wrong sign", lambda emit, visit: -visit.result, is_blunt=True)
    for number in (0, 1):
        yield form(f"gave {number}", partial(_give_constant, number), is_blunt=True)


def _list_other_computations(
    ctx: Context, instruction: Instruction
) -> Iterator[tuple[str, Callable[[Emitter, Visit], Value]]]:
    """Yield the forms of a pure instruction that still use its operands."""
    opcode, extended = instruction.opcode, ctx.extended(instruction)
    positions = instruction.id_positions[1:] if extended else instruction.id_positions  # the first is the set
    types = [ctx.type_of(instruction.args[position]).id for position in positions]
    for number, position in enumerate(positions):
        if types[number] == instruction.type:
            yield f"gave its operand {number + 1}", partial(_give_operand, position)
        if number and types[number] == types[number - 1] and opcode not in _COMMUTATIVE:
            swapped = partial(_compute_as, opcode, swapping=(positions[number - 1], position))
            yield f"had its operands {number} and {number + 1} swapped", swapped
    if opcode in _TRANSPOSED and instruction.type in types:  # so the matrix is square
        yield "took its matrix transposed", partial(_compute_as, _TRANSPOSED[opcode], swapping=(0, 1))
    for family in _RELATED_FUNCTIONS if extended else _RELATED_OPCODES:
        own = extended[1] if extended else opcode
        for other in family if own in family else ():
            if other != own and extended:
                yield f"acted as {enum_name(Glsl, other)}", partial(_compute_as, opcode, function=other)
            elif other != own:
                yield f"acted as Op{enum_name(Op, other)}", partial(_compute_as, other)


def _select_no_case(emit: Emitter, visit: Visit) -> Value:
    selector = visit.operand(0).type
    return emit.constant(selector, _NO_CASE % (1 << selector.width - 1))


def _give_constant(number: int, emit: Emitter, visit: Visit) -> Value:
    return emit.constant(visit.result.type, number)


def _give_operand(position: int, emit: Emitter, visit: Visit) -> Value:
    return visit.operand(position)


def _compute_as(
    opcode: int, emit: Emitter, visit: Visit, swapping: tuple[int, int] | None = None, function: int | None = None
) -> Value:
    """Emit the instruction again with another opcode, another function of GLSL.std.450, or two operands swapped."""
    words = visit.copy.args.copy()
    if swapping:
        first, second = swapping
        words[first], words[second] = words[second], words[first]
    if function:
        words[1] = function
    return emit.append(opcode, visit.result.type, *words, ids=tuple(visit.copy.id_positions))


class WrongForms(Instrument):
    """The instrument that replaces the value of one instruction by the wrong form that the host chooses."""

    def __init__(self, copy: InstrumentedCopy, forms: Sequence[WrongForm]) -> None:
        super().__init__(copy)
        self._chosen, self._components = self.control.parameter(_CHOSEN), self.control.parameter(_COMPONENTS)
        self._forms: dict[Instruction, list[tuple[int, WrongForm]]] = defaultdict(list)
        for number, form in enumerate(forms, start=1):
            self._forms[form.instruction].append((number, form))

    def before(self, visit: Visit) -> None:
        if visit.opcode == Op.Switch and visit.original in self._forms:
            visit.set_operand(0, self._choose(visit, visit.operand(0)))

    def after(self, visit: Visit) -> None:
        if visit.opcode != Op.Switch and visit.original in self._forms:
            visit.replace_result(self._choose(visit, visit.result))

    def _choose(self, visit: Visit, right: Value) -> Value:
        emit, chosen, wrong = self.emit, self._chosen.load(), right
        for number, form in self._forms[visit.original]:
            wrong = emit.select(chosen.equals(number), form.make(emit, visit), wrong)
        if not right.type.count:
            return wrong
        mask = self._components.load()
        is_wrong = emit.join([(mask & 1 << component).differs(0) for component in range(right.type.count)])
        return emit.select(is_wrong, wrong, right)


class WrongFormsCopy(InstrumentedCopy):
    """A copy of one entry point with some wrong forms. It stays in bounds and always ends."""

    def __init__(self, flow: Flow, launch: Launch, forms: Sequence[WrongForm]) -> None:
        super().__init__(flow, launch)
        self.build([WrongForms(self, forms), Guards(self)])

    def influence(self, run: Run, inputs: Inputs, launch: Launch) -> Influence[ChosenForm]:
        """Return the query for one input, in the copy's own launch or one that draws a part of it."""

        def run_forms(chosen: Sequence[ChosenForm]) -> Iterator[JobData]:
            for number, components in chosen:
                parameters = {_CHOSEN: 0 if number is None else number + 1, _COMPONENTS: components}
                control = self.pack_control(dict(parameters.items()), launch=launch)
                yield from data_from(run, [launch.job(self.binary, inputs, control)])

        return Influence(run_forms, no_change=ChosenForm())
