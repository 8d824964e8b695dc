"""Finds the sites between two modules that any tool made, by structure and whatever their ids.

Matching only guesses. Every guess is then checked operand by operand, and whatever fails the check is in a site.

Ids, debug information, unused declarations and the order of functions and blocks do not count. A changed run of
instructions is one site, and so is a block that only one module has. A changed constant, type or decoration is a site
at each instruction that uses it. A changed execution mode, capability or stage variable is one at the entry block.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from gpuval.passes.base import Change
from gpuval.passes.sites.matching import BlockMatcher, match_entry_points, match_functions
from gpuval.passes.sites.sequences import gaps, match_in_order
from gpuval.passes.sites.shapes import Shapes
from gpuval.passes.sites.site import Rewrite
from gpuval.passes.sites.tracker import SiteTracker, label_above
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.module import Block, Instruction

# A handful of sites are worth listing whatever their share, and hundreds never are.
_FEW_SITES, _MANY_SITES = 8, 500
_FEW_UNPAIRED, _SMALL_SHARE_UNPAIRED = 8, 0.2  # instructions that only one module has


def compare_modules(original: bytes, rewrite: bytes) -> Rewrite:
    old, new = Context(read_module(original, "original")), Context(read_module(rewrite, "rewrite"))
    alignment = Alignment(old, new)
    tracker = SiteTracker(original)
    tracker.add(old, "diff", alignment.sites([]))
    sites = tracker.sites(new.module)
    return Rewrite(rewrite, sites, alignment.mostly_rewritten)


class _Hunk(Struct, frozen=True):
    """A run of instructions that changed, and what stands in its place."""

    old: Sequence[Instruction]
    new: Sequence[Instruction]
    note: str
    aligned: bool = False  # in a block that both modules have
    inserted: bool = False  # into such a block, whose label is `old`


class Alignment:
    """Which code of one module is which of another, and the hunks that are left over."""

    def __init__(self, old: Context, new: Context) -> None:
        numbers: dict[object, int] = {}
        self._old, self._new = Shapes(old, numbers), Shapes(new, numbers)
        self._entries = match_entry_points(self._old, self._new)
        self._functions = match_functions(self._old, self._new, self._entries)
        self._blocks: dict[Block, Block] = {}
        for ours, theirs in self._functions.items():
            self._blocks |= BlockMatcher(self._old, self._new, ours, theirs).pairs
        # From the old module's instructions to what they became.
        self.pairs = {a.label: b.label for a, b in self._blocks.items()}
        self._ids = {a.id: b.id for a, b in self._functions.items()} | {a.id: b.id for a, b in self.pairs.items()}
        self._indices = {block: self._match_code(block, other) for block, other in self._blocks.items()}
        self._infer_ids()
        self._changed = 0
        self._hunks = [*self._settings(), *self._changed_blocks(), *self._lone_blocks()]

    @property
    def mostly_rewritten(self) -> bool:
        most = 2 * self._changed > len(self._old.shallow)
        return len(self._hunks) > (_FEW_SITES if most else _MANY_SITES)

    @property
    def is_close(self) -> bool:
        """Whether nearly all the code is paired. After an optimiser or another compiler, the pairs are mere guesses."""
        size = max(len(self._old.shallow), len(self._new.shallow))
        paired = sum(ours in self._old.shallow for ours in self.pairs)
        return size - paired <= max(_FEW_UNPAIRED, _SMALL_SHARE_UNPAIRED * size)

    def list_changed(self) -> set[Instruction]:
        """Return the old module's instructions that are in a site."""
        return {instruction for hunk in self._hunks for instruction in hunk.old}

    def list_unlike_lines(self) -> tuple[list[str], list[str]]:
        """Return the source lines of each module whose code no line of the other has.

        Unlike the sites, these leave out code that only moved, as all does that follows a new branch in its block.
        """
        old, new = _describe_lines(self._old), _describe_lines(self._new)
        return _list_unlike(old, new), _list_unlike(new, old)

    def origins(self) -> dict[int, int]:
        """From each old instruction's to that of the new one which stands for it, as its users show."""
        old, new = self._old.ctx, self._new.ctx
        pairs = self.pairs | {old.definition(ours): new.definition(theirs) for ours, theirs in self._ids.items()}
        return {ours.origin or 0: theirs.origin or 0 for ours, theirs in pairs.items()}

    def sites(self, reported: Sequence[Change]) -> list[tuple[Change, Sequence[Instruction]]]:
        """Each change with its anchors in the new module: those that a pass reported, then all others.

        A report takes over a hunk only where both lie in one block, so it never lets a hunk go without running.
        """
        block_of = self._old.ctx.block_of
        made: list[list[Instruction]] = [[] for _ in reported]
        named, in_block = dict[Instruction, int](), dict[Instruction, int]()
        for at, change in enumerate(reported):
            (block, *others) = {block_of(inst) for inst in change.instructions}
            if block and not others:
                named |= dict.fromkeys(change.instructions, at)
                in_block.setdefault(block.label, at)
        unreported = []
        for hunk in self._hunks:
            owners = in_block if hunk.inserted else named
            if hunk.old and hunk.aligned and owners.keys() >= set(hunk.old):
                for at in {owners[inst] for inst in hunk.old}:
                    made[at] += hunk.new
            else:
                unreported.append((Change(hunk.old, hunk.note), hunk.new))
        kept = ([self.pairs[inst] for inst in change.instructions if inst in self.pairs] for change in reported)
        return [*zip(reported, (old + new for old, new in zip(kept, made, strict=True)), strict=True), *unreported]

    def _match_code(self, ours: Block, theirs: Block) -> list[tuple[int, int]]:
        a, b = self._old.code[ours], self._new.code[theirs]
        shallow = [self._old.shallow[i] for i in a], [self._new.shallow[i] for i in b]
        deep = [self._old.deep[i] for i in a], [self._new.deep[i] for i in b]
        # Data flow tells like instructions apart, but misleads where an edit changed what flows.
        ways = [[shallow]] if shallow[0] == shallow[1] else [[deep, shallow], [shallow]]
        alike = max((match_in_order(*levels) for levels in ways), key=len)
        self._ids.update((a[i].id, b[j].id) for i, j in alike if a[i].id)
        self.pairs.update((a[i], b[j]) for i, j in alike)
        for x, y in gaps(alike, len(a), len(b)):
            kin = match_in_order(([a[i].opcode for i in x], [b[j].opcode for j in y]))
            self.pairs.update((a[x[i]], b[y[j]]) for i, j in kin)
        return alike

    def _infer_ids(self) -> None:
        """Variables, and the results of changed code, are known by their users. So a change does not cascade."""
        taken = set(self._ids.values()) | self._new.by_value
        votes: Counter[tuple[int, int]] = Counter()
        for a, b in self.pairs.items():
            if a.id_positions == b.id_positions:
                votes.update(zip(a.operand_ids(), b.operand_ids(), strict=True))
        for (ours, theirs), _ in votes.most_common():
            free = ours not in self._ids and ours not in self._old.by_value and theirs not in taken
            if free and self._old.declared.get(ours) == self._new.declared.get(theirs):
                self._ids[ours] = theirs
                taken.add(theirs)

    def _same_operands(self, a: Instruction, b: Instruction) -> bool:
        """Of two instructions of one shape, which already covers the operands that are types and constants."""
        operands = zip(a.operand_ids(), b.operand_ids(), strict=False)
        return all(ours in self._old.by_value or self._ids.get(ours) == theirs for ours, theirs in operands)

    def _settings(self) -> Iterator[_Hunk]:
        old, new = self._old, self._new
        for a, b in self._entries.items():
            if old.setting(a) != new.setting(b) or self._ids.get(a.args[1]) != b.args[1]:
                note = "the execution modes, interface or capabilities changed"
                yield _Hunk(_start(old, a.args[1]), _start(new, b.args[1]), note)
        for entry in old.ctx.entry_points():
            if entry not in self._entries:
                yield _Hunk(_start(old, entry.args[1]), [], f"entry point {entry.string(2)} was removed")
        for entry in new.ctx.entry_points():
            if entry not in self._entries.values():
                yield _Hunk([], _start(new, entry.args[1]), f"entry point {entry.string(2)} was added")
        for ours, theirs in self._functions.items():
            if old.declared[ours.id] != new.declared[theirs.id]:
                yield _Hunk(_start(old, ours.id), _start(new, theirs.id), "the function's declaration changed")

    def _changed_blocks(self) -> Iterator[_Hunk]:
        for ours in self._old.code:
            if not (theirs := self._blocks.get(ours)):
                continue
            a, b = self._old.code[ours], self._new.code[theirs]
            same = [(i, j) for i, j in self._indices[ours] if self._same_operands(a[i], b[j])]
            for x, y in gaps(same, len(a), len(b)):
                old, new = a[x.start : x.stop], b[y.start : y.stop]
                self._changed += len(old)
                yield _Hunk(old or [ours.label], new or [theirs.label], self._note(old, new), True, not old)

    def _lone_blocks(self) -> Iterator[_Hunk]:
        """Each block that only one module has, anchored on the other side at the nearest dominator that both have."""
        forward = {a.label: b.label for a, b in self._blocks.items()}
        for side, across in ((self._old, forward), (self._new, {b: a for a, b in forward.items()})):
            for block, code in side.code.items():
                if block.label in across:
                    continue
                above = label_above(side.ctx, block.label, across)
                there = [across[above]] if above else []
                if there:
                    across[block.label] = there[0]  # a long run of lone blocks is climbed once
                if side is self._old:
                    self._changed += len(code)
                    yield _Hunk(code or [block.label], there, "its block was removed")
                else:
                    yield _Hunk(there, code or [block.label], f"new block %{block.id} with {self._listed(code)}")

    def _note(self, old: Sequence[Instruction], new: Sequence[Instruction]) -> str:
        more = f"with {len(old) - 1} more, " if len(old) > 1 else ""
        if not old or not new:
            return f"{more}removed" if old else f"gained {self._listed(new)}"
        if [self._old.ctx.mnemonic(i) for i in old] == [self._new.ctx.mnemonic(i) for i in new]:
            told = filter(None, (self._detail(a, b) for a, b in zip(old, new, strict=True)))
            return more + next(told, "changed in an operand, type or decoration")
        return f"{more}became {self._listed(new)}"

    def _detail(self, a: Instruction, b: Instruction) -> str:
        """How an instruction changed that kept its opcode, where that is a decoration or a number."""
        old, new = self._old.ctx, self._new.ctx
        before, after = decoration_names(old, a.id), decoration_names(new, b.id)
        if before != after:
            return f"{min(before - after)} was dropped" if before - after else f"{min(after - before)} was added"
        for ours, theirs in zip(a.operand_ids(), b.operand_ids(), strict=False):
            was, now = old.constants.get(ours), new.constants.get(theirs)
            if was and now and was.type.width and now.type.width and was.bits != now.bits:
                return f"{was.value:.9g} became {now.value:.9g}"
        return ""

    def _listed(self, code: Sequence[Instruction]) -> str:
        return ", ".join(map(self._new.ctx.mnemonic, code[:3])) + (f" and {len(code) - 3} more" if code[3:] else "")


def _describe_lines(side: Shapes) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the code at each source location. A jump or a return just takes the line before it."""
    shapes: dict[str, list[int]] = {}
    for instruction, shape in side.shallow.items():
        if instruction.opcode not in (Op.Branch, Op.Return):
            shapes.setdefault(side.ctx.location(instruction), []).append(shape)
    return {location: tuple(each) for location, each in shapes.items()}


def _list_unlike(lines: dict[str, tuple[int, ...]], others: dict[str, tuple[int, ...]]) -> list[str]:
    known = set(others.values())
    return [location for location, shapes in lines.items() if shapes not in known]


def _start(side: Shapes, function_id: int) -> list[Instruction]:
    return [block.label for f in side.ctx.module.functions if f.id == function_id for block in f.blocks[:1]]


def decoration_names(ctx: Context, id: int, member: int | None = None) -> set[str]:
    return {enum_name(Decoration, each.args[at]) for each, at in ctx.decorations.of(id, member)}
