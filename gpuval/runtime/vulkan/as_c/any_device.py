"""Stands in for whichever device a program will run on. It grants all that the executor asks, and notes the question.

Each question becomes a line of C, which asks the real device before the program uses it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from gpuval.runtime.registry import REGISTRY, FeatureStruct
from gpuval.runtime.vulkan.api import Api
from gpuval.runtime.vulkan.as_c.expressions import Expressions, lay_out_call
from gpuval.runtime.vulkan.as_c.text import write_string
from gpuval.runtime.vulkan.binding import ffi
from gpuval.runtime.vulkan.device import IMPLIED_EXTENSIONS
from gpuval.runtime.vulkan.marshal import Fields, Out
from gpuval.runtime.vulkan.physical import (
    NEVER_ENABLED,
    NEWEST_MINOR,
    PORTABILITY,
    PORTABILITY_FEATURES,
    WITHOUT_FORMAT_BITS,
    ImageLimits,
    Physical,
)

_NO_LIMIT = (1 << 32) - 1
_CORE = "VK_VERSION_1_"


class Requirements:
    """What some Jobs ask of a device, as statements that use the functions of `device.c`."""

    def __init__(self, robust: bool) -> None:
        """`robust` says whether the program enables robust buffer access."""
        self._robust = robust
        self.limits: dict[str, int] = {}  # the most that is needed of each
        self.statements: dict[str, None] = {}
        self.offers = {*IMPLIED_EXTENSIONS, PORTABILITY}  # each feature and extension that may be enabled

    def add(self, condition: str, what: str) -> None:
        """Require a C condition. `what` says what a device lacks if it fails."""
        self.statements[f"require({condition},\n        {write_string(what)});"] = None

    def write_checks(self) -> Iterator[str]:
        """Yield the statements that check a device, and that choose the extensions to enable on it."""
        for limit, amount in self.limits.items():
            yield f'require_limit("{limit}", properties.limits.{limit}, {amount});'
        yield from self.statements
        for name, minor in IMPLIED_EXTENSIONS.items():
            yield f'if (minor_version < {minor}) enable_extension("{name}");'
        yield f'enable_extension("{PORTABILITY}");'

    def write_tables(self) -> str:
        """Return the tables from Vulkan's registry that `device.c` reads, with only the rows that can matter."""
        named = self.offers | self._list_extensions(self.offers)
        structs = [each for each in (*REGISTRY.feature_structs, PORTABILITY_FEATURES) if _matters(each, named)]
        providers = {name for each in structs for name in each.providers}
        extensions = sorted(self._list_extensions(named | providers))
        rows = "".join(self._write_feature_row(each) for each in structs)
        dependencies = [(name, needed) for name in extensions for needed in REGISTRY.dependencies.get(name, ())]
        pairs = "".join(f'    {{"{name}", "{needed}"}},\n' for name, needed in dependencies)
        return (
            f"static const char *core_features[] = {{\n{self._write_names(REGISTRY.core_features)}\n}};\n"
            f"static struct FeatureStruct feature_structs[] = {{\n{rows}}};\n"
            f"static const char *dependencies[][2] = {{\n{pairs}    {{NULL, NULL}},\n}};"
        )

    def _list_extensions(self, names: set[str]) -> set[str]:
        """Return the extensions among these names, with all that they depend on."""
        found: set[str] = set()
        while fresh := {name for name in names if name.startswith("VK_") and not name.startswith(_CORE)} - found:
            found |= fresh
            names = {needed for name in fresh for needed in REGISTRY.dependencies.get(name, ())}
        return found

    def _write_feature_row(self, struct: FeatureStruct) -> str:
        providers = " ".join(struct.providers)
        head = f'.type = {struct.type}, .providers = "{providers}", .before_minor = {_find_gathering_minor(struct)}'
        names = self._write_names(struct.features)
        return f"    {{{head},\n     .count = {len(struct.features)}, .names = (const char *[]){{\n{names}}}}},\n"

    def _write_names(self, features: Iterable[str]) -> str:
        """Return the names of a struct's features. One that must stay off is NULL."""
        off = NEVER_ENABLED if self._robust else (*NEVER_ENABLED, "robustBufferAccess")
        names = ["NULL" if any(word in name for word in off) else f'"{name}"' for name in features]
        return "\n".join(f"        {', '.join(names[start : start + 2])}," for start in range(0, len(names), 2))


def _matters(struct: FeatureStruct, named: set[str]) -> bool:
    """Tell whether a struct of features belongs to Vulkan itself, or has something that a Job asked for."""
    is_core = any(name.startswith(_CORE) and int(name.removeprefix(_CORE)) <= NEWEST_MINOR for name in struct.providers)
    is_gathered = _find_gathering_minor(struct) <= NEWEST_MINOR
    return (is_core and not is_gathered) or not named.isdisjoint((*struct.features, *struct.providers))


def _find_gathering_minor(struct: FeatureStruct) -> int:
    """Return the version from which an earlier struct has all these features. The two may not be enabled together."""
    for earlier in REGISTRY.feature_structs:
        if earlier is struct:
            break
        if earlier.providers[0].startswith(_CORE) and set(earlier.features).issuperset(struct.features):
            return int(earlier.providers[0].removeprefix(_CORE))
    return NEWEST_MINOR + 1


class AnyDevice(Physical):
    """A device that has everything, and turns each question into a requirement."""

    lists_matrices = False

    def __init__(self, api: Api, requirements: Requirements) -> None:
        self.api, self._requirements = api, requirements
        self.minor, self.vendor_id, self.is_subset = NEWEST_MINOR, 0, False
        self.offers, self.float_independence = {}, {}

    def need(self, ways: Iterable[str], purpose: str) -> set[str]:
        ways = list(ways)
        self._requirements.offers.update(ways)
        self._requirements.add(f"enable_any_of({write_string(' '.join(ways))})", f"{' or '.join(ways)}, for {purpose}")
        return set()

    def want(self, feature: str) -> set[str]:
        self._requirements.offers.add(feature)
        self._requirements.statements[f"enable_any_of({write_string(feature)});"] = None
        return set()

    def within(self, limit: str, amount: int, what: str, axis: int | None = None) -> None:
        limits, name = self._requirements.limits, limit if axis is None else f"{limit}[{axis}]"
        if amount > limits.get(name, 0):
            limits[name] = amount

    def check_float(self, limit: str, value: float, what: str) -> None:
        member, number = f"properties.limits.{limit}", repr(float(value))
        in_range = f"{member}[0] <= {number} && {number} <= {member}[1]"
        condition = in_range if limit.endswith("Range") else f"{number} <= {member}"
        self._requirements.add(condition, f"a {limit} that allows {value:g}")

    def check_alignment(self, limit: str, offset: int, what: str) -> None:
        if offset:
            self._requirements.add(f"{offset} % properties.limits.{limit} == 0", f"a {limit} that divides {offset}")

    def check_texel_offset(self, limit: str, offset: int, opcode: str) -> None:
        if offset > 0:
            self.within(f"max{limit}", offset, opcode)
        elif offset < 0:
            self._requirements.add(f"properties.limits.min{limit} <= {offset}", f"a min{limit} of {offset}")

    def check_subgroup_stage(self, stage: str) -> None:
        condition = f"subgroups.supportedStages & VK_SHADER_STAGE_{stage}_BIT"
        self._requirements.add(condition, f"subgroup operations in {stage.lower()} shaders")

    def can_fill_subgroups(self, width: int) -> bool:
        self.need(["computeFullSubgroups"], "cooperative matrices")
        self._requirements.add(f"{width} % subgroups.subgroupSize == 0", f"a subgroup size that divides {width}")
        return True

    def ask_format(self, name: str) -> Out:
        return Out(b"")

    def format_has(self, format: str, feature: str) -> bool:
        member = "bufferFeatures" if "BUFFER" in feature else "optimalTilingFeatures"
        condition = f"get_format(VK_FORMAT_{format}).{member} & VK_FORMAT_FEATURE_{feature}_BIT"
        self._requirements.add(condition, f"{feature} for {format}")
        return True

    def allows_access_without_format(self, format: str, access: str, is_image: bool) -> bool:
        feature, bit = f"shaderStorageImage{access.title()}WithoutFormat", WITHOUT_FORMAT_BITS[access]
        condition = f'allows_access_without_format(VK_FORMAT_{format}, {int(is_image)}, {bit:#x}, "{feature}")'
        self._requirements.add(condition, f"STORAGE_{access}_WITHOUT_FORMAT for {format}")
        return True

    def ask_image(self, info: Fields) -> tuple[Any, Out]:
        return None, Out(b"")

    def image_limits(self, info: Fields) -> ImageLimits:
        argument = Expressions({}).write(ffi.typeof("VkImageCreateInfo *"), info)
        what = f"an image of {info['format'].removeprefix('FORMAT_')} with this size, usage and number of samples"
        self._requirements.add(lay_out_call("can_make_image", [argument], margin=12), what)
        return ImageLimits((_NO_LIMIT,) * 3, _NO_LIMIT, _NO_LIMIT, _NO_LIMIT)
