"""Relates the two trees that `diff` compares.

What a project file or a flag says of a path in one tree holds for the same place in the other.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from gpuval.base.files import read_head
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module
from gpuval.spirv.ir.source_text import named_sources
from gpuval.spirv.tools.options import BuildOptions

ORIGINAL_SIDE, REWRITE_SIDE = 0, 1  # a side is an index into the pairs below


class TreePair(Struct, frozen=True):
    """Two files or folders, and the roots that are left when the end that their paths share is cut off.

    So `baseline/shaders/a.comp` and `shaders/a.comp` have the roots `baseline` and `.`, as their folders have.
    """

    tops: tuple[Path, Path]  # the files or folders that the user named
    roots: tuple[Path, Path]

    @classmethod
    def of(cls, original: Path, rewrite: Path) -> "TreePair":
        tops = _absolute(original), _absolute(rewrite)
        old, new = (top if os.path.isdir(top) else top.parent for top in tops)
        while old.name == new.name and old != new:
            old, new = old.parent, new.parent
        return cls(tops, (old, new))

    @property
    def _is_one_tree(self) -> bool:
        return self.roots[ORIGINAL_SIDE] == self.roots[REWRITE_SIDE]

    def side_of(self, path: Path) -> int | None:
        """Return the side whose tree holds a path, if any. Where one tree holds the other, the inner one counts."""
        holders = [side for side, root in enumerate(self.roots) if _absolute(path).is_relative_to(root)]
        if self._is_one_tree:
            return None
        return max(holders, key=lambda side: len(self.roots[side].parts), default=None)

    def twin(self, path: Path) -> Path | None:
        """Return the path that stands in this one's place in the other tree."""
        if (path := _absolute(path)) in self.tops:
            return self.tops[1 - self.tops.index(path)]
        if (side := self.side_of(path)) is None:
            return None
        return self.roots[1 - side] / path.relative_to(self.roots[side])

    def build_for(self, side: int | None, build: BuildOptions) -> BuildOptions:
        """Return the options with which one side includes from its own tree.

        The other tree's folders come last, for what this one lacks.
        """
        own, foreign = list[Path](), list[Path]()
        for folder in build.includes:
            if side is None or self.side_of(folder) != 1 - side:
                own.append(folder)
                continue
            foreign.append(folder)
            twin = self.twin(folder)
            if twin and (twin in build.includes or os.path.isdir(twin)):
                own.append(twin)
        return replace(build, includes=tuple(dict.fromkeys([*own, *foreign])))

    def describe_uncompared_includes(self, original: bytes, rewrite: bytes, build: BuildOptions) -> Iterator[str]:
        """Yield a sentence for each file that went into both builds, though the trees may not agree on it."""
        if not build.includes or self._is_one_tree:
            return
        old, new = (
            {_absolute(Path(name)) for name, _ in named_sources(read_module(binary)) if os.path.isabs(name)}
            for binary in (original, rewrite)
        )
        for file in sorted(old & new):
            both = f"both were built with {os.path.relpath(file)}"
            if (twin := self.twin(file)) and not os.path.exists(twin):
                yield f"{both}, as there is no {os.path.relpath(twin)}; a change to it is not compared"
            elif copies := self._find_unlike_copies(file):
                yield f"{both}, and not with {' and '.join(map(os.path.relpath, copies))}, which differ; see -I"

    def _find_unlike_copies(self, file: Path) -> list[Path]:
        """Return the file of each tree whose path ends most like this one's, if the texts of the two differ."""
        for start in range(1, len(file.parts)):
            copies = [root.joinpath(*file.parts[start:]) for root in self.roots]
            if all(map(os.path.isfile, copies)):
                return copies if len({read_head(each, MAX_MODULE_BYTES) for each in copies}) > 1 else []
        return []


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))
