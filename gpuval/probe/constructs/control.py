"""Constructs of control flow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuval.probe.constructs.shader import MARK, SAMPLES, AskedTerm, ConstructShader, Operand
from gpuval.spirv.enums import Op

_TRIPS = 3
_CONTINUING = "with a continue"


class SwitchCase(NamedTuple):
    """One arm of a switch. With no literal, it is the default."""

    literals: tuple[int, ...]
    ends: str = "break"  # or "falls" through, "may break" and else falls through, or "continue"


_C = SwitchCase
_SWITCHES = {
    "dense": [_C((0,)), _C((1,)), _C((2,)), _C((3,)), _C((4,)), _C((5,)), _C((6,)), _C((7,)), _C(())],
    "with one case": [_C((1,)), _C(())],
    "with no default": [_C((2,)), _C((0,)), _C((5,))],
    "sparse": [_C((-1,)), _C((100,)), _C((-30_000,)), _C((32_767,)), _C((1 << 31,)), _C((1 << 40,)), _C(())],
    "with shared arms": [_C((0, 3, 4)), _C((1, 7)), _C(())],
    "falling through": [_C((0,), "falls"), _C((1,), "falls"), _C((2,)), _C((3,), "falls"), _C(())],
    "falling through its default": [_C((1,), "falls"), _C((), "falls"), _C((2,)), _C((4,))],
    "with an early break": [_C((0, 2), "may break"), _C((1,), "may break"), _C((3,)), _C(())],
    "in a loop": [_C((1,), "may break"), _C((2,), "falls"), _C((3,)), _C(())],
    _CONTINUING: [_C((1,), "continue"), _C((2,), "falls"), _C((3,)), _C((4,), "continue"), _C(())],
}


def switch(shader: ConstructShader) -> None:
    """Each arm that runs leaves its number in a trail."""
    continuing = shader.question.variant == _CONTINUING
    for dtype in shader.dtypes:
        for name, every in (each for each in _SWITCHES.items() if (each[0] == _CONTINUING) == continuing):
            arms = [arm for arm in every if all(each < 1 << shader.width for each in arm.literals)]
            literals = np.array([each + near for arm in arms for each in arm.literals for near in (0, 0, -1, 1)])
            values = shader.dice.choice(literals, (SAMPLES, 1)).astype(dtype)
            selector = shader.operand(np.where(np.arange(SAMPLES)[:, None] % 8, values, shader.numbers(dtype)))
            early, trail, trips = (
                shader.flags(),
                shader.cell(shader.word(0)),
                _TRIPS if name in ("in a loop", _CONTINUING) else 0,
            )
            if trips:
                _switch_in_loop(shader, selector, arms, early, trail)
            else:
                _emit_switch(shader, selector, arms, early.id, trail)
            steps = [selector.values + dtype.type(trip) for trip in range(trips or 1)]
            chosen = np.concatenate(steps, axis=1).view(f"u{dtype.itemsize}").tolist()
            trails = [
                [_trail(row, arms, flag, shader.width)] for row, (flag,) in zip(chosen, early.values, strict=True)
            ]
            term = AskedTerm(f"a switch {name}", np.array(trails, np.uint64).astype(np.uint32), (selector.values,))
            shader.expect(shader.emit(Op.Load, shader.uint, trail), term)


def _trail(selectors: Sequence[int], arms: Sequence[SwitchCase], early: bool, width: int) -> int:
    trail = 0
    default = next((at for at, arm in enumerate(arms) if not arm.literals), len(arms))
    starts = {each % (1 << width): at for at, arm in enumerate(arms) for each in arm.literals}
    for selector in selectors:
        ends = ""
        for at in range(starts.get(selector, default), len(arms)):
            trail, ends = 11 * trail + at + 1, arms[at].ends
            if ends != "falls" and (ends != "may break" or early):
                break
        trail = trail if ends == "continue" else 11 * trail + 10
    return trail


def _leave_mark(shader: ConstructShader, trail: int, number: int) -> None:
    before = shader.integer(Op.IMul, shader.emit(Op.Load, shader.uint, trail), 11)
    shader.emit(Op.Store, 0, trail, shader.integer(Op.IAdd, before, number))


def _emit_switch(
    shader: ConstructShader, selector: Operand, arms: Sequence[SwitchCase], early: int, trail: int, again: int = 0
) -> None:
    *labels, after = (shader.ctx.fresh_id() for _ in range(len(arms) + 1))
    default = next((label for label, arm in zip(labels, arms, strict=True) if not arm.literals), after)
    targets = [(each, label) for label, arm in zip(labels, arms, strict=True) for each in arm.literals]
    shader.begin_switch(selector, default, after, targets)
    for at, (label, arm) in enumerate(zip(labels, arms, strict=True)):
        shader.begin_block(label)
        _leave_mark(shader, trail, at + 1)
        if arm.ends == "may break":
            with shader.when(early):
                shader.jump(after)
        elif arm.ends != "falls":
            shader.jump(again if arm.ends == "continue" else after)
    shader.begin_block(after)
    _leave_mark(shader, trail, 10)


def _switch_in_loop(
    shader: ConstructShader, selector: Operand, arms: Sequence[SwitchCase], early: Operand, trail: int
) -> None:
    type_id, one = shader.type_like(selector.values), shader.literal(1, selector.values).id
    shader.emit(Op.Store, 0, moving := shader.local(type_id), selector.id)
    with shader.repeated(shader.word(_TRIPS)) as loop:
        now = shader.emit(Op.Load, type_id, moving)
        shader.emit(Op.Store, 0, moving, shader.emit(Op.IAdd, type_id, now, one))
        _emit_switch(shader, selector._replace(id=now), arms, early.id, trail, loop.again)


def discard(shader: ConstructShader) -> None:
    """A fragment that is discarded leaves the zero that its place had."""
    variant, ctx, doomed = shader.question.variant, shader.ctx, shader.flags()
    x = shader.operand(shader.numbers(np.dtype("u4")))
    shader.expect(
        x.id, AskedTerm("the output", np.where(doomed.values, np.uint32((1 << 32) - MARK), x.values), discards=True)
    )
    if variant == "before a store":
        shader.stores, shader.features = True, ("fragmentStoresAndAtomics",)
    elif variant != "before the output":
        shader.deliver()
    if variant == "in a function":
        main, function = shader.code, ctx.fresh_id()
        (condition,) = shader.begin_function(function, shader.boolean)
        with shader.when(condition):
            shader.emit(Op.Kill, 0)
        shader.end_function()
        shader.code = main
        shader.emit(Op.FunctionCall, ctx.types.get(Op.TypeVoid), function, doomed.id)
    elif variant == "in a loop":
        with shader.repeated(shader.word(_TRIPS)), shader.when(doomed.id):
            shader.emit(Op.Kill, 0)
    else:
        if terminates := variant == "as terminate":
            ctx.add_extension("SPV_KHR_terminate_invocation")
        with shader.when(doomed.id):
            shader.emit(Op.TerminateInvocation if terminates else Op.Kill, 0)
