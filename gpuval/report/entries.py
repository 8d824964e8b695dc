"""Turns one Result into the data that the page's script draws."""

from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict

from gpuval.report.blobs import Blobs
from gpuval.report.describe import (
    class_of,
    cost_text,
    is_allowed,
    is_cut_short,
    label_sides,
    remarks,
    remedies_of,
    standing,
    witness_facts,
)
from gpuval.report.marked_source import pack_marked_files
from gpuval.report.text import pasteable, printable, printable_lines
from gpuval.results.result import FINDINGS, Picture, Pixels, Result, Verdict, Witness

DIFF_LINES = 2000
MOST_BUNDLE_BYTES = 1 << 20  # the page only names the file of a larger one
_ACTION_TONES = {"recorded": "known", "kept": "quiet", "changed": "doubt", "override": "doubt", "removed": "doubt"}
_IN_SECTIONS = ("departs", "bundle")  # of a witness's facts


class Concern(StrEnum):
    """Why a result is worth a look, in the order of the page."""

    BEYOND = "beyond rounding"  # every finding that rounding is not known to explain, crashes too
    ERROR = "errors"
    CHANGED = "to review"
    DOUBT = "doubts"
    ROUNDING = "allowed by Vulkan"  # rounding, or a liberty with special values
    KNOWN = "known failures"
    CURED = "cured"
    NONE = ""


def concern_of(result: Result) -> Concern:
    found = result.verdict in FINDINGS
    tests = {
        Concern.KNOWN: result.known and (found or result.in_doubt or result.verdict is Verdict.ERROR),
        Concern.ROUNDING: is_allowed(result),
        Concern.BEYOND: found,
        Concern.ERROR: result.is_error,
        Concern.CHANGED: _ACTION_TONES.get(result.action) == "doubt",
        Concern.DOUBT: result.in_doubt,
        Concern.CURED: result.verdict is Verdict.FIXED,
    }
    otherwise = Concern.ROUNDING if result.legal_difference else Concern.NONE
    return next((concern for concern, holds in tests.items() if holds), otherwise)


def word_of(result: Result) -> str:
    """Return what `bless` did to the golden, or else the verdict."""
    return result.action if result.action in _ACTION_TONES else result.verdict


def entry_of(result: Result, strict: bool, blobs: Blobs) -> dict[str, Any]:
    """Return the data for one result. What is empty is left out, as most results of a large run have little to say."""
    witness, sides = result.witness, _sides(result.witness)
    blessed = result.action in _ACTION_TONES and not result.fails(strict)
    commands = {"accept": result.accept, "to cure": result.cure, "replay": result.replay, "repeat": result.command}
    entry = {
        "verdict": word_of(result),
        "tone": _ACTION_TONES[result.action] if blessed else standing(result, strict).name.lower(),
        "concern": concern_of(result),
        "tag": _choose_tag(result),
        "reason": _lines(result.reason),
        "facts": [(label, _lines(text)) for label, text in remarks(result)],
        "cost": cost_text(result.cost),
        "commands": {label: pasteable(line) for label, line in commands.items() if line},
        "hazards": sorted(result.hazards, key=lambda hazard: hazard.extreme),
        "cures": [
            {**asdict(remedy), "cost": cost_text(remedy.cost), "command": pasteable(remedy.command)}
            for remedy in remedies_of(result)
        ],
        "witness": witness and _witness(witness, sides),
        "excerpts": [
            {**asdict(each), "lines": [printable(line.expandtabs(4)) for line in each.lines]}
            for each in result.excerpts
        ],
        "sites": result.sites,
        "cutShort": is_cut_short(result),
        "rows": result.rows
        and [["element", *sides.values()], *([row.element, *(getattr(row, s) for s in sides)] for row in result.rows)],
        **_bulky(result, sides, blobs),
    }
    names = {"name": printable(result.name), "device": printable(result.device)}
    return names | {key: value for key, value in entry.items() if value}


def _choose_tag(result: Result) -> str | None:
    """Return a word to show beside the verdict, for what the verdict does not say by itself."""
    if result.witness and result.witness.known_bug:
        return "known bug"
    if is_allowed(result):
        return class_of(result)
    hides_doubts = result.verdict in (Verdict.FIXED, Verdict.SAME, Verdict.PORTABLE) or result.action
    if result.doubts and hides_doubts:
        return "doubt"
    return "legal difference" if result.legal_difference else None


def _lines(text: str) -> str:
    return "\n".join(printable_lines(text))


def _sides(witness: Witness | None) -> dict[str, str]:
    """Return the names of the sides that have values, by their field in a Witness, a Row and a Picture."""
    if not witness:
        return {"original": "original", "rewrite": "rewrite"}
    expected = witness.expected_from.removeprefix("the ") or "expected"
    if witness.between_devices and not witness.original_from:
        expected = f"reference, {witness.expected_from}"
    names = {
        "original": witness.original_from or ("original" if witness.rewrite else "output"),
        "rewrite": "rewrite" if witness.rewrite else "",
        "expected": expected if witness.expected else "",
    }
    return {side: printable(label_sides(witness).get(side, name)) for side, name in names.items() if name}


def _witness(witness: Witness, sides: dict[str, str]) -> dict[str, Any]:
    facts = [fact for fact in witness_facts(witness) if fact[1] and fact[0] not in _IN_SECTIONS]
    return {
        "facts": [(sides.get(label, label), _lines(text), label) for label, text in facts],
        "location": witness.location,
        "departure": witness.departure,
        "shrunk": witness.shrunk,
        "betweenDevices": witness.between_devices,
        # Two devices that got the same input, and gave this element other values, disagree.
        "question": repr((witness.element, witness.inputs)),
        "answer": repr((witness.original, witness.rewrite)),
        "bundle": printable(witness.bundle),
    }


def _bulky(result: Result, sides: dict[str, str], blobs: Blobs) -> dict[str, Any]:
    bundle = result.witness.bundle if result.witness and 0 < len(result.bundle) <= MOST_BUNDLE_BYTES else ""
    if blobs.full:
        bulk = result.pictures, result.disassembly_diff, result.source_marks, bundle, result.is_trimmed
        return {"leftOut": any(bulk)}
    return {
        "leftOut": result.is_trimmed,
        "bundle": bundle and {"name": printable(Path(bundle).name), "blob": blobs.add(result.bundle)},
        "pictures": [_picture(picture, sides, blobs) for picture in result.pictures],
        "markedFiles": pack_marked_files(result, blobs),
        "diff": result.disassembly_diff and {"blob": blobs.add(_shortened(result.disassembly_diff).encode())},
    }


def _shortened(diff: str) -> str:
    lines = diff.rstrip("\n").split("\n")
    rest = [f"@@ {len(lines) - DIFF_LINES:,} more lines are left out @@"] if len(lines) > DIFF_LINES else []
    return "\n".join([*map(printable, lines[:DIFF_LINES]), *rest])


def _picture(picture: Picture, sides: dict[str, str], blobs: Blobs) -> dict[str, Any]:
    first = picture.original
    return {
        "name": printable(picture.name),
        "width": first.width,
        "height": first.height,
        "dtype": first.dtype[1:],
        "channels": first.channels,
        "size": picture.size,
        "corner": picture.corner,
        "step": picture.step,
        "differing": picture.differing,
        "discardMark": picture.discard_mark,
        "isAlpha": picture.is_alpha,
        "depthLevels": picture.depth_levels,
        "marks": blobs.add(picture.marks),
        "places": blobs.add(picture.places),
        "images": [
            {"side": side, "label": label, "blob": blobs.add(_planes(pixels))}
            for side, label in sides.items()
            if (pixels := getattr(picture, side))
        ],
        "areas": [_picture(area, sides, blobs) for area in picture.areas],
    }


def _planes(pixels: Pixels) -> bytes:
    """Put each of a pixel's bytes in a plane of its own, since exponents and alpha then compress well."""
    return np.frombuffer(pixels.data, np.uint8).reshape(pixels.width * pixels.height, -1).T.tobytes()
