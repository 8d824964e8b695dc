"""Splits a script into statements and words. Errors raised here lack the place, which `blaming` adds."""

import difflib
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from gpuval.base.errors import InputError, UnsupportedError

T = TypeVar("T")
Number = int | float

_WORD = re.compile(r'"[^"]*"|#.*|\S+')
_INTEGER = re.compile(r"-?[0-9]{1,40}|0x[0-9a-fA-F]{1,32}")
_REAL = re.compile(r"-?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|-?inf", re.IGNORECASE)
_TEXT_END = re.compile(r"\bEND\s*(#.*)?$")


class Place(NamedTuple):
    """A position in a script, for messages: a line number and the command on that line."""

    line: int
    command: str


@contextmanager
def blaming(path: object, place: Callable[[], Place]) -> Iterator[None]:
    try:
        yield
    except (InputError, UnsupportedError) as error:
        line, command = place()
        where = f"{path}: " if isinstance(error, InputError) else ""
        raise type(error)(f"{where}line {line}: {command[:40]}: {error}") from None


def outside(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is outside the AmberScript that gpuval runs")


def quoted(word: str) -> str:
    return repr(word[:60])


def misspelt(word: str, what: str, known: Iterable[str]) -> InputError:
    """The error for a word that AmberScript does not have at this place. It suggests the nearest, in any case."""
    folded = {each.casefold(): each for each in known}
    nearest = difflib.get_close_matches(word[:100].casefold(), folded, 1, 0)[0]
    return InputError(f"{quoted(word)} is no {what}; the nearest is {folded[nearest]!r}")


def is_number(word: str) -> bool:
    return bool(_INTEGER.fullmatch(word) or _REAL.fullmatch(word))


def to_number(word: str) -> Number:
    if _INTEGER.fullmatch(word):
        return int(word, 16 if word.startswith("0x") else 10)
    if _REAL.fullmatch(word):
        return float(word)
    raise InputError(f"{quoted(word)} is not a number")


class Words:
    """The tokeniser of a script: a cursor that gives its statements, and the words of each in turn."""

    def __init__(self, text: str) -> None:
        self._lines = re.split(r"\r\n?|\n", text)
        self._read = 0  # lines
        self._words: deque[str] = deque()
        self._optional: list[str] = []  # the keywords that could have stood in place of the next word
        self.place = Place(1, "#!amber")

    def _load(self) -> int:
        """Takes up the next line that has words, with its continuations. Gives its number, or 0 at the end."""
        first, continued = 0, False
        while self._read < len(self._lines) and (continued or not self._words):
            self._read += 1
            first = first if self._words else self._read
            words = [word for word in _WORD.findall(self._lines[self._read - 1]) if word[0] != "#"]
            continued = words[-1:] == ["\\"]
            self._words += words[: len(words) - continued]
        return first if self._words else 0

    def statements(self, block: bool = False) -> Iterator[str]:
        """The first word of each statement, up to the END of a block. The caller must take the other words."""
        opening = self.place
        self.finish()
        while line := self._load():
            command = self.take()
            if block and command == "END":
                self.place = opening
                return
            self.place = Place(line, command)
            yield command
            self.finish()
        if block:
            self.place = opening
            raise InputError("END is missing")

    def finish(self) -> None:
        if self._words and self._optional:
            raise misspelt(self.peek(), "keyword here", self._optional)
        if self._words:
            raise InputError(f"{quoted(self.peek())} comes after the end of the command")

    def peek(self) -> str:
        return self._words[0] if self._words else ""

    def take(self, what: str = "a name") -> str:
        if not self._words:
            raise InputError(f"{what} is missing")
        self._optional.clear()
        return self._words.popleft()

    def string(self, what: str) -> str:
        """With or without quotes."""
        return self.take(what).strip('"')

    def accept(self, *keywords: str) -> str:
        self._optional += keywords
        return self.take() if self.peek() in keywords else ""

    def keyword(self, keyword: str, unsupported: Collection[str] = ()) -> None:
        self.choice((keyword,), unsupported)

    def choice(self, choices: Collection[str], unsupported: Collection[str] = ()) -> str:
        """`unsupported` are the other keywords that AmberScript has here. Any word in neither is an error."""
        known = (*choices, *unsupported, *self._optional)
        if (word := self.string(" or ".join(choices))) in choices:
            return word
        if word in unsupported:
            raise UnsupportedError(f"{outside(quoted(word))}; here it takes {', '.join(choices)}")
        raise misspelt(word, "keyword here", known)

    def name_in(self, names: Collection[str], kind: str) -> str:
        if (name := self.take(f"a {kind}")) not in names:
            raise InputError(f"there is no {kind} named {quoted(name)}")
        return name

    def known(self, names: Mapping[str, T], kind: str) -> T:
        return names[self.name_in(names, kind)]

    def fresh(self, names: Collection[str]) -> str:
        if (name := self.take()) in names:
            raise InputError(f"the name {quoted(name)} is already taken")
        return name

    def number(self) -> Number:
        return to_number(self.take("a number"))

    def integer(self, least: int = 0, most: int = 0xFFFF_FFFF) -> int:
        value = self.number()
        if not isinstance(value, int) or not least <= value <= most:
            raise InputError(f"{value} is not a whole number from {least} to {most:,}")
        return value

    def positive(self) -> int:
        return self.integer(1)

    def after(self, keyword: str, value: Callable[[], T]) -> T:
        self.keyword(keyword)
        return value()

    def options(self, table: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
        """Keywords in any order, each with the function that takes its value."""
        found = {}
        while keyword := self.accept(*table):
            found[keyword] = table[keyword]()
        return found

    def until_end(self, required: bool = True) -> Iterator[str]:
        while self._words or self._load():
            if (word := self._words.popleft()) == "END":
                return
            yield word
        if required:
            raise InputError("END is missing")

    def text(self) -> tuple[str, int]:
        """The lines up to END as they stand, and the number of the first."""
        self.finish()
        start = self._read
        for at in range(start, len(self._lines)):
            if end := _TEXT_END.search(self._lines[at]):
                self._read = at + 1
                return "\n".join([*self._lines[start:at], self._lines[at][: end.start()]]), start + 1
        raise InputError("END is missing")
