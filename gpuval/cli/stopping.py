"""A run that stops early must not leave the reports of the run before it, which may be green."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from gpuval.base.errors import GpuvalError
from gpuval.report.files import earlier_reports, write_each

_REPORTS = ("json", "junit", "html")


class ReportingCommand(TyperCommand):
    """If it ends without writing a report that was asked for, an earlier one in that place is made to say so."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = list(args)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if ctx.resilient_parsing or not getattr(error, "exit_code", 1):  # as after --help
                raise
            with _no_stale_reports(self._lenient_values(typed)):
                raise

    def invoke(self, ctx: Any) -> Any:
        with _no_stale_reports(ctx.params):
            return super().invoke(ctx)

    def _lenient_values(self, args: list[str]) -> Mapping[str, Any]:
        return self.make_context(self.name, args, resilient_parsing=True, ignore_unknown_options=True).params


@contextmanager
def _no_stale_reports(values: Mapping[str, Any]) -> Iterator[None]:
    # Only the commands that run shaders have --html. For others, --json may be a switch or mean another document.
    paths = (values.get(name) if "html" in values else None for name in _REPORTS)
    earlier = earlier_reports(*(Path(path) if path else None for path in paths))
    if earlier:
        inputs = _other_files(values)
        earlier = {flag: path for flag, path in earlier.items() if os.path.realpath(path) not in inputs}
    stamps = {flag: _stamp(path) for flag, path in earlier.items()}
    try:
        yield
    except BaseException as stop:
        if stale := {flag: path for flag, path in earlier.items() if _stamp(path) == stamps[flag]}:
            _replace(stale, _cause(stop))
        raise


def _other_files(values: Mapping[str, Any]) -> set[str]:
    """All else on the command line that could name a file. A report that is also an input is left alone."""
    others = (value for name, value in values.items() if name not in _REPORTS)
    words = (word for value in others for word in (value if isinstance(value, list | tuple) else [value]))
    return {os.path.realpath(word) for word in words if isinstance(word, str | Path)}


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return (status := os.stat(path)).st_ino, status.st_mtime_ns
    return None


def _cause(stop: BaseException) -> str:
    if hasattr(stop, "format_message"):  # a mistake on the command line
        return str(stop.format_message())
    for each in (stop, stop.__context__):
        if isinstance(each, GpuvalError):
            return str(each)
        if isinstance(each, KeyboardInterrupt):
            return "it was interrupted"
    return "see what it printed"


def _replace(stale: Mapping[str, Path], cause: str) -> None:
    from gpuval.report.html import write_html
    from gpuval.report.json import write_json
    from gpuval.report.junit import write_junit
    from gpuval.results.result import Result, Verdict
    from gpuval.results.run_record import this_run

    results = [Result(name="the run", device="", verdict=Verdict.ERROR, reason=f"it stopped with no results: {cause}")]
    write_each(
        (stale.get("--json"), lambda path: write_json(path, results, run=this_run())),
        (stale.get("--junit"), lambda path: write_junit(path, results, run=this_run())),
        (stale.get("--html"), lambda path: write_html(path.parent, results, run=this_run(), stopped=True)),
    )
