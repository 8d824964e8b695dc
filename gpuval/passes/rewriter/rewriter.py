"""What a PatternPass writes its new code with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuval.passes.base import PassError
from gpuval.passes.contract import Contract
from gpuval.passes.rewriter.inheritance import inherited
from gpuval.passes.rewriter.splice import Edit
from gpuval.passes.rewriter.values import Value
from gpuval.spirv.edit.builder import TERMINATORS, CodeBuilder, LoopLabels
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES, id_positions, signature
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type

Operand = Value | float  # a number stands for a constant, or for itself where the instruction takes a literal

_EQUALS = {Op.TypeBool: Op.LogicalEqual, Op.TypeInt: Op.IEqual, Op.TypeFloat: Op.FOrdEqual}


class _IndexingBuilder(CodeBuilder):
    """A CodeBuilder that can find its instructions by id, which the Context cannot yet."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self.made: dict[int, Instruction] = {}

    def emit(self, opcode: int, type_id: int, *args: int, result: int = 0) -> int:
        if result := super().emit(opcode, type_id, *args, result=result):
            self.made[result] = self.code[-1]
        return result


class Rewriter:
    """Records the code that goes before one instruction, the site, and what becomes of the site.

    The module changes only once the pass has seen every site, so `ctx` answers for the pass's input throughout.
    """

    def __init__(self, ctx: Context, site: Instruction) -> None:
        self.ctx = ctx
        self.contract: Contract | None = None  # set it where this site's is not the pass's
        self._builder = _IndexingBuilder(ctx)
        self._made = self._builder.made
        self._edit = Edit(site, self._builder.code)
        self._sources: dict[int, Value] = {}  # whose decorations a new value takes, where not the site's
        self.site = Value(site, ctx, self._made)

    def value(self, id: int) -> Value:
        return Value(self._made.get(id) or self.ctx.definition(id), self.ctx, self._made)

    def type(self, opcode: int, *args: int | Type) -> Type:
        """Such as `r.type(Op.TypeInt, 32, 0)`. It is declared if need be."""
        return self.ctx.types[self.ctx.types.get(opcode, *(a.id if isinstance(a, Type) else a for a in args))]

    def like(self, scalar: Type, shape: Type) -> Type:
        """`scalar`, or a vector of it as long as `shape`."""
        return self.ctx.types[self._builder.like(scalar.id, shape.id)]

    def constant(self, type: Type, value: float | Sequence[float]) -> Value:
        """One number fills a vector."""
        return self.value(self.ctx.constants.id_of(type.id, value))

    def emit(self, opcode: int, *operands: Operand, type: Type | None = None) -> Value:
        """The result's type is by default that of the first value, or bools for a compare."""
        if self._builder.ended:
            raise PassError(f"{OP_NAMES[opcode]} comes after the end of its block")
        values = [each for each in operands if isinstance(each, Value)]
        if signature(opcode)[0] and not type:
            type = self._result_type(opcode, values)
        words = [each.id if isinstance(each, Value) else int(each) if each % 1 == 0 else 0 for each in operands]
        for at in id_positions(opcode, words):
            if not isinstance(number := operands[at], Value):
                words[at] = self.constant(self._number_type(opcode, values, type), number).id
        self._builder.emit(opcode, type.id if type else 0, *words)
        return Value(self._builder.code[-1], self.ctx, self._made)

    def _result_type(self, opcode: int, values: list[Value]) -> Type:
        typed = [each for each in values if each.type.id][opcode == Op.Select :]
        if not typed or OP_CLASSES[opcode] in ("Conversion", "Composite", "Image"):
            raise PassError(f"{OP_NAMES[opcode]} needs its type, as type=...")
        if opcode in (Op.Any, Op.All):
            return self.type(Op.TypeBool)
        if OP_CLASSES[opcode] == "Relational_and_Logical" and opcode != Op.Select:
            return self.like(self.type(Op.TypeBool), typed[0].type)
        if opcode == Op.Dot or opcode == Op.Load or OP_CLASSES[opcode] == "Atomic":
            return self.ctx.types[typed[0].type.element]
        return typed[0].type

    def _number_type(self, opcode: int, values: list[Value], result: Type | None) -> Type:
        if opcode == Op.Store:
            return self.ctx.types[values[0].type.element]
        if opcode in (Op.VectorTimesScalar, Op.MatrixTimesScalar):
            return values[0].scalar
        if opcode in (Op.AccessChain, Op.VectorExtractDynamic, Op.BitFieldUExtract, Op.BitFieldSExtract):
            return self.type(Op.TypeInt, 32, 0)
        typed = [each.type for each in values if each.type.id][opcode == Op.Select :]
        if not (found := typed[0] if typed else result):
            raise PassError(f"a number in {OP_NAMES[opcode]} needs its type: give r.constant(type, number)")
        return found

    def glsl(self, number: int, *operands: Operand, type: Type | None = None) -> Value:
        """Emit an instruction of GLSL.std.450."""
        return self.emit(Op.ExtInst, self.value(self.ctx.glsl()), number, *operands, type=type)

    def equal(self, a: Value, b: Operand) -> Value:
        return self.emit(_EQUALS[a.scalar.opcode], a, b)

    def components(self, value: Value) -> list[Value]:
        """Those of a vector, the columns of a matrix, or else the value alone."""
        return [self.value(id) for id in self._builder.components(value.id, value.type.id)]

    def construct(self, type: Type, parts: Sequence[Value]) -> Value:
        """The inverse of `components`."""
        return parts[0] if parts[0].type == type else self.emit(Op.CompositeConstruct, *parts, type=type)

    def by_component(self, value: Value) -> Value:
        """The same operation, once for each component of its operands."""
        extended = self.ctx.extended(value.instruction)
        lead: tuple[Operand, ...] = (self.value(value.instruction.args[0]), extended[1]) if extended else ()
        columns = zip(*map(self.components, value.operands), strict=True)
        return self.construct(value.type, [self.emit(value.opcode, *lead, *own, type=value.scalar) for own in columns])

    def inherit(self, new: Value, old: Value) -> Value:
        """Give `new` the decorations of `old`, in place of the site's."""
        self._sources[new.id] = old
        return new

    def local(self, type: Type, initial: Operand | None = None) -> Value:
        """A pointer to a new variable of the function. `initial` is stored here, so each time that the site runs."""
        pointer = self._builder.pointer(StorageClass.Function, type.id)
        self._edit.variables.append(variable := self.ctx.make(Op.Variable, pointer, StorageClass.Function))
        self._made[variable.id] = variable
        if initial is not None:
            self.store(self.value(variable.id), initial)
        return self.value(variable.id)

    def load(self, pointer: Value) -> Value:
        return self.emit(Op.Load, pointer)

    def store(self, pointer: Value, value: Operand) -> None:
        self.emit(Op.Store, pointer, value)

    @contextmanager
    def if_(self, condition: Value) -> Iterator["IfElse"]:
        branch = IfElse(self, self._builder, _one_bool(condition))
        yield branch
        branch.close()

    @contextmanager
    def loop(self) -> Iterator["OpenLoop"]:
        """Repeats what is emitted inside, until that breaks."""
        with self._builder.loop() as labels:
            yield OpenLoop(self, self._builder, labels)

    @contextmanager
    def for_(self, start: Operand, end: Operand) -> Iterator[Value]:
        """Counts up by one from `start` to just below `end`. The count has the type of a bound, or is unsigned."""
        type = next((each.type for each in (start, end) if isinstance(each, Value)), None)
        counter = self.local(type or self.type(Op.TypeInt, 32, 0), start)
        with self._builder.loop(lambda: self.store(counter, self.emit(Op.IAdd, self.load(counter), 1))) as labels:
            count = self.load(counter)
            more = self.emit(Op.SLessThan if count.type.signed else Op.ULessThan, count, end)
            self._builder.break_unless(more.id, labels)
            yield count

    def jump(self, label: int) -> None:
        """End the block with a branch to one of the module's, in place of a terminator."""
        self._builder.jump(label)

    def skip_unless(self, condition: Value, label: int) -> None:
        """Begin an `if` that merges at a block of the module. Where the condition fails, it goes straight there."""
        otherwise = self.ctx.fresh_id()
        self._builder.begin_if(_one_bool(condition), otherwise, label)
        self._builder.jump(onward := self.ctx.fresh_id())
        self._builder.begin_block(otherwise)
        self._builder.jump(label)
        self._builder.begin_block(onward)

    @contextmanager
    def breakable(self, label: int, as_loop: bool) -> Iterator[None]:
        """Code that runs once, and that may `jump` to a block of the module from inside an `if`, as `break` does.

        It is a loop of one trip, or a switch with only a default. Only the latter lets a `continue` pass through.
        """
        if as_loop:
            with self._builder.loop(after=label):
                yield
        else:
            self._builder.emit(Op.SelectionMerge, 0, label, 0)
            self._builder.emit(Op.Switch, 0, self._builder.word(0), body := self.ctx.fresh_id())
            self._builder.begin_block(body)
            yield

    def replace(self, old: Value, new: Value) -> None:
        """Remove the site, and give its users and its name to `new`."""
        if new.type != old.type or not old.id:
            raise PassError(f"{self.ctx.describe(old.instruction)} can be replaced only by a value of its own type")
        self._remove(old)
        self._edit.replacement = new.id

    def erase(self, old: Value) -> None:
        """Remove the site, which nothing may use. A terminator takes its OpSelectionMerge with it."""
        if old.id and any(map(self.ctx.block_of, self.ctx.users(old.id))):
            raise PassError(f"{self.ctx.describe(old.instruction)} is still used, so replace it")
        self._remove(old)

    def _remove(self, old: Value) -> None:
        if old != self.site:
            raise PassError("only the instruction that matched can be replaced or erased")
        self._edit.erased = True

    def finish(self) -> Edit | None:
        """All that was recorded, or None if the pass left this instruction alone."""
        edit, what = self._edit, self.site.instruction
        if not (edit.code or edit.erased):
            return None
        if self._builder.ended != (edit.erased and what.opcode in TERMINATORS):
            raise PassError(f"at {self.ctx.describe(what)}: new code must end the block just if it erases a terminator")
        if what.id and what.id in (edit.replacement, *(id for inst in edit.code for id in inst.operand_ids())):
            raise PassError(f"the new code comes before {self.ctx.describe(what)}, so it cannot use its result")
        for inst in edit.code:
            new = Value(inst, self.ctx, self._made)
            edit.annotations += inherited(self.ctx, self._sources.get(inst.id, self.site), new)
        return edit


def _one_bool(condition: Value) -> int:
    if condition.type.opcode != Op.TypeBool:
        raise PassError("a condition must be one bool; for a vector, use r.components, Op.Any or Op.All")
    return condition.id


class IfElse:
    """A structured `if`. Where both arms `give` a value, `result` is that of the arm that ran."""

    def __init__(self, rewriter: Rewriter, builder: CodeBuilder, condition: int) -> None:
        self._rewriter, self._builder = rewriter, builder
        self._otherwise = builder.ctx.fresh_id()
        self._after = builder.begin_if(condition, self._otherwise)
        self._given: Value | None = None
        self._arrivals: list[tuple[Value | None, int]] = []  # what each arm brings to the merge, and from which block
        self._closed_at = 0
        self._result: Value | None = None

    def give(self, value: Value) -> None:
        self._given = value

    def _end_arm(self) -> None:
        if not self._builder.ended:
            label = next(inst.id for inst in reversed(self._builder.code) if inst.opcode == Op.Label)
            self._arrivals.append((self._given, label))
        self._given = None
        self._builder.jump(self._after)

    def close(self) -> None:
        """Ends the first arm. The other is there even if it stays empty, so that coverage shows whether it ran."""
        self._end_arm()
        self._builder.begin_block(self._otherwise)
        self._builder.end_if(self._after)
        self._closed_at = len(self._builder.code)

    @contextmanager
    def else_(self) -> Iterator["IfElse"]:
        if len(self._builder.code) != self._closed_at:
            raise PassError("else_ must come once, straight after its if_")
        del self._builder.code[-2:]  # the empty arm's branch, and the merge label
        self._closed_at = 0
        yield self
        self._end_arm()
        self._builder.end_if(self._after)
        if self._arrivals and all(value for value, _ in self._arrivals):
            pairs = [(value, label) for value, label in self._arrivals if value]
            if pairs[0][0].type != pairs[-1][0].type:
                raise PassError("the arms of an if_ give values of different types")
            self._builder.emit(Op.Phi, pairs[0][0].type.id, *(id for value, label in pairs for id in (value.id, label)))
            self._result = self._rewriter.value(self._builder.code[-1].id)

    @property
    def result(self) -> Value:
        if not self._result:
            raise PassError("an if_ has a result only once it and its else_ have each given a value")
        return self._result


class OpenLoop:
    """A loop whose body is being written."""

    def __init__(self, rewriter: Rewriter, builder: CodeBuilder, labels: LoopLabels) -> None:
        self._rewriter, self._builder, self._labels = rewriter, builder, labels

    def break_if(self, condition: Value) -> None:
        with self._rewriter.if_(condition):
            self._builder.jump(self._labels.after)
