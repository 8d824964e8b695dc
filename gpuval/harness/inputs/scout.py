"""Picks, from many candidate inputs, the few that are worth screening and comparing.

To screen an input and compare the modules on it takes tens of runs, whereas one run of each instrumented copy already
tells whether it is *new*. That is so if it adds coverage of either module, if the two copies disagree on it in a way
that they have not yet, or if it shows a new pattern. No verdict rests on that disagreement: it only picks the input.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from math import floor, log2

import numpy as np

from gpuval.compare.arrays import Array, bits
from gpuval.harness.inputs.patterns import PatternKind, Patterns
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.steer import Steering
from gpuval.harness.resources.blocks import ResourceBlock, view
from gpuval.instrument.definedness import TraceFailedError
from gpuval.instrument.influence import JobData
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Controls

# How many inputs may be picked for these reasons alone, with the default budget:
_PICKS_FOR_PATTERNS: dict[PatternKind, int] = {"pair": 12, "sequence": 16, "trip count": 6}
_PICKS_FOR_ONE_DISAGREEMENT = 1
_MAX_WITH_NEW_PATTERNS = 64  # the latest are kept
_SIZE_CLASSES = (1e-5, 1e-3, 0.1)  # the limits between them, as shares of an element's value


class Scout:
    """The judge of candidates in one round."""

    def __init__(self, steerings: Sequence[Steering], patterns: Patterns, effort: float) -> None:
        """`steerings` has the original's, and then the rewrite's if there is one. `effort` is that of the Search."""
        self._steerings, self._patterns, self._effort = steerings, patterns, effort
        self._budget, self._builder = steerings[0].budget, steerings[0].values.builder
        self._pattern_picks = Counter[PatternKind]()
        self._disagreements = Counter[Hashable]()  # how many inputs were picked for each
        self.with_new_patterns = deque[State](maxlen=_MAX_WITH_NEW_PATTERNS)  # picked or not; they are good to mutate
        self.runs_without_news = 0

    def pick(self, candidates: Iterable[State]) -> Iterator[State]:
        """Yield those of the candidates that are new."""
        return filter(self._is_worth_screening, candidates)

    def _is_worth_screening(self, state: State) -> bool:
        self.runs_without_news += 1
        original, *rewrite = self._steerings
        if not (first_run := self._run(original, state)) or first_run[0].tripped:
            return False
        trace, outputs = first_run
        is_picked = original.corpus.offer(trace)
        for steering in rewrite:
            if second_run := self._run(steering, state):
                rewrite_trace, rewrite_outputs = second_run
                is_picked |= steering.corpus.offer(rewrite_trace)
                is_picked |= self._offer_disagreement(trace, rewrite_trace, outputs, rewrite_outputs)
        if is_picked:
            self.runs_without_news = 0
        if new_patterns := self._patterns.add(trace):
            self.runs_without_news = 0
            self.with_new_patterns.append(state)
        return is_picked or self._offer_patterns(new_patterns)

    def _offer_patterns(self, kinds: Iterable[PatternKind]) -> bool:
        """Tell whether one more input may be picked for a new pattern of one of these kinds."""
        for kind in kinds:
            if self._pattern_picks[kind] < _PICKS_FOR_PATTERNS[kind] * self._effort:
                self._pattern_picks[kind] += 1
                return True
        return False

    def _run(self, steering: Steering, state: State) -> tuple[Trace, JobData] | None:
        """Run one module's instrumented copy, and charge the budget. Return None if the driver failed."""
        try:
            trace, outputs = next(steering.definedness.runs(state.inputs, [Controls()]))
        except TraceFailedError:
            self._budget.charge(self._builder, state.inputs, None)
            return None
        self._budget.charge(self._builder, state.inputs, trace)
        return trace, outputs

    def _offer_disagreement(self, trace: Trace, rewrite_trace: Trace, outputs: JobData, rewritten: JobData) -> bool:
        """Tell whether the two copies disagree in a way that has not been picked often yet.

        Rounding and undefined values make harmless disagreements. Sorting them into kinds keeps those from crowding
        out a fault.
        """
        kinds: list[Hashable] = []
        if rewrite_trace.overruns > trace.overruns:
            kinds.append("out of bounds")
        if more_undefined := rewrite_trace.met_undefined & ~trace.met_undefined:
            kinds.append(more_undefined)
        for block in self._builder.outputs:
            if outputs[block.name] != rewritten[block.name]:
                differences = _classify_differences(block, outputs[block.name], rewritten[block.name])
                kinds += ((block.name, each, bool(trace.met_undefined)) for each in differences)
        wanted = [kind for kind in kinds if self._disagreements[kind] < _PICKS_FOR_ONE_DISAGREEMENT * self._effort]
        self._disagreements.update(wanted)
        return bool(wanted)


def _classify_differences(block: ResourceBlock, original: bytes, rewritten: bytes) -> Iterator[Hashable]:
    """Yield, for each member that differs, how large its largest difference is and how many elements have such."""
    for field in block.fields:
        before, after = view(field, original), view(field, rewritten)
        differs = bits(before) != bits(after)
        if field.kind != "pointer" and differs.any():
            size_classes = _classify_sizes(before[differs], after[differs])
            if size_classes.size:
                largest = int(size_classes.max())
                yield field.path, largest, floor(log2(np.count_nonzero(size_classes == largest)) / 4)


def _classify_sizes(before: Array, after: Array) -> Array:
    """Return a class for each difference, from 0 for the smallest. Where the original is not finite, it is -1."""
    with np.errstate(all="ignore"):
        before, after = before.astype(np.float64), after.astype(np.float64)
        share = np.abs(before - after) / np.maximum(np.abs(before), np.abs(after))
        classes = np.where(before == after, 0, np.searchsorted(_SIZE_CLASSES, share))
    classes = np.where(np.isfinite(after), classes, len(_SIZE_CLASSES) + 1)
    classes = np.where(np.isfinite(before), classes, -1)
    return np.asarray(classes[~(np.isnan(before) & np.isnan(after))])
