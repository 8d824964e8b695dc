"""Finds a guarantee that an instruction has and its copies lack, as when an optimiser unrolls a `precise` loop.

The instruction itself may keep the guarantee, so neither its site nor a plain count shows the loss. There are two other
signs, and each catches what the other can miss:

- With each counted loop unrolled, fewer instructions of a family have the guarantee, and more lack it.
- The rewrite has an instruction without it, of a kind that in the original always has it. A kind is the instructions
  of one family that come from one line of source, or that compute with no more than certain inputs.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from gpuval.pairs.traits import Trait, blocks_with_copies, family_of, traits_of
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.source_text import named_sources

_NO_CONTRACTION = Trait("NoContraction")
_FUSABLE = (
    *(Op.FAdd, Op.FSub, Op.FMul, Op.FDiv, Op.Dot, Op.VectorTimesScalar, Op.MatrixTimesScalar),
    *(Op.VectorTimesMatrix, Op.MatrixTimesVector, Op.MatrixTimesMatrix),
)
_Kind = frozenset[Hashable]  # an instruction is of this kind if its own is a subset


class _Operation(NamedTuple):
    """An instruction that could have a guarantee."""

    instruction: Instruction
    traits: frozenset[Trait]
    copies: int  # with every call inlined and every counted loop unrolled


def find_losses_on_copies(old: Flow, new: Flow, guarantees: Collection[Trait]) -> Iterator[tuple[Trait, Instruction]]:
    """Yield each of these guarantees that some code has lost, with an instruction of the rewrite that lacks it."""
    if not guarantees:
        return
    before, after = _list_by_family(old), _list_by_family(new)
    for trait in sorted(guarantees):
        for family, originals in before.items():
            can_have_it = family == "float arithmetic" or trait != _NO_CONTRACTION
            lacking = [each.instruction for each in after[family] if trait not in each.traits]
            if not (can_have_it and lacking and any(trait in each.traits for each in originals)):
                continue
            if found := _find_by_kind(old, new, trait, originals, lacking):
                yield trait, found
            elif _is_lost_by_count(trait, originals, after[family]):
                yield trait, lacking[0]


def _list_by_family(flow: Flow) -> dict[str, list[_Operation]]:
    """Return the instructions that can run, by family. Those that NoContraction can hold back are one of their own."""
    found = defaultdict(list)
    for block, copies in blocks_with_copies(flow, unrolled=True):
        for instruction in block.body:
            is_fma = flow.ctx.extended(instruction) == (GLSL, Glsl.Fma)
            family = "float arithmetic" if is_fma or instruction.opcode in _FUSABLE else family_of(flow, instruction)
            operations = 2 if is_fma else 1
            found[family].append(_Operation(instruction, traits_of(flow, instruction), copies * operations))
    return found


def _is_lost_by_count(trait: Trait, originals: list[_Operation], rewritten: list[_Operation]) -> bool:
    growth = Counter[bool]()  # by whether the instructions have the trait
    for sign, operations in (-1, originals), (1, rewritten):
        for each in operations:
            growth[trait in each.traits] += sign * each.copies
    return growth[True] < 0 < growth[False]


def _find_by_kind(
    old: Flow, new: Flow, trait: Trait, originals: list[_Operation], lacking: list[Instruction]
) -> Instruction | None:
    """Return one of the `lacking` that is of a kind which has the trait in the original, and of none which does not."""
    for read_kinds in _read_lines, _read_inputs:
        kinds_by_trait: dict[bool, set[_Kind]] = {True: set(), False: set()}
        for each, kind in zip(originals, read_kinds(old, [each.instruction for each in originals]), strict=True):
            kinds_by_trait[trait in each.traits].add(kind)
        for kind, instruction in dict(zip(read_kinds(new, lacking), lacking, strict=True)).items():
            had_it, lacked_it = (any(kind <= other for other in kinds_by_trait[has]) for has in (True, False))
            if kind and had_it and not lacked_it:
                return instruction
    return None


def _read_inputs(flow: Flow, instructions: list[Instruction]) -> list[_Kind]:
    """Return the inputs that each instruction computes with. An optimiser can only find that they are fewer."""
    return [frozenset(flow.graph.source_set(each.operand_ids())) for each in instructions]


def _read_lines(flow: Flow, instructions: list[Instruction]) -> list[_Kind]:
    """Return the text of each instruction's line, which an edit elsewhere leaves as it is, or nothing if unknown."""
    texts = {
        f"{name}:{number}": line.strip()
        for name, text in named_sources(flow.ctx.module)
        for number, line in enumerate(text.splitlines(), 1)
    }
    kinds: list[_Kind] = []
    for instruction in instructions:
        location = flow.ctx.location(instruction)
        without_column, _, _ = location.rpartition(":")
        text = texts.get(location) or texts.get(without_column)
        kinds.append(frozenset([text]) if text else frozenset())
    return kinds
