"""Writes the `gpuval opt` line that makes a cured module."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.commands.cure.candidates import Candidate
from gpuval.frames.names import SHADERS
from gpuval.harness.module_names import SHADER, VERTEX
from gpuval.loaders.file_kinds import SCRIPT_SUFFIX, is_frame
from gpuval.loaders.originals import case_of
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.programs import DEFAULT_ENV
from gpuval.spirv.tools.sources import Input


def write_opt_command(source: Input, build: BuildOptions, cure: Candidate, project_flags: Sequence[str]) -> str:
    """Return the line to ship, or "" for a script, whose shaders are no files.

    `project_flags` choose the project file that this run had.
    """
    suffix = source.path.suffix.lower()
    if suffix == SCRIPT_SUFFIX:
        return ""
    if build.env == DEFAULT_ENV and not project_flags:
        build = replace(build, env="")
    if is_frame(source.path):
        return _write_for_frame(source, cure, project_flags)
    if suffix == CASE_SUFFIX:
        return _write_for_case(source, build, cure, ["--no-project"] if project_flags else [])
    # A variant's options come with its name, from the project file or the file itself.
    flags = _list_flags(build if source.label else build.under(source.build))
    return _write_line(source.key, cure, [*flags, *project_flags], _name_output(source.key))


def _write_for_frame(source: Input, cure: Candidate, project_flags: Sequence[str]) -> str:
    """Write a line for each module of a frame that changed. Its output is named so that `gpuval diff` takes it."""
    names = cure.binaries if source.step else [f"{source.label}.spv"]
    files = [source.path / SHADERS / name for name in names]
    return " && ".join(_write_line(file, cure, project_flags, Path(f"{file.stem}.cured.spv")) for file in files)


def _write_for_case(source: Input, build: BuildOptions, cure: Candidate, more_flags: Sequence[str]) -> str:
    """Write a line for each of the case's shaders that changed. Two cases may cure one shader in different ways."""
    case = case_of(source)
    build = build.under(replace(case.build, entry=case.entry or case.build.entry))
    vertex_build = replace(build, entry="", stage=build.stage and "vert")
    shaders = {SHADER: (case.shader, build, "cured"), VERTEX: (case.vertex, vertex_build, "vertex.cured")}
    lines = []
    for module, (file, options, ending) in shaders.items():
        if module in cure.binaries and isinstance(file, Path):
            output = source.key.with_name(f"{source.key.name}.{ending}.spv")
            lines.append(_write_line(file, cure, [*_list_flags(options), *more_flags], output))
    return " && ".join(lines)


def _name_output(shader: Path) -> Path:
    """Name a file beside the shader that no other shader's line writes. A build may lie beside its source."""
    without_spv = shader.with_name(shader.name.removesuffix(".spv") or shader.name)
    stem = shader if os.path.lexists(without_spv) else without_spv
    return stem.with_name(f"{stem.name}.cured.spv")


def _write_line(shader: Path, cure: Candidate, flags: Sequence[str], output: Path) -> str:
    passes = [word for spec in cure.specs for word in ("-p", spec)]
    return shlex.join(["gpuval", "opt", _as_argument(shader), *passes, *flags, "-o", _as_argument(output)])


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _list_flags(build: BuildOptions) -> list[str]:
    flags = ["--target-env", build.env] if build.env else []
    for macro in build.macros:
        flags += ["-D", macro]
    for folder in build.includes:
        flags += ["-I", str(folder)]
    if build.entry:
        flags += ["--entry", build.entry]
    if build.stage:
        flags += ["--stage", build.stage]
    return flags
