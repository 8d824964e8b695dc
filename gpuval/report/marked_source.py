"""Packs the source of a Result, and the mark of each line, for the page.

The text and the marks of a file are separate blobs, so results that share a file share its text.
"""

import json
import zlib
from functools import lru_cache
from typing import Any

from gpuval.report.blobs import Blobs
from gpuval.report.text import printable
from gpuval.results.result import LineMark, Result

_NO_TEXT = json.dumps(["the module does not hold this file's text", []]).encode()


def pack_marked_files(result: Result, blobs: Blobs) -> list[dict[str, Any]]:
    """Return each file that has marks: its name, and the numbers of its two blobs."""
    files = []
    for name, marks in result.source_marks.items():
        lines_by_mark = {mark: sorted(line for line in marks if marks[line] == mark) for mark in LineMark}
        text = _make_printable(result.source_texts[name]) if name in result.source_texts else _NO_TEXT
        marks_blob = blobs.add(json.dumps(lines_by_mark).encode())
        files.append({"name": printable(name), "text": blobs.add(text), "marks": marks_blob})
    return files


@lru_cache(maxsize=32)
def _make_printable(packed: bytes) -> bytes:
    """Unpack a text that `SourceLines.pack` made, and spell out what could not be shown."""
    version, runs = json.loads(zlib.decompress(packed))
    shown = [(first, [printable(line.expandtabs(4)) for line in lines]) for first, lines in runs]
    return json.dumps([version, shown]).encode()
