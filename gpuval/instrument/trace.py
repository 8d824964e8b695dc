"""Gives names to what a Tracer recorded in one run. `Tracer.read` makes a Trace, and screening and steering read it.

A guard is a check of an index or of a loop's length. It trips when that check fails, which makes the run undefined.
An overrun is milder: a load out of bounds that robust buffer access keeps safe. guards.py has both.
"""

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
_MAX_COMPONENTS = 4  # of an operand, that Probes keeps
# Rough weights for `Trace.cost`: each of these amounts counts as much as one run of a small shader.
_ITERATIONS_PER_RUN = 20_000
_LANES_PER_RUN = 4096
_BYTES_PER_RUN = 1 << 18
_SERIAL_RUN_COST = 8  # in place of 1, for a launch whose invocations take turns


class Trace(Struct, frozen=True, eq=False, dict=True):
    """The records and the access logs of one run."""

    tracer: "Tracer"
    records: Array  # a row for each lane, up to a limit, and a column for each counter
    logs: Sequence[LoggedAccesses]

    @cached_property
    def packed_bits(self) -> Array:
        """The coverage of each lane, with 32 bits in a word."""
        return self.records.take(self.tracer.coverage.columns, axis=1)

    @cached_property
    def bits(self) -> Array:
        """The coverage, by lane and bit. `tracer.bit_at` says which bit stands for an instruction."""
        return unpack_bits(self.packed_bits)

    @cached_property
    def ran(self) -> Array:
        """For each bit of coverage, whether any lane set it."""
        return unpack_bits(np.bitwise_or.reduce(self.packed_bits, axis=0))

    def origins(self, ran: Array | None = None) -> set[int | None]:
        """Return the origins of the instructions and labels that ran, by this trace or by the given bits."""
        return self.tracer.coverage.find_origins(self.ran if ran is None else ran)

    @property
    def tripped(self) -> Fault | None:
        """The fault of the first lane in which a guard tripped."""
        return next(iter(self.faults(self.tracer.tripped_word)), None)

    def faults(self, word: int, rows: Array | slice = slice(None)) -> list[Fault]:
        """Return the distinct faults in the column `tracer.tripped_word` or `overran_word`, in the order of lanes."""
        numbers = self.records[rows, word]  # 0 for none, and else 1 + an index into the guards' faults
        if not np.count_nonzero(numbers):
            return []
        distinct = dict.fromkeys(numbers[numbers > 0].tolist())
        return [self.tracer.guards.faults[number - 1] for number in distinct]

    @property
    def uneven_barrier(self) -> Fault | None:
        """The fault if only part of a workgroup reached a barrier."""
        return self.tracer.barriers.find_uneven(self.tracer.launch, self.records)

    def faults_in_logs(self) -> LoggedFaults:
        """Return the first fault of each kind that any access log shows."""
        found = LoggedFaults()
        for log in self.logs:
            found = LoggedFaults(*(earlier or later for earlier, later in zip(found, log.faults(), strict=True)))
        return found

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
        """The size of the device's subgroups, or 0 if the module has no use for them."""
        return int(self.records[:, self.tracer.subgroup.size.column].max())

    @property
    def out_of_bounds(self) -> Array:
        """For each record, whether a guard tripped or a read overran its buffer."""
        return np.asarray(self.records[:, [self.tracer.overran_word, self.tracer.tripped_word]].any(axis=1))

    @property
    def overruns(self) -> int:
        """The number of records in which a guard tripped or a read overran its buffer."""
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
        submitting = _SERIAL_RUN_COST if launch.serial else 1
        looping = self.iterations / _ITERATIONS_PER_RUN
        invoking = launch.lanes / _LANES_PER_RUN
        copying = launch.total_bytes / _BYTES_PER_RUN
        return submitting + looping + invoking + copying

    def operands(self, focus: Instruction) -> tuple[Array, Array, Array]:
        """Return the lanes that reached an instruction, and its left and right operands by lane and component.

        It must have been the run's `Controls.focus`. If it has only one operand, the right one is all zeros.
        """
        flow, probes = self.tracer.flow, self.tracer.probes
        operand_type = flow.ctx.type_of(sides_of(focus)[0])
        scalar = flow.ctx.types.scalar(operand_type.id)
        # A lane clears its focus word once it has kept the operands. One that never ran has zeros too.
        cleared_focus = self.records[:, probes.focus.column] == 0
        lanes = np.flatnonzero((cleared_focus & has_bit(self.packed_bits, _ENTRY_BLOCK))[:OWN_ROWS])
        components = min(operand_type.count or 1, _MAX_COMPONENTS)
        sides = np.zeros((2, len(lanes), components), np.uint64)
        for side, operand in enumerate(sides_of(focus)):
            if (bits := read_constant_bits(flow, operand)) is not None:  # the shader does not record a constant
                sides[side] = bits[:_MAX_COMPONENTS]
                continue
            for component in range(components):
                for half in range(2 if scalar.width == 64 else 1):  # the low word, and then the high one
                    word = self.records[lanes, probes.operand_words[side, component, half].column]
                    sides[side, :, component] |= word.astype(np.uint64) << np.uint64(32 * half)
        # Cut the bits to the scalar's size, and read them as its type.
        size = scalar.width // 8
        left, right = sides.astype(f"<u{size}").view(f"<{_choose_numpy_kind(focus, scalar)}{size}")
        return lanes, left, right


def unpack_bits(words: Array) -> Array:
    """Return a flag for each bit of the words along the last axis."""
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").view(np.bool_)


def has_bit(packed_bits: Array, bit: int) -> Array:
    """Return, for each row of packed coverage, whether it has this bit."""
    return np.asarray(packed_bits[:, bit // 32] >> np.uint32(bit % 32) & 1 != 0)


def _choose_numpy_kind(instruction: Instruction, scalar: Type) -> str:
    """Return "f", "i" or "u" for how an instruction reads operands of this type. A compare may overrule their sign."""
    if scalar.opcode == Op.TypeFloat:
        return "f"
    # The family is the letter in the opcode's name: S for OpSLessThan, U for OpULessThan, and I for OpIEqual.
    family = COMPARES[instruction.opcode].family if instruction.opcode in COMPARES else "I"
    signed = scalar.signed if family == "I" else family == "S"
    return "i" if signed else "u"
