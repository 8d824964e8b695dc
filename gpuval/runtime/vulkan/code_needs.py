"""Finds the features and limits that a shader's instructions need, and that its capabilities do not show.

A capability is often enabled by any one of several features, and the instruction decides which of them it takes. A
driver need not notice that one is missing. The numbers are those of the Vulkan specification's VUID-RuntimeSpirv rules.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gpuval.runtime.entry_code import CHAINS, IMAGE, WORKGROUP, EntryCode, Operation
from gpuval.runtime.limits import INDEXING_FEATURE_WORDS
from gpuval.runtime.vulkan.physical import Physical

_STORE_FEATURES = {"VERTEX": "vertexPipelineStoresAndAtomics", "FRAGMENT": "fragmentStoresAndAtomics"}
_EXTENDED_SUBGROUP_TYPES = ("Int8", "Int16", "Int64", "Float16")
_QUAD_OPERATIONS = ("OpGroupNonUniformQuadBroadcast", "OpGroupNonUniformQuadSwap")
_BROADCASTS = ("OpGroupNonUniformBroadcast", "OpGroupNonUniformQuadBroadcast")
# The ends of the features' names for float atomics. Loads, stores and exchanges have "Atomics".
_FLOAT_ATOMICS = {"OpAtomicFAddEXT": "AtomicAdd", "OpAtomicFMinEXT": "AtomicMinMax", "OpAtomicFMaxEXT": "AtomicMinMax"}
_ATOMIC_MEMORY = {WORKGROUP: "Shared", IMAGE: "Image"}  # any other storage class is a "Buffer"
_DEVICE_SCOPE = 1
_BIT_OPERATIONS = ("OpBitCount", "OpBitReverse", "OpBitFieldInsert", "OpBitFieldSExtract", "OpBitFieldUExtract")
# The first bits of an image instruction's mask, in the order of their operands, with the number of operands of each.
_BIAS, _LOD, _GRAD, _CONST_OFFSET, _OFFSET, _CONST_OFFSETS = 1, 2, 4, 8, 16, 32
_IMAGE_OPERAND_COUNTS = {_BIAS: 1, _LOD: 1, _GRAD: 2, _CONST_OFFSET: 1, _OFFSET: 1, _CONST_OFFSETS: 1}


class Need(NamedTuple):
    """A feature or property of a device, and what in the shader needs it."""

    purpose: str
    feature: str


def list_needs(code: EntryCode, stage: str) -> set[Need]:
    """Return what an entry point needs of a device. `stage` is "VERTEX", "FRAGMENT" or "COMPUTE"."""
    needs = set(_list_needs_of_variables(code, stage))
    for operation in code.operations:
        if operation.opcode in CHAINS:
            needs.update(_list_needs_of_indexing(code, operation))
        elif operation.opcode.startswith("OpAtomic"):
            needs.update(_list_needs_of_atomic(code, operation))
        elif operation.opcode.startswith("OpGroupNonUniform"):
            needs.update(_list_needs_of_subgroup_operation(code, operation, stage))
        elif operation.opcode == "OpReadClockKHR":  # 06267 and 06268
            _type, _result, scope = operation.operands[:3]
            clock = "Device" if code.list_integers(scope) == [_DEVICE_SCOPE] else "Subgroup"
            needs.add(Need("reading the clock", f"shader{clock}Clock"))
        elif operation.opcode == "OpFmaKHR":  # 10977 to 10979
            needs.add(Need("OpFmaKHR", f"shaderFma{code.describe_number(code.get_type(operation.operands[0]))}"))
    return needs


def _list_needs_of_variables(code: EntryCode, stage: str) -> Iterator[Need]:
    for variable in code.descriptors.values():
        if variable.is_writable and stage in _STORE_FEATURES:  # 06340 and 06341, even if the shader never writes
            what = f"a {variable.kind.replace('_', ' ')} that is not readonly in a {stage.lower()} shader"
            yield Need(what, _STORE_FEATURES[stage])
    for _type, _result, storage, *initialiser in code.declared.all("OpVariable"):
        if storage == WORKGROUP and initialiser:  # 06372
            yield Need("an initialiser of shared memory", "shaderZeroInitializeWorkgroupMemory")


def _list_needs_of_indexing(code: EntryCode, chain: Operation) -> Iterator[Need]:
    """Yield the feature for a computed index into an array of descriptors. glslang declares no capability for most."""
    _type, _result, base, *indices = chain.operands
    variable = code.descriptors.get(base)
    if variable and variable.is_array and variable.kind and indices and not code.is_constant(indices[0]):
        what = f"a computed index into an array of {variable.kind.replace('_', ' ')}s"
        yield Need(what, f"shader{INDEXING_FEATURE_WORDS[variable.kind]}ArrayDynamicIndexing")


def _list_needs_of_atomic(code: EntryCode, atomic: Operation) -> Iterator[Need]:
    """Yield the feature for an atomic's memory, type and operation: 06278, 06279 and 06284 to 06288."""
    pointer = code.get_type_of(atomic.operands[0 if atomic.opcode == "OpAtomicStore" else 2])
    if pointer.opcode != "OpTypePointer":
        return
    _id, storage, pointee_id = pointer.operands[:3]
    pointee = code.get_type(pointee_id)
    number = code.describe_number(pointee)
    if number == "Int64" or (number and pointee.opcode == "OpTypeFloat"):
        memory, operation = _ATOMIC_MEMORY.get(storage, "Buffer"), _FLOAT_ATOMICS.get(atomic.opcode, "Atomics")
        yield Need(atomic.opcode, f"shader{memory}{number}{operation}")


def _list_needs_of_subgroup_operation(code: EntryCode, operation: Operation, stage: str) -> Iterator[Need]:
    opcode, (result_type, _result, *operands) = operation
    type = code.get_type_of(operands[-1]) if opcode == "OpGroupNonUniformAllEqual" else code.get_type(result_type)
    if (number := code.describe_number(type)) in _EXTENDED_SUBGROUP_TYPES:  # 06275
        yield Need(f"a subgroup operation on {number}", "shaderSubgroupExtendedTypes")
    if opcode in _QUAD_OPERATIONS and stage == "VERTEX":  # 06342
        yield Need("a quad operation in a vertex shader", "quadOperationsInAllStages")
    if opcode in _BROADCASTS and not code.is_constant(operands[-1]):  # 06276 and 06277
        yield Need("a broadcast from a computed lane", "subgroupBroadcastDynamicId")
    if opcode == "OpGroupNonUniformRotateKHR":
        _scope, _value, _delta, *cluster_size = operands
        if cluster_size:  # 09566
            yield Need("a clustered rotate", "shaderSubgroupRotateClustered")


def list_waivable_features(code: EntryCode) -> Iterator[str]:
    """Yield the features that make legal what spirv-val refuses: 10213 and 10824.

    Such a module runs only where the user has waived the rule, so a device that lacks the feature is not refused.
    """
    for operation in code.operations:
        opcode, operands = operation
        if opcode in _BIT_OPERATIONS and code.describe_number(code.get_type_of(operands[2])) != "Int32":
            yield "maintenance9"
        elif "Gather" not in opcode and _OFFSET in _find_image_operands(operation):
            yield "maintenance8"


def check_constant_offsets(code: EntryCode, physical: Physical) -> None:
    """Refuse a constant texel offset that is beyond the device's limits: 06376, 06377, 06435 and 06436."""
    for operation in code.operations:
        limit = "TexelGatherOffset" if "Gather" in operation.opcode else "TexelOffset"
        for bit, (constant, *_) in _find_image_operands(operation).items():
            if bit in (_CONST_OFFSET, _OFFSET, _CONST_OFFSETS):
                for offset in code.list_integers(constant):
                    physical.check_texel_offset(limit, offset, operation.opcode)


def _find_image_operands(operation: Operation) -> dict[int, list[int]]:
    """Return the optional operands of a sample, a fetch or a gather, by their bit in its mask. Others have none."""
    opcode, operands = operation
    if not (opcode.startswith("OpImage") and any(word in opcode for word in ("Sample", "Fetch", "Gather"))):
        return {}
    # After the type, the result, the image and the coordinate, some have a depth or a component, and then the mask.
    mask_position = 5 if "Dref" in opcode or "Gather" in opcode else 4
    mask, *operands = operands[mask_position:] or [0]
    found = {}
    for bit, count in _IMAGE_OPERAND_COUNTS.items():
        if mask & bit and operands:
            found[bit], operands = operands[:count], operands[count:]
    return found
