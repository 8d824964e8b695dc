"""What a Tracer recorded in one run."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.faults import Fault
from gpuval.instrument.probes import read_constant_bits, sides_of
from gpuval.instrument.races import LoggedAccesses, LoggedFaults
from gpuval.instrument.records import OWN_ROWS
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type

if TYPE_CHECKING:
    from gpuval.instrument.tracer import Tracer

_ENTRY_BLOCK = 0  # its bit of coverage, which every invocation sets


class Trace(Struct, frozen=True, eq=False, dict=True):
    """The records and the access logs of one run."""

    tracer: "Tracer"
    records: Array  # a row for each lane, up to a limit, and a column for each counter
    logs: Sequence[LoggedAccesses]

    @cached_property
    def bits(self) -> Array:
        """The coverage, by lane and bit."""
        words = np.ascontiguousarray(self.records[:, self.tracer.coverage.columns])
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(np.bool_)

    @cached_property
    def ran(self) -> Array:
        """For each bit of coverage, whether any lane set it."""
        return np.asarray(self.bits.any(axis=0))

    def origins(self, ran: Array | None = None) -> set[int | None]:
        """Return the origins of the instructions and labels that ran, by this trace or by the given bits."""
        bits = (self.ran if ran is None else ran).tolist()
        return {origin for origin, bit in self.tracer.bit_at.items() if bits[bit]}

    @property
    def tripped(self) -> Fault | None:
        """The fault of the first lane in which a guard tripped."""
        return next(iter(self.faults(self.tracer.tripped_word)), None)

    def faults(self, word: int, rows: Array | slice = slice(None)) -> list[Fault]:
        """Return the guards' faults that one column of the records names, in the order of the lanes."""
        numbers = self.records[rows, word]
        return [self.tracer.guards.faults[number - 1] for number in dict.fromkeys(numbers[numbers > 0].tolist())]

    @property
    def uneven_barrier(self) -> Fault | None:
        """The fault if only part of a workgroup reached a barrier."""
        return self.tracer.barriers.find_uneven(self.tracer.launch, self.records)

    def faults_in_logs(self) -> LoggedFaults:
        """Return the first fault of each kind that any access log shows."""
        by_kind = zip(*(log.faults() for log in self.logs), strict=True)
        return LoggedFaults(*(next(filter(None, found), None) for found in by_kind))

    @cached_property
    def writers(self) -> Array:
        """For each workgroup, how many invocations wrote an output. A draw counts as one workgroup."""
        tracer = self.tracer
        store_bits = sorted({tracer.bit_at[store.origin] for store in tracer.flow.output_writes})
        wrote = np.asarray(self.bits[:OWN_ROWS, store_bits].any(axis=1))
        groups = np.zeros(len(wrote), np.int64)
        if tracer.flow.interface.entry.has_workgroups:
            groups = workgroups_of(np.arange(len(wrote)), tracer.flow, tracer.launch)
        return np.bincount(groups, wrote).astype(np.int64)

    @cached_property
    def met_undefined(self) -> int:
        """The kinds of undefined value that some lane made: STRICT, LOOSE and UNSET."""
        return int(np.bitwise_or.reduce(self.records[:, self.tracer.met_word]))

    @property
    def subgroup_size(self) -> int:
        return int(self.records[:, self.tracer.subgroup.size.column].max())

    @property
    def out_of_bounds(self) -> Array:
        """For each record, whether a guard tripped or a read overran its buffer."""
        return np.asarray(self.records[:, [self.tracer.overran_word, self.tracer.tripped_word]].any(axis=1))

    @property
    def overruns(self) -> int:
        """The number of lanes that went out of bounds."""
        return int(self.out_of_bounds.sum())

    @property
    def iterations(self) -> int:
        """The loop iterations of all lanes together."""
        return int(self.records[:, self.tracer.iterations_word].sum())

    @property
    def longest(self) -> int:
        """The loop iterations of the busiest lane."""
        return int(self.records[:, self.tracer.iterations_word].max())

    @property
    def cost(self) -> float:
        """The work of this run, in runs of a small shader. It holds no time, so it is the same on every machine."""
        launch = self.tracer.launch
        fixed = 8 if launch.serial else 1
        return fixed + self.iterations / 20_000 + launch.lanes / 4096 + launch.total_bytes / (1 << 18)

    def operands(self, focus: Instruction) -> tuple[Array, Array, Array]:
        """Return the lanes that reached the instruction in focus, and each of its two sides by lane and component."""
        flow, probes = self.tracer.flow, self.tracer.probes
        operand_type = flow.ctx.type_of(sides_of(focus)[0])
        scalar = flow.ctx.types.scalar(operand_type.id)
        cleared_focus = self.records[:, probes.focus.column] == 0
        lanes = np.flatnonzero((cleared_focus & self.bits[:, _ENTRY_BLOCK])[:OWN_ROWS])
        components = min(operand_type.count or 1, 4)
        sides = np.zeros((2, len(lanes), components), np.uint64)
        for side, operand in enumerate(sides_of(focus)):
            if (bits := read_constant_bits(flow, operand)) is not None:
                sides[side] = bits[:4]
                continue
            for component in range(components):
                for half in range(2 if scalar.width == 64 else 1):
                    word = self.records[lanes, probes.operand_words[side, component, half].column]
                    sides[side, :, component] |= word.astype(np.uint64) << np.uint64(32 * half)
        size = scalar.width // 8
        left, right = sides.astype(f"<u{size}").view(f"<{_choose_numpy_kind(focus, scalar)}{size}")
        return lanes, left, right


def _choose_numpy_kind(instruction: Instruction, scalar: Type) -> str:
    """Return "f", "i" or "u" for how an instruction reads operands of this type. A compare may overrule their sign."""
    if scalar.opcode == Op.TypeFloat:
        return "f"
    family = COMPARES[instruction.opcode].family if instruction.opcode in COMPARES else "I"
    signed = scalar.signed if family == "I" else family == "S"
    return "i" if signed else "u"
