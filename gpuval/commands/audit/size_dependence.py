"""Tells an output that goes wrong at some sizes of subgroup from one that is meant to follow the size.

SubgroupAudit has run the same inputs with each size emulated, and makes a SizeDependence for each output. A plateau is
two or more neighbouring sizes at which the output is the same. An output with a plateau was meant to be the same at
every size, so the sizes off it are wrong. One with none, such as a partial sum for each subgroup, is taken to be
intended if the code asks for the size, unless it shows one of a few known mistakes.

The code behind an output is all that the output may depend on.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from gpuval.commands.audit.showing import may_write
from gpuval.commands.audit.trial import AuditTrial
from gpuval.engine.differences import Output
from gpuval.instrument.risks.runs import SubgroupRunner
from gpuval.instrument.risks.subgroup_log import SIZE_BUILTINS, SUBGROUP_BUILTINS, is_subgroup_operation
from gpuval.instrument.subgroups import MAX_SUBGROUP
from gpuval.instrument.tracer import Controls
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_ROUNDING = {2: 2e-2, 4: 1e-3, 8: 1e-9}  # by the bytes of a float: sums in another order may differ by this share
_ABSOLUTE_SHARE = 1 / 8  # of that, as the tolerance near zero
_BALLOT_WORD = 32  # bits
_COMMONEST_SIZE = 32
_DESKTOP_SIZES = (32, 64)
_SUMS = (Op.GroupNonUniformFAdd, Op.GroupNonUniformIAdd)
_DIVISIONS = (Op.FDiv, Op.UDiv, Op.SDiv)
_MULTIPLICATIONS = (Op.FMul, Op.VectorTimesScalar)


def in_words(sizes: Sequence[int]) -> str:
    """Return the sizes as in "4, 8 and 16"."""
    *others, last = map(str, sizes)
    return f"{', '.join(others)} and {last}" if others else last


class SizeFault(NamedTuple):
    """The way in which an output depends on the subgroup's size by mistake."""

    at: Instruction
    wrong_sizes: list[int]
    text: str


class SizeDependence:
    """How one output varies with the size of the subgroup."""

    def __init__(self, native: AuditTrial, trials: Mapping[int, Sequence[AuditTrial]], output: Output) -> None:
        """`trials` has the same inputs at each size, and `native` is one of them on the device's own subgroups."""
        self._flow = flow = native.flow
        self._trials, self._sizes = trials, list(trials)  # the sizes are in rising order
        self._name = output.field.name
        self._writes = [each for each in flow.output_writes if may_write(native, each, output)]
        behind = flow.behind(self._writes)
        self._behind = [each for each in flow.code if each in behind]  # in the order of the code
        self._operations = list(filter(is_subgroup_operation, self._behind))
        self._group_size = prod(flow.interface.local_size) if flow.interface.entry.has_workgroups else MAX_SUBGROUP
        self.agreeing = self._group_sizes_that_agree()

    def _group_sizes_that_agree(self) -> list[list[int]]:
        """Split the sizes into runs of neighbours at which the output is the same."""
        groups = [self._sizes[:1]]
        for smaller, size in pairwise(self._sizes):
            pairs = zip(self._trials[smaller], self._trials[size], strict=True)
            if any(outputs_differ(first, second, self._name) for first, second in pairs):
                groups.append([])
            groups[-1].append(size)
        return groups

    def _count_distinct(self, sizes: list[int]) -> int:
        """Count these sizes. All that hold a whole workgroup act alike, so of those only the smallest counts."""
        return sum(size < 2 * self._group_size for size in sizes)

    def find_fault(self) -> SizeFault | None:
        """Return what is wrong with an output that varies, or None if the shader seems to intend that."""
        if fault := next(self._find_ignored_ballot_words(), None):
            return fault
        # Take the shader to be written for the longest run of sizes that agree, and in a tie for the commonest size.
        usual = max(self.agreeing, key=lambda sizes: (self._count_distinct(sizes), _COMMONEST_SIZE in sizes))
        has_plateau = self._count_distinct(usual) > 1
        if not has_plateau and self._allows_for_size():
            return self._find_colliding_stores() or next(self._find_fixed_means(), None)
        wrong = [size for size in self._sizes if size not in usual]
        if not has_plateau and min(usual) < self._group_size:
            text = f"{self._name} changes with the size of the subgroup, and nothing behind it asks for that size"
        else:
            text = f"with subgroups of {in_words(wrong)}, {self._name} is not what it is with {in_words(usual)}"
        return SizeFault(self._choose_place_to_report(), wrong, text)

    def _choose_place_to_report(self) -> Instruction:
        """Return the last instruction behind the output, of the kind that is likeliest to be at fault."""
        with_values = [each for each in self._operations if each.opcode != Op.GroupNonUniformElect]
        suspects = with_values or self._operations or self._list_loads(SUBGROUP_BUILTINS) or self._writes
        return (suspects or self._flow.code)[-1]

    def _list_loads(self, builtins: Sequence[int]) -> list[Instruction]:
        """Return the loads of these built-ins that the output depends on."""
        places = {("builtin", builtin, 0) for builtin in builtins}
        loads = (each for each in self._behind if each.opcode == Op.Load)
        return [load for load in loads if places & self._flow.places_of(load.operand_ids()[0])]

    def _allows_for_size(self) -> bool:
        """Tell whether the code asks for the size, or has each subgroup take its place by an atomic."""
        takes_place = any(each.opcode == Op.AtomicIAdd and self._flow.ctx.users(each.id) for each in self._behind)
        elects = any(each.opcode == Op.GroupNonUniformElect for each in self._behind)
        return (takes_place and elects) or bool(self._list_loads(SIZE_BUILTINS))

    def _find_ignored_ballot_words(self) -> Iterator[SizeFault]:
        """Yield a fault for each ballot whose first word reaches the output, and whose last word in use does not."""
        for ballot in self._operations:
            if ballot.opcode not in (Op.GroupNonUniformBallot, Op.SubgroupBallotKHR):
                continue
            wrong = []
            for size in self._sizes:
                last_word = min(size, self._group_size) // _BALLOT_WORD - 1
                uses_first_word = last_word > 0 and self._depends_on_word(ballot, size, word=0)
                if uses_first_word and not self._depends_on_word(ballot, size, last_word):
                    wrong.append(size)
            if wrong:
                text = f"with subgroups of {in_words(wrong)}, {self._name} ignores the upper words of a ballot"
                yield SizeFault(ballot, wrong, text)

    def _depends_on_word(self, ballot: Instruction, size: int, word: int) -> bool:
        """Tell whether the output changes on any input when one word of a ballot is flipped."""
        for trial in self._trials[size]:
            runner, output = trial.setup.runner, _find_output(trial, self._name)
            assert isinstance(runner, SubgroupRunner)
            runner.flipped = ballot, word
            try:
                _, data = runner.run(trial.inputs, Controls())
            finally:
                runner.flipped = None
            if output and output.of(data).tobytes() != output.of(trial.data).tobytes():
                return True
        return False

    def _find_colliding_stores(self) -> SizeFault | None:
        """Return a fault if stores to a buffer collide at some sizes and not at others, even with equal values."""
        wrong = [size for size in self._sizes if any(map(_has_racing_buffer_stores, self._trials[size]))]
        if not wrong or wrong == self._sizes:
            return None
        text = f"with subgroups of {in_words(wrong)}, stores to {self._name} fall on the same places"
        return SizeFault((self._writes or self._flow.code)[-1], wrong, text)

    def _find_fixed_means(self) -> Iterator[SizeFault]:
        """Yield a fault where a subgroup's sum is divided by 32 or 64, unless that is the size of the workgroup."""
        for scaling in self._behind:
            divisor = self._find_constant_divisor(scaling)
            if divisor not in _DESKTOP_SIZES or divisor == prod(self._flow.interface.local_size):
                continue
            if any(map(_sums_whole_subgroup, self._flow.behind([scaling], by_control=False))):
                wrong = [size for size in self._sizes if size != divisor]
                yield SizeFault(
                    scaling, wrong, f"a sum over the subgroup is divided by {divisor:.0f}, whatever the size"
                )

    def _find_constant_divisor(self, instruction: Instruction) -> float:
        """Return the constant that an instruction divides by, also by multiplying with its reciprocal, or else 0."""
        if instruction.opcode not in (*_DIVISIONS, *_MULTIPLICATIONS):
            return 0
        _, constant = self._flow.ctx.constants.operands(instruction)
        value = float((constant.components or (constant,))[0].value) if constant else 0
        return 1 / value if value and instruction.opcode in _MULTIPLICATIONS else value


def _sums_whole_subgroup(instruction: Instruction) -> bool:
    if instruction.opcode not in _SUMS:
        return False
    _scope, _operation, _value, *cluster_size = instruction.args
    return not cluster_size


def _has_racing_buffer_stores(trial: AuditTrial) -> bool:
    of_buffers = (logged for logged in trial.trace.logs if not logged.log.of_workgroup)
    return any(logged.racing_writes(alike_within_groups=False) for logged in of_buffers)


def _find_output(trial: AuditTrial, name: str) -> Output | None:
    return next((each for each in trial.setup.outputs if each.field.name == name), None)


def outputs_differ(first: AuditTrial, second: AuditTrial, name: str) -> bool:
    """Tell whether the named output differs by more than rounding. Where atomics hand out places, order is ignored."""
    if not (output := _find_output(first, name)):
        return False
    left, right = output.of(first.data), output.of(second.data)
    if first.by_order or second.by_order:
        left, right = np.sort(left, axis=None), np.sort(right, axis=None)
    if left.dtype.kind != "f":
        return bool((left != right).any())
    tolerance = _ROUNDING[left.itemsize]
    return not np.allclose(left, right, rtol=tolerance, atol=tolerance * _ABSOLUTE_SHARE, equal_nan=True)
