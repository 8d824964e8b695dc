"""What a module declares before its first function, as far as a device may have to refuse it."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.runtime.job import Shader
from gpuval.runtime.registry import REGISTRY

VERTEX, FRAGMENT, COMPUTE = 0, 4, 5  # SPIR-V's execution models
SPEC_ID, _BUILT_IN, _LOCATION, BINDING, DESCRIPTOR_SET = 1, 11, 30, 33, 34  # decorations
_WORKGROUP_SIZE = 25  # a built-in
_INPUT, _WORKGROUP = 1, 4  # storage classes

Words = list[int]


class Declarations(Struct):
    """The instructions before a SPIR-V module's first function: capabilities, entry points, types and variables."""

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
        return {operands[0]: operands[-1] for operands in self.all("OpDecorate") if operands[1] == decoration}

    def bindings(self) -> set[tuple[int, int]]:
        """The set and the binding of each descriptor."""
        sets = self.decorated(DESCRIPTOR_SET)
        return {(sets.get(id, 0), binding) for id, binding in self.decorated(BINDING).items()}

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
        values = self.constants(shader)
        built_in = {target for target, which in self.decorated(_BUILT_IN).items() if which == _WORKGROUP_SIZE}
        for _, result, *parts in self.all("OpConstantComposite") + self.all("OpSpecConstantComposite"):
            if result in built_in:
                return [values.get(part, 1) for part in parts[:3]]
        modes = dict(self.modes(self.entry_point(shader, COMPUTE)))
        return modes.get("LocalSize", [])[:3] or [values.get(part, 1) for part in modes.get("LocalSizeId", [])[:3]]

    def shared_bytes(self, shader: Shader) -> int:
        """The least that the module can take: no padding, and only the largest variable where they may overlap."""
        sizes = self._variables(shader, _WORKGROUP, lambda scalar, count: scalar * count).values()
        apart = len(self.all("OpEntryPoint")) == 1 and "SPV_KHR_workgroup_memory_explicit_layout" not in self.extensions
        return sum(sizes) if apart else max(sizes, default=0)

    def input_locations(self, shader: Shader) -> int:
        """One past the last location of any input variable that has one."""
        locations = self.decorated(_LOCATION)
        sizes = self._variables(shader, _INPUT, lambda scalar, count: -(-scalar * count // 16))
        return max((locations[variable] + size for variable, size in sizes.items() if variable in locations), default=0)

    def _variables(self, shader: Shader, storage: int, measure: Callable[[int, int], int]) -> dict[int, int]:
        """The size of each variable of a storage class, given that of a vector by its scalar's bytes and its length."""
        values = self.constants(shader)
        scalars: dict[int, int] = {}
        sizes: dict[int, int] = {}
        for opcode, (result, *operands) in self.in_order:
            if opcode in ("OpTypeInt", "OpTypeFloat", "OpTypeBool"):
                scalars[result] = operands[0] // 8 if operands else 4
                sizes[result] = measure(scalars[result], 1)
            elif opcode == "OpTypeVector":
                sizes[result] = measure(scalars.get(operands[0], 0), operands[1])
            elif opcode in ("OpTypeMatrix", "OpTypeArray"):
                count = values.get(operands[1], 1) if opcode == "OpTypeArray" else operands[1]
                sizes[result] = min(sizes.get(operands[0], 0) * count, 1 << 64)
            elif opcode == "OpTypeStruct":
                sizes[result] = min(sum(sizes.get(member, 0) for member in operands), 1 << 64)
        pointees = {pointer: sizes.get(pointee, 0) for pointer, _, pointee, *_ in self.all("OpTypePointer")}
        return {name: pointees.get(kind, 0) for kind, name, where, *_ in self.all("OpVariable") if where == storage}

    def constants(self, shader: Shader) -> dict[int, int]:
        """Return the first word of each scalar constant by its id, as this shader specialises it."""
        values = {name: value for _, name, value, *_ in self.all("OpConstant") + self.all("OpSpecConstant")}
        given = {number: int.from_bytes(value, "little") for number, value in shader.spec}
        return values | {target: given[n] for target, n in self.decorated(SPEC_ID).items() if n in given}


def text_in(words: Words) -> str:
    return b"".join(word.to_bytes(4, "little") for word in words).split(b"\0")[0].decode(errors="replace")


def instructions(module: bytes) -> Iterator[tuple[str | None, int, int]]:
    """The opcode of each, if the runtime's table names it, and the words at which it starts and ends."""
    words = memoryview(module).cast("I")
    start = 5
    while start < len(words):
        end = start + (words[start] >> 16)
        if not start < end <= len(words):
            raise InputError(f"bad Job: a module is malformed at word {start}")
        yield REGISTRY.opcodes.get(words[start] & 0xFFFF), start, end
        start = end


@lru_cache(maxsize=16)
def declarations_of(module: bytes) -> Declarations:
    words = memoryview(module).cast("I")
    found = Declarations(words[1] >> 8 & 0xFF, {}, [])
    for opcode, start, end in instructions(module):
        if opcode == "OpFunction":
            break
        if opcode:
            operands = words[start + 1 : end].tolist()
            if len(operands) < REGISTRY.least_operands[opcode]:
                raise InputError(f"bad Job: a module's {opcode} at word {start} is too short")
            found.instructions.setdefault(opcode, []).append(operands)
            found.in_order.append((opcode, operands))
    return found
