"""Finds mediump values that overflow or lose visible precision, and the fewest variables to make highp."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import combinations, islice
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from gpuval.commands.audit.evidence import FAIR_SHARE
from gpuval.commands.audit.highp import Declaration, is_relaxed, list_declarations, list_lines, raise_to_highp
from gpuval.commands.audit.showing import describe_inputs
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.compare.arrays import Array, Mask
from gpuval.engine.differences import Data, Output
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.mediump import in_half_precision
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

T = TypeVar("T")
_VISIBLE = 1 / 64  # four steps of an 8-bit colour, or that share of a larger value
_VISIBLE_POSITION = 1 / 256  # two pixels of a thousand
_WIDESPREAD = 1 / 32  # of the pixels, vertices or elements; fewer differ at any hard edge
_MAX_SUBSETS = 24  # each is a compile
_COMPUTING = ("Arithmetic", "Extension", "Conversion", "Derivative", "Image")
_NOTHING = frozenset[int]()


class Loss(NamedTuple):
    """The worst element of an output that visibly differs in 16 bits."""

    output: Output
    element: tuple[int, ...]
    full: float
    half: float


def has_mediump(flow: Flow) -> bool:
    decorated = flow.ctx.decorations.by_id
    return any(is_relaxed(flow.ctx, id, member) for id, members in decorated.items() for member in members)


class PrecisionAudit:
    """The comparison of a module as it is with the same module computing RelaxedPrecision in 16 bits."""

    def __init__(self, binary: bytes, flow: Flow, run: Run) -> None:
        self._binary, self._flow, self._run = binary, flow, run
        self._halve = cache(lambda highp: in_half_precision(binary, highp))
        self._full_outputs: dict[AuditTrial, Data] = {}

    def hazards(self, trials: Sequence[AuditTrial], sure: Sequence[Sequence[AuditTrial]]) -> Iterator[Hazard]:
        """Yield the one hazard, if any input shows a loss.

        Each group in `sure` has inputs that applications are sure to give, and counts if all of them show a loss.
        """
        shown = [each for each in trials if self._find_losses(each)]
        plausible = [each for each in trials if each.likelihood is Likelihood.PLAUSIBLE]
        likely = [each for each in shown if each in plausible]
        stated = any(each.setup.builder.pinned for each in likely)  # the user said that these values occur
        if not stated and len(likely) < FAIR_SHARE * len(plausible):
            likely = []
        for group in sure:
            if all(self._find_losses(each) for each in group):
                likely += group
        if likely := likely or self._find_losses_in_rare_code(shown, plausible):
            yield self._make_hazard_with_cure(likely)
        elif shown:
            fix = "if such values occur, state them with --range, to learn what to make highp"
            yield replace(self._make_hazard(shown[:1], self._find_first_to_lose(shown[0]), fix), extreme=True)

    def _find_losses_in_rare_code(
        self, shown: Sequence[AuditTrial], plausible: Sequence[AuditTrial]
    ) -> list[AuditTrial]:
        """Return the inputs whose loss lies in code that no plausible input runs without a loss."""
        sound_code = set[int | None]().union(*(each.trace.origins() for each in plausible if each not in shown))
        rare_values = frozenset(each.id for each in self._flow.code if each.origin not in sound_code)
        usable = (each for each in shown if each.likelihood is not Likelihood.EXTREME)
        return [
            each for each in usable if each.trace.origins() - sound_code and not self._find_losses(each, rare_values)
        ]

    def _run_module(self, trial: AuditTrial, binary: bytes) -> Data:
        return data_from(self._run, [trial.setup.builder.job(binary, trial.inputs)])[0]

    def _find_losses(self, trial: AuditTrial, highp: frozenset[int] = _NOTHING) -> list[Loss]:
        """Run an input in 16 bits, but for the ids in `highp`. Return a loss for each output that visibly changes."""
        if trial not in self._full_outputs:
            self._full_outputs[trial] = self._run_module(trial, self._binary)
        full_data, half_data = self._full_outputs[trial], self._run_module(trial, self._halve(highp))
        losses = []
        for output in trial.setup.outputs:
            full, half = output.of(full_data).astype(np.float64), output.of(half_data).astype(np.float64)
            gaps = np.where(trial.undefined.get(output, False), 0, _measure_gaps(output, full, half))
            visible = _merge_components(output, gaps > 1)
            written = _merge_components(output, output.of(full_data) != output.of(trial.inputs)) | visible
            if visible.any() and (np.isinf(gaps).any() or visible.sum() >= _WIDESPREAD * written.sum()):
                worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
                losses.append(Loss(output, worst, full[worst], half[worst]))
        return losses

    def _make_hazard_with_cure(self, shown: Sequence[AuditTrial]) -> Hazard:
        """Return the hazard, with the fewest declarations to make highp so that none of these inputs shows a loss."""
        flow = self._flow

        def cures(declarations: Collection[Declaration]) -> bool:
            highp = raise_to_highp(flow, declarations)
            return not any(self._find_losses(each, highp) for each in shown)

        declarations = list_declarations(flow)
        if not cures(declarations):
            declarations += list_lines(flow)
            if not cures(declarations):
                return self._make_hazard(shown, self._find_first_to_lose(shown[0]), "compute it at full precision")
        fewest = _minimise(declarations, cures)
        fix = f"make {', '.join(dict.fromkeys(each.name for each in fewest))} highp; a run with that shows no loss"
        return self._make_hazard(shown, self._find_first_to_lose(shown[0], raise_to_highp(flow, fewest)), fix)

    def _find_first_to_lose(self, trial: AuditTrial, cure: frozenset[int] = _NOTHING) -> Instruction:
        """Return the end of the first line of the cure, or of all code, whose computing in 16 bits shows a loss.

        Where no computing does, return the first instruction that reads such a value.
        """
        flow = self._flow
        cure = cure or frozenset(each.id for each in flow.ctx.module.instructions() if each.id)
        cured = [each for each in flow.code if each.id in cure and each.opcode != Op.Variable]
        cured.sort(key=lambda each: each.origin or 0)
        by_line = defaultdict[str, list[Instruction]](list)
        for instruction in cured:
            if OP_CLASSES[instruction.opcode] in _COMPUTING:
                by_line[flow.where(instruction)].append(instruction)
        lines = list(by_line.values())

        def loses_up_to(last: int) -> bool:
            return bool(self._find_losses(trial, cure - {each.id for line in lines[: last + 1] for each in line}))

        first = bisect_left(range(len(lines)), True, key=loses_up_to)
        return lines[first][-1] if first < len(lines) else (cured or flow.code)[0]

    def _make_hazard(self, shown: Sequence[AuditTrial], at: Instruction, fix: str) -> Hazard:
        trial, losses = shown[0], [loss for each in shown for loss in self._find_losses(each)]
        output, element, full, half = losses[0]
        axes = output.field.grid  # the leading ones, which follow the pixels, vertices or invocations
        grid = trial.setup.builder.grid[::-1][-axes:]
        has_element_per_lane = axes and output.field.shape[:axes] == grid
        lane = int(np.ravel_multi_index(element[:axes], grid)) if has_element_per_lane else 0
        return Hazard(
            kind=HazardKind.PRECISION,
            location=self._flow.where(at),
            text=f"in 16 bits {output.field.element(element)} is {half:.4g}, and at full precision {full:.4g}",
            outputs=tuple(dict.fromkeys(loss.output.field.name for loss in losses)),
            inputs=describe_inputs(trial, [at.id] if at.id else at.operand_ids(), lane),
            fix=fix,
        )


def _merge_components(output: Output, elements: Mask) -> Mask:
    """Return, for each pixel, vertex or array element, whether any of its components is set."""
    return np.asarray(elements.reshape(*elements.shape[: output.field.array_axes], -1).any(axis=-1))


def _measure_gaps(output: Output, full: Array, half: Array) -> Array:
    """Return each element's difference, scaled so that it is visible above 1. An overflow gives infinity."""
    field, dtype = output.field, np.dtype(output.field.dtype)
    if dtype.kind != "f":
        is_8_bit_colour = field.kind == "texel" and dtype.itemsize == 1
        return np.asarray(np.abs(full - half) / (255 * _VISIBLE if is_8_bit_colour else 0.5))
    scale = np.abs(full)
    if field.kind != "texel" and field.shape[field.array_axes :]:  # a vector's components share one scale
        scale = scale.max(axis=-1, keepdims=True)
    is_position = field.name.lower().endswith(("gl_position", "sv_position"))
    with np.errstate(all="ignore"):
        gaps = np.abs(full - half) / np.fmax(scale, 1) / (_VISIBLE_POSITION if is_position else _VISIBLE)
    return np.where(np.isfinite(full), np.where(np.isfinite(half), gaps, np.inf), 0)


def _minimise(items: Sequence[T], suffices: Callable[[Sequence[T]], bool]) -> Sequence[T]:
    """Return few items that suffice. It drops all that it can, and then looks for a smaller set among all the items."""
    kept, step = list(items), max(len(items) // 2, 1)
    while step:
        for start in reversed(range(0, len(kept), step)):
            fewer = kept[:start] + kept[start + step :]
            if fewer and suffices(fewer):
                kept = fewer
        step //= 2
    smaller_sets = (subset for size in range(1, len(kept)) for subset in combinations(items, size))
    return next(filter(suffices, islice(smaller_sets, _MAX_SUBSETS)), kept)
