"""Names the operations for which Vulkan sets no bound, so that a message can say when a bound is gpuval's own.

gpuval still holds such an operation to what sound devices do, or any fault behind it would pass. But a value that
misses such a bound has not broken the specification. To find the elements that depend on one of these operations,
`Spread.find_own_bounds` runs the rounding copy with that operation's results replaced, and sees what changes.
"""

from enum import IntFlag


class OwnBound(IntFlag):
    """A set of operations that gpuval bounds and Vulkan does not. Saved results store these numbers."""

    LARGE_ANGLE = 1
    MATRIX_FUNCTION = 2
    COOPERATIVE_MATRIX = 4
    FILTERED_COMPARE = 8
    DOUBLE_PRECISION = 16


_DESCRIPTIONS = {
    OwnBound.LARGE_ANGLE: "sin, cos and tan beyond ±π",
    OwnBound.MATRIX_FUNCTION: "determinant and inverse",
    OwnBound.COOPERATIVE_MATRIX: "a product of cooperative matrices",
    OwnBound.FILTERED_COMPARE: "a filtered depth compare",
    OwnBound.DOUBLE_PRECISION: "doubles past single precision",
}


def describe_own_bounds(bounds: OwnBound) -> tuple[str, ...]:
    """Return the words for each operation in the set, as they follow "Vulkan sets no bound for"."""
    return tuple(text for bound, text in _DESCRIPTIONS.items() if bound in bounds)
