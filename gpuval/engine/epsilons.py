"""Finds an epsilon that swallows real values.

A pass with an epsilon may flip a compare whose operand is inside it. That is `intended` for the inputs that gpuval put
there on purpose. It is a fault where the user's own inputs, or ordinary ones, flip the compare and change an output by
more than rounding. A *survey* draws such inputs for one compare, and counts its flips (`engine/ordinary_flips.py`).
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from functools import cached_property

from gpuval.engine.contracts import Allowance, EpsilonStage, list_epsilon_stages
from gpuval.engine.differences import not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.ordinary_flips import FlipCount, count_flips
from gpuval.engine.scenario import EntryKey, Scenario
from gpuval.instrument.entry import validated
from gpuval.instrument.flips import FLIPS
from gpuval.instrument.influence import ByteMasks, mark_changes
from gpuval.instrument.smallest_operand import find_smallest_operand
from gpuval.instrument.tracer import Controls, Tracer
from gpuval.verdict.element_class import ElementClass

_SURVEYS_FOR_A_COMPARE = 3  # each starts from another input that reached it
_INPUTS_TO_EXAMINE = 3  # of those on which a compare flips too often
_LEAST_EPSILON = 1e-30  # operands that come this near to the denormals leave only the exact form safe
_TWO_DIGITS = Context(prec=2, rounding=ROUND_DOWN)


class EpsilonSurvey:
    """Looks into each flip that changed an output, on one device."""

    def __init__(self) -> None:
        # How often each was surveyed: by entry point, pass, the compare's origin, and point of a sweep.
        self._surveys = Counter[tuple[EntryKey, str, int | None, int]]()

    def propose_trials(self, seen: Observation, cured_outputs: Collection[str]) -> Iterator[tuple[Scenario, Oracle]]:
        """Yield scenarios on which a compare flips real values, each with the oracle that accuses what that changes.

        `seen` is an observation in which the modules differ within a contract. An output in which the rewrite cures
        this device is left alone.
        """
        scenario, builder = seen.scenario, seen.scenario.workload.builder
        point = builder.pins.point if builder else 0
        for stage in list_epsilon_stages(scenario.workload):
            origins = (compare.origin for compare in stage.tracer.probes.watches)
            keys = {origin: (stage.use.entry_key, stage.output.spec, origin, point) for origin in origins}
            if all(self._surveys[key] >= _SURVEYS_FOR_A_COMPARE for key in keys.values()):
                continue
            check = seen.runner.definedness(stage.tracer)
            ((trace, _),) = check.runs(scenario.inputs, [Controls()])
            flipped = []
            for compare, watch in trace.tracer.probes.watches.items():
                key = keys[compare.origin]
                has_flipped = watch.flips is not None and trace.records[:, watch.flips].any()
                if has_flipped and self._surveys[key] < _SURVEYS_FOR_A_COMPARE:
                    self._surveys[key] += 1
                    flipped.append(compare)
            if not flipped:
                continue
            for count in count_flips(scenario, check, trace, flipped):
                if count.flips_users_values or count.flips_ordinary_values:
                    oracle = SwallowedValues(seen.runner, stage, count, cured_outputs)
                    for inputs in count.inputs[:_INPUTS_TO_EXAMINE]:
                        yield Scenario(scenario.workload, inputs, given=not builder), oracle


@dataclass(eq=False)
class SwallowedValues(Oracle):
    """Accuses the elements that one compare's flips change by more than Vulkan lets rounding change them."""

    runner: ScenarioRunner
    stage: EpsilonStage
    count: FlipCount
    cured_outputs: Collection[str]

    @property
    def _epsilon(self) -> float:
        return self.stage.tracer.probes.watched[self.count.compare.origin or 0]

    @cached_property
    def _flipping_copy(self) -> Tracer:
        """Return a copy that can flip this compare, and no other."""
        tracer = self.stage.tracer
        only_this_compare = {self.count.compare.origin or 0: self._epsilon}
        return validated(Tracer(tracer.flow, tracer.launch, only_this_compare, steering=False))

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        unequal = [found for found in seen.unequal if found.output.field.name not in self.cured_outputs]
        if not unequal:
            return
        reached = self._mark_effects_of_flips(seen)
        wrong = []
        for found in not_empty(found.within(found.output.any_byte(reached)) for found in unequal):
            if allowance.bounded:
                bounds = allowance.bounds.between_modules
                classed = bounds.classify(found.output, found.original, found.rewrite, found.where)
                beyond = classed.beyond if classed else ~bounds.leave_open(found.original, found.rewrite, found.where)
                found = found.within(beyond)
            wrong.append(found)
        if wrong := not_empty(wrong):
            yield Elements(ElementClass.BROKEN, self._reason, wrong, location=self._location)

    def _mark_effects_of_flips(self, seen: Observation) -> ByteMasks:
        """Mark the output bytes that change when this compare is forced either way. The first run forces nothing."""
        controls = [Controls(flip=flip, stores_nan=True) for flip in (0, *FLIPS)]
        (_, plain), *flipped = self.runner.definedness(self._flipping_copy).runs(seen.scenario.inputs, controls)
        marks = ByteMasks()
        for _, data in flipped:
            mark_changes(marks, plain, data)
        return marks

    @property
    def _location(self) -> str:
        return self.stage.tracer.flow.where(self.count.compare)

    @cached_property
    def _reason(self) -> str:
        """Say how often the compare flips, and find the largest epsilon that would have left these inputs alone."""
        count, tracer = self.count, self.stage.tracer
        flipped = f"{count.flips / count.executions:.0%} of its executions on ordinary inputs"
        if count.flips_in_most_invocations:
            flipped = f"in {count.invocations_with_flips / count.invocations:.0%} of invocations on ordinary inputs"
        if count.flips_users_values:
            flipped = "on the inputs that you gave"
        run = self.runner.run_instrumented
        smallest = find_smallest_operand(tracer.flow, tracer.launch, run, count.compare, self._epsilon, count.inputs)
        safe = float(_TWO_DIGITS.create_decimal(smallest)) if smallest >= _LEAST_EPSILON else 0.0
        return (
            f"the epsilon {self._epsilon:.3g} swallows real values: the compare at {self._location} flips {flipped}, "
            f"and changes an output beyond rounding; the largest epsilon that is safe there is {safe:g}"
        )
