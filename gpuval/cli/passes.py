"""`gpuval passes`: list the passes and their options."""

import sys
from dataclasses import MISSING, fields
from typing import Annotated

from typer import Argument, Exit

from gpuval.base.errors import InputError
from gpuval.passes.base import Pass, show
from gpuval.passes.external import ExecPass
from gpuval.passes.pipeline import NO_PASS, SET_UP
from gpuval.passes.registry import BUILT_IN, built_in, installed, load_user_pass
from gpuval.passes.selective import SelectivePass


def command(
    files: Annotated[list[str] | None, Argument(metavar="[FILE.py]...", help="Your own passes, to list too.")] = None,
) -> None:
    """List the passes and their options."""
    for name in BUILT_IN:
        kind = built_in(name)
        _describe(name + _options(kind), kind)
    _describe("exec:COMMAND", ExecPass)
    print(f"{NO_PASS}\n    Rewrite nothing, and check only goldens and expectations.")
    print(f"{SET_UP}PASS\n    Apply a pass to both modules first, so that only the passes after it are checked.")
    failed = False
    for source in [*installed(), *(files or ())]:
        try:
            kind = load_user_pass(source)
            _describe(source + _options(kind), kind)
        except InputError as error:
            print(f"gpuval: {error}", file=sys.stderr)
            failed = True
    print("* also takes sites=2+5-7, by the numbers that `gpuval inspect` shows")
    raise Exit(2 if failed else 0)


def _options(kind: type[Pass]) -> str:
    own = (each for each in fields(kind) if each.name != "sites" or not issubclass(kind, SelectivePass))
    options = [f"{each.name}={'VALUE' if each.default is MISSING else show(each.default)}" for each in own]
    return f"[:{','.join(options)}]" if options else ""


def _describe(usage: str, kind: type[Pass]) -> None:
    summary = (kind.__doc__ or "").strip().partition("\n")[0]
    print(f"{usage}{'  *' * issubclass(kind, SelectivePass)}\n    {summary}")
