"""One page that shows every result. It holds them as data, and its script draws only what is looked at."""

import zlib
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from string import Template
from typing import Any

import msgspec
import numpy as np

from gpuval.report.describe import by_urgency, conclusion, device_names, facts, standing
from gpuval.report.json import plain
from gpuval.report.page import asset, markup, write_page
from gpuval.report.text import printable, printable_lines
from gpuval.results.result import Picture, Pixels, Result, exit_code

BULK_BYTES = 48 << 20  # of compressed pictures and diffs in one page; the most urgent results get theirs first
DIFF_LINES = 2000


class _Bulk:
    """Compressed blobs, each stored once and unpacked by the page when it is shown."""

    def __init__(self) -> None:
        self.blobs: list[bytes] = []
        self._places: dict[bytes, int] = {}
        self._room = BULK_BYTES

    @property
    def full(self) -> bool:
        return self._room <= 0

    def add(self, data: bytes) -> int:
        place = self._places.setdefault(sha256(data).digest(), len(self.blobs))
        if place == len(self.blobs):
            self.blobs.append(b64encode(zlib.compress(data, 3)))
            self._room -= len(self.blobs[place])
        return place


def write_html(folder: Path, results: Sequence[Result], *, strict: bool = False) -> Path:
    """Writes folder/index.html, and returns its path."""
    bulk = _Bulk()
    records = [_record(result, strict, bulk) for result in by_urgency(results, strict)]
    data = msgspec.json.encode(plain({"devices": list(map(printable, device_names(results))), "results": records}))
    summary = conclusion(results, strict)
    body = Template(asset("results.html")).substitute(
        conclusion=markup(summary),
        standing="failed" if exit_code(results, strict) else "passed",
        data=data.decode().replace("<", "\\u003c"),  # so that no name can end the element
        blobs="\n".join(f'<script type="text/plain">{blob.decode()}</script>' for blob in bulk.blobs),
    )
    return write_page(folder, f"gpuval: {summary}", body, ("dom.js", "pictures.js", "detail.js", "matrix.js"))


def _record(result: Result, strict: bool, bulk: _Bulk) -> dict[str, Any]:
    record: dict[str, Any] = {
        "name": printable(result.name),
        "device": printable(result.device),
        "verdict": result.verdict,
        "standing": standing(result, strict).name.lower(),
        "reason": "\n".join(printable_lines(result.reason)),
        "facts": facts(result, site_limit=0),
        "sites": result.sites,
        "rows": result.rows,
    }
    if bulk.full:
        record["leftOut"] = bool(result.pictures or result.disassembly_diff)
        return record
    record["pictures"] = [_picture(picture, bulk) for picture in result.pictures]
    if result.disassembly_diff:
        record["diff"] = bulk.add(_shortened(result.disassembly_diff).encode())
    return record


def _shortened(diff: str) -> str:
    lines = diff.rstrip("\n").split("\n")
    rest = [f"@@ {len(lines) - DIFF_LINES:,} more lines are left out @@"] if len(lines) > DIFF_LINES else []
    return "\n".join([*map(printable, lines[:DIFF_LINES]), *rest])


def _picture(picture: Picture, bulk: _Bulk) -> dict[str, Any]:
    sides = {"original": picture.original, "rewrite": picture.rewrite, "expected": picture.expected}
    images = [
        {"label": label, "width": pixels.width, "height": pixels.height, "blob": bulk.add(_planes(pixels))}
        for label, pixels in sides.items()
        if pixels
    ]
    return {"name": printable(picture.name), "images": images}


def _planes(pixels: Pixels) -> bytes:
    """Each of a pixel's 16 bytes in a plane of its own, since exponents and alpha then compress well."""
    return np.frombuffer(pixels.data, np.uint8).reshape(-1, 16).T.tobytes()
