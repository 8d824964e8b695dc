"""Defines the inputs that `choosing.py` chose, in a form that the cache can keep for `bless`, `compare` and `cure`."""

from typing import Any, Self

import msgspec

from gpuval.compare.arrays import Array
from gpuval.engine.cached.entries import Packable, unpack
from gpuval.goldens.recording import Setup, StoredInput, StoredMember
from gpuval.goldens.sight import Sight
from gpuval.spirv.reflect.layout import Field

_PackedSample = tuple[Setup, dict[str, tuple[Field, Array]], str]


class ChosenInputs(Packable):
    """Inputs to store, and how much of the shader they observe, if that was asked for."""

    def __init__(self, samples: tuple[StoredInput, ...], sight: Sight) -> None:
        self.samples, self.sight = samples, sight

    def pack(self) -> object:
        return list(map(_pack_sample, self.samples)), self.sight

    @classmethod
    def unpack(cls, packed: Any) -> Self:
        samples, sight = msgspec.convert(packed, tuple[list[_PackedSample], Sight], dec_hook=unpack)
        return cls(tuple(_unpack_sample(*each) for each in samples), sight)


def _pack_sample(sample: StoredInput) -> _PackedSample:
    return sample.setup, {name: (member.field, member.values) for name, member in sample.inputs.items()}, sample.hash


def _unpack_sample(setup: Setup, members: dict[str, tuple[Field, Array]], hash: str) -> StoredInput:
    return StoredInput(setup, {name: StoredMember(*member) for name, member in members.items()}, hash)
