"""Notices SPIR-V in a text, however it is spelled, so that a module that gpuval cannot read is still accounted for."""

import re

_FEWEST_MORE_NUMBERS = 24  # after the magic number; code that only defines it, or emits a header, has fewer
_FEWEST_DIFFERENT_NUMBERS = 4  # among those; an emitter's buffer may be a header and then only zeros

# What may stand between two numbers of one array: commas, braces, quotes, casts and macros, but no new statement.
_BETWEEN = r"(?:[^\w;=:#]|::|[A-Za-z_]\w*+|#(?!\s*define)){1,60}+"
_SUFFIX = r"(?:_?[ui](?:8|16|32|64)|[ul]{0,3})\b"
_BYTES = [
    rf"\b(?:0x0?3|0{{0,2}}3){_SUFFIX}",
    rf"\b(?:0x0?2|0{{0,2}}2){_SUFFIX}",
    rf"\b(?:0x23|35|043){_SUFFIX}",
    rf"\b(?:0x0?7|0{{0,2}}7){_SUFFIX}",
]
_MAGIC_AS_NUMBERS = (
    rf"\b(?:0x0?723[_']?0203|119[_']?734[_']?787|0x0?3022307|0x0*10[0-6]00[_']?07230203){_SUFFIX}",  # 32 or 64 bits
    rf"\b0x0?203{_SUFFIX}{_BETWEEN}0x0?723{_SUFFIX}",  # 16 bits
    _BETWEEN.join(_BYTES),
    _BETWEEN.join(reversed(_BYTES)),
)
_SPELLINGS = (
    rf"(?:{'|'.join(_MAGIC_AS_NUMBERS)})(?P<rest>(?:{_BETWEEN}\d\w*+){{{_FEWEST_MORE_NUMBERS}}})",
    r"\\0{0,2}3\\0{0,2}2(?:#|\\0?43)\\(?:0{0,2}7|a)[^;]{100}",  # a string with octal escapes
    r"0x03 0x02# ?(?:0x07|\\a)[^;]{100}",  # a string whose printable bytes are not escaped
    r"\b03 ?02 ?23 ?07 ?00 ?0[0-6] ?01 ?00[^;]{100}",  # a hex dump
    r"AwIjBwA[A-G]AQ[A-Za-z0-9+/]{20}",  # base64
)
# A part of each spelling. Each starts with fixed text, and so is much quicker to look for than the spelling.
_HINTS = (
    r"723(?:[_']?0203|(?<=[0xX]723)(?!\d))",
    r"119[_']?734",
    r"2307",
    r"AwIjB",
    r"2#\\",
    r"23\D{1,200}+(?:0[xX])?0{0,2}[27](?!\d)",  # the byte 0x23 before its neighbour, in either byte order
    r"35\D{1,200}+(?:0[xX])?0{0,2}[27](?!\d)",
    r"43\D{1,200}+0{0,2}[27](?!\d)",
)


def may_hold_spirv(text: str) -> bool:
    """Tell quickly whether a text is worth a closer search."""
    return any(re.search(hint, text) for hint in _HINTS)


def count_traces(code: str) -> int:
    """Count the places where a module seems to start: its magic number, with much data behind it."""
    as_numbers = code.replace("\\x", " 0x")  # so that a string of hex escapes is read as an array is
    # The pattern is compiled only here, as that takes time which most runs need not spend.
    traces = re.finditer("|".join(_SPELLINGS), as_numbers, re.IGNORECASE)
    return sum(1 for trace in traces if _holds_data(trace))


def _holds_data(trace: re.Match[str]) -> bool:
    """Tell whether the numbers after a magic number vary as instructions do. A string is taken on trust."""
    if trace["rest"] is None:
        return True
    return len(set(re.findall(r"\b\d\w*", trace["rest"]))) >= _FEWEST_DIFFERENT_NUMBERS
