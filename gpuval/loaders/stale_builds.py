"""Finds a `.spv` file that is older than the source beside it. The build is checked in place of that source."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuval.base.files import read_head
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module
from gpuval.spirv.ir.source_text import named_sources
from gpuval.spirv.tools.languages import SOURCE_SUFFIXES, included_names, text_of, without_comments
from gpuval.spirv.tools.sources import load_shader


def find_stale_build(path: Path, includes: Sequence[Path]) -> Doubt | None:
    """Return a doubt if the texts that a build embeds are not those of its source and of the files that it includes.

    An included file that cannot be found leaves no doubt.
    """
    source = path.with_suffix("")
    if path.suffix.lower() != ".spv" or source.suffix.lower() not in SOURCE_SUFFIXES or not os.path.isfile(source):
        return None
    named = named_sources(read_module(load_shader(path), str(path)))
    embedded = [(name.replace("\\", "/"), text_of(text).strip()) for name, text in named]
    # Some compilers embed what the preprocessor made.
    first_text = next((text for _, text in embedded), None)
    if first_text is None or first_text.startswith("#line"):
        return None
    source_text = _read_text(source)
    built_as = next((name for name, text in embedded if text == source_text), None)  # its path when it was built
    if built_as is None:
        return _make_doubt(path, source)
    included = _find_included_files(source, includes)
    for name, text in embedded:
        if name and name != built_as:
            # The compiler may have had folders that this run was not given.
            as_built = source.parent / os.path.relpath(name, os.path.dirname(built_as) or ".")
            places = [each for each in included if each.name == os.path.basename(name)]
            places = places or [each for each in (as_built, Path(name)) if os.path.isfile(each)][:1]
            if places and text not in map(_read_text, places):
                return _make_doubt(path, places[0])
    return None


def _find_included_files(source: Path, includes: Sequence[Path]) -> list[Path]:
    """Return the files that a source includes at any depth, each from where the compiler would look first."""
    files, seen = [source], {os.path.realpath(source)}
    for file in files:
        for name in included_names(without_comments(_read_text(file))):
            found = next(filter(os.path.isfile, (folder / name for folder in (file.parent, *includes))), None)
            if found and os.path.realpath(found) not in seen:
                seen.add(os.path.realpath(found))
                files.append(found)
    return files[1:]


def _read_text(path: Path) -> str:
    return text_of(read_head(path, MAX_MODULE_BYTES)).strip()


def _make_doubt(build: Path, source: Path) -> Doubt:
    said = f"{build.name} was built from other text than {os.path.normpath(source)} now has; build it again"
    return Doubt(DoubtKind.UNREACHED, said)
