"""Carries sites through a pipeline, back to the original and on to the final rewrite."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from msgspec import Struct

from gpuval.passes.base import Change
from gpuval.passes.sites.site import Site
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, word_offsets
from gpuval.spirv.ir.module import Instruction, Module


class _Mark(Struct):
    """A site while later passes still run."""

    pass_name: str
    change: Change
    original: tuple[int, ...]
    rewrite: list[Instruction]  # in the module as it is now
    is_branch: bool


def label_above(
    ctx: Context, inst: Instruction, known: Mapping[Instruction, object], climbed: dict[int, int | None] | None = None
) -> Instruction | None:
    """The label of its block or of the nearest dominator, whichever is first among the `known`.

    Calls with the same `known` can share `climbed`, so that a long chain of blocks is climbed once.
    """
    function, block = ctx.function_of(inst), ctx.block_of(inst)
    if not function or not function.blocks:
        return None
    label, path, climbed = block.id if block else None, [], {} if climbed is None else climbed
    while label and ctx.definition(label) not in known:
        path.append(label)
        label = climbed[label] if label in climbed else ctx.dominators(function).parent(label)
    climbed.update(dict.fromkeys(path, label))
    found = ctx.definition(label) if label else function.blocks[0].label
    return found if found in known else None


class SiteTracker:
    """The sites of a chain of passes so far.

    Every instruction of the current module has as its `origin` its offset in the original, or None.
    """

    def __init__(self, original: bytes) -> None:
        self._original = original
        self._marks: list[_Mark] = []

    def add(
        self,
        ctx: Context,
        pass_name: str,
        changes: Iterable[tuple[Change, Sequence[Instruction]]],
        are_branches: bool = False,
    ) -> None:
        """Each change comes with its anchors in the pass's output, where they are known."""
        old_labels: dict[Instruction, None] = {}
        climbed: dict[int, int | None] = {}
        for change, after in changes:
            native = [inst.origin for inst in change.instructions if inst.origin and ctx.block_of(inst)]
            foreign = [inst for inst in change.instructions if not (inst.origin and ctx.block_of(inst))]
            if foreign and not old_labels:
                old_labels = {b.label: None for f in ctx.module.functions for b in f.blocks if b.label.origin}
            labels = [label_above(ctx, inst, old_labels, climbed) for inst in foreign]
            original = dict.fromkeys(native + [label.origin for label in labels if label and label.origin])
            # What an earlier pass made exists only in the rewrite, and must be seen to run there.
            made = [] if native else [inst for inst in foreign if ctx.block_of(inst)]
            self._marks.append(_Mark(pass_name, change, tuple(original), list(after or made), are_branches))

    def follow(self, old: Context, new: Module, pairs: Mapping[Instruction, Instruction]) -> None:
        """Move on to a module that was read afresh. `pairs` lead from the old one's instructions to its."""
        own = set(new.instructions())
        for inst in own:
            inst.origin = None
        for before, after in pairs.items():
            after.origin = before.origin
        climbed: dict[int, int | None] = {}
        for mark in self._marks:
            kept = (i if i in own or i in pairs else label_above(old, i, pairs, climbed) for i in mark.rewrite)
            mark.rewrite = [pairs.get(inst, inst) for inst in kept if inst]

    def sites(self, final: Module) -> tuple[Site, ...]:
        if not self._marks:
            return ()
        ctx = Context(read_module(self._original))
        at = {inst.origin: inst for function in ctx.module.functions for inst in function.instructions()}
        offsets = word_offsets(final) if any(mark.rewrite for mark in self._marks) else {}
        roots = [f for f in ctx.module.functions if f.id in {entry.args[1] for entry in ctx.entry_points()}]
        starts = tuple(b.label.origin or 0 for function in roots or ctx.module.functions for b in function.blocks[:1])
        sites, located = [], cache(ctx.location)  # a label's location takes a scan of its block
        final_ctx = cache(lambda: Context(final))
        for mark in self._marks:
            original, note = mark.original or starts, mark.change.note
            first = at[original[0]] if original else None
            description = ": ".join(filter(None, [ctx.describe(first) if first else "", note]))
            rewrite = tuple(dict.fromkeys(offsets[inst] for inst in mark.rewrite if inst in offsets))
            location = located(first) if first else ""
            if first and first.opcode == Op.Label:  # the site only adds code, which is seldom at the top of the block
                added = (inst for inst in mark.rewrite if inst in offsets and inst.opcode != Op.Label)
                location = next(filter(None, map(final_ctx().location, added)), location)
            sites.append(
                Site(mark.pass_name, description, location, original, rewrite, mark.change.epsilon, mark.is_branch)
            )
        return tuple(sites)
