"""Which of Vulkan's rules a module breaks.

spirv-val stops at the first. So that a waived rule hides no other, the instruction that breaks it is cut out of a
copy, and the copy is validated again.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from gpuval.base.cache import cache_dir
from gpuval.base.errors import InputError
from gpuval.base.files import read_head, write_atomic
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.indexes import ANNOTATION_OPS
from gpuval.spirv.ir.module import Instruction, Module
from gpuval.spirv.ir.types import PLAIN_TYPES
from gpuval.spirv.tools.programs import complaint, find_tool, for_tools, run_tool

MAX_CUTS = 200
# Compilers long left offsets and strides on the types of local variables, where they mean nothing. The rule against it
# is younger than many applications, so the modules of a frame, and of any bundle, may break it.
HARMLESS_RULES = ("VUID-StandaloneSpirv-None-10684",)
_SLOT_DIGITS = 3  # of a digest, which name its file in the cache, so there are at most 4,096
# Vulkan has a feature for each of these layouts, so none is a reason to refuse a module.
_LAYOUTS = ("--scalar-block-layout", "--workgroup-scalar-block-layout", "--allow-localsizeid")
_SWITCHES = {  # by the number of a rule: the switch that waives it, which spares the cuts
    "10213": "--allow-offset-texture-operand",
    "04781": "--allow-vulkan-32-bit-bitwise",
    "10824": "--allow-vulkan-32-bit-bitwise",  # the same rule, as newer versions number it
}


class Breach(Struct, frozen=True):
    """One complaint of spirv-val."""

    words: str
    rule: str = ""  # its id, which only Vulkan's own rules have
    instruction: int = 0  # counted from 1

    @classmethod
    def of(cls, words: str) -> "Breach":
        rule, line = re.search(r"\[(VUID-[\w-]+)\]", words), re.match(r"line (\d+):", words)
        return cls(words, rule[1] if rule else "", int(line[1]) if line else 0)

    @property
    def kind(self) -> str:
        """The same wherever in a module it is."""
        return self.rule or re.sub(r"\[%[^]]*\]|%\w+|\d+", "", self.words)

    def is_among(self, ids: Sequence[str]) -> bool:
        """An id is whole, or the number that ends it."""
        return any(self.rule.lower() == id.lower() or self.rule.endswith(f"-{id.zfill(5)}") for id in ids)


class Breaches(Struct, frozen=True):
    """The first complaint about each rule that a module breaks."""

    found: tuple[Breach, ...] = ()
    hidden: bool = False  # whether more may lie behind the last


def validate(binary: bytes, like: Module | None = None) -> str | None:
    """Why the module is not valid for Vulkan, or None if it is. It may break the rules that `like` breaks."""
    if not (first := _first_breach(binary)):
        return None
    if not (like and first.rule and (known := {each.kind for each in breaches(write_module(like)).found})):
        return first.words
    return next((each.words for each in breaches(binary).found if each.kind not in known), None)


def unwaived(binary: bytes, waived: Sequence[str]) -> str | None:
    """As `validate`, for an original. The answer says how to waive a rule that has an id."""
    if not (first := _first_breach(binary)):
        return None
    rules = [each for each in breaches(binary).found if each.rule] if first.rule else []
    if broken := validate_core(binary) if rules else first.words:
        return broken
    if not (left := [each for each in rules if not each.is_among(waived)]):
        return None
    flags = " ".join(f"--waive {each.rule}" for each in left)
    return f"{left[0].words.rstrip('. ')}; to run it all the same, add {flags}"


def validate_core(binary: bytes) -> str | None:
    """By the rules of SPIR-V itself, which hold for OpenGL too, and which nobody can waive."""
    found = _run(binary, f"spv1.{max(for_tools(binary)[5], 5)}")
    return found.words if found else None


@lru_cache(maxsize=8)
def breaches(binary: bytes) -> Breaches:
    if not (breach := _first_breach(binary)):
        return Breaches()
    if broken := validate_core(binary) if breach.rule else breach.words:
        return Breaches((Breach(broken),))
    ctx, found, switches = Context(read_module(binary)), dict[str, Breach](), list[str]()
    for _ in range(MAX_CUTS):
        found.setdefault(breach.kind, breach)
        if (switch := _SWITCHES.get(breach.rule[-5:])) and switch not in switches:
            switches.append(switch)
        elif not (breach.rule and breach.instruction and _cut(ctx, breach.instruction)):
            break
        if not (breach := _first_breach(write_module(ctx.module), *switches)):
            return Breaches(tuple(found.values()))
    return Breaches(tuple(found.values()), hidden=True)


def _first_breach(binary: bytes, *switches: str) -> Breach | None:
    return _run(binary, "vulkan1.3" if for_tools(binary)[5:6] > b"\x05" else "vulkan1.2", *switches)


def _run(binary: bytes, env: str, *switches: str) -> Breach | None:
    """Remembers what this very program found valid, as starting it costs more than a small module's check."""
    arguments, program = ("--target-env", env, *_LAYOUTS, *switches, "-"), b""
    with suppress(OSError):  # running it will say what is wrong
        file = os.stat(find_tool("spirv-val"))
        program = f"{file.st_ino} {file.st_size} {file.st_ctime_ns}".encode()
    digest = hashlib.sha256(program + f"{arguments}".encode() + binary).digest()
    slot = cache_dir() / "valid" / digest.hex()[:_SLOT_DIGITS]
    if read_head(slot, len(digest)) == digest:
        return None
    if (done := run_tool("spirv-val", *arguments, data=for_tools(binary))).returncode:
        return Breach.of(complaint(done))
    with suppress(InputError):  # a cache that cannot be written only costs time
        write_atomic(slot, digest)
    return None


def _cut(ctx: Context, number: int) -> bool:
    """Removes an instruction and what depends on it. A plain value becomes OpUndef. False if that cannot be done."""
    pending = list(islice(ctx.module.instructions(), number - 1, number))
    doomed: dict[Instruction, None] = {}
    if not pending or not _can_go(ctx, pending[0]):
        return False
    while pending:
        if (inst := pending.pop()) in doomed:
            continue
        if inst.type and ctx.types[inst.type].opcode in PLAIN_TYPES and inst.opcode != Op.Undef:
            ctx.update(inst, Op.Undef)
            continue
        doomed[inst] = None
        pending += (user for user in ctx.users(inst.id) if inst.id and ctx.block_of(user) and not is_debug(ctx, user))
    if not all(_can_go(ctx, inst) for inst in doomed):
        return False
    ctx.kill(*doomed)
    return True


def _can_go(ctx: Context, inst: Instruction) -> bool:
    if block := ctx.block_of(inst):
        return inst not in (block.label, block.merge, block.terminator) and inst.opcode not in (Op.Phi, Op.Undef)
    return inst.opcode in (*ANNOTATION_OPS, Op.ExecutionMode, Op.ExecutionModeId, Op.Variable)
