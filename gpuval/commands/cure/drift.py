"""Tells which differences between two devices start in a sampler. Here those are called *drift*.

No pass changes how a device filters, so drift must not hide a cure. It is told by a *search* for the first departure:
the first instruction at which the device under test and the sound device give different results.
"""

from gpuval.commands.cure.inputs import KeptInput
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.findings.departure import departure_of
from gpuval.harness.stages.base import reads_textures
from gpuval.instrument.influence import ByteMasks
from gpuval.runtime.devices import Device

_SAMPLING = ("OpImageSample", "OpImageGather", "OpImageDrefGather")  # how the names of those instructions start
_MAX_SEARCHES = 3  # once this many have ended in a sampler, their outputs are taken to drift on other inputs too


def samples_textures(seen: Observation) -> bool:
    return any(reads_textures(version.flow) for version, _ in seen.scenario.workload.shaders(of_rewrite=False))


class SamplerDrift:
    """What is known of one device's drift. The search for a first departure is slow, so its answers are kept."""

    def __init__(self, sound: Device) -> None:
        self._sound = sound
        self.marks: dict[KeptInput, ByteMasks] = {}  # the output bytes that drift, which later tries ignore
        self._searches_ended_in_sampler = 0
        self._drifting_outputs: set[str] = set()  # the names of the outputs that differed in those searches
        self._faulty: set[KeptInput] = set()  # the inputs on which a search ended elsewhere

    def explains(self, kept: KeptInput, seen: Observation, elements: Elements) -> bool:
        """Tell whether these differing elements are drift, going by the worst of them. If so, add them to `marks`."""
        names = {found.output.field.name for found in elements.found}
        if self._needs_search(kept, names):
            if not self._starts_in_sampler(seen, elements):
                self._faulty.add(kept)
                return False
            self._searches_ended_in_sampler += 1
            self._drifting_outputs |= names
        # Where there is a fault as well, only the worst element is known to drift.
        ran_kept_values = seen.scenario.inputs is kept.scenario.inputs  # and not a shrunk or changed copy
        if ran_kept_values and kept not in self._faulty:
            for found in elements.found:
                output_size = len(seen.original[found.output.label])
                found.output.mark(self.marks.setdefault(kept, {}), found.where, output_size)
        return True

    def _needs_search(self, kept: KeptInput, output_names: set[str]) -> bool:
        if kept in self._faulty or self._searches_ended_in_sampler < _MAX_SEARCHES:
            return True
        return not output_names.issubset(self._drifting_outputs)

    def _starts_in_sampler(self, seen: Observation, elements: Elements) -> bool:
        if not samples_textures(seen):
            return False
        departure = departure_of(seen, elements, self._sound)
        return departure is not None and departure.instruction.startswith(_SAMPLING)
