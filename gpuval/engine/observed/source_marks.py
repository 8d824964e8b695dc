"""Marks each line of the original as observed, only run, or never run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpuval.engine.observation import Observation
from gpuval.engine.observed.values import ObservedValues
from gpuval.engine.scenario import EntryKey, key_of_entry
from gpuval.instrument.mutation_points import PointChooser
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.results.places import split_location
from gpuval.results.result import LineMark


class SourceMarks:
    """The marks for every line of the original, for the page. They ask for more than the verdict does."""

    def __init__(self, pairs: Mapping[str, Sequence[EntryPointPair]]) -> None:
        self._flows = {
            key_of_entry(module, pair.entry): pair.original.flow for module, each in pairs.items() for pair in each
        }
        self._choosers = {key: PointChooser(flow) for key, flow in self._flows.items()}
        self._values = {
            key: ObservedValues(chooser.for_all_code(with_assignments=True)) for key, chooser in self._choosers.items()
        }
        self._ran: dict[EntryKey, set[int | None]] = defaultdict(set)

    def add(self, seen: Observation, accepts_rounding: bool) -> None:
        """Take note of a comparison that concluded."""
        for use, screening in zip(seen.scenario.workload.uses, seen.screenings, strict=False):
            if use.entry_key in self._values and screening.trace:
                self._ran[use.entry_key] |= screening.trace.origins()
                self._values[use.entry_key].add(seen, use, accepts_rounding)

    def by_line(self) -> dict[str, dict[int, LineMark]]:
        """Return the marks by file and line. A line whose code cannot run, or cannot matter, has none."""
        marks: dict[str, dict[int, LineMark]] = defaultdict(dict)
        weakest_first = list(LineMark)
        for key, ran in self._ran.items():
            flow, chooser = self._flows[key], self._choosers[key]
            pending = {each.origin for each in self._values[key].pending}
            for origin, instruction in flow.live_code.items():
                place = split_location(flow.ctx.location(instruction))
                if not place or not chooser.can_matter(instruction):
                    continue
                if origin not in ran:
                    mark = LineMark.NEVER_RAN
                else:
                    mark = LineMark.RAN if chooser.find_point_for(origin) in pending else LineMark.OBSERVED
                file, line = place
                marks[file][line] = min(mark, marks[file].get(line, mark), key=weakest_first.index)
        return dict(marks)
