"""Defines a program: a vertex and a fragment shader that a project draws together."""

from msgspec import Struct


class StagePair(Struct, frozen=True):
    """Two stages, by their paths from the project's folder."""

    vertex: str
    fragment: str
    linked: bool = False  # as a case's
