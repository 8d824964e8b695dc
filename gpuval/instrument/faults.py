"""What makes a whole run of a module undefined."""

from typing import Literal

from msgspec import Struct


class Fault(Struct, frozen=True):
    """Why the outputs of a module on one input cannot be compared."""

    # "order" is defined behaviour, but which atomic comes first decides the outputs. "driver" is a crash or a hang.
    kind: Literal["index", "loop", "race", "order", "unset", "barrier", "driver"]
    text: str
    values: tuple[int, ...] = ()  # the ids that decide it
    location: str = ""
    contained: bool = False  # it spoils only the values of its own invocation

    @property
    def depends_on_order(self) -> bool:
        """Whether it would go away if the invocations ran one at a time."""
        return self.kind in ("race", "order")
