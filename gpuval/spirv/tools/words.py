"""Reads SPIR-V that is written out as numbers: an array in a header, or the lines of a log."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from typing import NamedTuple

from gpuval.base.errors import InputError
from gpuval.spirv.tools.languages import text_of, without_comments
from gpuval.spirv.tools.traces import count_traces, may_hold_spirv

_GAP = r"[uUlL]{0,3}[\s,]{1,200}"
# The magic number with a version behind it, which tells a module from a header that only defines the number.
_START = re.compile(
    rf"(?P<words>\b(?:0x0?7230203|119734787){_GAP}(?:0x0*10[0-6]00|6[5-7]\d\d\d)(?![\da-f]))"
    rf"|(?P<bytes>\b(?:0x0?3|3){_GAP}(?:0x0?2|2){_GAP}(?:0x23|35){_GAP}(?:0x0?7|7){_GAP}(?:0x0?0|0){_GAP})"
    r"|(?P<bare>\b07230203[\s,]{1,200}00010[0-6]00\b)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(0x[\da-f]{1,8}|\d{1,10})[ul]{0,3}", re.IGNORECASE)
_SCOPE = re.compile(r"\b(?:namespace|struct|class)\s+(\w+)[\w\s:]{0,200}\{|[{}]", re.ASCII)
_ARRAY_NAME = re.compile(r"([A-Za-z_]\w*)\s*(?:\[[^][]*\]\s*)?=?\s*\{$", re.ASCII)
_MACRO_NAME = re.compile(r"#[ \t]*define[ \t]+(\w+)[ \t]*\Z", re.ASCII)
_UNREADABLE = "unreadable"
_HEADER_WORDS = 5
_FEWEST_WORDS = 28  # of a module with an entry point
_LOGGED = {"words": r"0x[\da-f]{1,8}", "bytes": r"0x[\da-f]{1,2}", "bare": r"[\da-f]{8}"}


class WrittenModule(NamedTuple):
    """Where one module stands in a text."""

    name: str  # of its array, after its namespace if others share it; or else its place in the file, from 1
    form: str  # "words", "bytes", "bare" for hex words with no 0x, or "unreadable"
    text: str  # from its magic number to where it must have ended
    is_array: bool


def decode_header(data: bytes) -> str:
    """Decode a header or a log. Tools on Windows write UTF-16, with or without a byte order mark."""
    start = data[:4]
    if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        encoding = "utf-32"
    elif start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        encoding = "utf-16"
    elif re.fullmatch(rb"([^\0]\0){2}", start):
        encoding = "utf-16-le"
    elif re.fullmatch(rb"(\0[^\0]){2}", start):
        encoding = "utf-16-be"
    else:
        return text_of(data)
    return text_of(data.decode(encoding, "replace").encode())


def written_modules(text: str) -> list[WrittenModule]:
    """Return the modules in a text. Those in a form that cannot be read come last, and `binary_of` refuses them."""
    text = text.replace("\\\n", "")  # a macro goes on after a backslash
    if not may_hold_spirv(text):
        return []
    readable = _find_readable(text)
    traces = count_traces(text)
    if traces > len(readable):  # an old module that was commented out beside the new one does not count
        traces = count_traces(without_comments(text)) or (0 if readable else traces)
    # A dump of bare hex words is read, but leaves no trace.
    unreadable = traces - sum(module.form != "bare" for module in readable)
    places = range(len(readable) + 1, len(readable) + 1 + unreadable)
    return readable + [WrittenModule(str(place), _UNREADABLE, "", is_array=False) for place in places]


def _find_readable(text: str) -> list[WrittenModule]:
    """Return the modules that are plain lists of words or bytes."""
    # A log may hold what looks like a comment, and SPIR-V may be commented out.
    stripped = without_comments(text)
    code = stripped if _START.search(stripped) else text
    starts = list(_START.finditer(code))
    ends = [*(start.start() for start in starts[1:]), len(code)]
    found: dict[int, WrittenModule] = {}  # by offset
    for start, end in zip(starts, ends, strict=False):
        before = code[max(start.start() - 300, 0) : start.start()]
        body, form = code[start.start() : end], start.lastgroup or ""
        if macro := _MACRO_NAME.search(before):  # its words have no braces around them
            module = WrittenModule(macro[1], form, body.partition("\n")[0], is_array=True)
        elif before.rstrip().endswith(("{", "[")):
            named = _ARRAY_NAME.search(before.rstrip())
            elements = re.split(r"[]}]", body, maxsplit=1)[0]
            module = WrittenModule(named[1] if named else "", form, elements, is_array=True)
        else:
            module = WrittenModule("", form, body, is_array=False)
        if _is_module(module):
            found[start.start()] = module
    return _named_apart(found, code)


def _is_module(module: WrittenModule) -> bool:
    """Tell a module from code that emits one, which has only a header, perhaps with variables in it."""
    per_word = 4 if module.form == "bytes" else 1
    words = list(islice(_in_array(module.text) if module.is_array else _in_lines(module), _FEWEST_WORDS * per_word))
    has_header = module.form == "bare" or all(map(_NUMBER.fullmatch, words[: _HEADER_WORDS * per_word]))
    return has_header and len(words) == _FEWEST_WORDS * per_word


def _named_apart(found: Mapping[int, WrittenModule], code: str) -> list[WrittenModule]:
    """Give each module a name of its own. Its place in the file is the last resort, as a new array changes it."""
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
    """Return the module as a binary. `name` is that of its file, for an error."""
    if module.form == _UNREADABLE:
        advice = "write it as a plain array of 32-bit words or of bytes, or check the .spv file that it came from"
        raise InputError(f"{name}: holds SPIR-V in a form that gpuval cannot read; {advice}")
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
    """Yield the numbers that end each line, up to a line that has none. A log puts a time or a tag before them."""
    decimal = module.form != "bare" and not module.text.lower().startswith("0x")
    number = re.compile(r"\d+" if decimal else _LOGGED[module.form] + "u?", re.IGNORECASE)
    for line in filter(str.strip, module.text.split("\n")):
        words = list(_in_array(line))
        first = next((at + 1 for at in reversed(range(len(words))) if not number.fullmatch(words[at])), 0)
        if first == len(words):
            return
        yield from words[first:]
