"""What the three drivers really do."""

import json
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

from gpuval.probe.advice import advice, agreements
from gpuval.probe.findings import checks
from gpuval.probe.floats import Precision
from gpuval.probe.local import probe_devices
from gpuval.probe.measure import probe_device, steps
from gpuval.probe.questions import Compare, Options, Question, Stage, Subject
from gpuval.probe.record import ProbeRecord
from gpuval.probe.sweep import chunks, sweep
from gpuval.runtime.worker import Worker
from tests.conftest import DRIVERS, driver
from tests.support import missing

SINGLE = Options(precisions=(Precision.SINGLE,))
SAMPLE = Path(__file__).parent / "schema-1.json"


@pytest.fixture(scope="module")
def records():
    return dict(zip(DRIVERS, probe_devices(list(map(driver, DRIVERS)), SINGLE, 1, Worker, lambda: None), strict=True))


@pytest.mark.slow
def test_none_has_a_bug(records):
    for record in records.values():
        assert {check.status for check in checks(record)} == {"ok", "permitted"}


@pytest.mark.slow
def test_which_epsilon_makes_them_agree(records):
    loaded, computed = agreements(list(records.values()))
    assert (loaded.epsilon, loaded.normals_moved, loaded.denormals_moved) == (1.1754944e-38, 0, 16_777_214)
    assert (computed.epsilon, computed.normals_moved) == (1e-4, 1_889_758_766)
    said = "epsilon=1e-4 makes these devices agree on computed f32 operands. It moves 1,889,758,766 normal numbers"
    assert any(line.startswith(said) for line in advice(list(records.values())))


@pytest.mark.slow
def test_a_device_agrees_with_itself(records):
    assert all(each.already for each in agreements([records["swiftshader"]] * 2))


@pytest.mark.slow
def test_only_the_pinned_lavapipe_fuses_fma(records):
    def residue(name):
        return {check.status for check in checks(records[name]) if check.subject is Subject.RESIDUE}

    assert (residue("lavapipe"), residue("swiftshader")) == ({"ok"}, {"permitted"})


@pytest.mark.slow
def test_shares_merge_into_what_one_worker_finds(records, swiftshader):
    ticks = []
    assert probe_devices([swiftshader], SINGLE, 3, Worker, lambda: ticks.append(1)) == [records["swiftshader"]]
    assert len(ticks) == steps(SINGLE)


@pytest.mark.slow
def test_a_record_and_its_options_can_cross_a_network(records):
    for value in (records["lavapipe"], SINGLE):
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=type(value)) == value


@pytest.mark.slow
def test_other_widths_show_no_bug_or_are_declined(worker):
    options = Options(precisions=(Precision.RELAXED, Precision.HALF, Precision.DOUBLE), share=(0, 7))
    found = checks(probe_device(worker, options))
    declined = {check.precision for check in found if check.status == "unsupported"}
    assert {check.status for check in found} <= {"ok", "permitted", "unsupported"}
    assert declined <= {"f16", "f64"}
    assert not declined or "llvmpipe" not in worker.device.name


@pytest.mark.parametrize("stage", [Stage.COMPUTE, Stage.FRAGMENT])
def test_a_slice_of_the_sweep(worker, stage):
    question = Question(stage, Precision.SINGLE, Subject.EVERY, Compare.ORD_EQUAL, 1e-4)
    ends = [part for floats in chunks(question) for part in (floats[:1001], floats[-1001:]) if len(floats) < 1 << 25]
    tallies = {tally.kind: tally for tally in sweep(worker, question, ends, lambda: None)}
    assert not any(tally.wrong for tally in tallies.values())
    assert (tallies["denormal"].true, tallies["NaN"].true) == (4004, 0)
    assert 0 < tallies["normal"].true < tallies["normal"].tried


def test_the_command_sweeps_every_half_and_writes_every_report(cli, lavapipe, tmp_path):
    scope = ["-d", lavapipe.index, "--precision", "f16", "--stage", "compute"]
    done = cli("probe", *scope, "--exhaustive", "--json", "p.json", "--junit", "p.xml", "--html", "page")
    assert done.returncode == 0
    assert ["compute", "f16", "abs(x)", "<", "1e-4", "2", "2,046", "1,308", "0"] in map(
        str.split, done.stdout.split("\n")
    )
    report = json.loads((tmp_path / "p.json").read_text())
    swept = [trial for trial in report["devices"][0]["trials"] if trial["question"]["subject"] == "every float"]
    assert [sum(tally["tried"] for tally in trial["tallies"]) for trial in swept] == [1 << 16] * 16
    assert report.keys() >= json.loads(SAMPLE.read_text()).keys()
    assert len(list(ElementTree.parse(tmp_path / "p.xml").iter("testcase"))) == len(report["results"]) == 16
    assert "no workaround is needed" in (tmp_path / "page" / "index.html").read_text()


def test_the_stored_sample_still_reads():
    sample = json.loads(SAMPLE.read_text())
    records = msgspec.convert(sample["devices"], list[ProbeRecord])
    assert msgspec.json.decode(msgspec.json.encode(checks(records[0]))) == sample["devices"][0]["checks"]


def test_exit_codes(cli, swiftshader, tmp_path):
    scope = ["probe", "-d", swiftshader.index, "--stage", "compute", "--precision"]
    strict = cli(*scope, "f32", "--strict", "--json", tmp_path, "--junit", "p.xml")
    assert (strict.returncode, "cannot write" in strict.stderr, (tmp_path / "p.xml").exists()) == (1, True, True)
    nothing = cli(*scope, "f64")
    assert nothing.returncode == 2
    assert "could not be judged: the device lacks shaderFloat64" in nothing.stdout


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--epsilon=nan", "an epsilon must be"), ("--timeout=0", "above zero"), ("--backend=gl", "unknown back end")],
)
def test_a_bad_option_gets_one_line(cli, lavapipe, option, cause):
    done = cli("probe", option)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


def test_its_jobs_are_clean_under_the_validation_layer(system_lavapipe):
    with Worker(system_lavapipe, timeout=60, validate=True) as worker:
        trials = probe_device(worker, Options(share=(0, 40))).trials
        if "layer is not installed" in trials[0].reason:
            missing("the validation layer")
        assert not any(trial.trouble for trial in trials)
        for stage in (Stage.COMPUTE, Stage.FRAGMENT):
            question = Question(stage, Precision.HALF, Subject.EVERY, Compare.ORD_EQUAL)
            assert sum(tally.true for tally in sweep(worker, question, [range(1)], lambda: None)) == 1
