"""What one device answered, as plain data that can cross a network."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from gpuval.probe.questions import Question
from gpuval.probe.truth import Liberty

Trouble = Literal["unsupported", "crash", "timeout", "error"]


class AnswerCounts(Struct, frozen=True):
    """The counts of a device's answers to one question on one kind of operand: tried, true and wrong."""

    kind: str
    liberty: Liberty | None  # None: a wrong answer is a bug
    tried: int
    true: int
    wrong: int  # by IEEE 754
    example: str = ""  # of a wrong one


class Trial(Struct, frozen=True, omit_defaults=True):
    """A device's answers to one question, or the reason why it gave none."""

    question: Question
    tallies: tuple[AnswerCounts, ...] = ()
    # "0" or "1" for each sample, or "?" where no epsilon could bind a device to an answer. Empty for a sweep.
    answers: str = ""
    trouble: Trouble | None = None
    reason: str = ""
    cure: tuple[str, ...] = ()  # the passes, by name, with which the same shader answers rightly

    @property
    def bugs(self) -> list[AnswerCounts]:
        """The counts with wrong answers that no liberty excuses."""
        return [tally for tally in self.tallies if tally.wrong and not tally.liberty]

    @property
    def faulty(self) -> bool:
        """Whether the device answered wrongly with no excuse, crashed or hung."""
        return bool(self.bugs) or self.trouble in ("crash", "timeout")


class ProbeRecord(Struct, frozen=True):
    """All the answers of one device to the probe."""

    device: str
    driver: str
    trials: tuple[Trial, ...]


def summed(tallies: Iterable[AnswerCounts]) -> tuple[AnswerCounts, ...]:
    """Add up the counts of each kind of operand and liberty, and keep the first example of each."""
    sums: dict[tuple[str, Liberty | None], AnswerCounts] = {}
    for new in tallies:
        key = (new.kind, new.liberty)
        if old := sums.get(key):
            new = AnswerCounts(
                *key, old.tried + new.tried, old.true + new.true, old.wrong + new.wrong, old.example or new.example
            )
        sums[key] = new
    return tuple(sums.values())
