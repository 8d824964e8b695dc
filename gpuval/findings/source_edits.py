"""Finds the edited line behind some changed code, where both modules carry their source.

The two are not always the same line. A macro or a constant has no code of its own, and a compiler gives an instruction
any one line of a statement that takes several.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpuval.findings.excerpts import SourceLines
from gpuval.results.places import split_location
from gpuval.spirv.ir.module import Module
from gpuval.spirv.ir.source_text import named_sources

_COMMENT = re.compile(r"//.*|/\*.*?\*/")
_DEFINITION = re.compile(r"#\s*define\s+(\w+)|\bconst\s+(?:\w+\s+)+(\w+)\s*(?:\[.*?\])?\s*=")
_NUMBER = re.compile(r"(?<![\w.])\.?\d")
_OPERATION = re.compile(r"[-+*/%<>&|^?]|\w\s*\(")
_ENDS_STATEMENT = (";", "{", "}")


class _Line(NamedTuple):
    """A line that is not blank, without its comment and its indent."""

    location: str
    text: str

    @property
    def defined_name(self) -> str:
        """The name of the macro or the constant that it defines, or ""."""
        match = _DEFINITION.search(self.text)
        return match[1] or match[2] if match else ""


class SourceEdits:
    """The lines of the original's source that the rewrite's source lacks."""

    def __init__(self, original: Module, rewrite: Module) -> None:
        self._lines, new_lines = list(_read_lines(original)), list(_read_lines(rewrite))
        old, new = [line.text for line in self._lines], [line.text for line in new_lines]
        start = _count_equal_at_start(old, new)
        end = _count_equal_at_start(old[start:][::-1], new[start:][::-1])
        new_middle = new[start : len(new) - end]
        kept = set(new_middle)
        self._edited = [at for at in range(start, len(old) - end) if old[at] not in kept] if new else []
        old_part, new_part = self._lines[start : len(old) - end], new_lines[start : len(new) - end]
        self.lacks_new_source = not new
        self.has_edits = bool(old and new) and old != new
        is_one_edit = self.has_edits and max(len(old_part), len(new_part)) == 1
        # The location of the one line in which the sources differ, if there is one. A new line is the rewrite's.
        self.only_edit = (old_part or new_part)[0].location if is_one_edit else ""

    def find_edits_behind(self, locations: Collection[str]) -> list[str]:
        """Return the edited lines that are among these, are in a statement with one, or define a name that one uses."""
        wanted = {line_of(location) for location in locations}
        blamed = [at for at, line in enumerate(self._lines) if line.location in wanted]
        statements = {at for each in blamed for at in self._find_statement(each)}
        related = statements | self._find_definitions(statements)
        return [self._lines[at].location for at in self._edited if at in related]

    def may_come_from_definition(self, location: str, in_constant: bool) -> bool:
        """Tell whether changed code on a line may have been written elsewhere, in a macro or a constant that it uses.

        `in_constant` says that the change may be that of a number, and not only that of an operation.
        """
        blamed = (at for at, line in enumerate(self._lines) if line.location == line_of(location))
        statements = {at for each in blamed for at in self._find_statement(each)}
        for at in self._find_definitions(statements) - statements:
            text = self._lines[at].text
            is_in_macro = self._lines[self._find_statement(at)[0]].text.startswith("#")
            if (in_constant and _NUMBER.search(text)) or (is_in_macro and _OPERATION.search(text)):
                return True
        return False

    def _find_statement(self, at: int) -> range:
        """Return the lines of the statement that this line is a part of."""

        def runs_on(line: _Line) -> bool:
            is_directive = line.text.startswith("#")
            return line.text.endswith("\\") or not (is_directive or line.text.endswith(_ENDS_STATEMENT))

        first = last = at
        while first > 0 and runs_on(self._lines[first - 1]):
            first -= 1
        while last + 1 < len(self._lines) and runs_on(self._lines[last]):
            last += 1
        return range(first, last + 1)

    def _find_definitions(self, users: Collection[int]) -> set[int]:
        """Return the lines of the macros and constants that these lines use, directly or through others."""
        definitions: dict[str, list[int]] = {}
        for at, line in enumerate(self._lines):
            if name := line.defined_name:
                definitions.setdefault(name, []).extend(self._find_statement(at))
        found: set[int] = set()
        pending = list(users)
        while pending:
            for name in re.findall(r"\w+", self._lines[pending.pop()].text):
                lines = definitions.pop(name, [])
                found.update(lines)
                pending += lines
        return found


def _count_equal_at_start(old: Sequence[str], new: Sequence[str]) -> int:
    unequal = (at for at, (first, second) in enumerate(zip(old, new, strict=False)) if first != second)
    return next(unequal, min(len(old), len(new)))


def line_of(location: str) -> str:
    """Return a location without its column."""
    place = split_location(location)
    return f"{place[0]}:{place[1]}" if place else location


def _read_lines(module: Module) -> Iterator[_Line]:
    for location, text in SourceLines(named_sources(module)).list_lines():
        if code := " ".join(_COMMENT.sub(" ", text).split()):
            yield _Line(location, code)
