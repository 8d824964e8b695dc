"""Reads locations such as "a.frag:7:12", and lists many of them briefly."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

_LOCATION = re.compile(r"(.*?):(\d+)(?::\d+)?")


def split_location(location: str) -> tuple[str, int] | None:
    """Return the file and the line of a location, or None if it names no line."""
    match = _LOCATION.fullmatch(location)
    return (match[1], int(match[2])) if match else None


def merge_places(places: Iterable[str]) -> tuple[str, ...]:
    """Return each line once and in order, with neighbours merged as in "a.frag:7-9". Places with no line come last."""
    by_file: dict[str, set[int]] = defaultdict(set)
    others = []
    for place in dict.fromkeys(places):
        if found := split_location(place):
            file, line = found
            by_file[file].add(line)
        else:
            others.append(place)
    merged = []
    for file, lines in by_file.items():
        # Within a run of neighbours, each line is as far from its place in the list as the others.
        for _, run in groupby(enumerate(sorted(lines)), key=lambda numbered: numbered[1] - numbered[0]):
            first, *rest = (line for _, line in run)
            merged.append(f"{file}:{first}-{rest[-1]}" if rest else f"{file}:{first}")
    return (*merged, *others)


def list_places(merged: Sequence[str], most: int | None) -> str:
    """Join the first few of some merged places, and count the rest. A file is named once for all its lines."""
    shown, last_file = [], None
    for place in merged[:most]:
        file, _, lines = place.rpartition(":")
        shown.append(lines if file and file == last_file else place)
        last_file = file
    more = len(merged) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")
