"""A shader that runs out of time never passes and is never stored, wherever the limit cuts the work."""

import itertools
from pathlib import Path

import pytest
from msgspec.structs import replace

import gpuval
from gpuval.base import deadline
from gpuval.base.errors import InputError
from gpuval.base.processes import time_limits
from gpuval.base.processes.time_limits import CpuUsage, TimeLimit
from gpuval.commands.audit.task import AuditTask
from gpuval.commands.bless.plan import BlessTask
from gpuval.commands.compare.plan import CompareTask
from gpuval.commands.cure.plan import CureTask
from gpuval.commands.tasks import Task, perform
from gpuval.pool.settings import Settings
from gpuval.runner.journal import Journal
from gpuval.runner.suite import run_in_pool
from gpuval.runtime import process
from gpuval.spirv.tools.sources import Input
from tests.check.pairs import compute, diff, sides
from tests.check.planted import planted
from tests.cure import miscompiles as faults
from tests.cure.miscompiles import miscompiling_pool

LIMIT = 1e6  # seconds, beside which the real time of a test is nothing
IN_RESERVE = (1 - deadline.RESERVE_SHARE / 2) * LIMIT
RIGHT = compute("dst[i] = x > p.gain ? <<x * 2.0|x + x>> : p.bias;")
WRONG = compute("dst[i] = x > p.gain ? <<x * 2.0|x * 3.0>> : p.bias;")


class FakeClock:
    """A clock that stands still, until it jumps at a chosen test of the deadline."""

    def __init__(self, monkeypatch):
        self.set()
        check = deadline.Deadline.check

        def count_and_check(this):
            self.steps.append(deadline.get_step())
            if self._jumps(self.steps):
                self._now = self._to
            check(this)

        monkeypatch.setattr(deadline, "read_clock", lambda: self._now)
        monkeypatch.setattr(deadline.Deadline, "check", count_and_check)
        monkeypatch.setattr(process, "check_deadline", lambda: None)  # how often a wait tests it depends on timing

    def set(self, at=None, step=None, to=2 * LIMIT):
        """Start anew, and jump at the test of this number, or at the first one in this step."""
        self._now, self._to, self.steps = 0.0, to, []
        self._jumps = lambda steps: len(steps) == at or steps[-1] == step

    def cut_everywhere(self, run, count=4):
        """Run once in full. Then yield the Results of runs that are cut at points spread over that, and at its last."""
        self.set()
        assert not any(result.out_of_time for result in run())
        total = len(self.steps)
        for at in sorted({*range(1, total, max(1, total // count)), total}):
            self.set(at)
            yield from run()


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch)


@pytest.fixture
def limited(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pool.view(settings=Settings(time=LIMIT, timeout=60))


def write(source, side=0):
    Path("a.comp").write_text(sides(source)[side].text)
    return Input(Path("a.comp"), "a.comp", False)


def assert_unfinished(result, verdicts=("unexercised",)):
    assert result.verdict in verdicts
    assert result.out_of_time and result.doubts[0].kind == "unfinished" and "raise --time" in result.doubts[0].text


def test_a_right_rewrite_is_never_same(limited, clock):
    for result in clock.cut_everywhere(lambda: [diff(RIGHT, limited)]):
        assert_unfinished(result)
        assert result.reason == result.doubts[0].text


def test_the_doubt_says_what_was_left(limited, clock):
    clock.set(step="running input 1")
    assert "while running input 1; that leaves 1 of 1 sites to reach" in diff(RIGHT, limited).reason


def test_a_finding_is_kept_once_it_is_confirmed(limited, clock):
    results = list(clock.cut_everywhere(lambda: [diff(WRONG, limited)], count=6))
    assert [verdict for verdict, _ in itertools.groupby(each.verdict for each in results)] == ["unexercised", "differs"]
    for result in results:
        assert_unfinished(result, ("unexercised", "differs"))
        assert result.verdict != "differs" or (result.witness.inputs and result.bundle)


def test_the_reserve_confirms_and_explains_a_difference_but_does_not_search(limited, clock):
    clock.set(step="confirming a difference", to=IN_RESERVE)
    result = diff(WRONG, limited)
    assert (result.verdict, result.witness.shrunk) == ("differs", True)
    clock.set(step="searching for inputs", to=IN_RESERVE)
    assert_unfinished(diff(WRONG, limited))


def test_a_difference_that_could_not_be_confirmed_is_told_of(limited, clock):
    clock.set(step="confirming a difference")
    result = diff(WRONG, limited)
    assert_unfinished(result)
    assert "while confirming a difference" in result.reason
    assert "`dst` differed on one input, and there was no time to judge that" in [each.text for each in result.doubts]


def test_a_cut_during_a_compile_is_not_the_hang_of_the_driver(limited, clock, monkeypatch):
    def wait_long(channel, on_wait, _interval):
        on_wait()

    monkeypatch.setattr(process, "check_deadline", deadline.check_deadline)
    monkeypatch.setattr(process.Channel, "call_while_waiting", wait_long)
    for at in (2, 3):  # while the Job is sent, and while its answer is awaited
        clock.set(at)
        result = diff(RIGHT, limited)
        assert_unfinished(result)
        assert not {"untraced", "unsupported"} & {doubt.kind for doubt in result.doubts}


def test_bless_records_nothing(limited, clock):
    def bless():
        for manifest in Path("goldens").rglob("golden.json"):
            manifest.unlink()
        return perform(BlessTask(write(RIGHT)), limited)

    for result in clock.cut_everywhere(bless, count=2):
        assert_unfinished(result)
        assert not result.action and not list(Path("goldens").rglob("golden.json"))


def test_bless_keeps_the_old_golden_and_a_check_keeps_its_miss(limited, clock):
    perform(BlessTask(write(WRONG)), limited)
    (manifest,) = Path("goldens").rglob("golden.json")
    before, edited = manifest.read_bytes(), write(WRONG, side=1)
    *_, last = clock.cut_everywhere(lambda: perform(Task(edited), limited), count=1)
    assert_unfinished(last, ("differs",))
    clock.set(step="explaining the finding")  # which only the review of the edit does, at the very end
    assert_unfinished(*perform(BlessTask(edited), limited))
    assert manifest.read_bytes() == before


def test_compare_saves_nothing(limited, clock):
    folders = (Path(f"saved{number}") for number in itertools.count())
    for result in clock.cut_everywhere(lambda: perform(CompareTask(write(RIGHT), save_to=next(folders)), limited), 4):
        assert_unfinished(result)
    assert [path.name for path in Path().glob("saved*")] == ["saved0"]


@pytest.mark.parametrize(("body", "verdict"), [("x * 2.0", "unexercised"), ("pow(x - 1e3, 0.5)", "fragile")])
def test_an_audit_is_never_portable_and_keeps_its_hazards(limited, clock, body, verdict):
    source = write(compute(f"dst[i] = {body};"))
    results = list(clock.cut_everywhere(lambda: perform(AuditTask(source), limited), count=4))
    for result in results:
        assert_unfinished(result, ("unexercised", verdict))
    assert (results[0].verdict, results[-1].verdict) == ("unexercised", verdict)


@pytest.mark.slow
def test_a_cure_is_never_named_and_the_fault_is_kept(limited, swiftshader, clock):
    source = write(compute("dst[i] = -x;"))
    with miscompiling_pool(swiftshader, faults.negate_ignored, reference=True, budget=50, time=LIMIT) as pool:
        pool = pool.view(settings=replace(pool.settings, passes=("float-sign-by-bits",)))
        assert pool.fit is not None  # only the first run would ask the devices for this
        results = list(clock.cut_everywhere(lambda: perform(CureTask(source), pool), count=1))
    for result in results:
        assert_unfinished(result, ("unexercised", "differs"))
        assert not result.remedies and "cures it" not in result.reason
    assert (results[0].verdict, results[-1].verdict) == ("unexercised", "differs")


def test_the_journal_keeps_only_complete_work_and_resumes_with_more_time(limited, clock, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuval.runner.journal.cache_dir", lambda: tmp_path)
    write(RIGHT, side=1).path.rename("b.comp")
    tasks = [Task(write(RIGHT), Path("b.comp"))]
    for at, recorded in ((3, 0), (None, 1)):
        clock.set(at)
        list(run_in_pool(tasks, limited, Journal(tasks, limited.devices, None, limited.settings)))
        assert Journal(tasks, limited.devices, None, Settings(time=2 * LIMIT, timeout=60)).resume() == recorded


def test_a_pass_that_is_cut_is_not_blamed(limited, clock):
    clock.set(at=1)
    pool = limited.view(settings=Settings(time=LIMIT, passes=("exec:sh -c 'sleep 1000' {in} {out}",)))
    ((_, (result,)),) = run_in_pool([Task(write(RIGHT))], pool, None)
    assert_unfinished(result)
    assert "while building and rewriting the shader; nothing was run" in result.reason


def test_python_code_that_never_ends_is_cut_while_preparing(limited, clock):
    def spin():
        while True:
            pass

    clock.set(at=1)
    assert_unfinished(*perform(planted("endless", spin, early=True), limited))


def test_the_api_takes_the_limit(limited, lavapipe, clock):
    clock.set(at=2)
    write(RIGHT, side=1).path.rename("b.comp")
    assert_unfinished(gpuval.check(write(RIGHT).path, rewrite="b.comp", device=lavapipe, time=LIMIT))
    with pytest.raises(InputError, match="must be above 0, not nan"):
        gpuval.Gpu(lavapipe, time=float("nan"))


@pytest.mark.parametrize(("wants_cpu", "charged"), [(True, 1.0), (False, 10.0)])
def test_a_wait_counts_as_it_would_on_an_idle_machine(clock, monkeypatch, wants_cpu, charged):
    """In ten seconds, a child gets a tenth of a core, or sleeps as it does on a GPU."""
    now = 0.0
    monkeypatch.setattr(time_limits.time, "monotonic", lambda: now)
    monkeypatch.setattr(time_limits, "measure_usage", lambda _: CpuUsage({1: now / 10}, wants_cpu))
    with deadline.limited_to(LIMIT) as shader:
        limit = TimeLimit(1, 60)
        for _ in range(10):
            now += 1
            limit.check()
        limit.finish(busy_seconds=1.0)
    assert shader.spent == pytest.approx(charged, rel=0.11)
