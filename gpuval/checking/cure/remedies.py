"""Finds the candidates that make a wrong device right, and narrows each to the sites that it needs."""

from collections.abc import Sequence
from functools import cached_property

from gpuval.checking.cure.candidates import Candidate, Candidates, at_sites, pass_name
from gpuval.checking.cure.search import Specs, all_together, combined, fewest
from gpuval.checking.cure.trial import DeviceTrial


class RemedySearch:
    """The search for one input on one device."""

    def __init__(self, trial: DeviceTrial, candidates: Candidates, specs: Specs) -> None:
        self._trial, self._candidates, self._specs = trial, candidates, specs
        self._objections: dict[Candidate, str] = {}
        self.notes: list[str] = []

    @cached_property
    def singles(self) -> list[Candidate]:
        """The passes that apply, and pass their ordinary checks. Those checks also bring inputs for their sites."""
        passing = []
        for spec in self._specs:
            if candidate := self._candidates.of((spec,)):
                if why := self._trial.referee.check(candidate).objection:
                    self.notes.append(f"{spec} fails its own check on {self._trial.referee.device.name}: {why}")
                else:
                    passing.append(candidate)
            elif why := self._candidates.failures.get((spec,), ""):
                self.notes.append(f"{spec} could not be tried: {why}")
        return passing

    @cached_property
    def together(self) -> Candidate | None:
        """Of two forms of one pass, it has the first."""
        applying = {pass_name(each.specs[0]): each.specs[0] for each in reversed(self.singles)}
        idle = (spec for spec in self._specs if not self._candidates.of((spec,)))
        others = tuple(spec for spec in idle if (spec,) not in self._candidates.failures)
        ordered = tuple(spec for spec in self._specs if spec in applying.values())
        specs = all_together(ordered, others, self._adds) if ordered else ()
        return self._candidates.of(specs) if specs else None

    def _adds(self, specs: Specs) -> bool:
        before, after = self._candidates.of(specs[:-1]) if specs[1:] else None, self._candidates.of(specs)
        return after is not None and not (before and before.binaries == after.binaries)

    def cures(self) -> list[Candidate]:
        """Each pass that cures alone, or else one combination."""
        if alone := [each for each in self.singles if self._works(each.specs)]:
            return alone
        for specs in combined(self.together.specs, self._works) if self.together else ():
            if found := self._confirmed(specs):
                return [found]
        return []

    def near_misses(self) -> list[Candidate]:
        """The passes that meet the stored values, which the original misses, and are still wrong on other inputs."""
        trial = self._trial
        return [each for each in self.singles if trial.missed and not trial.objection(each, trial.stored)]

    def narrowed(self, cure: Candidate) -> Candidate:
        """The first pass goes first, since what it leaves decides how the next one's sites are numbered."""
        specs = cure.specs
        for at in range(len(specs)):
            specs = self._narrowed_at(specs, at)
        return self._confirmed(specs) or cure

    def _narrowed_at(self, specs: Specs, at: int) -> Specs:
        def limited(sites: Sequence[int]) -> Specs:
            return (*specs[:at], at_sites(specs[at], sites), *specs[at + 1 :])

        candidate = self._candidates.of(specs)
        every = range(candidate.choosable_sites(at) if candidate else 0)
        needed = fewest(every, lambda sites: self._works(limited(sites)))
        return limited(needed) if len(needed) < len(every) else specs

    def _works(self, specs: Specs) -> bool:
        if not (candidate := self._candidates.of(specs)):
            return False
        if candidate not in self._objections:
            self._objections[candidate] = self._trial.objection(candidate)
        return not self._objections[candidate]

    def _confirmed(self, specs: Specs) -> Candidate | None:
        """By its own ordinary check, and then on the device again, with the inputs which that check adds."""
        candidate = self._candidates.of(specs)
        if not candidate or self._trial.referee.check(candidate).objection or self._trial.objection(candidate):
            return None
        return candidate
