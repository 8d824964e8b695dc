"""Applies passes in order, and keeps track of the sites that they change."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from gpuval.base.errors import GpuvalError, InputError
from gpuval.passes.base import Change, Pass, PassError
from gpuval.passes.contract import EXACT, Contract
from gpuval.passes.external import ExecPass, UserPass, users_code
from gpuval.passes.registry import WITHOUT_SITES, is_built_in, parse_pass
from gpuval.passes.rewriter.pattern import RecordedChanges
from gpuval.passes.selective import SelectivePass, sites_text
from gpuval.passes.sites.align import Alignment
from gpuval.passes.sites.recorded import Record, RecordedSites
from gpuval.passes.sites.site import PassOutput, Rewrite, SiteChoice
from gpuval.passes.sites.tracker import SiteTracker
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module, word_offsets, write_module

EXEC_SECONDS = 120.0
NO_PASS = "none"  # stands where passes would otherwise be the default ones
SET_UP = "setup:"  # before a pass that makes the original, and so is not checked


def parse_passes(specs: Sequence[str]) -> tuple[Pass, ...]:
    """Return all passes of a chain in order, the set-up passes too."""
    set_up, checked = split_chain(specs)
    return tuple(parse_pass(spec) for spec in (*set_up, *checked) if spec != NO_PASS)


def split_chain(specs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return a chain's set-up passes without their prefix, and then the passes that are to be checked."""
    set_up = list(takewhile(lambda spec: spec.startswith(SET_UP), specs))
    checked = list(specs[len(set_up) :])
    if late := [spec for spec in checked if spec.startswith(SET_UP)]:
        raise InputError(f"pass {late[0]!r}: a set-up pass must come before those that are checked")
    return [spec.removeprefix(SET_UP) for spec in set_up], checked


def apply_passes(
    binary: bytes, passes: Sequence[Pass], name: str = "module", *, timeout: float = EXEC_SECONDS, checked: bool = True
) -> Rewrite:
    """`timeout` limits each `exec:` pass. A damaged input is an InputError, and a pass's failure a PassError.

    If the rewrite will not be `checked`, a built-in pass that changes no code is trusted, and not aligned.
    """
    run = _PipelineRun(binary, name)
    stages = []
    for each in passes:
        is_trusted = not checked and each.name in WITHOUT_SITES and is_built_in(each)
        try:
            stages.append(run.clean_up(each) if is_trusted else run.step(each, timeout))
        except GpuvalError as error:
            raise PassError(f"{name}: pass {each.spec} failed: {error}", each.spec) from error
    if run.binary == binary:
        return Rewrite(binary, stages=tuple(stages))
    return Rewrite(run.binary, run.tracker.sites(run.ctx.module), run.mostly_rewritten, tuple(stages))


class _Made(Struct, frozen=True):
    """One pass's output, and what it says of it."""

    binary: bytes
    reported: Sequence[Change] = ()
    contract: Contract = EXACT
    record: Record | None = None  # where all its edits went through the rewriter


class _PipelineRun:
    """A module on its way through the passes. A pass's sites come from the rewriter's record, or else by alignment."""

    def __init__(self, binary: bytes, name: str) -> None:
        self.binary = binary
        self.ctx = Context(read_module(binary, name))
        self.tracker = SiteTracker(binary)
        self.mostly_rewritten = False

    def step(self, each: Pass, timeout: float) -> PassOutput:
        if isinstance(each, ExecPass):
            made = _Made(each.run(write_module(self.ctx.module, big_endian=False), timeout))
            name = f"exec:{Path(each.command.split()[0]).name}"
        elif is_built_in(each):
            with _blaming_the_module():
                name, made = each.name, self._applied(each)
        else:
            user = each if isinstance(each, UserPass) else UserPass(each, type(each).__name__)
            name, made = user.inner.name or Path(user.source).stem, self._applied(user)
        if made.binary == self.binary:
            return PassOutput(each.spec, made.binary)
        near_zero = [change for change in made.reported if change.epsilon]
        offsets = word_offsets(self.ctx.module) if near_zero else {}
        epsilons = {offsets[inst]: change.epsilon for change in near_zero for inst in change.instructions}
        given, sites = self.binary, self._adopt(made, name)
        return PassOutput(each.spec, self.binary, given, sites, epsilons, len(near_zero), made.contract, name)

    def clean_up(self, each: Pass) -> PassOutput:
        """Apply a pass that has no sites, in place. The sites of earlier passes keep their instructions."""
        given, module = self.binary, self.ctx.module
        with _blaming_the_module():
            each.apply(self.ctx)
        self.ctx, self.binary = Context(module), write_module(module)
        return PassOutput(each.spec, self.binary, given, name=each.name)

    def _applied(self, each: Pass) -> _Made:
        """It works on a copy and its output is read afresh, so nothing rests on its having been careful."""
        module = self.ctx.module.copy()
        ours = dict(zip(module.instructions(), self.ctx.module.instructions(), strict=True))
        contract = each.contract_for(ctx := Context(module))
        given = each.apply(ctx) or ()
        reported = list(given)
        with users_code(PassError, "its result cannot be written: "):
            changes = [
                replace(c, instructions=[ours[i] for i in c.instructions if i in ours], epsilon=_epsilon(c, contract))
                for c in reported
            ]
            record = Record(module, ours) if isinstance(given, RecordedChanges) else None
            return _Made(write_module(module), [change for change in changes if change.instructions], contract, record)

    def _adopt(self, made: _Made, pass_name: str) -> int:
        """Moves on to a pass's output, and returns how many sites it has."""
        module = read_module(made.binary, "its output")
        module.big_endian = self.ctx.module.big_endian
        after = Context(module)
        found = RecordedSites(made.record, module) if made.record else Alignment(self.ctx, after)
        sites = found.sites(made.reported)
        self.tracker.add(self.ctx, pass_name, sites)
        if isinstance(found, RecordedSites):
            self.tracker.add(self.ctx, pass_name, found.branches(made.reported), are_branches=True)
        else:
            self.mostly_rewritten |= len(sites) > len(made.reported) and found.mostly_rewritten
        self.tracker.follow(self.ctx, module, found.pairs)
        self.ctx, self.binary = after, write_module(module)
        return len(sites)


@contextmanager
def _blaming_the_module() -> Iterator[None]:
    """Turn the crash of a built-in pass into a PassError, since `opt` does not validate its input."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AssertionError) as error:
        raise PassError(f"the module may be invalid ({type(error).__name__}: {error})") from error


def _epsilon(change: Change, of_pass: Contract) -> float:
    own = change.contract or of_pass
    if change.contract and ((own.rounding and not of_pass.rounding) or own.baked or own.remap is not None):
        raise PassError("a site's own contract can only be EXACT or near_zero; state any other for the whole pass")
    return change.epsilon or float(own.epsilon)


def site_choices(binary: bytes, each: Pass, name: str = "module") -> list[SiteChoice]:
    """What the option `sites` can pick in this module. Empty for a pass that has no such option."""
    inner = each.inner if isinstance(each, UserPass) else each
    if not isinstance(inner, SelectivePass):
        return []
    ctx = Context(read_module(binary, name))
    with users_code(PassError, f"{name}: pass {each.spec} failed: "):
        found = inner.candidates(ctx)
        return [SiteChoice(n, *inner.subject(ctx, inst)) for n, inst in enumerate(found, 1)]


def limited_to(each: Pass, numbers: Iterable[int]) -> Pass:
    """The same pass, for these of its `site_choices` alone. There must be at least one."""
    if isinstance(each, UserPass):
        return replace(each, inner=limited_to(each.inner, numbers))
    if not isinstance(each, SelectivePass) or not (text := sites_text(numbers)):
        raise ValueError(f"{each.spec} cannot be limited to these sites")
    return replace(each, sites=text)
