"""The `gpuval opt` line that makes a cured module."""

import shlex
from dataclasses import replace
from pathlib import Path

from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.commands.cure.candidates import Candidate
from gpuval.harness.job_builder import SHADER
from gpuval.harness.stages.fragment import VERTEX
from gpuval.loaders.originals import case_of
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.programs import DEFAULT_ENV
from gpuval.spirv.tools.sources import Input


def opt_command(source: Input, build: BuildOptions, candidate: Candidate, project_flags: tuple[str, ...]) -> str:
    """Empty for a script, whose shaders are no files. `project_flags` choose the project file that the run had."""
    suffix = source.path.suffix.lower()
    if suffix == ".amber":
        return ""
    if build.env == DEFAULT_ENV and not project_flags:
        build = replace(build, env="")
    if suffix != CASE_SUFFIX:
        # A variant's options come with its name, from the project file or the file itself.
        flags = _flags(build if source.label else build.under(source.build))
        return _line(source.key, candidate, [*flags, *project_flags])
    case = case_of(source)
    build = build.under(replace(case.build, entry=case.entry or case.build.entry))
    files = {SHADER: (case.shader, build), VERTEX: (case.vertex, replace(build, entry=""))}
    lines = (
        _line(file, candidate, [*_flags(options), *["--no-project"] * bool(project_flags)])
        for name, (file, options) in files.items()
        if name in candidate.binaries and isinstance(file, Path)
    )
    return " && ".join(lines)


def _line(shader: Path, candidate: Candidate, flags: list[str]) -> str:
    passes = [word for spec in candidate.specs for word in ("-p", spec)]
    named = f"./{shader}" if str(shader).startswith("-") else str(shader)
    return shlex.join(["gpuval", "opt", named, *passes, *flags, "-o", f"{shader.name.removesuffix('.spv')}.cured.spv"])


def _flags(build: BuildOptions) -> list[str]:
    values = {
        "--target-env": [build.env] * bool(build.env),
        "-D": build.macros,
        "-I": list(map(str, build.includes)),
        "--entry": [build.entry] * bool(build.entry),
    }
    return [word for flag, given in values.items() for value in given for word in (flag, value)]
