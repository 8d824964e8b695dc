"""How a shader file becomes a module that may run."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.spirv.tools.languages import LONG_STAGE_NAMES, STAGE_NAMES
from gpuval.spirv.tools.programs import DEFAULT_ENV, TARGET_ENVS

OPENGL = "opengl"
SOURCE_ENVS = (*TARGET_ENVS, OPENGL)
MAX_DEFINE_BYTES = 64 << 10  # together
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w, ]*\))?", re.ASCII)


@dataclass(frozen=True)
class BuildOptions:
    """What a run, a variant or a case says about building. What is empty is left to the one around it."""

    env: str = ""
    defines: Mapping[str, str | None] = field(default_factory=dict)  # None takes back one from around it
    includes: tuple[Path, ...] = ()
    entry: str = ""
    waived: tuple[str, ...] = ()  # ids of the validator's rules
    array: str = ""  # which module of a file that holds several
    stage: str = ""  # as in "frag": that of a source which states none, or the one to build of a source with several

    def __post_init__(self) -> None:
        if self.env not in ("", *SOURCE_ENVS):
            raise InputError(f"unknown target environment {self.env!r}; choose from {', '.join(SOURCE_ENVS)}")
        for name, value in self.defines.items():
            if not _MACRO.fullmatch(name) or re.search(r"[\0\r\n]|\\$", value or ""):
                raise InputError(f"cannot define {name[:60]!r}: write NAME or NAME=VALUE, on one line")
        if sum(len(name + (value or "")) for name, value in self.defines.items()) > MAX_DEFINE_BYTES:
            raise InputError(f"the defines are over the limit of {MAX_DEFINE_BYTES >> 10} KiB")
        if "\0" in "".join([self.entry, *map(str, self.includes)]):
            raise InputError("the name of an entry point or a folder cannot hold a NUL")
        for rule in self.waived:
            if not re.fullmatch(r"(VUID-[\w-]+-)?\d{4,5}", rule, re.IGNORECASE):
                raise InputError(f"cannot waive {rule[:80]!r}: give an id such as VUID-StandaloneSpirv-None-10684")

    @property
    def target(self) -> str:
        return self.env or DEFAULT_ENV

    @property
    def macros(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.defines.items() if value is not None]

    @property
    def preprocessor_flags(self) -> list[str]:
        return [*(f"-D{macro}" for macro in self.macros), *(f"-I{os.path.abspath(each)}" for each in self.includes)]

    def under(self, inner: "BuildOptions") -> "BuildOptions":
        """`inner` wins, and its folders are searched first."""
        return BuildOptions(
            inner.env or self.env,
            {**self.defines, **inner.defines},
            tuple(dict.fromkeys((*inner.includes, *self.includes))),
            inner.entry or self.entry,
            tuple(dict.fromkeys((*self.waived, *inner.waived))),
            inner.array or self.array,
            inner.stage or self.stage,
        )


PLAIN = BuildOptions()


def parse_stage(name: str) -> str:
    """Return the short name of a stage that the user named in either way, as "frag" or "fragment". Keep "" empty."""
    if name and name.lower() not in STAGE_NAMES:
        raise InputError(f"unknown stage {name[:40]!r}; choose from {', '.join(LONG_STAGE_NAMES.values())}")
    return STAGE_NAMES.get(name.lower(), "")


def parse_defines(given: Iterable[str]) -> dict[str, str]:
    """A name alone is defined as 1, as by a C compiler."""
    parts = (each.partition("=") for each in given)
    return {name.strip(): value if equals else "1" for name, equals, value in parts}
