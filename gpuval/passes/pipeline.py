"""Applies passes in order, and keeps track of the sites that they change."""

from collections.abc import Sequence
from pathlib import Path

from gpuval.base.errors import GpuvalError
from gpuval.passes.base import Change, Pass, PassError
from gpuval.passes.external import ExecPass, UserPass, users_code
from gpuval.passes.registry import BUILT_IN, parse_pass
from gpuval.passes.sites.align import Alignment
from gpuval.passes.sites.site import Rewrite
from gpuval.passes.sites.tracker import SiteTracker
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir import Module
from gpuval.spirv.ir.binary import read_module, write_module

__all__ = ["EXEC_SECONDS", "Pass", "PassError", "Rewrite", "apply_passes", "parse_passes"]

EXEC_SECONDS = 120.0


def parse_passes(specs: Sequence[str]) -> tuple[Pass, ...]:
    return tuple(map(parse_pass, specs))


def apply_passes(
    binary: bytes, passes: Sequence[Pass], name: str = "module", *, timeout: float = EXEC_SECONDS
) -> Rewrite:
    """`timeout` limits each `exec:` pass. A damaged input is an InputError, and a pass's failure a PassError."""
    run = _PipelineRun(binary, name)
    stages = []
    for each in passes:
        try:
            run.step(each, timeout)
        except GpuvalError as error:
            raise PassError(f"{name}: pass {each.spec} failed: {error}", each.spec) from error
        stages.append((each.spec, run.binary))
    if run.binary == binary:
        return Rewrite(binary, stages=tuple(stages))
    return Rewrite(run.binary, run.tracker.sites(run.ctx.module), run.aligned, run.mostly_rewritten, tuple(stages))


class _PipelineRun:
    def __init__(self, binary: bytes, name: str) -> None:
        self.binary = binary
        self.ctx = Context(read_module(binary, name))
        self.tracker = SiteTracker(binary)
        self.aligned = self.mostly_rewritten = False

    def step(self, each: Pass, timeout: float) -> None:
        if type(each) in BUILT_IN.values():
            changes = list(each.apply(self.ctx) or ())
            self.ctx.keep_only(each.preserves)
            self.tracker.add(self.ctx, each.name, ((change, ()) for change in changes))
        elif isinstance(each, ExecPass):
            output = each.run(write_module(self.ctx.module, big_endian=False), timeout)
            self._adopt(read_module(output, "its output"), f"exec:{Path(each.command.split()[0]).name}", [])
        else:
            self._user_step(each if isinstance(each, UserPass) else UserPass(each, type(each).__name__))
        self.binary = write_module(self.ctx.module)

    def _user_step(self, each: UserPass) -> None:
        """It works on a copy and its output is read afresh, so nothing rests on its having been careful."""
        module = self.ctx.module.copy()
        ours = dict(zip(module.instructions(), self.ctx.module.instructions(), strict=True))
        reported = each.apply(Context(module))
        with users_code(PassError, "its result cannot be written: "):
            output = write_module(module)
            changes = [Change([ours[i] for i in c.instructions if i in ours], c.note, c.epsilon) for c in reported]
        name = each.inner.name or Path(each.source).stem
        self._adopt(read_module(output, "its output"), name, [change for change in changes if change.instructions])

    def _adopt(self, module: Module, pass_name: str, reported: list[Change]) -> None:
        module.big_endian = self.ctx.module.big_endian
        after = Context(module)
        alignment = Alignment(self.ctx, after)
        unreported = alignment.beyond(reported)
        self.tracker.add(self.ctx, pass_name, [*((change, ()) for change in reported), *unreported])
        self.tracker.follow(self.ctx, module, alignment.pairs)
        self.aligned |= bool(unreported)
        self.mostly_rewritten |= bool(unreported) and alignment.mostly_rewritten
        self.ctx = after
