"""Runs an Amber script's Job, and puts what misses its expectations into a Result."""

from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.amber.expectations import Data, Miss
from gpuval.cases.amber.reader import Program
from gpuval.results.failures import VerdictError, run_twice
from gpuval.results.result import Result, Row, Verdict, Witness
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Binding, Dispatch, Draw, Job
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import Resource, entry_points, reflect
from gpuval.spirv.tools import validate

Misses = list[tuple[int, Miss]]  # each with the line of its EXPECT
_ROWS = 32


def run_script(program: Program, pool: DevicePool, device: Device, rewritten: Job | None = None) -> Data:
    which = "rewrite" if rewritten else "original"
    try:
        return program.given | run_twice(pool.worker(device), rewritten or program.job, which)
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
            for need in _descriptors(job.modules[shader.module], shader.entry):
                if not _serves(bound.get((need.set, need.binding)), need):
                    raise InputError(
                        f"the shader {shader.module} needs {need.count or 'a'} {need.kind.replace('_', ' ')} at "
                        f"DESCRIPTOR_SET {need.set} BINDING {need.binding}, which the script does not bind"
                    )


def _descriptors(binary: bytes, name: str) -> list[Resource]:
    ctx = Context(read_module(binary))
    interfaces = (reflect(ctx, entry) for entry in entry_points(ctx) if entry.name == name)
    return [resource for each in interfaces for resource in each.resources if resource.kind != "push_constant"]


def _serves(binding: Binding | None, need: Resource) -> bool:
    kinds = (need.kind, "combined_image_sampler") if need.kind in ("sampler", "sampled_image") else (need.kind,)
    return binding is not None and binding.kind in kinds and len(binding.descriptors) >= (need.count or 1)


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
