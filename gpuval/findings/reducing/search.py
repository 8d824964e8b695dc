"""Orders the steps of a reduction: the few that cut much come first, and the many that cut little last.

1. Optimise two unlike modules alike. Strip the source text, sweep away dead code, and drop steps of the Job.
2. Keep only the stores that the wrong element needs, and of a given rewrite only the changes that it needs.
3. Find where the finding begins, and send that value straight to the output.
4. Freeze, bypass and drop what is left, again and again until nothing more can go.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from gpuval.base.minimise import UNLIMITED, TryBudget, minimise
from gpuval.findings.reducing.attempts import Attempts, OutOfTriesError
from gpuval.findings.reducing.draft import Draft
from gpuval.findings.reducing.steps import DraftEditor, Step
from gpuval.findings.reducing.strangers import lift_culprit, reduce_strangers, take_common_form
from gpuval.findings.reducing.tidying import FLATTENINGS, SWEEPS, optimise, strip_source
from gpuval.findings.reducing.wrong_values import WrongValues

_SMALL = 300  # instructions; such a draft is quick to confirm
_MOST_GROWTH = 8  # by inlining
_COARSE = TryBudget(pieces=8)  # while other steps may yet cut much at a stroke


class Reducer:
    """The search of one reduction."""

    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts
        self._editor = DraftEditor(attempts)
        self._is_first_shortcut = True

    def run(self) -> bool:
        """Reduce the draft, and confirm the result. Return False if the tries or the time ran out first."""
        has_ended = False
        with suppress(OutOfTriesError):
            take_common_form(self._attempts)
            self._prepare()
            self._attempts.drop_steps()
            self._search()
            while not self._attempts.settle():
                self._search()
            has_ended = True
        self._attempts.settle()
        return has_ended

    @property
    def editor(self) -> DraftEditor:
        if self._editor.draft != self._attempts.draft:
            self._editor = DraftEditor(self._attempts)
        return self._editor

    def _prepare(self) -> None:
        """Strip and sweep, with all of the sweeps that do not lose the finding."""
        attempts, start = self._attempts, self._attempts.draft
        stripped = strip_source(start.original), strip_source(start.rewrite)

        def holds(left_out: Sequence[str]) -> bool:
            before, attempts.sweeps = attempts.sweeps, [each for each in SWEEPS if each not in left_out]
            if attempts.attempt(lambda: stripped):
                return True
            attempts.sweeps = before
            return False

        if minimise(SWEEPS, holds) == SWEEPS:
            attempts.attempt(lambda: stripped)

    def _search(self) -> None:
        attempts = self._attempts
        if attempts.cuts_both:
            if not self.editor.aligned.is_close:
                self._take(lift_culprit)
            self._take(DraftEditor.undo_changes)
            if not self.editor.aligned.is_close:
                self._take(self._flatten)
                self._take(DraftEditor.undo_changes)
            if not self.editor.aligned.is_close:
                if isinstance(attempts.symptom, WrongValues):
                    reduce_strangers(attempts, attempts.symptom)
                return
        for budget in (_COARSE, UNLIMITED):
            seen: set[Draft] = set()
            size = None
            while attempts.draft not in seen and size != (size := attempts.draft.size):
                seen.add(attempts.draft)
                for step in self._list_steps(budget):
                    self._take(step)

    def _list_steps(self, budget: TryBudget) -> list[Step]:
        def slice_sinks(editor: DraftEditor) -> None:
            if len(editor.finder.sinks) > 1:
                editor.cut_most(editor.finder.list_sink_cuts(), budget)

        return [
            slice_sinks,
            self._cut_to_the_changes,
            self._flatten,
            DraftEditor.run_alone,
            self._cut_to_where_it_begins,
            lambda editor: editor.cut_most(editor.finder.list_true_freezes(editor.logged), budget),
            lambda editor: editor.cut_most(editor.finder.list_loop_cuts(), budget),
            lambda editor: editor.cut_most(editor.finder.list_drops(), budget),
            lambda editor: editor.cut_most(editor.finder.list_bypasses(0), budget),
            lambda editor: editor.cut_most(editor.finder.list_bypasses(1), budget),
            lambda editor: editor.cut_most(editor.finder.list_other_freezes(editor.logged), budget),
        ]

    def _take(self, step: Step) -> None:
        """Take one step. If it leaves a small draft that is not confirmed, take it again with every try confirmed."""
        attempts, before = self._attempts, self._attempts.draft
        step(self.editor)
        if attempts.draft != before and attempts.draft.size <= _SMALL and not attempts.settle():
            step(self.editor)

    def _flatten(self, editor: DraftEditor) -> None:
        """Inline the calls, and turn variables into values, so that each value can be followed and frozen."""
        draft, limit = editor.draft, _MOST_GROWTH * editor.draft.size

        def make(flags: Sequence[str]) -> tuple[bytes, bytes]:
            return optimise(draft.original, flags), optimise(draft.rewrite, flags) if self._attempts.cuts_both else b""

        for flags in FLATTENINGS:
            if self._attempts.attempt(partial(make, flags), lambda flat: flat.size <= limit):
                return

    def _cut_to_the_changes(self, editor: DraftEditor) -> None:
        """Take a shortcut from what the rewrite changes. Only the first may leave the draft larger."""
        may_grow, self._is_first_shortcut = self._is_first_shortcut, False
        editor.take_shortcut(editor.list_changed(), may_grow)

    def _cut_to_where_it_begins(self, editor: DraftEditor) -> None:
        """Freeze all before the first value that the finding needs, and take a shortcut from there."""
        first_needed = editor.freeze_start()
        suspects = [each for each in self.editor.finder.code if first_needed and each.id == first_needed]
        self.editor.take_shortcut(self.editor.list_changed() if self._attempts.cuts_both else suspects)
