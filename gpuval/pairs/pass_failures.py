"""Decides what is at fault when a pass fails: the pass, or an original that its program does not take."""

from collections.abc import Sequence

from gpuval.base.errors import GpuvalError
from gpuval.pairs.adapting import Adaptation
from gpuval.passes.base import Pass, PassError
from gpuval.passes.external import ExecPass
from gpuval.passes.pipeline import apply_passes
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.validation import breaches


def pass_failure(error: PassError, original: bytes, passes: Sequence[Pass], waived: Sequence[str]) -> VerdictError:
    """Return the verdict for a pass that failed.

    That is `invalid`, unless a program refuses a module for OpenGL and takes it once it is adapted to Vulkan.
    """
    failed = next((each for each in passes if each.spec == error.pass_spec), None)
    if not isinstance(failed, ExecPass):
        return VerdictError(Verdict.INVALID, str(error))
    adaptation = Adaptation(original, Context(read_module(original)))
    if adaptation.from_opengl and _refuses_only_opengl(failed, original, adaptation):
        cause = "there is no rewrite: the pass refuses the original as OpenGL has it, and takes it adapted to Vulkan"
        return VerdictError(Verdict.ERROR, f"{cause}; {failed.spec} said: {error.__cause__}")
    reason = str(error)
    if waived and not adaptation.from_opengl:
        rules = [breach.rule for breach in breaches(original).found if breach.rule]
        if rules:
            reason += f"; the original breaks {' and '.join(rules)}, and --waive does not reach the pass"
    return VerdictError(Verdict.INVALID, reason)


def _refuses_only_opengl(program: ExecPass, original: bytes, adaptation: Adaptation) -> bool:
    """Tell whether the program takes the original once it is adapted, and refuses it as it was given."""
    try:
        apply_passes(adaptation.of(original).binary, [program])
    except GpuvalError:
        return False
    try:
        apply_passes(original, [program])  # what it failed on may have been an earlier pass's output
    except PassError:
        return True
    return False
