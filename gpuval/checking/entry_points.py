"""One entry point of a ModulePair, in both its modules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuval.checking.interfaces import interface_change
from gpuval.checking.modules import ModulePair
from gpuval.harness.inputs.explore import EntryVersion
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.instrument.flow import Flow
from gpuval.instrument.relations import COMPARES
from gpuval.instrument.wrapper import take_turns
from gpuval.passes.sites.align import compare_modules
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict, Witness
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir import Block
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import EntryPoint, entry_points

_MAX_WATCHED_WITHOUT_CONTRACT = 64


@dataclass(frozen=True, eq=False)
class EntryPointPair:
    subject: ModulePair
    original: EntryVersion
    rewrite: EntryVersion
    _serial: dict[tuple[JobBuilder, bytes], bytes] = field(default_factory=dict)

    def runnable(self, builder: JobBuilder, binary: bytes) -> bytes:
        """The module as it is, unless the job builder runs one invocation at a time."""
        if not builder.shape.serial:
            return binary
        if (builder, binary) not in self._serial:
            ctx = Context(read_module(binary))
            flow = flow_of(ctx, _same_entry(ctx, self.original.flow.interface.entry), self.subject.pins)
            self._serial[builder, binary] = take_turns(flow, builder)
        return self._serial[builder, binary]


def pairs_of(subject: ModulePair, with_reference: bool = False) -> list[EntryPointPair]:
    """Raises the verdict where the rewrite changes the interface."""
    rewrite, pins = subject.rewrite, subject.pins
    old, new = Context(read_module(subject.original)), Context(read_module(rewrite.binary))
    # A built-in pass's own report is enough to tell what ran. Judging outcomes across devices takes both sides.
    new_sites = rewrite.sites if rewrite.aligned else ()
    if with_reference and not rewrite.aligned and rewrite.sites:
        new_sites = compare_modules(subject.original, rewrite.binary).sites
    pairs = []
    for entry in runnable_entries(old, pins):
        before, after = flow_of(old, entry, pins), flow_of(new, _same_entry(new, entry), pins)
        if change := interface_change(before, after):
            raise _changed(*change)
        epsilons = {at: site.epsilon for site in rewrite.sites if site.epsilon for at in site.original}
        original = _side(before, [site.original for site in rewrite.sites], epsilons, rewrite.mostly_rewritten)
        pairs.append(
            EntryPointPair(
                subject, original, _side(after, [site.rewrite for site in new_sites], {}, rewrite.mostly_rewritten)
            )
        )
    return pairs


def _changed(what: str, before: str, after: str) -> VerdictError:
    reason = f"the rewrite changes the interface: {what} was {before} and is now {after}"
    return VerdictError(Verdict.DIFFERS, reason, Witness(element=what, original=before, rewrite=after))


def _same_entry(ctx: Context, entry: EntryPoint) -> EntryPoint:
    twin = next((each for each in entry_points(ctx) if (each.name, each.model) == (entry.name, entry.model)), None)
    if not twin:
        raise _changed(f"the {entry.stage} entry point {entry.name}", "present", "missing")
    return twin


def _side(
    flow: Flow, anchors: Sequence[Sequence[int]], epsilons: dict[int, float], mostly_rewritten: bool
) -> EntryVersion:
    anchored = {at for site in anchors for at in site}
    compares = [i.origin or 0 for i in flow.code if i.opcode in COMPARES and i.origin in anchored]
    watched = dict.fromkeys(compares[:_MAX_WATCHED_WITHOUT_CONTRACT], 0.0)
    if mostly_rewritten:
        anchors = [(block.label.origin or 0,) for block in live_blocks(flow)]
    return EntryVersion(flow, [site for site in anchors if site], watched | epsilons)


def live_blocks(flow: Flow) -> Iterator[Block]:
    """The blocks that some input could reach, as far as constant branches tell."""
    ctx = flow.ctx
    pending, seen = [flow.functions[0].blocks[0]], set()
    while pending:
        block = pending.pop()
        last, function = block.terminator, ctx.function_of(block.label)
        if block in seen or not function or (last.opcode == Op.Unreachable and len(block.body) == 1):
            continue
        seen.add(block)
        yield block
        constant = ctx.constants.get(last.args[0]) if last.opcode == Op.BranchConditional else None
        labels = [last.args[1 if constant.value else 2]] if constant else block.successors()
        pending += [ctx.cfg(function).blocks[label] for label in reversed(labels)]
        pending += [
            first for i in block.body if i.opcode == Op.FunctionCall for first in ctx.function(i.args[0]).blocks[:1]
        ]
