"""Checks an Amber script: alone, or with its shaders rewritten and both versions held to its expectations."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.cases.amber.expectations import Data, Miss
from gpuval.cases.amber.reader import Program, glsl_in, read_script
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Dispatch, Draw, Job
from gpuval.spirv.binary import read_module
from gpuval.spirv.context import Context
from gpuval.spirv.glsl import prebuild
from gpuval.spirv.interface import entry_points, reflect
from gpuval.spirv.sources import Input
from gpuval.spirv.tools import validate
from gpuval.verify.lab import Lab
from gpuval.verify.outcome import VerdictError, failure, run_twice
from gpuval.verify.result import Result, Row, Verdict, Witness
from gpuval.verify.settings import Settings

Misses = list[tuple[int, Miss]]  # each with the line of its EXPECT
_ROWS = 32


def preload_scripts(paths: Iterable[Path], env: str) -> None:
    """Compiles the GLSL of all the scripts among these files in few calls."""
    prebuild(source for path in paths if path.suffix.lower() == ".amber" for source in glsl_in(path, env))


def prepare_script(source: Input, settings: Settings) -> Callable[[Lab], list[Result]]:
    program = read_script(source.path, settings.target_env, for_passes=bool(settings.passes))
    check: Callable[[Lab, Device], Result] = partial(_as_written, source.name, program)
    if settings.passes:
        from gpuval.verify.script_rewrites import check_rewrite, rewrite_shaders

        if subjects := rewrite_shaders(source.name, program, settings.passes):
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
    data = run_original(program, lab, device)
    result = Result(name=name, device=device.name, verdict=Verdict.SAME, runs=1)
    if misses := misses_in(program, data):
        return with_misses(result, Verdict.DIFFERS, "the script misses", misses, data, None)
    if not program.expectations:
        return replace(result, verdict=Verdict.UNCHANGED, reason="the script ran, and expects nothing")
    if program.job.modules and not program.job.steps:
        return replace(result, verdict=Verdict.UNEXERCISED, reason="the script runs none of its pipelines")
    return replace(result, reason=f"{len(program.expectations):,} of {len(program.expectations):,} expectations hold")


def run_original(program: Program, lab: Lab, device: Device) -> Data:
    try:
        return program.given | run_twice(lab.worker(device), program.job, "original")
    except VerdictError:
        _blame_script(program.job)
        raise


def _blame_script(job: Job) -> None:
    """A driver may die of what it was given. Looking costs time, so it is left until one has."""
    for name, binary in job.modules.items():
        if why := validate(binary):
            raise InputError(f"the shader {name} is invalid before any pass: {why}")
    for step in dict.fromkeys(step for step in job.steps if isinstance(step, Dispatch | Draw)):
        bound = {(binding.set, binding.binding): binding for binding in step.bindings}
        for shader in (step.shader,) if isinstance(step, Dispatch) else (step.vertex, step.fragment):
            ctx = Context(read_module(job.modules[shader.module]))
            entries = (entry for entry in entry_points(ctx) if entry.name == shader.entry)
            needs = []
            with suppress(GpuvalError):
                needs = [r for entry in entries for r in reflect(ctx, entry).resources if r.kind != "push_constant"]
            for need in needs:
                given = bound.get((need.set, need.binding))
                fits = given and given.kind in (need.kind, "combined_image_sampler" * ("sample" in need.kind))
                if not (given and fits and len(given.descriptors) >= (need.count or 1)):
                    raise InputError(
                        f"the shader {shader.module} needs {need.count or 'a'} {need.kind.replace('_', ' ')} at "
                        f"DESCRIPTOR_SET {need.set} BINDING {need.binding}, which the script does not bind"
                    )


def misses_in(program: Program, data: Data) -> Misses:
    return [(expectation.line, miss) for expectation in program.expectations if (miss := expectation.miss(data))]


def with_misses(
    result: Result, verdict: Verdict, who: str, misses: Misses, original: Data, rewrite: Data | None
) -> Result:
    rows = tuple(
        Row(miss.element, miss.value_in(original), miss.value_in(rewrite) if rewrite is not None else "", miss.expected)
        for _, miss in misses[:_ROWS]
    )
    (line, first), row = misses[0], rows[0]
    witness = Witness(
        element=row.element,
        original=row.original,
        rewrite=row.rewrite,
        expected=row.expected,
        differing=first.wrong,
        compared=first.compared,
        location=f"{Path(result.name).name}:{line}",
    )
    lines = list(dict.fromkeys(line for line, _ in misses))
    listed = ", ".join(map(str, lines[:10])) + f" and {len(lines) - 10:,} more" * (len(lines) > 10)
    reason = f"{who} the EXPECT on line{'s' * (len(lines) > 1)} {listed}"
    return replace(result, verdict=verdict, reason=reason, witness=witness, rows=rows)
