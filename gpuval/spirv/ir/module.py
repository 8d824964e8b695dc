"""A module as plain containers. Edit through a Context, which keeps its analyses current."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_NAMES, id_positions

MAX_ID_BOUND = 0x3FFFFF  # SPIR-V's universal limit
# Each holds more operands of the declaration just before it.
CONTINUED_OPS = frozenset(
    {Op.TypeStructContinuedINTEL, Op.ConstantCompositeContinuedINTEL, Op.SpecConstantCompositeContinuedINTEL}
)


def encode_string(text: str) -> list[int]:
    data = text.encode()
    data += bytes(4 - len(data) % 4)
    return list(struct.unpack(f"<{len(data) // 4}I", data))


class Instruction:
    """One SPIR-V instruction.

    `args` are the words after the type and the result, and `id_positions` index the ids among them.
    `type` and `id` are 0 where there is none. `origin` is the word offset in the file that was first read, and None
    for an instruction made since: it names one instruction across passes, copies and renumbering.
    """

    __slots__ = ("args", "id", "id_positions", "opcode", "origin", "type")

    def __init__(
        self,
        opcode: int,
        type: int,
        id: int,
        args: list[int],
        positions: tuple[int, ...] | None = None,
        origin: int | None = None,
    ) -> None:
        self.opcode = opcode
        self.type = type
        self.id = id
        self.args = args
        self.id_positions = id_positions(opcode, args) if positions is None else positions
        self.origin = origin

    @property
    def name(self) -> str:
        return OP_NAMES[self.opcode]

    def operand_ids(self) -> list[int]:
        """The ids among the operands, without the type."""
        return [self.args[position] for position in self.id_positions]

    def translate_args(self, new_id: Callable[[int], int]) -> list[int]:
        """Return `args` with each id among them put through a function."""
        return [new_id(word) if at in self.id_positions else word for at, word in enumerate(self.args)]

    def string(self, start: int) -> str:
        words = self.args[start:]
        return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")

    def copy(self) -> "Instruction":
        return Instruction(self.opcode, self.type, self.id, self.args.copy(), self.id_positions, self.origin)

    def __repr__(self) -> str:
        operands = [f"%{word}" if at in self.id_positions else str(word) for at, word in enumerate(self.args)]
        result = [f"%{self.id} ="] if self.id else []
        return " ".join([*result, self.name, *([f"%{self.type}"] if self.type else []), *operands])


def _copies(instructions: Sequence[Instruction]) -> list[Instruction]:
    return [instruction.copy() for instruction in instructions]


@dataclass(eq=False, slots=True)
class Block:
    """A basic block: its label, and its instructions up to and including the terminator."""

    label: Instruction
    body: list[Instruction] = field(default_factory=list)

    @property
    def id(self) -> int:
        return self.label.id

    def _ending(self) -> Iterator[Instruction]:
        # Line information may trail a terminator.
        return (i for i in reversed(self.body) if i.opcode not in (Op.Line, Op.NoLine))

    @property
    def terminator(self) -> Instruction:
        return next(self._ending(), self.label)

    @property
    def merge(self) -> Instruction | None:
        """The OpSelectionMerge or OpLoopMerge that makes this block a header."""
        ending = self._ending()
        next(ending, None)
        before = next(ending, None)
        return before if before and before.opcode in (Op.SelectionMerge, Op.LoopMerge) else None

    def successors(self) -> list[int]:
        last = self.terminator
        if last.opcode == Op.Branch:
            return last.args[:1]
        return last.operand_ids()[1:] if last.opcode in (Op.BranchConditional, Op.Switch) else []


@dataclass(eq=False, slots=True)
class Function:
    """A SPIR-V function: its declaration, parameters and basic blocks."""

    head: list[Instruction]  # OpFunction, then parameters and line information
    blocks: list[Block] = field(default_factory=list)
    tail: list[Instruction] = field(default_factory=list)  # OpFunctionEnd, then what precedes the next function

    @property
    def id(self) -> int:
        return self.head[0].id

    @property
    def parameters(self) -> list[Instruction]:
        return [i for i in self.head if i.opcode == Op.FunctionParameter]

    @property
    def returns(self) -> list[Instruction]:
        """The instructions by which it returns with no value, as an entry point does."""
        return [block.terminator for block in self.blocks if block.terminator.opcode == Op.Return]

    def instructions(self) -> Iterator[Instruction]:
        yield from self.head
        for block in self.blocks:
            yield block.label
            yield from block.body
        yield from self.tail

    def copy(self) -> "Function":
        blocks = [Block(block.label.copy(), _copies(block.body)) for block in self.blocks]
        return Function(_copies(self.head), blocks, _copies(self.tail))


@dataclass(eq=False, slots=True)
class Module:
    """A SPIR-V module: its header, and its sections in the order of the binary."""

    version: tuple[int, int] = (1, 0)
    generator: int = 0
    bound: int = 1
    schema: int = 0
    big_endian: bool = False
    capabilities: list[Instruction] = field(default_factory=list)
    extensions: list[Instruction] = field(default_factory=list)
    imports: list[Instruction] = field(default_factory=list)
    memory_model: list[Instruction] = field(default_factory=list)
    entry_points: list[Instruction] = field(default_factory=list)
    modes: list[Instruction] = field(default_factory=list)
    sources: list[Instruction] = field(default_factory=list)  # OpString, OpSource and their kin
    names: list[Instruction] = field(default_factory=list)
    processed: list[Instruction] = field(default_factory=list)
    annotations: list[Instruction] = field(default_factory=list)
    declarations: list[Instruction] = field(default_factory=list)  # types, constants and global variables
    functions: list[Function] = field(default_factory=list)
    graphs: list[Instruction] = field(default_factory=list)  # SPV_ARM_graph's last section, kept as it is

    def sections(self) -> list[list[Instruction]]:
        """All that precedes the functions."""
        return [
            self.capabilities,
            self.extensions,
            self.imports,
            self.memory_model,
            self.entry_points,
            self.modes,
            self.sources,
            self.names,
            self.processed,
            self.annotations,
            self.declarations,
        ]

    def instructions(self) -> Iterator[Instruction]:
        code = chain.from_iterable(function.instructions() for function in self.functions)
        return chain(*self.sections(), code, self.graphs)

    def copy(self) -> "Module":
        twin = Module(self.version, self.generator, self.bound, self.schema, self.big_endian)
        for target, source in zip(twin.sections(), self.sections(), strict=True):
            target += _copies(source)
        twin.functions = [function.copy() for function in self.functions]
        twin.graphs = _copies(self.graphs)
        return twin
