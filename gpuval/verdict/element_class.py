"""Names the classes that output elements fall into."""

from enum import StrEnum


class ElementClass(StrEnum):
    """What the two modules' values of one output element say about the rewrite."""

    AGREE = "agree"
    UNDEFINED = "undefined"  # in the original
    ALLOWED = "allowed"  # by a pass's contract
    CURED = "cured"  # only the rewrite meets an oracle
    DRIFT = "drift"  # both modules are alike, and further off the reference's value than Vulkan allows
    UNJUDGED = "unjudged"  # unequal, and either may be the right one
    BOTH_WRONG = "both wrong"
    BROKEN = "broken"


ACCUSING = (ElementClass.BOTH_WRONG, ElementClass.BROKEN)
