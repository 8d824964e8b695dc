"""Finds the source for the HTML page: the lines around the places that a Result names, and its marked files."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes
from gpuval.pairs.modules import ModulePair
from gpuval.results.places import split_location
from gpuval.results.result import Excerpt, Result
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module
from gpuval.spirv.ir.source_text import named_sources
from gpuval.spirv.tools.languages import SOURCE_SUFFIXES, text_of

_AROUND = 4
_MOST_PLACES = 12
_LONGEST_LINE = 240
_SCRIPT = ".amber"
_LINE_DIRECTIVE = re.compile(r'\s*#\s*line\s+(\d{1,9})(?:\s+"(.*)")?')


class SourceLines:
    """The lines of some source texts, by file and line number as a compiler counts them under #line directives."""

    def __init__(self, texts: Iterable[tuple[str, bytes]], follow_directives: bool = True) -> None:
        self._files: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for file, text in texts:
            number = 1
            for line in re.split(r"\r\n?|\n", text_of(text).rstrip()):
                if follow_directives and (directive := _LINE_DIRECTIVE.match(line)):
                    file, number = directive[2] or file, int(directive[1])
                else:
                    self._files[file][number].add(line)
                    number += 1

    def _find_line(self, file: str, number: int) -> str | None:
        """Return a line, cut if it is long. A number that two unlike lines have gives None, as either may be meant."""
        texts = self._files[file].get(number, ())
        if len(texts) != 1:
            return None
        (text,) = texts
        return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"

    def list_lines(self) -> Iterator[tuple[str, str]]:
        """Yield the location and the whole text of each line, file by file."""
        for file, lines in self._files.items():
            for number in sorted(lines):
                yield from ((f"{file}:{number}", text) for text in sorted(lines[number]))

    def around(self, location: str) -> Excerpt | None:
        """Return the lines around "file:line", as far as they are known."""
        if not (place := split_location(location)):
            return None
        file, line = place

        def can_show(number: int) -> bool:
            return abs(number - line) <= _AROUND and self._find_line(file, number) is not None

        if not can_show(line):
            return None
        first = last = line
        while can_show(first - 1):
            first -= 1
        while can_show(last + 1):
            last += 1
        lines = tuple(self._find_line(file, number) or "" for number in range(first, last + 1))
        return Excerpt(location=location, line=line, first=first, lines=lines)

    def pack(self, file: str, version: str = "") -> bytes:
        """Return all known lines of a file, or no bytes if there are none.

        They are compressed JSON: `version`, as in an Excerpt, and the first number and the texts of each run of lines.
        """
        runs: list[tuple[int, list[str]]] = []
        next_in_run = None
        for number in sorted(self._files[file]):
            if (text := self._find_line(file, number)) is not None:
                if number != next_in_run:
                    texts: list[str] = []
                    runs.append((number, texts))
                texts.append(text)
                next_in_run = number + 1
        return zlib.compress(json.dumps([version, runs]).encode(), 3) if runs else b""


def with_excerpts(results: Sequence[Result], modules: Sequence[ModulePair]) -> list[Result]:
    """Add the source that is embedded in the modules. Where the rewrite has other text, add excerpts of that too."""
    if not any(result.source_marks or _list_locations(result) for result in results):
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

    pack = cache(original.pack)
    return [
        replace(
            result,
            excerpts=tuple(each for location in _list_locations(result) for each in excerpts(location)),
            source_texts={file: pack(file) for file in result.source_marks if pack(file)},
        )
        for result in results
    ]


def with_excerpts_from_disk(result: Result, path: Path) -> Result:
    """Add the source that is still missing, from the script at `path` or from the file beside a built module."""
    file = path.with_suffix("") if path.suffix.lower() == ".spv" else path
    found = {excerpt.location for excerpt in result.excerpts}
    locations = [each for each in _list_locations(result) if each not in found]
    marked = [name for name in result.source_marks if name not in result.source_texts]
    named = [name for name, _line in filter(None, map(split_location, locations))]
    names = {name for name in named + marked if Path(name).name == file.name}
    is_script = file.suffix.lower() == _SCRIPT
    if names and (is_script or file.suffix.lower() in SOURCE_SUFFIXES):
        with suppress(InputError):
            text = read_bytes(file, MAX_MODULE_BYTES)
            version = "" if file == path else "the file beside the module"
            lines = SourceLines([(name, text) for name in names], follow_directives=not is_script)
            more = (replace(each, version=version) for location in locations if (each := lines.around(location)))
            texts = {name: packed for name in marked if (packed := lines.pack(name, version))}
            return replace(result, excerpts=(*result.excerpts, *more), source_texts=result.source_texts | texts)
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
