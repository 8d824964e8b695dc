"""Defines one change that `bless` made to a golden, and turns it into a Result."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from gpuval.engine.witnesses import make_pictures, make_rows, make_witness
from gpuval.goldens.recorded import JudgedRecord
from gpuval.results.result import Result

Action = Literal["recorded", "changed", "override", "removed", "kept"]


class GoldenChange(NamedTuple):
    """What became of one device's record."""

    action: Action
    device: str  # its name, or "" for a change to the whole golden
    reason: str = ""
    miss: JudgedRecord | None = None  # the new values set against the old ones, if they differ

    def report(self, result: Result, with_pictures: bool) -> Result:
        """Add this change to the Result of its device's run."""
        result = replace(result, action=self.action, reason=self.reason)
        if not (self.miss and self.miss.misses):
            return result
        misses = self.miss.misses
        witness = replace(make_witness(misses, self.miss.seen.outputs), rewrite="")
        pictures = make_pictures(misses) if with_pictures else ()
        return replace(result, witness=witness, rows=make_rows(misses), pictures=pictures)


def describe_input_count(count: int, adjective: str = "") -> str:
    """Write a count such as "1 input" or "3 more inputs"."""
    return " ".join(filter(None, (str(count), adjective, "input" if count == 1 else "inputs")))
