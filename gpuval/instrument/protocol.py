"""What an instrument is.

tests/instrument/small_divisors.py is a whole instrument, with the code that runs it. `copy.build(instruments)` walks
each function of the entry point once, and at each point calls the instruments in the order of the list. One that
changes values should come after `Guards`, so that the copy neither hangs nor runs off an array.

To have every check run an instrument, make it in `Tracer` and add it to `Tracer.list_instruments`. A parameter that the
host sets there is a field of `Controls`, and a counter is read as `trace.records[:, counter.column]`.

To match a GLSL.std.450 instruction, put `Op.ExtInst` in `opcodes` and test `self.flow.ctx.extended(visit.original) ==
(GLSL, Glsl.Pow)`, with `GLSL` from `gpuval.spirv.edit.context`. `visit.operands` leaves out the set and the number, so
`x, y = visit.operands`. `operand` and `set_operand` count them, so there `x` is at position 2.

Keep no list of the opcodes that touch memory. `copy.accesses` has each instruction's reads and writes with their
operands by name, and `flow.graph.unknown` has those that gpuval knows nothing about, which must never count as doing
nothing.

A counter is a uint32. To keep the largest magnitude of a float, keep its bits, which sort as the magnitudes do, with
NaN on top: `peak.store(peak.load().at_least(emit.bitcast(abs(x), emit.uint)))` on a `counter(Merge.MAX)`, and
`counts(peak).view(np.float32)` on the host. Counters are also written just before a discard, though `end_invocation`
does not run after one.

Prefer a counter to a log, and `emit.select` to `emit.if_`. Counters are written once, when the invocation ends, whereas
each store to a buffer and each branch takes lavapipe milliseconds to compile.
"""

from typing import TYPE_CHECKING

from gpuval.instrument.walker import CodeVisitor

if TYPE_CHECKING:
    from gpuval.instrument.copies import InstrumentedCopy


class Instrument(CodeVisitor):
    """Code that is added to a copy of a shader, to observe or change how it runs.

    A subclass declares its parameters, counters and logs on `control`, and overrides the hooks that it needs: those
    here, and those of CodeVisitor.
    """

    def __init__(self, copy: "InstrumentedCopy") -> None:
        self.copy = copy
        self.emit = copy.emit  # writes into the copy
        self.control = copy.control_block
        self.flow = copy.flow  # analyses of the original, whose ids the copy keeps

    def begin_invocation(self) -> None:
        """Emit what each invocation runs before the shader starts. It is called once all code has been visited."""

    def end_invocation(self) -> None:
        """Emit what each invocation runs after the shader returns. One that was discarded does not get here."""

    def finish_module(self) -> None:
        """Make last changes to the module outside its functions, such as to its decorations."""
