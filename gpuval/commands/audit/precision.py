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
from gpuval.commands.audit.showing import inputs_behind
from gpuval.commands.audit.trial import AuditTrial, Likelihood
from gpuval.compare.arrays import Array, Mask
from gpuval.engine.differences import Data, Output
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.mediump import in_half_precision
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

T = TypeVar("T")
_VISIBLE = 1 / 64  # four steps of an 8-bit colour, or that share of a larger value
_VISIBLE_POSITION = 1 / 256  # two pixels of a thousand
_WIDESPREAD = 1 / 32  # of the pixels, vertices or elements; fewer differ at any hard edge
_MAX_SUBSETS = 24  # each is a compile
_COMPUTING = ("Arithmetic", "Extension", "Conversion", "Derivative", "Image")
_NONE = frozenset[int]()


class Declaration(NamedTuple):
    """Something that a source declares with a precision."""

    name: str
    ids: frozenset[int]  # its own, and those of the values read from it


class Loss(NamedTuple):
    """The worst element of an output that visibly differs in 16 bits."""

    output: Output
    element: tuple[int, ...]
    full: float
    half: float


def has_mediump(flow: Flow) -> bool:
    annotations = (i for i in flow.ctx.module.annotations if i.opcode in (Op.Decorate, Op.MemberDecorate))
    return any(i.args[1 + (i.opcode == Op.MemberDecorate)] == Decoration.RelaxedPrecision for i in annotations)


class PrecisionAudit:
    """Runs the module as it is, and with RelaxedPrecision in 16 bits."""

    def __init__(self, binary: bytes, flow: Flow, run: Run) -> None:
        self._binary, self._flow, self._run = binary, flow, run
        self._halved = cache(lambda keep: in_half_precision(binary, keep))
        self._full: dict[AuditTrial, Data] = {}

    def hazards(self, trials: Sequence[AuditTrial], sure: Sequence[Sequence[AuditTrial]]) -> Iterator[Hazard]:
        """Each group in `sure` has something that applications are sure to give, and counts if all of it shows."""
        shown = [each for each in trials if self._losses(each, _NONE)]
        plausible = [each for each in trials if each.likelihood is Likelihood.PLAUSIBLE]
        likely = [each for each in shown if each in plausible]
        stated = any(each.setup.builder.pinned for each in likely)  # the user said that these values occur
        likely *= stated or len(likely) >= FAIR_SHARE * len(plausible)
        likely += (each for group in sure if all(self._losses(one, _NONE) for one in group) for each in group)
        if likely := likely or self._in_rare_code(shown, plausible):
            yield self._confirmed(likely)
        elif shown:
            yield self._extreme(shown[0])

    def _in_rare_code(self, shown: Sequence[AuditTrial], plausible: Sequence[AuditTrial]) -> list[AuditTrial]:
        """The inputs that show it, if it is in code that few plausible ones run, and shows on all that do."""
        fine = set[int | None]().union(*(each.trace.origins() for each in plausible if each not in shown))
        rare = frozenset(i.id for i in self._flow.code if i.origin not in fine)
        there = (each for each in shown if each.likelihood is not Likelihood.EXTREME and each.trace.origins() - fine)
        return [each for each in there if not self._losses(each, rare)]

    def _outputs(self, trial: AuditTrial, binary: bytes) -> Data:
        return data_from(self._run, [trial.setup.builder.job(binary, trial.inputs)])[0]

    def _losses(self, trial: AuditTrial, keep: frozenset[int]) -> list[Loss]:
        if trial not in self._full:
            self._full[trial] = self._outputs(trial, self._binary)
        full, half, losses = self._full[trial], self._outputs(trial, self._halved(keep)), []
        for output in trial.setup.outputs:
            a, b = (output.of(each).astype(np.float64) for each in (full, half))
            gaps = np.where(trial.undefined.get(output, False), 0, _gaps(output, a, b))
            places = _by_place(output, gaps > 1)
            written = _by_place(output, output.of(full) != output.of(trial.inputs)) | places
            if (np.isinf(gaps).any() or places.sum() >= _WIDESPREAD * written.sum()) and places.any():
                index = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
                losses.append(Loss(output, index, a[index], b[index]))
        return losses

    def _confirmed(self, shown: Sequence[AuditTrial]) -> Hazard:
        flow = self._flow

        def cures(keep: frozenset[int]) -> bool:
            return not any(self._losses(each, keep) for each in shown)

        def highp(declarations: Collection[Declaration]) -> frozenset[int]:
            return _raised(flow, {id for each in declarations for id in each.ids})

        if not cures(highp(declared := _declarations(flow))):
            declared += _lines(flow)
        if not cures(highp(declared)):
            return self._hazard(shown, self._first_to_lose(shown[0], _NONE), "compute it at full precision")
        fewest = _fewest(declared, lambda some: cures(highp(some)))
        fix = f"make {', '.join(dict.fromkeys(each.name for each in fewest))} highp; a run with that shows no loss"
        return self._hazard(shown, self._first_to_lose(shown[0], highp(fewest)), fix)

    def _extreme(self, trial: AuditTrial) -> Hazard:
        fix = "if such values occur, state them with --range, to learn what to make highp"
        return replace(self._hazard([trial], self._first_to_lose(trial, _NONE), fix), extreme=True)

    def _first_to_lose(self, trial: AuditTrial, cure: frozenset[int]) -> Instruction:
        """The first line of the cure, or of all code, whose computing in 16 bits shows. Else where a value is read."""
        flow, lines = self._flow, defaultdict[str, list[Instruction]](list)
        cure = cure or frozenset(i.id for i in flow.ctx.module.instructions() if i.id)
        kept = sorted((i for i in flow.code if i.id in cure and i.opcode != Op.Variable), key=lambda i: i.origin or 0)
        for i in (i for i in kept if OP_CLASSES[i.opcode] in _COMPUTING):
            lines[flow.where(i)].append(i)
        ordered = list(lines.values())

        def shows(last: int) -> bool:
            return bool(self._losses(trial, cure - {i.id for line in ordered[: last + 1] for i in line}))

        at = bisect_left(range(len(ordered)), True, key=shows)
        return ordered[at][-1] if at < len(ordered) else (kept or flow.code)[0]

    def _hazard(self, shown: Sequence[AuditTrial], at: Instruction, fix: str) -> Hazard:
        trial, losses = shown[0], [loss for each in shown for loss in self._losses(each, _NONE)]
        output, index, full, half = losses[0]
        grid = trial.setup.builder.grid[::-1][-output.field.grid :]
        by_lane = output.field.grid and output.field.shape[: output.field.grid] == grid
        lane = int(np.ravel_multi_index(index[: output.field.grid], grid)) if by_lane else 0
        return Hazard(
            kind=HazardKind.PRECISION,
            location=self._flow.where(at),
            text=f"in 16 bits {output.field.element(index)} is {half:.4g}, and at full precision {full:.4g}",
            outputs=tuple(dict.fromkeys(loss.output.field.name for loss in losses)),
            inputs=inputs_behind(trial, [at.id] if at.id else at.operand_ids(), lane),
            fix=fix,
        )


def _by_place(output: Output, elements: Mask) -> Mask:
    return np.asarray(elements.reshape(*elements.shape[: output.field.array_axes], -1).any(axis=-1))


def _gaps(output: Output, full: Array, half: Array) -> Array:
    """Above 1 where the difference is visible, and infinite for an overflow."""
    field, dtype = output.field, np.dtype(output.field.dtype)
    if dtype.kind != "f":
        return np.asarray(
            np.abs(full - half) / (255 * _VISIBLE if field.kind == "texel" and dtype.itemsize == 1 else 0.5)
        )
    with np.errstate(all="ignore"):
        position = field.name.lower().endswith(("gl_position", "sv_position"))
        scale = (
            np.abs(full).max(axis=-1, keepdims=True)
            if field.kind != "texel" and field.shape[field.array_axes :]
            else np.abs(full)
        )
        gaps = np.abs(full - half) / np.fmax(scale, 1) / (_VISIBLE_POSITION if position else _VISIBLE)
    return np.where(np.isfinite(full), np.where(np.isfinite(half), gaps, np.inf), 0)


def _fewest(items: Sequence[T], suffices: Callable[[Sequence[T]], bool]) -> Sequence[T]:
    """Drops all that it can, and then looks for a smaller set among all the items."""
    kept, step = list(items), max(len(items) // 2, 1)
    while step:
        for start in reversed(range(0, len(kept), step)):
            if (fewer := kept[:start] + kept[start + step :]) and suffices(fewer):
                kept = fewer
        step //= 2
    smaller = (some for size in range(1, len(kept)) for some in combinations(items, size))
    return next(filter(suffices, islice(smaller, _MAX_SUBSETS)), kept)


def _declarations(flow: Flow) -> list[Declaration]:
    """The variables, members, parameters and function results that are mediump."""
    ctx, found = flow.ctx, defaultdict[tuple[str, int], set[int]](set)

    def relaxed(id: int, member: int | None = None) -> bool:
        return ctx.decoration(id, Decoration.RelaxedPrecision, member) is not None

    for i in flow.code:
        if i.opcode == Op.FunctionCall and (relaxed(i.id) or relaxed(i.args[0])):
            found[f"the result of {ctx.function_name(i.args[0])}", i.args[0]].add(i.id)
        if i.opcode not in (Op.Load, Op.Store):
            continue
        root, indices = flow.origin(i.args[0])
        if relaxed(root.id) and (owner := _owner(flow, root)):
            found[ctx.name(owner) or f"%{owner}", owner] |= {root.id, i.id}
        type_ = ctx.types[ctx.types[root.type].element]
        for index in indices:
            member = flow.layout.integer(index) if type_.members else None
            if member is not None and relaxed(type_.id, member):
                found[ctx.member_name(type_.id, member) or f"member {member} of %{type_.id}", type_.id] |= {
                    type_.id,
                    i.id,
                }
            type_ = ctx.types[type_.element if member is None else type_.members[member]]
    for parameter in (each for function in flow.functions for each in function.parameters):
        if relaxed(parameter.id):
            found[ctx.name(parameter.id) or f"%{parameter.id}", parameter.id].add(parameter.id)
    return [Declaration(name, frozenset(ids - {0})) for (name, _), ids in found.items()]


def _lines(flow: Flow) -> list[Declaration]:
    """An optimised module has few variables left, so what each line computes stands in for them."""
    lines = defaultdict[str, set[int]](set)
    for i in flow.code:
        if i.id and flow.ctx.decoration(i.id, Decoration.RelaxedPrecision) is not None:
            lines[flow.where(i)].add(i.id)
    return [Declaration(f"the values at {where}", frozenset(ids)) for where, ids in lines.items()]


def _owner(flow: Flow, variable: Instruction) -> int:
    """A compiler copies each argument into a variable, which has the precision of the parameter."""
    ctx = flow.ctx
    call = next((i for i in ctx.users(variable.id) if i.opcode == Op.FunctionCall), None)
    if call and ctx.name(variable.id) == "param":
        return ctx.function(call.args[0]).parameters[call.args.index(variable.id, 1) - 1].id
    return variable.id


def _raised(flow: Flow, highp: set[int]) -> frozenset[int]:
    """An operation takes the highest precision among its operands, as in GLSL. A look-up takes its sampler's."""
    for i in flow.code:
        computes = i.id and i.opcode not in (Op.Load, Op.FunctionCall, Op.Variable, *CHAIN_OPS)
        if computes and not highp.isdisjoint(i.args[:1] if OP_CLASSES[i.opcode] == "Image" else i.operand_ids()):
            highp.add(i.id)
    return frozenset(highp)
