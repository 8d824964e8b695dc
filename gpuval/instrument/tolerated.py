"""Notes the faults that shipping shaders have and get away with.

Such a fault spoils no run and excuses no output. It only accuses a rewrite, and only if the original has none of its
kind on the same input.
"""

from functools import cached_property

import numpy as np

from gpuval.compare.arrays import Array, Mask
from gpuval.instrument.control import ControlBlock, Merge, PrivateWord
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import MarkRecords
from gpuval.spirv.edit.values import Value


class ToleratedFaults:
    """The tolerated faults that one copy can have, with the counter in which each invocation notes its last."""

    def __init__(self, control: ControlBlock) -> None:
        self._control = control
        self._faults: list[Fault] = []

    @cached_property
    def last(self) -> PrivateWord:
        """The counter, which holds the number of a fault. It is declared on first use, as most shaders need none."""
        return self._control.counter(Merge.MAX)

    def _declare(self, fault: Fault) -> int:
        """Add a fault that can happen, and return its number."""
        self._faults.append(fault)
        return len(self._faults)

    def note(self, condition: Value, fault: Fault) -> None:
        """Emit code that notes a fault where the condition holds."""
        self.last.store_if(condition, self._declare(fault))

    def declare_on_host(self, fault: Fault) -> MarkRecords:
        """Add a fault that only the host can find, and return the function that notes it in records."""
        column, number = self.last.column, self._declare(fault)

        def mark(records: Array, rows: Mask) -> None:
            records[rows, column] = number

        return mark

    def find(self, records: Array) -> list[Fault]:
        """Return the faults that the invocations of a run noted."""
        if not self._faults:
            return []
        return [self._faults[number - 1] for number in np.unique(records[:, self.last.column]).tolist() if number]
