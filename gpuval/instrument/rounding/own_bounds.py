"""Names the operations for which Vulkan sets no bound, so that a message can say when a bound is gpuval's own.

gpuval still holds such an operation to what sound devices do, or any fault behind it would pass. But a value that
misses such a bound has not broken the specification. To find the elements that depend on one of these operations,
`Spread.find_own_bounds` runs the rounding copy with that operation's results replaced, and sees what changes.

These are the operations, each with what gpuval allows:

- `sin`, `cos` and `tan` beyond ±π: the error that Vulkan allows inside, and 2 ULP of the angle's excess; any value
  beyond 2^23.
- `determinant`, `inverse`: the result for a matrix that is 2 ULP a column away, and that error again.
- A product of cooperative matrices: a sum in any order, at the precision of the result's type.
- A filtered depth compare: any value from 0 to 1 where its texels disagree, and else only theirs.
- Doubles: sums and products in double precision, though Vulkan asks only for single.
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
