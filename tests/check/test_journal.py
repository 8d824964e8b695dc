import os
import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuval.pool.settings import Settings
from gpuval.results.result import Picture, Pixels, Result, Verdict, Witness
from gpuval.runner import journal as module
from gpuval.runner.journal import Journal, read_records
from gpuval.runner.suite import run_suite
from tests.processes import copies
from tests.support import check_tasks

PIXEL = Pixels(1, 1, bytes(16))
FINDING = Result(
    name="caf\udce9\n.comp",
    device="GPU",
    verdict=Verdict.DIFFERS,
    witness=Witness(element="v[0]", inputs={"v[0]": "nan"}),
    blocks=(1, 2),
    pictures=(Picture(name="color", original=PIXEL, rewrite=PIXEL),),
    bundle=b"\0\xff\n",
)
SETTINGS = Settings(passes=("strip-debug",))


@pytest.fixture(autouse=True)
def journals(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "cache_dir", lambda: tmp_path)
    return tmp_path / "journals"


def check(folder, devices, settings=SETTINGS, resume=True):
    """The time that each result took, which only one from the journal has twice."""
    tasks = check_tasks([str(folder)])
    journal = Journal(tasks, devices, None, settings)
    journal.resume() if resume else journal.start()
    results = [result for _, each in run_suite(tasks, devices, None, settings, 1, journal) for result in each]
    assert {result.verdict for result in results} == {"same"}
    return {(result.name, result.device, result.seconds) for result in results}


def test_only_what_changed_is_run_again(tmp_path, swiftshader, lavapipe):
    folder = copies(tmp_path / "in", 3)
    (folder / "one.glsl").write_text("#define ONE 1.0\n")
    text = (folder / "01.comp").read_text()
    (folder / "01.comp").write_text(text.replace("1.0", "ONE").replace("450\n", '450\n#include "one.glsl"\n'))
    first = check(folder, [swiftshader])
    assert check(folder, [swiftshader]) == first

    (folder / "00.comp").write_text(text)
    (folder / "one.glsl").write_text("#define ONE 2.0\n")
    (folder / "03.comp").write_text(text)
    second = check(folder, [swiftshader])
    assert [name for name, *_ in first & second] == ["02.comp"]

    both = check(folder, [lavapipe, swiftshader])
    assert second < both and len(both) == 8


def test_another_option_or_driver_or_a_plain_run_takes_nothing(tmp_path, swiftshader):
    folder = copies(tmp_path / "in", 1)
    first = check(folder, [swiftshader])
    assert not first & check(folder, [swiftshader], Settings(passes=SETTINGS.passes, timeout=11))
    assert not first & check(folder, [replace(swiftshader, driver_version="6")])
    assert first == check(folder, [swiftshader])
    assert not first & check(folder, [swiftshader], resume=False)


def test_a_torn_record_loses_only_itself(journals, swiftshader):
    def reopened():
        journal = Journal([], [swiftshader], None, SETTINGS)
        journal.resume()
        return journal

    reopened().record("whole", swiftshader, [FINDING])
    (path,) = journals.iterdir()
    whole = path.read_bytes()
    for cut in random.Random(0).sample(range(len(whole)), 40):
        path.write_bytes(whole + whole.replace(b"whole", b"torn!")[:cut])
        reopened().record("later", swiftshader, [FINDING])
        recalled = [reopened().recall(key, swiftshader) for key in ("whole", "torn!", "later")]
        assert recalled == [[FINDING], None, [FINDING]]


def test_an_error_is_tried_again(swiftshader):
    journal = Journal([], [swiftshader], None, SETTINGS)
    journal.record("key", swiftshader, [replace(FINDING, verdict=Verdict.ERROR)])
    assert journal.resume() == 0


def test_a_full_disk_costs_no_result(tmp_path, journals, swiftshader):
    tasks = check_tasks([str(copies(tmp_path / "in", 2))])
    journal = Journal(tasks, [swiftshader], None, SETTINGS)
    journal.record("key", swiftshader, [FINDING])
    (path,) = journals.iterdir()
    path.unlink()
    path.symlink_to("/dev/full")
    results = [result for _, (result,) in run_suite(tasks, [swiftshader], None, SETTINGS, 1, journal)]
    assert [result.verdict for result in results] == ["same", "same"]


def test_old_journals_are_removed(journals, swiftshader):
    journals.mkdir()
    (journals / "old.jsonl").touch()
    (journals / "new.jsonl").touch()
    os.utime(journals / "old.jsonl", (0, 0))
    Journal([], [swiftshader], None, SETTINGS).start()
    assert [path.name for path in journals.iterdir()] == ["new.jsonl"]


def test_version_1_opens_and_a_later_one_is_passed_over():
    ((_, record),) = read_records(Path(__file__).with_name("journal-1.jsonl"))
    assert (record.key, record.results) == ("sample", [FINDING])
