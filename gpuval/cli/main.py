"""The `gpuval` program."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from gpuval.base.errors import GpuvalError
from gpuval.base.processes.signals import INTERRUPTED, STOP_SIGNALS
from gpuval.cli.head_start import get_head_start
from gpuval.cli.streams import guard_streams

if TYPE_CHECKING:
    import typer

# Each module of this name in gpuval.cli has `command`: a function, or a Typer with commands of its own.
COMMANDS = (
    "setup",
    "devices",
    "check",
    "diff",
    "audit",
    "cure",
    "opt",
    "passes",
    "inspect",
    "bless",
    "compare",
    "changes",
    "probe",
    "import",
    "replay",
    "farm",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from gpuval.base.release import VERSION

        print(f"gpuval {VERSION}")
        sys.exit(0)


def build_app(arguments: list[str]) -> "typer.Typer":
    """Build the command line's parser, with only the command that `arguments` name if they name one."""
    import typer  # only now, so that the head start has its time too

    from gpuval.cli.stopping import ReportingCommand

    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    version_option = typer.Option(
        "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
    )

    @app.callback()
    def root(version: Annotated[bool, version_option] = False) -> None:
        """Check a SPIR-V rewrite on the GPU itself."""

    # Start-up time matters for one small shader, so load only the command that was asked for.
    names: Sequence[str] = COMMANDS
    if arguments == ["--version"]:
        names = ()
    elif arguments and arguments[0] in COMMANDS:
        names = arguments[:1]
    for name in names:
        command = importlib.import_module(f"gpuval.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=ReportingCommand)(command)
    return app


def main() -> None:
    """Run the command on the command line, and exit with its status."""
    STOP_SIGNALS.install()  # each command allows them once an interruption can leave no stale report
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and nothing here uses them
    output = guard_streams()
    status = _run()
    STOP_SIGNALS.uninstall()
    if status == INTERRUPTED:
        status = STOP_SIGNALS.exit_status
    sys.stdout.flush()
    # A reader that has seen enough, as `head` has, is no failure.
    if output.error and not isinstance(output.error, BrokenPipeError):
        print(f"gpuval: cannot write to standard output: {output.error.strerror}", file=sys.stderr)
        status = status or 2
    sys.exit(status)


def _run() -> int | str | None:
    try:
        gc.disable()  # what imports make lives to the end, so the collector need never look at it
        get_head_start(sys.argv[1:])
        app = build_app(sys.argv[1:])
        gc.freeze()
        gc.enable()
        app(prog_name="gpuval")
    except GpuvalError as error:
        print(f"gpuval: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    except SystemExit as end:
        return end.code
    return 0
