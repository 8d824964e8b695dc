"""The two trees that `diff` compares. What a project or a flag says of one holds at the same place in the other."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from gpuval.base.files import read_head
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module
from gpuval.spirv.ir.source_text import named_sources
from gpuval.spirv.tools.options import BuildOptions


class TreePair(Struct, frozen=True):
    """Two files or folders, and the roots that are left when the end that their paths share is cut off.

    So `baseline/shaders/a.comp` and `shaders/a.comp` have the roots `baseline` and `.`, as their folders have.
    """

    tops: tuple[Path, Path]
    roots: tuple[Path, Path]

    @classmethod
    def of(cls, original: Path, rewrite: Path) -> "TreePair":
        tops = _absolute(original), _absolute(rewrite)
        old, new = (top if os.path.isdir(top) else top.parent for top in tops)
        while old.name == new.name and old != new:
            old, new = old.parent, new.parent
        return cls(tops, (old, new))

    def side_of(self, path: Path) -> int | None:
        """0 for the original's tree and 1 for the rewrite's. Where one holds the other, the inner one counts."""
        holders = [side for side, root in enumerate(self.roots) if _absolute(path).is_relative_to(root)]
        if self.roots[0] == self.roots[1]:
            return None
        return max(holders, key=lambda side: len(self.roots[side].parts), default=None)

    def twin(self, path: Path) -> Path | None:
        """What stands in its place in the other tree."""
        if (path := _absolute(path)) in self.tops:
            return self.tops[1 - self.tops.index(path)]
        if (side := self.side_of(path)) is None:
            return None
        return self.roots[1 - side] / path.relative_to(self.roots[side])

    def build_for(self, side: int | None, build: BuildOptions) -> BuildOptions:
        """With this tree's own folders to include from. The other's come last, for what this one lacks."""
        foreign = [folder for folder in build.includes if side is not None and self.side_of(folder) == 1 - side]
        own = [self.twin(folder) if folder in foreign else folder for folder in build.includes]
        folders = [folder for folder in own if folder and (folder in build.includes or os.path.isdir(folder))]
        return replace(build, includes=tuple(dict.fromkeys([*folders, *foreign])))

    def uncompared_includes(self, original: bytes, rewrite: bytes, build: BuildOptions) -> Iterator[str]:
        """A sentence for each file that went into both builds, though the trees may not agree on it."""
        if not build.includes or self.roots[0] == self.roots[1]:
            return
        old, new = (
            {_absolute(Path(name)) for name, _ in named_sources(read_module(binary)) if os.path.isabs(name)}
            for binary in (original, rewrite)
        )
        for file in sorted(old & new):
            both = f"both were built with {os.path.relpath(file)}"
            if (twin := self.twin(file)) and not os.path.exists(twin):
                yield f"{both}, as there is no {os.path.relpath(twin)}; a change to it is not compared"
            elif copies := self._unlike_copies(file):
                yield f"{both}, and not with {' and '.join(map(os.path.relpath, copies))}, which differ; see -I"

    def _unlike_copies(self, file: Path) -> list[Path]:
        """Those of the two trees whose paths end most like this file's, if their texts differ."""
        for start in range(1, len(file.parts)):
            copies = [root.joinpath(*file.parts[start:]) for root in self.roots]
            if all(map(os.path.isfile, copies)):
                return copies if len({read_head(each, MAX_MODULE_BYTES) for each in copies}) > 1 else []
        return []


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))
