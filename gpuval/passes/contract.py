"""What a pass may change in a shader's results and interface."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gpuval.spirv.reflect.places import Remap


@dataclass(frozen=True)
class Contract:
    """A promise that results keep their bits, with the exceptions that it names."""

    epsilon: float = 0.0  # a compare may tip where its operand is inside this
    rounding: bool = False  # a result may become any other that Vulkan allows for the pass's input
    # Specialisation constants that the pass removes, with the bits of each by SpecId. It holds only at these values.
    baked: Mapping[int, int] = field(default_factory=dict, hash=False)
    # The application changes with the pass, as under `--remap`. An empty table matches by name, and then by place.
    remap: Remap | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.remap:
            object.__setattr__(self, "remap", {name: _as_target(given) for name, given in self.remap.items()})


def _as_target(given: str | float | Iterable[float]) -> str | tuple[float, ...]:
    """Return a name as it is, and one number or a list of them as a tuple."""
    if isinstance(given, str):
        return given
    return tuple(given) if isinstance(given, Iterable) else (given,)


EXACT = Contract()
ROUNDING = Contract(rounding=True)


def near_zero(epsilon: float) -> Contract:
    """For a float compare, whose outcome may change where its operand is within `epsilon` of zero."""
    return Contract(epsilon=epsilon)
