"""Tells a case and a project file from other TOML files. The pytest plugin uses it, so it imports little."""

import difflib
import os
import re
from contextlib import suppress
from pathlib import Path

CASE_SUFFIX = ".toml"
PROJECT_FILE = "gpuval.toml"
PYPROJECT = "pyproject.toml"
_HEAD_BYTES = 1 << 20
_TABLE = r"^[ \t]*\[+[ \t]*[\"']?"
_SHADER_FILE = r"""\.(spv|spvasm|comp|frag|vert|glsl|hlsl)["']"""


def _text(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore").replace("\r", "\n")


def _top(text: str) -> str:
    return re.split(r"^[ \t]*\[+[A-Za-z]", text, maxsplit=1, flags=re.MULTILINE)[0].lower()


def _keys(text: str) -> list[str]:
    return re.findall(r"""^[ \t]*["']?([\w-]{3,30})["']?[ \t]*[=:][ \t]*[^\s\[{]""", text, re.MULTILINE)


def looks_like_case(path: Path) -> bool:
    """By its text, so that a case with a slip in it is reported and not passed over. Raises OSError."""
    text = _text(path)
    keys = [key for key in _keys(_top(text)) if len(key) <= 8]
    if path.name.lower() == PROJECT_FILE:
        return "shader" in keys
    return bool(difflib.get_close_matches("shader", keys, 1, 0.8)) or "\n[expect]" in f"\n{text}"


def may_be_case(path: Path) -> bool:
    """Whether it is further from a case than a slip, and yet has two of the marks of one. Raises OSError."""
    if path.name.lower() in (PROJECT_FILE, PYPROJECT):
        return False
    tables = re.findall(_TABLE + r"(\w{4,14})", text := _text(path).lower(), re.MULTILINE)
    has_table = any(difflib.get_close_matches(name, tables, 1, 0.75) for name in ("inputs", "expect"))
    part = text if has_table else _top(text)
    has_key = bool(difflib.get_close_matches("shader", _keys(part), 1, 0.65))
    return has_table + has_key + bool(re.search(_SHADER_FILE, part)) >= 2


def is_emptied(path: Path) -> bool:
    """Whether it holds nothing at all, as a case does after a failed save. A project file may be so. Raises OSError."""
    return path.name.lower() not in (PROJECT_FILE, PYPROJECT) and path.is_file() and not _text(path).strip()


def project_file_in(folder: Path) -> Path | None:
    with suppress(OSError):
        if os.path.lexists(own := folder / PROJECT_FILE) and not looks_like_case(own):
            return own
        if re.search(_TABLE + r"tool[\"' ]*\.[\"' ]*gpuval[\"' ]*[].]", _text(folder / PYPROJECT), re.MULTILINE):
            return folder / PYPROJECT
    return None


def find_project_file(start: Path) -> Path | None:
    """In this folder or the nearest above it, and not beyond the root of a repository."""
    start = start.absolute()
    for folder in (start, *start.parents):
        if (found := project_file_in(folder)) or os.path.lexists(folder / ".git"):
            return found
    return None
