"""One entry point of a ModulePair in both its modules, and the sites that lie in it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.pins import Pins
from gpuval.harness.versions import Versions
from gpuval.instrument.entry import EntryVersion
from gpuval.instrument.wrapper import take_turns
from gpuval.pairs.baked import at_baked_values
from gpuval.pairs.interfaces import InterfaceChange, interface_change
from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.site import Site
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict, Witness
from gpuval.spirv.analysis.control import live_blocks
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import EntryPoint, entry_points

_MAX_WATCHED_WITHOUT_CONTRACT = 64


class LiveSite(NamedTuple):
    """The part of a site that one entry point can run."""

    number: int  # its place among the rewrite's sites
    original: tuple[int, ...]
    rewrite: tuple[int, ...]


class EntryPointPair(Struct, frozen=True, eq=False):
    """An entry point of the original, and its namesake in the rewrite."""

    modules: ModulePair
    original: EntryVersion
    rewrite: EntryVersion
    sites: list[LiveSite]
    _serial: dict[tuple[JobBuilder, bytes], bytes] = {}

    @property
    def entry(self) -> EntryPoint:
        return self.original.flow.interface.entry

    @property
    def runs_changed_code(self) -> bool:
        return bool(self.sites) and self.modules.changed

    def under(self, pins: Pins) -> "EntryPointPair":
        versions = Versions(self.original, self.rewrite, self.modules.pins).under(pins)
        assert versions.rewrite
        return EntryPointPair(replace(self.modules, pins=pins), versions.original, versions.rewrite, self.sites)

    def flow_in(self, binary: bytes) -> Flow:
        """This entry point in another version of the module."""
        ctx = Context(read_module(binary))
        return flow_of(ctx, same_entry(ctx, self.entry), Pins(spec=self.original.flow.layout.spec))

    def runnable(self, builder: JobBuilder, binary: bytes) -> bytes:
        """The module as it is, unless invocations take turns."""
        if not builder.serial:
            return binary
        if (builder, binary) not in self._serial:
            self._serial[builder, binary] = take_turns(self.flow_in(binary), builder)
        return self._serial[builder, binary]


def pairs_of(modules: ModulePair) -> list[EntryPointPair]:
    """Raises the verdict where the rewrite changes the interface."""
    old = Context(read_module(modules.original))
    new = Context(read_module(modules.rewrite.binary)) if modules.changed else old
    for entry in entry_points(old):
        same_entry(new, entry)
    modules = at_baked_values(modules, old, new)
    rewrite, pins = modules.rewrite, modules.pins
    epsilons = {at: site.epsilon for site in rewrite.sites if site.epsilon for at in site.original}
    pairs = []
    # A vertex shader asks the most of a device, so it comes last.
    for entry in sorted(runnable_entries(old, pins), key=lambda entry: entry.stage == "vertex"):
        before = flow_of(old, entry, pins)
        after = flow_of(new, same_entry(new, entry), Pins(spec=before.layout.spec))
        if change := interface_change(before, after, rewrite.baked):
            raise _changed(change)
        sites = live_sites(rewrite.sites, (old, entry), (new, after.interface.entry))
        if baking := {stage.name for stage in rewrite.stages if stage.contract.baked}:
            sites = [each for each in sites if not _switched_off(rewrite.sites[each.number], each, baking)]
        original = _version(before, [site.original for site in sites], epsilons, rewrite.mostly_rewritten)
        rewritten = _version(after, [site.rewrite for site in sites], {}, rewrite.mostly_rewritten and modules.changed)
        pairs.append(EntryPointPair(modules, original, rewritten, sites))
    return pairs


def live_sites(sites: Sequence[Site], *versions: tuple[Context, EntryPoint | None]) -> list[LiveSite]:
    """Code that cannot run is no site. A label beside such code only marks its place in the other module."""
    if not sites:
        return []
    live, labels = [], []
    for ctx, entry in versions:
        blocks = live_blocks(ctx, entry.function) if entry else ()
        live.append({i.origin for block in blocks for i in (block.label, *block.body)})
        labels.append({block.label.origin for function in ctx.module.functions for block in function.blocks})
    found = []
    for number, site in enumerate(sites):
        sides = list(zip((site.original, site.rewrite), live, labels, strict=True))
        code = [at in can_run for anchors, can_run, marks in sides for at in anchors if at not in marks]
        old, new = (tuple(at for at in anchors if at in can_run) for anchors, can_run, _ in sides)
        if any(code) if code else old or new:
            found.append(LiveSite(number, old, new))
    return found


def _switched_off(site: Site, live: LiveSite, baking: Collection[str]) -> bool:
    """A use of a baked constant, in code that the baked values leave dead."""
    return site.pass_name in baking and bool(site.rewrite) and not live.rewrite


def _changed(change: InterfaceChange) -> VerdictError:
    witness = Witness(element=change.what, original=change.before, rewrite=change.after)
    return VerdictError(Verdict.DIFFERS, f"the rewrite changes the interface: {change}", witness)


def same_entry(ctx: Context, entry: EntryPoint) -> EntryPoint:
    twin = next((each for each in entry_points(ctx) if (each.name, each.model) == (entry.name, entry.model)), None)
    if not twin:
        raise _changed(InterfaceChange(f"the {entry.stage} entry point {entry.name}", "present", "missing"))
    return twin


def _version(flow: Flow, anchors: Sequence[Sequence[int]], epsilons: dict[int, float], by_block: bool) -> EntryVersion:
    anchored = {at for site in anchors for at in site}
    compares = [i.origin or 0 for i in flow.code if i.opcode in COMPARES and i.origin in anchored]
    watched = dict.fromkeys(compares[:_MAX_WATCHED_WITHOUT_CONTRACT], 0.0)
    watched |= {at: epsilons[at] for at in compares if at in epsilons}
    if by_block:
        anchors = [(block.label.origin or 0,) for block in flow.live_blocks]
    return EntryVersion(flow, [site for site in anchors if site], watched)
