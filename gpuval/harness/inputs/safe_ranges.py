"""Holds what repairs have learnt: the ranges of values, and the sizes of images, in which a shader is defined.

Most shaders expect more of their inputs than the types say, such as an index of refraction above 1. recovery.py finds
such ranges by search. They are kept here by the input's name, so that they serve every later dispatch or draw, and
InputGenerator draws most of its values within them.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import Pins


class ValueRange(NamedTuple):
    """A set of values that an input can be drawn from.

    - "usual": those of the plainest inputs: floats from 0 to 1, matrices near the identity, and integers below 5.
      For a parameter with a declared range it is the default, and no other kind applies.
    - "octave": from `scale` up to twice that. Each scale is a power of two, so a golden stores such floats compactly.
    - "exactly": just `scale`.
    - "direction": vectors of length 1.
    - "frame": the width and height of the dispatch or draw, to the power of `scale`, which is 1 or -1.
    """

    kind: Literal["usual", "octave", "exactly", "direction", "frame"]
    scale: float = 1


USUAL = ValueRange("usual")
Component = tuple[int, ...] | None  # as in InputField: one component of a vector, or None for all


class SafeRanges(Struct):
    """All that the repairs of one entry point's inputs have learnt, and what that has cost."""

    image_sizes: dict[str, tuple[int, int]] = {}  # by an image's name: the least width and height that it needs
    failures: Counter[Hashable] = field(default_factory=Counter)  # the searches in vain, for each way to lose outputs
    spent: float = 0.0  # of the budget
    _ranges: dict[tuple[str, str], dict[Component, ValueRange]] = {}  # by the names of the block and of the member

    def learn(self, part: InputField, value_range: ValueRange) -> None:
        """Keep the range of an input, or of one component of it. It replaces what was known of that."""
        known = self._ranges.setdefault((part.block.name, part.field.path), {})
        if part.component is None:
            known.clear()
        known[part.component] = value_range

    def add_image_sizes(self, pins: Pins) -> Pins:
        """Return the pins with the sizes that the images have been found to need."""
        return replace(pins, least_sizes=dict(self.image_sizes)) if self.image_sizes else pins

    def list_ranges(self, whole: InputField) -> list[tuple[InputField, ValueRange]]:
        """Return the parts of an input that have a range, each with it. The whole comes before any component."""
        known = self._ranges.get((whole.block.name, whole.field.path), {})
        return [(replace(whole, component=component), each) for component, each in known.items()]
