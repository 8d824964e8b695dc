"""Defines one row of the table of rules: what a specification says, where, and what gpuval does about it."""

from enum import Enum
from typing import NamedTuple

_VULKAN = "Vulkan-Docs 1.4.360"


class Text(Enum):
    """A specification or one of its files, at the version that the table was read against."""

    ENVIRONMENT = f"{_VULKAN}, appendices/spirvenv.adoc"
    MEMORY_MODEL = f"{_VULKAN}, appendices/memorymodel.adoc"
    COMPRESSION = f"{_VULKAN}, appendices/compressedtex.adoc"
    DEVICES = f"{_VULKAN}, chapters/devsandqueues.adoc"
    DRAW_VALIDITY = f"{_VULKAN}, chapters/commonvalidity/draw_dispatch_common.adoc"  # it holds for dispatches too
    FRAGMENT_OPERATIONS = f"{_VULKAN}, chapters/fragops.adoc"
    FRAMEBUFFER = f"{_VULKAN}, chapters/framebuffer.adoc"
    FUNDAMENTALS = f"{_VULKAN}, chapters/fundamentals.adoc"
    IMAGES = f"{_VULKAN}, chapters/images.adoc"
    INTERFACES = f"{_VULKAN}, chapters/interfaces.adoc"
    RASTERISATION = f"{_VULKAN}, chapters/primsrast.adoc"
    SHADERS = f"{_VULKAN}, chapters/shaders.adoc"
    TEXTURES = f"{_VULKAN}, chapters/textures.adoc"
    VERTEX_PROCESSING = f"{_VULKAN}, chapters/vertexpostproc.adoc"
    SPIRV = "SPIR-V 1.6, revision 6"
    GLSL = "GLSL.std.450 1.00, revision 16"


class RuleStatus(Enum):
    """What gpuval does about a rule."""

    # An instrumented copy finds where a run breaks it. That excuses the original, or else accuses the rewrite.
    SCREENED = "screened"
    # The values that it allows are worked out for each output, and only a value outside them is called wrong.
    BOUNDED = "bounded"
    # The same, where the text gives no figure, so that a device outside the bound may still conform.
    OWN_BOUND = "bounded by a bound of our own"
    # The driver never sees a module that breaks it, or its results are not used.
    CHECKED_FIRST = "checked before running"
    VALIDATOR = "left to the validator"  # spirv-val, which every module passes first
    NOT_CHECKED = "not checked"


class Rule(NamedTuple):
    """One rule of a specification, with what gpuval does about it."""

    says: str  # in our words, and with the figures for 32-bit floats; the text has the exact terms
    text: Text
    # Where in the text: VUIDs or the anchors of sections in Vulkan's, and instructions or headings in the other two.
    places: tuple[str, ...]
    status: RuleStatus
    code: tuple[str, ...] = ()  # the dotted names of what does it. For a rule that is not checked, of what helps.
    risk: str = ""  # what can go wrong for a user. With any status but NOT_CHECKED, it is the part that is left out.
