"""Describes a change of interface, and words the finding for it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict, Witness
from gpuval.spirv.reflect.layout import Layout

# By NumPy's letter and the bits: the name of the scalar, and the prefix of its vectors and matrices.
_USUAL_SCALARS = {
    ("f", 32): ("float", ""),
    ("f", 64): ("double", "d"),
    ("i", 32): ("int", "i"),
    ("u", 32): ("uint", "u"),
}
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


def name_type(dtype: str, shape: Sequence[int] = (), keep_sign: bool = True) -> str:
    """Return GLSL's name for a scalar, vector or matrix of a dtype such as "<f4". Without its sign it is an int."""
    letter, bits = dtype[1] if keep_sign else dtype[1].replace("u", "i"), 8 * int(dtype[2:])
    scalar, prefix = _USUAL_SCALARS.get((letter, bits)) or (
        f"{_USUAL_SCALARS[letter, 32][0]}{bits}_t",
        f"{letter}{bits}",
    )
    if len(shape) == 2:
        return f"{prefix}mat{shape[0]}x{shape[1]}"
    return f"{prefix}vec{shape[0]}" if shape else scalar


def type_name(layout: Layout, type_id: int, keep_sign: bool = True) -> str:
    """Return a name such as "vec3[2]". That of a struct lists its members."""
    names = []
    for field in layout.fields(type_id, ""):
        lengths = "".join(f"[{length}]" for length in field.shape[: field.array_axes])
        names.append(name_type(field.dtype, field.shape[field.array_axes :], keep_sign) + lengths)
    return ", ".join(names)
