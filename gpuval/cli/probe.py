"""`gpuval probe`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gpuval.base.errors import InputError
from gpuval.base.processes.cores import count_usable_cores
from gpuval.cli.options import FarmAddress, RunFlags, Tls
from gpuval.pool.settings import Settings
from gpuval.probe.floats import Precision
from gpuval.probe.local import probe_devices
from gpuval.probe.measure import steps
from gpuval.probe.questions import Options, Stage
from gpuval.report.files import check_report_paths, write_each
from gpuval.report.junit import write_junit
from gpuval.report.probe import print_probe, probe_results, write_probe_json
from gpuval.report.probe_page import write_probe_html
from gpuval.report.progress import progress
from gpuval.results.result import exit_code
from gpuval.results.run_record import this_run


def command(
    device: Annotated[
        list[str] | None,
        typer.Option("-d", "--device", metavar="DEVICE", help="An index, a part of a name, or all. Repeatable."),
    ] = None,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Also try all 2^32 floats and 2^16 halves.")] = False,
    epsilon: Annotated[list[float] | None, typer.Option(metavar="X", help="Also try this epsilon. Repeatable.")] = None,
    stage: Annotated[list[Stage] | None, typer.Option(help="Only this stage. Repeatable.")] = None,
    precision: Annotated[list[Precision] | None, typer.Option(help="Only this kind of float. Repeatable.")] = None,
    backend: Annotated[str, typer.Option(metavar="vulkan|kompute", help="What runs the shaders.")] = "vulkan",
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the random operands.")] = 0,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For one shader, or one chunk of a sweep.")] = 30,
    jobs: Annotated[int | None, typer.Option("-j", "--jobs", min=1, metavar="N", help="Workers at once.")] = None,
    farm: FarmAddress = None,
    tls: Tls = None,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail on what is permitted or unsupported.")] = False,
    json: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write every count here.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML here.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="DIR", help="Write index.html here.")] = None,
) -> None:
    """Find what a device gets wrong, and which workaround cures it."""
    if not 0 < timeout < 1e6:
        raise InputError(f"--timeout must be above zero and below 1e6, not {timeout:g}")
    check_report_paths(json, junit, html)
    options = Options(
        seed=seed,
        exhaustive=exhaustive,
        epsilons=tuple(epsilon or ()),
        stages=tuple(stage or Stage),
        precisions=tuple(precision or Precision),
    )
    with (
        RunFlags(device=device, farm=farm, tls=tls).pool(Settings(timeout=timeout)) as pool,
        progress(steps(options) * len(pool.devices), "Probing") as advance,
    ):
        jobs = jobs or max(count_usable_cores(), len(pool.devices) if farm else 1)
        records = probe_devices(pool.devices, options, jobs, partial(pool.open, backend=backend), advance)
        run = this_run(pool.details())
    print_probe(records)
    results = probe_results(records, options)
    written = write_each(
        (json, partial(write_probe_json, records=records, options=options, run=run)),
        (junit, partial(write_junit, results=results, strict=strict, run=run)),
        (html, partial(write_probe_html, records=records, run=run)),
    )
    raise typer.Exit(exit_code(results, strict) or (0 if written else 2))
