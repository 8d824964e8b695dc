"""Removes what a cut leaves dead, and puts a module into a form that is easy to cut. Both use setup's spirv-opt.

None of these passes folds an expression. Each result is run like any other draft, so a fault of theirs misleads nobody.
"""

from collections.abc import Sequence

from gpuval.base.errors import InputError
from gpuval.findings.reducing.draft import open_module
from gpuval.passes.builtin.strip_debug import StripDebug
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.tools.programs import complaint, run_tool

# These keep the ids of what stays.
SWEEPS = (
    "--eliminate-dead-branches",
    "--eliminate-dead-functions",
    "--eliminate-dead-code-aggressive",
    "--merge-blocks",
    "--eliminate-dead-const",
)
_TO_VALUES = (
    "--private-to-local",
    "--scalar-replacement=100",
    "--convert-local-access-chains",
    "--eliminate-dead-code-aggressive",
    "--ssa-rewrite",
)
# Ways to have fewer calls and variables, the most thorough first.
FLATTENINGS = (
    (
        "--wrap-opkill",
        "--eliminate-dead-branches",
        "--merge-return",
        "--inline-entry-points-exhaustive",
        "--eliminate-dead-functions",
        *_TO_VALUES,
    ),
    _TO_VALUES,
)


def optimise(binary: bytes, flags: Sequence[str]) -> bytes:
    """Apply some passes of spirv-opt. Raise an InputError if the module is invalid."""
    if not flags:
        return binary
    done = run_tool("spirv-opt", "--skip-block-layout", *flags, "-", "-o", "-", data=binary)
    if done.returncode:
        raise InputError(f"spirv-opt: {complaint(done)}")
    return done.stdout


def strip_source(binary: bytes) -> bytes:
    """Remove the source text and line numbers. The names stay, for whoever reads the small module."""
    ctx = open_module(binary)
    names = list(ctx.module.names)
    StripDebug().apply(ctx)
    defined = {each.id for each in ctx.module.instructions()}
    ctx.module.names += [name for name in names if name.args[0] in defined]
    return write_module(ctx.module)
