"""Searches for input values on which outputs that were lost come back. usable.py says what lost and usable mean.

The instrumented copy records in which invocations, or *lanes*, each cause made an undefined value. The search takes the
causes of the lost lanes one by one. The inputs that a cause's operands are computed from are its *suspects*, and a
*change* draws one suspect anew from another range. A change is kept if more lanes get past that cause, even while other
causes still spoil them. So causes that overlap are cleared in turn, and a relation such as `near < far` is met by
giving the two inputs ranges that do not overlap. What has no such cause, as a saturated output has none, is searched
for among all the inputs behind the outputs. In the end every change that made no difference is undone.

The ranges that it finds hold for three in four of all later inputs. The fourth ignores them, since a fault may show
only outside. The search spends at most a third of `--budget`, and leaves alone what the user gave or steering set.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence, Set
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask
from gpuval.harness.inputs.safe_ranges import USUAL, ValueRange
from gpuval.harness.inputs.usable import (
    Limits,
    OutputName,
    find_discarded,
    find_limits,
    list_written_outputs,
    measure_losses,
    rate_lanes,
)
from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.definedness import DefinednessCheck, Screening
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.launch import Inputs
from gpuval.instrument.trace import Trace, has_bit
from gpuval.instrument.undefined_values import Cause
from gpuval.spirv.analysis.flow import ENDS_INVOCATION
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

# The ranges to try, the likeliest first. No float is made 0, as that would hide all that it multiplies.
_RANGES = (
    USUAL,
    ValueRange("octave", 1),
    ValueRange("frame", 1),
    ValueRange("frame", -1),
    ValueRange("direction"),
    ValueRange("exactly", 0),
    ValueRange("octave", 1 / 16),
    ValueRange("octave", 16),
    ValueRange("octave", 1 / 2),
    ValueRange("octave", -1 / 2),
    ValueRange("octave", 1 / 512),
    ValueRange("octave", 4),
    ValueRange("octave", 1024),
    ValueRange("octave", -16),
)
_NEAREST_SUSPECTS = 4  # these are changed one at a time; all together are changed as a group
_TRIES_AFTER_FAILURES = (
    80,
    16,
    8,
)  # for one loss, by the searches for it that have been in vain; then it is left alone
_TURNS_FOR_A_LOSS = 3  # in one search, as long as each eases it
_TRIES_TO_UNDO = 24
_MOST_CHANGES_FOR_A_LESSON = 8  # if more could not be undone, most of them are only bystanders
_MOST_BLAMED_FOR_A_LESSON = 2  # if more inputs had to become usual ones, none of them is plainly the culprit
_SHARE_OF_GAIN_TO_KEEP = 0.8  # when changes are undone
_ENOUGH_LANES = 8  # with so many usable lanes, a block gets half of the credit that it can
_CREDIT_FOR_RUNNING = 1 / 64  # what a lane whose outputs are all lost still counts for, so that code is kept running
_GAIN = 1.03  # the least factor between two scores that counts as a difference
_LARGE_GAIN = 1.5
_CLEAR_SHARE = 1 / 4  # of an output's rows, which must come back for a change to have clearly helped it

_DISCARDED: OutputName = ("", "discarded")  # stands for the fragments themselves among the outputs

Change = tuple[InputField, ValueRange]


class RatedRun(Struct, frozen=True, eq=False, dict=True):
    """One run of the instrumented copy, with the share of each lane's outputs that is usable."""

    screening: Screening
    trace: Trace
    usable: Array  # by lane
    discarded: Mask  # by lane; such a one has no usable output, and no spoilt one either
    lost_shares: dict[OutputName, float]  # of the rows of each output that was written
    limits: Limits

    @property
    def spoilt(self) -> list[OutputName]:
        """The outputs that are lost in most of their rows."""
        return [name for name, share in self.lost_shares.items() if share > 1 / 2]

    @cached_property
    def causes(self) -> dict[int, Mask]:
        """The lanes in which each cause made an undefined value, by the cause's index."""
        return self.trace.tracer.undefined_values.find_causes_met(self.trace.records)

    @cached_property
    def usable_lanes_by_bit(self) -> Array:
        """For each bit of coverage, how many lanes set it. A lane with lost outputs counts for next to nothing."""
        return np.asarray((self.usable**4 + _CREDIT_FOR_RUNNING) @ self.trace.bits)

    def find_share_running(self, instruction: Instruction) -> float:
        """Return the share of the lanes that ran an instruction."""
        return float(has_bit(self.trace.packed_bits, self.trace.tracer.bit_at[instruction.origin]).mean())

    def count_lanes_spoilt(self, cause: int) -> int:
        """Return how many lanes got an undefined result from a cause."""
        return int(np.count_nonzero(self.causes.get(cause, False)))

    def count_lanes_past(self, cause: int) -> int:
        """Return how many lanes ran a cause's instruction and got a defined result."""
        return _count_lanes_past(self.trace, cause)

    def list_harmful_causes(self) -> list[int]:
        """Return the causes that are no rare accident, and whose lanes mostly have lost outputs."""
        is_lost, harmful = self.usable < 1, []
        for cause, lanes in self.causes.items():
            is_common = lanes.mean() > 1 / 8 or lanes.sum() > self.count_lanes_past(cause)
            writing = lanes & ~self.discarded
            if is_common and 2 * is_lost[writing].sum() > writing.sum():
                harmful.append(cause)
        return harmful


def _count_lanes_past(trace: Trace, cause: int) -> int:
    values = trace.tracer.undefined_values
    instruction = values.causes[cause].at
    assert instruction
    ran = has_bit(trace.packed_bits, trace.tracer.bit_at[instruction.origin])
    return int(np.count_nonzero(ran & ~values.find_lanes_with(cause, trace.records)))


def rate_run(values: InputGenerator, screening: Screening, earlier_limits: Limits = ()) -> RatedRun:
    """Rate a screened run that has no fault. A row at one of the `earlier_limits` is saturated, however few are."""
    assert screening.trace
    outputs = list_written_outputs(values.builder, screening)
    limits = [*earlier_limits, *find_limits(outputs, values.float_constants)]
    lanes = len(screening.trace.records)
    discarded = find_discarded(values.builder, outputs, lanes)
    usable = np.where(discarded, 0, rate_lanes(outputs, limits, lanes))
    lost_shares = {_DISCARDED: float(discarded.mean())} | measure_losses(outputs, limits)
    return RatedRun(screening, screening.trace, usable, discarded, lost_shares, limits)


class _Loss(NamedTuple):
    """One way in which outputs are lost, and the inputs that may be to blame."""

    key: Hashable  # the same in every dispatch or draw
    suspects: list[InputField]  # the nearest first
    cause: int | None = None  # an index into the copy's causes
    output: OutputName = ("", "")  # where there is no such cause
    discard: Instruction | None = None  # where fragments are lost


class Recovery:
    """One search, which starts from one input."""

    def __init__(
        self,
        definedness: DefinednessCheck,
        values: InputGenerator,
        start: RatedRun,
        bit_worth: Array,
        held: Set[InputField],
        pay: Callable[[Screening], bool],
    ) -> None:
        """`bit_worth` says how much each bit of coverage matters. Inputs in `held` keep their values.

        `pay` charges a try to the budget, and tells whether another can be afforded.
        """
        self._definedness, self._values, self._bit_worth = definedness, values, bit_worth
        self._held, self._pay, self._learnt = held, pay, values.safe_ranges
        self._start = self._best = start
        self._changes: dict[InputField, ValueRange] = {}
        self._cleared: list[int] = []  # the causes that this search has got rid of
        self._tries_left = 0  # for the present loss
        self._can_afford = True

    def search(self) -> Inputs | None:
        """Return inputs on which more of the outputs are usable, and learn the ranges that did it. Or return None."""
        failures, tried = self._learnt.failures, set[tuple[Hashable, int | None]]()
        turns = Counter[tuple[Hashable, int | None]]()
        while self._can_afford and (loss := self._choose_loss(tried)):
            name = loss.key, loss.cause  # the inlined copies of one line share a key, and each gets its try
            turns[name] += 1
            was_eased = self._ease(loss)
            if was_eased and self._is_gone(loss):
                failures[loss.key] = 0
                if loss.cause is not None:
                    self._cleared.append(loss.cause)
            elif was_eased and turns[name] < _TURNS_FOR_A_LOSS:
                continue  # what is left of it may have other suspects, as a second discard has
            else:
                failures[loss.key] += 1
            tried.add(name)
        if self._score(self._best) < self._score(self._start) * _GAIN:
            failures.update({key for key, _ in tried if not failures[key]})  # easing these brought no output back
            return None
        gain = self._score(self._best) - self._score(self._start)
        self._tries_left = _TRIES_TO_UNDO
        self._undo_if_idle(list(self._changes), least_score=self._score(self._start) + gain * _SHARE_OF_GAIN_TO_KEEP)
        if self._has_gained_much() and len(self._changes) <= _MOST_CHANGES_FOR_A_LESSON:
            self._learn()
        return self._best.screening.inputs

    def _has_gained_much(self) -> bool:
        """Tell whether the changes did enough to be worth narrowing all later inputs for."""
        start, best = self._start, self._best
        regained = (share - best.lost_shares.get(name, 1) for name, share in start.lost_shares.items())
        runs_much_more_code = best.trace.ran.sum() > start.trace.ran.sum() * _LARGE_GAIN
        return bool(max(regained, default=0) > _CLEAR_SHARE or runs_much_more_code)

    def _learn(self) -> None:
        """Keep the ranges of those changed inputs that were plainly to blame."""
        first_inputs = self._start.screening.inputs
        made_usual = sum(value_range == USUAL for value_range in self._changes.values())
        for part, value_range in self._changes.items():
            if value_range == USUAL:  # a NaN among its values says nothing against their range
                is_lesson = np.isfinite(part.get(first_inputs)).all() and made_usual <= _MOST_BLAMED_FOR_A_LESSON
            else:  # the plainest inputs will take this range too, so it must be one that they need
                is_lesson = self._values.lies_in(part, USUAL, first_inputs)
            if is_lesson:
                self._learnt.learn(part, value_range)

    def _score(self, run: RatedRun) -> float:
        """Return how much code ran in lanes with usable outputs. Each further lane adds less to a block."""
        lanes = run.usable_lanes_by_bit
        share_of_all = lanes / len(run.usable)
        return float(self._bit_worth @ (lanes / (lanes + _ENOUGH_LANES) + share_of_all))

    # What is lost, and why

    def _choose_loss(self, tried: Set[tuple[Hashable, int | None]]) -> _Loss | None:
        """Return the next loss of the best input so far to work on, if any is left."""
        for loss in chain(self._list_discarding(), self._list_undefined_results(), self._list_spoilt_outputs()):
            is_hopeless = self._learnt.failures[loss.key] >= len(_TRIES_AFTER_FAILURES)
            if loss.suspects and (loss.key, loss.cause) not in tried and not is_hopeless:
                return loss
        return None

    def _list_undefined_results(self) -> list[_Loss]:
        """Return a loss for each harmful cause, the likeliest root first."""
        causes = self._best.trace.tracer.undefined_values.causes
        losses = [
            _Loss(causes[index].text, self._find_suspects(self._list_values_behind(causes[index])), cause=index)
            for index in self._best.list_harmful_causes()
        ]
        # One undefined value makes others further on. Those have its suspects and more, so they come after it.
        return sorted(losses, key=lambda loss: len(loss.suspects))

    def _list_values_behind(self, cause: Cause) -> list[int]:
        """Return the ids that decide a cause. A derivative is undefined by the way to it, and not by its operands."""
        if cause.at and takes_derivative(cause.at):
            return self._list_parting_conditions([cause.at, *self._discards]) or cause.operands
        return cause.operands

    @cached_property
    def _discards(self) -> list[Instruction]:
        return [each for each in self._values.builder.flow.code if each.opcode in ENDS_INVOCATION]

    def _list_parting_conditions(self, goals: Sequence[Instruction]) -> list[int]:
        """Return the conditions of the branches ahead of these instructions at which the lanes went different ways."""
        flow, trace = self._values.builder.flow, self._best.trace
        ahead, lanes, bit_at = flow.behind(goals), trace.bits.sum(axis=0), trace.tracer.bit_at
        conditions = []
        for block in flow.live_blocks:
            branch = block.terminator
            if branch in ahead and branch.opcode in (Op.BranchConditional, Op.Switch):
                taking = [lanes[bit_at[flow.ctx.definition(label).origin]] for label in block.successors()]
                if any(0 < count < lanes[bit_at[block.label.origin]] for count in taking):
                    conditions.append(branch.args[0])
        return conditions

    def _list_discarding(self) -> Iterator[_Loss]:
        """Yield a loss if most fragments are discarded. Its suspects are behind the discard that most lanes took."""
        if _DISCARDED not in self._best.spoilt or not self._discards:
            return
        flow, discard = self._values.builder.flow, max(self._discards, key=self._best.find_share_running)
        block = flow.ctx.block_of(discard)
        conditions = [decider.terminator.args[0] for decider in flow.deciders_of(block)] if block else []
        suspects = self._find_suspects(conditions) or self._find_suspects(self._list_conditions_that_ran())
        yield _Loss(discard.origin, suspects, output=_DISCARDED, discard=discard)

    def _list_spoilt_outputs(self) -> Iterator[_Loss]:
        """Yield a loss for each output that is mostly lost, whatever the cause."""
        flow, best = self._values.builder.flow, self._best
        if not best.spoilt:
            return
        stored = [operand for write in flow.output_writes for operand in write.operand_ids()]
        suspects = self._find_suspects([*self._list_conditions_that_ran(), *stored])
        for name in best.spoilt:
            if name != _DISCARDED:
                yield _Loss(name, suspects, output=name)

    def _list_conditions_that_ran(self) -> list[int]:
        flow, ran = self._values.builder.flow, self._best.trace.origins()
        return [condition for condition in flow.branch_conditions if flow.ctx.definition(condition).origin in ran]

    def _find_suspects(self, ids: Collection[int]) -> list[InputField]:
        feeding = self._values.feeding(self._values.builder.flow, ids)
        return [each for each in feeding if each not in self._held and self._values.takes_ranges(each)]

    # Changes

    def _ease(self, loss: _Loss) -> bool:
        """Change the suspects of one loss until it is gone or the tries run out. Tell whether any change was kept."""
        before, self._tries_left = self._best, _TRIES_AFTER_FAILURES[self._learnt.failures[loss.key]]
        for changes in self._list_moves(loss.suspects):
            if self._is_gone(loss) or self._tries_left <= 0 or not self._can_afford:
                break
            self._try_group(loss, list(filter(self._is_worth_trying, changes)))
        return self._best is not before

    def _list_moves(self, suspects: Sequence[InputField]) -> Iterator[list[Change]]:
        """Yield the groups of changes to make together."""
        # First go back to where the outputs were usable before: what has been learnt, and else the usual values.
        yield [change for each in suspects for change in self._learnt.list_ranges(each)]
        yield [change for each in suspects for change in self._learnt.list_ranges(each) or [(each, USUAL)]]
        nearest = suspects[:_NEAREST_SUSPECTS]
        for value_range in _RANGES:
            for suspect in nearest:
                yield [(suspect, value_range)]
            if len(suspects) > 1:
                yield [(suspect, value_range) for suspect in suspects]
        # Engines pack unrelated numbers into one vector, such as the near and the far plane.
        vectors = [each for each in nearest if len(each.element_shape) == 1 and each.role == "uniform"]
        for value_range in _RANGES:
            for vector in vectors:
                for component in vector.components():
                    yield [(component, value_range)]

    def _is_worth_trying(self, change: Change) -> bool:
        """Tell whether a range suits an input. The one that it is in already could help only by luck."""
        part, value_range = change
        inputs = self._best.screening.inputs
        return self._values.fits(part, value_range) and not self._values.lies_in(part, value_range, inputs)

    def _try_group(self, loss: _Loss, changes: Sequence[Change]) -> bool:
        """Make these changes together. If that eases the loss, keep the fewest that do, and tell whether any are."""
        if not changes or self._tries_left <= 0 or not self._can_afford:
            return False
        self._tries_left -= 1
        inputs = self._best.screening.inputs
        for part, value_range in changes:
            inputs = self._values.draw_within(part, value_range, inputs)
        run = self._run(inputs, is_promising=partial(self._gets_past_cause, loss))
        if not run or not self._regains_output(loss, run):
            return False
        does_harm = self._score(run) * _GAIN < self._score(self._best)
        # Usual values are seldom the worse for being many, and those that were not needed are undone in the end.
        if len(changes) > 1 and (does_harm or all(value_range != USUAL for _, value_range in changes)):
            middle = len(changes) // 2
            first_half_helped = self._try_group(loss, changes[:middle])
            if first_half_helped and self._is_gone(loss):
                return True
            if self._try_group(loss, changes[middle:]) or first_half_helped:
                return True
        if does_harm:
            return False
        self._best = run
        self._changes.update(changes)
        return True

    def _gets_past_cause(self, loss: _Loss, trace: Trace) -> bool:
        """Tell whether clearly more lanes get past a loss's cause than in the best run so far, or it has no cause.

        No cause that was cleared earlier may come back, or two that pull one input apart would undo each other.
        """
        values = trace.tracer.undefined_values
        for cleared in self._cleared:
            if np.count_nonzero(values.find_lanes_with(cleared, trace.records)) > _count_lanes_past(trace, cleared):
                return False
        if loss.cause is None:
            return True
        spoilt_lanes = self._best.count_lanes_spoilt(loss.cause)
        return _count_lanes_past(trace, loss.cause) > self._best.count_lanes_past(loss.cause) + spoilt_lanes / 3

    def _regains_output(self, loss: _Loss, run: RatedRun) -> bool:
        """Tell whether a run has clearly more of a lost output than the best so far, or the loss is of no output."""
        if loss.cause is not None:
            return True
        best = self._best
        if loss.discard:  # a later discard may take the same lanes, and is the next loss
            return run.find_share_running(loss.discard) < best.find_share_running(loss.discard) * 2 / 3
        regained = best.lost_shares.get(loss.output, 0) - run.lost_shares.get(loss.output, 1)
        # Getting past an early return brings nothing back at once, if the code after it has causes of its own.
        return regained > _CLEAR_SHARE or self._score(run) > self._score(best) * _LARGE_GAIN

    def _is_gone(self, loss: _Loss) -> bool:
        """Tell whether the best input so far has so little of this loss that more tries would be wasted."""
        best = self._best
        if loss.discard:
            return best.find_share_running(loss.discard) <= _CLEAR_SHARE or _DISCARDED not in best.spoilt
        if loss.cause is None:
            return loss.output not in best.spoilt
        return best.count_lanes_spoilt(loss.cause) <= best.count_lanes_past(loss.cause) / 4

    def _undo_if_idle(self, parts: Sequence[InputField], least_score: float) -> None:
        """Give these changed inputs their first values back, or as many of them as leaves this score."""
        if self._tries_left <= 0:
            return
        if len(parts) < len(self._changes):
            self._tries_left -= 1
            inputs = self._best.screening.inputs
            for part in parts:
                inputs = part.set(inputs, part.get(self._start.screening.inputs))
            run = self._run(inputs)
            if run and self._score(run) >= least_score:
                self._best = run
                for part in parts:
                    del self._changes[part]
                return
        if len(parts) > 1:
            middle = len(parts) // 2
            self._undo_if_idle(parts[:middle], least_score)
            self._undo_if_idle(parts[middle:], least_score)

    def _run(self, inputs: Inputs, is_promising: Callable[[Trace], bool] = lambda trace: True) -> RatedRun | None:
        """Run an input, and pay for that. Return None if the whole run is undefined, or its trace is not promising.

        Most tries fail by their trace alone, which spares them a second run and the rating.
        """
        screening = self._definedness.screen_roughly(inputs, needs_marks=is_promising)
        self._can_afford = self._pay(screening)
        if screening.fault or not screening.trace or not is_promising(screening.trace):
            return None
        return rate_run(self._values, screening, self._start.limits)
