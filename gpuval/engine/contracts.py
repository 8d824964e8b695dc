"""Which output elements the passes' contracts let change. That is by a compare near zero, or by rounding."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from msgspec import Struct, structs

from gpuval.compare.arrays import Mask, Tolerance, mismatches
from gpuval.engine.bounds import Bounds, MeasuredBounds
from gpuval.engine.differences import Data, Difference, Output, differences
from gpuval.engine.execute import Observation, union_of
from gpuval.engine.scenario import Binaries, Use
from gpuval.instrument.definedness import STAND_INS, ByteMasks, mark_changes
from gpuval.instrument.entry import validated
from gpuval.instrument.flips import FLIPS, MORE_FLIPS
from gpuval.instrument.tracer import Controls, Tracer
from gpuval.pairs.modules import little_endian
from gpuval.passes.sites.site import PassOutput

_ROUNDING = Tolerance(atol=1e-3, rtol=1e-3)  # between an instrumented copy and the module itself


class _FlipReach(Struct):
    """What follows from forcing the compares whose operands are inside their epsilon."""

    changed: ByteMasks = {}
    undefined: ByteMasks = {}
    unsteady: ByteMasks = {}  # changes with no flip at all
    outcomes: list[Data] = []
    faults: bool = False


class _Ruling(Struct):
    """What the contracts of a chain of passes say of one observation."""

    near_zero: ByteMasks = {}  # a flipped compare reaches it
    rounded: ByteMasks = {}  # it changed under a rounding contract, as far as Vulkan allows
    forbidden: ByteMasks = {}  # a pass changed it otherwise
    faults: bool = False


class Allowance:
    """The elements of one observation that some pass may change by its contract, and that no pass changes otherwise.

    It goes through the chain pass by pass, so that each change is laid to the pass that made it. That costs compiles,
    so it waits until it is asked.
    """

    def __init__(self, seen: Observation, bounded: bool = True) -> None:
        self.bounded, self.bounds = bounded, seen.bounds if bounded else Bounds()
        self._seen, self._workload = seen, seen.scenario.workload
        self._stages = [
            (name, stage)
            for name, modules in self._workload.modules.items()
            for stage in modules.rewrite.stages
            if stage.sites
        ]

    def of(self, output: Output) -> Mask:
        return self.near_zero(output) | self.rounded(output)

    def near_zero(self, output: Output) -> Mask:
        if not any(stage.epsilons for _, stage in self._stages):
            return np.zeros(output.field.shape, np.bool_)
        return output.any_byte(self._ruling.near_zero) & ~output.any_byte(self._ruling.forbidden)

    def rounded(self, output: Output) -> Mask:
        return output.any_byte(self._ruling.rounded) & ~output.any_byte(self._ruling.forbidden)

    @property
    def terms(self) -> str:
        """How the contracts let values differ, in words."""
        rounding = dict.fromkeys(stage.name for _, stage in self._stages if stage.contract.rounding)
        terms = ["where an operand is inside the epsilon"] * any(stage.epsilons for _, stage in self._stages)
        terms += [f"as far as Vulkan allows, under the rounding contract of {', '.join(rounding)}"] * bool(rounding)
        return "only " + " or ".join(terms)

    @property
    def leads_to_faults(self) -> bool:
        """Whether the original itself races or goes out of bounds once its compares are flipped."""
        return any(stage.epsilons for _, stage in self._stages) and self._ruling.faults

    @cached_property
    def _ruling(self) -> _Ruling:
        seen, stages, ruling = self._seen, self._stages, _Ruling()
        binaries, data, ignored = self._workload.originals, seen.original, seen.ignored
        for at, (name, stage) in enumerate(stages if any(s.epsilons or s.contract.rounding for _, s in stages) else ()):
            reach = self._flip_reach(binaries, name, stage) if stage.epsilons else _FlipReach()
            binaries, last = {**binaries, name: little_endian(stage.binary)}, at == len(stages) - 1
            if not last and _judged_together(stage, stages[at + 1][1]):
                continue
            after = seen.rewrite if last else seen.runner.run(seen.scenario, binaries, f"output of {stage.spec}")
            ignored, ruling.faults = union_of(ignored, reach.undefined), ruling.faults or reach.faults
            for each in differences(seen.outputs, data, after, ignored):
                excused, size = each.output.any_byte(reach.changed), len(data[each.output.label])
                if stage.sites > stage.sites_with_epsilon:
                    # The pass changed more than compares, so its value must be one that flips alone can give.
                    misses = [
                        mismatches(each.output.of(outcome), each.rewrite, _ROUNDING) for outcome in reach.outcomes
                    ]
                    excused &= ~np.logical_and.reduce(misses, initial=True)
                for rest in self.bounds.unaccepted([each.within(~excused)]):
                    beyond = self._beyond_rounding(rest, ruling) if stage.contract.rounding else rest.where
                    rest.output.mark(ruling.rounded, rest.where & ~beyond, size)
                    rest.output.mark(ruling.forbidden, beyond, size)
            ruling.near_zero = union_of(ruling.near_zero, reach.changed, reach.undefined)
            ruling.forbidden = union_of(ruling.forbidden, reach.unsteady)
            data = after
        return ruling

    def _beyond_rounding(self, found: Difference, so_far: _Ruling) -> Mask:
        seen = self._seen
        output = structs.replace(found.output, tolerance=replace(found.output.tolerance, vulkan=True))
        beyond = self.bounds.differing(output, found.original, found.rewrite, ~found.where)
        # Where an earlier pass tipped a compare, the original's bounds are those of another path.
        if self.bounded and (flipped := beyond & output.any_byte(so_far.near_zero)).any():
            theirs = MeasuredBounds(seen.runner.pool, seen.runner.device, seen.scenario, of_rewrite=True)
            beyond = beyond & ~flipped | theirs.differing(output, found.original, found.rewrite, ~flipped)
        return beyond

    def _flip_reach(self, binaries: Binaries, module: str, stage: PassOutput) -> _FlipReach:
        seen, reach = self._seen, _FlipReach()
        flips = (0, *FLIPS, *MORE_FLIPS * seen.thorough, 0)
        for use in self._workload.uses:
            if use.module != module:
                continue
            tracer = (
                use.instrumented.tracer if binaries == self._workload.originals else self._tracer(use, binaries, stage)
            )
            check = seen.runner.definedness(tracer)
            flipped = [Controls(flip=flip, logging=True, stores_nan=True) for flip in flips]
            runs = check.runs(seen.scenario.inputs, flipped)
            first, plain = next(runs)
            before, marked = first.faults_in_logs(), check.with_nan_marked(seen.scenario.inputs)
            for flip, (trace, data) in zip(flips[1:], runs, strict=True):
                mark_changes(reach.changed if flip else reach.unsteady, plain, data)
                if flip:  # a NaN may be stored as the very number that it replaces
                    mark_changes(reach.changed, marked, check.with_nan_marked(seen.scenario.inputs, flip))
                reach.outcomes.append({**seen.original, **data})
                races = any(new and not old for old, new in zip(before, trace.faults_in_logs(), strict=True))
                reach.faults |= races or trace.overruns > first.overruns
                if trace.met_undefined and data != plain:
                    controls = [check.with_stand_ins(each)._replace(flip=flip, stores_nan=True) for each in STAND_INS]
                    for _, other in check.runs(seen.scenario.inputs, controls):
                        mark_changes(reach.undefined, data, other)
        return reach

    def _tracer(self, use: Use, binaries: Binaries, stage: PassOutput) -> Tracer:
        """Of the module as earlier passes left it."""
        made, key = use.instrumented.of_stages, tuple(binaries.values())
        if key not in made:
            flow, launch = use.pair.flow_in(little_endian(stage.given)), self._workload.launch(use, binaries)
            made[key] = validated(Tracer(flow, launch, stage.epsilons, steering=False))
        return made[key]


def _judged_together(stage: PassOutput, following: PassOutput) -> bool:
    """Passes in a row that are all exact, or that all may round, need no run between them."""
    return not (stage.epsilons or following.epsilons) and stage.contract.rounding == following.contract.rounding
