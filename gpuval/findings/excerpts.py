"""Finds the lines of source around the places that a Result names, for the HTML page."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes
from gpuval.pairs.modules import ModulePair
from gpuval.results.result import Excerpt, Result
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module
from gpuval.spirv.ir.source_text import named_sources
from gpuval.spirv.tools.languages import SOURCE_SUFFIXES, text_of

_AROUND = 4
_MOST_PLACES = 12
_LONGEST_LINE = 240
_SCRIPT = ".amber"
_LOCATION = re.compile(r"(.*?):(\d+)(?::\d+)?")
_LINE_DIRECTIVE = re.compile(r'\s*#\s*line\s+(\d{1,9})(?:\s+"(.*)")?')


class SourceLines:
    """The lines of some source texts, by file and line number as a compiler counts them under #line directives."""

    def __init__(self, texts: Iterable[tuple[str, bytes]], follow_directives: bool = True) -> None:
        self._lines: dict[tuple[str, int], set[str]] = defaultdict(set)
        for file, text in texts:
            number = 1
            for line in re.split(r"\r\n?|\n", text_of(text).rstrip()):
                if follow_directives and (directive := _LINE_DIRECTIVE.match(line)):
                    file, number = directive[2] or file, int(directive[1])
                else:
                    self._lines[file, number].add(line)
                    number += 1

    def around(self, location: str) -> Excerpt | None:
        """Return the lines around "file:line". Stop at a number that two unlike lines have, as either may be meant."""
        if not (match := _LOCATION.fullmatch(location)):
            return None
        file, line = match[1], int(match[2])

        def can_show(number: int) -> bool:
            return abs(number - line) <= _AROUND and len(self._lines.get((file, number), ())) == 1

        if not can_show(line):
            return None
        first = last = line
        while can_show(first - 1):
            first -= 1
        while can_show(last + 1):
            last += 1
        texts = (text for number in range(first, last + 1) for text in self._lines[file, number])
        lines = tuple(text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…" for text in texts)
        return Excerpt(location=location, line=line, first=first, lines=lines)


def with_excerpts(results: Sequence[Result], modules: Sequence[ModulePair]) -> list[Result]:
    """Add excerpts from the text embedded in the modules. Where the rewrite has other text, add that too."""
    if not any(map(_list_locations, results)):
        return list(results)
    original = SourceLines(_list_embedded(each.original for each in modules))
    rewrite = SourceLines(_list_embedded(each.rewrite.binary for each in modules))

    def excerpts(location: str) -> list[Excerpt]:
        old, new = original.around(location), rewrite.around(location)
        if old and new and old != new:
            return [replace(old, version="original"), replace(new, version="rewrite")]
        if old:
            return [old]
        return [replace(new, version="rewrite")] if new else []

    return [
        replace(result, excerpts=tuple(each for location in _list_locations(result) for each in excerpts(location)))
        for result in results
    ]


def with_excerpts_from_disk(result: Result, path: Path) -> Result:
    """Add the excerpts that are still missing, from the script at `path` or from the source beside a built module."""
    file = path.with_suffix("") if path.suffix.lower() == ".spv" else path
    found = {excerpt.location for excerpt in result.excerpts}
    places = [match for each in _list_locations(result) if each not in found and (match := _LOCATION.fullmatch(each))]
    names = {place[1] for place in places if Path(place[1]).name == file.name}
    is_script = file.suffix.lower() == _SCRIPT
    if names and (is_script or file.suffix.lower() in SOURCE_SUFFIXES):
        with suppress(InputError):
            text = read_bytes(file, MAX_MODULE_BYTES)
            version = "" if file == path else "the file beside the module"
            lines = SourceLines([(name, text) for name in names], follow_directives=not is_script)
            more = (replace(each, version=version) for place in places if (each := lines.around(place[0])))
            return replace(result, excerpts=(*result.excerpts, *more))
    return result


def _list_embedded(binaries: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield the named sources in these modules. Skip a script's shader, whose locations count the script's lines."""
    for binary in dict.fromkeys(binaries):
        yield from (each for each in named_sources(read_module(binary)) if not each[0].lower().endswith(_SCRIPT))


def _list_locations(result: Result) -> list[str]:
    """Return the places worth quoting: the blamed line, the first departure, hazards, and code that never ran."""
    places: list[str] = []
    for witness in filter(None, (result.witness, result.legal_difference)):
        places += [witness.location, witness.departure.location if witness.departure else ""]
    places += (hazard.location for hazard in sorted(result.hazards, key=lambda hazard: hazard.extreme))
    places += (site.location for site in result.sites if not site.executed)
    return list(dict.fromkeys(filter(None, places)))[:_MOST_PLACES]
