"""Checks that the format of each bound storage image or texel buffer allows what a shader does with it.

The numbers are those of the Vulkan specification's rules for draws and dispatches.
"""

from collections.abc import Iterator

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.entry_code import DescriptorVariable, EntryCode
from gpuval.runtime.job import Binding, Image, Job
from gpuval.runtime.vulkan.physical import Physical

_UNKNOWN_FORMAT = 0
# By opcode: the kind of access, and which operand is the image. Only an atomic can use a pointer to a texel.
_ACCESSES = {
    "OpImageRead": ("READ", 2),
    "OpImageSparseRead": ("READ", 2),
    "OpImageWrite": ("WRITE", 0),
    "OpImageTexelPointer": ("ATOMIC", 2),
}


def check_bound_formats(code: EntryCode, physical: Physical, job: Job, bindings: tuple[Binding, ...]) -> None:
    """Refuse a format that lacks atomics (02691, 07888), or access without a declared format (07027 to 07030)."""
    by_place = {(binding.set, binding.binding): binding for binding in bindings}
    for access, variable in sorted(set(_list_accesses(code))):
        binding = by_place.get(variable.place)
        for descriptor in binding.descriptors if binding else ():
            resource = job.resources[descriptor.resource]
            format = resource.format if isinstance(resource, Image) else descriptor.format or ""
            if access == "ATOMIC":
                if not physical.format_has(format, f"{variable.kind.upper()}_ATOMIC"):
                    raise UnsupportedError(f"the device lacks atomics on {format}, as in {descriptor.resource!r}")
            elif not physical.allows_access_without_format(format, access, isinstance(resource, Image)):
                what = f"{descriptor.resource!r}, which the shader declares without a format"
                raise UnsupportedError(f"the device lacks STORAGE_{access}_WITHOUT_FORMAT for {format}, as in {what}")


def _list_accesses(code: EntryCode) -> Iterator[tuple[str, DescriptorVariable]]:
    """Yield each "ATOMIC" on a storage image or texel buffer, and each "READ" or "WRITE" of one without a format."""
    for opcode, operands in code.operations:
        if opcode not in _ACCESSES:
            continue
        access, position = _ACCESSES[opcode]
        for variable in code.find_descriptors_behind(operands[position]):
            if variable.kind in ("storage_image", "storage_texel_buffer"):
                format = code.get_type(variable.type).operands[7]
                if access == "ATOMIC" or format == _UNKNOWN_FORMAT:
                    yield access, variable
