"""Defines a seed: the values that an application really gave a shader, as plain data.

Unlike a pin, a seed fixes nothing. It is a starting point, which the search varies like any input of its own.
"""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.spirv.reflect.places import Place


class SeedImage(Struct, frozen=True):
    """A small copy of an image, with the numbers that a shader reads from it."""

    grid: tuple[int, int, int]  # layers or depth, height and width
    data: bytes  # four doubles for each texel

    @classmethod
    def of(cls, texels: Array) -> "SeedImage":
        layers, height, width, _ = texels.shape
        return cls((layers, height, width), texels.astype("<f8").tobytes())

    @property
    def texels(self) -> Array:
        return np.frombuffer(self.data, "<f8").reshape(*self.grid, 4)


class Seed(Struct, frozen=True):
    """What one dispatch or draw gave one entry point. Each place has a value for each of its first descriptors."""

    entry: str
    spec: Mapping[int, bytes] = {}  # by SpecId
    buffers: Mapping[Place, tuple[bytes, ...]] = {}  # with the push constants; a long one is cut short
    images: Mapping[Place, tuple[SeedImage, ...]] = {}
    groups: tuple[int, int, int] | None = None  # of a dispatch
