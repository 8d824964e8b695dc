"""Notes how outcomes have come together: in pairs within one invocation, and in sequences over a loop's iterations.

A fault may need two conditions at once, or state that one iteration leaves for a later one. Plain coverage has nothing
left to tell once each outcome has come up alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import log2
from typing import Literal

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.corpus import list_distinct_rows
from gpuval.instrument.trace import Trace, unpack_bits

_FEW_OUTCOMES = 12  # every combination of so many counts, and not only each pair
_LONGEST_SEQUENCE = 4  # in iterations; that is as many signatures as a word holds
_MAX_SEQUENCES = 1500  # of one length: a loop with many kinds of iteration gets only the shorter ones
_EXACT_TRIP_COUNTS = 32  # higher ones are told apart only if they differ by about a fifth

PatternKind = Literal["pair", "sequence", "trip count"]


class Patterns:
    """The pairs of outcomes, the sequences of iterations and the trip counts that runs of the original have shown."""

    def __init__(self) -> None:
        self._paired_bits: list[int] = []
        self.together = np.zeros((0, 0), np.bool_)  # by two places in the bits that were given to `follow_pairs`
        self._combinations: set[bytes] = set()  # of all those bits, where they are few
        self._sequences: dict[tuple[int, int], set[int]] = defaultdict(set)  # by the loop's number, and by length
        self._trip_counts: set[float] = set()

    def follow_pairs(self, bits: Sequence[int], paths_so_far: Iterable[Array]) -> None:
        """Begin to note which of these coverage bits are set in the same invocation."""
        self._paired_bits = list(bits)
        self.together = np.zeros((len(bits), len(bits)), np.bool_)
        for paths in paths_so_far:
            self._add_pairs(paths)

    def add(self, trace: Trace) -> list[PatternKind]:
        """Note the patterns of one run, and return the kinds of which it had a new one."""
        new: list[PatternKind] = []
        if self._add_pairs(trace.packed_bits):
            new.append("pair")
        if self._add_trip_count(trace.longest):
            new.append("trip count")
        history = trace.tracer.probes.history
        for loop, columns in enumerate(history.columns if history else ()):
            if self._add_sequences(loop, trace.records[:, columns]):
                new.append("sequence")
        return new

    def _add_pairs(self, paths: Array) -> bool:
        if not self._paired_bits:
            return False
        flags = unpack_bits(list_distinct_rows(paths))[:, self._paired_bits].astype(np.float32)
        together = flags.T @ flags > 0
        is_new = bool((together & ~self.together).any())
        self.together |= together
        if len(self._paired_bits) <= _FEW_OUTCOMES:
            combinations = {row.tobytes() for row in flags}
            is_new |= not combinations <= self._combinations
            self._combinations |= combinations
        return is_new

    def _add_trip_count(self, iterations: int) -> bool:
        count = iterations if iterations <= _EXACT_TRIP_COUNTS else -round(4 * log2(iterations))
        is_new = count not in self._trip_counts
        self._trip_counts.add(count)
        return is_new

    def _add_sequences(self, loop: int, words: Array) -> bool:
        """Note each run of successive signatures. `words` has the two words of one loop's history for each lane."""
        histories = np.unique(np.ascontiguousarray(words).view("<u8"))  # the latest signature is the lowest byte
        is_new = False
        for length in range(1, _LONGEST_SEQUENCE + 1):
            if length > 1 and len(self._sequences[loop, 1]) ** length > _MAX_SEQUENCES:
                break
            starts = np.arange(histories.itemsize - length + 1, dtype=np.uint64)
            windows = histories[:, None] >> 8 * starts & np.uint64(256**length - 1)
            is_complete = windows >> np.uint64(8 * (length - 1)) != 0  # 0 stands for an iteration that never ran
            sequences, seen = set(windows[is_complete].tolist()), self._sequences[loop, length]
            is_new |= not sequences <= seen
            seen |= sequences
        return is_new
