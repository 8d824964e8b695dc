"""Works out which output elements the passes' contracts let a rewrite change.

A pass can have two kinds of contract. With an epsilon, it may *flip* a compare whose operand is inside that epsilon.
With a contract of rounding, it may change results as far as Vulkan allows.

`judge` makes an Allowance for each observation, and asks it about the elements that differ. A *stage* here is one pass
of a chain with the module that it made, and no shader stage. A `Use` is one step of the Job that runs a module under
test. To learn what flips can reach, an instrumented copy of a pass's input runs with those compares forced.
"""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Mask, Tolerance, mismatches
from gpuval.engine.bounds import Bounds, MeasuredBounds
from gpuval.engine.differences import Data, Difference, Output, differences, find_far_apart
from gpuval.engine.observation import Observation, union_of
from gpuval.engine.scenario import Binaries, Use, Workload
from gpuval.instrument.definedness import STAND_INS, DefinednessCheck
from gpuval.instrument.entry import validated
from gpuval.instrument.flips import FLIPS, MORE_FLIPS
from gpuval.instrument.influence import ByteMasks, mark_changes
from gpuval.instrument.launch import Inputs
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.instrument.tracer import Controls, Tracer
from gpuval.pairs.modules import little_endian
from gpuval.passes.sites.site import PassOutput

_COPY_ROUNDING = Tolerance(atol=1e-3, rtol=1e-3)  # an instrumented copy may round this much otherwise than its module
_NO_FLIP = 0  # the value of `Controls.flip` that forces no compare


class EpsilonStage(NamedTuple):
    """One pass with an epsilon, in one step that uses the module which it rewrote."""

    use: Use
    output: PassOutput
    tracer: Tracer  # of the module as this pass was given it


def list_epsilon_stages(workload: Workload) -> Iterator[EpsilonStage]:
    """Yield each pass of a workload that may flip a compare."""
    binaries = workload.originals
    for module, stage in _list_stages(workload):
        for use in workload.uses:
            if stage.epsilons and use.module == module:
                yield EpsilonStage(use, stage, _get_tracer(workload, use, binaries, stage))
        binaries = {**binaries, module: little_endian(stage.binary)}


def _list_stages(workload: Workload) -> list[tuple[str, PassOutput]]:
    """Return the output of each pass that changed something, with the name of its module."""
    return [(name, stage) for name, pair in workload.modules.items() for stage in pair.rewrite.stages if stage.sites]


def _get_tracer(workload: Workload, use: Use, binaries: Binaries, stage: PassOutput) -> Tracer:
    """Return the instrumented copy of the module as the passes before this one left it."""
    if binaries == workload.originals:
        return use.instrumented.tracer
    cache, key = use.instrumented.of_stages, tuple(binaries.values())
    if key not in cache:
        flow = use.pair.flow_in(little_endian(stage.given))
        cache[key] = validated(Tracer(flow, workload.launch(use, binaries), stage.epsilons, steering=False))
    return cache[key]


class _FlipEffects(Struct):
    """What happens when the compares whose operands are inside their epsilon are forced the other way."""

    changed: ByteMasks = {}  # the output bytes that change
    undefined: ByteMasks = {}  # those that become undefined
    unsteady: ByteMasks = {}  # those that change with no flip at all
    outputs: list[Data] = []  # of each forced run
    causes_faults: bool = False  # the shader then races or goes out of bounds


class _Ruling(Struct, frozen=True):
    """What the contracts of some passes say of the output bytes of one observation."""

    by_epsilon: ByteMasks = {}  # a flipped compare reaches it
    by_rounding: ByteMasks = {}  # it changed under a contract of rounding, as far as Vulkan allows
    forbidden: ByteMasks = {}  # some pass changed it outside its contract
    flips_cause_faults: bool = False

    def merge(self, other: "_Ruling") -> "_Ruling":
        """Return a ruling that has the marks of both."""
        return _Ruling(
            by_epsilon=union_of(self.by_epsilon, other.by_epsilon),
            by_rounding=union_of(self.by_rounding, other.by_rounding),
            forbidden=union_of(self.forbidden, other.forbidden),
            flips_cause_faults=self.flips_cause_faults or other.flips_cause_faults,
        )


class Allowance:
    """The elements of one observation that some pass may change by its contract, and that no pass changes otherwise.

    It follows the chain pass by pass, so that each change is laid to the pass that made it. That costs compiles, so
    nothing runs until an element is asked about.
    """

    def __init__(self, seen: Observation, bounded: bool = True) -> None:
        """With `bounded` false, what Vulkan allows is not worked out, and so excuses nothing."""
        self.bounded = bounded
        self.bounds = seen.bounds if bounded else Bounds()
        self._seen = seen
        self._workload = seen.scenario.workload
        self._stages = _list_stages(self._workload)
        self._has_epsilon = any(stage.epsilons for _, stage in self._stages)
        self._rounding_passes = dict.fromkeys(stage.name for _, stage in self._stages if stage.contract.rounding)

    def of(self, output: Output) -> Mask:
        """Return the elements of an output that any contract lets change."""
        return self.by_epsilon(output) | self.by_rounding(output)

    def by_epsilon(self, output: Output) -> Mask:
        """Return the elements that a flipped compare reaches."""
        if not self._has_epsilon:
            return np.zeros(output.field.shape, np.bool_)
        return output.any_byte(self._ruling.by_epsilon) & ~output.any_byte(self._ruling.forbidden)

    def by_rounding(self, output: Output) -> Mask:
        """Return the elements that changed within a contract of rounding."""
        return output.any_byte(self._ruling.by_rounding) & ~output.any_byte(self._ruling.forbidden)

    @property
    def flips_cause_faults(self) -> bool:
        """Tell whether the original itself races or goes out of bounds once its compares are flipped."""
        return self._has_epsilon and self._ruling.flips_cause_faults

    def describe(self) -> str:
        """Say in words how the contracts let values differ."""
        terms = []
        if self._has_epsilon:
            terms.append("where an operand is inside the epsilon")
        if self._rounding_passes:
            terms.append(f"as far as Vulkan allows, under the rounding contract of {', '.join(self._rounding_passes)}")
        return "only " + " or ".join(terms)

    @cached_property
    def _ruling(self) -> _Ruling:
        """Run the module as each pass left it, and hold what each pass changed to that pass's contract."""
        seen, ruling = self._seen, _Ruling()
        if not (self._has_epsilon or self._rounding_passes):
            return ruling
        binaries, before, ignored = self._workload.originals, seen.original, seen.ignored
        for index, (module, stage) in enumerate(self._stages):
            flips = _force_flips(seen, binaries, module, stage) if stage.epsilons else _FlipEffects()
            binaries = {**binaries, module: little_endian(stage.binary)}
            if index == len(self._stages) - 1:
                after = seen.rewrite
            else:
                _, next_stage = self._stages[index + 1]
                if _are_judged_together(stage, next_stage):
                    continue
                after = seen.runner.run(seen.scenario, binaries, f"output of {stage.spec}")
            ignored = union_of(ignored, flips.undefined)
            changes = differences(seen.outputs, before, after, ignored)
            ruling = ruling.merge(self._rule_on_pass(stage, changes, flips, flipped_earlier=ruling.by_epsilon))
            before = after
        return ruling

    def _rule_on_pass(
        self, stage: PassOutput, changes: list[Difference], flips: _FlipEffects, flipped_earlier: ByteMasks
    ) -> _Ruling:
        """Rule on what one pass changed. An element that its flips do not explain is either rounded or forbidden."""
        rounded: ByteMasks = {}
        tipped: ByteMasks = {}
        forbidden: ByteMasks = {}
        for change in changes:
            output = change.output
            size = len(self._seen.original[output.label])
            not_by_flips = change.within(~_find_explained_by_flips(change, stage, flips))
            for rest in self.bounds.drop_accepted([not_by_flips]):
                outside_contract = rest.where
                if stage.contract.rounding:
                    outside_contract = self._find_beyond_rounding(rest, flipped_earlier)
                    output.mark(rounded, rest.where & ~outside_contract, size)
                elif stage.epsilons and stage.sites <= stage.sites_with_epsilon:
                    outside_contract = rest.where & ~self._find_tipped_by_rounding(rest)
                    output.mark(tipped, rest.where & ~outside_contract, size)
                output.mark(forbidden, outside_contract, size)
        return _Ruling(
            by_epsilon=union_of(flips.changed, flips.undefined, tipped),
            by_rounding=rounded,
            forbidden=union_of(forbidden, flips.unsteady),
            flips_cause_faults=flips.causes_faults,
        )

    def _find_tipped_by_rounding(self, change: Difference) -> Mask:
        """Return the elements that jumped between two outcomes which the original's own rounding can each give.

        An operand that is zero but for rounding may be exactly zero in the instrumented copy, where nothing flips it,
        and inside the epsilon in the modules themselves.
        """
        jumped = change.where & find_far_apart(change.output, change.original, change.rewrite)
        if not jumped.any():
            return jumped
        classed = self.bounds.between_modules.classify(change.output, change.original, change.rewrite, jumped)
        return jumped & (classed.leeway == Leeway.ROUNDING) if classed else np.zeros_like(jumped)

    def _find_beyond_rounding(self, change: Difference, flipped_earlier: ByteMasks) -> Mask:
        """Return the elements that changed by more than Vulkan allows."""
        seen = self._seen
        output = replace(change.output, tolerance=dataclasses.replace(change.output.tolerance, vulkan=True))
        beyond = self.bounds.find_misses(output, change.original, change.rewrite, ignored=~change.where)
        # Where an earlier pass flipped a compare, the original's bounds are those of another path. Try the rewrite's.
        flipped = beyond & output.any_byte(flipped_earlier)
        if not (self.bounded and flipped.any()):
            return beyond
        of_rewrite = MeasuredBounds(seen.runner.pool, seen.runner.device, seen.scenario, of_rewrite=True)
        still_beyond = of_rewrite.find_misses(output, change.original, change.rewrite, ignored=~flipped)
        self.bounds.left_open += of_rewrite.left_open  # so that a failure to measure them becomes a doubt
        return (beyond & ~flipped) | still_beyond


def _find_explained_by_flips(change: Difference, stage: PassOutput, flips: _FlipEffects) -> Mask:
    """Return the elements of an output whose change by this pass can be laid to its flipped compares."""
    reached = change.output.any_byte(flips.changed)
    if stage.sites <= stage.sites_with_epsilon:
        return reached
    # The pass changed more than compares, so its value must be one that flips alone gave in some forced run.
    given_by_some_run = np.zeros_like(reached)
    for data in flips.outputs:
        given_by_some_run |= ~mismatches(change.output.of(data), change.rewrite, _COPY_ROUNDING)
    return reached & given_by_some_run


def _force_flips(seen: Observation, binaries: Binaries, module: str, stage: PassOutput) -> _FlipEffects:
    """Run the input of one pass with its compares flipped in each way, in each step that uses the module."""
    workload, inputs = seen.scenario.workload, seen.scenario.inputs
    effects = _FlipEffects()
    # The last run has no flip, like the plain one before them all, and so shows what changes by itself.
    flips = (*FLIPS, *MORE_FLIPS, _NO_FLIP) if seen.thorough else (*FLIPS, _NO_FLIP)
    controls = [Controls(flip=flip, logging=True, stores_nan=True) for flip in (_NO_FLIP, *flips)]
    for use in workload.uses:
        if use.module != module:
            continue
        check = seen.runner.definedness(_get_tracer(workload, use, binaries, stage))
        runs = check.runs(inputs, controls)  # these are read for their traces too, which an Influence does not give
        plain_trace, plain = next(runs)
        plain_faults = plain_trace.faults_in_logs()
        for flip, (trace, data) in zip(flips, runs, strict=True):
            if flip == _NO_FLIP:
                mark_changes(effects.unsteady, plain, data)
            else:
                mark_changes(effects.changed, plain, data)
            effects.outputs.append({**seen.original, **data})
            new_race = any(new and not old for old, new in zip(plain_faults, trace.faults_in_logs(), strict=True))
            effects.causes_faults |= new_race or trace.overruns > plain_trace.overruns
            if trace.met_undefined and data != plain:
                effects.undefined = union_of(effects.undefined, _find_undefined_with_flip(check, inputs, flip))
        if check.tracer.stored_nan.used:
            # In a normalised image, a NaN may be stored as the very number that it replaces. These runs mark it.
            moved = check.influence(inputs).moved_by(*(Controls(flip=flip) for flip in flips if flip != _NO_FLIP))
            effects.changed = union_of(effects.changed, moved)
    return effects


def _find_undefined_with_flip(check: DefinednessCheck, inputs: Inputs, flip: int) -> ByteMasks:
    """Return the bytes of a flipped run's outputs that change when undefined values are given stand-ins."""
    with_stand_ins = (check.with_stand_ins(each)._replace(flip=flip, stores_nan=True) for each in STAND_INS)
    return check.influence(inputs, plain=Controls(flip=flip, stores_nan=True)).moved_by(*with_stand_ins)


def _are_judged_together(stage: PassOutput, following: PassOutput) -> bool:
    """Tell whether two passes in a row need no run between them: both are exact, or both may round."""
    return not (stage.epsilons or following.epsilons) and stage.contract.rounding == following.contract.rounding
