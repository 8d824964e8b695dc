"""Defines one change that `bless` made to a golden, and turns it into a Result."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from gpuval.commands.bless.comparing import RecordMiss
from gpuval.commands.check.edits import EditOutcome
from gpuval.engine.witnesses import make_rows, make_witness
from gpuval.results.result import Result

Action = Literal["recorded", "changed", "override", "removed", "kept"]


class GoldenChange(NamedTuple):
    """What became of one device's record."""

    action: Action
    device: str  # its name, or "" for a change to the whole golden
    reason: str = ""
    miss: RecordMiss | None = None  # the new values set against the old ones, if they differ
    edit: EditOutcome | None = None  # the edited shader set against the blessed module, if that was done

    def report(self, result: Result, with_pictures: bool) -> Result:
        """Add this change to the Result of its device's run."""
        result = replace(result, action=self.action, reason=self.reason)
        if self.miss and (misses := self.miss.worst.misses):
            witness = replace(make_witness(misses, self.miss.worst.seen.outputs), rewrite="")
            if self.edit:
                witness = self.edit.locate(witness)
            return self.miss.review.add_to(replace(result, witness=witness, rows=make_rows(misses)), with_pictures)
        if self.edit:
            finding = self.edit.describe_finding()
            return replace(result, witness=finding.witness, rows=finding.rows, pictures=finding.pictures)
        return result


def describe_input_count(count: int, adjective: str = "") -> str:
    """Write a count such as "1 input" or "3 more inputs"."""
    return " ".join(filter(None, (str(count), adjective, "input" if count == 1 else "inputs")))
