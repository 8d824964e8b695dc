"""What makes a whole run of a module undefined."""

from typing import Literal

from msgspec import Struct

# Where the rules of each kind of fault stand in the specifications, as `spirv/rules/` has it.
_PLACES_OF_RULES = {
    "index": ("shaders-execution-memory-access-bounds",),
    "race": ("memory-model-access-data-race",),
    "order": ("shaders-execution-memory-ordering",),
    "unset": ("OpUndef",),
    "barrier": ("OpControlBarrier",),
    "offset": ("VUID-RuntimeSpirv-OpImage-06376", "VUID-RuntimeSpirv-Offset-06344"),
    "unreachable": ("OpUnreachable",),
}
_PLACES_OF_UNIFORM_INDICES = ("VUID-RuntimeSpirv-subgroupSize-10141", "VUID-RuntimeSpirv-None-04745")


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
    own_rule: str = ""  # the place of the rule that it breaks, if that is not the usual one of its kind

    @property
    def rules(self) -> tuple[str, ...]:
        """Return the places of the rules of which it breaks one."""
        if self.own_rule:
            return (self.own_rule,)
        return _PLACES_OF_UNIFORM_INDICES if self.needs_uniform_values else _PLACES_OF_RULES.get(self.kind, ())

    @property
    def depends_on_order(self) -> bool:
        """Whether it would go away if the invocations ran one at a time."""
        return self.kind in ("race", "order")
