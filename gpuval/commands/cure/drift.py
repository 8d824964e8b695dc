"""Differences that start in a sampler. No pass changes how a device filters, and they must not hide a cure."""

from gpuval.commands.cure.exhibits import Exhibit
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.findings.departure import departure_of
from gpuval.harness.stages.base import reads_textures
from gpuval.instrument.definedness import ByteMasks
from gpuval.runtime.devices import Device

_SAMPLING = ("OpImageSample", "OpImageGather", "OpImageDrefGather")
_MAX_SEARCHES = 3  # that end in a sampler; after those, the same outputs are taken to drift on other inputs too


def samples(seen: Observation) -> bool:
    return any(reads_textures(version.flow) for version, _ in seen.scenario.workload.shaders(False))


class SamplerDrift:
    """What is known of one device's drift. The search for a departure is slow, so its answers are kept."""

    def __init__(self, reference: Device) -> None:
        self._reference = reference
        self.marks: dict[Exhibit, ByteMasks] = {}  # the elements that drift
        self._outputs: list[set[str]] = []  # for each search that ended in a sampler
        self._faulty: set[Exhibit] = set()  # on which one ended elsewhere

    def explains(self, exhibit: Exhibit, seen: Observation, elements: Elements) -> bool:
        """Whether the two devices first part at a filtered read, by the worst of these elements."""
        names = {each.output.field.name for each in elements.found}
        if exhibit in self._faulty or len(self._outputs) < _MAX_SEARCHES or names.difference(*self._outputs):
            departure = departure_of(seen, elements, self._reference) if samples(seen) else None
            if not (departure and departure.instruction.startswith(_SAMPLING)):
                self._faulty.add(exhibit)
                return False
            self._outputs.append(names)
        # Where there is a fault as well, only the worst element is known to drift.
        if exhibit not in self._faulty and seen.scenario.inputs is exhibit.scenario.inputs:
            for each in elements.found:
                each.output.mark(self.marks.setdefault(exhibit, {}), each.where, len(seen.original[each.output.label]))
        return True
