"""Shows what a rewrite changed, as a diff of the two modules' disassembly."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.sequences import gaps, match_in_order
from gpuval.spirv.tools.programs import disassemble

_CONTEXT = 3  # unchanged lines around each change
_MAX_LINES = 400
_MAX_BYTES = 1 << 20
_KEPT_DIFFS = 16  # the steps of a frame share their shaders


def disassembly_diff(modules: ModulePair) -> str:
    """Return the start of the diff, or nothing for a module that is unchanged or very large."""
    if len(modules.original) > _MAX_BYTES or not modules.changed:
        return ""
    return _diff_binaries(modules.original, modules.rewrite.binary)


@lru_cache(maxsize=_KEPT_DIFFS)
def _diff_binaries(original: bytes, rewrite: bytes) -> str:
    old, new = disassemble(original).splitlines(), disassemble(rewrite).splitlines()
    lines = list(unified_diff(old, new))
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"... {len(lines) - _MAX_LINES:,} more lines"]
    return "\n".join(lines)


class _LineChange(NamedTuple):
    """The numbers of some old lines, and of the new lines that take their place."""

    removed: range
    added: range


def unified_diff(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Yield the lines of a diff as difflib would, but in time that does not grow with the square of the changes."""
    hunks: list[list[_LineChange]] = []
    previous_stop = None
    for removed, added in gaps(match_in_order((old, new)), len(old), len(new)):
        if previous_stop is None or removed.start - previous_stop > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(_LineChange(removed, added))
        previous_stop = removed.stop
    if hunks:
        yield "--- original"
        yield "+++ rewrite"
    for hunk in hunks:
        yield from _hunk_lines(hunk, old, new)


def _hunk_lines(hunk: Sequence[_LineChange], old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    first, last = hunk[0], hunk[-1]
    before, after = min(first.removed.start, _CONTEXT), min(len(old) - last.removed.stop, _CONTEXT)

    def span(start: int, stop: int) -> str:
        return f"{start - before + 1},{stop - start + before + after}"

    yield f"@@ -{span(first.removed.start, last.removed.stop)} +{span(first.added.start, last.added.stop)} @@"
    shown_to = first.removed.start - before
    for removed, added in hunk:
        yield from (f" {line}" for line in old[shown_to : removed.start])
        yield from (f"-{old[number]}" for number in removed)
        yield from (f"+{new[number]}" for number in added)
        shown_to = removed.stop
    yield from (f" {line}" for line in old[shown_to : shown_to + after])
