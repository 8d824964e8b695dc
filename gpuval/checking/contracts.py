"""Which output elements the passes' contracts let change. So far there is one contract: results near zero."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpuval.checking.bounds import Bounds
from gpuval.checking.differences import Data, Output, differences
from gpuval.checking.execute import Observation, union_of
from gpuval.checking.modules import little_endian
from gpuval.checking.scenario import Binaries, Use
from gpuval.compare.arrays import Mask, Tolerance, mismatches
from gpuval.instrument.definedness import STAND_INS, ByteMasks, mark_changes
from gpuval.instrument.entry import validated
from gpuval.instrument.flips import FLIPS, MORE_FLIPS
from gpuval.instrument.tracer import Controls, Tracer
from gpuval.passes.sites.site import PassOutput

_ROUNDING = Tolerance(atol=1e-3, rtol=1e-3)  # between an instrumented copy and the module itself


@dataclass
class _FlipReach:
    """What follows from forcing the compares whose operands are inside their epsilon."""

    changed: ByteMasks = field(default_factory=dict)
    undefined: ByteMasks = field(default_factory=dict)
    unsteady: ByteMasks = field(default_factory=dict)  # changes with no flip at all
    outcomes: list[Data] = field(default_factory=list)
    faults: bool = False


class Allowance:
    """The elements of one observation that a flipped compare reaches, and that no other pass changes.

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
        return output.any_byte(self._ruling[0]) & ~output.any_byte(self._ruling[1])

    @property
    def leads_to_faults(self) -> bool:
        """Whether the original itself races or goes out of bounds once its compares are flipped."""
        return self._ruling[2]

    @cached_property
    def _ruling(self) -> tuple[ByteMasks, ByteMasks, bool]:
        """What a flip reaches, what changed without one, and whether a flip leads to a fault."""
        seen, stages = self._seen, self._stages
        allowed, forbidden, faults = ByteMasks(), ByteMasks(), False
        binaries, data, ignored = self._workload.originals, seen.original, seen.ignored
        for at, (name, stage) in enumerate(stages if any(stage.epsilons for _, stage in stages) else ()):
            reach = self._flip_reach(binaries, name, stage) if stage.epsilons else _FlipReach()
            binaries, last = {**binaries, name: little_endian(stage.binary)}, at == len(stages) - 1
            if not (stage.epsilons or last or stages[at + 1][1].epsilons):
                continue
            after = seen.rewrite if last else seen.runner.run(seen.scenario, binaries, f"output of {stage.spec}")
            ignored, faults = union_of(ignored, reach.undefined), faults or reach.faults
            allowed, forbidden = union_of(allowed, reach.changed, reach.undefined), union_of(forbidden, reach.unsteady)
            for each in differences(seen.outputs, data, after, ignored):
                excused = each.output.any_byte(reach.changed)
                if stage.sites > stage.sites_with_epsilon:
                    # The pass changed more than compares, so its value must be one that flips alone can give.
                    misses = [
                        mismatches(each.output.of(outcome), each.rewrite, _ROUNDING) for outcome in reach.outcomes
                    ]
                    excused &= ~np.logical_and.reduce(misses, initial=True)
                for rest in self.bounds.unaccepted([each.within(~excused)]):
                    rest.output.mark(forbidden, rest.where, len(data[rest.output.label]))
            data = after
        return allowed, forbidden, faults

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
            runs = check.runs(seen.scenario.inputs, [Controls(flip=flip, logging=True) for flip in flips])
            first, plain = next(runs)
            before = first.faults_in_logs()
            for flip, (trace, data) in zip(flips[1:], runs, strict=True):
                mark_changes(reach.changed if flip else reach.unsteady, plain, data)
                reach.outcomes.append({**seen.original, **data})
                races = any(new and not old for old, new in zip(before, trace.faults_in_logs(), strict=True))
                reach.faults |= races or trace.overruns > first.overruns
                if trace.met_undefined and data != plain:
                    controls = [check.with_stand_ins(each)._replace(flip=flip) for each in STAND_INS]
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
