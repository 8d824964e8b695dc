"""Describes a change of interface, and words the finding for it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict, Witness
from gpuval.spirv.reflect.layout import Field, Layout

_HOW_TO_REMAP = "; if the application changes with it, give --remap"
_HOW_TO_MATCH = "; the `remap` table of a case or of the project can say what stands for what"


class InterfaceChange(NamedTuple):
    """One thing that an application must know, as it is in the original and in the rewrite."""

    what: str
    before: str
    after: str
    can_remap: bool = True  # whether `--remap` may bridge it

    def __str__(self) -> str:
        if {self.before, self.after} == {"row major", "column major"}:
            return f"in {self.what}, {self.before} became {self.after}"
        return f"{self.what} was {self.before} and is now {self.after}"


def keep_real(aspects: Iterable[InterfaceChange]) -> Iterator[InterfaceChange]:
    """Yield, once each, the aspects whose two descriptions differ."""
    return (aspect for aspect in dict.fromkeys(aspects) if aspect.before != aspect.after)


def describe_changes(changes: Sequence[InterfaceChange], most: int | None = None) -> str:
    phrases = list(map(str, changes[:most]))
    if len(phrases) < len(changes):
        phrases.append(f"and {len(changes) - len(phrases):,} more")
    return f"the rewrite changes the interface: {'; '.join(phrases)}"


def interface_error(changes: Sequence[InterfaceChange], is_remapped: bool = False) -> VerdictError:
    """Return the finding that lists these changes. Its witness is the first."""
    reason, first = describe_changes(changes), changes[0]
    if all(change.can_remap for change in changes):
        reason += _HOW_TO_MATCH if is_remapped else _HOW_TO_REMAP
    return VerdictError(
        Verdict.DIFFERS, reason, Witness(element=first.what, original=first.before, rewrite=first.after)
    )


def scalar_name(field: Field) -> str:
    """Return NumPy's name for a field's scalars without the byte order, such as "f4" for a float of four bytes."""
    return field.dtype[1:]


def type_name(layout: Layout, type_id: int) -> str:
    """Return a short name such as "f4[3]", with the bytes of a scalar and the shape."""
    return ", ".join(f"{scalar_name(field)}{list(field.shape) or ''}" for field in layout.fields(type_id, ""))


def without_sign(name: str) -> str:
    """Return a type's name with its unsigned integers as signed ones: "u4" becomes "i4"."""
    return name.replace("u", "i")
