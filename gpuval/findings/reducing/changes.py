"""Sets an original beside its rewrite: which instructions are *twins*, the same in both, and what the changes are.

A *change* is a run of instructions in one block with what stands in its place. It can be undone in the rewrite.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from gpuval.findings.reducing.cuts import count_sinks, index_by_origin, is_sink
from gpuval.findings.reducing.draft import open_module
from gpuval.passes.sites.align import Alignment
from gpuval.passes.sites.shapes import Shapes
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import base_pointer
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.indexes import DECORATE_OPS
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import write_by

_MOST_KINDS = 8  # of change, between two modules that are still versions of one


class CodeChange(NamedTuple):
    """Some instructions of the original, and those that the rewrite has for them. Either list may be empty."""

    old: Sequence[Instruction]
    new: Sequence[Instruction]


class SideBySide:
    """An original and its rewrite, aligned."""

    def __init__(self, old: Context, new: Context) -> None:
        self.old, self.new = old, new
        self._alignment = Alignment(old, new)
        found = (
            CodeChange(_drop_labels(each.instructions), _drop_labels(new)) for each, new in self._alignment.sites([])
        )
        self.changes = [change for change in found if change.old or change.new]
        self.changed = {each for change in self.changes for each in (*change.old, *change.new)}
        # The origin in the rewrite of each unchanged instruction, by its origin in the original.
        self.twins = {
            ours.origin or 0: theirs.origin or 0
            for ours, theirs in self._alignment.pairs.items()
            if ours not in self.changed and theirs not in self.changed
        }

    @cached_property
    def counterparts(self) -> dict[Instruction, Instruction]:
        """For each instruction or variable of the original, the one that stands for it, whether changed or not."""
        old, new = ({each.origin or 0: each for each in ctx.module.instructions()} for ctx in (self.old, self.new))
        return {old[ours]: new[theirs] for ours, theirs in self._alignment.origins().items()}

    @cached_property
    def kinds(self) -> list[set[Instruction]]:
        """Group the changed instructions by what became what. The copies of an edit that was inlined are one kind."""
        kinds: dict[object, set[Instruction]] = defaultdict(set)
        for old, new in self.changes:
            kinds[tuple(map(self.old.mnemonic, old)), tuple(map(self.new.mnemonic, new))].update(old, new)
        return list(kinds.values())

    @cached_property
    def copied_sinks(self) -> set[int]:
        """The origins of the original's sinks of which the rewrite may have more copies, as after unrolling.

        To cut one with its twin would leave the other copies, and the modules would differ for a new reason.
        """
        if count_sinks(self.new) <= count_sinks(self.old):
            return set()
        new = self.new
        writes = {
            each: base_pointer(new, write.target)
            for each in index_by_origin(new).values()
            if is_sink(new, each) and (write := write_by(new, each))
        }
        written_anew = {variable for sink, variable in writes.items() if sink in self.changed}
        theirs = {sink.origin for sink, variable in writes.items() if variable in written_anew}
        return {ours for ours, twin in self.twins.items() if twin in theirs}

    @property
    def is_close(self) -> bool:
        """Tell whether the two are alike enough that twins can be trusted to play the same part."""
        return len(self.kinds) <= _MOST_KINDS and not self._alignment.mostly_rewritten

    def keeps_each_kind(self, original: bytes, rewrite: bytes) -> bool:
        """Tell whether two modules that were cut from these still have a change of each kind.

        One change may make up for another. With only one of them left, the modules would differ for a new reason.
        """
        if len(self.kinds) < 2:
            return True
        left = set[Instruction]()
        for ctx, binary in ((self.old, original), (self.new, rewrite)):
            ids = {each.id for each in open_module(binary).module.instructions()}
            left.update(each for each in self.changed if ctx.block_of(each) and (not each.id or each.id in ids))
        return all(kind & left for kind in self.kinds)

    def list_undoable(self) -> list[CodeChange]:
        """List the changes that lie in a block which both modules have."""

        def is_in_shared_block(change: CodeChange) -> bool:
            ours = self.old.block_of(change.old[0]) if change.old else None
            theirs = self.new.block_of(change.new[0]) if change.new else None
            return ours.label in self._alignment.pairs if ours else bool(theirs and theirs.label in shared)

        shared = set(self._alignment.pairs.values())
        return list(filter(is_in_shared_block, self.changes))

    @cached_property
    def _new_ids(self) -> dict[int, int]:
        """The rewrite's id for each id of the original that has one: a result, a variable, a type or a constant."""
        numbers: dict[object, int] = {}
        old, new = Shapes(self.old, numbers), Shapes(self.new, numbers)
        by_shape = {shape: id for id, shape in reversed(new.declared.items())}
        alike = {id: by_shape[shape] for id, shape in old.declared.items() if id in old.by_value and shape in by_shape}
        return {ours.id: theirs.id for ours, theirs in self.counterparts.items() if ours.id and theirs.id} | alike

    def undo(self, changes: Iterable[CodeChange]) -> bytes:
        """Return the rewrite with the original's code for these changes. It is invalid if they need one that stays."""
        return _Undoing(self, self._new_ids).undo(list(changes))


class _Undoing:
    """One copy of the rewrite, into which code of the original is put back."""

    def __init__(self, sides: SideBySide, new_ids: dict[int, int]) -> None:
        self._sides, self._new_ids = sides, dict(new_ids)
        self._ctx = Context(sides.new.module.copy())
        self._by_origin = index_by_origin(self._ctx)

    def undo(self, changes: Sequence[CodeChange]) -> bytes:
        module = self._ctx.module
        removed = {self._by_origin[each.origin or 0] for change in changes for each in change.new}
        gone = {each.id for each in removed}
        module.annotations[:] = [each for each in module.annotations if each.args[:1] and each.args[0] not in gone]
        restored = {self._find_place(change): list(map(self._copy, change.old)) for change in changes if change.old}
        for function in module.functions:
            for block in function.blocks:
                merged = (each for place in block.body for each in (*restored.get(place, ()), place))
                block.body[:] = [each for each in merged if each not in removed]
        defined = {each.id for each in module.instructions()}
        module.names[:] = [each for each in module.names if each.args[0] in defined]
        return write_module(module)

    def _find_place(self, change: CodeChange) -> Instruction | None:
        """Return the instruction of the rewrite before which the old code goes."""
        if change.new:
            return self._by_origin[change.new[0].origin or 0]
        block = self._sides.old.block_of(change.old[-1])
        following = block.body[block.body.index(change.old[-1]) + 1 :] if block else []
        twins = (self._sides.twins.get(each.origin or 0) for each in following)
        return self._by_origin.get(next(filter(None, twins), 0))

    def _copy(self, old: Instruction) -> Instruction:
        args = old.translate_args(self._translate)
        copy = Instruction(old.opcode, self._translate(old.type), self._translate(old.id), args, old.id_positions)
        for decoration, _ in self._sides.old.decorations.of(old.id):
            if decoration.opcode in DECORATE_OPS:
                self._ctx.decorate(copy.id, *decoration.args[1:])
        return copy

    def _translate(self, id: int) -> int:
        """Return the rewrite's id for one of the original's. A type or a constant that it lacks is declared."""
        if id and id not in self._new_ids:
            self._new_ids[id] = self._ctx.fresh_id()
            old = self._sides.old.definition(id)
            if not self._sides.old.function_of(old):
                section = self._ctx.module.imports if old.opcode == Op.ExtInstImport else self._ctx.module.declarations
                section.append(self._copy(old))
        return self._new_ids.get(id, 0)


def _drop_labels(code: Iterable[Instruction]) -> list[Instruction]:
    return [each for each in code if each.opcode != Op.Label]
