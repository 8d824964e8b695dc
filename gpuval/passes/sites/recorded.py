"""The sites of a pass whose every edit went through the rewriter, so that nothing needs to be guessed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuval.passes.base import Change
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction, Module


class Record(NamedTuple):
    """The copy of a module that a pass edited."""

    edited: Module
    originals: Mapping[Instruction, Instruction]  # what each instruction of the copy was copied from


class RecordedSites:
    """Which code of a pass's input is which of its output, as an Alignment would tell."""

    def __init__(self, record: Record, output: Module) -> None:
        """`output` is the edited module, written and read afresh."""
        ours, theirs = ([i for f in module.functions for i in f.instructions()] for module in (record.edited, output))
        self._now = dict(zip(ours, theirs, strict=True))
        self.pairs = {record.originals[inst]: now for inst, now in self._now.items() if inst in record.originals}

    def sites(self, reported: Sequence[Change]) -> list[tuple[Change, Sequence[Instruction]]]:
        return [(change, [self._now[inst] for inst in change.made if inst in self._now]) for change in reported]

    def branches(self, reported: Sequence[Change]) -> Iterator[tuple[Change, Sequence[Instruction]]]:
        """Each arm of a new conditional branch."""
        for change in reported:
            targets = {id for inst in change.made if inst.opcode == Op.BranchConditional for id in inst.args[1:3]}
            arms = [inst for inst in change.made if inst.id in targets]
            for number, label in enumerate(arms, 1):
                yield Change(change.instructions, f"new branch {number} of {len(arms)}"), [self._now[label]]
