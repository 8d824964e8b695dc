"""Finds the one instruction of the original that the rewrite computes otherwise, and proves it by running.

It logs the invocation that writes the wrong element in both modules, pairs their instructions by the values that they
took (`instrument/departure/counterparts.py`), and tries each pair as a graft (`grafts.py`). This needs no likeness in
the code, so it works after an optimiser and between two compilers.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.compare.arrays import Array, Tolerance, mismatches
from gpuval.engine.differences import FAR_OFF, Difference
from gpuval.engine.observation import Observation
from gpuval.engine.scenario import Workload
from gpuval.instrument.departure.counterparts import ROUNDINGS, Counterparts, PairedSteps
from gpuval.instrument.departure.grafts import GraftedCopy, Grafts, repeats_operation
from gpuval.instrument.departure.history import History
from gpuval.instrument.departure.matching import match_replacements
from gpuval.instrument.departure.search import LOG_DEPTHS
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.entry import validated
from gpuval.passes.sites.align import Alignment
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op

_MOST_GRAFTS = 96  # in one copy; each costs a run
_NEAR = 1e-3  # a graft must bring the element this near to the wrong value, as a share of its error


@lru_cache(maxsize=2)  # a draw has two shaders
def align(original: Flow, rewrite: Flow) -> Alignment:
    """Return the alignment of two modules, which several steps of one explanation ask for."""
    return Alignment(original.ctx, rewrite.ctx)


def are_alike(workload: Workload) -> bool:
    """Tell whether each rewrite keeps the structure of its original, so that its sites are the real changes."""
    with suppress(UnsupportedError):  # no step runs a shader under test
        versions = zip(workload.shaders(of_rewrite=False), workload.shaders(of_rewrite=True), strict=True)
        return all(old is new or align(old.flow, new.flow).is_close for (old, _), (new, _) in versions)
    return True


class Proof(IntEnum):
    """How much a graft showed."""

    NONE = 0  # it does not move the wrong element
    MOVES = 1
    GIVES_WRONG_VALUE = 2  # though the cause may lie before it, or it changes elements that the rewrite does not
    CONFIRMED = 3


class _Logged(NamedTuple):
    """The logs of one invocation in both modules."""

    ours: History
    theirs: History
    element: Array  # its value in the run that made our log

    def pair(self, rounding: float = ROUNDINGS[0]) -> PairedSteps:
        return PairedSteps(self.ours, self.theirs, rounding)


@dataclass(frozen=True)
class BothVersions:
    """One shader of the Job, in the original and in the rewrite."""

    ours: ComparedSide
    theirs: ComparedSide

    def log(self, seen: Observation, wrong: Difference) -> _Logged | None:
        """Log the invocation that writes the worst element on both sides. Return None if none does."""
        inputs, element = (
            seen.scenario.inputs,
            OutputElement(wrong.output.label, wrong.output.field, wrong.worst_position),
        )
        lanes = (side.find_writer(inputs, element) for side in (self.ours, self.theirs))
        lane = next((lane for lane in lanes if lane is not None), None)
        if lane is None:
            return None
        (ours, our_data), (theirs, _) = (
            side.log_values(inputs, lane, LOG_DEPTHS[-1], None) for side in (self.ours, self.theirs)
        )
        return _Logged(ours, theirs, np.asarray(element.read_field({**seen.original, **our_data})[element.at]))


class Culprit(NamedTuple):
    """The pair of instructions that best explains a wrong element."""

    pair: Counterparts
    proof: Proof
    shader: BothVersions

    @property
    def location(self) -> str:
        return self.pair.ours.execution.location

    def show_on(self, seen: Observation, wrong: Difference) -> Counterparts | None:
        """Return the same two instructions with their values on another input, if they differ there too."""
        with suppress(GpuvalError):
            if logged := self.shader.log(seen, wrong):
                return next(filter(None, (logged.pair(each).find_again(self.pair) for each in ROUNDINGS)), None)
        return None


class Leads(NamedTuple):
    """What the search found."""

    culprit: Culprit | None = None
    first_missing: str = ""  # the location of the earliest value behind the element that the rewrite never has
    logs: Sequence[tuple[BothVersions, PairedSteps]] = ()  # for further guesses, unless the culprit is confirmed


def find_leads(seen: Observation, wrong: Difference) -> Leads:
    """Return the best explanation of the worst element in which the two modules differ.

    Give the input as it was first seen. A shrunk one is full of zeros and ones, which tell no instructions apart.
    """
    return search_shaders(_list_changed_shaders(seen), seen, wrong)


def _list_changed_shaders(seen: Observation) -> Iterator[BothVersions]:
    workload, run = seen.scenario.workload, seen.runner.pool.tracing(seen.runner.device)
    for (old, old_launch), (new, new_launch) in zip(workload.shaders(False), workload.shaders(True), strict=True):
        if old is not new:
            yield BothVersions(ComparedSide(old.flow, old_launch, run), ComparedSide(new.flow, new_launch, run))


def search_shaders(shaders: Iterable[BothVersions], seen: Observation, wrong: Difference) -> Leads:
    """Do what `find_leads` does, in these versions of the Job's shaders."""
    culprits: list[Culprit] = []
    first_missing, logs = "", dict[BothVersions, PairedSteps]()
    with suppress(GpuvalError):
        for shader in shaders:
            logged = shader.log(seen, wrong)
            if not logged:
                continue
            for rounding in ROUNDINGS:
                steps = logged.pair(rounding)
                logs.setdefault(shader, steps)
                culprits += try_pairs(shader, _list_pairs(shader, steps), seen, wrong)
                if culprits and culprits[-1].proof is Proof.CONFIRMED:
                    return Leads(culprits[-1])
                if missing := steps.find_first_missing(logged.element):
                    first_missing = first_missing or missing.execution.location
    best = max((each for each in culprits if each.proof), key=lambda each: each.proof, default=None)
    return Leads(best, first_missing, tuple(logs.items()))


def try_pairs(
    shader: BothVersions, pairs: Sequence[Counterparts], seen: Observation, wrong: Difference
) -> list[Culprit]:
    """Return each pair with what its graft shows, up to the first that is confirmed."""
    if not (pairs := pairs[:_MOST_GRAFTS]):
        return []
    ours, their_flow = shader.ours, shader.theirs.flow
    copy = validated(GraftedCopy(ours.flow, ours.launch, partial(Grafts, their_flow=their_flow), pairs))
    runs = (wrong.output.of({**seen.original, **data}) for data in copy.run_each(ours.run, seen.scenario.inputs))
    plain = next(runs)
    may_change = wrong.output.any_byte(seen.ignored) | mismatches(wrong.original, wrong.rewrite)
    culprits: list[Culprit] = []
    for pair, grafted in zip(pairs, runs, strict=True):
        proof = compare_with_wrong_value(wrong, plain, grafted)
        # An optimiser merges equal code, so a change on another line may leave the same pair.
        is_unsure = (pair.may_be_chance or pair.has_rival) and not align(ours.flow, their_flow).is_close
        if proof is Proof.GIVES_WRONG_VALUE and pair.starts_here and not is_unsure:
            # A mere value is put into every invocation, so only an operation can be asked to spare the right elements.
            is_operation = repeats_operation(pair, their_flow)
            changes_too_much = is_operation and (mismatches(plain, grafted, FAR_OFF) & ~may_change).any()
            proof = proof if changes_too_much else Proof.CONFIRMED
        culprits.append(Culprit(pair, proof, shader))
        if proof is Proof.CONFIRMED:
            break
    return culprits


def _list_pairs(shader: BothVersions, steps: PairedSteps) -> Sequence[Counterparts]:
    """Return the pairs that are worth a graft. In modules that are alike, only changed code can be at fault."""
    ours, theirs = shader.ours, shader.theirs
    alignment = align(ours.flow, theirs.flow)
    pairs = steps.pair_by_operands(ours.flow.behind(ours.flow.effects))
    if alignment.is_close:
        matches = match_replacements(alignment.origins(), ours.slots, theirs.slots)
        changed = alignment.list_changed()
        pairs = [pair for pair in pairs if pair.ours.instruction in changed] + steps.pair_by_structure(matches)
        pairs.sort(key=lambda pair: not pair.starts_here)
    # The walker visits no phi and no parameter, so neither can take a graft.
    return [pair for pair in pairs if pair.ours.instruction.opcode not in (Op.Phi, Op.FunctionParameter)]


def compare_with_wrong_value(wrong: Difference, plain: Array, grafted: Array) -> Proof:
    """Tell what a change does to the worst element, from one output's values without it and with it."""
    before, after, goal = (np.atleast_1d(each[wrong.worst_position]) for each in (plain, grafted, wrong.rewrite))
    if not mismatches(before, after).any():
        return Proof.NONE
    error = abs(float(goal[0]) - float(before[0]))
    near = Tolerance(ulp=4, atol=min(error, abs(float(goal[0]))) * _NEAR if np.isfinite(error) else 0.0)
    return Proof.MOVES if mismatches(goal, after, near).any() else Proof.GIVES_WRONG_VALUE
