"""Defines the Task and the Plan of `bless`, which records a golden from the original shader."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from gpuval.commands.bless.blessing import Blessing, OvertakenError
from gpuval.commands.bless.policy import Policy
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.goldens import store
from gpuval.goldens.places import find_manifest
from gpuval.goldens.renames import find_former_golden
from gpuval.loaders.originals import Original, load_original
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.result import Result
from gpuval.results.written import digest_files


@dataclass(frozen=True, kw_only=True)
class BlessTask(Task):
    """A shader, a case or a step of a frame, whose golden is to be recorded."""

    policy: Policy = field(default_factory=Policy)

    def make_plan(self, settings: Settings) -> Plan:
        if self.source.step:
            from gpuval.commands.bless.steps import bless_step_plan

            return bless_step_plan(self.source, self.policy, settings)
        original, manifest = load_original(self.source, settings), find_manifest(self.source.key, settings)
        former = None
        if original.golden is not False and not os.path.lexists(manifest):
            former = find_former_golden(manifest, original.modules, original.hash, settings)
        return BlessPlan(
            name=self.source.name,
            notes=original.modules.notes,
            partial=True,  # that a shader can be recorded does not show that a known failure is gone
            original=original,
            manifest=manifest,
            policy=self.policy,
            former=former,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class BlessPlan(Plan):
    """Brings one golden up to date. It gives a Result for each change, and none for a case that wants no golden."""

    all_devices_at_once = True
    if_unfinished = "no values were recorded"

    original: Original
    manifest: Path
    policy: Policy
    former: Path | None = None  # the manifest of its golden under an old name

    def make_results(self, pool: DevicePool) -> list[Result]:
        if self.original.golden is False:
            return []
        moved = self.former is not None and store.move(pool.settings.goldens_folder, self.former, self.manifest)
        results = self._bless(pool)
        if self.former and moved and results:
            results[0] = tell_of_move(results[0], self.former.parent)
        written = digest_files(store.list_files(self.manifest))
        return [replace(result, written=written) for result in results]

    def _bless(self, pool: DevicePool) -> list[Result]:
        """Bless the golden, and start again whenever another process has written it in the meantime."""
        while True:
            with suppress(OvertakenError):
                return Blessing(self.original, self.manifest, pool, self.policy).carry_out()


def tell_of_move(result: Result, folder: Path) -> Result:
    if result.action == "kept":
        return replace(result, action="recorded", reason=f"moved from {folder}")
    return replace(result, notes=(*result.notes, f"its golden was moved from {folder}"))
