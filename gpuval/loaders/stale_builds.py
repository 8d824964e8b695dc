"""A build is checked in place of the source beside it, so it had better be of that source."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuval.base.files import read_head
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module
from gpuval.spirv.ir.source_text import named_sources
from gpuval.spirv.tools.languages import SOURCE_SUFFIXES, included_names, text_of, without_comments
from gpuval.spirv.tools.sources import load_shader


def stale_build(path: Path, includes: Sequence[Path]) -> Doubt | None:
    """By the texts that it embeds. An included file that cannot be found leaves no doubt."""
    source = path.with_suffix("")
    if path.suffix.lower() != ".spv" or source.suffix.lower() not in SOURCE_SUFFIXES or not os.path.isfile(source):
        return None
    named = named_sources(read_module(load_shader(path), str(path)))
    embedded = [(name.replace("\\", "/"), text_of(text).strip()) for name, text in named]
    # Some compilers embed what the preprocessor made.
    if not embedded or embedded[0][1].startswith("#line"):
        return None
    own = _text(source)
    if (built_as := next((name for name, text in embedded if text == own), None)) is None:
        return _doubt(path, source)
    included = _included_files(source, includes)
    for name, text in embedded:
        if name and name != built_as:
            # The compiler may have had folders that this run was not given.
            as_built = source.parent / os.path.relpath(name, os.path.dirname(built_as) or ".")
            places = [each for each in included if each.name == os.path.basename(name)]
            places = places or [each for each in (as_built, Path(name)) if os.path.isfile(each)][:1]
            if places and text not in map(_text, places):
                return _doubt(path, places[0])
    return None


def _included_files(source: Path, includes: Sequence[Path]) -> list[Path]:
    """At any depth, each where the compiler would look first."""
    files, seen = [source], {os.path.realpath(source)}
    for file in files:
        for name in included_names(without_comments(_text(file))):
            found = next(filter(os.path.isfile, (folder / name for folder in (file.parent, *includes))), None)
            if found and os.path.realpath(found) not in seen:
                seen.add(os.path.realpath(found))
                files.append(found)
    return files[1:]


def _text(path: Path) -> str:
    return text_of(read_head(path, MAX_MODULE_BYTES)).strip()


def _doubt(build: Path, source: Path) -> Doubt:
    said = f"{build.name} was built from other text than {os.path.normpath(source)} now has; build it again"
    return Doubt(DoubtKind.UNREACHED, said)
