"""What `audit` finds: ways in which a shader may give other outputs on another GPU."""

from enum import StrEnum

from msgspec import Struct


class HazardKind(StrEnum):
    """What a shader relies on that Vulkan does not promise."""

    UNDEFINED = "undefined"
    DERIVATIVE = "derivative"
    RACE = "race"
    PRECISION = "precision"
    SUBGROUP = "subgroup"


class Hazard(Struct, frozen=True, kw_only=True):
    """One place whose result may differ between GPUs, and that reaches an output."""

    kind: HazardKind
    location: str  # file:line, where the module tells
    text: str
    outputs: tuple[str, ...] = ()  # that it reaches
    inputs: dict[str, str] = {}  # values that show it, by their names in the shader
    fix: str = ""
    also: tuple[str, ...] = ()  # the other places that the same cause spoils, each as "file:line: text"
    extreme: bool = False  # it needs values that an application is unlikely to give, and so fails nothing
    guessed: str = ""  # an input whose range gpuval guessed, and on which it rests; `fix` says so in words
    settled_by: str = ""  # a value for --range, as NAME=LOW:HIGH, with which it did not show
