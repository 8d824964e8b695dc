"""SPIR-V that is written out as numbers: an array in a header, or the lines of a log."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from typing import NamedTuple

from gpuval.base.errors import InputError
from gpuval.spirv.tools.languages import without_comments

_GAP = r"[uUlL]{0,3}[\s,]{1,200}"
# The magic number with a version behind it, which tells a module from a header that only defines the number.
_START = re.compile(
    rf"(?P<words>\b(?:0x0?7230203|119734787){_GAP}(?:0x0*10[0-6]00|6[5-7]\d\d\d)(?![\da-f]))"
    rf"|(?P<bytes>\b(?:0x0?3|3){_GAP}(?:0x0?2|2){_GAP}(?:0x23|35){_GAP}(?:0x0?7|7){_GAP}(?:0x0?0|0){_GAP})"
    r"|(?P<bare>\b07230203[\s,]{1,200}00010[0-6]00\b)",
    re.IGNORECASE,
)
_HINT = re.compile(r"7230203|119734787|(?:23|35)[\s,]+(?:0[xX]0?)?7\b")  # much quicker to look for
_NUMBER = re.compile(r"(0x[\da-f]{1,8}|\d{1,10})[ul]{0,3}", re.IGNORECASE)
_SCOPE = re.compile(r"\b(?:namespace|struct|class)\s+(\w+)[\w\s:]{0,200}\{|[{}]", re.ASCII)
_HEADER_WORDS = 5
_FEWEST_WORDS = 28  # of a module with an entry point
_LOGGED = {"words": r"0x[\da-f]{1,8}", "bytes": r"0x[\da-f]{1,2}", "bare": r"[\da-f]{8}"}


class WrittenModule(NamedTuple):
    """Where one module stands in a text."""

    name: str  # of its array, after its namespace if others share it; or else its place in the file, from 1
    form: str  # "words", "bytes", or "bare" for hex words with no 0x
    text: str  # from its magic number to where it must have ended
    is_array: bool


def written_modules(text: str) -> list[WrittenModule]:
    if not _HINT.search(text):
        return []
    # A log may hold what looks like a comment, and SPIR-V may be commented out.
    code = text if not _START.search(stripped := without_comments(text)) else stripped
    starts = list(_START.finditer(code))
    found: dict[int, WrittenModule] = {}  # by offset
    for start, end in zip(starts, [*(each.start() for each in starts[1:]), len(code)], strict=False):
        before = code[max(start.start() - 300, 0) : start.start()].rstrip()
        array = before.endswith(("{", "["))
        named = re.search(r"([A-Za-z_]\w*)\s*(?:\[[^][]*\]\s*)?=?\s*\{$", before, re.ASCII)
        body = code[start.start() : end]
        body = re.split(r"[]}]", body, maxsplit=1)[0] if array else body
        if _is_module(module := WrittenModule(named[1] if named else "", start.lastgroup or "", body, array)):
            found[start.start()] = module
    return _named_apart(found, code)


def _is_module(module: WrittenModule) -> bool:
    """Code that emits SPIR-V holds the start of one: a header, perhaps with variables in it, and little more."""
    per_word = 4 if module.form == "bytes" else 1
    words = list(islice(_in_array(module.text) if module.is_array else _in_lines(module), _FEWEST_WORDS * per_word))
    has_header = module.form == "bare" or all(map(_NUMBER.fullmatch, words[: _HEADER_WORDS * per_word]))
    return has_header and len(words) == _FEWEST_WORDS * per_word


def _named_apart(found: Mapping[int, WrittenModule], code: str) -> list[WrittenModule]:
    """A place in the file is the last resort, as it changes when an array is added."""
    names = {at: module.name for at, module in found.items()}
    if shared := {name for name, count in Counter(names.values()).items() if name and count > 1}:
        scopes: list[str] = []
        for start, end in pairwise([0, *found]):
            for mark in _SCOPE.finditer(code, start, end):
                if mark[0] != "}":
                    scopes.append(mark[1] or "")
                elif scopes:
                    scopes.pop()
            if names[end] in shared:
                names[end] = ".".join(filter(None, [*scopes[-8:], names[end]]))
    counts = Counter(names.values())
    return [
        found[at]._replace(name=name if name and counts[name] == 1 else str(place))
        for place, (at, name) in enumerate(names.items(), 1)
    ]


def binary_of(module: WrittenModule, name: str) -> bytes:
    size, data = 1 if module.form == "bytes" else 4, bytearray()
    for word in _in_array(module.text) if module.is_array else _in_lines(module):
        number = _NUMBER.fullmatch(f"0x{word}" if module.form == "bare" else word)
        if not number or (value := int(number[1], 16 if "x" in number[1].lower() else 10)) >> 8 * size:
            raise InputError(f"{name}: {word[:40]!r} is not a number of {8 * size} bits")
        data += value.to_bytes(size, "little")
    return bytes(data)


def _in_array(text: str) -> Iterator[str]:
    return (word[0] for word in re.finditer(r"[^\s,]+", text))


def _in_lines(module: WrittenModule) -> Iterator[str]:
    """The numbers that end each line, up to a line that has none. A log puts a time or a tag before them."""
    decimal = module.form != "bare" and not module.text.lower().startswith("0x")
    number = re.compile(r"\d+" if decimal else _LOGGED[module.form] + "u?", re.IGNORECASE)
    for line in filter(str.strip, module.text.split("\n")):
        words = list(_in_array(line))
        first = next((at + 1 for at in reversed(range(len(words))) if not number.fullmatch(words[at])), 0)
        if first == len(words):
            return
        yield from words[first:]
