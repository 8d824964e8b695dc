"""Stands a value of the host's choosing in for each undefined one. An output that follows it is undefined too."""

from collections.abc import Callable
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple

from msgspec import Struct

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.scatter import Scatter
from gpuval.instrument.thresholds import StandIns, Thresholds
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Capability, Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.ir.types import Type
from gpuval.spirv.reflect.interface import used_members

_MAX_STAND_IN_ELEMENTS = 1024
STRICT, LOOSE, UNSET = 1, 2, 4  # the bits of `UndefinedValues.met`
_ARITHMETIC = {
    (Op.TypeFloat, 16): Capability.Float16,
    (Op.TypeInt, 16): Capability.Int16,
    (Op.TypeInt, 8): Capability.Int8,
}
_BOOKKEEPING = (Op.Name, Op.Decorate, Op.EntryPoint, Op.GroupDecorate)


class Condition(NamedTuple):
    """When a result is undefined: ids of booleans, or 0 for never.

    A loose condition excuses the original and never accuses a rewrite. It is for NaN, infinity and the like, where
    the original that the rewrite came from had no firmer result either.
    """

    strict: int = 0
    loose: int = 0
    by_component: bool = False
    instead: Callable[[], int] | None = None  # emits what stands in, where only some of the result's bits are undefined


class Cause(Struct, frozen=True):
    """One place in a module that can make an undefined value."""

    text: str  # what and where
    location: str


class UndefinedValues:
    """The instrument that replaces undefined values by stand-ins.

    The host gives the stand-ins, and how many of the `causes` use them. The other causes give what the device gives,
    and leave zero in unset variables.
    """

    def __init__(self, emit: IdEmitter, flow: Flow) -> None:
        self.emit, self.flow = emit, flow
        self.causes: list[Cause] = []
        self.strict_causes, self.loose_causes = emit.counter(), emit.counter()
        self.float_bits, self.integer = emit.counter(), emit.counter()
        self.met = emit.counter()  # which kinds of condition held in this invocation
        self.scatter = Scatter(emit)
        self.unset_at: list[Instruction] = []
        self._replaced: list[Instruction] = []

    @cached_property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.flow)

    @cached_property
    def _telling(self) -> tuple[list[StandIns], list[StandIns]]:
        return self.thresholds.stand_ins(self.unset_at, True), self.thresholds.stand_ins(self._replaced, False)

    def telling_stand_ins(self, kinds: int) -> list[StandIns]:
        """Those that turn the compares which undefined values of these kinds reach."""
        unset, computed = self._telling
        return unset * bool(kinds & UNSET) + computed * bool(kinds & (STRICT | LOOSE))

    def _add(self, what: str, at: Instruction) -> int:
        self.causes.append(Cause(f"{what} at {self.flow.where(at)}", self.flow.ctx.location(at)))
        return len(self.causes) - 1

    def _in_use(self, cause: int, limit: int) -> int:
        emit = self.emit
        return emit(Op.ULessThan, emit.bool, emit.word(cause), emit(Op.Load, emit.uint, limit))

    def stand_in(self, type_id: int, in_use: int = 0) -> int:
        """A value of this type, or 0 for a type that can have none. An unset one is zero unless `in_use` holds."""
        emit, type_ = self.emit, self.emit.ctx.types[type_id]
        if type_.width and not computes_with(self.flow.ctx, type_):
            return 0
        if type_.opcode in (Op.TypeFloat, Op.TypeInt, Op.TypeBool):
            is_float = type_.opcode == Op.TypeFloat
            if not in_use:
                return self._scalar(type_, emit(Op.Load, emit.uint, self.float_bits if is_float else self.integer))
            word = emit(Op.Load, emit.uint, self.scatter.next_counter(is_float))
            return self._scalar(type_, emit(Op.Select, emit.uint, in_use, word, emit.word(0)))
        if type_.opcode == Op.TypeStruct:
            parts = [self.stand_in(member, in_use) for member in type_.members]
        elif type_.count or (type_.opcode == Op.TypeArray and emit.ctx.constants.get(type_.length)):
            length = type_.count or self.flow.layout.length(type_id)
            if length > _MAX_STAND_IN_ELEMENTS:
                return 0
            own = length if type_.opcode == Op.TypeVector else min(length, 2)
            unlike = [self.stand_in(type_.element, in_use) for _ in range(own if in_use else 1)]
            parts = list(islice(cycle(unlike), length))
        else:
            return 0
        return emit(Op.CompositeConstruct, type_id, *parts) if all(parts) else 0

    def _scalar(self, type_: Type, word: int) -> int:
        emit = self.emit
        if type_.opcode == Op.TypeFloat:
            value = emit(Op.Bitcast, emit.float, word)
            return value if type_.id == emit.float else emit(Op.FConvert, type_.id, value)
        if type_.opcode == Op.TypeBool:
            return emit(Op.INotEqual, type_.id, word, emit.word(0))
        return word if type_.id == emit.uint else emit(Op.Bitcast if type_.width == 32 else Op.SConvert, type_.id, word)

    def unset(self, type_id: int, what: str, at: Instruction) -> int:
        """A value that is undefined from the start, or 0."""
        self.emit.update(self.met, Op.BitwiseOr, self.emit.word(UNSET))
        return self.on_demand(type_id, what, at)

    def on_demand(self, type_id: int, what: str, at: Instruction) -> int:
        """The same, where it is for the host to tell whether any was used."""
        self.unset_at.append(at)
        return self.stand_in(type_id, self._in_use(self._add(what, at), self.strict_causes))

    def fill(self, variable: Instruction) -> None:
        """For a variable that may be read, or be an output, before it is set."""
        ctx = self.flow.ctx
        name, uses = ctx.name(variable.id) or f"%{variable.id}", _uses(self.flow, variable)
        if variable.args[0] == StorageClass.Output:
            what, at = f"the output {name} is not always or not wholly written", uses[0][0]
        else:
            # Compilers copy each `out` argument through a variable of their own.
            copied = name == "param" and any(use.opcode == Op.FunctionCall for use, _ in uses)
            what = "an out parameter is not always set" if copied else f"{name} is read before it is set"
            at = next((use for use, _ in uses if _reads(ctx, use)), uses[0][0])
        type_ = ctx.types[ctx.types[variable.type].element]
        if not (value := self.unset(type_.id, what, at)):
            return
        if variable.args[0] != StorageClass.Output or not type_.members:
            self.emit(Op.Store, 0, variable.id, value)
            return
        # A clip distance that the shader never touches would clip the draw once it is written.
        for member in used_members(ctx, variable, self.flow.code):
            part = self.emit(Op.CompositeExtract, type_.members[member], value, member)
            pointer = self.emit.pointer(StorageClass.Output, type_.members[member])
            self.emit(Op.Store, 0, self.emit(Op.AccessChain, pointer, variable.id, self.emit.word(member)), part)

    def replace(self, original: Instruction, what: str, condition: Condition) -> int:
        """The instruction's result, with stand-ins where the condition holds."""
        emit, cause = self.emit, self._add(what, original)
        self._replaced.append(original)
        type_ = emit.ctx.types[original.type]
        parts = type_.members or (type_.element,) * type_.count * (type_.opcode == Op.TypeMatrix)
        mask = emit.like(emit.bool, parts[0] if parts else original.type)
        kinds = (condition.strict, STRICT, self.strict_causes), (condition.loose, LOOSE, self.loose_causes)
        chosen = 0
        for holds, kind, limit in filter(lambda each: each[0], kinds):
            holds_at_all = emit.any(holds, mask) if condition.by_component else holds
            emit.update(self.met, Op.BitwiseOr, emit.choose(holds_at_all, kind))
            holds = holds if condition.by_component else emit.splat(holds, mask)
            holds = emit(Op.LogicalAnd, mask, holds, emit.splat(self._in_use(cause, limit), mask))
            chosen = emit(Op.LogicalOr, mask, chosen, holds) if chosen else holds
        if not parts:
            other = condition.instead() if condition.instead else self.stand_in(original.type)
            return emit(Op.Select, original.type, chosen, other, original.id)
        replaced = [
            emit(Op.Select, part, chosen, self.stand_in(part), emit(Op.CompositeExtract, part, original.id, at))
            for at, part in enumerate(parts)
        ]
        return emit(Op.CompositeConstruct, original.type, *replaced)

    def can_replace(self, type_id: int) -> bool:
        """Whether it is a scalar or a vector of numbers to compute with."""
        types = self.emit.ctx.types
        return types[type_id].opcode != Op.TypeMatrix and computes_with(self.flow.ctx, types.scalar(type_id))


def computes_with(ctx: Context, scalar: Type) -> bool:
    """Small types may be declared for storage alone, and a float with an encoding is not IEEE 754."""
    if scalar.opcode != Op.TypeInt and (scalar.opcode != Op.TypeFloat or len(scalar.args) > 1):
        return False
    return scalar.width >= 32 or ctx.has_capability(_ARITHMETIC[scalar.opcode, scalar.width])


def _uses(flow: Flow, variable: Instruction) -> list[tuple[Instruction, Block]]:
    """In the order of the module."""
    uses = (use for use in flow.ctx.users(variable.id) if use.opcode not in _BOOKKEEPING)
    placed = [(use, block) for use in uses if (block := flow.ctx.block_of(use)) and not is_debug(flow.ctx, use)]
    return sorted(placed, key=lambda pair: pair[0].origin or 0)


def _reads(ctx: Context, use: Instruction) -> bool:
    return use.opcode == Op.Load or (use.opcode in CHAIN_OPS and any(_reads(ctx, user) for user in ctx.users(use.id)))


def may_be_unset(flow: Flow, variable: Instruction, function: Function) -> bool:
    """False where, on every path, a store of the whole variable comes before any use, and before the shader's end."""
    if len(variable.args) > 1 or not _uses(flow, variable):
        return False
    return not _is_set_first(flow, variable, function, before_return=variable.args[0] == StorageClass.Output)


def _is_set_first(flow: Flow, pointer: Instruction, function: Function, before_return: bool) -> bool:
    uses = _uses(flow, pointer)
    if not function.blocks or any(flow.ctx.function_of(use) is not function for use, _ in uses):
        return False
    first_use = {block.id: use for use, block in reversed(uses)}
    unvisited = {block.id: block for block in function.blocks[1:]}
    unset = [function.blocks[0]]  # blocks that can be entered with no store before them
    while unset:
        block = unset.pop()
        if use := first_use.get(block.id):
            if not _sets(flow, use, pointer.id):
                return False
        elif before_return and block.terminator.opcode in (Op.Return, Op.ReturnValue):
            return False
        else:
            unset += filter(None, (unvisited.pop(label, None) for label in block.successors()))
    return True


def _sets(flow: Flow, use: Instruction, pointer: int) -> bool:
    """All of it, by a store or as an `out` parameter."""
    if use.opcode != Op.FunctionCall:
        return use.opcode == Op.Store and use.args[0] == pointer
    callee = flow.ctx.function(use.args[0])
    given = (each for each, argument in zip(callee.parameters, use.args[1:], strict=True) if argument == pointer)
    return all(_is_set_first(flow, parameter, callee, before_return=True) for parameter in given)
