"""Finds mediump values that overflow or lose visible precision, and the fewest variables to make highp.

Each of the audit's trials runs twice: with the module as it is, and with its RelaxedPrecision operations rounded to
16 bits. A loss is an output that visibly differs between the two. A cure is a set of ids which, kept at full precision,
leave no loss. The search for one goes by declarations, which are what the shader's author can mark highp: see highp.py.

A loss is visible if one pixel, vertex or element in 32 moves by 1/64 (of the value, above 1), or by 1/256 in a
position. An overflow always is. A shader that reads `gl_FragCoord` is also drawn 1,920 pixels wide, and one with a size
among its uniforms also gets those of real screens. One with an input named for `roughness`, `smoothness`, `gloss` or
`metallic` is also drawn three times with those at 1/16 and three times at 15/16, on 8,192 pixels, and a loss counts if
all three show it.

The fix names variables, members and parameters. Making one highp raises each operation that uses it, as in GLSL. None
of the set can be dropped, up to 24 smaller sets were tried, and a run with it showed no loss on any input that showed
one.
"""

import dataclasses
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import combinations, islice
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from gpuval.base.minimise import minimise
from gpuval.commands.audit.evidence import FAIR_SHARE
from gpuval.commands.audit.guessed_ranges import add_guesses
from gpuval.commands.audit.highp import Declaration, is_relaxed, list_declarations, list_lines, raise_to_highp
from gpuval.commands.audit.showing import describe_inputs
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.compare.arrays import Array, Mask
from gpuval.engine.differences import Data, Output
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.launch import Inputs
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
_LARGEST_BYTE = 255


class Loss(NamedTuple):
    """The worst element of an output that visibly differs in 16 bits."""

    output: Output
    element: tuple[int, ...]
    full: float
    half: float


def has_mediump(flow: Flow) -> bool:
    decorated = flow.ctx.decorations.by_id
    return any(is_relaxed(flow.ctx, id, member) for id, members in decorated.items() for member in members)


class HalfPrecisionCopies:
    """The copies of one module that compute in 16 bits. The steps of a frame share them, and the last cure too."""

    def __init__(self, binary: bytes) -> None:
        self.binary = binary
        self.but_for = cache(lambda highp: in_half_precision(binary, highp))  # the ids in `highp` keep full precision
        self.last_cure: Sequence[Declaration] = ()


class PrecisionAudit:
    """The comparison of a module as it is with the same module computing RelaxedPrecision in 16 bits."""

    def __init__(self, copies: HalfPrecisionCopies, flow: Flow, run: Run) -> None:
        self._copies, self._flow, self._run = copies, flow, run
        self._full_outputs: dict[AuditTrial, Data] = {}

    def hazards(self, trials: Sequence[AuditTrial], sure: Sequence[Sequence[AuditTrial]]) -> Iterator[Hazard]:
        """Yield the one hazard, if any input shows a loss.

        Each group in `sure` has inputs that applications are sure to give, and counts if all of them show a loss.
        """
        shown = [each for each in trials if self._find_losses(each)]
        plausible = [each for each in trials if each.likelihood is Likelihood.PLAUSIBLE]
        likely = _keep_if_common([each for each in shown if each in plausible], len(plausible))
        for group in sure:
            if all(self._find_losses(each) for each in group):
                likely += group
        if not likely:
            likely = self._find_losses_in_rare_code(shown, plausible)
        if likely:
            yield self._make_hazard_with_cure(likely)
        elif shown:
            fix = "if such values occur, state them with --range, to learn what to make highp"
            yield replace(self._make_hazard(shown[:1], self._find_first_to_lose(shown[0]), fix), extreme=True)

    def _find_losses_in_rare_code(
        self, shown: Sequence[AuditTrial], plausible: Sequence[AuditTrial]
    ) -> list[AuditTrial]:
        """Return the inputs whose loss lies in rare code: code that no plausible input runs without a loss.

        However few inputs reach such code, it goes wrong whenever it runs.
        """
        sound_code = set[int | None]().union(*(each.trace.origins() for each in plausible if each not in shown))
        rare_values = frozenset(each.id for each in self._flow.code if each.origin not in sound_code)
        found = []
        for trial in shown:
            if trial.likelihood is Likelihood.EXTREME:
                continue
            runs_rare_code = bool(trial.trace.origins() - sound_code)
            if runs_rare_code and not self._find_losses(trial, highp=rare_values):
                found.append(trial)
        return found

    def _run_module(self, trial: AuditTrial, binary: bytes) -> Data:
        return data_from(self._run, [trial.setup.make_job(binary, trial.inputs)])[0]

    def _find_losses(self, trial: AuditTrial, highp: frozenset[int] = _NOTHING) -> list[Loss]:
        """Run an input in 16 bits, but for the ids in `highp`. Return a loss for each output that visibly changes."""
        if trial not in self._full_outputs:
            self._full_outputs[trial] = self._run_module(trial, self._copies.binary)
        full_data, half_data = self._full_outputs[trial], self._run_module(trial, self._copies.but_for(highp))
        losses, before = [], trial.setup.untouched(trial.inputs)
        for output in trial.setup.outputs:
            full, half = (trial.setup.read_numbers(output, data) for data in (full_data, half_data))
            is_undefined = trial.undefined.get(output, False)  # such elements are another hazard's
            gaps = np.where(is_undefined, 0, _measure_gaps(output, full, half))
            visible = _merge_components(output, gaps > 1)
            written = _merge_components(output, output.of(full_data) != output.of(before)) | visible
            overflows = np.isinf(gaps).any()
            is_widespread = visible.sum() >= _WIDESPREAD * written.sum()
            if visible.any() and (overflows or is_widespread):
                worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
                losses.append(Loss(output, worst, float(full[worst]), float(half[worst])))
        return losses

    def _make_hazard_with_cure(self, shown: Sequence[AuditTrial]) -> Hazard:
        """Return the hazard, with the fewest declarations to make highp so that none of these inputs shows a loss."""
        flow = self._flow

        def cures(declarations: Collection[Declaration]) -> bool:
            highp = raise_to_highp(flow, declarations)
            return not any(self._find_losses(each, highp) for each in shown)

        fewest = self._copies.last_cure
        if not (fewest and cures(fewest)):
            declarations = list_declarations(flow)
            if not cures(declarations):
                declarations += list_lines(flow)  # some operations use no named variable, so offer whole lines too
                if not cures(declarations):
                    return self._make_hazard(shown, self._find_first_to_lose(shown[0]), "compute it at full precision")
            self._copies.last_cure = fewest = _find_smallest_set(declarations, cures)
        fix = f"make {', '.join(dict.fromkeys(each.name for each in fewest))} highp; a run with that shows no loss"
        at = self._find_first_to_lose(shown[0], raise_to_highp(flow, fewest))

        def is_clear(trial: AuditTrial, inputs: Inputs) -> bool:
            return not self._find_losses(dataclasses.replace(trial, inputs=inputs))

        return add_guesses(self._make_hazard(shown, at, fix), shown, at.operand_ids(), is_clear)

    def _find_first_to_lose(self, trial: AuditTrial, cure: frozenset[int] = _NOTHING) -> Instruction:
        """Return the instruction to report a loss at.

        Start with the cure at full precision, or all the code if there is no cure, so that there is no loss. Put its
        source lines back in 16 bits from the top down, and return the last instruction of the line that brings the loss
        back. If none does, the loss is in reading a value, so return the cure's first instruction.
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
            in_16_bits = {each.id for line in lines[: last + 1] for each in line}
            return bool(self._find_losses(trial, highp=cure - in_16_bits))

        first = bisect_left(range(len(lines)), True, key=loses_up_to)
        return lines[first][-1] if first < len(lines) else (cured or flow.code)[0]

    def _make_hazard(self, shown: Sequence[AuditTrial], at: Instruction, fix: str) -> Hazard:
        """Return the hazard that names each output with a loss, and quotes the first loss of the first input."""
        trial, losses = shown[0], [loss for each in shown for loss in self._find_losses(each)]
        output, element, full, half = losses[0]
        lane = _find_lane_of(trial, output, element)
        return Hazard(
            kind=HazardKind.PRECISION,
            location=self._flow.where(at),
            text=f"in 16 bits {output.field.element(element)} is {half:.4g}, and at full precision {full:.4g}",
            outputs=tuple(dict.fromkeys(loss.output.field.name for loss in losses)),
            inputs=describe_inputs(trial, [at.id] if at.id else at.operand_ids(), lane),
            fix=fix,
        )


def _keep_if_common(with_loss: list[AuditTrial], plausible_count: int) -> list[AuditTrial]:
    """Return the plausible inputs with a loss if they are a fair share of all, or if their values were stated."""
    builders = (trial.generated.builder for trial in with_loss if not trial.setup.is_captured)
    stated = any(builder.pinned or any(each.declared for each in builder.free) for builder in builders)
    return with_loss if stated or len(with_loss) >= FAIR_SHARE * plausible_count else []


def _find_lane_of(trial: AuditTrial, output: Output, element: tuple[int, ...]) -> int | None:
    """Return the lane that wrote an element, if the output has one for each pixel or vertex.

    Otherwise the first stands for all generated lanes, which are much alike. In a frame, none does.
    """
    axes = output.field.grid  # how many of the output's leading axes are a place, in the order z, y, x
    grid = trial.setup.launch.grid[:axes][::-1]  # the launch has them as x, y, z
    if axes and output.field.shape[:axes] == grid:
        return int(np.ravel_multi_index(element[:axes], grid))
    return None if trial.setup.is_captured else 0


def _merge_components(output: Output, elements: Mask) -> Mask:
    """Return, for each pixel, vertex or array element, whether any of its components is set."""
    return np.asarray(elements.reshape(*elements.shape[: output.field.array_axes], -1).any(axis=-1))


def _measure_gaps(output: Output, full: Array, half: Array) -> Array:
    """Return each element's difference, scaled so that it is visible above 1. An overflow gives infinity."""
    field, dtype = output.field, full.dtype
    with np.errstate(invalid="ignore"):  # a signalling NaN
        full, half = full.astype(np.float64), half.astype(np.float64)
    if dtype.kind != "f":
        is_8_bit_colour = field.kind == "texel" and dtype.itemsize == 1
        allowed = _LARGEST_BYTE * _VISIBLE if is_8_bit_colour else 0.5  # any change to another integer is visible
        return np.asarray(np.abs(full - half) / allowed)
    scale = np.abs(full)
    has_components = len(field.shape) > field.array_axes
    if has_components and field.kind != "texel":  # a vector's components share one scale
        scale = scale.max(axis=-1, keepdims=True)
    is_position = field.name.lower().endswith(("gl_position", "sv_position"))
    with np.errstate(all="ignore"):
        relative = np.abs(full - half) / np.fmax(scale, 1)  # below 1, the difference itself counts
        gaps = relative / (_VISIBLE_POSITION if is_position else _VISIBLE)
    gaps = np.where(np.isfinite(half), gaps, np.inf)
    return np.where(np.isfinite(full), gaps, 0)  # what overflows at full precision too is no loss


def _find_smallest_set(items: Sequence[T], suffices: Callable[[Sequence[T]], bool]) -> Sequence[T]:
    """Return a small set of the items that suffices, given that all of them do.

    A set from which no item can be dropped need not be the smallest, so a few smaller ones are tried too.
    """
    kept = minimise(items, suffices, may_be_empty=False)
    smaller_sets = (subset for size in range(1, len(kept)) for subset in combinations(items, size))
    return next(filter(suffices, islice(smaller_sets, _MAX_SUBSETS)), kept)
