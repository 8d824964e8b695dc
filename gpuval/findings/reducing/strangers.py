"""Reduces two given modules that have little in common, such as those of two compilers.

Two quick ways make them alike: to optimise both, or to keep only the two instructions at which they part. If both fail,
no instruction of one can be trusted to stand for one of the other, so the two are matched by the values that they log.
A value that both compute is *shared*, and is frozen in each. That leaves the code from the fault to the output. Then
the earliest two values that are not shared, and that running shows to play the same part, go straight to the output.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product

import numpy as np

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.base.minimise import TryBudget, take_most
from gpuval.compare.arrays import Array, mismatches
from gpuval.findings.common_form import find_common_form
from gpuval.findings.culprits import Proof, find_leads
from gpuval.findings.reducing.attempts import Attempts
from gpuval.findings.reducing.cuts import Cut, CutFinder, index_by_origin, make_cuts
from gpuval.findings.reducing.draft import Draft
from gpuval.findings.reducing.shortcuts import can_be_fed, is_scalar_or_vector, lift, plan_lift, tap
from gpuval.findings.reducing.steps import DraftEditor
from gpuval.findings.reducing.values import LoggedValues
from gpuval.findings.reducing.wrong_values import NEARLY_EQUAL, WrongValues
from gpuval.instrument.departure.counterparts import Step
from gpuval.instrument.departure.history import list_value_operands
from gpuval.passes.external import ExecPass
from gpuval.spirv.ir.module import Instruction

_BUDGET = TryBudget(tries=40, pieces=8)
_FIRST_UNSHARED = 8  # values of each module that are tried as a pair
_ROUND_NUMBER = 256  # a small multiple of its inverse turns up everywhere, so two modules may both have it by chance


class _Stranger:
    """One of the two modules, with its logged values."""

    def __init__(self, editor: DraftEditor, of_rewrite: bool) -> None:
        self.finder = CutFinder(editor.draft.rewrite) if of_rewrite else editor.finder
        self.logged: LoggedValues = editor.log({each.id for each in self.finder.values}, of_rewrite)
        self.marks = {id: self._mark(id) for id in self.logged.visits}
        self.all_marks = set[Hashable]().union(*self.marks.values())

    def _mark(self, id: int) -> set[Hashable]:
        """Return what the other module must also log for a value to be shared. A round number needs its operands."""
        visits = self.logged.visits[id]
        scalars = {*_round(visits[0]), *_round(visits[-1])}
        if telling := {each for each in scalars if not _is_round(each)}:
            return set(telling)
        operands = (self.logged.visits.get(each) for each in self.finder.ctx.definition(id).operand_ids())
        behind = frozenset(scalar for each in operands if each for scalar in _round(each[-1]))
        return {(frozenset(scalars), behind)}

    def list_shared_freezes(self, other: "_Stranger") -> list[Cut]:
        by_origin = index_by_origin(self.finder.ctx)
        cuts = self.finder.list_true_freezes(self.logged)
        return [cut for cut in cuts if self.marks[by_origin[cut.origin].id] <= other.all_marks]

    def list_first_unshared(self, other: "_Stranger") -> list[Instruction]:
        ctx = self.finder.ctx
        unshared = (ctx.definition(id) for id, marks in self.marks.items() if not marks <= other.all_marks)
        usable = (each for each in unshared if is_scalar_or_vector(ctx, each.type) and self.freeze(each, None))
        return list(islice(usable, _FIRST_UNSHARED))

    def freeze(self, value: Instruction, to: Array | None) -> Cut | None:
        return self.finder.make_safe_freeze(value, to)

    def tap(self, value: Instruction) -> bytes:
        return tap(self.finder.binary, value.origin or 0, _list_sinks_after(self.finder, value))


def _list_sinks_after(finder: CutFinder, value: Instruction) -> list[int]:
    """Return the origins of the sinks that a value reaches, and that a shortcut can feed."""
    sinks = (each for each in finder.find_downstream([value]) if each in finder.sinks)
    return [each.origin or 0 for each in sinks if can_be_fed(finder.ctx, each)]


def _round(value: Array) -> list[float]:
    """Return a value's scalars to five digits, which two ways to compute it mostly agree on."""
    return [float(f"{each:.5g}") if isinstance(each, float) else each for each in np.ravel(value).tolist()]


def _is_round(number: float) -> bool:
    return not np.isfinite(number) or (abs(number) <= _ROUND_NUMBER and float(number * _ROUND_NUMBER).is_integer())


def take_common_form(attempts: Attempts) -> None:
    """Go on with two unlike modules optimised, if they are then alike and the wrong element keeps both its values.

    If the optimiser makes the very rewrite, then it is at fault, and is from now on applied to each draft as a pass.
    """
    symptom, start, wrong = attempts.symptom, attempts.draft, attempts.wrong_element
    if not attempts.cuts_both or DraftEditor(attempts).aligned.is_close:
        return
    if not (form := find_common_form(start.original, start.rewrite)):
        return
    if not form.changes:
        with suppress(ValueError):  # there is no such program
            attempts.use_passes([ExecPass(f"spirv-opt {form.level} {{in}} -o {{out}}")])
        return

    def keeps_values(draft: Draft) -> bool:
        if not (isinstance(symptom, WrongValues) and wrong):
            return True
        pairs = (start.original, draft.original), (start.rewrite, draft.rewrite)
        gaps = (mismatches(symptom.read(start, old), symptom.read(draft, new), NEARLY_EQUAL) for old, new in pairs)
        return not any(gap[wrong.at] for gap in gaps)

    attempts.attempt(lambda: (form.original, form.rewrite), keeps_values)


def lift_culprit(editor: DraftEditor) -> None:
    """Send the results of the two instructions at which the modules part straight to the outputs."""
    attempts, draft = editor.attempts, editor.draft
    if not isinstance(attempts.symptom, WrongValues):
        return
    with suppress(GpuvalError):
        seen = attempts.symptom.here.observe(attempts.symptom.make_scenario(draft), screenings=())
        shown = attempts.symptom.find_wrong_elements(draft)
        culprit = find_leads(seen, shown).culprit if seen and shown else None
        if culprit and culprit.proof is Proof.CONFIRMED:
            ours, theirs = culprit.pair.ours, culprit.pair.theirs
            attempts.attempt(lambda: (_lift_step(draft.original, ours), _lift_step(draft.rewrite, theirs)))


def _lift_step(binary: bytes, step: Step) -> bytes:
    """Return a module whose outputs get the result of one instruction, on the operands that it had in this step."""
    finder = CutFinder(binary)
    root = index_by_origin(finder.ctx)[step.execution.origin]
    operands = zip(list_value_operands(root), step.execution.operands, strict=True)
    logged = {id: value for id, value in operands if value is not None}
    plan = plan_lift(finder.ctx, root, 0, lambda each: each.id in logged)
    if not (plan and is_scalar_or_vector(finder.ctx, root.type)):
        raise UnsupportedError("the instruction cannot be moved")
    lifted, frozen = plan
    origins = [each.origin or 0 for each in lifted]
    return lift(binary, origins, {id: logged[id] for id in frozen}, _list_sinks_after(finder, root))


def reduce_strangers(attempts: Attempts, symptom: WrongValues) -> None:
    """Freeze the shared values, and take a shortcut from the first that are not, until neither helps."""
    size = None
    while attempts.wrong_element and size != (size := attempts.draft.size):
        _StrangerPair(attempts, symptom).freeze_shared()
        _StrangerPair(attempts, symptom).take_shortcut()


class _StrangerPair:
    """The draft in hand, with the log of each module and the value that each gives the wrong element."""

    def __init__(self, attempts: Attempts, symptom: WrongValues) -> None:
        self._symptom = symptom
        self._attempts, self._draft, self._wrong = attempts, attempts.draft, attempts.wrong_element
        editor = DraftEditor(attempts)
        self._old, self._new = _Stranger(editor, of_rewrite=False), _Stranger(editor, of_rewrite=True)
        self._right_value, self._wrong_value = map(self._read, (self._draft.original, self._draft.rewrite))

    def _read(self, binary: bytes) -> Array:
        assert self._wrong
        return np.atleast_1d(self._symptom.read(self._draft, binary)[self._wrong.at])

    def _gives(self, draft: Draft, in_original: Array, in_rewrite: Array) -> bool:
        pairs = (in_original, draft.original), (in_rewrite, draft.rewrite)
        return not any(mismatches(value, self._read(binary), NEARLY_EQUAL).any() for value, binary in pairs)

    def freeze_shared(self) -> None:
        """Freeze shared values in each module, while each gives the wrong element its value."""
        sides = (self._old, self._new), (self._new, self._old)
        cuts = [(side, cut) for side, other in sides for cut in side.list_shared_freezes(other)]

        def make(chosen: Sequence[tuple[_Stranger, Cut]]) -> tuple[bytes, bytes]:
            old, new = ([cut for owner, cut in chosen if owner is side] for side in (self._old, self._new))
            return make_cuts(self._draft.original, old), make_cuts(self._draft.rewrite, new)

        keeps_values = partial(self._gives, in_original=self._right_value, in_rewrite=self._wrong_value)
        take_most(cuts, lambda chosen: self._attempts.attempt(partial(make, chosen), keeps_values), _BUDGET)

    def take_shortcut(self) -> None:
        size = self._draft.size
        pairs = product(
            enumerate(self._old.list_first_unshared(self._new)), enumerate(self._new.list_first_unshared(self._old))
        )
        for (_, ours), (_, theirs) in sorted(pairs, key=lambda pair: pair[0][0] + pair[1][0]):
            if self._play_same_part(ours, theirs):
                make = partial(self._tap, ours, theirs)
                if self._attempts.attempt(make, lambda draft: draft.size < size):
                    return

    def _tap(self, ours: Instruction, theirs: Instruction) -> tuple[bytes, bytes]:
        return self._old.tap(ours), self._new.tap(theirs)

    def _play_same_part(self, ours: Instruction, theirs: Instruction) -> bool:
        """Tell whether exchanging two values between the modules also exchanges what they give the wrong element."""
        our_value, their_value = self._old.logged.visits[ours.id][-1], self._new.logged.visits[theirs.id][-1]
        our_cut, their_cut = self._old.freeze(ours, their_value), self._new.freeze(theirs, our_value)
        have_one_type = (our_value.shape, our_value.dtype) == (their_value.shape, their_value.dtype)
        if not (have_one_type and our_cut and their_cut):
            return False
        with suppress(GpuvalError):
            original, rewrite = make_cuts(self._draft.original, [our_cut]), make_cuts(self._draft.rewrite, [their_cut])
            exchanged = self._attempts.make_draft(original, rewrite, self._draft.alone)
            return self._gives(exchanged, in_original=self._wrong_value, in_rewrite=self._right_value)
        return False
