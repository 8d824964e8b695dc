"""Checks an Amber script: alone, or with its shaders rewritten and both versions held to its expectations."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.cases.amber.reader import Program, glsl_in, read_script
from gpuval.checking.script_rewrites import check_rewrite, rewrite_shaders
from gpuval.checking.script_runs import misses_in, run_script, with_misses
from gpuval.checking.settings import Settings
from gpuval.results.failures import failure
from gpuval.results.result import Result, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Copy, Read
from gpuval.spirv.tools.glsl import prebuild
from gpuval.spirv.tools.sources import Input


def preload_scripts(paths: Iterable[Path], env: str) -> None:
    """Compiles the GLSL of all the scripts among these files in few calls."""
    prebuild(source for path in paths if path.suffix.lower() == ".amber" for source in glsl_in(path, env))


def prepare_script(source: Input, settings: Settings) -> Callable[[DevicePool], list[Result]]:
    program = read_script(source.path, settings.target_env, for_passes=bool(settings.passes))
    check: Callable[[DevicePool, Device], Result] = partial(_as_written, source.name, program)
    if settings.passes and (subjects := rewrite_shaders(source.name, program, settings.passes)):
        check = partial(check_rewrite, source.name, program, subjects)
    return partial(_on_each_device, source.name, program.notes, check)


def _on_each_device(
    name: str, notes: tuple[str, ...], check: Callable[[DevicePool, Device], Result], pool: DevicePool
) -> list[Result]:
    notes += ("a script is judged by its expectations, and not by the reference",) * bool(pool.reference)
    results = []
    for device in pool.devices:
        try:
            result = check(pool, device)
        except GpuvalError as error:
            result = failure(name, device, error)
        results.append(replace(result, notes=notes + result.notes))
    return results


def _as_written(name: str, program: Program, pool: DevicePool, device: Device) -> Result:
    data = run_script(program, pool, device)
    result = Result(name=name, device=device.name, verdict=Verdict.SAME, runs=1)
    if misses := misses_in(program, data):
        return with_misses(result, Verdict.DIFFERS, "the script misses", misses, data, None)
    if not program.expectations:
        return replace(result, verdict=Verdict.UNCHANGED, reason="the script ran, and expects nothing")
    if program.job.modules and all(isinstance(step, Copy | Read) for step in program.job.steps):
        return replace(result, verdict=Verdict.UNEXERCISED, reason="the script runs none of its pipelines")
    return replace(result, reason=f"{len(program.expectations):,} of {len(program.expectations):,} expectations hold")
