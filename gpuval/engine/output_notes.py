"""Watches the original's outputs over a check, and notes if they were constant, all NaN, or partly undefined."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np

from gpuval.compare.arrays import Array, Mask, bits
from gpuval.engine.differences import Output
from gpuval.engine.observation import Observation
from gpuval.harness.inputs.wording import describe_cause
from gpuval.instrument.definedness import Screening
from gpuval.instrument.influence import ByteMasks
from gpuval.results.result import format_share
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import write_by
from gpuval.spirv.reflect.places import Place

_SAMPLE = 1 << 16  # elements of one output that are looked at for variety
_UNDEFINED_PER_DEFINED = 8  # a run counts if it has at least one defined element to this many undefined ones
_MAX_CAUSES_SOUGHT = 4  # each takes a few runs


class OutputNotes:
    """What the original's outputs have been like in the runs on one device."""

    def __init__(self) -> None:
        self._values: set[bytes] = set()  # a few of those written, to tell whether they ever vary
        self._wrote_a_number = False  # anything but NaN
        self._defined: Counter[str] = Counter()  # by output: the elements that were written, over all runs
        self._undefined: Counter[str] = Counter()  # and those that were left out as undefined
        self._places: dict[Place, list[str]] = {}  # the names of the outputs in each buffer, image and target
        self._causes: dict[str, str] = {}  # by output
        self._with_inputs: dict[str, str] = {}  # the same, in words that name the inputs behind each cause

    def add(self, seen: Observation) -> bool:
        """Take note of one run. Return whether it wrote defined elements, and not just a few among undefined ones."""
        for screening in seen.screenings:
            self._add_undefined(seen, screening)
        builder = seen.scenario.workload.builder
        for block in builder.outputs if builder else ():
            self._places[block.place] = [field.name for field in block.fields]
        wrote = False
        for output, written in seen.find_written():
            wrote = True
            self._defined[output.field.name] += int(np.count_nonzero(written))
            if len(self._values) < 2 or not self._wrote_a_number:
                self._add_values(output, output.of(seen.original), written)
        return wrote and not _is_mostly_undefined(seen)

    def _add_values(self, output: Output, values: Array, written: Mask) -> None:
        """Keep the first value that was written, and one that differs from it. A whole colour counts as one value."""
        if values.size > _SAMPLE:
            first_row = int(np.argmax(written.any(axis=tuple(range(1, written.ndim)))))
            rows = slice(first_row, first_row + 1 + _SAMPLE * len(values) // values.size)
            values, written = values[rows], written[rows]
        self._wrote_a_number = self._wrote_a_number or bool((written & ~np.isnan(values)).any())
        channels = values.shape[-1] if output.field.kind == "texel" else 1
        colours = bits(values).reshape(-1, channels)
        # Going channel by channel is many times as fast as any(axis=1) on such short rows.
        is_written = reduce(np.logical_or, written.reshape(-1, channels).T)
        first = colours[np.argmax(is_written)]
        is_other = reduce(np.logical_or, (channel != own for channel, own in zip(colours.T, first, strict=True)))
        self._values.add(first.tobytes())
        if (others := is_written & is_other).any():
            self._values.add(colours[np.argmax(others)].tobytes())

    def _add_undefined(self, seen: Observation, screening: Screening) -> None:
        """Count the undefined elements of each output, and look for the cause of the first few."""
        if not (screening.undefined and screening.trace):
            return
        for output in seen.outputs:
            where, name = output.any_byte(screening.undefined), output.field.name
            if not where.any():
                continue
            self._undefined[name] += int(np.count_nonzero(where))
            if name not in self._causes and len(self._causes) < _MAX_CAUSES_SOUGHT:
                marks = ByteMasks()
                output.mark(marks, where, len(seen.original[output.label]))
                if cause := seen.runner.definedness(screening.trace.tracer).cause_of(screening.inputs, marks):
                    self._causes[name] = cause.text
                    builder = seen.scenario.workload.builder
                    is_its_own = builder and screening is seen.screenings[0]  # and not of a case's vertex shader
                    described = describe_cause(cause, builder, screening.inputs) if builder and is_its_own else ""
                    self._with_inputs[name] = described or f"after {cause.text}"

    @property
    def first_cause(self) -> str:
        """Return the first cause of an undefined output that was found, or ""."""
        return next(iter(self._causes.values()), "")

    def find_share_compared(self, wide: int) -> float | None:
        """Return the share of the written elements that were compared. `wide` ones met a bound that any value would."""
        written = self._defined.total() + self._undefined.total()
        return max(0, self._defined.total() - wide) / written if written else None

    def name_outputs(self, flow: Flow, writes: Iterable[Instruction]) -> list[str]:
        """Return the names of the outputs that these instructions may write, as far as they are known."""
        names: list[str] = []
        for access in filter(None, (write_by(flow.ctx, write) for write in writes)):
            variable = flow.ctx.name(flow.origin(access.target).root.id)
            by_place = [name for place in sorted(flow.places_of(access.target)) for name in self._places.get(place, ())]
            names += by_place or [variable]
        return [name for name in dict.fromkeys(names) if self._defined[name] or self._undefined[name]]

    def was_undefined(self, output: str) -> bool:
        """Tell whether any element of an output was ever left out as undefined."""
        return output in self._undefined

    def describe_cause(self, output: str) -> str:
        """Return words that can follow "is undefined", or "" if the cause is not known."""
        return self._with_inputs.get(output, "")

    def describe_dull(self) -> Iterator[str]:
        """Yield a note if the outputs were so uniform that they say little."""
        if self._values and not self._wrote_a_number:
            yield "every output was NaN"
        elif len(self._values) == 1:
            yield "the output was constant"

    def describe_undefined(self) -> Iterator[str]:
        """Yield a note for each cause of undefined outputs."""
        by_cause: dict[str, list[str]] = defaultdict(list)
        for name in self._undefined:
            by_cause[self._causes.get(name, "")].append(name)
        for cause, names in by_cause.items():
            undefined = sum(self._undefined[name] for name in names)
            share = undefined / (undefined + sum(self._defined[name] for name in names))
            note = f"{format_share(share)} of {', '.join(names)} was left out as undefined"
            yield f"{note}: {cause}" if cause else note


def _is_mostly_undefined(seen: Observation) -> bool:
    """Tell whether a run left too few numbers to count. An infinity or a NaN swallows what is added, so it is none."""
    if not any(screening.undefined for screening in seen.screenings):
        return False
    undefined = sum(int(output.any_byte(seen.ignored).sum()) for output in seen.outputs)
    defined = 0
    for output, written in seen.find_written():
        defined += int((written & np.isfinite(output.of(seen.original))).sum())
    return defined * _UNDEFINED_PER_DEFINED < undefined
