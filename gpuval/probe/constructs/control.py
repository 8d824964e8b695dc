"""Writes the terms that ask about control flow: switches and discards."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuval.probe.constructs.shader import MARK, SAMPLES, AskedTerm, ConstructShader, Operand
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op

_TRIPS = 3
_CONTINUING = "with a continue"


class SwitchCase(NamedTuple):
    """One arm of a switch. With no literal, it is the default."""

    literals: tuple[int, ...]
    ends: str = "break"  # or "falls" through, "may break" and else falls through, or "continue"


_SWITCHES = {
    "dense": [
        SwitchCase((0,)),
        SwitchCase((1,)),
        SwitchCase((2,)),
        SwitchCase((3,)),
        SwitchCase((4,)),
        SwitchCase((5,)),
        SwitchCase((6,)),
        SwitchCase((7,)),
        SwitchCase(()),
    ],
    "with one case": [SwitchCase((1,)), SwitchCase(())],
    "with no default": [SwitchCase((2,)), SwitchCase((0,)), SwitchCase((5,))],
    "sparse": [
        SwitchCase((-1,)),
        SwitchCase((100,)),
        SwitchCase((-30_000,)),
        SwitchCase((32_767,)),
        SwitchCase((1 << 31,)),
        SwitchCase((1 << 40,)),
        SwitchCase(()),
    ],
    "with shared arms": [SwitchCase((0, 3, 4)), SwitchCase((1, 7)), SwitchCase(())],
    "falling through": [
        SwitchCase((0,), "falls"),
        SwitchCase((1,), "falls"),
        SwitchCase((2,)),
        SwitchCase((3,), "falls"),
        SwitchCase(()),
    ],
    "falling through its default": [
        SwitchCase((1,), "falls"),
        SwitchCase((), "falls"),
        SwitchCase((2,)),
        SwitchCase((4,)),
    ],
    "with an early break": [
        SwitchCase((0, 2), "may break"),
        SwitchCase((1,), "may break"),
        SwitchCase((3,)),
        SwitchCase(()),
    ],
    "in a loop": [SwitchCase((1,), "may break"), SwitchCase((2,), "falls"), SwitchCase((3,)), SwitchCase(())],
    _CONTINUING: [
        SwitchCase((1,), "continue"),
        SwitchCase((2,), "falls"),
        SwitchCase((3,)),
        SwitchCase((4,), "continue"),
        SwitchCase(()),
    ],
}


def switch(shader: ConstructShader) -> None:
    """Ask for switches of many shapes. Each arm that runs appends its number, as a digit, to a trail."""
    emit = shader.emit
    continuing = shader.question.variant == _CONTINUING
    for dtype in shader.dtypes:
        for name, every in _SWITCHES.items():
            if (name == _CONTINUING) != continuing:  # that one has a shader to itself
                continue
            arms = [arm for arm in every if all(each < 1 << shader.width for each in arm.literals)]
            literals = np.array([each + near for arm in arms for each in arm.literals for near in (0, 0, -1, 1)])
            values = shader.dice.choice(literals, (SAMPLES, 1)).astype(dtype)
            # Most selectors are at or beside a case, and every eighth is any number.
            selector = shader.load(np.where(np.arange(SAMPLES)[:, None] % 8, values, shader.draw_numbers(dtype)))
            early, trail = shader.load_random_bools(), emit.local(emit.uint, 0)
            trips = _TRIPS if name in ("in a loop", _CONTINUING) else 0
            if trips:
                _switch_in_loop(shader, selector, arms, early, trail)
            else:
                _emit_switch(shader, selector, arms, early.value, trail)
            steps = [selector.values + dtype.type(trip) for trip in range(trips or 1)]
            chosen = np.concatenate(steps, axis=1).view(f"u{dtype.itemsize}").tolist()
            trails = [
                [_predict_trail(row, arms, flag, shader.width)]
                for row, (flag,) in zip(chosen, early.values, strict=True)
            ]
            term = AskedTerm(f"a switch {name}", np.array(trails, np.uint64).astype(np.uint32), (selector.values,))
            shader.expect(emit.load(trail), term)


def _predict_trail(selectors: Sequence[int], arms: Sequence[SwitchCase], early: bool, width: int) -> int:
    """Return the trail, in base 11, that a switch must leave when it runs on each selector in turn."""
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


def _leave_mark(shader: ConstructShader, trail: Value, digit: int) -> None:
    """Emit code that appends a digit to the trail."""
    shader.emit.store(trail, shader.emit.load(trail) * 11 + digit)


def _emit_switch(
    shader: ConstructShader, selector: Operand, arms: Sequence[SwitchCase], early: Value, trail: Value, again: int = 0
) -> None:
    """Emit a switch. `early` is the condition of a "may break", and `again` the label of a "continue"."""
    *labels, after = (shader.emit.ctx.fresh_id() for _ in range(len(arms) + 1))
    default = next((label for label, arm in zip(labels, arms, strict=True) if not arm.literals), after)
    targets = [(each, label) for label, arm in zip(labels, arms, strict=True) for each in arm.literals]
    shader.begin_switch(selector, default, after, targets)
    for at, (label, arm) in enumerate(zip(labels, arms, strict=True)):
        shader.emit.builder.begin_block(label)
        _leave_mark(shader, trail, at + 1)
        if arm.ends == "may break":
            with shader.emit.if_(early):
                shader.emit.jump(after)
        elif arm.ends != "falls":
            shader.emit.jump(again if arm.ends == "continue" else after)
    shader.emit.builder.begin_block(after)
    _leave_mark(shader, trail, 10)


def _switch_in_loop(
    shader: ConstructShader, selector: Operand, arms: Sequence[SwitchCase], early: Operand, trail: Value
) -> None:
    """Emit a loop around the switch, whose selector grows by one on each trip."""
    emit = shader.emit
    variable = emit.local(selector.value.type, selector.value)
    with shader.repeat(emit.word(_TRIPS)) as loop:
        current = emit.load(variable)
        emit.store(variable, current + 1)
        _emit_switch(shader, selector._replace(value=current), arms, early.value, trail, loop.again)


def discard(shader: ConstructShader) -> None:
    """Ask for a discard of half the fragments. Each of those must leave the zero that its pixel had."""
    variant, emit, doomed = shader.question.variant, shader.emit, shader.load_random_bools()
    x = shader.load(shader.draw_numbers(np.dtype("u4")))
    shader.expect(
        x.value, AskedTerm("the output", np.where(doomed.values, np.uint32((1 << 32) - MARK), x.values), discards=True)
    )
    if variant == "before a store":
        shader.stores, shader.features = True, ("fragmentStoresAndAtomics",)
    elif variant != "before the output":
        shader.deliver()
    if variant == "in a function":
        function = emit.declare_function(emit.boolean)
        with emit.define(function) as (condition,), emit.if_(condition):
            emit(Op.Kill)
        emit.call(function, doomed.value)
    elif variant == "in a loop":
        with shader.repeat(emit.word(_TRIPS)), emit.if_(doomed.value):
            emit(Op.Kill)
    elif variant == "as terminate":
        emit.ctx.add_extension("SPV_KHR_terminate_invocation")
        with emit.if_(doomed.value):
            emit(Op.TerminateInvocation)
    else:
        with emit.if_(doomed.value):
            emit(Op.Kill)
