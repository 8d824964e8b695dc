"""Logs the values that the invocation with the wrong element computes, so that a cut can put them in as constants."""

from collections import defaultdict
from collections.abc import Collection
from math import prod

import numpy as np

from gpuval.compare.arrays import Array, bits
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.scenario import Scenario
from gpuval.instrument.departure.history import History
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.departure.slots import decode_words
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.constants import Constant

_DEPTH = 1 << 16  # entries in the log


class LoggedValues:
    """The results of one invocation, by id. Each run of an instruction is a *visit*."""

    def __init__(self, history: History | None = None) -> None:
        self.visits: dict[int, list[Array]] = {}  # in the order in which the instructions first ran
        self._rows: dict[int, list[int]] = defaultdict(list)  # where in the log each visit is
        self.is_whole = history is not None and not history.is_full
        for row in history.rows.tolist() if history else ():
            assert history
            slot = history.get_slot(row)
            if history.numbers[row] == slot.number and row + slot.entries <= len(history.words):
                dtype, shape = slot.form
                scalars = decode_words(history.words[row : row + slot.entries], dtype).ravel()
                self.visits.setdefault(slot.value, []).append(scalars[: prod(shape)].reshape(shape))
                self._rows[slot.value].append(row)

    def is_steady(self, id: int) -> bool:
        """Tell whether an instruction ran, and gave the same result on each visit."""
        return len({each.tobytes() for each in self.visits.get(id, ())}) == 1

    def at_visit(self, id: int, visit: int, others: Collection[int]) -> dict[int, Array]:
        """Return the values that other ids had on one visit of an instruction. Those with none yet are left out."""
        row = self._rows[id][visit]
        earlier = {other: int(np.searchsorted(self._rows[other], row)) for other in others}
        return {other: self.visits[other][count - 1] for other, count in earlier.items() if count}


def log_values(
    runner: ScenarioRunner,
    scenario: Scenario,
    wrong: OutputElement | None,
    ids: Collection[int],
    of_rewrite: bool = False,
) -> LoggedValues:
    """Log some results of the invocation that writes the wrong element. With no such element, it is the first one."""
    logged = LoggedValues()
    for version, launch in scenario.workload.shaders(of_rewrite):
        side = ComparedSide(version.flow, launch, runner.pool.tracing(runner.device), logged_ids=ids)
        lane = _find_lane(side, wrong) if wrong and launch.lanes > 1 else 0
        if lane is not None:
            history, _outputs = side.log_values({}, lane, _DEPTH, probes=None)
            logged = LoggedValues(history)
        if logged.visits:
            break
    return logged


def _find_lane(side: ComparedSide, wrong: OutputElement) -> int | None:
    """Return the invocation that writes an element. For a pixel or a vertex of a plain draw, no run is needed."""
    lane = side.find_own_lane(wrong)  # `find_writer` would run, since any step of a fixed Job may be repeated
    return side.find_writer({}, wrong) if lane is None else lane


def declare_constant(ctx: Context, type_id: int, value: Array | None) -> int:
    """Return the id of a constant with the very bits of a logged value. None gives zeros."""

    def intern(type_id: int, value: Array) -> Constant:
        if value.ndim:
            element = ctx.types[type_id].element
            return ctx.constants.intern(type_id, parts=tuple(intern(element, np.asarray(part)) for part in value))
        return ctx.constants.intern(type_id, int(value) if value.dtype.kind == "b" else int(bits(value)))

    return ctx.constants.null(type_id) if value is None else ctx.constants.declaration(intern(type_id, value)).id
