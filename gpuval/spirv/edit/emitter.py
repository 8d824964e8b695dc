"""Writes SPIR-V with typed values. Passes, instruments and gpuval's own shaders all use this one emitter."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpuval.spirv.edit.builder import LoopLabels, into_blocks
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.expressions import ExpressionEmitter
from gpuval.spirv.edit.values import EmitError, Operand, Value
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Function, Instruction
from gpuval.spirv.ir.types import Type

_DONT_UNROLL = 2  # of SPIR-V's LoopControl


class Callee(NamedTuple):
    """A function's id and signature, which is enough to call it before its body is written."""

    id: int
    returns: Type
    parameter_types: tuple[Type, ...] = ()


class Emitter(ExpressionEmitter):
    """A writer of structured code: expressions, `if_`, loops, variables and functions.

    Code inside `define` becomes a new function of the module. Any other collects in `builder.code`, with its variables
    in `locals`, and the caller puts both into the module.
    """

    keeps_empty_else = False  # whether an `if_` with no `else_` still gets a block for that arm

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self.locals: list[Instruction] = []  # the OpVariables for the first block of the current function
        self.globals: list[Value] = []  # the variables that were added to the module

    # Variables

    def local(self, type: Type, initial: Operand | None = None) -> Value:
        """Return a pointer to a new variable of the function. `initial` is stored each time that this point runs."""
        variable = self.ctx.make(Op.Variable, self.pointer(StorageClass.Function, type).id, StorageClass.Function)
        self.locals.append(variable)
        self.builder.made[variable.id] = variable
        pointer = self.value(variable.id)
        if initial is not None:
            self.store(pointer, initial)
        return pointer

    def global_variable(self, storage: int, type: Type, initial: Operand | None = None) -> Value:
        """Return a pointer to a new variable of the module. `initial` must be a constant."""
        initialiser = [] if initial is None else [self.as_value(initial, type).id]
        id = self.ctx.declare(Op.Variable, self.pointer(storage, type).id, storage, *initialiser)
        self.globals.append(self.value(id))
        return self.globals[-1]

    def builtin_input(self, builtin: int, type: Type) -> Value:
        """Return a pointer to a built-in input. One that the module already has may differ in signedness."""
        return self.value(self.ctx.builtin_input(builtin, type.id))

    def list_interface(self, variables: list[Value]) -> list[int]:
        """Return the ids of those variables that an OpEntryPoint must list. Since SPIR-V 1.4 that is all of them."""
        if self.ctx.module.version >= (1, 4):
            return [each.id for each in variables]
        return [each.id for each in variables if each.type.storage in (StorageClass.Input, StorageClass.Output)]

    # Control flow

    @contextmanager
    def if_(self, condition: Value) -> Iterator["IfElse"]:
        """Run what is emitted inside only where the condition holds."""
        branch = IfElse(self, condition)
        yield branch
        branch.close()

    @contextmanager
    def loop(self) -> Iterator["OpenLoop"]:
        """Repeat what is emitted inside, until that breaks."""
        with self.builder.loop() as labels:
            yield OpenLoop(self, labels)

    @contextmanager
    def for_(self, start: Operand, end: Operand, step: Operand = 1, may_unroll: bool = True) -> Iterator[Value]:
        """Count from `start` up to just below `end`. The count has the type of a bound, or is unsigned."""
        type = next((each.type for each in (start, end) if isinstance(each, Value)), None)
        counter = self.local(type or self.uint, start)

        def advance() -> None:
            self.store(counter, self.load(counter) + step)

        with self.builder.loop(advance, control=0 if may_unroll else _DONT_UNROLL) as labels:
            count = self.load(counter)
            self.builder.break_unless((count < end).id, labels)
            yield count

    def jump(self, label: int) -> None:
        """End the current block with a branch to a label."""
        self.builder.jump(label)

    # Functions

    def declare_function(self, *parameter_types: Type, returns: Type | None = None) -> Callee:
        """Reserve a new function, whose body `define` writes, before or after the calls to it."""
        return Callee(self.ctx.fresh_id(), returns or self.void, parameter_types)

    @contextmanager
    def define(self, function: Callee) -> Iterator[list[Value]]:
        """Make what is emitted inside the body of a function, and give its parameters.

        It may be used in the middle of other code, which goes on afterwards. A function with a result must end in
        OpReturnValue.
        """
        builder = self.builder
        interrupted = builder.code, self.locals
        builder.code, self.locals = [], []
        signature = self.type(Op.TypeFunction, function.returns, *function.parameter_types)
        builder.emit(Op.Function, function.returns.id, 0, signature.id, result=function.id)
        parameters = [self.append(Op.FunctionParameter, each) for each in function.parameter_types]
        head, builder.code = builder.code, []
        builder.emit(Op.Label, 0)
        yield parameters
        if not builder.ended:
            builder.emit(Op.Return if function.returns.opcode == Op.TypeVoid else Op.Unreachable, 0)
        blocks = into_blocks(builder.code)
        blocks[0].body[:0] = self.locals
        self.ctx.module.functions.append(Function(head, blocks, [Instruction(Op.FunctionEnd, 0, 0, [])]))
        builder.code, self.locals = interrupted

    def call(self, function: Callee, *arguments: Operand) -> Value:
        """Emit a call, and return its result."""
        pairs = zip(arguments, function.parameter_types, strict=True)
        ids = [self.as_value(argument, type).id for argument, type in pairs]
        return self.append(Op.FunctionCall, function.returns, function.id, *ids)


def require_one_bool(condition: Value) -> int:
    """Return the id of a branch's condition, which must be a scalar."""
    if condition.type.opcode != Op.TypeBool:
        raise EmitError("a condition must be one bool; for a vector, use components, Op.Any or Op.All")
    return condition.id


class IfElse:
    """A structured `if`. Where both arms `give` a value, `result` is that of the arm that ran."""

    def __init__(self, emit: Emitter, condition: Value) -> None:
        self._emit, self._builder = emit, emit.builder
        self._else_label = emit.ctx.fresh_id()
        self._merge_label = self._builder.begin_if(require_one_bool(condition), self._else_label)
        self._branch = self._builder.code[-2]  # the OpBranchConditional, ahead of the first arm's label
        self._given: Value | None = None
        self._arrivals: list[tuple[Value | None, int]] = []  # what each arm brings to the merge, and from which block
        self._first_arm_end = 0  # places in the code
        self._closed_at = 0
        self._result: Value | None = None

    def give(self, value: Value) -> None:
        """Set the value that the current arm hands to `result`."""
        self._given = value

    def _end_arm(self) -> None:
        if not self._builder.ended:
            label = next(inst.id for inst in reversed(self._builder.code) if inst.opcode == Op.Label)
            self._arrivals.append((self._given, label))
        self._given = None
        self._builder.jump(self._merge_label)

    def _branch_otherwise_to(self, label: int) -> None:
        self._branch.args[-1] = label

    def close(self) -> None:
        """End the first arm, and go on after the `if`."""
        self._end_arm()
        self._first_arm_end = len(self._builder.code)
        if self._emit.keeps_empty_else:
            self._builder.begin_block(self._else_label)
        else:
            self._branch_otherwise_to(self._merge_label)
        self._builder.begin_block(self._merge_label)
        self._closed_at = len(self._builder.code)

    @contextmanager
    def else_(self) -> Iterator["IfElse"]:
        """Run what is emitted inside only where the condition fails."""
        if len(self._builder.code) != self._closed_at:
            raise EmitError("else_ must come once, straight after its if_")
        del self._builder.code[self._first_arm_end :]
        self._closed_at = 0
        self._branch_otherwise_to(self._else_label)
        self._builder.begin_block(self._else_label)
        yield self
        self._end_arm()
        self._builder.begin_block(self._merge_label)
        given = [(value, label) for value, label in self._arrivals if value]
        if given and len(given) == len(self._arrivals):
            self._result = self._merge(given)

    def _merge(self, given: list[tuple[Value, int]]) -> Value:
        """Emit the phi of the values that the arms gave."""
        types = {value.type for value, _ in given}
        if len(types) > 1:
            raise EmitError("the arms of an if_ give values of different types")
        return self._emit.append(Op.Phi, types.pop(), *(id for value, label in given for id in (value.id, label)))

    @property
    def result(self) -> Value:
        if not self._result:
            raise EmitError("an if_ has a result only once it and its else_ have each given a value")
        return self._result


class OpenLoop:
    """A loop whose body is being written."""

    def __init__(self, emit: Emitter, labels: LoopLabels) -> None:
        self._emit, self.labels = emit, labels

    def break_if(self, condition: Value) -> None:
        """Leave the loop where the condition holds."""
        with self._emit.if_(condition):
            self._emit.jump(self.labels.after)
