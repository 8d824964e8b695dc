"""Makes a bundle from the observation in which a finding showed."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from gpuval.base.deadline import TimeUpError
from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import unequal_bits
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, differences, not_empty, worst_first
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.windows import find_window, take_sample
from gpuval.findings.attachments import add_attachments
from gpuval.findings.bug_report import Circumstances
from gpuval.findings.bundle import Bundle
from gpuval.instrument.influence import ByteMasks
from gpuval.results.result import Witness
from gpuval.runtime.devices import Device


def make_bundle(
    seen: Observation,
    found: Sequence[Difference],
    witness: Witness,
    undefined: bool,
    elements: Elements | None = None,
    device: Device | None = None,
) -> Bundle | None:
    """Bundle a finding. `undefined` says that it is undefined behaviour in the rewrite, which values need not show.

    `elements` tells its report why the values are wrong. `device` gave them, if that is not the one that ran.

    A bundle holds one rewritten module: the first that shows the finding by itself, or both stages of a program.
    Return None if none does. With no rewrite, it holds the last stage.
    """
    if not seen.scenario.workload.modules or not (found or undefined):
        return None
    whole = seen
    if not undefined:
        with suppress(GpuvalError, TimeUpError):
            seen, found = _draw_few_pixels(seen, found) or (seen, found)
    workload, inputs = seen.scenario.workload, seen.scenario.inputs
    ignored = _mark_what_replay_ignores(whole, found)
    device = device or seen.runner.device
    rewrites = list(workload.rewrites.items())
    for module, rewrite in rewrites if seen.has_rewrite else rewrites[-1:]:
        only_this_rewritten = {**workload.originals, module: rewrite}
        partner = workload.modules[module].pins.linked_vertex  # which cannot be left as it was
        if len(workload.modules) > 1 and seen.has_rewrite and not partner:
            data = seen.runner.run(seen.scenario, only_this_rewritten, "rewrite")
            if not differences(seen.outputs, seen.original, data, ignored):
                continue
        name_in_job, job = workload.name_in_job(module), workload.job(workload.originals, inputs)
        bundle = Bundle(
            name=workload.name,
            device=device.name,
            witness=witness,
            job=seen.runner.pool.fit_job(device, job) if device == seen.runner.device else job,
            module=name_in_job,
            rewrite=workload.job(only_this_rewritten, inputs).modules[name_in_job],
            vertex_rewrite=partner or b"",
            outputs=tuple(seen.outputs),
            ignored={label: marks.tobytes() for label, marks in ignored.items() if marks.any()},
            expected=_make_expected_data(seen, found),
            undefined_rewrite=undefined,
        )
        about = describe_circumstances(seen.runner, elements)._replace(device=device, is_undefined=undefined)
        return add_attachments(bundle, about, seen.runner.pool.settings.timeout, found, seen.bounds)
    return None


def _draw_few_pixels(seen: Observation, found: Sequence[Difference]) -> tuple[Observation, list[Difference]] | None:
    """Draw only a sample of the wrong pixels of a large picture, since the vertices of all take over 100 MB.

    Return that observation with its wrong elements, or None if the picture is small or they get other values there.
    """
    worst = worst_first(found)[0]
    window = find_window(seen.scenario.workload, worst.output, take_sample(worst))
    if not (window and window.builder):
        return None
    workload = seen.scenario.workload.built_by(window.builder)
    scenario = dataclasses.replace(seen.scenario, workload=workload)
    original = seen.runner.run(scenario, workload.originals, "original")
    rewrite = seen.runner.run(scenario, workload.rewrites, "rewrite") if seen.has_rewrite else original
    inside = not_empty(map(window.limit, found))
    for each in inside:
        for whole, part in ((each.original, original), (each.rewrite, rewrite)):
            if unequal_bits(whole[each.where], each.output.of(part)[each.where]).any():
                return None
    return replace(seen, scenario=scenario, original=original, rewrite=rewrite), inside


def _mark_what_replay_ignores(seen: Observation, found: Sequence[Difference]) -> ByteMasks:
    """Mark the output bytes that must not count when the bundle is replayed, on whatever device."""
    ignored = {label: marks.copy() for label, marks in seen.ignored.items()}
    # An oracle vouches only for the wrong elements, and an original that is undefined for no others.
    only_wrong_ones_count = seen.fault or any(each.expected is not None for each in found)
    allowance = Allowance(seen)
    for output in seen.outputs:
        wrong = np.zeros(output.field.shape, np.bool_)
        for each in found:
            if each.output.key == output.key:
                wrong |= each.where
        excused = ~wrong
        if not only_wrong_ones_count:
            excused &= allowance.of(output) | unequal_bits(output.of(seen.original), output.of(seen.rewrite))
        output.mark(ignored, excused, len(seen.original[output.label]))
    return ignored


def _make_expected_data(seen: Observation, found: Sequence[Difference]) -> dict[str, bytes]:
    """Return the rewrite's outputs with an oracle's values in the wrong elements. It is empty with no oracle."""
    expected: dict[str, bytearray] = {}
    keys = {output.key for output in seen.outputs}
    for each in found:
        if each.expected is not None and each.output.key in keys:
            expected.setdefault(each.output.label, bytearray(seen.rewrite[each.output.label]))
            np.copyto(each.output.of(expected), each.expected, where=each.where)
    return {label: bytes(data) for label, data in expected.items()}


def describe_circumstances(runner: ScenarioRunner, elements: Elements | None) -> Circumstances:
    """Return what a bug report says of the device, and of the class of the wrong elements if that is known."""
    about = Circumstances(runner.device, runner.pool.settings.robust)
    if not elements:
        return about
    return about._replace(reason=elements.reason, blames_device=bool(elements.workaround), rules=elements.rules)
