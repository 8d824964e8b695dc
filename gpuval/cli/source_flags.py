"""Defines the options that say where shaders come from and how they are built, with the project file behind them."""

import inspect
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, get_origin

from typer import Argument, Context, Option

from gpuval.base.errors import InputError
from gpuval.cases.recognise import PROJECT_FILE, PYPROJECT, find_project_file, project_file_in
from gpuval.loaders.file_kinds import FileKind, is_frame
from gpuval.loaders.search import Found, find_inputs
from gpuval.loaders.trees import TreePair
from gpuval.spirv.tools.options import PLAIN, SOURCE_ENVS, BuildOptions, parse_defines, parse_stage
from gpuval.spirv.tools.programs import DEFAULT_ENV
from gpuval.spirv.tools.sources import file_named

if TYPE_CHECKING:
    from gpuval.cases.project import Project

AnyInputs = Annotated[
    list[str] | None,
    Argument(metavar="[INPUT]...", help="Shaders, cases, Amber scripts or folders; else those of gpuval.toml."),
]
Passes = Annotated[
    list[str] | None, Option("-p", "--pass", metavar="PASS", help="A pass to apply; see `gpuval passes`.")
]


def option(*names: str, value: str, help: str, **more: Any) -> Any:
    return Option(*names, metavar=value, help=help, **more)


@dataclass(frozen=True)
class SourceFlags:
    """The flags of every command that reads shaders."""

    define: Annotated[list[str] | None, option("-D", "--define", value="NAME=VALUE", help="Define a macro.")] = None
    include: Annotated[list[Path] | None, option("-I", "--include", value="DIR", help="Where #include looks.")] = None
    entry: Annotated[str | None, option(value="NAME", help="The entry point to build or to check.")] = None
    stage: Annotated[str | None, option("--stage", value="STAGE", help="The stage, if the source omits it.")] = None
    target_env: Annotated[str, option(value="ENV", help="What source files are built for.")] = DEFAULT_ENV
    waive: Annotated[list[str] | None, option(value="VUID", help="Let the original break this spirv-val rule.")] = None
    steps: Annotated[str | None, option(value="RANGE", help="The events of a frame to take, as in 12,40-90.")] = None
    project: Annotated[Path | None, option(value="FILE", help="In place of the nearest gpuval.toml.")] = None
    no_project: Annotated[bool, Option("--no-project", help="Use no project file.")] = False
    # No flags:
    typed: frozenset[str] = frozenset()  # the names of those on the command line
    loaded: "Project | None" = None
    trees: TreePair | None = None  # of `diff`

    def in_project(self, inputs: Sequence[str]) -> Self:
        """Add the nearest project file. A single input may name another, or the folder that holds one."""
        if self.no_project:
            return self
        named = self.project or (_project_named(inputs[0]) if len(inputs) == 1 else None)
        nearest = find_project_file(Path())
        if not (file := named or nearest):
            return self
        from gpuval.cases.project import read_project

        is_nearest = nearest and os.path.realpath(nearest) == os.path.realpath(file)
        return replace(self, project=None if is_nearest else file).under(read_project(Path(os.path.relpath(file))))

    def between(self, original: str, rewrite: str) -> Self:
        """Add the two trees of a `diff`. A project file in the rewrite's or the original's comes before the nearest."""
        holders = [typed for typed in (rewrite, original) if os.path.isdir(typed) and project_file_in(Path(typed))]
        return replace(self, trees=TreePair.of(file_named(original), file_named(rewrite))).in_project(holders[:1])

    def under(self, project: "Project") -> Self:
        """Take from a project file each flag that was not typed."""
        open_ = {field.name for field in fields(self)} - self.typed
        return replace(self, loaded=project, **{name: value for name, value in project.flags.items() if name in open_})

    def from_project(self, name: str) -> bool:
        return bool(self.loaded and name in self.loaded.flags and name not in self.typed)

    @property
    def build(self) -> BuildOptions:
        if self.target_env not in SOURCE_ENVS:
            raise InputError(f"unknown --target-env {self.target_env!r}; choose from {', '.join(SOURCE_ENVS)}")
        env = self.target_env if "target_env" in self.typed or not self.loaded else ""
        includes, waived = tuple(self.include or ()), tuple(self.waive or ())
        defines, stage = parse_defines(self.define or ()), parse_stage(self.stage or "")
        own = BuildOptions(env, defines, includes, self.entry or "", waived, stage=stage)
        build = (self.loaded.build if self.loaded else PLAIN).under(own)
        if absent := [folder for folder in build.includes if not os.path.isdir(folder)]:
            raise InputError(f"{absent[0]}: no such folder to include from")
        return build

    def passes_or_projects(self, passes: Sequence[str] | None) -> list[str]:
        return list(passes or (self.loaded.passes if self.loaded else ()))

    def find(self, inputs: Sequence[str] | None, kinds: Collection[FileKind]) -> Found:
        if not (inputs or self.loaded):
            raise InputError(f"give shaders or folders, or list them in a {PROJECT_FILE}")
        if self.loaded and inputs and [os.path.realpath(self.loaded.file)] == list(map(os.path.realpath, inputs)):
            inputs = ()
        if self.steps is None:
            return find_inputs(inputs or (), kinds, self.loaded, self.build, self.trees)
        from gpuval.loaders.frames import parse_steps

        found = find_inputs(inputs or (), kinds, self.loaded, self.build, self.trees, parse_steps(self.steps))
        if not any(is_frame(source.path) for source in found.inputs):
            raise InputError("--steps picks the steps of a frame, and it picks none of these inputs")
        return found


def _project_named(typed: str) -> Path | None:
    path = Path(typed)
    if os.path.isdir(path):
        return project_file_in(path)
    return path if path.name in (PROJECT_FILE, PYPROJECT) and project_file_in(path.parent) == path else None


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of the flags' class in place of the command's `options` parameter."""
    own = dict(inspect.signature(command).parameters)
    kind: type[SourceFlags] = own.pop("options").annotation
    shared = [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in fields(kind)
        if get_origin(field.type) is Annotated
    ]

    @wraps(command)
    def expanded(context: Context, **given: Any) -> None:
        flags = {parameter.name: given.pop(parameter.name) for parameter in shared}
        typed = frozenset(
            name for name in flags if getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"
        )
        options = kind(**flags, typed=typed)
        if "rewrite" in given:
            command(options=options.between(given["original"], given["rewrite"]), **given)
        else:
            command(options=options.in_project(given.get("inputs") or ()), **given)

    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=Context)
    parameters = [*own.values(), context, *shared]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
