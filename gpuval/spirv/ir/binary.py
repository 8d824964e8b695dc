"""Reads and writes SPIR-V 1.0 to 1.6 in either byte order. Read then write gives the same bytes."""

import struct
from collections.abc import Iterator, Sequence

from gpuval.base.errors import InputError
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES, OperandError, id_positions, is_regular, signature
from gpuval.spirv.ir.module import MAX_ID_BOUND, Block, Function, Instruction, Module

MAGIC = 0x07230203
MAX_MODULE_BYTES = 64 << 20
_HEADER_WORDS = 5

_SECTION_OPCODES = (
    (Op.Capability, Op.ConditionalCapabilityINTEL),
    (Op.Extension, Op.ConditionalExtensionINTEL),
    (Op.ExtInstImport,),
    (Op.MemoryModel, Op.SamplerImageAddressingModeNV),
    (Op.EntryPoint, Op.ConditionalEntryPointINTEL),
    (Op.ExecutionMode, Op.ExecutionModeId),
    (Op.String, Op.Source, Op.SourceContinued, Op.SourceExtension),
    (Op.Name, Op.MemberName),
    (Op.ModuleProcessed,),
    (
        *(opcode for opcode, group in OP_CLASSES.items() if group == "Annotation"),
        *(Op.AliasDomainDeclINTEL, Op.AliasScopeDeclINTEL, Op.AliasScopeListDeclINTEL),
    ),
)
_SECTION = {opcode: index for index, opcodes in enumerate(_SECTION_OPCODES) for opcode in opcodes}


class _MalformedError(Exception):
    """A defect in a SPIR-V binary. Its arguments are the word offset and the cause."""


def read_module(data: bytes, name: str = "module") -> Module:
    """`name` leads the message of the InputError for a damaged file."""
    try:
        return _read(data)
    except _MalformedError as error:
        offset, cause = error.args
        if _line_ends_converted(data):
            cause = f"damaged by line-end conversion; mark *.spv as binary in git ({cause})"
        raise InputError(f"{name}: word {offset}: {cause}") from None


def write_module(module: Module, big_endian: bool | None = None) -> bytes:
    """In the byte order that the module was read in, unless told otherwise."""
    major, minor = module.version
    words = [MAGIC, major << 16 | minor << 8, module.generator, module.bound, module.schema]
    for i in module.instructions():
        if i.type:
            words += ((len(i.args) + 3) << 16 | i.opcode, i.type)
            words.append(i.id)
        elif i.id:
            words += ((len(i.args) + 2) << 16 | i.opcode, i.id)
        else:
            words.append((len(i.args) + 1) << 16 | i.opcode)
        words += i.args
    swapped = module.big_endian if big_endian is None else big_endian
    return struct.pack(f"{'>' if swapped else '<'}{len(words)}I", *words)


def word_offsets(module: Module) -> dict[Instruction, int]:
    """Where each instruction would be written."""
    offsets, at = {}, _HEADER_WORDS
    for i in module.instructions():
        offsets[i] = at
        at += 1 + bool(i.type) + bool(i.id) + len(i.args)
    return offsets


def _line_ends_converted(data: bytes) -> bool:
    if len(data) > MAX_MODULE_BYTES or data[:4] not in (MAGIC.to_bytes(4, "little"), MAGIC.to_bytes(4, "big")):
        return False
    # Byte 10 is common in any module, so in a whole file it is never always behind a 13.
    if b"\r\n" in data and data.count(b"\r\n") == data.count(b"\n"):
        return True
    # The other way loses bytes from inside words, where a cut file would end on a whole one.
    return len(data) % 4 != 0 and b"\r\n" not in data and b"\n" in data and data.endswith(b"\x38\x00\x01\x00")


def _read(data: bytes) -> Module:
    if len(data) > MAX_MODULE_BYTES:
        raise _MalformedError(0, f"larger than the limit of {MAX_MODULE_BYTES >> 20} MiB")
    big_endian = data[:4] == MAGIC.to_bytes(4, "big")
    if not big_endian and data[:4] != MAGIC.to_bytes(4, "little"):
        raise _MalformedError(0, "not SPIR-V: the magic number is missing" if data else "not SPIR-V: the file is empty")
    if len(data) % 4 or len(data) < 4 * _HEADER_WORDS:
        raise _MalformedError(len(data) // 4, f"truncated: ends inside {'a word' if len(data) % 4 else 'the header'}")
    words = list(struct.unpack(f"{'>' if big_endian else '<'}{len(data) // 4}I", data))
    _, version, generator, bound, schema = words[:_HEADER_WORDS]
    if version not in range(0x10000, 0x10700, 0x100):
        raise _MalformedError(1, f"version {version:#x} is not SPIR-V 1.0 to 1.6")
    if bound > MAX_ID_BOUND:
        raise _MalformedError(3, f"id bound {bound:,} is over the limit of {MAX_ID_BOUND:,}")
    module = Module((1, version >> 8 & 0xFF), generator, bound, schema, big_endian)
    definitions: dict[int, Instruction] = {}
    _arrange(module, _instructions(words, bound, definitions), len(words))
    _check_whole(module, definitions, len(words))
    return module


# By first word: the words before the operands, and the id positions where the opcode and length decide them.
_shapes: dict[int, tuple[int, tuple[int, ...] | None]] = {}


def _shape(first: int) -> tuple[int, tuple[int, ...] | None]:
    opcode, length = first & 0xFFFF, first >> 16
    if not length:
        raise OperandError("an instruction of length 0")
    has_type, has_id, _ = signature(opcode)
    skip = 1 + has_type + has_id
    if length < skip:
        raise OperandError(f"{OP_NAMES[opcode]} has too few operands")
    _shapes[first] = skip, id_positions(opcode, [0] * (length - skip)) if is_regular(opcode) else None
    return _shapes[first]


def _instructions(words: list[int], bound: int, definitions: dict[int, Instruction]) -> Iterator[Instruction]:
    at, end = _HEADER_WORDS, len(words)
    try:
        while at < end:
            first = words[at]
            opcode, stop = first & 0xFFFF, at + (first >> 16)
            if stop > end and opcode in OP_NAMES:
                raise OperandError(f"truncated: {OP_NAMES[opcode]} runs past the end of the file")
            skip, positions = _shapes.get(first) or _shape(first)
            args = words[at + skip : stop]
            if positions is None:
                positions = _irregular_positions(opcode, args, definitions)
            if skip == 1:
                yield Instruction(opcode, 0, 0, args, positions, at)
            else:
                type_id, result = words[at + 1] if skip == 3 else 0, words[at + skip - 1]
                if not 0 < result < bound:
                    raise OperandError(f"id {result} is outside the bound {bound}")
                if result in definitions:
                    raise OperandError(f"id {result} is defined twice")
                if skip == 3 and type_id not in definitions:
                    raise OperandError(f"type {type_id} is not defined")
                definitions[result] = instruction = Instruction(opcode, type_id, result, args, positions, at)
                yield instruction
            at = stop
    except OperandError as error:
        raise _MalformedError(at, str(error)) from None


def _irregular_positions(opcode: int, args: Sequence[int], definitions: dict[int, Instruction]) -> tuple[int, ...]:
    first = definitions.get(args[0]) if args else None
    if first and opcode == Op.Switch and (selector := definitions.get(first.type)) and selector.opcode == Op.TypeInt:
        return id_positions(opcode, args, case_words=2 if selector.args[0] > 32 else 1)
    if first and opcode in (Op.ExtInst, Op.ExtInstWithForwardRefsKHR):
        return id_positions(opcode, args, extended_set=first.string(0))
    return id_positions(opcode, args)


def _arrange(module: Module, instructions: Iterator[Instruction], end: int) -> None:
    sections = module.sections()
    # A misplaced instruction stays where it is: the validator is the judge of order.
    section, target = 0, sections[0]
    function: Function | None = None
    for instruction in instructions:
        opcode = instruction.opcode
        if opcode == Op.Function:
            if function:
                raise _MalformedError(instruction.origin, "OpFunction inside a function")
            if module.graphs:
                (module.functions[-1].tail if module.functions else module.declarations).extend(module.graphs)
                module.graphs.clear()
            target = []
            function = Function(target)
            module.functions.append(function)
        elif opcode == Op.Label or opcode == Op.FunctionEnd:
            if not function:
                raise _MalformedError(instruction.origin, f"{instruction.name} outside a function")
            if opcode == Op.Label:
                target = []
                function.blocks.append(Block(instruction, target))
                continue
            target, function = function.tail, None
        elif opcode in (Op.GraphEntryPointARM, Op.GraphARM) and not function:
            target = module.graphs
        elif not (module.functions or module.graphs):
            section = max(section, _SECTION.get(opcode, len(_SECTION_OPCODES)))
            target = sections[section]
        target.append(instruction)
    if function:
        raise _MalformedError(end, "truncated: ends inside a function")


def _check_whole(module: Module, definitions: dict[int, Instruction], end: int) -> None:
    """A file cut between two instructions still parses, but lacks what it refers to."""
    if not any(i.opcode == Op.MemoryModel for section in module.sections() for i in section):
        raise _MalformedError(end, "truncated: there is no OpMemoryModel")
    if not (module.entry_points or module.declarations):
        raise _MalformedError(end, "truncated: there is no OpEntryPoint")
    for i in module.instructions():
        args = i.args
        for position in i.id_positions:
            if args[position] not in definitions:
                cause = f"{i.name} uses id {args[position]}, which is never defined; the file may be truncated"
                raise _MalformedError(i.origin, cause)
