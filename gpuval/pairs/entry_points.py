"""Pairs each entry point of an original with its namesake in the rewrite, and finds the sites that lie in it."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.harness.job_builder import JobBuilder, flow_of, require_known_resources, runnable_entries
from gpuval.harness.resources.pins import Pins
from gpuval.harness.versions import Versions
from gpuval.instrument.entry import EntryVersion
from gpuval.instrument.wrapper import take_turns
from gpuval.pairs.baked import at_baked_values
from gpuval.pairs.interface.changes import InterfaceChange, interface_error
from gpuval.pairs.interface.comparing import require_fit
from gpuval.pairs.interface.layouts import LayoutChanges
from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.site import Site
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.ranges.proofs import proofs_of
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.interface import EntryPoint, entry_points

if TYPE_CHECKING:
    from gpuval.pairs.dry_run.agreement import Vouched

_MAX_WATCHED_WITHOUT_CONTRACT = 64


class LiveSite(NamedTuple):
    """The part of a site that one entry point can run."""

    number: int  # its place among the rewrite's sites
    original: tuple[int, ...]  # the origins of its instructions and labels in each module
    rewrite: tuple[int, ...]


class EntryPointPair(Struct, frozen=True, eq=False):
    """An entry point of the original, and its namesake in the rewrite."""

    modules: ModulePair
    original: EntryVersion
    rewrite: EntryVersion
    sites: list[LiveSite]
    layouts: LayoutChanges  # inside the buffers that both bind
    _serial: dict[tuple[JobBuilder, bytes], bytes] = {}  # a cache for `runnable`
    _dry_runs: dict[bool, "tuple[Vouched, Vouched] | None"] = {}  # a cache for `dry_run`

    @property
    def entry(self) -> EntryPoint:
        return self.original.flow.interface.entry

    @property
    def runs_changed_code(self) -> bool:
        return bool(self.sites) and self.modules.changed

    def changed_code(self) -> list[tuple[Flow, list[Instruction]]]:
        """Return the original and then the rewrite, each with the instructions of its live sites, without labels."""
        old, new = self.original.flow, self.rewrite.flow
        old_code = [old.live_code[origin] for site in self.sites for origin in site.original]
        new_code = [new.live_code[origin] for site in self.sites for origin in site.rewrite]
        return [(flow, [i for i in code if i.opcode != Op.Label]) for flow, code in ((old, old_code), (new, new_code))]

    def dry_run(self, accepts_rounding: bool) -> "tuple[Vouched, Vouched] | None":
        """Return the code of each module that the two compute alike, or None unless all their outputs agree."""
        from gpuval.pairs.dry_run.agreement import find_computed_alike  # most checks have no need of it

        if accepts_rounding not in self._dry_runs:
            with doing("making a dry run"):
                found = find_computed_alike(self.original.flow, self.rewrite.flow, accepts_rounding)
            self._dry_runs[accepts_rounding] = found
        return self._dry_runs[accepts_rounding]

    def under(self, pins: Pins) -> "EntryPointPair":
        """Return the same pair with other values fixed."""
        versions = Versions(self.original, self.rewrite, self.modules.pins).under(pins)
        assert versions.rewrite
        modules = replace(self.modules, pins=pins)
        return EntryPointPair(modules, versions.original, versions.rewrite, self.sites, self.layouts)

    def flow_in(self, binary: bytes) -> Flow:
        """Return this entry point as it is in another version of the module."""
        ctx = Context(read_module(binary))
        return flow_of(ctx, same_entry(ctx, self.entry), Pins(spec=self.original.flow.layout.spec))

    def runnable(self, builder: JobBuilder, binary: bytes) -> bytes:
        """Return the module as it is, or for a serial run a copy in which invocations take turns."""
        if not builder.serial:
            return binary
        if (builder, binary) not in self._serial:
            self._serial[builder, binary] = take_turns(self.flow_in(binary), builder)
        return self._serial[builder, binary]


def pairs_of(modules: ModulePair) -> list[EntryPointPair]:
    """Return the pairs of entry points that are to be run. Raise a VerdictError if the rewrite does not fit."""
    old = Context(read_module(modules.original))
    new = Context(read_module(modules.rewrite.binary)) if modules.changed else old
    for entry in entry_points(old):
        same_entry(new, entry)
    modules = at_baked_values(modules, old, new)
    rewrite, pins = modules.rewrite, modules.pins
    epsilons = {at: site.epsilon for site in rewrite.sites if site.epsilon for at in site.original}
    baking_passes = {stage.name for stage in rewrite.stages if stage.contract.baked}
    pairs = []
    # A vertex shader asks the most of a device, so it comes last.
    for entry in sorted(runnable_entries(old, pins), key=lambda entry: entry.stage == "vertex"):
        before = flow_of(old, entry, pins)
        after = flow_of(new, same_entry(new, entry), Pins(spec=before.layout.spec))
        layouts = require_fit(before, after, modules)
        if not after.opcodes <= before.opcodes:  # a JobBuilder checks only the original
            require_known_resources(after)
        sites = live_sites(rewrite.sites, (old, entry), (new, after.interface.entry))
        sites = [site for site in sites if not _is_switched_off(rewrite.sites[site.number], site, baking_passes)]
        original = _version(before, [site.original for site in sites], epsilons, rewrite.mostly_rewritten)
        rewritten = _version(after, [site.rewrite for site in sites], {}, rewrite.mostly_rewritten and modules.changed)
        pairs.append(EntryPointPair(_with_room(modules, layouts), original, rewritten, sites, layouts))
    return pairs


def _with_room(modules: ModulePair, layouts: LayoutChanges) -> ModulePair:
    """Return the modules with pins that make each buffer as large as the rewrite declares it."""
    if not layouts.sizes:
        return modules
    return modules.with_pins(replace(pins, padded=tuple(layouts.sizes.items())) for pins in modules.all_pins)


def live_sites(sites: Sequence[Site], *versions: tuple[Context, EntryPoint | None]) -> list[LiveSite]:
    """Return the sites that an entry point can run, cut down to what it can run. `versions` has the original first.

    A site whose instructions are all dead is left out even if its labels can run, since a label beside code only marks
    where that code is in the other module.
    """
    if not sites:
        return []
    old_live, new_live = (_live_origins(ctx, entry) for ctx, entry in versions)
    old_labels, new_labels = (_label_origins(ctx) for ctx, _ in versions)
    found = []
    for number, site in enumerate(sites):
        old = tuple(origin for origin in site.original if origin in old_live)
        new = tuple(origin for origin in site.rewrite if origin in new_live)
        only_labels = old_labels.issuperset(site.original) and new_labels.issuperset(site.rewrite)
        has_live_code = not (old_labels.issuperset(old) and new_labels.issuperset(new))
        if has_live_code or (only_labels and (old or new)):
            found.append(LiveSite(number, old, new))
    return found


def _live_origins(ctx: Context, entry: EntryPoint | None) -> set[int | None]:
    blocks = proofs_of(ctx, entry).live_blocks if entry else ()
    return {instruction.origin for block in blocks for instruction in (block.label, *block.body)}


def _label_origins(ctx: Context) -> set[int | None]:
    return {block.label.origin for function in ctx.module.functions for block in function.blocks}


def _is_switched_off(site: Site, live: LiveSite, baking_passes: Collection[str]) -> bool:
    """Tell whether the site is a use of a baked constant, in code that the baked values leave dead."""
    return site.pass_name in baking_passes and bool(site.rewrite) and not live.rewrite


def same_entry(ctx: Context, entry: EntryPoint) -> EntryPoint:
    """Return this module's entry point of the same name and stage. Raise a VerdictError if it has none."""
    twin = next((each for each in entry_points(ctx) if (each.name, each.model) == (entry.name, entry.model)), None)
    if not twin:
        what = f"the {entry.stage} entry point {entry.name}"
        raise interface_error([InterfaceChange(what, "present", "missing", can_remap=False)])
    return twin


def _version(flow: Flow, anchors: Sequence[Sequence[int]], epsilons: dict[int, float], by_block: bool) -> EntryVersion:
    """Return one side of a pair: what must run in it, and the changed compares to watch, each with its epsilon.

    With `by_block`, every block must run, in place of the sites.
    """
    anchored = {at for site in anchors for at in site}
    compares = [i.origin or 0 for i in flow.code if i.opcode in COMPARES and i.origin in anchored]
    watched = dict.fromkeys(compares[:_MAX_WATCHED_WITHOUT_CONTRACT], 0.0)
    watched |= {at: epsilons[at] for at in compares if at in epsilons}
    if by_block:
        return EntryVersion(flow, [(block.label.origin or 0,) for block in flow.live_blocks], watched, anchored)
    return EntryVersion(flow, [site for site in anchors if site], watched)
