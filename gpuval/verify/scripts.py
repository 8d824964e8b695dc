"""Checks an Amber script: alone, or with its shaders rewritten and both versions held to its expectations."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.cases.amber.reader import Program, glsl_in, read_script
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Copy, Read
from gpuval.spirv.glsl import prebuild
from gpuval.spirv.sources import Input
from gpuval.verify.lab import Lab
from gpuval.verify.outcome import failure
from gpuval.verify.result import Result, Verdict
from gpuval.verify.script_rewrites import check_rewrite, rewrite_shaders
from gpuval.verify.script_runs import misses_in, run_script, with_misses
from gpuval.verify.settings import Settings


def preload_scripts(paths: Iterable[Path], env: str) -> None:
    """Compiles the GLSL of all the scripts among these files in few calls."""
    prebuild(source for path in paths if path.suffix.lower() == ".amber" for source in glsl_in(path, env))


def prepare_script(source: Input, settings: Settings) -> Callable[[Lab], list[Result]]:
    program = read_script(source.path, settings.target_env, for_passes=bool(settings.passes))
    check: Callable[[Lab, Device], Result] = partial(_as_written, source.name, program)
    if settings.passes and (subjects := rewrite_shaders(source.name, program, settings.passes)):
        check = partial(check_rewrite, source.name, program, subjects)
    return partial(_on_each_device, source.name, program.notes, check)


def _on_each_device(
    name: str, notes: tuple[str, ...], check: Callable[[Lab, Device], Result], lab: Lab
) -> list[Result]:
    notes += ("a script is judged by its expectations, and not by the reference",) * bool(lab.reference)
    results = []
    for device in lab.devices:
        try:
            result = check(lab, device)
        except GpuvalError as error:
            result = failure(name, device, error)
        results.append(replace(result, notes=notes + result.notes))
    return results


def _as_written(name: str, program: Program, lab: Lab, device: Device) -> Result:
    data = run_script(program, lab, device)
    result = Result(name=name, device=device.name, verdict=Verdict.SAME, runs=1)
    if misses := misses_in(program, data):
        return with_misses(result, Verdict.DIFFERS, "the script misses", misses, data, None)
    if not program.expectations:
        return replace(result, verdict=Verdict.UNCHANGED, reason="the script ran, and expects nothing")
    if program.job.modules and all(isinstance(step, Copy | Read) for step in program.job.steps):
        return replace(result, verdict=Verdict.UNEXERCISED, reason="the script runs none of its pipelines")
    return replace(result, reason=f"{len(program.expectations):,} of {len(program.expectations):,} expectations hold")
