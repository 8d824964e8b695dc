"""`decide` on ledgers that are written out here, with no device."""

import copy
import random

import pytest

from gpuval.harness.options import PipelineState
from gpuval.instrument.faults import Fault
from gpuval.results.failures import Failed
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.results.result import Doubt, DoubtKind, Verdict
from gpuval.verdict import decide as deciding
from gpuval.verdict.decide import AuditFacts, ProvenCure, decide, decide_audit, decide_cure
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import (
    Accepted,
    Compared,
    ComputedAlike,
    Extent,
    Finding,
    Guarded,
    Ledger,
    MustRun,
    OpenGoals,
    Rejected,
    Unobserved,
    Wanted,
)

OLD, NEW, BOTH = frozenset({0}), frozenset({1}), frozenset({0, 1})
MAIN = frozenset({"main"})
SITE, BLOCK = MustRun("a.comp:3", OLD, NEW), MustRun("", frozenset({2}), is_block=True)
RAN, BESIDE = Compared(MAIN, BOTH), Compared(MAIN)
RACE, LONG, DIED = Fault("race", "a race"), Fault("loop", "a long loop"), Fault("driver", "out of time")
BROKEN, CURED = Finding(ElementClass.BROKEN, "broken"), Finding(ElementClass.CURED, "cured")
ALLOWED = Finding(ElementClass.ALLOWED, "")
UNSEEN = Doubt(DoubtKind.UNOBSERVABLE, "Coherent was dropped")
VIEWS = Wanted("main", PipelineState.VIEWS, "one view alone ran", NEW)
IN_VIEWS = frozenset({PipelineState.VIEWS})
LACKING = Failed(Verdict.UNSUPPORTED, "no float64")


def ledger(*outcomes, **changes):
    return Ledger(**{"asked": True, "entries": ["main"], "must_run": [SITE], "facts": list(outcomes), **changes})


# The ledger, the verdict, and the kinds of doubt.
TABLE = {
    "every site ran": (ledger(RAN), "same", []),
    "the two sides ran on different inputs": (ledger(Compared(MAIN, OLD), Compared(MAIN, NEW)), "same", []),
    "other inputs were rejected": (ledger(RAN, Rejected(RACE, 9)), "same", []),
    "new code guards what was undefined": (ledger(Compared(MAIN, OLD), Guarded(NEW)), "same", []),
    "nothing need be written": (ledger(Compared(MAIN, BOTH, wrote=False), must_write=False), "same", []),
    "nothing was asked": (Ledger(), "unchanged", []),
    "an empty ledger": (ledger(), "unexercised", ["unreached"]),
    "a second entry point never ran": (ledger(RAN, entries=["main", "other"]), "unexercised", ["unreached"]),
    "the site never ran": (ledger(BESIDE), "unexercised", ["unreached"]),
    "it ran in the original alone": (ledger(Compared(MAIN, OLD)), "unexercised", ["unreached"]),
    "it ran in the rewrite alone": (ledger(Compared(MAIN, NEW)), "unexercised", ["unreached"]),
    "new code that reads data is no guard": (
        ledger(Compared(MAIN, OLD), Guarded(NEW), must_run=[MustRun("", OLD, NEW, may_be_guard=False)]),
        "unexercised",
        ["unreached"],
    ),
    "the original's code is no guard": (ledger(BESIDE, Guarded(BOTH)), "unexercised", ["unreached"]),
    "it ran on rejected inputs alone": (ledger(BESIDE, Rejected(RACE, 1, BOTH)), "unstable", ["undefined"]),
    "it ran where all was undefined": (ledger(BESIDE, Compared(MAIN, BOTH, False, True)), "unstable", ["undefined"]),
    "a block never ran": (ledger(RAN, must_run=[SITE, BLOCK]), "unexercised", ["unreached"]),
    "half of a workgroup wrote": (ledger(Compared(MAIN, BOTH, writers=32), Extent("main", 64)), "same", []),
    "little of a workgroup wrote": (ledger(RAN, Extent("main", 64)), "unexercised", ["unwritten"]),
    "one workgroup ran alone": (ledger(RAN, Extent("main", 1, True)), "unexercised", ["unwritten"]),
    "one of several wrote": (
        ledger(Compared(MAIN, BOTH, groups=3), Extent("main", 1, True, True)),
        "unexercised",
        ["unwritten"],
    ),
    "nothing was written": (ledger(Compared(MAIN, BOTH, wrote=False)), "unexercised", ["unwritten"]),
    "all that was written is undefined": (ledger(Compared(MAIN, BOTH, False, True)), "unstable", ["undefined"]),
    "every input races": (ledger(Rejected(RACE, 5), Rejected(LONG)), "unstable", ["undefined"]),
    "every input loops": (ledger(Rejected(LONG, 5), Rejected(RACE)), "unsupported", ["unsupported"]),
    "the instrumented copy never ran": (ledger(Rejected(DIED)), "unsupported", ["unsupported"]),
    "the instrumented copy failed once": (ledger(RAN, Rejected(DIED)), "unexercised", ["untraced"]),
    "a value ran and was not observed": (ledger(RAN, Unobserved("a.comp:3")), "unexercised", ["unobserved"]),
    "a guarantee was weakened": (ledger(RAN, UNSEEN), "unexercised", ["unobservable"]),
    "the site ran in the state that it needs": (ledger(Compared(MAIN, BOTH, states=IN_VIEWS), VIEWS), "same", []),
    "that state never ran": (ledger(RAN, VIEWS), "unexercised", ["unobservable"]),
    "it ran, but not the site": (ledger(RAN, Compared(MAIN, states=IN_VIEWS), VIEWS), "unexercised", ["unobservable"]),
    "only large differences passed as rounding": (
        ledger(RAN, Accepted("c", 0, 64, 3, far=2)),
        "unstable",
        ["unjudged"],
    ),
    "goals were left open": (ledger(RAN, OpenGoals("a tie")), "unexercised", ["unfinished"]),
    "a dry run took their place": (ledger(RAN, OpenGoals("a tie"), ComputedAlike()), "same", []),
    "only in one entry point": (
        ledger(RAN, OpenGoals("a tie"), ComputedAlike(everywhere=False)),
        "unexercised",
        ["unfinished"],
    ),
    "most that passed as rounding were small": (ledger(RAN, Accepted("c", 0, 64, 9, far=2)), "same", []),
    "a dry run explains large ones": (ledger(RAN, Accepted("c", 0, 64, 3, far=2), ComputedAlike()), "same", []),
    "some bounds were too wide": (ledger(RAN, Accepted("c", 0, 8, 8, wide=4), Accepted("c", 1, 8)), "same", []),
    "those of one channel were": (
        ledger(RAN, Accepted("c", 0, 8, 8, wide=5), Accepted("c", 1, 8)),
        "unstable",
        ["unjudged"],
    ),
    "the site ran only where all were": (ledger(BESIDE, Compared(MAIN, BOTH, all_wide=True)), "unstable", ["unjudged"]),
    "a difference did not repeat": (ledger(RAN, Doubt(DoubtKind.UNCONFIRMED, "once")), "unstable", ["unconfirmed"]),
    "a part is unsupported": (ledger(RAN, LACKING), "unsupported", ["unsupported"]),
    "broken": (ledger(RAN, BROKEN), "differs", []),
    "both wrong": (ledger(RAN, Finding(ElementClass.BOTH_WRONG, "both")), "differs", []),
    "cured and broken": (ledger(RAN, CURED, BROKEN), "differs", []),
    "allowed and broken": (ledger(RAN, ALLOWED, BROKEN), "differs", []),
    "broken, and the golden is missing": (ledger(RAN, Failed(Verdict.ERROR, "no golden"), BROKEN), "differs", []),
    "cured": (ledger(RAN, CURED, ALLOWED), "fixed", []),
    "cured, and a site never ran": (ledger(BESIDE, CURED), "fixed", ["unreached"]),
    "cured, and a part is unsupported": (ledger(RAN, CURED, LACKING), "fixed", ["unsupported"]),
    "cured, and it crashed": (ledger(RAN, CURED, LACKING, Failed(Verdict.CRASH, "died")), "crash", []),
    "allowed": (ledger(RAN, ALLOWED), "intended", []),
    "allowed, with doubts": (ledger(BESIDE, ALLOWED, UNSEEN), "intended", ["unreached", "unobservable"]),
}


def decided(given):
    decision = decide(given)
    return decision.verdict, [doubt.kind for doubt in decision.doubts]


@pytest.mark.parametrize("name", TABLE)
def test_the_table(name):
    given, verdict, doubts = TABLE[name]
    before = copy.copy(given.facts)
    assert decided(given) == (verdict, doubts)
    assert given.facts == before


@pytest.mark.parametrize(
    "guard", [*deciding.COVERAGE_GUARDS, *deciding.MISHAP_GUARDS], ids=lambda guard: guard.__name__
)
def test_without_any_one_guard_a_row_loses_all_its_doubts(guard, monkeypatch):
    for name in ("COVERAGE_GUARDS", "MISHAP_GUARDS"):
        monkeypatch.setattr(deciding, name, tuple(each for each in getattr(deciding, name) if each is not guard))
    assert any(doubts and not decide(given).doubts for given, _, doubts in TABLE.values())


def test_the_heaviest_finding_is_the_one_reported():
    light, heavy = (Finding(ElementClass.BROKEN, name, (weight,)) for name, weight in (("light", 1), ("heavy", 2)))
    assert [decide(ledger(RAN, *order)).reason for order in ((light, heavy), (heavy, light))] == ["heavy"] * 2


def test_any_mix_of_outcomes_is_same_only_if_it_was_earned_and_in_any_order():
    dice = random.Random(0)
    every = list(dict.fromkeys(outcome for given, _, _ in TABLE.values() for outcome in given.facts))
    verdicts = set()
    for _ in range(3000):
        outcomes = dice.sample(every, dice.randint(0, 5))
        verdict, doubts = decided(ledger(*outcomes))
        verdicts.add(verdict)
        assert (verdict == "same") == (decide(ledger(*reversed(outcomes))).verdict == "same")
        assert verdict == "differs" or BROKEN not in outcomes
        if verdict == "same":
            assert not doubts and not any(isinstance(each, Finding | Doubt | Failed) for each in outcomes)
            assert any(isinstance(each, Compared) and each.wrote and each.entries for each in outcomes)
            assert any(isinstance(each, Compared) and each.reached >= OLD for each in outcomes)
    assert verdicts >= {"same", "fixed", "intended", "unexercised", "unstable", "differs"}


@pytest.mark.parametrize(
    ("original", "cure", "verdict", "doubts"),
    [
        (ledger(RAN, BROKEN), ProvenCure("cured", 3), "fixed", []),
        (ledger(Failed(Verdict.CRASH, "died")), ProvenCure("cured", 3), "fixed", []),
        (ledger(RAN, BROKEN), ProvenCure("cured", 3, (UNSEEN,)), "fixed", ["unobservable"]),
        (ledger(RAN, BROKEN, Rejected(DIED)), ProvenCure("cured", 3), "fixed", ["untraced"]),
        (ledger(RAN, BROKEN), ProvenCure("cured", 0), "unexercised", ["unreached"]),
        (ledger(RAN, BROKEN, Failed(Verdict.ERROR, "no golden")), ProvenCure("cured", 3), "error", []),
    ],
)
def test_a_cure_answers_findings_and_leaves_errors_and_doubts(original, cure, verdict, doubts):
    decision = decide_cure(original, cure)
    assert (decision.verdict, [doubt.kind for doubt in decision.doubts]) == (verdict, doubts)


def hazard(extreme):
    return Hazard(kind=HazardKind.UNDEFINED, location="a.comp:3", text="pow of a negative number", extreme=extreme)


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        (AuditFacts(runs=1), "portable"),
        (AuditFacts(runs=1, hazards=[hazard(extreme=True)]), "portable"),
        (AuditFacts(runs=1, hazards=[hazard(extreme=False)]), "fragile"),
        (AuditFacts(hazards=[hazard(extreme=False)], failures=[LACKING]), "fragile"),
        (AuditFacts(), "unexercised"),
        (AuditFacts(runs=1, idle_entries=["other"]), "unexercised"),
        (AuditFacts(runs=1, blocks=2, missed_blocks=["a.comp:3"]), "unexercised"),
        (AuditFacts(runs=1, rejected=[Rejected(DIED)]), "unexercised"),
        (AuditFacts(rejected=[Rejected(LONG)]), "unsupported"),
        (AuditFacts(runs=1, failures=[LACKING]), "unsupported"),
    ],
)
def test_an_audit_is_portable_only_if_all_of_the_shader_ran(facts, verdict):
    assert decide_audit(facts).verdict == verdict
