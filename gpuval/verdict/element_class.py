"""Names the classes that output elements fall into."""

from enum import StrEnum


class ElementClass(StrEnum):
    """What the values of one output element say about the rewrite or the device."""

    AGREE = "agree"  # an oracle finds both modules right, though they are unequal
    ALLOWED = "allowed"  # the modules differ, as a pass's contract lets them
    CURED = "cured"  # only the rewrite meets an oracle
    DRIFT = "drift"  # both modules are alike, and further off the reference's value than Vulkan allows
    LEGAL = "legal"  # far off another device's value, but Vulkan allows both
    UNJUDGED = "unjudged"  # unequal, and either may be the right one
    BOTH_WRONG = "both wrong"  # both modules miss an oracle
    BROKEN = "broken"  # the rewrite is wrong


ACCUSING = (ElementClass.BOTH_WRONG, ElementClass.BROKEN)  # the classes that give the verdict `differs`
