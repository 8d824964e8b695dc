"""The original and the rewrite of one entry point, as a set of pins makes them."""

import dataclasses

from msgspec import Struct
from msgspec.structs import replace

from gpuval.harness.job_builder import flow_of
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.entry import EntryVersion


class Versions(Struct, frozen=True, eq=False):
    """An entry point in both modules, under one set of pins."""

    original: EntryVersion
    rewrite: EntryVersion | None
    pins: Pins

    @property
    def both(self) -> list[EntryVersion]:
        """The original, and the rewrite if there is one."""
        return [self.original, self.rewrite] if self.rewrite else [self.original]

    def under(self, pins: Pins) -> "Versions":
        """Return the same entry point under other pins.

        Its instrumented copies are kept, unless the pins change a constant that sizes an array or the workgroup.
        """
        old = flow = self.original.flow
        if pins.spec or pins.values or old.layout.spec:
            flow = flow_of(old.ctx, old.interface.entry, pins)
        if flow.layout.spec == old.layout.spec:
            return replace(self, pins=pins)
        rewrite = self.rewrite
        if rewrite:
            rewrite_flow = flow_of(rewrite.flow.ctx, rewrite.flow.interface.entry, Pins(spec=flow.layout.spec))
            rewrite = dataclasses.replace(rewrite, flow=rewrite_flow)
        return Versions(dataclasses.replace(self.original, flow=flow), rewrite, pins)
