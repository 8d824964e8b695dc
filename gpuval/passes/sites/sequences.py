"""Matches the items of two sequences in order, in close to linear time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher

Keys = Sequence[Hashable]

_SMALL_GAP = 40_000  # items times items, up to which a quadratic search is cheap
_MAX_DEPTH = 24


def match_in_order(*levels: tuple[Keys, Keys]) -> list[tuple[int, int]]:
    """Index pairs, ascending on both sides. Each level of keys fills the gaps that the stricter ones left."""
    pairs: list[tuple[int, int]] = []
    for left, right in levels:
        for a, b in gaps(pairs, len(left), len(right)):
            pairs += _match(left, right, a, b, _MAX_DEPTH)
        pairs.sort()
    return pairs


def gaps(pairs: Sequence[tuple[int, int]], left_length: int, right_length: int) -> list[tuple[range, range]]:
    """The runs between pairs, where either side has any."""
    starts, ends = [(-1, -1), *pairs], [*pairs, (left_length, right_length)]
    runs = ((range(i + 1, k), range(j + 1, m)) for (i, j), (k, m) in zip(starts, ends, strict=True))
    return [(a, b) for a, b in runs if a or b]


def _match(left: Keys, right: Keys, a: range, b: range, depth: int) -> list[tuple[int, int]]:
    pairs = []
    for end, rest in ((0, slice(1, None)), (-1, slice(None, -1))):
        while a and b and left[a[end]] == right[b[end]]:
            pairs.append((a[end], b[end]))
            a, b = a[rest], b[rest]
    if not a or not b or not depth:
        return pairs
    ours, theirs = left[a.start : a.stop], right[b.start : b.stop]
    if len(a) * len(b) <= _SMALL_GAP:
        runs = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
        return pairs + [(a[i + step], b[j + step]) for i, j, size in runs for step in range(size)]
    anchors = _longest_ascending(_rarest(ours, theirs))
    for x, y in gaps(anchors, len(a), len(b)) if anchors else ():
        pairs += _match(left, right, a[x.start : x.stop], b[y.start : y.stop], depth - 1)
    return pairs + [(a[i], b[j]) for i, j in anchors]


def _rarest(left: Keys, right: Keys) -> list[tuple[int, int]]:
    """Pairs the nth of a key with its nth, for the keys that occur as often on both sides; unique ones if any are."""
    ours, theirs = Counter(left), Counter(right)
    even = {key for key, count in ours.items() if theirs[key] == count}
    chosen = {key for key in even if ours[key] == 1} or even or ours.keys() & theirs.keys()
    places: dict[Hashable, list[int]] = {key: [] for key in chosen}
    for j in reversed(range(len(right))):
        if right[j] in places:
            places[right[j]].append(j)
    return [(i, places[key].pop()) for i, key in enumerate(left) if places.get(key)]


def _longest_ascending(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    tails: list[int] = []
    lengths = []
    for _, j in pairs:
        at = bisect_left(tails, j)
        tails[at : at + 1] = [j]
        lengths.append(at + 1)
    chain: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - len(chain):
            chain.append(pair)
    return chain[::-1]
