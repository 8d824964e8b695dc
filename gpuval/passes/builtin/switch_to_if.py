"""The switch-to-if pass.

It puts the chain in a loop of one trip, so that a `break` keeps its meaning. Where a case continues or leaves a loop
around the switch, it leaves the chain first and an `if` takes it on. Only if a pointer or a handle is then used after
the case that made it does a switch remain, with just a default. The pass also cures a bug of lavapipe 26.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from operator import or_

from gpuval.passes.base import Change
from gpuval.passes.rewriter.pattern import PatternPass, RecordedChanges, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.analysis.switches import cases_of
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.funnel import funnel_exits
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op


class SwitchToIf(PatternPass):
    """Rewrite a switch as a chain of compares, keeping its breaks and fall-through."""

    name = "switch-to-if"

    def apply(self, ctx: Context) -> Sequence[Change]:
        """First move each `continue` out of its switch, innermost first, as it cannot pass through the chain's loop."""
        switches = self.chosen(self.find_matches(ctx, [Op.Switch]))
        moved = {switch: funnel_exits(ctx, switch) for switch in reversed(switches)}
        changes = super().apply(ctx)
        return RecordedChanges(replace(each, made=[*each.made, *moved[each.instructions[0]]]) for each in changes)

    @matches(Op.Switch)
    def rewrite(self, switch: Value, r: Rewriter) -> None:
        cases, (selector,) = cases_of(r.ctx, switch.instruction), switch.operands

        def selects(label: int) -> Value:
            """Emit the test for one case. The default is selected by all values that select no other."""
            is_default = label == cases.default
            values = [value for value, target in cases.values.items() if (target == label) != is_default]
            hit = reduce(or_, [selector.equals(value) for value in values])
            return ~hit if is_default else hit

        def enter(run: list[int], conditions: list[Value]) -> None:
            """Emit the way into cases that fall through to each other.

            Each case is the merge of an if around those before it, so falling through is leaving that if.
            """
            for at in reversed(range(1, len(run))):
                r.skip_unless(conditions[at - 1], run[at])
            r.jump(run[0])

        with r.breakable(cases.merge, as_loop=not cases.leaves_loop_body):
            *others, last = sorted(cases.runs, key=lambda run: cases.default in run)
            for run in others:
                conditions = list(accumulate(map(selects, run), or_))
                with r.if_(conditions[-1]):
                    enter(run, conditions)
            enter(last, list(accumulate(map(selects, last[:-1]), or_)))
        r.erase(switch)
