"""Pairs the originals of `gpuval diff` with their rewrites: two files, or two folders by relative path."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.not_checked import NotChecked
from gpuval.commands.tasks import Task
from gpuval.loaders.file_kinds import is_frame
from gpuval.loaders.search import EXCLUDED, Found
from gpuval.spirv.tools.sources import Input, file_named

Search = Callable[[str], Found]  # finds the shaders that one argument of the command names


def pairs_in(original: str, rewrite: str, search: Search) -> tuple[list[Task], Found]:
    """Return a Task for each pair, and all that the search found and passed over."""
    if Path(original).is_dir() and Path(rewrite).is_dir():
        return _pair_folders(original, rewrite, search)
    if Path(original).is_dir() or Path(rewrite).is_dir():
        absent = next((path for path in (original, rewrite) if not Path(path).exists()), None)
        raise InputError(f"{absent}: no such file or folder" if absent else "give two files or two folders")
    found = search(original)
    if os.path.isfile(original) and Path(original).suffix.lower() == Path(rewrite).suffix.lower():
        ours = {_get_part(source) for source in found.inputs}
        added = [source for source in search(rewrite).inputs if source.label and _get_part(source) not in ours]
        found.not_checked += (NotChecked(source.name, "that only the rewrite has") for source in added)
    return _pair_files(found.inputs, rewrite, search), found


def pair_frame(found: Found, rewrites: Path) -> list[Task]:
    """Return a Task for each input of a frame. A file among the rewrites that fits none of its modules is counted."""
    from gpuval.frames.reading import open_frame
    from gpuval.loaders.frames import find_rewrites

    if is_frame(rewrites):
        raise InputError(f"{rewrites}: two frames have other inputs; `gpuval check` sets each against its own capture")
    used = find_rewrites(open_frame(found.inputs[0].path), rewrites).values()
    others = sorted(set(rewrites.iterdir()) - set(used)) if rewrites.is_dir() else []
    found.not_checked += (NotChecked(str(file), "named after no module of the frame") for file in others)
    return [Task(source, rewrites) for source in found.inputs]


def _get_part(source: Input) -> tuple[str, str, str]:
    """Return which of a file's several modules an input is: an entry point, a stage, or an array in a header."""
    return source.build.entry, source.build.stage, source.build.array


def _pair_folders(original: str, rewrite: str, search: Search) -> tuple[list[Task], Found]:
    """Pair two folders. A file that only one of them has becomes a Task too, which reports its partner as missing."""
    ours, theirs = search(original), search(rewrite)
    by_name = {source.name: source for source in ours.inputs}
    files = {source.path.relative_to(original) for source in ours.inputs}
    parts = {(source.path.relative_to(original), _get_part(source)) for source in ours.inputs}
    for source in theirs.inputs:
        file = source.path.relative_to(rewrite)
        if file not in files or (source.label and (file, _get_part(source)) not in parts):
            by_name.setdefault(source.name, replace(source, path=Path(original, file)))
    names = by_name.keys() - {each.name for each in ours.not_checked if each.reason == EXCLUDED}
    inputs = [by_name[name] for name in sorted(names)]
    passed_over = [each for each in dict.fromkeys(ours.not_checked + theirs.not_checked) if each.name not in names]
    tasks = [Task(source, Path(rewrite, source.path.relative_to(original))) for source in inputs]
    return tasks, Found(inputs, passed_over, ours.folders)


def _pair_files(sources: Sequence[Input], rewrite: str, search: Search) -> list[Task]:
    """Pair the variants of one file with another file. If either argument names a variant, that holds for both."""
    first = sources[0] if sources else None
    if file_named(rewrite) == Path(rewrite):
        if first and len(sources) > 1 and first.path.suffix.lower() != Path(rewrite).suffix.lower():
            raise InputError(f"{first.path}: has several variants; name one, such as {first.name}")
        return [Task(source, Path(rewrite)) for source in sources]
    theirs = search(rewrite).inputs[0]
    if first and not any(source.label for source in sources):
        return [Task(replace(first, build=first.build.under(theirs.build), rewrite_label=theirs.label), theirs.path)]
    alike = [source for source in sources if source.label == theirs.label]
    if not alike:
        raise InputError(f"{rewrite}: is another variant than {sources[0].name}; write one out with `gpuval opt`")
    return [Task(alike[0], theirs.path)]
