"""Spares the full explanation of a wrong step when earlier steps of its frame have shown the same shaders to be wrong.

One wrong shader may spoil hundreds of draws, and each would cost seconds and leave a bundle of megabytes. A process
takes its steps in their order, so the first wrong step of each shader is always explained.
"""

from collections.abc import Sequence

from gpuval.engine.differences import Difference
from gpuval.engine.observation import Observation
from gpuval.engine.witnesses import make_pictures, make_rows
from gpuval.results.result import Witness
from gpuval.spirv.tools.sources import VARIANT_MARK
from gpuval.verdict.conclude import Account

STEPS_EXPLAINED = 2  # for each set of shaders, device and cause, in one process
_NOTE = "earlier steps with these shaders were explained; check this one alone for its line and its bundle"


def is_repeat(seen: Observation, cause: str) -> bool:
    """Count a finding, and tell whether it is in a step of a frame of which enough like it have been explained."""
    workload = seen.scenario.workload
    if workload.builder or seen.scenario.replayed or not workload.job(workload.originals, {}).is_captured:
        return False
    frame = workload.name.rpartition(VARIANT_MARK)[0]
    explained = seen.runner.pool.explained_steps[frame, *workload.modules, seen.runner.device.name, cause]
    if len(explained) < STEPS_EXPLAINED:
        explained.add(workload.name)
    return workload.name not in explained


def explain_briefly(witness: Witness, seen: Observation, found: Sequence[Difference]) -> Account:
    """Return the account of a repeat, which has its values and pictures alone."""
    pictures = make_pictures(found) if seen.runner.pool.settings.details else ()
    return Account(witness, make_rows(found), pictures, b"", (_NOTE,))
