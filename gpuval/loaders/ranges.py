"""Finds a range, from `--range` or the project file, that matches no input of any shader in a run."""

import difflib
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.blocks import InputField
from gpuval.loaders.file_kinds import SCRIPT_SUFFIX
from gpuval.loaders.members import list_inputs, list_range_names
from gpuval.loaders.originals import load_original
from gpuval.pool.settings import Settings
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.sources import Input


def require_ranges_to_match(ranges: Collection[str], sources: Sequence[Input], settings: Settings) -> None:
    """Raise an InputError for a range that names no input of any of these shaders or cases.

    It stops reading as soon as each range has a match. A file that cannot be read may be the one that has the input, so
    then it raises nothing, and that file reports its own error in its turn.
    """
    unmatched, known = set(ranges), list[str]()
    for source in sources:
        if not unmatched:
            return
        try:
            own = [name for member in _load_inputs(source, settings) for name in list_range_names(member)]
        except InputError:
            if not source.tentative:
                return
            own = []
        except GpuvalError:
            own = []
        unmatched -= set(own)
        known += own
    if unmatched and sources:
        nearest = difflib.get_close_matches(min(unmatched), known, n=1, cutoff=0)
        advice = f"; the nearest is {nearest[0]!r}" if nearest else ""
        if all(source.step for source in sources):
            advice = "; the steps of a frame run on their captured inputs"
        raise InputError(f"the range for {min(unmatched)!r} matches no input of any shader in this run{advice}")


def _load_inputs(source: Input, settings: Settings) -> Iterator[InputField]:
    """Yield every input that can take a range, in a shader or a case. A script or a frame's step has none."""
    if source.step or source.path.suffix.lower() == SCRIPT_SUFFIX:
        return
    modules = load_original(source, replace(settings, ranges={})).modules
    ctx = Context(read_module(modules.original))
    for entry in runnable_entries(ctx, modules.pins):
        builder = JobBuilder(flow_of(ctx, entry, modules.pins), modules.pins)
        yield from (*list_inputs(builder), *builder.sizing_constants)
