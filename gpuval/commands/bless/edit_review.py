"""Shows what an edit did to a shader, before `bless` replaces the module that its golden keeps.

Blessing accepts the edit for good, so it must tell of a change that no stored input shows, too.
"""

from gpuval.commands.bless.changes import GoldenChange
from gpuval.commands.check.edits import ShaderEdit, compare_across_edit
from gpuval.goldens.golden_source import GoldenInputs
from gpuval.pool.devices import DevicePool


def review_edit(change: GoldenChange, edit: ShaderEdit, old: GoldenInputs, pool: DevicePool) -> GoldenChange:
    """Add to the change of a record what comparing the two modules shows. `pool` has only that record's device.

    If stored outputs have changed, that is the line at fault. If none has, it is any difference on new inputs.
    """
    (device,) = pool.devices
    if change.miss:
        one_input = old.for_blessed_module(only_input=change.miss.worst_input)
        return change._replace(edit=compare_across_edit(edit, pool, [one_input], generates=False)[device])
    outcome = compare_across_edit(edit, pool)[device]
    if not outcome.blames_edit:
        return change
    reason = f"the shader was edited; the stored outputs are as they were, but {outcome.result.reason}"
    return GoldenChange("changed", change.device, reason, edit=outcome)
