"""Register pressure: how many 32-bit words of a function's values are live at once."""

from collections.abc import Iterator

from gpuval.spirv.analysis.base import FunctionAnalysis
from gpuval.spirv.analysis.cfg import Cfg
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.constants import Constants
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Block, Function, Instruction

_Step = tuple[int, list[int]]  # what an instruction defines, or 0, and what it uses


class Pressure(FunctionAnalysis):
    """An estimate of a function's register pressure: how many 32-bit words are live at once in the code as written.

    Local variables count, as drivers put them in registers. Constants and handles are free.
    """

    built_on = (Cfg, Constants)

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        self._type_words: dict[int, int] = {}
        self._words = {inst.id: words for inst in function.instructions() if (words := self._size(inst))}
        self._base: dict[int, int] = {}
        self._stored: set[int] = set()
        cfg = ctx.cfg(function)
        steps = {label: list(self._steps(cfg.blocks[label])) for label in cfg.order}
        live_out = self._live_out(cfg, steps)
        self.peak = max((self._peak(steps[label], live_out[label]) for label in cfg.order), default=0)

    def _size(self, inst: Instruction) -> int:
        if inst.opcode == Op.Function or inst.type not in self._ctx.types:
            return 0
        return self._words_of(self._ctx.types[inst.type].element if inst.opcode == Op.Variable else inst.type)

    def _words_of(self, type_id: int) -> int:
        known, stack = self._type_words, [type_id]
        while stack:
            type = self._ctx.types[stack[-1]]
            length = self._ctx.constants.get(type.length)
            parts = type.members or ((type.element,) if type.count or type.length else ())
            first_visit = type.id not in known
            known.setdefault(type.id, 0)
            if first_visit and (waiting := [part for part in parts if part not in known]):
                stack += waiting
                continue
            address = type.storage == StorageClass.PhysicalStorageBuffer
            own = 1 if type.opcode == Op.TypeBool else 2 if address else (type.width + 31) // 32
            known[stack.pop()] = own + sum(known[part] for part in parts) * (length.bits if length else type.count or 1)
        return known[type_id]

    def _steps(self, block: Block) -> Iterator[_Step]:
        for inst in block.body:
            if is_debug(self._ctx, inst):
                continue
            used = [self._base.get(id, id) for id in inst.operand_ids()]
            defined = inst.id
            if inst.opcode in CHAIN_OPS:
                self._base[inst.id] = used.pop(0)
            elif inst.opcode == Op.Phi:
                used = []  # they count at the ends of the blocks that they come from
            elif inst.opcode == Op.Store and self._ctx.definition(used[0]).opcode == Op.Variable:
                # A variable that is filled in parts begins to live at the first.
                variable = used.pop(0)
                defined = variable if variable == inst.args[0] or variable not in self._stored else 0
                self._stored.add(variable)
            yield defined, [id for id in used if id in self._words]

    def _live_out(self, cfg: Cfg, steps: dict[int, list[_Step]]) -> dict[int, set[int]]:
        """Follows each use back to its definitions."""
        live_out: dict[int, set[int]] = {label: set() for label in cfg.order}
        defined: dict[int, set[int]] = {label: set() for label in cfg.order}
        pending: list[tuple[int, int]] = []  # a block, and a value that is live at its end
        for label in cfg.order:
            for result, used in steps[label]:
                pending += [(p, id) for id in used if id not in defined[label] for p in cfg.predecessors[label]]
                defined[label].add(result)
            for phi in (inst for inst in cfg.blocks[label].body if inst.opcode == Op.Phi):
                pending += zip(phi.args[1::2], phi.args[::2], strict=True)
        while pending:
            label, id = pending.pop()
            if label in live_out and id in self._words and id not in live_out[label]:
                live_out[label].add(id)
                if id not in defined[label]:
                    pending += [(before, id) for before in cfg.predecessors[label]]
        return live_out

    def _peak(self, steps: list[_Step], live: set[int]) -> int:
        peak = words = sum(self._words[id] for id in live)
        for defined, used in reversed(steps):
            if defined in live:
                live.remove(defined)
                words -= self._words[defined]
            words += sum(self._words[id] for id in set(used) - live)
            live.update(used)
            peak = max(peak, words)
        return peak
