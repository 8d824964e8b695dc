"""Makes the Plan for an Amber script: alone, or with its shaders rewritten."""

from collections.abc import Iterable
from pathlib import Path

from gpuval.cases.amber.reader import glsl_in, read_script
from gpuval.commands.check.plan import CheckPlan
from gpuval.engine.sources.scripts import ScriptInput
from gpuval.pairs.modules import rewritten
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.glsl import prebuild
from gpuval.spirv.tools.programs import DEFAULT_ENV, TARGET_ENVS
from gpuval.spirv.tools.sources import Input


def preload_scripts(paths: Iterable[Path], env: str) -> None:
    """Compile the GLSL of all the scripts among these files ahead of time, in few calls of the compiler."""
    prebuild(source for path in paths if path.suffix.lower() == ".amber" for source in glsl_in(path, env))


def script_env(settings: Settings) -> str:
    """Return what a script's shaders are built for. That is a version of Vulkan, even in a run for OpenGL."""
    return settings.build.target if settings.build.target in TARGET_ENVS else DEFAULT_ENV


def script_plan(source: Input, settings: Settings) -> CheckPlan:
    """Read a script, and apply the run's passes to its shaders. Only those that change are under test."""
    passes = settings.passes or settings.project_passes
    program = read_script(source.path, script_env(settings), for_passes=bool(passes))
    names = program.rewritable if passes else ()
    every = {name: rewritten(f"{source.name}: {name}", program.job.modules[name], passes) for name in names}
    changed = {name: modules for name, modules in every.items() if modules.changed}
    return CheckPlan(
        name=source.name, modules=changed, sources=(ScriptInput(program),), generates=False, notes=program.notes
    )
