"""What a module declares before its first function, as far as a device may have to refuse it."""

from functools import lru_cache

from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.runtime.job import Shader
from gpuval.runtime.registry import REGISTRY

VERTEX, FRAGMENT, COMPUTE = 0, 4, 5  # SPIR-V's execution models
_SPEC_ID, _BUILT_IN, _BINDING, _DESCRIPTOR_SET, _LOCATION = 1, 11, 33, 34, 30  # decorations
_WORKGROUP_SIZE = 25  # a built-in
_WORKGROUP = 4  # a storage class

Words = list[int]


class Declarations(Struct):
    minor: int  # of SPIR-V 1.x
    instructions: dict[str, list[Words]]  # the operands of each, by opcode
    in_order: list[tuple[str, Words]]

    def all(self, opcode: str) -> list[Words]:
        return self.instructions.get(opcode, [])

    @property
    def capabilities(self) -> list[int]:
        return [operands[0] for operands in self.all("OpCapability")]

    @property
    def extensions(self) -> list[str]:
        return [text_in(operands) for operands in self.all("OpExtension")]

    def decorated(self, decoration: int) -> dict[int, int]:
        return {operands[0]: operands[2] for operands in self.all("OpDecorate") if operands[1] == decoration}

    def entry_point(self, shader: Shader, model: int) -> int:
        for kind, function, *name in self.all("OpEntryPoint"):
            if kind == model and text_in(name) == shader.entry:
                return function
        stage = {VERTEX: "vertex", FRAGMENT: "fragment", COMPUTE: "compute"}[model]
        raise InputError(f"bad Job: module {shader.module!r} has no {stage} entry point named {shader.entry!r}")

    def modes(self, function: int) -> list[tuple[str, Words]]:
        return [
            (REGISTRY.execution_modes.get(mode, ""), operands)
            for target, mode, *operands in self.all("OpExecutionMode") + self.all("OpExecutionModeId")
            if target == function
        ]

    def workgroup_size(self, shader: Shader) -> Words:
        """A side that is computed from specialisation constants counts as 1."""
        values = self._constants(shader)
        built_in = {target for target, which in self.decorated(_BUILT_IN).items() if which == _WORKGROUP_SIZE}
        for _, result, *parts in self.all("OpConstantComposite") + self.all("OpSpecConstantComposite"):
            if result in built_in:
                return [values.get(part, 1) for part in parts]
        modes = dict(self.modes(self.entry_point(shader, COMPUTE)))
        return modes.get("LocalSize") or [values.get(part, 1) for part in modes.get("LocalSizeId", [])]

    def shared_bytes(self, shader: Shader) -> int:
        """The least workgroup memory that the module can take: no padding, and only its largest variable where
        variables may overlap or belong to other entry points."""
        values = self._constants(shader)
        sizes: dict[int, int] = {}
        for opcode, (result, *operands) in self.in_order:
            if opcode in ("OpTypeInt", "OpTypeFloat", "OpTypeBool"):
                sizes[result] = operands[0] // 8 if operands else 4
            elif opcode in ("OpTypeVector", "OpTypeMatrix", "OpTypeArray"):
                count = values.get(operands[1], 1) if opcode == "OpTypeArray" else operands[1]
                sizes[result] = min(sizes.get(operands[0], 0) * count, 1 << 64)
            elif opcode == "OpTypeStruct":
                sizes[result] = min(sum(sizes.get(member, 0) for member in operands), 1 << 64)
        pointees = {pointer: pointee for pointer, _, pointee in self.all("OpTypePointer")}
        shared = [sizes.get(pointees[kind], 0) for kind, _, where, *_ in self.all("OpVariable") if where == _WORKGROUP]
        apart = len(self.all("OpEntryPoint")) == 1 and "SPV_KHR_workgroup_memory_explicit_layout" not in self.extensions
        return sum(shared) if apart else max(shared, default=0)

    def _constants(self, shader: Shader) -> dict[int, int]:
        values = {operands[1]: operands[2] for operands in self.all("OpConstant") + self.all("OpSpecConstant")}
        given = {number: int.from_bytes(value, "little") for number, value in shader.spec}
        return values | {target: given[n] for target, n in self.decorated(_SPEC_ID).items() if n in given}


def text_in(words: Words) -> str:
    return b"".join(word.to_bytes(4, "little") for word in words).split(b"\0")[0].decode(errors="replace")


@lru_cache(maxsize=16)
def declarations_of(module: bytes) -> Declarations:
    words = memoryview(module).cast("I")
    found = Declarations(words[1] >> 8 & 0xFF, {}, [])
    at = 5
    while at < len(words):
        count, opcode = words[at] >> 16, REGISTRY.opcodes.get(words[at] & 0xFFFF)
        if not 0 < count <= len(words) - at:
            raise InputError(f"bad Job: a module is malformed at word {at}")
        if opcode == "OpFunction":
            break
        if opcode:
            operands = words[at + 1 : at + count].tolist()
            found.instructions.setdefault(opcode, []).append(operands)
            found.in_order.append((opcode, operands))
        at += count
    return found
