"""Decides which records a golden keeps, once a device has given new values.

The first record is the *base*, which serves every device. Each other record is an *override*, for the devices that
miss the base. A device's *own* record is one that was made on that very device and driver.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from gpuval.commands.bless.changes import GoldenChange
from gpuval.commands.bless.comparing import RecordJudge
from gpuval.goldens.recording import (
    SCOPES,
    DeviceRecord,
    DeviceScope,
    Scope,
    find_serving_record,
)
from gpuval.runtime.devices import Device


class RecordPlacer:
    """The records of one golden, which take in one device after another."""

    def __init__(self, records: Sequence[DeviceRecord], judge: RecordJudge, scope: Scope, edited: bool) -> None:
        """Start from records that include a base. `scope` is that of a new override; `edited` is of the shader."""
        self.records = list(records)
        self._judge, self._scope, self._edited = judge, scope, edited
        self._placed: list[DeviceScope] = []

    def place(self, name: str, new: DeviceRecord) -> GoldenChange:
        """Take in the new record of the device with this name, and return what became of it."""
        self._placed.append(new.made_on)
        own = next((record for record in self.records if record.made_on == new.made_on), None)
        others = [record for record in self.records if record is not own]
        fallback = find_serving_record(others, new.made_on)  # what would serve it without a record of its own
        if own:
            # An override holds its device to the bit, so it goes only if the fallback has those very values.
            if own.scope != "all" and self._judge.meets(fallback, new, as_one_device=True):
                self.records = others
                return GoldenChange("removed", name, "its override, as the device agrees without it now")
            return self._renew(name, own, new)
        assert fallback  # the base serves any device
        if self._judge.meets(fallback, new):
            return GoldenChange("kept", name)
        override = self._make_override(new)
        self.records.append(override)
        return GoldenChange("override", name, f"for this {override.scope}", self._judge.find_miss(fallback, new))

    def _renew(self, name: str, own: DeviceRecord, new: DeviceRecord) -> GoldenChange:
        """Bring a device's own record up to date."""
        judge = self._judge
        miss = judge.find_miss(own, new)
        values_changed = bool(miss) or judge.has_miss(new, own)  # a relative tolerance is not symmetric
        masks_changed = judge.leaves_more_undefined(own, new) or judge.leaves_more_undefined(new, own)
        if values_changed or masks_changed:
            renewed = replace(new, scope=own.scope)
        else:  # values within a tolerance stay as they are, so that the files do not change
            renewed = replace(own, blocks=new.blocks, uneven_barrier=new.uneven_barrier)
        self.records = [renewed if record is own else record for record in self.records]
        if values_changed:
            return GoldenChange("changed", name, "it gives other outputs now", miss)
        # The masks of an unedited shader change only because a later gpuval knows more of what is undefined.
        if masks_changed and self._edited:
            return GoldenChange("changed", name, "other outputs are undefined now")
        return GoldenChange("kept", name)

    def _make_override(self, new: DeviceRecord) -> DeviceRecord:
        """Give a record the scope that was asked for, or a narrower one if that would also serve another device."""
        other_devices = {*(record.made_on for record in self.records), *self._placed} - {new.made_on}
        for scope in SCOPES[SCOPES.index(self._scope) :]:
            override = replace(new, scope=scope)
            records = [*self.records, override]
            serves_its_device = find_serving_record(records, new.made_on) is override
            serves_another = any(find_serving_record(records, device) is override for device in other_devices)
            if serves_its_device and not serves_another:
                break
        return override

    def drop_unused_overrides(self, devices: Sequence[Device]) -> list[GoldenChange]:
        """Remove each override that serves none of these devices."""
        base, *overrides = self.records
        used = [find_serving_record(self.records, DeviceScope.of(device)) for device in devices]
        self.records, changes = [base], []
        for override in overrides:
            if any(override is record for record in used):
                self.records.append(override)
            else:
                changes.append(
                    GoldenChange("removed", override.made_on.device, "its override, as no device here uses it")
                )
        return changes
