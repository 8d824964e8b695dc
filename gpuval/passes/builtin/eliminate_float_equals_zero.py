"""The eliminate-float-equals-zero pass.

- It covers ordered and unordered compares, and keeps them so: a NaN gives the same answer.
- It covers 16, 32 and 64 bits, vectors that are zero in every component, and `OpConstantNull`. A specialisation
  constant is never a zero.
- A device may flush a denormal epsilon to zero, so one below the width's smallest normal number falls back to exact.
  Where the compare or its operand has RelaxedPrecision, the limit is that of 16 bits, 2^-14.
- Under `SignedZeroInfNanPreserve` a compare must respect NaN and `abs` need not, so `abs(x)` is written as `x < 0 ? -x
  : x`.
- The compare keeps its id, name, decorations and line. Compares of one value share an `abs`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from msgspec import Struct

from gpuval.passes.base import Change
from gpuval.passes.builtin.modes import has_float_mode
from gpuval.passes.contract import near_zero
from gpuval.passes.selective import SelectivePass
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, ExecutionMode, Glsl, Op
from gpuval.spirv.ir.constants import Constant, bits_float, float_bits, is_ieee
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.values import ValueNumbers

# Each compare's replacement against an epsilon, and against zero. Ordered stays ordered, so NaN gives the same answer.
_REPLACEMENTS = {
    Op.FOrdEqual: (Op.FOrdLessThan, Op.FOrdLessThanEqual),
    Op.FUnordEqual: (Op.FUnordLessThan, Op.FUnordLessThanEqual),
    Op.FOrdNotEqual: (Op.FOrdGreaterThanEqual, Op.FOrdGreaterThan),
    Op.FUnordNotEqual: (Op.FUnordGreaterThanEqual, Op.FUnordGreaterThan),
}
_SMALLEST_NORMAL = {16: 2.0**-14, 32: 2.0**-126, 64: 2.0**-1022}
_INHERITED = (Decoration.RelaxedPrecision, Decoration.FPFastMathMode)


class _Compare(Struct, frozen=True):
    """A float comparison with zero that is to be rewritten, and the epsilon to use for it."""

    inst: Instruction
    block: Block
    operand: int
    zero: int
    epsilon: float
    decorations: tuple[tuple[int, ...], ...]  # that its abs(x) takes over
    value_number: int


@dataclass(frozen=True)
class EliminateFloatEqualsZero(SelectivePass):
    """Rewrite x == 0 as abs(x) < epsilon, and x != 0 likewise. With epsilon=0 the rewrite is exact."""

    name = "eliminate-float-equals-zero"
    preserves = (Analysis,)

    epsilon: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.epsilon < math.inf:
            raise ValueError("epsilon must be finite and not negative")

    def apply(self, ctx: Context) -> Iterator[Change]:
        # All are found first, since an edit spoils the value numbers.
        found = {function: list(self._find_compares(ctx, function)) for function in ctx.module.functions}
        chosen = set(self.chosen([compare.inst for compares in found.values() for compare in compares]))
        for function, every in found.items():
            compares = [compare for compare in every if compare.inst in chosen]
            for compare, magnitude in zip(compares, _emit_magnitudes(ctx, function, compares), strict=True):
                yield _rewrite(ctx, compare, magnitude)

    def candidates(self, ctx: Context) -> list[Instruction]:
        return [compare.inst for function in ctx.module.functions for compare in self._find_compares(ctx, function)]

    def _find_compares(self, ctx: Context, function: Function) -> Iterator[_Compare]:
        for block in function.blocks:
            for inst in block.body:
                if inst.opcode in _REPLACEMENTS and (found := self._find_zero_side(ctx, inst)):
                    operand, zero, epsilon = found
                    own = ((kind, ctx.decoration(inst.id, kind)) for kind in _INHERITED)
                    decorations = tuple((kind, *words) for kind, words in own if words is not None)
                    number = ctx.analysis(ValueNumbers, function).number(operand)
                    yield _Compare(inst, block, operand, zero, epsilon, decorations, number)

    def _find_zero_side(self, ctx: Context, inst: Instruction) -> tuple[int, int, float] | None:
        """Return a compare's other operand, its zero and the epsilon in force, or None if no side is near zero."""
        known = [(_measure(constant), side) for side, constant in enumerate(ctx.constants.operands(inst)) if constant]
        if not known:
            return None
        magnitude, side = min(known, key=lambda each: (each[0], -each[1]))  # the smaller, or else the right one
        operand, zero = inst.args[1 - side], inst.args[side]
        if not is_ieee(scalar := ctx.types.scalar(ctx.type_of(zero).id)):
            return None
        width = scalar.width
        relaxed = any(ctx.decoration(id, Decoration.RelaxedPrecision) is not None for id in (inst.id, operand))
        # A device may flush a denormal epsilon to zero, and then nothing would be below it.
        rounded = bits_float(float_bits(self.epsilon, width), width)
        epsilon = rounded if rounded >= _SMALLEST_NORMAL[16 if relaxed else width] else 0.0
        return (operand, zero, epsilon) if magnitude == 0 or magnitude < epsilon else None


def _measure(constant: Constant) -> float:
    """Return the magnitude of the largest component. NaN and what is no IEEE float count as infinite."""
    scalars = constant.components if constant.type.opcode == Op.TypeVector else (constant,)
    if not scalars or not all(is_ieee(each.type) and not math.isnan(each.value) for each in scalars):
        return math.inf
    return float(max(abs(each.value) for each in scalars))


def _emit_magnitudes(ctx: Context, function: Function, compares: list[_Compare]) -> list[int]:
    """Return the id of each compare's abs(x). It shares the latest one of the same value, if that has surely run."""
    latest: dict[object, tuple[Block, int]] = {}
    made: dict[Instruction, list[Instruction]] = {}
    ids = []
    for compare in compares:
        key = compare.value_number, compare.decorations
        home, magnitude = latest.get(key, (None, 0))
        if not home or not ctx.dominators(function).dominates(home.id, compare.block.id):
            made[compare.inst] = _make_magnitude(ctx, compare)
            magnitude = made[compare.inst][-1].id
            latest[key] = compare.block, magnitude
        ids.append(magnitude)
    for step in range(max(map(len, made.values()), default=0)):
        ctx.insert_all({inst: code[step] for inst, code in made.items() if step < len(code)})
    for compare in compares:
        for inst, decoration in product(made.get(compare.inst, ()), compare.decorations):
            ctx.decorate(inst.id, *decoration)
    return ids


def _make_magnitude(ctx: Context, compare: _Compare) -> list[Instruction]:
    """Return the code for abs(x), whose last instruction has the result.

    Under SignedZeroInfNanPreserve a compare must respect NaN and infinity, but FAbs need not. So it is then written as
    `x < 0 ? -x : x`, of which every part must.
    """
    x, type_id = compare.operand, ctx.type_of(compare.zero).id
    if not has_float_mode(ctx, ExecutionMode.SignedZeroInfNanPreserve, ctx.types.scalar(type_id).width):
        return [ctx.make(Op.ExtInst, type_id, ctx.glsl(), Glsl.FAbs, x)]
    is_negative = ctx.make(Op.FOrdLessThan, compare.inst.type, x, ctx.constants.id_of(type_id, 0.0))
    negated = ctx.make(Op.FNegate, type_id, x)
    return [is_negative, negated, ctx.make(Op.Select, type_id, is_negative.id, negated.id, x)]


def _rewrite(ctx: Context, compare: _Compare, magnitude: int) -> Change:
    """Turn a compare with zero into one of `magnitude`, the id of abs(x), with its epsilon."""
    loose, exact = _REPLACEMENTS[compare.inst.opcode]
    if compare.epsilon:
        ctx.update(compare.inst, loose, magnitude, ctx.constants.id_of(ctx.type_of(compare.zero).id, compare.epsilon))
    else:
        ctx.update(compare.inst, exact, magnitude, compare.zero)
    return Change([compare.inst], contract=near_zero(compare.epsilon))
