"""Defines the choices that the user makes for `bless`."""

from dataclasses import dataclass

from gpuval.goldens.recording import (
    Scope,
)


@dataclass(frozen=True)
class Policy:
    """The choices of `bless`."""

    scope: Scope = "device"  # of a new override
    fresh: bool = False  # choose new inputs, and start again from a golden that cannot be read
    prune: bool = False  # drop the overrides that no device of this run uses
    merge: bool = False  # join the two sides of a golden that has a merge conflict
