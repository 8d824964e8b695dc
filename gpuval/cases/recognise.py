"""Tells a case from the other TOML files of a project. The pytest plugin uses it, so it imports little."""

import difflib
import re
from pathlib import Path

CASE_SUFFIX = ".toml"
_HEAD_BYTES = 1 << 20


def looks_like_case(path: Path) -> bool:
    """By its text, so that a case with a slip in it is reported and not passed over. Raises OSError."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        text = file.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore").replace("\r", "\n")
    top = re.split(r"^[ \t]*\[+[A-Za-z]", text, maxsplit=1, flags=re.MULTILINE)[0]
    keys = re.findall(r"""^[ \t]*["']?(\w{4,8})["']?[ \t]*[=:][ \t]*[^\s\[{]""", top.lower(), re.MULTILINE)
    return bool(difflib.get_close_matches("shader", keys, 1, 0.8)) or "\n[expect]" in f"\n{text}"
