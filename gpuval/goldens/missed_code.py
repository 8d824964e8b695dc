"""Finds the code that a golden's inputs do not run.

A golden keeps a digest of each such piece. After an edit, code that is missed and has no digest there must be new.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuval.goldens.recording import digest_of
from gpuval.instrument.definedness import Screening
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction

_BOTH_WAYS = frozenset({0, 1})  # a select's *way* is its condition: 0 for false, and 1 for true


def digest_code(pairs: Sequence[EntryPointPair]) -> str:
    """Return a digest of all the code that can run. Unlike a hash of the source, it changes with an included file."""
    flows = (pair.original.flow for pair in pairs)
    return digest_of(*(_digest(flow, block.body).encode() for flow in flows for block in flow.reachable_blocks))


def _digest(flow: Flow, code: Sequence[Instruction]) -> str:
    """Return a digest of some instructions that does not depend on their ids or their source lines."""
    parts = []
    for instruction in code:
        if not is_debug(flow.ctx, instruction):
            words = list(map(str, instruction.args))
            for position in instruction.id_positions:
                words[position] = _describe_operand(flow, instruction.args[position])
            parts.append(f"{instruction.opcode} {' '.join(words)}".encode())
    return digest_of(*parts)


def _describe_operand(flow: Flow, id: int) -> str:
    """Describe a constant by its bits, a variable by its binding or location, and anything else by its opcode."""
    if constant := flow.ctx.constants.get(id):
        return str([part.bits for part in constant.components or (constant,)])
    definition = flow.ctx.definition(id)
    return str(flow.places.get(definition.id) or definition.opcode)


def _both_ways_matter(flow: Flow, select: Instruction) -> bool:
    """Tell whether a select can change an output, and is not proved always to go one way."""
    is_settled = any(outcome is not None for outcome in flow.proofs.outcomes.get(select, ()))
    return select not in flow.idle and not is_settled


class _MissedPiece(NamedTuple):
    """One block that never ran, or one select that went only one way."""

    digest: str
    place: str


class MissedCode:
    """Collects what ran on a golden's inputs, to tell what did not."""

    def __init__(self, pairs: Sequence[EntryPointPair]) -> None:
        self._flows = [pair.original.flow for pair in pairs]
        self._origins_run: set[int | None] = set()
        self._ways_taken: dict[Instruction, set[int]] = defaultdict(set)  # by each select that ran

    def add(self, screening: Screening) -> None:
        """Take note of what ran on one input."""
        trace = screening.trace
        if not trace:
            return
        ran = trace.origins()
        self._origins_run |= ran
        flow, probes = trace.tracer.flow, trace.tracer.probes
        for select in flow.code:
            if select.opcode != Op.Select or select.origin not in ran:
                continue
            condition, _, _ = select.args
            if flow.ctx.type_of(condition).count:  # it picks each component of a vector apart
                continue
            # The trace has a coverage bit for each way, either of the select or of the compare that feeds it.
            bits = probes.choice_bits.get(select) or probes.outcome_bits.get(flow.ctx.definition(condition))
            if bits:
                self._ways_taken[select] |= {way for way, bit in enumerate(bits) if trace.ran[bit]}
            else:  # it was not traced, so it must not count as missed
                self._ways_taken[select] |= _BOTH_WAYS

    def _list_blocks(self) -> Iterator[_MissedPiece]:
        for flow in self._flows:
            for block in flow.live_blocks:
                if block.label.origin not in self._origins_run:
                    first_with_line = next((each for each in block.body if flow.ctx.location(each)), block.label)
                    yield _MissedPiece(_digest(flow, block.body), flow.where(first_with_line))

    def _list_all(self) -> Iterator[_MissedPiece]:
        """Yield the blocks that never ran, and then the selects that ran and went only one way."""
        yield from self._list_blocks()
        for flow in self._flows:
            for select in flow.code:
                if self._ways_taken.get(select, _BOTH_WAYS) != _BOTH_WAYS and _both_ways_matter(flow, select):
                    condition, _, _ = select.args
                    yield _MissedPiece(_digest(flow, [flow.ctx.definition(condition), select]), flow.where(select))

    def list_digests(self) -> tuple[str, ...]:
        """Return the digests of what was missed, as a golden stores them."""
        return tuple(sorted(piece.digest for piece in self._list_all()))

    def find_new_places(self, known: Sequence[str] | None, blocks: tuple[int, int] | None) -> list[str]:
        """Return the places of missed code that was not missed when the golden was made.

        `known` are the golden's digests. One that has none is judged by `blocks`, its count of blocks that ran.
        """
        if known is None:
            labels = {block.label.origin for flow in self._flows for block in flow.reachable_blocks}
            is_as_before = blocks == (len(labels & self._origins_run), len(labels))
            return [] if is_as_before else [piece.place for piece in self._list_blocks()]
        still_unmatched = Counter(known)  # like pieces share a digest, so each stored one excuses just one piece
        places = []
        for piece in self._list_all():
            still_unmatched[piece.digest] -= 1
            if still_unmatched[piece.digest] < 0:
                places.append(piece.place)
        return places
