"""Keeps the state of one reduction: the draft in hand, the smallest that is confirmed, and the tries that are left.

The steps of the search hand their edited modules to `attempt`, which tidies them, applies the passes again if there are
any, and takes them as the draft in hand if the finding still shows. Most get only a glance. If such a draft is not
confirmed later, the reduction goes back to one that was, and from then on confirms each try.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.base.deadline import count_seconds_left
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.base.minimise import TryBudget, take_most
from gpuval.findings.reducing.draft import Draft, open_module
from gpuval.findings.reducing.symptom import Shown, Symptom
from gpuval.findings.reducing.tidying import optimise
from gpuval.instrument.departure.sides import OutputElement
from gpuval.pairs.modules import ModulePair, little_endian, rewritten
from gpuval.passes.base import Pass
from gpuval.passes.external import ExecPass
from gpuval.passes.pipeline import EXEC_SECONDS, apply_passes
from gpuval.passes.sites.align import compare_modules
from gpuval.runtime.job import Dispatch, Draw, Write
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.validation import validate

MAX_TRIES = 3000
_DROPPING_STEPS = TryBudget(tries=24)
_SHARE_FOR_SEARCH = 0.6  # of the time that is left at the start; the rest is for confirming and bundling


class OutOfTriesError(Exception):
    """The end of a reduction's tries, or of its share of the time."""


class Confirmed(NamedTuple):
    """A draft that shows the finding with its original defined."""

    draft: Draft
    shown: Shown


class Attempts:
    """The drafts of one reduction."""

    def __init__(self, symptom: Symptom) -> None:
        self.symptom = symptom
        self.passes: Sequence[Pass] = ()  # that make the rewrite of each draft, if it was not given
        self.draft = self._sound = symptom.start  # in hand; and the last one that was confirmed, or else the first
        self.best: Confirmed | None = None
        self.sweeps: Sequence[str] = ()  # the passes of spirv-opt that tidy each draft
        self.is_careful = False  # whether each try is confirmed
        self.tries = 0
        self.wrong_element: OutputElement | None = None  # of the draft in hand
        self._failed: set[Draft] = set()
        self._like = read_module(symptom.start.original)  # a draft may break the waived rules that this breaks
        self._outputs_in_use = _list_outputs_in_use(symptom.start.original)
        self._seconds_kept = (1 - _SHARE_FOR_SEARCH) * count_seconds_left()
        if not self._shows(self.draft):
            raise UnsupportedError("the finding did not show again")

    def use_passes(self, passes: Sequence[Pass]) -> None:
        """Make each rewrite by these passes from now on, provided that the finding shows so."""
        self.passes, start = passes, self.draft
        if passes and not self.attempt(lambda: (start.original, start.rewrite)):
            self.passes = ()
        self._sound = self.draft

    @property
    def cuts_both(self) -> bool:
        """Tell whether the rewrite was given, so that it must be cut as well as the original."""
        start = self.symptom.start
        return not self.passes and start.original != start.rewrite

    def attempt(
        self,
        make: Callable[[], tuple[bytes, bytes]],
        also: Callable[[Draft], bool] = lambda _: True,
        alone: bool = False,
        confirmed: bool = False,
    ) -> bool:
        """Try the two modules that `make` gives, and tell whether they are now the draft in hand.

        The second is used only if the rewrite was given. `also` is a further condition. With `alone`, they are
        dispatched as one invocation. With `confirmed`, a glance is not enough.
        """
        self._count_try()
        with suppress(GpuvalError):  # an invalid module, a failed pass or a crash is another finding
            draft = self.make_draft(*make(), alone or self.draft.alone)
            if draft == self.draft:
                return also(draft)
            if draft not in self._failed and also(draft):
                if self._shows(draft, confirmed):
                    self.draft = draft
                    return True
                self._failed.add(draft)
        return False

    def _count_try(self) -> None:
        if self.tries >= MAX_TRIES or count_seconds_left() < self._seconds_kept:
            raise OutOfTriesError
        self.tries += 1

    def drop_steps(self) -> None:
        """Drop the Job's steps that the finding can do without, such as the turns of all invocations but one."""
        symptom, whole = self.symptom, self.symptom.job
        if sum(isinstance(step, Dispatch | Draw) for step in whole.steps) < 2:
            return

        def can_drop(numbers: Sequence[int]) -> bool:
            self._count_try()
            before, shows = symptom.job, False
            symptom.job = replace(whole, steps=tuple(step for at, step in enumerate(whole.steps) if at not in numbers))
            try:
                with suppress(GpuvalError):
                    shows = self._shows(self.draft, confirmed=True)
            finally:
                symptom.job = symptom.job if shows else before
            return shows

        droppable = [at for at, step in enumerate(whole.steps) if isinstance(step, Dispatch | Draw | Write)]
        take_most(droppable, can_drop, _DROPPING_STEPS)

    def make_draft(self, original: bytes, rewrite: bytes, alone: bool) -> Draft:
        """Tidy an edited original, and give it its rewrite. Raise a GpuvalError unless both are valid."""
        original = self._require_valid(optimise(original, self.sweeps))
        rewrite = optimise(rewrite, self.sweeps) if self.cuts_both else original
        for each in self.passes:
            rewrite = apply_pass(each, rewrite)
        if _list_outputs_in_use(original) != self._outputs_in_use:
            raise UnsupportedError("an output is left unwritten")  # which no screening sees, if no code names it
        return Draft(original, self._require_valid(rewrite), alone)

    def _require_valid(self, binary: bytes) -> bytes:
        if complaint := validate(binary, self._like):
            raise UnsupportedError(complaint)
        return binary

    def _shows(self, draft: Draft, confirmed: bool = False) -> bool:
        if not (shown := self.symptom.glance(draft, partial(self.pair_of, draft))):
            return False
        if confirmed or self.is_careful:
            return self._confirm(draft)
        self.wrong_element = shown.element
        return True

    def _confirm(self, draft: Draft) -> bool:
        shown = None
        with suppress(GpuvalError):
            shown = self.symptom.confirm(draft, self.pair_of(draft))
        if not shown:
            return False
        self._sound, self.wrong_element = draft, shown.element
        if not self.best or draft.size <= self.best.draft.size:
            self.best = Confirmed(draft, shown)
        return True

    def pair_of(self, draft: Draft) -> ModulePair:
        """Return a draft's modules with their sites, and the contracts of the passes."""
        name, waived = self.symptom.bundle.name, self.symptom.here.pool.settings.build.waived
        if self.passes:
            return rewritten(name, draft.original, [each.spec for each in self.passes], waived)
        return ModulePair(name, draft.original, compare_modules(draft.original, draft.rewrite))

    def settle(self) -> bool:
        """Confirm the draft in hand. If that fails, go back to the last sound one, and return False."""
        if self.draft == self._sound or self._confirm(self.draft):
            return True
        self._failed.add(self.draft)
        self.draft, self.is_careful = self._sound, True
        shown = self.symptom.glance(self.draft, partial(self.pair_of, self.draft))
        self.wrong_element = shown.element if shown else None
        return False


def _list_outputs_in_use(binary: bytes) -> set[int]:
    """Return the ids of a stage's output variables that code which can run refers to."""
    ctx = open_module(binary)
    variables = (each for each in ctx.module.declarations if each.opcode == Op.Variable)
    outputs = {each.id for each in variables if each.args[0] == StorageClass.Output}
    blocks = (ctx.cfg(function).blocks[label] for function in ctx.call_tree() for label in ctx.cfg(function).order)
    return {id for block in blocks for each in block.body for id in each.operand_ids() if id in outputs}


def apply_pass(each: Pass, binary: bytes) -> bytes:
    """Return what a pass makes of a module. A program is spared the search for its sites."""
    if isinstance(each, ExecPass):
        return little_endian(each.run(binary, EXEC_SECONDS))
    return apply_passes(binary, [each], checked=False).binary
