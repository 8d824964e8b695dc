"""Which words of an instruction are ids, by Khronos's grammar."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

_TABLE = json.loads(Path(__file__).with_name("grammar.json").read_bytes())

OP_NAMES: dict[int, str] = {int(opcode): row[0] for opcode, row in _TABLE["instructions"].items()}
OP_CLASSES: dict[int, str] = {int(opcode): row[1] for opcode, row in _TABLE["instructions"].items()}
IMPLIED_CAPABILITIES: dict[int, list[str]] = {int(value): names for value, names in _TABLE["implied"].items()}


class OperandError(ValueError):
    """A mismatch between an instruction's words and the grammar of its opcode."""


@cache
def signature(opcode: int) -> tuple[bool, bool, tuple[str, ...]]:
    """Whether the instruction has a type, whether it has a result, and the kinds of its other operands."""
    if opcode not in OP_NAMES:
        raise OperandError(f"unknown opcode {opcode}")
    kinds = _TABLE["instructions"][str(opcode)][2].split()
    return "type" in kinds, "result" in kinds, tuple(kind for kind in kinds if kind not in ("type", "result"))


@cache
def is_regular(opcode: int) -> bool:
    """Whether the number of operands alone says which are ids."""
    return all(kind.rstrip("?*") in ("id", "word", "number", "id+id", "id+word") for kind in signature(opcode)[2])


def enum_name(enum: type, value: int) -> str:
    return next((name.lstrip("_") for name, own in vars(enum).items() if own == value), str(value))


def extended_name(extended_set: str, number: int) -> str:
    row = _TABLE["extended"].get(extended_set, {}).get("instructions", {}).get(str(number))
    return str(row[0]) if row else f"{extended_set} {number}"


def id_positions(opcode: int, args: Sequence[int], case_words: int = 1, extended_set: str = "") -> tuple[int, ...]:
    """The indices of the ids in `args`, the words after the type and result.

    An OpSwitch's literals take `case_words` each. An unknown extended set is taken to have only ids, as
    non-semantic sets must.
    """
    if is_regular(opcode):
        return _regular_positions(opcode, len(args))
    return _decode(opcode, args, case_words, extended_set)


@cache
def _regular_positions(opcode: int, count: int) -> tuple[int, ...]:
    return _decode(opcode, [0] * count, 1, "")


def _decode(opcode: int, args: Sequence[int], case_words: int, extended_set: str) -> tuple[int, ...]:
    pending = list(reversed(signature(opcode)[2]))
    parameters = _TABLE["parameters"]
    ids: list[int] = []
    at, end = 0, len(args)
    while pending and at <= end:
        kind = pending.pop()
        if kind[-1] in "?*":
            if at == end:
                continue
            if kind[-1] == "*":
                pending.append(kind)
            kind = kind[:-1]
        if at == end:
            raise OperandError(f"{OP_NAMES[opcode]} has too few operands")
        word = args[at]
        at += 1
        if kind == "id":
            ids.append(at - 1)
        elif kind == "string":
            while at <= end and args[at - 1] >> 24:
                at += 1
        elif kind == "number":
            at = end
        elif kind == "case":
            pending += ["id"] + ["word"] * (case_words - 1)
        elif kind.startswith("id+"):
            ids.append(at - 1)
            pending.append(kind[3:])
        elif kind == "opcode":
            pending = list(reversed(signature(word)[2]))
        elif kind == "extended":
            known = _TABLE["extended"].get(extended_set)
            if known and not extended_set.startswith("NonSemantic.") and str(word) in known["instructions"]:
                pending = known["instructions"][str(word)][1].split()[::-1]
                parameters = parameters | known["parameters"]
        elif kind != "word":
            pending += _parameters(kind, parameters[kind], word)[::-1]
    if at != end:
        cause = "a string with no end" if at > end else "too many operands"
        raise OperandError(f"{OP_NAMES[opcode]} has {cause}")
    return tuple(ids)


def _parameters(kind: str, table: dict[str, Any], word: int) -> list[str]:
    values = [1 << bit for bit in range(word.bit_length()) if word >> bit & 1] if table["mask"] else [word]
    kinds: list[str] = []
    for value in values:
        if str(value) not in table["values"]:
            raise OperandError(f"unknown {kind} {value}")
        kinds += table["values"][str(value)].split()
    return kinds
