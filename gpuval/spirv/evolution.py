"""Scalar evolution: integers that are constant or step evenly with a loop.

A counter may be an OpPhi or, as unoptimised compilers leave it, a local variable.
"""

from dataclasses import dataclass

from gpuval.spirv.analysis.base import FunctionAnalysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.constants import Constants
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Function, Instruction
from gpuval.spirv.loops import Loop, Loops

_LINEAR_OPS = (Op.IAdd, Op.ISub, Op.IMul, Op.SNegate, Op.ShiftLeftLogical, Op.Bitcast, Op.CopyObject)
_MODULUS = 1 << 64
_MAX_BLOCKS_BACK = 8  # in which to look for a counter's first value


@dataclass(frozen=True)
class Recurrence:
    """An integer that is `start + step * n` in iteration n of a loop, modulo its width. A constant has no loop."""

    start: int
    step: int = 0
    loop: int | None = None


class Evolution(FunctionAnalysis):
    """The scalar evolution of a function: which integers are constant, or step evenly with a loop."""

    built_on = (Loops, Constants)

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        self._cfg, self._dominators = ctx.cfg(function), ctx.dominators(function)
        self._loops = ctx.analysis(Loops, function)
        self._place = {i: (b, n) for b in self._cfg.order for n, i in enumerate(self._cfg.blocks[b].body)}
        self._stores: dict[tuple[int, int | None], list[Instruction]] = {}  # by variable, and loop or None for all
        self._last_store: dict[tuple[int, int], Instruction] = {}  # by variable and block
        self._find_stores()
        self.values: dict[int, Recurrence] = {}
        for inst, (label, _) in self._place.items():
            integer = inst.type in ctx.types and ctx.types[inst.type].opcode == Op.TypeInt
            if integer and (found := self._evolve(inst, label)):
                self.values[inst.id] = Recurrence(found.start % _MODULUS, found.step % _MODULUS, found.loop)

    def of(self, id: int) -> Recurrence | None:
        constant = self._ctx.constants.get(id)
        return Recurrence(constant.bits) if constant and constant.type.opcode == Op.TypeInt else self.values.get(id)

    def _find_stores(self) -> None:
        """Of the local variables that are only ever loaded and stored whole."""
        plain = {inst.id for inst in self._place if inst.opcode == Op.Variable and len(inst.args) == 1}
        for inst in self._place:
            if not is_debug(self._ctx, inst):
                plain.difference_update(inst.operand_ids()[inst.opcode in (Op.Load, Op.Store) :])
        for inst, (label, _) in self._place.items():
            if inst.opcode == Op.Store and inst.args[0] in plain:
                self._last_store[inst.args[0], label] = inst
                for header in (None, *(loop.header for loop in self._loops.around(label))):
                    self._stores.setdefault((inst.args[0], header), []).append(inst)

    def _precedes(self, a: Instruction, b: Instruction) -> bool:
        """Whether `a` has always run when `b` does."""
        (block_a, at_a), (block_b, at_b) = self._place[a], self._place[b]
        return at_a < at_b if block_a == block_b else self._dominators.dominates(block_a, block_b)

    def _evolve(self, inst: Instruction, label: int) -> Recurrence | None:
        if inst.opcode == Op.Phi:
            return self._phi(inst, label)
        if inst.opcode == Op.Load:
            return self._load(inst, label)
        if inst.opcode not in _LINEAR_OPS:
            return None
        a, b = self.of(inst.args[0]), self.of(inst.args[-1])
        return _combine(inst.opcode, a, b) if a and b else None

    def _step(self, value: int) -> tuple[int, int] | None:
        """For `x + constant` or `x - constant`, the id of x and what is added."""
        inst = self._ctx.definition(value)
        if inst.opcode in (Op.IAdd, Op.ISub):
            left, right = self._ctx.constants.operands(inst)
            if right:
                return inst.args[0], right.bits if inst.opcode == Op.IAdd else -right.bits
            if left and inst.opcode == Op.IAdd:
                return inst.args[1], left.bits
        return None

    def _phi(self, phi: Instruction, label: int) -> Recurrence | None:
        loop = self._loops.by_header.get(label)
        incoming = dict(zip(phi.args[1::2], phi.args[::2], strict=True))
        if not loop or len(incoming) != 2 or loop.latch not in incoming:
            return None
        step, start = self._step(incoming.pop(loop.latch)), _fixed(self.of(*incoming.values()))
        return Recurrence(start.start, step[1], label) if start and step and step[0] == phi.id else None

    def _load(self, load: Instruction, label: int) -> Recurrence | None:
        stores = self._stores.get((load.args[0], None), [])
        if len(stores) == 1 and self._precedes(stores[0], load):
            return _fixed(self.of(stores[0].args[1]))
        for loop in self._loops.around(label):
            if inside := self._stores.get((load.args[0], loop.header)):
                return self._counter(load, loop, inside[0]) if len(inside) == 1 else None
        return None

    def _counter(self, load: Instruction, loop: Loop, store: Instruction) -> Recurrence | None:
        """`store` is the loop's only one to the variable. It must add a constant, once in every pass."""
        variable, block = load.args[0], self._place[store][0]
        step, start = self._step(store.args[1]), self._value_on_entry(variable, loop)
        if not step or not start or self._loops.innermost[block] != loop:
            return None
        old = self._ctx.definition(step[0])
        if old.opcode != Op.Load or old.args[0] != variable or self._place.get(old, (0,))[0] != block:
            return None
        if not loop.latch or not self._dominators.dominates(block, loop.latch):
            return None
        if self._precedes(store, load):
            return Recurrence(start.start + step[1], step[1], loop.header)
        return Recurrence(start.start, step[1], loop.header) if self._precedes(load, store) else None

    def _value_on_entry(self, variable: int, loop: Loop) -> Recurrence | None:
        before = [label for label in self._cfg.predecessors[loop.header] if label != loop.latch]
        for _ in range(_MAX_BLOCKS_BACK):
            if len(before) != 1:
                break
            if store := self._last_store.get((variable, before[0])):
                return _fixed(self.of(store.args[1]))
            before = self._cfg.predecessors[before[0]]
        return None


def _fixed(value: Recurrence | None) -> Recurrence | None:
    return value if value and value.loop is None else None


def _combine(opcode: int, a: Recurrence, b: Recurrence) -> Recurrence | None:
    if a.loop and b.loop and a.loop != b.loop:
        return None
    loop = a.loop or b.loop
    if opcode in (Op.IAdd, Op.ISub):
        sign = 1 if opcode == Op.IAdd else -1
        return Recurrence(a.start + sign * b.start, a.step + sign * b.step, loop)
    if opcode == Op.IMul:
        return None if a.loop and b.loop else Recurrence(a.start * b.start, a.step * b.start + b.step * a.start, loop)
    if opcode == Op.ShiftLeftLogical:
        return None if b.loop or b.start > 63 else Recurrence(a.start << b.start, a.step << b.start, loop)
    return Recurrence(-a.start, -a.step, loop) if opcode == Op.SNegate else a
