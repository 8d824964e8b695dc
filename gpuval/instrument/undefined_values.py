"""Puts a stand-in of the host's choosing in place of each undefined value. An output that follows it is undefined.

Unset values also take stand-ins at random, each its own, and in a shader with no barrier other ones in each invocation.
That is done for the original wherever the two modules differ, and for the rewrite on inputs on which the original meets
no undefined value. Stand-ins are still samples. An output that changes at only a rare value, such as a computed key,
can be missed: then a rewrite that leaves it unset is `same`, and one that gives it that value may be `differs`.

A run whose outputs are nearly all undefined does not count as a test. A loosely undefined value excuses the original's
outputs, and does not by itself accuse a rewrite. Some of them are NaN on one device and a number on the next: `pow` of
zero to no positive power, `atan(0, 0)`, `mod` by zero, `0/0` and `normalize(0)`. If one reaches an output of the
rewrite, from an invocation in which the original meets no undefined value, that is an `unjudged` doubt. So `d > 0.0 ?
pow(d, p) : 0.0` cannot become `pow(max(d, 0.0), p)` where `p` may be 0.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask
from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.scatter import Scatter
from gpuval.instrument.thresholds import StandIns, Thresholds
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Capability, Op
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Block, Instruction
from gpuval.spirv.ir.types import Type

_MAX_STAND_IN_ELEMENTS = 1024
# The kinds of undefined value, as bits of `UndefinedValues.met`: a result under a strict or a loose Condition, and
# memory that is read before it is set.
STRICT, LOOSE, UNSET = 1, 2, 4
_ARITHMETIC_CAPABILITIES = {
    (Op.TypeFloat, 16): Capability.Float16,
    (Op.TypeInt, 16): Capability.Int16,
    (Op.TypeInt, 8): Capability.Int8,
}


class Condition(NamedTuple):
    """When a result is undefined: a boolean for all of it or one for each component, and None for never.

    A loose condition excuses the original and never accuses a rewrite. It is for NaN, infinity and the like, where
    the original that the rewrite came from had no firmer result either. One that `is_indeterminate` holds for finite
    operands for which devices do not even agree on an infinity, such as 0/0. That puts a rewrite in doubt.
    """

    strict: Value | None = None
    loose: Value | None = None
    instead: Callable[[], Value] | None = None  # emits the stand-in, where only some of the result's bits are undefined
    is_indeterminate: bool = False


def _list_places(ctx: Context, at: Instruction) -> tuple[str, ...]:
    """Return where the table of rules says that the result of this instruction can be undefined."""
    if at.name.startswith(("OpDPd", "OpFwidth", "OpImageQueryLod")) or "Implicit" in at.name:
        return ("shaders-derivative-operations",)
    return (at.name, "images-reads") if at.name in ("OpImageRead", "OpImageFetch") else (ctx.mnemonic(at),)


class Cause(Struct, frozen=True):
    """One place in a module that can make an undefined value."""

    text: str  # what and where
    location: str
    at: Instruction | None = None  # the instruction whose result is undefined; None for a value that was never set
    is_indeterminate: bool = False  # as in its Condition
    rules: tuple[str, ...] = ()  # the places in `spirv/rules/` of the rules that it may break

    @property
    def operands(self) -> list[int]:
        """The ids of the values that decide whether the result is undefined."""
        if not self.at:
            return []
        # Of an extended instruction the first is its set, and of a read from an image the first is the image.
        has_leading_handle = self.at.opcode in (Op.ExtInst, Op.ImageFetch, Op.ImageRead)
        return self.at.operand_ids()[1:] if has_leading_handle else self.at.operand_ids()


class UndefinedValues:
    """The stand-ins of one copy, which each instrument that finds an undefined value asks for.

    The host sets four parameters: the two stand-ins, and how many of the `causes` use them under a strict and under a
    loose condition. The other causes give what the device gives, and leave zero in unset variables.
    """

    def __init__(self, copy: InstrumentedCopy) -> None:
        self.emit, self.flow, control = copy.emit, copy.flow, copy.control_block
        self.causes: list[Cause] = []
        self.strict_causes, self.loose_causes = control.parameter("strict_causes"), control.parameter("loose_causes")
        self._float = control.parameter("float_stand_in", self.emit.float32)
        self._integer = control.parameter("integer_stand_in")
        self.met = control.counter(Merge.OR)  # the kinds of condition that held in this invocation
        self._scatter = Scatter(copy)
        self.unset_at: list[Instruction] = []  # the users of values that may be unset
        self._replaced: list[Instruction] = []
        self._control = control
        self._noted_causes: list[int] = []  # the indices of the causes that have a bit in `_cause_words`, in order
        self._cause_words: list[PrivateWord] = []

    @cached_property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.flow)

    @cached_property
    def _telling_for_unset(self) -> list[StandIns]:
        return self.thresholds.stand_ins(self.unset_at, unset=True)

    @cached_property
    def _telling_for_computed(self) -> list[StandIns]:
        return self.thresholds.stand_ins(self._replaced, unset=False)

    def telling_stand_ins(self, kinds: int) -> list[StandIns]:
        """Return stand-ins that change the outcome of the compares which undefined values of these kinds reach."""
        found = []
        if kinds & UNSET:
            found += self._telling_for_unset
        if kinds & (STRICT | LOOSE):
            found += self._telling_for_computed
        return found

    def telling_in(self, records: Array, kinds: int) -> list[StandIns]:
        """Return those of the `telling_stand_ins` that are aimed at a cause which the run with these records met."""
        met = (self.causes[index].at for index in self.find_causes_met(records))
        for_computed = self.thresholds.keep_wanted(self.telling_stand_ins(kinds & ~UNSET), filter(None, met))
        return self.telling_stand_ins(kinds & UNSET) + for_computed

    def name_variable(self, variable: Instruction) -> str:
        """Return what a message calls a variable."""
        return self.flow.ctx.name(variable.id) or f"%{variable.id}"

    def add_cause(self, what: str, at: Instruction, is_result: bool = False, is_indeterminate: bool = False) -> int:
        """Add to `causes`, and return the new one's index. `is_result` says that the instruction's own result is it."""
        text, location = f"{what} at {self.flow.where(at)}", self.flow.ctx.location(at)
        rules = _list_places(self.flow.ctx, at) if is_result else ("OpUndef",)
        self.causes.append(Cause(text, location, at if is_result else None, is_indeterminate, rules))
        return len(self.causes) - 1

    def note_cause(self, cause: int, holds: Value) -> None:
        """Emit the setting of a bit for this cause, in the invocations in which its result is undefined."""
        bit = len(self._noted_causes) % 32
        if bit == 0:
            self._cause_words.append(self._control.counter(Merge.OR))
        self._cause_words[-1].set_bits(self.emit.select(holds, 1 << bit, 0))
        self._noted_causes.append(cause)

    def find_causes_met(self, records: Array) -> dict[int, Mask]:
        """Return, by the index of each cause whose result was undefined in a run, the lanes in which it was."""
        words = np.ascontiguousarray(records[:, [word.column for word in self._cause_words]])
        bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(np.bool_)
        return {self._noted_causes[bit]: bits[:, bit] for bit in np.flatnonzero(bits.any(axis=0))}

    def find_lanes_with(self, cause: int, records: Array) -> Mask:
        """Return the lanes in which the result of one cause was undefined in a run."""
        word, bit = divmod(self._noted_causes.index(cause), 32)
        return np.asarray(records[:, self._cause_words[word].column] >> np.uint32(bit) & 1 != 0)

    def is_in_use(self, cause: int, kind: int) -> Value:
        """Emit the test of whether the host wants a stand-in for a cause, under a STRICT or a LOOSE condition."""
        return (self.strict_causes if kind == STRICT else self.loose_causes).load() > cause

    # Stand-ins

    def draw_unset_values(self) -> None:
        """Emit what must run, at the start of an invocation, before any stand-in for an unset value."""
        self._scatter.draw(self.load_host_word(is_float=True), self.load_host_word(is_float=False))

    def load_host_word(self, is_float: bool) -> Value:
        """Emit a load of the bits of the host's stand-in for floats, or of that for integers and booleans."""
        return self.emit.bitcast((self._float if is_float else self._integer).load(), self.emit.uint)

    def choose_word(self, is_float: bool, in_use: Value | None) -> Value:
        """Emit the bits of one scalar of a stand-in. `in_use` is as for `make_stand_in`."""
        if in_use:
            return self.emit.select(in_use, self._scatter.load_next(is_float), 0)
        return self.load_host_word(is_float)

    def has_stand_in(self, type: Type) -> bool:
        """Tell whether a type is made of numbers and booleans that the shader can compute with, and is not too long."""
        if type.opcode == Op.TypeStruct:
            return bool(type.members) and all(self.has_stand_in(self.emit.type_by_id(each)) for each in type.members)
        if type.count or (type.opcode == Op.TypeArray and self.flow.ctx.constants.get(type.length)):
            short = self.flow.layout.length(type.id) <= _MAX_STAND_IN_ELEMENTS
            return short and self.has_stand_in(self.emit.element_of(type))
        return type.opcode == Op.TypeBool or computes_with(self.flow.ctx, type)

    def make_stand_in(self, type: Type, in_use: Value | None = None) -> Value:
        """Emit a stand-in for a type that has one. An unset value gives `in_use`, and is zero unless that holds."""
        emit = self.emit
        if type.opcode == Op.TypeStruct:
            parts = [self.make_stand_in(emit.type_by_id(member), in_use) for member in type.members]
        elif type.element:
            length = type.count or self.flow.layout.length(type.id)
            if not in_use:
                distinct = 1
            elif type.opcode == Op.TypeVector:
                distinct = length
            else:
                distinct = min(length, 2)
            elements = [self.make_stand_in(emit.element_of(type), in_use) for _ in range(distinct)]
            parts = list(islice(cycle(elements), length))
        else:
            return self._from_word(type, self.choose_word(type.opcode == Op.TypeFloat, in_use))
        return emit.construct(type, parts)

    def _from_word(self, scalar: Type, word: Value) -> Value:
        emit = self.emit
        if scalar.opcode == Op.TypeFloat:
            return emit.convert(Op.FConvert, emit.bitcast(word, emit.float32), scalar)
        if scalar.opcode == Op.TypeBool:
            return word.differs(0)
        return emit.convert(Op.Bitcast if scalar.width == 32 else Op.SConvert, word, scalar)

    # Values that are undefined from the start

    def make_unset(self, type: Type, what: str, used_at: Instruction) -> Value | None:
        """Emit a stand-in for a value that was never set, and flag the invocation. Return None if the type has none."""
        self.met.set_bits(UNSET)
        return self.make_unset_unflagged(type, what, used_at)

    def make_unset_unflagged(self, type: Type, what: str, used_at: Instruction) -> Value | None:
        """Like `make_unset`, but leave the UNSET flag alone: the host finds uninitialised reads in the access log."""
        in_use = self.add_unset_cause(what, used_at)
        return self.make_stand_in(type, in_use) if self.has_stand_in(type) else None

    def add_unset_cause(self, what: str, used_at: Instruction) -> Value:
        """Add the cause of an unset value, and emit the test of whether the host wants a stand-in for it."""
        self.unset_at.append(used_at)
        return self.is_in_use(self.add_cause(what, used_at), STRICT)

    # Results that are undefined for some operands

    def replace(self, visit: Visit, what: str, condition: Condition) -> None:
        """Replace an instruction's result by a stand-in wherever the condition holds."""
        emit, result = self.emit, visit.result
        cause = self.add_cause(what, visit.original, is_result=True, is_indeterminate=condition.is_indeterminate)
        self._replaced.append(visit.original)
        chosen: Value | None = None
        is_met: Value | None = None
        for kind, holds in (STRICT, condition.strict), (LOOSE, condition.loose):
            if holds:
                in_any_component = emit.any(holds)
                is_met = is_met | in_any_component if is_met else in_any_component
                self.met.set_bits(emit.select(in_any_component, kind, 0))
                wanted = holds & self.is_in_use(cause, kind)
                chosen = chosen | wanted if chosen else wanted
        assert chosen and is_met
        self.note_cause(cause, is_met)
        if result.type.opcode in (Op.TypeStruct, Op.TypeMatrix):  # a select takes only scalars and vectors
            parts = [emit.extract(result, index) for index in range(len(result.type.members) or result.type.count)]
            replaced = [emit.select(chosen, self.make_stand_in(part.type), part) for part in parts]
            visit.replace_result(emit.construct(result.type, replaced))
        else:
            stand_in = condition.instead() if condition.instead else self.make_stand_in(result.type)
            visit.replace_result(emit.select(chosen, stand_in, result))


def can_replace(ctx: Context, type_id: int) -> bool:
    """Tell whether a type is a scalar or a vector of numbers that the shader can compute with."""
    return ctx.types[type_id].opcode != Op.TypeMatrix and computes_with(ctx, ctx.types.scalar(type_id))


def computes_with(ctx: Context, scalar: Type) -> bool:
    """Tell whether a type is a number with arithmetic. A small one may be declared for storage alone."""
    has_other_encoding = scalar.opcode == Op.TypeFloat and len(scalar.args) > 1  # such as bfloat16
    if scalar.opcode not in (Op.TypeInt, Op.TypeFloat) or has_other_encoding:
        return False
    return scalar.width >= 32 or ctx.has_capability(_ARITHMETIC_CAPABILITIES[scalar.opcode, scalar.width])


def list_uses(flow: Flow, pointer: Instruction) -> list[tuple[Instruction, Block]]:
    """Return the instructions in functions that use a pointer, each with its block, in the order of the module."""
    ctx = flow.ctx
    uses = [(use, block) for use in ctx.users(pointer.id) if (block := ctx.block_of(use)) and not is_debug(ctx, use)]
    return sorted(uses, key=lambda pair: pair[0].origin or 0)
