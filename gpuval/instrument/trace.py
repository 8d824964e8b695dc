"""What an instrumented copy recorded in one run."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.barriers import workgroups_of
from gpuval.instrument.faults import Fault
from gpuval.instrument.probes import constant_parts, sides_of
from gpuval.instrument.races import LoggedAccesses, LoggedFaults
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

if TYPE_CHECKING:
    from gpuval.instrument.tracer import Tracer

OWN_ROWS = 1 << 14  # the lanes that have a record to themselves


class Trace(Struct, frozen=True, eq=False, dict=True):
    """The records and the logs of one run."""

    tracer: "Tracer"
    records: Array  # a row for each lane, up to a limit
    logs: Sequence[LoggedAccesses]

    @cached_property
    def bits(self) -> Array:
        """By lane and bit."""
        words = np.ascontiguousarray(self.records[:, self.tracer.probes.bit_words])
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(np.bool_)

    @cached_property
    def ran(self) -> Array:
        """By bit: whether any lane set it."""
        return np.asarray(self.bits.any(axis=0))

    @property
    def tripped(self) -> Fault | None:
        return next(iter(self.faults(self.tracer.tripped_word)), None)

    def faults(self, word: int, rows: Array | slice = slice(None)) -> list[Fault]:
        """Those that one word of the records names, in the order of the lanes."""
        numbers = self.records[rows, word]
        return [self.tracer.guards.faults[number - 1] for number in dict.fromkeys(numbers[numbers > 0].tolist())]

    @property
    def uneven_barrier(self) -> Fault | None:
        tracer = self.tracer
        return (
            tracer.barriers.uneven(
                tracer.launch, *self.records[:, tracer.barrier_words].T, ended=np.asarray(self.records.any(axis=1))
            )
            if tracer.barrier_words
            else None
        )

    def faults_in_logs(self) -> LoggedFaults:
        by_kind = zip(*(log.faults() for log in self.logs), strict=True)
        return LoggedFaults(*(next(filter(None, found), None) for found in by_kind))

    @cached_property
    def writers(self) -> Array:
        """By workgroup: the invocations that wrote an output."""
        tracer = self.tracer
        stores = sorted({tracer.bit_at[i.origin] for i in tracer.flow.output_writes})
        wrote = np.asarray(self.bits[:OWN_ROWS, stores].any(axis=1))
        in_groups = tracer.flow.interface.entry.has_workgroups
        groups = workgroups_of(np.arange(len(wrote)), tracer.flow, tracer.launch) if in_groups else 0 * wrote
        return np.bincount(groups, wrote).astype(np.int64)

    @cached_property
    def met_undefined(self) -> int:
        """The kinds of undefined value that some lane made."""
        return int(np.bitwise_or.reduce(self.records[:, self.tracer.met_word]))

    @property
    def subgroup_size(self) -> int:
        return int(self.records[:, self.tracer.subgroup_word].max())

    def origins(self, ran: Array | None = None) -> set[int | None]:
        """The instructions and labels that ran, by this trace or by these bits."""
        bits = (self.ran if ran is None else ran).tolist()
        return {origin for origin, bit in self.tracer.bit_at.items() if bits[bit]}

    @property
    def out_of_bounds(self) -> Array:
        """By record."""
        return np.asarray(self.records[:, [self.tracer.overran_word, self.tracer.tripped_word]].any(axis=1))

    @property
    def overruns(self) -> int:
        """The lanes that went out of bounds."""
        return int(self.out_of_bounds.sum())

    @property
    def iterations(self) -> int:
        return int(self.records[:, self.tracer.iterations_word].sum())

    @property
    def longest(self) -> int:
        """The loop iterations of the busiest lane."""
        return int(self.records[:, self.tracer.iterations_word].max())

    @property
    def cost(self) -> float:
        """In runs of a small shader. It holds no time, so that it is the same on every machine."""
        launch = self.tracer.launch
        return (
            (8 if launch.serial else 1)
            + self.iterations / 20_000
            + launch.lanes / 4096
            + launch.total_bytes / (1 << 18)
        )

    def operands(self, focus: Instruction) -> tuple[Array, Array, Array]:
        """The lanes that reached the instruction in focus, and its two sides by lane and component."""
        flow, probes = self.tracer.flow, self.tracer.probes
        type_ = flow.ctx.type_of(sides_of(focus)[0])
        size = flow.ctx.types.scalar(type_.id).width // 8
        floats = flow.ctx.types.scalar(type_.id).opcode == Op.TypeFloat
        family = COMPARES[focus.opcode].family if focus.opcode in COMPARES else "F" if floats else "I"
        signed = family == "S" or (family == "I" and flow.ctx.types.scalar(type_.id).signed)
        dtype = f"<{'f' if family[0] == 'F' else 'i' if signed else 'u'}{size}"
        lanes = np.flatnonzero(((self.records[:, probes.focus] == 0) & self.bits[:, 0])[:OWN_ROWS])
        sides = np.zeros((2, len(lanes), min(type_.count or 1, 4)), np.uint64)
        for side, operand in enumerate(sides_of(focus)):
            if (parts := constant_parts(flow, operand)) is not None:
                sides[side] = parts[:4]
                continue
            for component in range(sides.shape[2]):
                for half in range(1 + (size == 8)):
                    word = self.records[lanes, probes.operand_words[side, component, half]]
                    sides[side, :, component] |= word.astype(np.uint64) << np.uint64(32 * half)
        a, b = sides.astype(f"<u{size}").view(dtype)
        return lanes, a, b
