"""Puts a decision and its evidence into a Result."""

from msgspec import Struct
from msgspec.structs import replace

from gpuval.results.failures import Failed
from gpuval.results.result import Picture, Result, Row, Witness
from gpuval.verdict.decide import Decision
from gpuval.verdict.element_class import ACCUSING
from gpuval.verdict.ledger import Compared, Finding, Ledger


class Account(Struct, frozen=True):
    """What a report shows of a finding."""

    witness: Witness
    rows: tuple[Row, ...] = ()
    pictures: tuple[Picture, ...] = ()
    bundle: bytes = b""
    notes: tuple[str, ...] = ()


def conclude(name: str, device: str, ledger: Ledger, decision: Decision, account: Account | None = None) -> Result:
    basis = decision.basis
    others = [each.reason for each in ledger.outcomes if isinstance(each, Failed) and not each.doubts]
    others += [each.reason for each in ledger.all(Finding) if each.kind in ACCUSING]
    notes = [*ledger.notes, *(f"also: {reason}" for reason in others if reason not in decision.reason)]
    result = Result(
        name=name,
        device=device,
        verdict=decision.verdict,
        reason=decision.reason,
        doubts=decision.doubts,
        witness=basis.witness if isinstance(basis, Failed) else None,
        runs=len(ledger.all(Compared)),
        workaround=basis.workaround if isinstance(basis, Finding) else "",
    )
    if account:
        notes += account.notes
        result = replace(
            result, witness=account.witness, rows=account.rows, pictures=account.pictures, bundle=account.bundle
        )
    return replace(result, notes=tuple(dict.fromkeys(notes)))
