"""Joins a source and the files that it includes into one text, as the hosts of shader packs and emulator filters do.

They take what glslc does not: an include from the pack's root, and `#version` or `#pragma stage` in an included file.
The joined text has `#line` directives, so each line keeps its own file and number. These name a file by a label, since
a path may hold what a directive cannot.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes
from gpuval.spirv.tools.languages import STAGE_NAMES, included_names, text_of, without_comments

MAX_JOINED_BYTES = 64 << 20
MAX_INCLUDE_DEPTH = 64
MAX_INCLUDES = 100_000
FILE_LABEL = "gpuval-file-"  # with the file's index in `Joined.files`

_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
# Comments are matched too, so that a directive in one is passed over.
_DIRECTIVE_OR_COMMENT = re.compile(
    rf'^[ \t]*#[ \t]*(?P<name>\w+)(?P<rest>(?:"[^"\n]*"|{_COMMENT}|\\\n|[^\n])*+)|{_COMMENT}', re.MULTILINE | re.DOTALL
)
_STAGE_PRAGMA = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+stage\b", re.MULTILINE)
_HOST_PRAGMAS = ("stage", "parameter", "name", "alias", "format", "include_optional")
_BRANCH_ENDS = ("else", "elif", "endif")
_INCLUDED_NAME = re.compile(r'["<]([^">\n\0]+)')
_GUARD = re.compile(r"\s*(#[ \t]*(?:ifndef[ \t]+\w+|if[ \t]*![ \t]*defined[ \t(]+\w+[ \t)]*))\s*?\n")
_DIMENSION_FOLDER = re.compile(r"world-?\d+")  # of a Minecraft pack; it lies in the root


class SourceFile(NamedTuple):
    """One of the user's files, as it is on disk."""

    name: str
    text: str


class Joined(NamedTuple):
    """A source with its includes in place, and without the directives that are meant for its host."""

    body: str
    version: str  # what follows the first `#version`, such as "400 compatibility"
    stages: tuple[str, ...]  # that `#pragma stage` names
    files: tuple[SourceFile, ...]  # the source itself comes first


class _Piece(NamedTuple):
    """Some lines to be copied, and the directive after them, if any."""

    copied: str
    directive: str = ""  # its name, or the name of a pragma
    argument: str = ""
    written: str = ""  # the whole directive
    next_line: int = 0


def join(path: Path, text: str, includes: Sequence[Path] = (), stage: str = "") -> Joined:
    """Return the source with its includes. With `stage`, leave out what `#pragma stage` gives to other stages."""
    joiner = _Joiner(path, text, includes, stage)
    joiner.add_file(Path(os.path.abspath(path)))
    return Joined("".join(joiner.output), joiner.version, tuple(joiner.stages), tuple(joiner.files))


def has_stage_pragma(code: str) -> bool:
    return bool(_STAGE_PRAGMA.search(code))


def line_directive(line: int, file_index: int = 0) -> str:
    """Return the directive after which the compiler counts from this line of this file."""
    return f'#line {line} "{FILE_LABEL}{file_index}"\n'


def find_pack_root(path: Path, code: str) -> Path | None:
    """Return the nearest folder above a source that holds what its first `#include "/..."` names."""
    names = [name.lstrip("/") for name in included_names(code) if name.startswith("/")]
    folders = [each for each in Path(os.path.abspath(path)).parents[:-1] if not _DIMENSION_FOLDER.fullmatch(each.name)]
    return next((folder for name in names for folder in folders if os.path.isfile(folder / name)), None)


def allow_redefinition(text: str) -> str:
    """Return a joined text in which a macro's later definition replaces its earlier one, as in the loaders of packs."""
    definitions: dict[str, set[str]] = defaultdict(set)

    def undefine_first(found: re.Match[str]) -> str:
        if found["name"] != "define" or not (macro := re.match(r"\s*(\w+)", found["rest"])):
            return found[0]
        definitions[macro[1]].add(found["rest"])
        if len(definitions[macro[1]]) == 1:
            return found[0]
        return f"#undef {macro[1]}\n#line __LINE__ - 1\n{found[0]}"

    return _DIRECTIVE_OR_COMMENT.sub(undefine_first, text)


class _Joiner:
    """One walk through a source and its includes. Like the hosts, it follows an include whatever `#if` it is in."""

    def __init__(self, path: Path, text: str, includes: Sequence[Path], stage: str) -> None:
        self.output: list[str] = []
        self.version = ""
        self.stages: list[str] = []
        self.files = [SourceFile(str(path), text)]
        self._path = Path(os.path.abspath(path))
        self._indices = {self._path: 0}
        self._includes = [Path(os.path.abspath(folder)) for folder in includes]
        self._root: Path | None = None
        self._wanted_stage, self._is_wanted = stage, True
        self._open: list[Path] = []
        self._size = self._include_count = 0

    def add_file(self, file: Path) -> None:
        if file not in self._indices:
            self._indices[file] = len(self.files)
            self.files.append(SourceFile(str(file), text_of(read_bytes(file, MAX_JOINED_BYTES))))
        index = self._indices[file]
        text = self.files[index].text
        self._size += len(text)
        self._include_count += 1
        self._check_limits()
        self._open.append(file)
        self._write(line_directive(1, index))
        for piece in _split(text):
            self._write(piece.copied)
            self._follow(piece, file)
            # The compiler ignores a #line in a branch that is not taken, so each branch's end needs one too.
            self._write("\n" + line_directive(piece.next_line, index) if piece.directive else "\n")
        self._open.pop()

    def _check_limits(self) -> None:
        name = self.files[0].name
        if len(self._open) > MAX_INCLUDE_DEPTH:
            raise InputError(f"{name}: its includes are nested more than {MAX_INCLUDE_DEPTH} deep")
        if self._size > MAX_JOINED_BYTES or self._include_count > MAX_INCLUDES:
            limits = f"{MAX_JOINED_BYTES >> 20} MiB or {MAX_INCLUDES:,} includes"
            raise InputError(f"{name}: with its includes, it is over the limit of {limits}")

    def _write(self, text: str) -> None:
        if self._is_wanted:
            self.output.append(text)

    def _follow(self, piece: _Piece, file: Path) -> None:
        if piece.directive == "version":
            self.version = self.version or piece.argument
        elif piece.directive == "stage":
            self._enter_stage(piece, file)
        elif piece.directive in ("include", "include_optional"):
            self._include(piece, file)
        elif piece.directive in _BRANCH_ENDS:
            self._write(piece.written)

    def _enter_stage(self, piece: _Piece, file: Path) -> None:
        if not (stage := STAGE_NAMES.get(piece.argument)):
            place = f"{self.files[self._indices[file]].name}: line {piece.next_line - 1}"
            raise InputError(f"{place}: #pragma stage names no stage: {piece.argument[:40]!r}")
        if stage not in self.stages:
            self.stages.append(stage)
        self._is_wanted = self._wanted_stage in ("", stage)

    def _include(self, piece: _Piece, file: Path) -> None:
        named = _INCLUDED_NAME.match(piece.argument)
        found = self._find(named[1].replace("\\", "/"), file) if named else None
        if found in self._open:
            # That is harmless behind an include guard, and otherwise has no end.
            guard = _GUARD.match(without_comments(self.files[self._indices[found]].text))
            self._write(
                f"{guard[1] if guard else '#if 1'}\n#line __LINE__ - 1\n#error this file includes itself\n#endif"
            )
        elif found:
            self.add_file(found)
        elif piece.directive == "include":
            self._write(piece.written)  # the compiler reports it, unless a condition turns it off

    def _find(self, name: str, file: Path) -> Path | None:
        if name.startswith("/"):
            self._root = self._root or find_pack_root(self._path, f'#include "{name}"')
            folders = [*filter(None, [self._root]), *self._includes, Path("/")]
        else:
            folders = [file.parent, self._path.parent, *self._includes]
        found = next(filter(os.path.isfile, (folder / name.lstrip("/") for folder in folders)), None)
        if not found:
            return None
        shortened = Path(os.path.normpath(found))  # this is another file if a link stands before a ".."
        return shortened if os.path.isfile(shortened) and shortened.samefile(found) else found.resolve()


@lru_cache(maxsize=512)
def _split(text: str) -> tuple[_Piece, ...]:
    """Cut a file at each directive that joining acts on."""
    pieces, start, line = [], 0, 1
    for found in _DIRECTIVE_OR_COMMENT.finditer(text):
        name, argument = found["name"], found["rest"]
        if name == "pragma" and (words := argument.split(maxsplit=1)) and words[0] in _HOST_PRAGMAS:
            name, argument = words[0], "".join(words[1:])
        elif name not in ("version", "include", *_BRANCH_ENDS):
            continue
        line += text.count("\n", start, found.end()) + 1
        argument = argument if name.startswith("include") else without_comments(argument)
        pieces.append(_Piece(text[start : found.start()], name, argument.strip(), found[0], line))
        start = found.end() + 1
    return (*pieces, _Piece(text[start:]))
