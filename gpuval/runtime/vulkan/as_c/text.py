"""Writes text and bytes as C, so that nothing in them can become code."""

import re
import textwrap

import numpy as np

WIDTH = 120
_WORDS_IN_A_LINE, _BYTES_IN_A_STRING = 8, 256
_MOST_BYTES_AS_WORDS = 1 << 20  # a compiler takes many times as long over numbers as over a string
_MOST_NAME_LETTERS = 24


def write_string(text: str) -> str:
    """Return a string literal. A question mark is escaped too, since two could start a trigraph."""
    letters = []
    for byte in text.encode(errors="replace"):
        is_plain = chr(byte).isprintable() and byte < 0x80 and chr(byte) not in '"\\?'
        letters.append(chr(byte) if is_plain else f"\\{byte:03o}")
    return f'"{"".join(letters)}"'


def write_comment(text: str) -> str:
    """Return a block comment in ASCII that holds these lines."""
    text = text.replace("π", "pi").replace("±", "+-").encode("ascii", "backslashreplace").decode()
    text = re.sub(r"[^\n -~]", " ", text)
    text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)  # part what ends a comment, and trigraphs
    lines = []
    for line in text.split("\n"):
        lines += textwrap.wrap(line, WIDTH - 4, subsequent_indent="    ", break_on_hyphens=False) or [""]
    if len(lines) == 1:
        return f"/* {lines[0]} */"
    return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in lines) + " */"


def make_name_part(text: str) -> str:
    """Return the letters and digits of a user's name, for the end of a variable's name."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))[:_MOST_NAME_LETTERS].rstrip("_")


def write_words(data: bytes) -> str:
    """Return bytes as a list of little-endian 32-bit numbers. The last is padded with zeros."""
    swapped = np.frombuffer(data + bytes(-len(data) % 4), "<u4").byteswap().tobytes()
    return "0x" + swapped.hex(" ", 4).replace(" ", ", 0x") if data else "0"


def write_array(name: str, data: bytes) -> str:
    """Return the definition of an array that holds these bytes and is aligned for words. C fills its end with zeros."""
    used, words = data.rstrip(b"\0"), max(1, -(-len(data) // 4))
    if len(used) <= _MOST_BYTES_AS_WORDS:
        step = 4 * _WORDS_IN_A_LINE
        lines = [f"    {write_words(used[start : start + step])},\n" for start in range(0, len(used), step)]
        return f"static uint32_t {name}[{words}] = " + (f"{{\n{''.join(lines)}}};" if lines else "{0};")
    parts = (used[start : start + _BYTES_IN_A_STRING] for start in range(0, len(used), _BYTES_IN_A_STRING))
    lines = ['"\\x' + part.hex(" ").replace(" ", "\\x") + '"' for part in parts]
    return f"static _Alignas(4) char {name}[{4 * words + 1}] =\n" + "\n".join(lines) + ";"
