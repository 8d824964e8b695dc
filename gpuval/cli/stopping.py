"""A run that stops early must not leave the reports of the run before it, which may be green."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from gpuval.base.errors import GpuvalError
from gpuval.base.processes.signals import STOP_SIGNALS
from gpuval.report.files import earlier_reports, write_each

_REPORTS = ("json", "junit", "html")  # the parameters of a command that runs shaders
# The other commands whose --json can pass or fail, and the parameter that holds it. Elsewhere it is a mere list.
_JSON_PARAMETERS = {"opt": "report", "changes": "json"}


class ReportingCommand(TyperCommand):
    """A command that replaces the earlier reports at its report paths, even if it never gets to write its own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = list(args)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if ctx.resilient_parsing or not getattr(error, "exit_code", 1):  # as after --help
                raise
            with _no_stale_reports(self.name, self._lenient_values(typed)):
                raise

    def invoke(self, ctx: Any) -> Any:
        with _no_stale_reports(self.name, ctx.params):
            STOP_SIGNALS.allow()
            return super().invoke(ctx)

    def _lenient_values(self, args: list[str]) -> Mapping[str, Any]:
        return self.make_context(self.name, args, resilient_parsing=True, ignore_unknown_options=True).params


@contextmanager
def _no_stale_reports(command: str | None, values: Mapping[str, Any]) -> Iterator[None]:
    """Replace earlier reports with an `error` at once, as a killed run cannot do it later.

    If the run then stops without writing its own, replace them again to give the cause.
    """
    parameters = {}  # their names, by the kind of report
    if "html" in values:
        parameters = {kind: kind for kind in _REPORTS}
    elif command in _JSON_PARAMETERS:
        parameters = {"json": _JSON_PARAMETERS[command]}
    paths = {kind: Path(values[name]) for kind, name in parameters.items() if values.get(name)}
    earlier = earlier_reports(paths.get("json"), paths.get("junit"), paths.get("html"))
    if earlier:
        inputs = _other_files(values, parameters.values())
        earlier = {flag: path for flag, path in earlier.items() if os.path.realpath(path) not in inputs}
    if earlier:
        _replace(earlier, "it is still running, or it was killed")
    stamps = {flag: _stamp(path) for flag, path in earlier.items()}
    try:
        yield
    except BaseException as stop:
        if stale := {flag: path for flag, path in earlier.items() if _stamp(path) == stamps[flag]}:
            _replace(stale, _cause(stop))
        raise


def _other_files(values: Mapping[str, Any], reports: Collection[str]) -> set[str]:
    """Return all else on the command line that could name a file. A report that is also an input is left alone."""
    others = (value for name, value in values.items() if name not in reports)
    words = (word for value in others for word in (value if isinstance(value, list | tuple) else [value]))
    return {os.path.realpath(word) for word in words if isinstance(word, str | Path)}


def _stamp(path: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever the file is written."""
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
    """Write a report of one `error` over each of these, which are given by their flags."""
    from gpuval.report.json import write_json
    from gpuval.results.failures import make_stopped
    from gpuval.results.run_record import this_run

    results = [make_stopped(f"it stopped with no results: {cause}")]

    def replace_junit(path: Path) -> None:
        from gpuval.report.junit import write_junit

        write_junit(path, results, run=this_run())

    def replace_html(path: Path) -> None:
        from gpuval.report.html import write_html

        write_html(path.parent, results, run=this_run(), stopped=True)

    write_each(
        (stale.get("--json"), lambda path: write_json(path, results, run=this_run())),
        (stale.get("--junit"), replace_junit),
        (stale.get("--html"), replace_html),
    )
