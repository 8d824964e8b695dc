"""Decides the verdict for a script whose shaders a pass has changed. The script's own inputs are the only ones."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.cases.amber.expectations import Data
from gpuval.cases.amber.reader import Program
from gpuval.checking.differences import Difference, Output, differences, pictures, rows, witness_of
from gpuval.checking.entry_points import pairs_of
from gpuval.checking.evidence import site_evidence
from gpuval.checking.examine import disassembly_diff
from gpuval.checking.markers import Markers, Seen
from gpuval.checking.modules import ModulePair, rewritten
from gpuval.checking.script_runs import misses_in, run_script, with_misses
from gpuval.compare.arrays import Array
from gpuval.findings.bundle import Bundle, pack, with_reproducer
from gpuval.instrument.definedness import mark_changes
from gpuval.passes.sites.site import Site
from gpuval.results.result import FINDINGS, Result, SiteEvidence, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job, Read

_REPEATS = 3  # of the original, before a difference counts


def rewrite_shaders(name: str, program: Program, passes: Sequence[str]) -> dict[str, ModulePair]:
    """The modules that the passes change."""
    subjects = {each: rewritten(f"{name}: {each}", program.job.modules[each], passes) for each in program.rewritable}
    return {module: subject for module, subject in subjects.items() if subject.changed}


def check_rewrite(
    name: str, program: Program, subjects: dict[str, ModulePair], pool: DevicePool, device: Device
) -> Result:
    result = _Check(name, program, subjects, pool, device).result()
    if pool.settings.details and (result.sites or result.verdict in FINDINGS):
        return replace(result, disassembly_diff="\n".join(map(disassembly_diff, subjects.values())))
    return result


class _Check:
    def __init__(
        self, name: str, program: Program, subjects: dict[str, ModulePair], pool: DevicePool, device: Device
    ) -> None:
        self.name, self.program, self.subjects, self.pool, self.device = name, program, subjects, pool, device
        self.pairs = {module: pairs_of(subject) for module, subject in subjects.items()}
        self.outputs = [
            Output(snapshot.label, field, pool.settings.tolerance)
            for snapshot in program.snapshots
            for field in snapshot.fields()
        ]
        self.original = self._run()
        self.rewrite = self._run(*subjects)
        self.unsteady: dict[str, Array] = {}  # by label: 1 for each byte that changes from run to run
        self.untraced = ""  # why an instrumented copy did not run
        self.old = self._trace(program.job, "original")
        # Sites that a built-in pass reported need no look at the rewrite.
        aligned = any(subject.rewrite.aligned for subject in subjects.values())
        self.new = self._trace(self._job(*subjects), "rewrite") if aligned else self.old

    def _job(self, *modules: str) -> Job:
        """With these modules rewritten."""
        job = self.program.job
        return replace(job, modules=job.modules | {each: self.subjects[each].rewrite.binary for each in modules})

    def _run(self, *modules: str) -> Data:
        return run_script(self.program, self.pool, self.device, self._job(*modules) if modules else None)

    def _trace(self, job: Job, side: str) -> dict[str, Seen]:
        try:
            markers = Markers(job, {name: [getattr(p, side) for p in pairs] for name, pairs in self.pairs.items()})
            return markers.read(self.pool.worker(self.device, "vulkan").run(markers.job).data)
        except GpuvalError as error:
            self.untraced = str(error)
            return {module: Seen() for module in self.subjects}

    def result(self) -> Result:
        sites = tuple(
            self._evidence(module, site)
            for module, subject in self.subjects.items()
            for site in (() if subject.rewrite.mostly_rewritten else subject.rewrite.sites)
        )
        result = Result(name=self.name, device=self.device.name, verdict=Verdict.SAME, sites=sites, runs=1)
        before, after = misses_in(self.program, self.original), misses_in(self.program, self.rewrite)
        found = self._steady_differences()
        if after:
            who = "both versions miss an expectation; the rewrite misses" if before else "only the rewrite misses"
            result = with_misses(result, Verdict.DIFFERS, who, after, self.original, self.rewrite)
            return result if before else self._bundled(result, found)
        if before and (found or not self.unsteady):
            return with_misses(result, Verdict.FIXED, "only the original misses", before, self.original, self.rewrite)
        verdict, doubt = self._doubt(sites)
        if not found:
            return replace(result, verdict=verdict, reason=doubt)
        shown = pictures(found) if self.pool.settings.details else ()
        result = replace(result, witness=witness_of(found, self.outputs), rows=rows(found), pictures=shown)
        if self._accused(found):
            reason = "the buffers differ, where the script expects nothing exact"
            return self._bundled(replace(result, verdict=Verdict.DIFFERS, reason=reason), found)
        reason = "the buffers differ, only by shaders in which an operand was inside the epsilon"
        return replace(result, verdict=Verdict.INTENDED, reason="; ".join(filter(None, (reason, doubt))))

    def _steady_differences(self) -> list[Difference]:
        if not differences(self.outputs, self.original, self.rewrite, {}):
            return []
        # Only what the original does not repeat is excused: a rewrite that brings a race is wrong.
        for _ in range(_REPEATS):
            mark_changes(self.unsteady, self.original, self._run())
        # A race shows in other elements each time, so none of a buffer that has one can be trusted.
        self.unsteady = {label: np.ones_like(moved) for label, moved in self.unsteady.items()}
        return differences(self.outputs, self.original, self.rewrite, self.unsteady)

    def _accused(self, found: list[Difference]) -> bool:
        """Whether the buffers also differ when the shaders that may change them are left as they were."""
        bound = [module for module in self.subjects if not self.old[module].inside_epsilon]
        if len(bound) in (0, len(self.subjects)):
            return bool(bound and found)
        return bool(differences(self.outputs, self.original, self._run(*bound), self.unsteady))

    def _bundled(self, result: Result, found: list[Difference]) -> Result:
        """A bundle holds one rewritten module: the first that shows a difference by itself."""
        for module in sorted(self.subjects, key=lambda module: self.old[module].inside_epsilon) if found else ():
            if alone := differences(self.outputs, self.original, self._run(module), self.unsteady):
                bundle = Bundle(
                    name=self.name,
                    device=self.device.name,
                    witness=witness_of(alone, self.outputs),
                    job=self.program.job,
                    module=module,
                    rewrite=self.subjects[module].rewrite.binary,
                    outputs=tuple(self.outputs),
                    ignored={label: marks.tobytes() for label, marks in self.unsteady.items()},
                )
                packed = pack(with_reproducer(bundle, alone))
                return replace(result, bundle=packed, notes=(f"the rewrite of {module} alone shows it",))
        return result

    def _evidence(self, module: str, site: Site) -> SiteEvidence:
        old, new, aligned = self.old[module], self.new[module], self.subjects[module].rewrite.aligned
        missed_in_rewrite = aligned and site.rewrite and new.ran.isdisjoint(site.rewrite)
        tallies = [old.compares[at] for at in site.original if at in old.compares]
        executed = not old.ran.isdisjoint(site.original) and not missed_in_rewrite
        return replace(site_evidence(site, executed, tallies), description=f"{module}: {site.description}")

    def _doubt(self, sites: tuple[SiteEvidence, ...]) -> tuple[Verdict, str]:
        if self.unsteady:
            return Verdict.UNSTABLE, "the original gives other outputs from one run to the next"
        if self.untraced:
            return Verdict.UNSUPPORTED, f"the instrumented copy does not run: {self.untraced}"
        if idle := [site for site in sites if not site.executed]:
            first = idle[0].location or idle[0].description
            return Verdict.UNEXERCISED, f"{len(idle)} of {len(sites)} sites never ran, the first at {first}"
        for module, subject in self.subjects.items():
            if not self.old[module].ran:
                return Verdict.UNEXERCISED, f"the shader {module} was rewritten, and never ran"
            if subject.rewrite.mostly_rewritten and not self._all_blocks_ran(module):
                return Verdict.UNEXERCISED, f"most of {module} was rewritten, and not all its blocks ran"
        if not self._wrote():
            return Verdict.UNEXERCISED, "the shaders wrote nothing"
        return Verdict.SAME, ""

    def _all_blocks_ran(self, module: str) -> bool:
        sides = [(pair.original, self.old) for pair in self.pairs[module]]
        sides += [(pair.rewrite, self.new) for pair in self.pairs[module]]
        return all(seen[module].ran.issuperset(labels) for side, seen in sides for labels in side.anchors)

    def _wrote(self) -> bool:
        job = self.program.job
        initial = {s.label: getattr(job.resources[s.resource], "data", b"") for s in job.steps if isinstance(s, Read)}
        return any(
            self.original[label] != (data or bytes(len(self.original[label]))) for label, data in initial.items()
        )
