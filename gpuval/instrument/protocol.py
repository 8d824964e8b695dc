"""What an instrument is. docs/instruments.md shows how to write one."""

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
