"""A file that a run passed over. `opt` reports these too, and has no Results."""

from msgspec import Struct


class NotChecked(Struct, frozen=True):
    """A file that looks like a shader or a case, and was not checked."""

    name: str
    reason: str  # the same for all of its kind
    detail: str = ""  # where the file itself is at fault
