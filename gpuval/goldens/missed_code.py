"""The code that a golden's inputs do not run. A golden keeps digests of it, to tell it from code that an edit adds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gpuval.goldens.recording import digest_of
from gpuval.instrument.definedness import Screening
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction


def code_digest(pairs: Sequence[EntryPointPair]) -> str:
    """It changes with an included file too, which the hash of the source does not."""
    flows = (pair.original.flow for pair in pairs)
    return digest_of(*(_digest(flow, block.body).encode() for flow in flows for block in flow.live_blocks))


def _digest(flow: Flow, code: Sequence[Instruction]) -> str:
    """Whatever the ids and the lines."""
    ctx, parts = flow.ctx, []
    for i in code:
        if not is_debug(ctx, i):
            words = list(map(str, i.args))
            for at in i.id_positions:
                constant, definition = ctx.constants.get(i.args[at]), ctx.definition(i.args[at])
                numbers = constant and [part.bits for part in constant.components or (constant,)]
                words[at] = str(numbers or flow.places.get(definition.id) or definition.opcode)
            parts.append(f"{i.opcode} {' '.join(words)}".encode())
    return digest_of(*parts)


class MissedCode:
    """The blocks that no input has run, and the selects that have gone only one way."""

    def __init__(self, pairs: Sequence[EntryPointPair]) -> None:
        self._flows = [pair.original.flow for pair in pairs]
        self._ran: set[int | None] = set()
        self._ways: dict[Instruction, set[int]] = defaultdict(set)

    def add(self, screening: Screening) -> None:
        if not (trace := screening.trace):
            return
        self._ran |= (ran := trace.origins())
        flow, probes = trace.tracer.flow, trace.tracer.probes
        for i in flow.code:
            if i.opcode == Op.Select and i.origin in ran and not flow.ctx.type_of(i.args[0]).count:
                ways = probes.choice_bits.get(i) or probes.outcome_bits.get(flow.ctx.definition(i.args[0]))
                self._ways[i] |= {way for way, bit in enumerate(ways) if trace.ran[bit]} if ways else {0, 1}

    def _blocks(self) -> Iterator[tuple[str, str]]:
        for flow in self._flows:
            for block in flow.live_blocks:
                if block.label.origin not in self._ran:
                    first = next((i for i in block.body if flow.ctx.location(i)), block.label)
                    yield _digest(flow, block.body), flow.where(first)

    def _all(self) -> Iterator[tuple[str, str]]:
        """Each with its digest and its place."""
        yield from self._blocks()
        for flow in self._flows:
            for i in flow.code:
                if len(self._ways.get(i, (0, 1))) < 2:
                    yield _digest(flow, [flow.ctx.definition(i.args[0]), i]), flow.where(i)

    def digests(self) -> tuple[str, ...]:
        return tuple(sorted(digest for digest, _ in self._all()))

    def new_places(self, known: Sequence[str] | None, blocks: tuple[int, int] | None) -> list[str]:
        """Where code is missed that was not when the golden was made. One with no digests has only its counts."""
        if known is None:
            missed, total = list(self._blocks()), len({block for flow in self._flows for block in flow.live_blocks})
            return [] if blocks == (total - len(missed), total) else [place for _, place in missed]
        spare = Counter(known)
        places = []
        for digest, place in self._all():
            spare[digest] -= 1
            places += [place] * (spare[digest] < 0)
        return places
