"""`gpuval opt`: apply passes and write the results. It needs no device."""

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Exit, Option

from gpuval.base.activity import doing
from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_head, write_output
from gpuval.base.not_checked import NotChecked
from gpuval.cli.source_flags import Passes, SourceFlags, with_options
from gpuval.cli.validity import fault_in_original, fault_in_rewrite
from gpuval.loaders.file_kinds import has_shader_ending, kind_of
from gpuval.loaders.frame_files import spell_out_frame
from gpuval.loaders.search import SHADERS, Found
from gpuval.passes.base import Pass, PassError
from gpuval.passes.pipeline import EXEC_SECONDS, apply_passes, parse_passes
from gpuval.report.console import print_lines
from gpuval.report.files import check_report_paths
from gpuval.report.not_checked import not_checked_lines
from gpuval.report.progress import progress
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.sources import Input, is_binary, load_shader, preload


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
    build: BuildOptions
    timeout: float
    validate: bool


@with_options
def command(
    inputs: Annotated[
        list[str] | None, Argument(metavar="[INPUT]...", help="Shader files or folders; else those of gpuval.toml.")
    ] = None,
    passes: Passes = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="For a single input.")] = None,
    out_dir: Annotated[Path | None, Option(metavar="DIR", help="Keeps paths relative to the folder given.")] = None,
    check: Annotated[bool, Option("--validate", help="Run spirv-val before and after the passes.")] = False,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The limit for an exec: pass.")] = EXEC_SECONDS,
    report: Annotated[Path | None, Option("--json", metavar="FILE", help="Write the results as JSON.")] = None,
    verbose: Annotated[bool, Option("-v", "--verbose", help="Name each file that was skipped.")] = False,
    *,
    options: SourceFlags,
) -> None:
    """Apply passes to shaders and write the rewritten modules."""
    if not 0 < timeout < 1e6:
        raise InputError("--timeout must be above 0 and below 1e6")
    recipe = _Recipe(parse_passes(options.passes_or_projects(passes)), options.build, timeout, check)
    found = options.find(list(map(spell_out_frame, inputs or ())), SHADERS)
    if not (sources := _without_outputs(found, out_dir)):
        print_lines(not_checked_lines(found.not_checked, verbose, "written"))
        raise InputError(f"no shader found in {', '.join(inputs or ['the project'])}")
    plan = _plan(sources, output, out_dir)
    check_report_paths(report, spared=[path for source, target, _ in plan for path in (source.path, target)])
    outcomes, passed_over = [], found.not_checked
    with progress(len(plan), "rewriting") as advance:
        preload((source.path, recipe.build.under(source.build)) for source in sources)
        for source, target, clash in plan:
            with doing("applying the passes", source.name):
                outcome = _Optimised(source.name, "error", clash) if clash else _rewrite(source, target, recipe)
            advance()
            if isinstance(outcome, NotChecked):
                passed_over.append(outcome)
                continue
            if outcome.reason:
                print(f"gpuval: {outcome.reason}", file=sys.stderr)
            outcomes.append(outcome)
    if report:
        document = msgspec.to_builtins({"schema": 1, "results": outcomes, "not_checked": passed_over})
        write_output(report, json.dumps(document, indent=1).encode())
    print_lines(not_checked_lines(passed_over, verbose, "written"))
    counts = Counter(outcome.verdict for outcome in outcomes)
    sites = sum(len(outcome.sites) for outcome in outcomes)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "nothing written"
    print(f"{tally}; {sites} site{'s' * (sites != 1)}")
    raise Exit(1 if counts["invalid"] else 2 if counts["error"] or not outcomes else 0)


def _plan(sources: list[Input], output: Path | None, out_dir: Path | None) -> list[tuple[Input, Path, str]]:
    """Each input with its output, and the reason if writing that would destroy another file of this run."""
    if out_dir and not output:
        targets = [out_dir / _output_name(source) for source in sources]
    elif not output or out_dir:
        raise InputError("give either -o FILE or --out-dir DIR")
    elif len(sources) > 1:
        raise InputError(f"-o takes one shader, and there are {len(sources)}; use --out-dir")
    elif os.path.isdir(output):
        raise InputError(f"{output}: cannot write: it is a folder; use --out-dir")
    elif _is_source(output):
        raise InputError(f"{output}: the output is binary SPIR-V, and this is a name for source; end it in .spv")
    else:
        targets = [output]
    owners = {os.path.realpath(source.path): source for source in sources}
    plan = []
    for source, target in zip(sources, targets, strict=True):
        owner = owners.setdefault(os.path.realpath(target), source)
        is_own = owner is source or os.path.realpath(owner.key) == os.path.realpath(source.key)
        clash = "" if is_own else f"{source.path}: not written, since {target} is already taken by {owner.path}"
        plan.append((source, target, clash))
    return plan


def _without_outputs(found: Found, out_dir: Path | None) -> list[Input]:
    """An output folder inside an input folder holds an earlier run's results, which are no inputs."""
    if not out_dir or os.path.abspath(out_dir) in map(os.path.abspath, found.folders):
        return found.inputs
    inside = Path(os.path.abspath(out_dir))
    if not any(inside.is_relative_to(os.path.abspath(folder)) for folder in found.folders):
        return found.inputs
    return [
        each for each in found.inputs if not (each.from_folder and inside in Path(os.path.abspath(each.path)).parents)
    ]


def _is_source(path: Path) -> bool:
    """By its ending, or by what it holds now."""
    holds_text = os.path.isfile(path) and kind_of(path) is not None and not is_binary(read_head(path, 4))
    return path.suffix.lower() != ".spv" and (has_shader_ending(path.name) or holds_text)


def _output_name(source: Input) -> str:
    name = source.name if source.from_folder else source.key.name
    if name.lower().endswith(".spvasm"):
        return name[: -len("asm")]
    return f"{name}.spv" if source.label or _is_source(source.path) else name


def _rewrite(source: Input, target: Path, recipe: _Recipe) -> _Optimised | NotChecked:
    name, build = str(source.key), recipe.build.under(source.build)
    try:
        original = load_shader(source.path, build)
        if source.tentative or recipe.validate:  # else applying the passes finds any damage, with one reading
            read_module(original, name)
    except GpuvalError as error:
        counted = NotChecked(source.name, "failing to build", str(error))
        return counted if source.tentative else _Optimised(source.name, "error", str(error))
    try:
        if recipe.validate and (fault := fault_in_original(original, build.waived)):
            raise InputError(f"{name}: invalid before any pass: {fault}")
        rewrite = apply_passes(original, recipe.passes, name, timeout=recipe.timeout, checked=False)
        if recipe.validate and (fault := fault_in_rewrite(rewrite.binary, original)):
            raise PassError(f"{name}: the rewrite is invalid: {fault}")
        write_output(target, rewrite.binary)
    except GpuvalError as error:
        return _Optimised(source.name, "invalid" if isinstance(error, PassError) else "error", str(error))
    changed = (site for site in rewrite.sites if not site.is_branch)
    sites = [{"pass_name": s.pass_name, "description": s.description, "location": s.location} for s in changed]
    return _Optimised(source.name, "unchanged" if rewrite.binary == original else "rewritten", "", str(target), sites)
