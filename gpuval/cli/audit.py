"""`gpuval audit`"""

from typing import Annotated

from typer import Argument

from gpuval.cli.options import RunFlags
from gpuval.cli.running import run
from gpuval.cli.source_flags import with_options
from gpuval.commands.audit.task import AuditTask
from gpuval.loaders.file_kinds import FileKind
from gpuval.loaders.search import SHADERS_AND_CASES


@with_options
def command(
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help="Shaders, cases, frames or folders; else those of gpuval.toml."),
    ] = None,
    *,
    options: RunFlags,
) -> None:
    """Find what a shader relies on that Vulkan does not promise."""
    options.warn_of_ignored("audit", "reference", "goldens", "no_goldens", "backend")
    options.warn_of_ignored("audit", "tolerance", "ulp", "atol", "rtol", "nan_bits")
    settings, found = options.settings(), options.find(inputs, SHADERS_AND_CASES | {FileKind.FRAME_STEP})
    run("audit", list(map(AuditTask, found.inputs)), found, settings, options)
