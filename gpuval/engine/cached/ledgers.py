"""Gives a Ledger a form that the cache can hold, since msgspec cannot tell the kinds of fact apart by itself."""

from typing import Any, Self, get_args

import msgspec
from msgspec.structs import asdict, fields, replace

from gpuval.engine.cached.entries import Packable
from gpuval.verdict.ledger import Fact, Finding, Ledger

_KINDS = {kind.__name__: kind for kind in get_args(Fact)}


class PackedLedger(Packable):
    """A Ledger in an entry of the cache."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    def pack(self) -> object:
        return asdict(self.ledger) | {"facts": [(type(fact).__name__, _as_typed(fact)) for fact in self.ledger.facts]}

    @classmethod
    def unpack(cls, packed: Any) -> Self:
        facts = [msgspec.convert(fact, _KINDS[kind]) for kind, fact in packed["facts"]]
        others = (each for each in fields(Ledger) if each.name != "facts")
        return cls(Ledger(facts=facts, **{each.name: msgspec.convert(packed[each.name], each.type) for each in others}))


def _as_typed(fact: Fact) -> Fact:
    """Turn the booleans in a finding's weight into floats, as msgspec would not read them back."""
    return replace(fact, weight=tuple(map(float, fact.weight))) if isinstance(fact, Finding) else fact
