"""`gpuval opt`: apply passes and write the results. It needs no device."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import write_atomic
from gpuval.passes.pipeline import EXEC_SECONDS, Pass, PassError, apply_passes, parse_passes
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools import DEFAULT_ENV, TARGET_ENVS, validate
from gpuval.spirv.tools.sources import SHADER_SUFFIXES, Input, find_inputs, load_shader, preload


@dataclass(frozen=True)
class _Optimised:
    """The outcome of `gpuval opt` for one input file."""

    name: str
    verdict: str  # rewritten, unchanged, invalid or error
    reason: str = ""
    output: str = ""
    sites: Sequence[dict[str, str]] = ()


@dataclass(frozen=True)
class _Recipe:
    """The passes and settings that `gpuval opt` applies to every file."""

    passes: Sequence[Pass]
    env: str
    timeout: float
    validate: bool


def command(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Shader files, or folders of them.")],
    passes: Annotated[
        list[str] | None, Option("-p", "--pass", metavar="PASS", help="A pass to apply; see `gpuval passes`.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="For a single input.")] = None,
    out_dir: Annotated[Path | None, Option(metavar="DIR", help="Keeps paths relative to the folder given.")] = None,
    target_env: Annotated[str, Option(metavar="ENV", help="What source files are built for.")] = DEFAULT_ENV,
    check: Annotated[bool, Option("--validate", help="Run spirv-val before and after the passes.")] = False,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The limit for an exec: pass.")] = EXEC_SECONDS,
    report: Annotated[Path | None, Option("--json", metavar="FILE", help="Write the results as JSON.")] = None,
) -> None:
    """Apply passes to shaders and write the rewritten modules."""
    if target_env not in TARGET_ENVS:
        raise InputError(f"unknown --target-env {target_env!r}; choose from {', '.join(TARGET_ENVS)}")
    if not 0 < timeout < 1e6:
        raise InputError("--timeout must be above 0 and below 1e6")
    recipe = _Recipe(parse_passes(passes or ()), target_env, timeout, check)
    plan = _plan(inputs, output, out_dir)
    preload((source.path for source, _, _ in plan), target_env)
    outcomes = []
    for source, target, clash in _with_progress(plan):
        outcome = _Optimised(source.name, "error", clash) if clash else _rewrite(source, target, recipe)
        if outcome.reason:
            print(f"gpuval: {outcome.reason}", file=sys.stderr)
        outcomes.append(outcome)
    if report:
        write_atomic(report, json.dumps({"schema": 1, "results": list(map(asdict, outcomes))}, indent=1).encode())
    counts = Counter(outcome.verdict for outcome in outcomes)
    sites = sum(len(outcome.sites) for outcome in outcomes)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()) + f"; {sites} site{'s' * (sites != 1)}")
    raise Exit(1 if counts["invalid"] else 2 if counts["error"] else 0)


def _plan(typed: list[str], output: Path | None, out_dir: Path | None) -> list[tuple[Input, Path, str]]:
    """Each input with its output, and the reason if writing that would destroy another file of this run."""
    sources = _inputs(typed, out_dir)
    if not sources:
        raise InputError(f"no shader found in {', '.join(typed)}")
    if out_dir and not output:
        targets = [out_dir / _output_name(source) for source in sources]
    elif not output or out_dir:
        raise InputError("give either -o FILE or --out-dir DIR")
    elif len(sources) > 1:
        raise InputError(f"-o takes one shader, and there are {len(sources)}; use --out-dir")
    elif os.path.isdir(output):
        raise InputError(f"{output}: cannot write: it is a folder; use --out-dir")
    elif output.suffix.lower() in set(SHADER_SUFFIXES) - {".spv"}:
        raise InputError(f"{output}: the output is binary SPIR-V, and this is a name for source; end it in .spv")
    else:
        targets = [output]
    owners = {os.path.abspath(source.path): source for source in sources}
    plan = []
    for source, target in zip(sources, targets, strict=True):
        owner = owners.setdefault(os.path.abspath(target), source)
        clash = f"{source.path}: not written, since {target} is already taken by {owner.path}"
        plan.append((source, target, "" if owner.path == source.path else clash))
    return plan


def _inputs(typed: list[str], out_dir: Path | None) -> list[Input]:
    """An output folder inside an input folder holds an earlier run's results, which are no inputs."""
    found = []
    for path in typed:
        inside = Path(os.path.relpath(out_dir, Path(path))).as_posix() + "/" if out_dir else "/"
        found += [
            source for source in find_inputs([path]) if not (source.from_folder and source.name.startswith(inside))
        ]
    return found


def _output_name(source: Input) -> str:
    name = source.name if source.from_folder else source.path.name
    suffix = source.path.suffix.lower()
    if suffix == ".spvasm":
        return name[: -len("asm")]
    return f"{name}.spv" if suffix in SHADER_SUFFIXES and suffix != ".spv" else name


def _with_progress(plan: list[tuple[Input, Path, str]]) -> Iterable[tuple[Input, Path, str]]:
    if len(plan) == 1 or not sys.stderr.isatty():
        return plan
    from rich.console import Console
    from rich.progress import track

    return track(plan, "Rewriting", console=Console(stderr=True), transient=True)


def _rewrite(source: Input, target: Path, recipe: _Recipe) -> _Optimised:
    name = str(source.path)
    try:
        original = load_shader(source.path, recipe.env)
        if recipe.validate:
            read_module(original, name)  # the reader tells best what is wrong with a damaged file
            if fault := validate(original):
                raise InputError(f"{name}: invalid before any pass: {fault}")
        rewrite = apply_passes(original, recipe.passes, name, timeout=recipe.timeout)
        if recipe.validate and (fault := validate(rewrite.binary)):
            raise PassError(f"{name}: the rewrite is invalid: {fault}")
        write_atomic(target, rewrite.binary)
    except GpuvalError as error:
        return _Optimised(source.name, "invalid" if isinstance(error, PassError) else "error", str(error))
    sites = [{"pass_name": s.pass_name, "description": s.description, "location": s.location} for s in rewrite.sites]
    return _Optimised(source.name, "unchanged" if rewrite.binary == original else "rewritten", "", str(target), sites)
