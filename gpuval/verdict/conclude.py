"""Puts a decision and its evidence into a Result."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from gpuval.results.failures import Failed
from gpuval.results.result import Picture, Result, Row, Witness
from gpuval.verdict.decide import Decision
from gpuval.verdict.element_class import ACCUSING
from gpuval.verdict.ledger import Compared, Finding, Ledger, Note


class Account(Struct, frozen=True):
    """What a report shows of a finding."""

    witness: Witness
    rows: tuple[Row, ...] = ()
    pictures: tuple[Picture, ...] = ()
    bundle: bytes = b""
    notes: tuple[str, ...] = ()


def make_result(
    name: str, device: str, decision: Decision, notes: Iterable[str] = (), account: Account | None = None
) -> Result:
    """Make the Result for a decision. `account` explains the finding that the decision rests on."""
    basis = decision.basis
    result = Result(
        name=name,
        device=device,
        verdict=decision.verdict,
        reason=decision.reason,
        doubts=decision.doubts,
        witness=basis.witness if isinstance(basis, Failed) else None,
        workaround=basis.workaround if isinstance(basis, Finding) else "",
        notes=tuple(dict.fromkeys((*notes, *(account.notes if account else ())))),
    )
    if not account:
        return result
    return replace(result, witness=account.witness, rows=account.rows, pictures=account.pictures, bundle=account.bundle)


def conclude(name: str, device: str, ledger: Ledger, decision: Decision, account: Account | None = None) -> Result:
    """Make the Result for a Ledger. Each failure or finding that the reason does not tell of becomes a note."""
    problems = [failed.reason for failed in ledger.all(Failed) if not failed.doubts]
    problems += [finding.reason for finding in ledger.all(Finding) if finding.kind in ACCUSING]
    notes = [note.text for note in ledger.all(Note)]
    notes += [f"also: {problem}" for problem in problems if problem not in decision.reason]
    return replace(make_result(name, device, decision, notes, account), runs=len(ledger.all(Compared)))
