"""Makes the Plan for a shader that the project names as one stage of a program."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuval.cases.case import Case
from gpuval.cases.programs import StagePair
from gpuval.commands.check.plan import CheckPlan, plan_for
from gpuval.goldens.places import has_golden
from gpuval.loaders.case_binding import bind
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.sources import Input


def program_plan(source: Input, rewrite: Path | None, passes: Sequence[str], settings: Settings) -> CheckPlan | None:
    """Return the Plan that judges the shader with its partner, or None if it can be judged by itself."""
    for program in settings.programs:
        if case := _make_case(program, source, rewrite, passes):
            modules = bind(case, source.name, settings).modules
            if modules.is_linked:
                # A golden holds one stage's inputs, which this rewrite cannot take.
                return replace(plan_for(modules), partial=has_golden(source.key, settings))
    return None


def _make_case(program: StagePair, source: Input, rewrite: Path | None, passes: Sequence[str]) -> Case | None:
    """Return the program as a case, if the shader is one of its stages. In a `diff`, each tree has both files."""
    parts = Path(os.path.abspath(source.path)).parts
    own = next(
        (each for each in (program.fragment, program.vertex) if parts[-len(Path(each).parts) :] == Path(each).parts),
        None,
    )
    if not own:
        return None

    def find(name: str, beside: Path) -> Path:
        return (
            beside if name == own else Path(os.path.normpath(beside.parent / os.path.relpath(name, Path(own).parent)))
        )

    return Case(
        shader=find(program.fragment, source.path),
        vertex=find(program.vertex, source.path),
        passes=() if rewrite else tuple(passes),
        rewrite=rewrite and find(program.fragment, rewrite),
        vertex_rewrite=rewrite and find(program.vertex, rewrite),
        build=replace(source.build, entry="", stage="frag"),
        linked=program.linked,
    )
