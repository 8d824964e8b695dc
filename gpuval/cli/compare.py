"""`gpuval compare`"""

import dataclasses
import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from gpuval.base.errors import GpuvalError, InputError
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.checking import across
from gpuval.checking.loaders.tasks import find_sources
from gpuval.checking.settings import Settings
from gpuval.cli.options import Passes, RunFlags, with_run_options
from gpuval.cli.running import report
from gpuval.goldens import store
from gpuval.goldens.recording import Recording
from gpuval.passes.pipeline import parse_passes
from gpuval.report.console import print_lines
from gpuval.report.progress import progress
from gpuval.report.text import plural
from gpuval.results.failures import OtherStageError, failure
from gpuval.results.result import Result, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.spirv.tools.sources import SHADER_SUFFIXES, Input, preload


@with_run_options
def command(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Shaders, cases, folders of them, or folders of saved results.")
    ],
    passes: Passes = None,
    save: Annotated[Path | None, Option(metavar="DIR", help="Keep the results, to compare them elsewhere.")] = None,
    *,
    options: RunFlags,
) -> None:
    """Run the same inputs on several devices, and name the odd one out."""
    parse_passes(passes or ())
    settings, sources = options.settings(passes), find_sources(inputs, (*SHADER_SUFFIXES, CASE_SUFFIX))
    saved = _Saved(inputs)
    if not (sources or saved.manifests or saved.problems):
        raise InputError("found no shader, case or saved result to compare")
    results: list[Result] = []
    skipped = 0
    if sources:
        # A reference among the saved results need not be here.
        choice = dataclasses.replace(options, device=options.device or ["all"])
        with dataclasses.replace(choice, reference=None if saved.manifests else options.reference).pool(
            settings
        ) as pool:
            pool.devices = tuple(dict.fromkeys([*pool.devices, *filter(None, [pool.reference])]))
            if len(pool.devices) < 2 and not (save or saved.manifests):
                raise InputError(f"{pool.devices[0].name} is the only device; add -d, saved results, or --save DIR")
            for found in _live(sources, pool, saved, save, options):
                results += found
                skipped += not found
    for name in list(saved.manifests):
        if recordings := saved.take(name):
            results += across.judge(recordings, settings, options.reference)
    if save and sources:
        print_lines([[(f"Saved the results for {plural(len(sources) - skipped, 'shader')} in {save}", "dim")]])
    report([*results, *saved.problems], options, skipped)


class _Saved:
    """Only the names are read at first, so that memory does not grow with the number of shaders."""

    def __init__(self, inputs: list[str]) -> None:
        self.manifests: dict[str, list[Path]] = defaultdict(list)
        self.problems: list[Result] = []
        paths = (path for folder in filter(os.path.isdir, inputs) for path in sorted(Path(folder).rglob(across.SAVED)))
        # A folder given twice must not vote twice.
        for path in {os.path.realpath(path): path for path in paths}.values():
            try:
                self.manifests[store.name_in(path)].append(path)
            except InputError as error:
                self._fail(str(path), error)

    def take(self, name: str) -> list[Recording]:
        recordings = []
        for path in self.manifests.pop(name, ()):
            try:
                recordings.append(store.load(path))
            except InputError as error:
                self._fail(name, error)
        return recordings

    def _fail(self, name: str, error: InputError) -> None:
        self.problems.append(Result(name=name, device="", verdict=Verdict.ERROR, reason=str(error)))


def _live(
    sources: list[Input], pool: DevicePool, saved: _Saved, save: Path | None, options: RunFlags
) -> Iterator[list[Result]]:
    preload((source.path for source in sources), pool.settings.target_env)
    with progress(len(sources), "comparing") as advance:
        for source in sources:
            earlier = saved.take(across.saved_name(source))
            try:
                results = _compared(source, pool, earlier, save, options.reference)
            except GpuvalError as error:
                other_stage = isinstance(error, OtherStageError) and source.from_folder
                results = [] if other_stage else [failure(source.name, device, error) for device in pool.devices]
            command = "" if earlier else _repeat(source, pool.settings, options)
            yield [replace(result, command=command) for result in results]
            advance()


def _compared(
    source: Input, pool: DevicePool, earlier: list[Recording], save: Path | None, reference: str | None
) -> list[Result]:
    recording = across.run_everywhere(source, pool, earlier)
    if save:
        across.save(save, recording)
    if save and len(pool.devices) == 1 and not earlier:
        verdict, reason = recording.records[0].failure or (Verdict.UNCHANGED, "saved, and not compared yet")
        return [Result(name=source.name, device=pool.devices[0].name, verdict=verdict, reason=reason)]
    reference = pool.reference.name if pool.reference else reference
    return across.judge([recording, *earlier], pool.settings, reference, [device.name for device in pool.devices])


def _repeat(source: Input, settings: Settings, options: RunFlags) -> str:
    chosen = (("-p", settings.passes), ("-d", options.device or ()))
    flags = [word for flag, values in chosen for value in values for word in (flag, value)]
    return shlex.join(["gpuval", "compare", str(source.path), *flags, *options.repeating()])
