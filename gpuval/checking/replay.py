"""Runs a saved finding again."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.checking.differences import Difference, differences, pictures, rows, witness_of
from gpuval.findings.bundle import Bundle, load
from gpuval.results.failures import failure, run_twice
from gpuval.results.result import Result, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device


def replay(path: Path, pool: DevicePool) -> list[Result]:
    bundle = load(path)
    results = []
    for device in pool.devices:
        try:
            results.append(_replay(bundle, pool, device))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except GpuvalError as error:
            results.append(failure(bundle.name, device, error))
    return results


def _replay(bundle: Bundle, pool: DevicePool, device: Device) -> Result:
    original = run_twice(pool.worker(device), bundle.job, "original")
    rewrite = run_twice(pool.worker(device), bundle.rewrite_job, "rewrite")
    ignored = {label: np.frombuffer(marks, np.uint8) for label, marks in bundle.ignored.items()}
    if bundle.expected:
        missed = differences(bundle.outputs, {**rewrite, **bundle.expected}, rewrite, ignored)
        found = [
            Difference(each.output, each.where, each.output.of(original), each.rewrite, each.original)
            for each in missed
        ]
    else:
        found = differences(bundle.outputs, original, rewrite, ignored)
    result = Result(name=bundle.name, device=device.name, verdict=Verdict.SAME, runs=1)
    if not found:
        return replace(result, reason=f"the difference found on {bundle.device} does not show here")
    saved = bundle.witness
    told = {"location": saved.location, "inputs": saved.inputs, "needs": saved.needs, "first_pass": saved.first_pass}
    witness = replace(witness_of(found, bundle.outputs), **told)
    reason = f"{witness.element} differs, as found on {bundle.device}"
    return replace(
        result, verdict=Verdict.DIFFERS, reason=reason, witness=witness, rows=rows(found), pictures=pictures(found)
    )
