"""Takes the steps of a reduction that edit both modules alike, or the original alone if passes make the rewrite.

Each step starts from the draft in hand, and leaves a smaller one there if it finds any.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from gpuval.base.errors import GpuvalError
from gpuval.base.minimise import UNLIMITED, TryBudget, take_most
from gpuval.compare.arrays import Array, mismatches
from gpuval.findings.reducing.attempts import Attempts
from gpuval.findings.reducing.changes import CodeChange, SideBySide
from gpuval.findings.reducing.cuts import Cut, CutFinder, count_sinks, index_by_origin, make_cuts
from gpuval.findings.reducing.draft import Draft, open_module
from gpuval.findings.reducing.shortcuts import can_be_fed, is_scalar_or_vector, lift, plan_lift, tap
from gpuval.findings.reducing.values import LoggedValues, log_values
from gpuval.findings.reducing.wrong_values import NEARLY_EQUAL, WrongValues
from gpuval.spirv.enums import ExecutionModel, Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import SCALAR_TYPES

_UNDOING = TryBudget(tries=64, pieces=8)
_MAX_FED_SINKS = 8
_FIRST_ROOTS = 6  # of the values downstream of a suspect, these are tried in turn; then every second, fourth, and so on
_LIFT_DEPTHS = (0, 2, 64)  # constants alone let a driver or a pass fold the code, which may hide its fault


class DraftEditor:
    """The draft that was in hand when this was made, with its analyses. It is good for one step that succeeds."""

    def __init__(self, attempts: Attempts) -> None:
        self.attempts, self.draft = attempts, attempts.draft
        self._wrong_element = attempts.wrong_element
        self.finder = CutFinder(self.draft.original)

    @cached_property
    def aligned(self) -> SideBySide:
        return SideBySide(self.finder.ctx, open_module(self.draft.rewrite))

    @property
    def _given(self) -> SideBySide | None:
        """Return the alignment if the rewrite must be cut too."""
        return self.aligned if self.attempts.cuts_both else None

    def log(self, ids: Collection[int], of_rewrite: bool = False) -> LoggedValues:
        """Log some results of the invocation that is wrong. The log is empty if the driver cannot do that."""
        symptom = self.attempts.symptom
        with suppress(GpuvalError):
            return log_values(symptom.trusted, symptom.make_scenario(self.draft), self._wrong_element, ids, of_rewrite)
        return LoggedValues()

    @cached_property
    def logged(self) -> LoggedValues:
        return self.log({each.id for each in self.finder.values})

    # Cuts

    def _keep_twins(self, cuts: Sequence[Cut]) -> list[Cut]:
        given = self._given
        return [
            cut for cut in cuts if not given or (cut.origin in given.twins and cut.origin not in given.copied_sinks)
        ]

    def _keeps_changes(self, draft: Draft) -> bool:
        return not self._given or self._given.keeps_each_kind(draft.original, draft.rewrite)

    def _try_cuts(self, cuts: Sequence[Cut], alone: bool = False) -> bool:
        def make() -> tuple[bytes, bytes]:
            rewrite = make_cuts(self.draft.rewrite, cuts, self._given.twins, alone) if self._given else b""
            return make_cuts(self.draft.original, cuts, alone=alone), rewrite

        return self.attempts.attempt(make, self._keeps_changes, alone, confirmed=alone)

    def cut_most(self, cuts: Sequence[Cut], budget: TryBudget = UNLIMITED) -> None:
        """Make as many of these cuts as the finding allows."""
        take_most(self._keep_twins(cuts), self._try_cuts, budget)

    def freeze_start(self) -> int:
        """Freeze all that the invocation computes before the finding begins. Return the id at which it does, or 0."""
        cuts = self._keep_twins(self.finder.list_true_freezes(self.logged))
        first = bisect_left(range(len(cuts)), True, key=lambda last: not self._try_cuts(cuts[: last + 1]))
        return index_by_origin(self.finder.ctx)[cuts[first].origin].id if first < len(cuts) else 0

    def run_alone(self) -> None:
        """Try a compute shader as one invocation, which cannot race with any other whatever is cut."""
        is_compute = all(entry.args[0] == ExecutionModel.GLCompute for entry in self.finder.ctx.entry_points())
        if is_compute and not self.draft.alone:
            self._try_cuts(self._keep_twins(self.finder.list_cuts_for_one_invocation(self.logged)), alone=True)

    # Changes

    def undo_changes(self) -> None:
        """Undo each change of a given rewrite that the wrong element can do without, and keep its very value."""
        symptom, wrong, changes = self.attempts.symptom, self._wrong_element, self.aligned.list_undoable()
        if len(self.aligned.changes) < 2:
            return
        values = symptom.read(self.draft, self.draft.rewrite) if isinstance(symptom, WrongValues) else None

        most_sinks = max(map(count_sinks, (self.aligned.old, self.aligned.new)))

        def is_as_wrong(draft: Draft) -> bool:
            if count_sinks(open_module(draft.rewrite)) > most_sinks:  # a store that only moved would be there twice
                return False
            if not (isinstance(symptom, WrongValues) and values is not None and wrong):
                return True
            return not mismatches(values, symptom.read(draft, draft.rewrite), NEARLY_EQUAL)[wrong.at]

        def can_undo(undone: Sequence[CodeChange]) -> bool:
            return self.attempts.attempt(lambda: (self.draft.original, self.aligned.undo(undone)), is_as_wrong)

        take_most(changes, can_undo, _UNDOING)

    def list_changed(self) -> list[Instruction]:
        """List the original's instructions that the rewrite changes, or none if it changes most of them."""
        if self.draft.original == self.draft.rewrite or not self.aligned.is_close:
            return []
        return [each for each in self.finder.code if each in self.aligned.changed]

    # Shortcuts

    def take_shortcut(self, suspects: Sequence[Instruction], may_grow: bool = False) -> bool:
        """Send the result of a suspect, or of something soon after it, straight to the outputs.

        With `may_grow`, a lift counts even if the branches around the outputs keep the other code alive for now.
        """
        ctx, given = self.finder.ctx, self._given
        downstream = self.finder.find_downstream(suspects)
        sinks = [each.origin or 0 for each in downstream if each in self.finder.sinks and can_be_fed(ctx, each)]
        sinks = [origin for origin in sinks if not given or origin in given.twins][-_MAX_FED_SINKS:]
        # The suspects come first, since in a loop the code before them is downstream too.
        start = min((each.origin or 0 for each in suspects), default=0)
        ordered = dict.fromkeys([*suspects, *sorted(downstream, key=lambda each: (each.origin or 0) < start)])
        roots = _sample([each for each in ordered if is_scalar_or_vector(ctx, each.type) and self._twin_of(each)])
        if not (sinks and roots):
            return False
        limit = self.draft.size

        def is_good_tap(draft: Draft) -> bool:
            return draft.size < limit and self._keeps_changes(draft)

        def is_good_lift(draft: Draft) -> bool:
            return draft.size < limit or may_grow

        lifts = self._list_lifts(roots[:_FIRST_ROOTS], sinks)
        if any(self.attempts.attempt(make, is_good_lift) for make in lifts):
            return True
        return any(self.attempts.attempt(partial(self._tap, root, sinks), is_good_tap) for root in roots)

    def _twin_of(self, value: Instruction) -> Instruction | None:
        """Return the instruction of a given rewrite that has the same part, or else the value itself."""
        return self._given.counterparts.get(value) if self._given else value

    def _tap(self, root: Instruction, sinks: Sequence[int]) -> tuple[bytes, bytes]:
        rewrite = b""
        if given := self._given:
            theirs = [given.twins[origin] for origin in sinks]
            rewrite = tap(self.draft.rewrite, given.counterparts[root].origin or 0, theirs)
        return tap(self.draft.original, root.origin or 0, sinks), rewrite

    def _list_lifts(
        self, roots: Sequence[Instruction], sinks: Sequence[int]
    ) -> Iterator[Callable[[], tuple[bytes, bytes]]]:
        plans = {
            (root, tuple(map(tuple, plan[0]))): plan[1]
            for root in roots
            for depth in _LIFT_DEPTHS
            if (plan := self._plan_lifts(root, depth))
        }
        logged = self.log({id for (root, _), frozen in plans.items() for id in (root.id, *frozen)}) if plans else None
        for (root, lifted), frozen in plans.items():
            assert logged
            visits = len(logged.visits.get(root.id, ()))
            for visit in dict.fromkeys((visits - 1, 0, visits // 2)) if visits else ():
                values = logged.at_visit(root.id, visit, frozen)
                if len(values) == len(frozen):
                    yield partial(self._lift, lifted, values, sinks)

    def _plan_lifts(self, root: Instruction, depth: int) -> tuple[list[list[Instruction]], set[int]] | None:
        """Return what to lift in each module that is cut, and the original's ids of all the operands to freeze."""
        ctx, given = self.finder.ctx, self._given

        def can_freeze(value: Instruction) -> bool:
            is_loggable = ctx.types.scalar(value.type).opcode in SCALAR_TYPES
            return is_loggable and value not in self._fed_by_changes

        ours = plan_lift(ctx, root, depth, can_freeze)
        if not (ours and given):
            return ([ours[0]], ours[1]) if ours else None
        back = {theirs: each for each, theirs in given.counterparts.items() if theirs not in self._fed_by_changes}
        theirs = plan_lift(
            given.new, given.counterparts[root], depth, lambda each: each in back and can_freeze(back[each])
        )
        if not (theirs and all(not kind.isdisjoint(ours[0] + theirs[0]) for kind in given.kinds)):
            return None
        return [ours[0], theirs[0]], ours[1] | {back[given.new.definition(id)].id for id in theirs[1]}

    @cached_property
    def _fed_by_changes(self) -> set[Instruction]:
        """The changed instructions of two given modules, and those computed from them with no phi or memory between."""
        if not (given := self._given):
            return set()
        fed = set(given.changed)
        for ctx in (given.old, given.new):
            for each in (each for function in ctx.module.functions for each in function.instructions()):
                if each.opcode != Op.Phi and any(ctx.definition(id) in fed for id in each.operand_ids()):
                    fed.add(each)
        return fed

    def _lift(
        self, lifted: Sequence[Sequence[Instruction]], values: dict[int, Array], sinks: Sequence[int]
    ) -> tuple[bytes, bytes]:
        ours, *theirs = ([each.origin or 0 for each in code] for code in lifted)
        rewrite = b""
        if given := self._given:
            twin_of = {id: given.counterparts.get(self.finder.ctx.definition(id)) for id in values}
            their_values = {twin.id: values[id] for id, twin in twin_of.items() if twin}
            rewrite = lift(self.draft.rewrite, theirs[0], their_values, [given.twins[origin] for origin in sinks])
        return lift(self.draft.original, ours, values, sinks), rewrite


Step = Callable[[DraftEditor], object]


def _sample(values: Sequence[Instruction]) -> list[Instruction]:
    """Return the first few values, and then ever fewer of the rest."""
    later = (values[at] for at in (1 << power for power in range(len(values).bit_length())) if at < len(values))
    return list(dict.fromkeys([*values[:_FIRST_ROOTS], *later]))
