"""The canonicalize-ids pass.

A compressor gains where an instruction's bytes recur in other modules, and pays for each id that it cannot foresee.
So the hashes are coarse and their ranges small: the nth load of a float gets the same id in every module, and
only its low byte differs from that of the load before. Nothing depends on the old ids, only on content and order.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from gpuval.base.errors import UnsupportedError
from gpuval.passes.base import Pass
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import MAX_ID_BOUND, Instruction, Module

# Where a hash may point. An id that is taken yields to the next free one, in or past the range.
_TYPES_AND_CONSTANTS = range(1, 256)
_NAMED = range(256, 320)
_OTHERS = range(512, 1 << 15, 256)

_BY_CONTENT = {op for op, group in OP_CLASSES.items() if group in ("Type-Declaration", "Constant-Creation")}
_BY_CONTENT.add(Op.ExtInstImport)


@dataclass(frozen=True)
class CanonicalizeIds(Pass):
    """Renumber ids from their content, so that a pack of shaders compresses better. Goes before strip-debug."""

    name = "canonicalize-ids"

    def apply(self, ctx: Context) -> None:
        new_ids = _choose_ids(ctx.module)
        bound = max(new_ids.values()) + 1
        if bound > MAX_ID_BOUND:
            raise UnsupportedError(f"{len(new_ids):,} ids are too many to renumber below SPIR-V's limit")
        for inst in ctx.module.instructions():
            inst.id, inst.type, args = new_ids[inst.id], new_ids[inst.type], inst.args
            for position in inst.id_positions:
                args[position] = new_ids[args[position]]
        ctx.module.bound = bound


@lru_cache(maxsize=1 << 14)
def _hash(*words: int) -> int:
    # CRC alone is linear, which would set like keys at like distances.
    return zlib.crc32(struct.pack(f"<{len(words)}I", *words)) * 0x9E3779B1 >> 16 & 0xFFFFFFFF


def _choose_ids(module: Module) -> dict[int, int]:
    """Map each id to the first free one at or after the place that its hash points to."""
    new_ids = {0: 0}
    skip: dict[int, int] = {}  # from each taken id towards the next free one
    for id, places, digest in _list_preferences(module):
        if id in new_ids:
            continue
        free = taken = places[digest % len(places)]
        while free in skip:
            free = skip[free]
        while taken != free:  # shorten the path for the next id that comes this way
            following = skip[taken]
            skip[taken] = free + 1
            taken = following
        skip[free] = free + 1
        new_ids[id] = free
    return new_ids


def _list_preferences(module: Module) -> Iterator[tuple[int, range, int]]:
    """Yield each id with its range and its hash, in the order in which they may choose."""
    hashes: dict[int, int] = {}
    for inst in module.imports + module.declarations:
        if inst.id and inst.opcode in _BY_CONTENT:
            hashes[inst.id] = _content_hash(inst, hashes)
            yield inst.id, _TYPES_AND_CONSTANTS, hashes[inst.id]

    names = {id: text for id, *text in (inst.args for inst in module.names if inst.opcode == Op.Name)}
    variables = [inst for inst in module.declarations if inst.opcode == Op.Variable]
    for inst in variables + [function.head[0] for function in module.functions]:
        yield inst.id, _NAMED, _hash(*names.get(inst.id, (inst.opcode, hashes.get(inst.type, 0))))

    for function in module.functions:
        before = 0
        for inst in function.instructions():
            if inst.id:
                yield (
                    inst.id,
                    _OTHERS,
                    _hash(inst.opcode, hashes.get(inst.type, 0), _find_telling_predecessor(inst.opcode, before)),
                )
            if inst.opcode != Op.Line:
                before = inst.opcode

    for section in (*module.sections(), module.graphs):
        yield from ((inst.id, _OTHERS, _hash(inst.opcode)) for inst in section if inst.id)


def _content_hash(inst: Instruction, hashes: dict[int, int]) -> int:
    """Hash a type or a constant by its operands, but a struct by its opcode alone.

    Structs differ from shader to shader, and hashing their members would spread that to all that is built on them.
    A pointer that is declared forward counts as 0, so a type may point to itself.
    """
    words = []
    if inst.opcode != Op.TypeStruct:
        words = inst.args.copy()
        for position in inst.id_positions:
            words[position] = hashes.get(words[position], 0)
    return _hash(inst.opcode, hashes.get(inst.type, 0), *words)


def _find_telling_predecessor(opcode: int, before: int) -> int:
    """Return the opcode before this one where that says what role this one plays, and otherwise 0."""
    return before if opcode == Op.Label or (opcode == Op.Load and before in CHAIN_OPS) else 0
