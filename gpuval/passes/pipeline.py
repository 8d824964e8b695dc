"""Applies passes in order, and keeps track of the sites that they change."""

from collections.abc import Sequence
from pathlib import Path

from gpuval.base.errors import GpuvalError
from gpuval.passes.base import Change, Pass, PassError
from gpuval.passes.external import ExecPass, UserPass, users_code
from gpuval.passes.registry import BUILT_IN, parse_pass
from gpuval.passes.sites.align import Alignment
from gpuval.passes.sites.site import PassOutput, Rewrite
from gpuval.passes.sites.tracker import SiteTracker
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir import Module
from gpuval.spirv.ir.binary import read_module, word_offsets, write_module

__all__ = ["EXEC_SECONDS", "NO_PASS", "Pass", "PassError", "Rewrite", "apply_passes", "parse_passes"]

EXEC_SECONDS = 120.0
NO_PASS = "none"  # stands where passes would otherwise be the default ones


def parse_passes(specs: Sequence[str]) -> tuple[Pass, ...]:
    return tuple(parse_pass(spec) for spec in specs if spec != NO_PASS)


def apply_passes(
    binary: bytes, passes: Sequence[Pass], name: str = "module", *, timeout: float = EXEC_SECONDS
) -> Rewrite:
    """`timeout` limits each `exec:` pass. A damaged input is an InputError, and a pass's failure a PassError."""
    run = _PipelineRun(binary, name)
    stages = []
    for each in passes:
        try:
            stages.append(run.step(each, timeout))
        except GpuvalError as error:
            raise PassError(f"{name}: pass {each.spec} failed: {error}", each.spec) from error
    if run.binary == binary:
        return Rewrite(binary, stages=tuple(stages))
    return Rewrite(run.binary, run.tracker.sites(run.ctx.module), run.mostly_rewritten, tuple(stages))


class _PipelineRun:
    """A module on its way through the passes. Each pass's sites are found by aligning its input and its output."""

    def __init__(self, binary: bytes, name: str) -> None:
        self.binary = binary
        self.ctx = Context(read_module(binary, name))
        self.tracker = SiteTracker(binary)
        self.mostly_rewritten = False

    def step(self, each: Pass, timeout: float) -> PassOutput:
        reported: list[Change] = []
        if isinstance(each, ExecPass):
            output = each.run(write_module(self.ctx.module, big_endian=False), timeout)
            name = f"exec:{Path(each.command.split()[0]).name}"
        elif type(each) in BUILT_IN.values():
            name, (output, reported) = each.name, self._applied(each)
        else:
            user = each if isinstance(each, UserPass) else UserPass(each, type(each).__name__)
            name, (output, reported) = user.inner.name or Path(user.source).stem, self._applied(user)
        if output == self.binary:
            return PassOutput(each.spec, output)
        offsets = word_offsets(self.ctx.module) if any(change.epsilon for change in reported) else {}
        epsilons = {offsets[i]: change.epsilon for change in reported if change.epsilon for i in change.instructions}
        given, sites = self.binary, self._adopt(read_module(output, "its output"), name, reported)
        return PassOutput(
            each.spec, self.binary, given, sites, epsilons, sum(change.epsilon > 0 for change in reported)
        )

    def _applied(self, each: Pass) -> tuple[bytes, list[Change]]:
        """It works on a copy and its output is read afresh, so nothing rests on its having been careful."""
        module = self.ctx.module.copy()
        ours = dict(zip(module.instructions(), self.ctx.module.instructions(), strict=True))
        reported = list(each.apply(Context(module)) or ())
        with users_code(PassError, "its result cannot be written: "):
            changes = [Change([ours[i] for i in c.instructions if i in ours], c.note, c.epsilon) for c in reported]
            return write_module(module), [change for change in changes if change.instructions]

    def _adopt(self, module: Module, pass_name: str, reported: list[Change]) -> int:
        """Moves on to a pass's output, and returns how many sites it has."""
        module.big_endian = self.ctx.module.big_endian
        after = Context(module)
        alignment = Alignment(self.ctx, after)
        sites = alignment.sites(reported)
        self.tracker.add(self.ctx, pass_name, sites)
        self.tracker.follow(self.ctx, module, alignment.pairs)
        self.mostly_rewritten |= len(sites) > len(reported) and alignment.mostly_rewritten
        self.ctx, self.binary = after, write_module(module)
        return len(sites)
