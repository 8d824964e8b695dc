"""Measures which values of a shader are *observed*: changing one changes an output that is compared.

One copy of the module can switch on a mutation of any value. A float becomes `1.25 x + 0.125` or `-0.25 x - 0.0625`, an
integer `x + 1` or 0, and a boolean is negated. A larger change would show even through a saturated output, where real
faults hide. An output that only turns NaN, or only changes the sign of a zero, does not count for a number. Each
component of a vector counts by itself.

A `min`, `max` or `clamp` of floats that a rewrite only adds or only removes is unobserved if its bound never changed an
output, unless it provably cannot, or all the inputs behind it have a range that you or the source gave.

In a module that was rewritten throughout, a constant is not mutated, and a function's value counts once for all its
calls.
"""
