"""Adds to a bundle what a driver's vendor needs: a short report, and a reproducer that needs no gpuval."""

from collections.abc import Sequence
from math import ceil

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import Difference
from gpuval.findings.bug_report import Circumstances, blames_original, format_fact, write_bug_report
from gpuval.findings.bundle import Bundle
from gpuval.findings.reproducer import choose_vulkan_version, write_reproducer
from gpuval.pairs.unrolling import as_run_on
from gpuval.pool.emulation import emulate_job
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Image, Job

_LEAST_SECONDS = 60  # for a run that is not known to hang, since a vendor's debug driver may be slow


def add_attachments(
    bundle: Bundle,
    about: Circumstances,
    timeout: float,
    found: Sequence[Difference] = (),
    bounds: Bounds | None = None,
) -> Bundle:
    """Return the bundle with its report, and with an Amber script or else a C program.

    `timeout` is the time that a Job had, in seconds. `found` has the wrong values, and is empty for a crash or a hang.
    """
    has_cube = any(isinstance(each, Image) and "cube" in each.view for each in bundle.job.resources.values())
    report = write_bug_report(bundle.name, bundle.witness, about._replace(has_cube=has_cube))
    bundle = _add_amber_script(bundle, about, found)
    if bundle.reproducer:
        command = f"amber -v {choose_vulkan_version([bundle.job, bundle.rewrite_job])} reproducer.amber"
        return replace(bundle, report=f"{report}\n{format_fact('Reproduce', command)}\n")
    if about.device.route.as_phone:
        report += "\n" + format_fact("Note", "The shaders in reproducer.c are rewritten to round as a phone does.")
    if _is_undefined_unseen(about, found):
        report += "\n" + format_fact("Note", "The values agree on this device, so reproducer.c passes on it.")
    # Amber can express most Jobs, and then Vulkan's types need not be loaded.
    from gpuval.findings.c_reproducer import RunConditions, write_c_reproducer

    seconds = ceil(timeout) if about.failed_version else max(ceil(timeout), _LEAST_SECONDS)
    setup = RunConditions(about.device.model, about.robust, seconds)
    versions = {name: _as_run(job, about.device) for name, job in _choose_versions(bundle, about, found).items()}
    try:
        program = write_c_reproducer(report, versions, bundle.module, setup, found, bounds or Bounds())
    except GpuvalError as error:
        why_none = format_fact("Reproduce", f"with gpuval replay; there is no reproducer.c, as {error}")
        return replace(bundle, report=f"{report}\n{why_none}\n")
    command = format_fact("Reproduce", "cc reproducer.c -o reproducer && ./reproducer")
    return replace(bundle, report=f"{report}\n{command}\n", c_reproducer=program)


def _add_amber_script(bundle: Bundle, about: Circumstances, found: Sequence[Difference]) -> Bundle:
    """Return the bundle with an Amber script, or with the reason why it has none."""
    if about.failed_version or not found:
        return replace(bundle, no_reproducer="no value is wrong, so no EXPECT can show it")
    if _is_undefined_unseen(about, found):
        return replace(bundle, no_reproducer="the values agree on this device, so no EXPECT can show it")
    if about.device.route.as_phone:
        return replace(bundle, no_reproducer="it shows only with the arithmetic of the emulated phone")
    if blames_original(bundle.witness) and bundle.rewrite != bundle.job.modules[bundle.module]:
        return replace(bundle, no_reproducer="only the original is wrong, and a script would run the rewrite")
    title = f"gpuval's finding for {bundle.name} on {bundle.device}"
    try:
        return replace(bundle, reproducer=write_reproducer(title, bundle.job, bundle.rewrite_job, found))
    except GpuvalError as error:
        return replace(bundle, no_reproducer=str(error))


def _is_undefined_unseen(about: Circumstances, found: Sequence[Difference]) -> bool:
    """Tell whether the rewrite is undefined, and still gave the right values on this device."""
    agreeing = (each.wanted[each.where].tobytes() == each.rewrite[each.where].tobytes() for each in found)
    return about.is_undefined and all(agreeing)


def _choose_versions(bundle: Bundle, about: Circumstances, found: Sequence[Difference]) -> dict[str, Job]:
    """Return the Jobs to run, in order. The last is the one at fault."""
    by_oracle = any(each.expected is not None for each in found)
    if about.failed_version == "original" or (by_oracle and blames_original(bundle.witness)):
        return {"original": bundle.job}
    if by_oracle:
        return {"rewrite": bundle.rewrite_job}
    return {"original": bundle.job, "rewrite": bundle.rewrite_job}


def _as_run(job: Job, device: Device) -> Job:
    """Return a Job with the modules that this device's driver was given."""
    job = replace(job, modules=dict(as_run_on(device, job.modules)[0]))
    return emulate_job(job) if device.route.as_phone else job
