"""Removes the functions that nothing calls from GLSL, as the Iris loader does before a driver sees a shader pack.

Packs rely on it: a shared file has functions that use uniforms which only some of its programs declare.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

_MARK = re.compile(r"^[ \t]*#.*|[{};]", re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_SIGNATURE = re.compile(r"[^(=]*?\b(\w+)\s*\([^={]*\)\s*")
_ALL_BUT_DIRECTIVES = re.compile(r"^(?![ \t]*#).+", re.MULTILINE)


def without_unused_functions(code: str) -> str:
    """Return preprocessed code with those functions blanked that `main` cannot reach. Each line keeps its number."""
    parts = list(_split(code))
    words_of: dict[str, set[str]] = defaultdict(set)  # by function, and under "" for all other code
    for function, text in parts:
        words_of[function].update(re.findall(r"\w+", text))
    reached = ["", "main"]
    unreached = words_of.keys() - reached
    for function in reached:
        reached += unreached & words_of[function]
        unreached -= words_of[function]
    return "".join(_ALL_BUT_DIRECTIVES.sub("", text) if function in unreached else text for function, text in parts)


def _split(code: str) -> Iterator[tuple[str, str]]:
    """Yield the whole code in parts, each with the name of the function that it defines, or with ""."""
    depth = start = 0
    function = ""
    for mark in _MARK.finditer(code):
        if mark[0] == "{":
            if not depth:
                signature = _SIGNATURE.fullmatch(_DIRECTIVE.sub("", code[start : mark.start()]))
                function = signature[1] if signature else ""
            depth += 1
        elif mark[0] == "}" and depth:
            depth -= 1
        if not depth and mark[0] in ("}", ";"):
            yield function, code[start : mark.end()]
            start, function = mark.end(), ""
    yield "", code[start:]
