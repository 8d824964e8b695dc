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

    def under(self, pins: Pins) -> "Versions":
        """Other constants that size things make other flows, and so need other instrumented copies."""
        old = self.original.flow
        flow = flow_of(old.ctx, old.interface.entry, pins) if pins.spec or pins.values or old.layout.spec else old
        if flow.layout.spec == old.layout.spec:
            return replace(self, pins=pins)
        rewrite = self.rewrite
        if rewrite:
            new = rewrite.flow
            rewrite = dataclasses.replace(
                rewrite, flow=flow_of(new.ctx, new.interface.entry, Pins(spec=flow.layout.spec))
            )
        return Versions(dataclasses.replace(self.original, flow=flow), rewrite, pins)
