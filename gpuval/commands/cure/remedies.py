"""Finds the candidates that make a wrong device right, and narrows each to the sites that it needs."""

from collections.abc import Sequence
from functools import cached_property

from gpuval.commands.cure.candidates import Candidate, Candidates, pass_name
from gpuval.commands.cure.search import Specs, all_together, combined, fewest
from gpuval.commands.cure.trial import DeviceTrial
from gpuval.passes.base import PassError
from gpuval.passes.pipeline import apply_passes, limited_to
from gpuval.passes.registry import parse_pass


class RemedySearch:
    """The search for one input on one device."""

    def __init__(self, trial: DeviceTrial, candidates: Candidates, specs: Specs) -> None:
        self._trial, self._candidates, self._specs = trial, candidates, specs
        self._objections: dict[Candidate, str] = {}
        self._singles: list[Candidate] | None = None
        self._failing: list[Candidate] = []
        self.notes: list[str] = []

    @property
    def singles(self) -> list[Candidate]:
        """The passes that apply, and pass their ordinary checks."""
        return self.check_singles() if self._singles is None else self._singles

    def check_singles(self) -> list[Candidate]:
        """Their checks also give the referee inputs that reach their sites."""
        passing = []
        for spec in self._specs:
            if candidate := self._candidates.of((spec,)):
                if why := self._trial.referee.check(candidate).objection:
                    self._failing.append(candidate)
                    self.notes.append(f"{spec} fails its own check on {self._trial.referee.device.name}: {why}")
                else:
                    passing.append(candidate)
            elif why := self._candidates.failures.get((spec,), ""):
                self.notes.append(f"{spec} could not be tried: {why}")
        self._singles = passing
        return passing

    @cached_property
    def together(self) -> Candidate | None:
        """Of two forms of one pass, it has the first."""
        originals = {name: modules.original for each in self.singles for name, modules in each.plan.modules.items()}
        failed = {*self._candidates.failures, *(each.specs for each in self._failing)}
        usable = {pass_name(spec): spec for spec in reversed(self._specs) if (spec,) not in failed}
        # Those that do not apply may yet find work in what another makes, as a clamp in an expanded pack.
        specs = [spec for spec in self._specs if spec in usable.values()]
        specs.sort(key=lambda spec: not self._candidates.of((spec,)))
        together = all_together(tuple(specs), list(originals.values()), _applied)
        return self._candidates.of(together) if together else None

    def cures(self) -> list[Candidate]:
        """Each pass that cures alone, or else one combination."""
        self._objections.clear()  # the trial may ask for something else by now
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
            return (*specs[:at], limited_to(parse_pass(specs[at]), sites).spec, *specs[at + 1 :])

        candidate = self._candidates.of(specs)
        every = candidate.site_numbers(at) if candidate else ()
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


def _applied(spec: str, binaries: list[bytes]) -> list[bytes]:
    try:
        return [apply_passes(binary, [parse_pass(spec)]).binary for binary in binaries]
    except PassError:
        return binaries
