"""Compares the dry runs of an original and its rewrite, and tells which code they vouch for."""

from collections.abc import Hashable, Iterator, Mapping, Set
from typing import NamedTuple

import numpy as np

from gpuval.pairs.dry_run.declared import Declared
from gpuval.pairs.dry_run.lanes import ALL_LANES, GaveUpError, flags_of
from gpuval.pairs.dry_run.machine import Machine
from gpuval.pairs.dry_run.numbers import Algebra
from gpuval.pairs.dry_run.values import Cell, cells_of
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Capability, Op, StorageClass
from gpuval.spirv.ir.constants import is_ieee

# With any of these, a module may ask for other arithmetic than the dry run's.
_FLOAT_CONTROLS = (
    Capability.DenormPreserve,
    Capability.DenormFlushToZero,
    Capability.SignedZeroInfNanPreserve,
    Capability.RoundingModeRTE,
    Capability.RoundingModeRTZ,
    Capability.FloatControls2,
)
# These bring values that the dry run cannot hold.
_OTHER_VALUES = (
    Capability.VariablePointers,
    Capability.VariablePointersStorageBuffer,
    Capability.CooperativeMatrixKHR,
    Capability.CooperativeMatrixNV,
    Capability.CooperativeVectorNV,
)


class Vouched(NamedTuple):
    """The code of one module in which a fault would have made the dry runs disagree."""

    labels: Set[int | None]  # the origins of the blocks that ran
    components: Mapping[int, int]  # by origin: a bit for each component of a value that reached an output


def find_computed_alike(original: Flow, rewrite: Flow, accepts_rounding: bool) -> tuple[Vouched, Vouched] | None:
    """Return what the dry runs vouch for in each module, or None unless they agree in every lane.

    With `accepts_rounding`, floats may be rearranged as Vulkan lets a driver rearrange them.
    """
    flows = original, rewrite
    if any(flow.ctx.has_capability(each) for flow in flows for each in _FLOAT_CONTROLS + _OTHER_VALUES):
        return None
    constants = (each for flow in flows for each in flow.ctx.constants.by_id.values())
    algebra = Algebra(each.value for each in constants if is_ieee(each.type))
    numbers: dict[Hashable, int] = {}
    try:
        old, new = (_Run(flow, Declared(flow.ctx, numbers, accepts_rounding), algebra) for flow in flows)
        return (old.find_vouched(), new.find_vouched()) if old.agrees_with(new) else None
    except (GaveUpError, RecursionError):  # calls may nest deeper than Python's
        return None


class _Run:
    """The finished dry run of one module."""

    def __init__(self, flow: Flow, declared: Declared, algebra: Algebra) -> None:
        self._declared, self._machine = declared, Machine(declared, algebra)
        entry = flow.interface.entry
        _, self._finished = self._machine.call(entry.function, (), ALL_LANES)
        self._memory = self._machine.steps.memory
        self._entry = next(each for each in flow.ctx.entry_points() if each.args[:2] == [entry.model, entry.function])
        self._modes = declared.shapes.modes_of(self._entry)
        self._outputs = dict(self._list_outputs())

    def _list_outputs(self) -> Iterator[tuple[Hashable, Cell]]:
        """Yield each scalar of each output variable, with a name that is the same in both modules."""
        for id in self._entry.operand_ids()[1:]:
            variable = self._declared.ctx.definition(id)
            if variable.opcode == Op.Variable and variable.args[0] == StorageClass.Output:
                for position, cell in enumerate(cells_of(self._memory.get_whole(id))):
                    yield (self._declared.shapes.declared[id], position), cell

    def agrees_with(self, rewrite: "_Run") -> bool:
        lanes, ours, theirs = self._finished, self._outputs, rewrite._outputs
        if lanes != rewrite._finished or ours.keys() != theirs.keys() or self._modes != rewrite._modes:
            return False
        if np.any(self._memory.history != rewrite._memory.history):
            return False
        for name, cell in ours.items() if lanes else ():
            if np.any((cell.number(lanes).fingerprint != theirs[name].number(lanes).fingerprint) & flags_of(lanes)):
                return False
        if not rewrite._machine.steps.operations.zero_factors <= self._machine.steps.operations.zero_factors:
            return False
        # An access that the original does not make may be out of bounds, even if nothing uses what it reads.
        return rewrite._memory.indexed <= self._memory.indexed

    def find_vouched(self) -> Vouched:
        trail = self._machine.steps.trail
        for cell in self._outputs.values():
            trail.end_at(cell.step, self._finished)
        return Vouched(self._machine.ran, trail.find_reaching())
