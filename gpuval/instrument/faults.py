"""What makes a whole run of a module undefined."""

from typing import Literal

from msgspec import Struct


class Fault(Struct, frozen=True):
    """Why the outputs of a module on one input cannot be compared."""

    # "order" is defined behaviour, but which atomic comes first decides the outputs. "driver" is a crash or a hang.
    # An "index" is out of bounds, or is not uniform where it must be. An "offset" is only ever tolerated.
    kind: Literal["index", "loop", "race", "order", "unset", "barrier", "offset", "unreachable", "driver"]
    text: str
    values: tuple[int, ...] = ()  # the ids that decide it
    location: str = ""
    contained: bool = False  # it spoils only the values of its own invocation
    needs_uniform_values: bool = False  # it would go away if its `values` were the same in all invocations

    @property
    def depends_on_order(self) -> bool:
        """Whether it would go away if the invocations ran one at a time."""
        return self.kind in ("race", "order")
