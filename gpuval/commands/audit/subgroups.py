"""Runs a shader at every size of subgroup, and tells an output that goes wrong from one that follows the size."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod

import numpy as np
from msgspec.structs import replace

from gpuval.commands.audit.evidence import HazardKey, RiskEvidence
from gpuval.commands.audit.inputs import TrialMaker
from gpuval.commands.audit.races import race_hazards, races_in
from gpuval.commands.audit.showing import inputs_behind, may_write
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.compare.arrays import Mask
from gpuval.engine.differences import Output
from gpuval.harness.inputs.plausible import words_of
from gpuval.instrument.definedness import Run
from gpuval.instrument.risks.runs import SubgroupRunner
from gpuval.instrument.risks.subgroup_log import (
    SIZE_BUILTINS,
    SUBGROUP_BUILTINS,
    is_reached_by_all,
    is_subgroup_operation,
)
from gpuval.instrument.subgroups import find_subgroup_barriers
from gpuval.instrument.tracer import Controls
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

SIZES = (4, 8, 16, 32, 64, 128)
_PLAUSIBLE_INPUTS = 3
_ROUNDING = {2: 2e-2, 4: 1e-3, 8: 1e-9}  # by the bytes of a float: sums in another order may differ by this share
_WORD = 32
_SUMS = (Op.GroupNonUniformFAdd, Op.GroupNonUniformIAdd)
_SCALING: dict[int, int] = {Op.FDiv: 1, Op.UDiv: 1, Op.SDiv: 1, Op.FMul: -1, Op.VectorTimesScalar: -1}  # as a power
_FIX = "make no assumption about gl_SubgroupSize, or require a size when the pipeline is made"


def in_words(sizes: Sequence[int]) -> str:
    return " and ".join(filter(None, (", ".join(map(str, sizes[:-1])), str(sizes[-1]))))


class SubgroupAudit:
    """Of one entry point."""

    def __init__(self, maker: TrialMaker, trials: Sequence[AuditTrial]) -> None:
        self._maker, self._flow = maker, trials[0].flow
        self.doubts: list[Doubt] = []
        self.notes: list[str] = []
        self._native = _chosen(trials)
        self.sizes = self._sizes()
        self._faithful = self._faithful_sizes()
        self.trials = {size: [maker.again(each, size) for each in self._native] for size in self.sizes}

    def _sizes(self) -> list[int]:
        flow = self._flow
        for constant in flow.interface.spec:
            words, value = words_of(constant.name), flow.layout.spec.get(constant.spec_id, constant.bits)
            if (
                {"subgroup", "warp", "wave"} & {*words[:1]}
                and words[1:] in ([], ["size"], ["width"])
                and value in SIZES
            ):
                text = f"only subgroups of {value} were tried, as the application is taken to set {constant.name}"
                self.doubts.append(Doubt(DoubtKind.UNOBSERVABLE, text))
                return [value]
        return list(SIZES)

    def _faithful_sizes(self) -> list[int]:
        """Those whose values are right. A barrier in a branch holds together no more than the device's own subgroup."""
        flow, native = self._flow, max(self._native[0].trace.subgroup_size, SIZES[0])
        in_branch = not all(is_reached_by_all(flow, i) for i in find_subgroup_barriers(flow))
        if not (in_branch and any(race.within_group for each in self._native for race in races_in(each, 1))):
            return self.sizes
        text = f"with subgroups above {native} only races were looked for, as a subgroup barrier stands in a branch"
        self.doubts.append(Doubt(DoubtKind.UNOBSERVABLE, text))
        return [size for size in self.sizes if size <= native] or self.sizes[:1]

    def merged_with(self, native: Mapping[HazardKey, Hazard]) -> dict[HazardKey, Hazard]:
        """What is undefined or races at some sizes only is a matter of the subgroup."""
        by_size, found = {size: self._hazards_at(size) for size in self.sizes}, dict(native)
        if len(self.sizes) < len(SIZES):  # the device's own size may be one that the shader is not meant for
            found = {key: each for key, each in native.items() if not is_subgroup_operation(key[0])}
        for key in dict.fromkeys(key for own in by_size.values() for key in own):
            sizes = [size for size, own in by_size.items() if key in own]
            hazard = by_size[sizes[0]][key]
            if sizes == (self.sizes if hazard.kind is HazardKind.RACE else self._faithful):
                found.setdefault(key, hazard)
            else:
                text = f"with subgroups of {in_words(sizes)}, {hazard.text}"
                inputs = {"subgroup size": str(sizes[0]), **hazard.inputs}
                found[key] = replace(hazard, kind=HazardKind.SUBGROUP, text=text, inputs=inputs, fix=_FIX)
        spoilt = {name for own in by_size.values() for each in own.values() for name in each.outputs}
        spoilt |= {name.rpartition(".")[0] for name in spoilt}  # one component stands for its vector
        outputs = (each for each in self._native[0].setup.outputs if each.field.name not in spoilt)
        return found | dict(pair for output in outputs for pair in self._by_value(output.field.name))

    def _hazards_at(self, size: int) -> dict[HazardKey, Hazard]:
        evidence = RiskEvidence()
        for trial in self.trials[size] if size in self._faithful else ():
            evidence.add(trial)
        found = dict(evidence.hazards()) | race_hazards(self.trials[size], size)
        return {key: hazard for key, hazard in found.items() if not hazard.extreme}

    def _differ(self, name: str, first: int, second: int) -> bool:
        pairs = zip(self.trials[first], self.trials[second], strict=True)
        return any(_unlike(a, b, name).any() for a, b in pairs)

    def _by_value(self, name: str) -> Iterator[tuple[HazardKey, Hazard]]:
        flow = self._flow
        alike = [[self.sizes[0]]]
        for before, size in pairwise(self._faithful):
            if self._differ(name, before, size):
                alike.append([])
            alike[-1].append(size)
        if len(alike) == 1:
            return
        output = next(each for each in self._native[0].setup.outputs if each.field.name == name)
        behind = flow.behind(writes := [i for i in flow.output_writes if may_write(self._native[0], i, output)])
        operations = [i for i in flow.code if i in behind and is_subgroup_operation(i)]
        asking = [i for i in flow.code if i in behind and _reads(flow, i, SUBGROUP_BUILTINS)]
        # Subgroups that hold a whole workgroup are all alike, which says nothing of what the author meant.
        whole = prod(flow.interface.local_size) if flow.interface.entry.has_workgroups else SIZES[-1]
        usual = max(alike, key=lambda sizes: (sum(size < 2 * whole for size in sizes), _WORD in sizes))
        plateau = sum(size < 2 * whole for size in usual) > 1
        by_design = not plateau and _allows_for_size(flow, behind)
        # Places that are made for one size collide at another, even if all store the same value there.
        apart = [size for size in self._faithful if not any(map(_stores_collide, self.trials[size]))]
        if dropped := next(self._dropped_lanes(name, operations), None):
            at, wrong = dropped
            text = f"with subgroups of {in_words(wrong)}, {name} ignores the upper words of a ballot"
        elif by_design and 0 < len(apart) < len(self._faithful):
            at, wrong = (writes or flow.code)[-1], [size for size in self._faithful if size not in apart]
            text = f"with subgroups of {in_words(wrong)}, stores to {name} fall on the same places"
        elif by_design and (mean := next(_fixed_means(flow, behind), None)):
            at, wrong = mean[0], [size for size in self._faithful if size != mean[1]]
            text = f"a sum over the subgroup is divided by {mean[1]}, whatever the size"
        elif by_design:
            self.notes.append(f"{name} follows the size of the subgroup, which the shader seems to intend")
            return
        else:
            values = [i for i in operations if i.opcode != Op.GroupNonUniformElect]
            at = (values or operations or asking or writes or flow.code)[-1]
            wrong = [size for size in self._faithful if size not in usual]
            text = f"with subgroups of {in_words(wrong)}, {name} is not what it is with {in_words(usual)}"
            if not plateau and usual[0] < whole:
                text = f"{name} changes with the size of the subgroup, and nothing behind it asks for that size"
        inputs = {"subgroup size": str(wrong[0]), **inputs_behind(self._native[0], at.operand_ids(), 0)}
        hazard = Hazard(
            kind=HazardKind.SUBGROUP, location=flow.where(at), text=text, outputs=(name,), inputs=inputs, fix=_FIX
        )
        yield (at, name), hazard

    def _dropped_lanes(self, name: str, operations: Sequence[Instruction]) -> Iterator[tuple[Instruction, list[int]]]:
        """The ballots whose first word reaches the output, and whose word for the last lanes does not."""
        flow = self._flow
        lanes = prod(flow.interface.local_size) if flow.interface.entry.has_workgroups else SIZES[-1]

        def matters(ballot: Instruction, size: int, word: int) -> bool:
            return any(_follows(trial, name, ballot, word) for trial in self.trials[size])

        for ballot in (i for i in operations if i.opcode in (Op.GroupNonUniformBallot, Op.SubgroupBallotKHR)):
            wide = (size for size in self._faithful if min(size, lanes) >= 2 * _WORD and matters(ballot, size, 0))
            if wrong := [size for size in wide if not matters(ballot, size, min(size, lanes) // _WORD - 1)]:
                yield ballot, wrong

    def really_run(self, run: Run, device: str, spoilt: bool) -> int:
        """The size of a device's own subgroups. Unless `spoilt` by a hazard, its outputs must be the emulation's."""
        real = self._maker.again(self._native[0], run=run)
        size = real.trace.subgroup_size
        # Which pixels or vertices share a subgroup is for each driver to choose.
        if size in self._faithful and self._flow.interface.entry.has_workgroups and not spoilt:
            names = (each.field.name for each in real.setup.outputs)
            if name := next((each for each in names if _unlike(real, self.trials[size][0], each).any()), None):
                text = f"{name} is not the same on {device} as with its subgroups of {size} emulated"
                self.doubts.append(Doubt(DoubtKind.UNJUDGED, text))
        return size


def _chosen(trials: Sequence[AuditTrial]) -> list[AuditTrial]:
    """A few plausible inputs, and those that ran other code."""
    usable = [each for each in trials if each.likelihood is not Likelihood.EXTREME]
    usable.sort(key=lambda each: (each.likelihood.value, not each.setup.shape))
    chosen = usable[:_PLAUSIBLE_INPUTS]
    for trial in usable[_PLAUSIBLE_INPUTS:]:
        if trial.trace.origins().difference(*(each.trace.origins() for each in chosen)):
            chosen.append(trial)
    return chosen


def _allows_for_size(flow: Flow, behind: set[Instruction]) -> bool:
    """Whether the code behind an output asks for the size, or has each subgroup take its place by an atomic."""
    takes_place = any(i.opcode == Op.AtomicIAdd and flow.ctx.users(i.id) for i in behind)
    elects = any(i.opcode == Op.GroupNonUniformElect for i in behind)
    return (takes_place and elects) or any(_reads(flow, i, SIZE_BUILTINS) for i in behind)


def _stores_collide(trial: AuditTrial) -> bool:
    return any(log.racing_writes(False) for log in trial.trace.logs if not log.log.of_workgroup)


def _fixed_means(flow: Flow, behind: set[Instruction]) -> Iterator[tuple[Instruction, int]]:
    """Where a subgroup's sum is divided by a desktop's size of subgroup, which is not that of the workgroup."""
    for i in flow.code:
        constant = flow.ctx.constants.get(i.args[1]) if i in behind and i.opcode in _SCALING else None
        value = (constant.components or (constant,))[0].value if constant else None
        for size in {32, 64} - {prod(flow.interface.local_size)} if value else ():
            sums = (each for each in flow.behind([i], by_control=False) if each.opcode in _SUMS and not each.args[3:])
            if value == size ** _SCALING[i.opcode] and any(sums):
                yield i, size


def _reads(flow: Flow, i: Instruction, builtins: Sequence[int]) -> bool:
    return i.opcode == Op.Load and any(p[0] == "builtin" and p[1] in builtins for p in flow.places_of(i.args[0]))


def _output(trial: AuditTrial, name: str) -> Output | None:
    return next((each for each in trial.setup.outputs if each.field.name == name), None)


def _unlike(first: AuditTrial, second: AuditTrial, name: str) -> Mask:
    """Where atomics hand out the places, the values may come in any order."""
    if not (output := _output(first, name)):
        return np.zeros(0, np.bool_)
    a, b = (output.of(each.data) for each in (first, second))
    if first.by_order or second.by_order:
        a, b = np.sort(a, axis=None), np.sort(b, axis=None)
    if a.dtype.kind != "f":
        return np.asarray(a != b)
    return ~np.isclose(a, b, _ROUNDING[a.itemsize], _ROUNDING[a.itemsize] / 8, equal_nan=True)


def _follows(trial: AuditTrial, name: str, ballot: Instruction, word: int) -> bool:
    runner, output = trial.setup.runner, _output(trial, name)
    assert isinstance(runner, SubgroupRunner)
    runner.flipped = ballot, word
    try:
        data = runner.run(trial.inputs, Controls())[1]
    finally:
        runner.flipped = None
    return output is not None and output.of(data).tobytes() != output.of(trial.data).tobytes()
