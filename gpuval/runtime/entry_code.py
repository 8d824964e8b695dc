"""Reads the code of an entry point, as far as a device may have to refuse it. `declarations.py` reads the rest."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpuval.base.errors import InputError
from gpuval.runtime.declarations import BINDING, DESCRIPTOR_SET, Words, declarations_of, instructions
from gpuval.runtime.registry import REGISTRY

UNIFORM, WORKGROUP, IMAGE, STORAGE_BUFFER = 2, 4, 11, 12  # storage classes
CHAINS = ("OpAccessChain", "OpInBoundsAccessChain")
_BUFFER_BLOCK, _NON_WRITABLE = 3, 24  # decorations
_TEXEL_BUFFER, _SUBPASS_DATA = 5, 6  # dimensions of an image
_FOR_STORAGE = 2  # the Sampled operand of an image type
_ARRAYS = ("OpTypeArray", "OpTypeRuntimeArray")
# For each opcode that can name a variable, where among its operands.
_POINTER_OPERANDS = {
    **dict.fromkeys((*CHAINS, "OpLoad", "OpArrayLength", "OpImageTexelPointer", "OpCopyObject"), slice(2, 3)),
    "OpStore": slice(0, 1),
    "OpCopyMemory": slice(0, 2),
    "OpFunctionCall": slice(3, None),
}


class Operation(NamedTuple):
    """One instruction. Its operands begin with its result's type and id, if it has those."""

    opcode: str  # "" for one that the runtime's table does not name
    operands: Words


_UNKNOWN = Operation("", [])


class DescriptorVariable(NamedTuple):
    """A variable that stands for a descriptor, or for an array of them."""

    place: tuple[int, int]  # the set and the binding
    kind: str  # as a Job names it; a combined image sampler counts as a sampled image
    type: int  # of one descriptor
    is_array: bool
    is_writable: bool  # it is a storage resource, and not declared NonWritable


class EntryCode:
    """The instructions of one entry point and of all that it calls, with look-ups of their operands."""

    def __init__(self, module: bytes, entry_function: int) -> None:
        self.declared = declarations_of(module)
        self._words = words = memoryview(module).cast("I")
        self._types = {
            operands[0]: Operation(opcode, operands)
            for opcode, operands in self.declared.in_order
            if opcode.startswith("OpType")
        }
        self._spans: dict[int, tuple[str | None, int, int]] = {}  # of the instruction that defines each value
        by_function: dict[int, list[Operation]] = defaultdict(list)
        function = 0
        for span in instructions(module):
            opcode, start, end = span
            if end - start > 2 and words[start + 1] in self._types and self._can_define(opcode, function):
                self._spans[words[start + 2]] = span
            if opcode == "OpFunction" and end - start > 2:
                function = words[start + 2]
            elif opcode and function:
                if end - start <= REGISTRY.least_operands[opcode]:
                    raise InputError(f"bad Job: a module's {opcode} at word {start} is too short")
                by_function[function].append(Operation(opcode, words[start + 1 : end].tolist()))
        self.operations = list(_walk_calls(by_function, entry_function))
        self.descriptors = self._find_descriptors()  # those that the code uses, by the id of their variable

    @staticmethod
    def _can_define(opcode: str | None, function: int) -> bool:
        """Tell whether an instruction that starts with a type's id defines a value. A decoration, say, does not."""
        return bool(function) or (opcode or "").startswith(("OpConstant", "OpSpecConstant", "OpVariable"))

    def get_definition(self, value: int) -> Operation:
        if value not in self._spans:
            return _UNKNOWN
        opcode, start, end = self._spans[value]
        return Operation(opcode or "", self._words[start + 1 : end].tolist())

    def get_type(self, type_id: int) -> Operation:
        return self._types.get(type_id, _UNKNOWN)

    def get_type_of(self, value: int) -> Operation:
        operands = self.get_definition(value).operands
        return self.get_type(operands[0]) if operands else _UNKNOWN

    def describe_number(self, type: Operation) -> str:
        """Name a scalar type, or a vector's, as features do: "Int64", "Float16". Return "" for any other type."""
        if type.opcode == "OpTypeVector":
            type = self.get_type(type.operands[1])
        is_plain_float = type.opcode == "OpTypeFloat" and len(type.operands) == 2  # a third names another encoding
        if type.opcode != "OpTypeInt" and not is_plain_float:
            return ""
        return f"{type.opcode.removeprefix('OpType')}{type.operands[1]}"

    def is_constant(self, value: int) -> bool:
        return self.get_definition(value).opcode.startswith(("OpConstant", "OpSpecConstant"))

    def list_integers(self, constant: int) -> list[int]:
        """Return the signed 32-bit numbers in a constant, however nested. Specialisation constants are left out."""
        opcode, operands = self.get_definition(constant)
        if opcode == "OpConstantComposite":
            return [number for part in operands[2:] if part != constant for number in self.list_integers(part)]
        if opcode == "OpConstant":
            word = operands[2]
            return [word - (1 << 32) if word >> 31 else word]
        return []

    def find_descriptors_behind(self, image: int) -> list[DescriptorVariable]:
        """Return the variable that an image was loaded from. If it came as a parameter, return all of its type."""
        value, seen = image, set()
        while value not in seen:
            seen.add(value)
            opcode, operands = self.get_definition(value)
            if opcode in (*CHAINS, "OpLoad", "OpCopyObject"):
                value = operands[2]
        if value in self.descriptors:
            return [self.descriptors[value]]
        type = self.get_type_of(image)
        if type.opcode == "OpTypePointer":
            type = self.get_type(type.operands[2])
        return [each for each in self.descriptors.values() if self.get_type(each.type) == type]

    def _find_descriptors(self) -> dict[int, DescriptorVariable]:
        used = {
            pointer
            for opcode, operands in self.operations
            if opcode in _POINTER_OPERANDS
            for pointer in operands[_POINTER_OPERANDS[opcode]]
        }
        sets = self.declared.decorated(DESCRIPTOR_SET)
        found = {}
        for variable, binding in self.declared.decorated(BINDING).items():
            pointer = self.get_type_of(variable)
            if variable not in used or pointer.opcode != "OpTypePointer":
                continue
            _, storage, type_id = pointer.operands[:3]
            if is_array := self.get_type(type_id).opcode in _ARRAYS:
                type_id = self.get_type(type_id).operands[1]
            kind = self._classify(storage, type_id)
            is_writable = kind.startswith("storage") and not self._is_read_only(variable, type_id)
            found[variable] = DescriptorVariable((sets.get(variable, 0), binding), kind, type_id, is_array, is_writable)
        return found

    def _classify(self, storage: int, type_id: int) -> str:
        """Return the kind of descriptor that a variable needs, or "" for one that no Job has."""
        if storage == STORAGE_BUFFER or type_id in self.declared.decorated(_BUFFER_BLOCK):
            return "storage_buffer"
        if storage == UNIFORM:
            return "uniform_buffer"
        opcode, operands = self.get_type(type_id)
        if opcode == "OpTypeSampledImage":
            opcode, operands = self.get_type(operands[1])
        if opcode != "OpTypeImage":
            return "sampler" if opcode == "OpTypeSampler" else ""
        _id, _texel_type, dimension, _depth, _arrayed, _multisampled, sampled = operands[:7]
        if dimension == _SUBPASS_DATA:
            return "input_attachment"
        if dimension == _TEXEL_BUFFER:
            return "storage_texel_buffer" if sampled == _FOR_STORAGE else "uniform_texel_buffer"
        return "storage_image" if sampled == _FOR_STORAGE else "sampled_image"

    def _is_read_only(self, variable: int, type_id: int) -> bool:
        """Tell whether a variable is NonWritable, or each member of its block is."""
        if variable in self.declared.decorated(_NON_WRITABLE):
            return True
        opcode, operands = self.get_type(type_id)
        read_only_members = {
            member
            for struct, member, decoration, *_ in self.declared.all("OpMemberDecorate")
            if struct == type_id and decoration == _NON_WRITABLE
        }
        return opcode == "OpTypeStruct" and len(read_only_members) == len(operands[1:])


def _walk_calls(by_function: dict[int, list[Operation]], entry_function: int) -> Iterator[Operation]:
    """Yield the instructions of a function, and once each those of every function that it leads to."""
    pending, seen = [entry_function], {entry_function}
    while pending:
        for operation in by_function[pending.pop()]:
            yield operation
            if operation.opcode == "OpFunctionCall" and (callee := operation.operands[2]) not in seen:
                seen.add(callee)
                pending.append(callee)


@lru_cache(maxsize=16)
def read_entry_code(module: bytes, entry_function: int) -> EntryCode:
    return EntryCode(module, entry_function)
