"""Tells differences that start in a sampler. No pass changes how a device filters, so they must not hide a cure."""

from gpuval.commands.cure.inputs import KeptInput
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.findings.departure import departure_of
from gpuval.harness.stages.base import reads_textures
from gpuval.instrument.definedness import ByteMasks
from gpuval.runtime.devices import Device

_SAMPLING = ("OpImageSample", "OpImageGather", "OpImageDrefGather")
_MAX_SEARCHES = 3  # that end in a sampler; after those, the same outputs are taken to drift on other inputs too


def samples_textures(seen: Observation) -> bool:
    return any(reads_textures(version.flow) for version, _ in seen.scenario.workload.shaders(of_rewrite=False))


class SamplerDrift:
    """What is known of one device's drift. The search for a first departure is slow, so its answers are kept."""

    def __init__(self, sound: Device) -> None:
        self._sound = sound
        self.marks: dict[KeptInput, ByteMasks] = {}  # the elements that drift
        self._drifting_outputs: list[set[str]] = []  # for each search that ended in a sampler
        self._faulty: set[KeptInput] = set()  # the inputs on which a search ended elsewhere

    def explains(self, kept: KeptInput, seen: Observation, elements: Elements) -> bool:
        """Tell whether the two devices first part at a filtered read, going by the worst of these elements."""
        names = {found.output.field.name for found in elements.found}
        is_known = len(self._drifting_outputs) >= _MAX_SEARCHES and not names.difference(*self._drifting_outputs)
        if kept in self._faulty or not is_known:
            departure = departure_of(seen, elements, self._sound) if samples_textures(seen) else None
            if not (departure and departure.instruction.startswith(_SAMPLING)):
                self._faulty.add(kept)
                return False
            self._drifting_outputs.append(names)
        # Where there is a fault as well, only the worst element is known to drift.
        if kept not in self._faulty and seen.scenario.inputs is kept.scenario.inputs:
            for found in elements.found:
                found.output.mark(self.marks.setdefault(kept, {}), found.where, len(seen.original[found.output.label]))
        return True
