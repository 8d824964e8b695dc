"""A second run gives the Result of the first without a search, and still sees all that the device does wrong."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.base import deadline
from gpuval.compare.arrays import Tolerance
from gpuval.engine.cached import entries
from gpuval.goldens.choosing import InputWishes, choose_more_inputs
from gpuval.harness.inputs.search import Search
from gpuval.harness.resources.pins import Pins
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import paired, rewritten
from gpuval.runtime.errors import CrashError
from tests.cache.watched import is_instrumented, kinds
from tests.check.pairs import binary, compute, diff, examine, fragment, sides, vertex
from tests.probe.faulty import alter, ignores_abs

EXACT, EPSILON = "eliminate-float-equals-zero:epsilon=0", "eliminate-float-equals-zero"
IS_ZERO = compute("dst[i] = x == 0.0 ? 1.0 : p.gain;")
BOTH = ["FoundInputs", "TapedCheck"]
TEXTURE = "layout(binding = 0) uniform sampler2D picture;"
SIZED = "layout(constant_id = 3) const uint N = 8; shared float tile[N];"


def is_zero():
    return rewritten("shader", binary(IS_ZERO), [EXACT])


def pair(source):
    return paired("shader", *map(binary, sides(source)), ("original", "rewrite"))


def uncached(pool):
    return pool.view(settings=replace(pool.settings, cache=False))


def with_settings(pool, **changes):
    return pool.view(settings=replace(pool.settings, **changes))


def remove(folder, kind):
    for path in folder.glob(f"*.{kind}"):
        path.unlink()


SHADERS = {
    "compute": (is_zero, "same", {}),
    "epsilon": (lambda: rewritten("shader", binary(IS_ZERO), [EPSILON]), "intended", {}),
    "partly undefined": (lambda: pair(compute("dst[i] = <<x == 0.0|abs(x) <= 0.0>> ? 1.0 : sqrt(x);")), "same", {}),
    "unobserved": (lambda: pair(compute("dst[i] = i * i % 4u == 2u ? <<x * 2.0|x + x>> : x;")), "unexercised", {}),
    "one at a time": (lambda: pair(compute("dst[0] += <<x == 0.0|abs(x) <= 0.0>> ? 1.0 : 2.0;")), "same", {}),
    "sized by a constant": (
        lambda: pair(compute("dst[i] = float(<<i % N == 0u|i % N < 1u>>) + float(tile.length());", SIZED)),
        "same",
        {},
    ),
    "textured": (
        lambda: pair(fragment("color = texture(picture, uv) + float(<<uv.x == 0.0|abs(uv.x) <= 0.0>>);", TEXTURE)),
        "same",
        {"details": True},
    ),
    "vertex": (lambda: pair(vertex("if (<<p.gain == 0.0|abs(p.gain) <= 0.0>>) shade.x = 3.0;")), "same", {}),
    "rounding": (
        lambda: pair(compute("dst[i] = <<x / 3.0|x * 0.33333334>>;")),
        "same",
        {"tolerance": Tolerance(vulkan=True)},
    ),
    "pinned": (lambda: replace(is_zero(), pins=Pins(values={"p.gain": np.array(2.5)})), "same", {}),
}


@pytest.mark.parametrize("name", SHADERS)
@pytest.mark.sampled
def test_a_second_run_only_runs_the_two_modules(name, pool, folder, searches):
    make, verdict, settings = SHADERS[name]
    pool = with_settings(pool, **settings)
    (first,) = examine(make(), pool)
    assert (first.verdict, kinds(folder)) == (verdict, BOTH)
    plain_runs = pool.watch.plain
    pool.watch.reset()
    assert examine(make(), pool) == [first]
    assert (pool.watch.plain, pool.watch.instrumented) == (plain_runs, 0)
    remove(folder, "TapedCheck")  # the inputs alone give the same Result too
    assert examine(make(), pool) == [first]
    assert len(searches) == 1


def test_the_cache_changes_no_result_and_can_be_turned_off(pool, folder, searches, monkeypatch):
    without = examine(is_zero(), uncached(pool))
    assert not folder.exists()
    assert examine(is_zero(), pool) == without
    examine(is_zero(), uncached(pool))
    monkeypatch.setenv("GPUVAL_NO_CACHE", "1")
    examine(is_zero(), pool)
    assert len(searches) == 4


def test_another_device_takes_the_inputs_and_screens_them_itself(pool, swiftshader, searches):
    examine(is_zero(), pool)
    elsewhere = pool.only([swiftshader])
    pool.watch.reset()
    (result,) = examine(is_zero(), elsewhere)
    assert len(searches) == 1 and pool.watch.instrumented >= 2 * result.runs
    assert [result] == examine(is_zero(), uncached(elsewhere))


def test_a_second_phone_of_one_model_repeats_the_runs_of_the_first(pool, lavapipe):
    one, other = (replace(lavapipe, name=f"adb:{serial}", remote=True, uuid=serial) for serial in "AB")
    (first,) = examine(is_zero(), pool.only([one]))
    pool.watch.reset()
    assert examine(is_zero(), pool.only([other])) == [replace(first, device="adb:B")]
    assert pool.watch.plain and not pool.watch.instrumented


def test_a_note_that_names_one_phone_is_not_given_to_another(pool, lavapipe):
    modules = replace(is_zero(), notes=("adb:A lacks a feature",))
    one, other = (replace(lavapipe, name=f"adb:{serial}", remote=True) for serial in "AB")
    for phone, is_screened in (one, True), (one, False), (other, True):
        pool.watch.reset()
        examine(modules, pool.only([phone]))
        assert bool(pool.watch.instrumented) == is_screened


def miscompile(job):
    return replace(job, modules={name: alter(module, (ignores_abs,)) for name, module in job.modules.items()})


def test_a_driver_that_has_gone_wrong_since_is_caught(pool):
    assert examine(is_zero(), pool)[0].verdict == "same"
    pool.watch.alter = lambda job: job if is_instrumented(job) else miscompile(job)
    (result,) = examine(is_zero(), pool)
    assert result.verdict == "differs"
    assert [result] == examine(is_zero(), uncached(pool))


def test_a_driver_that_crashes_now_is_caught(pool):
    def crash(job):
        if job.modules.get("shader") == is_zero().rewrite.binary:
            raise CrashError("it died")
        return job

    examine(is_zero(), pool)
    pool.watch.alter = crash
    assert examine(is_zero(), pool)[0].verdict == "crash"


def test_a_search_that_a_finding_ended_is_not_kept(pool, folder):
    assert diff(compute("dst[i] = <<x + 1.0|x - 1.0>>;"), pool).verdict == "differs"
    assert kinds(folder) == []


@pytest.mark.parametrize("failing", [3, 40])
def test_nothing_is_kept_of_a_check_in_which_a_copy_failed_once(failing, pool, folder):
    def crash_once(job):
        if is_instrumented(job) and pool.watch.instrumented >= failing:
            pool.watch.alter = lambda job: job
            raise CrashError("it died")
        return job

    pool.watch.alter = crash_once
    failures = pool.failures
    examine(is_zero(), pool)
    assert (pool.failures, kinds(folder)) == (failures + 1, [])


def test_nothing_is_kept_of_a_check_that_ran_out_of_time(pool, folder, monkeypatch):
    monkeypatch.setattr(deadline, "read_clock", lambda: 1000.0 if pool.watch.plain > 6 else 0.0)
    (result,) = examine(is_zero(), with_settings(pool, time=100.0))
    assert result.runs and "unfinished" in [doubt.kind for doubt in result.doubts]
    assert kinds(folder) == []


def test_nothing_is_kept_of_a_check_that_was_interrupted(pool, folder):
    def interrupt(job):
        if pool.watch.plain > 6:
            raise KeyboardInterrupt
        return job

    pool.watch.alter = interrupt
    with pytest.raises(KeyboardInterrupt):
        examine(is_zero(), pool)
    assert kinds(folder) == []


@pytest.mark.slow
def test_whatever_could_change_the_search_changes_the_key(pool, lavapipe, searches, monkeypatch):
    modules, pool = is_zero(), with_settings(pool, search=Search(budget=0))
    updated = replace(lavapipe, driver_version="99.0")
    changes = [
        (modules, pool),
        (pair(compute("dst[i] = <<x == 0.0|abs(x) <= 0.0>> ? 1.0 : p.bias;")), pool),
        (replace(modules, pins=Pins(ranges={"p.gain": (1.0, 2.0)})), pool),
        (replace(modules, pins=Pins(values={"p.gain": np.array(2.5)})), pool),
        (replace(modules, pins=Pins(values={"p.gain": np.array(3.5)})), pool),
        (replace(modules, tolerances={"dst": Tolerance(ulp=1)}), pool),
        (modules, with_settings(pool, search=Search(seed=1, budget=0))),
        (modules, with_settings(pool, search=Search(budget=1))),
        (modules, with_settings(pool, search=Search(budget=0, finite=True))),
        (modules, with_settings(pool, tolerance=Tolerance(atol=0.5))),
        (modules, pool.view(replace(pool.roles, steering=updated))),
    ]
    for number, (changed, view) in enumerate(changes, 1):
        examine(changed, view)
        assert len(searches) == number
    monkeypatch.setattr(entries, "build", lambda: "an edited gpuval")
    examine(modules, pool)
    assert len(searches) == len(changes) + 1


def test_a_report_or_a_time_limit_needs_no_new_search(pool, searches):
    for settings in ({}, {"details": True}, {"timeout": 50.0}, {"time": 500.0}):
        examine(is_zero(), with_settings(pool, **settings))
    assert len(searches) == 1


def test_the_inputs_to_store_are_chosen_once(pool, searches):
    def choose(**wishes):
        pairs = pairs_of(SHADERS["textured"][0]())
        chosen = choose_more_inputs(pairs, pool, InputWishes(2, observing=True, **wishes), stored=())
        return [(sample.setup, sample.with_hash().hash) for sample in chosen.samples], chosen.sight

    first = choose()
    pool.watch.reset()
    assert choose() == first
    assert (pool.watch.plain, pool.watch.instrumented) == (0, 0)
    searched = len(searches)
    choose(finite=True)
    assert len(searches) > searched
