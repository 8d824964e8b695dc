"""What a rewrite changed, as a diff of the two modules' disassembly."""

from collections.abc import Iterator, Sequence

from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.sequences import gaps, match_in_order
from gpuval.spirv.tools.programs import disassemble

_CONTEXT = 3
_MAX_LINES = 400
_MAX_BYTES = 1 << 20


def disassembly_diff(modules: ModulePair) -> str:
    if len(modules.original) > _MAX_BYTES or not modules.changed:
        return ""
    lines = list(unified_diff(*(disassemble(each).splitlines() for each in (modules.original, modules.rewrite.binary))))
    return "\n".join(lines[:_MAX_LINES] + [f"... {len(lines) - _MAX_LINES:,} more lines"] * (len(lines) > _MAX_LINES))


def unified_diff(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """As difflib's, whose time grows with the square of the number of changes."""
    hunks: list[list[tuple[range, range]]] = []
    for removed, added in gaps(match_in_order((old, new)), len(old), len(new)):
        if not hunks or removed.start - hunks[-1][-1][0].stop > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append((removed, added))
    yield from ("--- original", "+++ rewrite") * bool(hunks)
    for hunk in hunks:
        (first, first_added), (last, last_added) = hunk[0], hunk[-1]
        before, after = min(first.start, _CONTEXT), min(len(old) - last.stop, _CONTEXT)
        spans = (
            f"{start - before + 1},{stop - start + before + after}"
            for start, stop in ((first.start, last.stop), (first_added.start, last_added.stop))
        )
        yield "@@ -{} +{} @@".format(*spans)
        yield from (f" {line}" for line in old[first.start - before : first.start])
        ends = [*(removed.start for removed, _ in hunk[1:]), last.stop + after]
        for (removed, added), end in zip(hunk, ends, strict=True):
            yield from (f"-{old[at]}" for at in removed)
            yield from (f"+{new[at]}" for at in added)
            yield from (f" {line}" for line in old[removed.stop : end])
