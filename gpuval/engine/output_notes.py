"""Notes on what the outputs were like: dull, or partly undefined."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import reduce

import numpy as np

from gpuval.compare.arrays import Array, Mask, bits
from gpuval.engine.differences import Output
from gpuval.engine.execute import Observation
from gpuval.instrument.definedness import ByteMasks

_SAMPLE = 1 << 16  # elements of one output that are looked at for variety
_UNDEFINED_SHARE = 8  # a run counts if it has one defined element to this many undefined ones
_MAX_CAUSES_SOUGHT = 4  # each takes a few runs


class OutputNotes:
    """Watches the original's outputs over the runs on one device."""

    def __init__(self) -> None:
        self._runs = 0
        self._values: set[bytes] = set()  # up to two of those written, to tell whether they ever vary
        self._numbers = False
        self._undefined: Counter[str] = Counter()  # by output: runs in which part of it was
        self._causes: dict[str, str] = {}

    def add(self, seen: Observation) -> bool:
        """Returns whether the original wrote defined elements, and not just a few among undefined ones."""
        self._runs += 1
        self._add_undefined(seen)
        wrote = False
        for output, written in seen.written():
            wrote = True
            if len(self._values) > 1 and self._numbers:
                break
            self._add_values(output, output.of(seen.original), written)
        return wrote and not _mostly_undefined(seen)

    def _add_values(self, output: Output, values: Array, written: Mask) -> None:
        if values.size > _SAMPLE:
            start = int(np.argmax(written.any(axis=tuple(range(1, written.ndim)))))
            part = slice(start, start + 1 + _SAMPLE * len(values) // values.size)
            values, written = values[part], written[part]
        self._numbers = self._numbers or bool((written & ~np.isnan(values)).any())
        # A colour counts as one value.
        width = values.shape[-1] if output.field.kind == "texel" else 1
        rows, written = bits(values).reshape(-1, width), written.reshape(-1, width)
        written = reduce(np.logical_or, written.T)  # many times as fast as any(axis=1) on short rows
        first = rows[np.argmax(written)]
        odd = written & reduce(np.logical_or, (channel != own for channel, own in zip(rows.T, first, strict=True)))
        self._values |= {first.tobytes(), (rows[np.argmax(odd)] if odd.any() else first).tobytes()}

    def _add_undefined(self, seen: Observation) -> None:
        names = set()
        for screening in seen.screenings:
            for output in seen.outputs if screening.undefined and screening.trace else ():
                if not (where := output.any_byte(screening.undefined)).any():
                    continue
                names.add(name := output.field.name)
                if name not in self._causes and len(self._causes) < _MAX_CAUSES_SOUGHT:
                    assert screening.trace
                    output.mark(marks := ByteMasks(), where, len(seen.original[output.label]))
                    cause = seen.runner.definedness(screening.trace.tracer).cause_of(screening.inputs, marks)
                    self._causes |= {name: cause.text} if cause else {}
        self._undefined.update(sorted(names))

    @property
    def first_cause(self) -> str:
        return next(iter(self._causes.values()), "")

    def dull(self) -> Iterator[str]:
        if self._values and not self._numbers:
            yield "every output was NaN"
        elif len(self._values) == 1:
            yield "the output was constant"

    def undefined(self) -> Iterator[str]:
        by_cause: dict[str, list[str]] = defaultdict(list)
        for name in self._undefined:
            by_cause[self._causes.get(name, "")].append(name)
        for cause, names in by_cause.items():
            share = f"in {max(self._undefined[name] for name in names):,} of {self._runs:,} runs"
            yield f"part of {', '.join(names)} was left out as undefined {share}" + f": {cause}" * bool(cause)


def _mostly_undefined(seen: Observation) -> bool:
    """An infinity or a NaN does not count as defined here, as it swallows whatever is added to it."""
    if not any(screening.undefined for screening in seen.screenings):
        return False
    undefined = sum(int(output.any_byte(seen.ignored).sum()) for output in seen.outputs)
    defined = sum(int((written & np.isfinite(output.of(seen.original))).sum()) for output, written in seen.written())
    return defined * _UNDEFINED_SHARE < undefined
