"""Users' text, made safe to show: file names may hold control characters and bytes that are not UTF-8."""

import re
from collections.abc import Iterable

# Controls, direction overrides, line separators, Python's stand-ins for undecodable bytes, and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}"


def printable(text: str) -> str:
    """One line that cannot move the cursor or break an encoder."""
    return _UNPRINTABLE.sub(_escape, text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.expandtabs(4)) for line in re.split(r"\r?\n", text)]


def encodable(text: str) -> str:
    """The text with only its undecodable bytes spelt out."""
    return _SURROGATE.sub(_escape, text)


def pasteable(command: str) -> str:
    """A printable line that bash and zsh read as `command`, which `shlex.join` quoted."""
    return _UNPRINTABLE.sub(lambda match: f"'$'{_escape(match)}''", command)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def places_text(places: Iterable[tuple[str, str]]) -> str:
    """The probe's stages and precisions in few words. Stages with the same precisions are named together."""
    precisions: dict[str, list[str]] = {}
    for stage, precision in dict.fromkeys(places):
        precisions.setdefault(stage, []).append(precision)
    stages: dict[str, list[str]] = {}
    for stage, own in precisions.items():
        stages.setdefault(", ".join(own), []).append(stage)
    return "; ".join(f"{' and '.join(alike)} {own}" for own, alike in stages.items())
