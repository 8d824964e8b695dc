"""Finds the candidates that make a wrong device right, and narrows each to the sites that it needs.

A *spec* is a pass with its options, as `-p` takes it, and a *candidate* is the shader after some specs. A candidate
*works* if the device under test is right with it on all inputs so far. To be a cure it must also pass its *ordinary
check*, which is `gpuval check` on the sound device. Single passes are tried first, and then combinations.
"""

from collections.abc import Sequence
from functools import cached_property

from gpuval.commands.cure.candidates import Candidate, Candidates, pass_name
from gpuval.commands.cure.legal_faults import add_visible_losses
from gpuval.commands.cure.search import Specs, chain_all, find_combinations, find_fewest
from gpuval.commands.cure.suspect import SuspectDevice
from gpuval.passes.base import PassError
from gpuval.passes.pipeline import apply_passes, limited_to
from gpuval.passes.registry import parse_pass


class RemedySearch:
    """The search for one shader on one device."""

    def __init__(self, suspect: SuspectDevice, candidates: Candidates, specs: Specs) -> None:
        """`specs` are the passes to try."""
        self._suspect, self._candidates, self._specs = suspect, candidates, specs
        self._works_cache: dict[Candidate, bool] = {}
        self._singles: list[Candidate] | None = None
        self._failing: list[Candidate] = []  # those that fail their ordinary check
        self.notes: list[str] = []  # for the Result, on the passes that could not be used

    @property
    def singles(self) -> list[Candidate]:
        """Return the single passes that change the shader, and pass their ordinary checks."""
        return self.check_singles() if self._singles is None else self._singles

    def check_singles(self) -> list[Candidate]:
        """Give each pass its ordinary check. That also finds inputs which reach its sites."""
        sound, passing = self._suspect.sound, []
        for spec in self._specs:
            candidate = self._candidates.prepare((spec,))
            if not candidate:  # the pass failed, or changed nothing
                if error := self._candidates.failures.get((spec,)):
                    self.notes.append(f"{spec} could not be tried: {error}")
            elif objection := sound.check(candidate).objection:
                self._failing.append(candidate)
                self.notes.append(f"{spec} fails its own check on {sound.device.name}: {objection}")
            else:
                passing.append(candidate)
        self._singles = passing
        return passing

    @cached_property
    def together(self) -> Candidate | None:
        """Return the candidate that applies every usable pass. A pass that is listed twice keeps its first options."""
        originals = {name: modules.original for each in self.singles for name, modules in each.plan.modules.items()}
        failed = {*self._candidates.failures, *(candidate.specs for candidate in self._failing)}
        usable: dict[str, str] = {}  # a spec for each pass's name
        for spec in self._specs:
            if (spec,) not in failed:
                usable.setdefault(pass_name(spec), spec)
        changing = [spec for spec in usable.values() if self._candidates.prepare((spec,))]
        # Those that change nothing go last. They may yet find work in the code that another pass makes.
        idle = [spec for spec in usable.values() if spec not in changing]
        chain = chain_all((*changing, *idle), list(originals.values()), _apply_to_all)
        return self._candidates.prepare(chain) if chain else None

    def find_cures(self) -> list[Candidate]:
        """Return each pass that cures alone, or else one combination that does."""
        self._works_cache.clear()  # more may count as wrong than at the last call
        if alone := [candidate for candidate in self.singles if self._works(candidate.specs)]:
            return alone
        if self.together:
            for specs in find_combinations(self.together.specs, self._works):
                if confirmed := self._confirm(specs):
                    return [confirmed]
        return []

    def find_near_misses(self) -> list[Candidate]:
        """Return the passes that meet the stored values which the original misses, and are wrong on other inputs."""
        suspect = self._suspect
        if not suspect.missed_outputs:
            return []
        return [candidate for candidate in self.singles if suspect.is_right_with(candidate, suspect.stored)]

    def keep_thorough(self, cures: Sequence[Candidate]) -> list[Candidate]:
        """Return the cures that leave no large difference which another removes. Narrowing will then leave none."""
        add_visible_losses(self._suspect, cures)
        self._works_cache.clear()
        if len(cures) == 1:
            return list(cures)
        return [cure for cure in cures if self._works(cure.specs)] or list(cures)

    def narrow(self, cure: Candidate) -> Candidate:
        """Limit each pass of a cure to the sites that it needs.

        The first pass goes first, since what it leaves decides how the next one's sites are numbered.
        """
        specs = cure.specs
        for index in range(len(specs)):
            specs = self._narrow_pass(specs, index)
        return self._confirm(specs) or cure

    def _narrow_pass(self, specs: Specs, index: int) -> Specs:
        """Return the specs, with the one at `index` limited to the fewest sites with which they still work."""

        def limit_to(sites: Sequence[int]) -> Specs:
            limited = limited_to(parse_pass(specs[index]), sites).spec
            return (*specs[:index], limited, *specs[index + 1 :])

        candidate = self._candidates.prepare(specs)
        all_sites = candidate.list_site_numbers(index) if candidate else ()
        needed = find_fewest(all_sites, lambda sites: self._works(limit_to(sites)))
        return limit_to(needed) if len(needed) < len(all_sites) else specs

    def _works(self, specs: Specs) -> bool:
        candidate = self._candidates.prepare(specs)
        if not candidate:
            return False
        if candidate not in self._works_cache:
            self._works_cache[candidate] = self._suspect.is_right_with(candidate)
        return self._works_cache[candidate]

    def _confirm(self, specs: Specs) -> Candidate | None:
        """Return the candidate if it passes its ordinary check, and still cures on the inputs which that check adds."""
        candidate = self._candidates.prepare(specs)
        if not candidate or self._suspect.sound.check(candidate).objection:
            return None
        return candidate if self._suspect.is_right_with(candidate) else None


def _apply_to_all(spec: str, binaries: list[bytes]) -> list[bytes]:
    """Apply one pass to each module. If it fails, leave them as they are."""
    try:
        return [apply_passes(binary, [parse_pass(spec)]).binary for binary in binaries]
    except PassError:
        return binaries
