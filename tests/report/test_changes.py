"""`gpuval changes`: two runs side by side."""

import json
from itertools import product
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.report.json import write_json
from gpuval.results.changes import changes_between
from gpuval.results.hazards import Hazard
from gpuval.results.result import FINDINGS, Doubt, DoubtKind, Result, Verdict, Witness, WrongOutput
from gpuval.results.run_record import DeviceDetails, this_run
from gpuval.results.saved_report import SavedReport, read_report
from tests.processes import copies
from tests.support import ROOT

VERSION_1 = Path(__file__).with_name("schema-1.json")


def one(verdict, name="a", device="GPU", ulp=None, **more):
    witness = ulp and Witness(element="v", max_ulp=ulp)
    return Result(name=name, device=device, verdict=Verdict(verdict), witness=witness, **more)


def between(old, new, strict=False):
    steady = one("same", "steady")
    changes = changes_between(*(SavedReport((steady, *filter(None, [each]))) for each in (old, new)))
    return next(each.kind for each in changes.results if each.name == "a"), changes.exit_code(strict)


@pytest.mark.parametrize(
    ("old", "new", "kind", "code"),
    [
        (one("same"), one("same"), "as before", 0),
        (one("same"), one("differs"), "newly failing", 1),
        (one("same"), one("differs", known="listed"), "newly failing", 0),
        (one("differs", known="listed"), one("differs"), "newly failing", 1),
        (one("error"), one("crash"), "newly failing", 1),
        (None, one("timeout"), "newly failing", 1),
        (None, one("same"), "new", 0),
        (one("differs"), None, "gone", 1),
        (one("differs"), one("same"), "cured", 0),
        (one("differs"), one("unsupported"), "no longer tested", 1),
        (one("differs"), one("unsupported", known="listed"), "no longer tested", 0),
        (one("same"), one("unchanged"), "no longer tested", 1),
        (one("differs"), one("fixed", doubts=(Doubt(DoubtKind.UNJUDGED, "?"),)), "new doubt", 0),
        (one("differs", ulp=4), one("differs", ulp=2), "still failing", 0),
        (one("differs", ulp=1), one("differs", ulp=2**31), "fails worse", 1),
        (one("differs"), one("crash"), "fails worse", 1),
        (one("same"), one("fixed"), "other verdict", 0),
    ],
)
def test_kinds(old, new, kind, code):
    assert between(old, new) == (kind, code)


def wrong(**outputs):
    told = {name: WrongOutput(differing=n, distance=far, not_finite=odd) for name, (n, far, odd) in outputs.items()}
    return replace(one("differs"), witness=Witness(element="v", max_ulp=900, outputs=told))


@pytest.mark.parametrize(
    ("new", "kind"),
    [
        (wrong(big=(10, 900, 0), small=(19, 1, 0)), "still failing"),
        (wrong(small=(10, 1, 0)), "still failing"),
        (wrong(big=(10, 900, 0), small=(10, 2, 0)), "fails worse"),
        (wrong(big=(21, 900, 0)), "fails worse"),
        (wrong(big=(10, 900, 1)), "fails worse"),
        (wrong(other=(1, 1, 0)), "fails worse"),
    ],
)
def test_one_wrong_output_does_not_hide_another(new, kind):
    assert between(wrong(big=(10, 900, 0), small=(10, 1, 0)), new)[0] == kind
    assert between(wrong(), new)[0] == "still failing"


def test_a_second_hazard_of_one_kind_is_worse():
    race = Hazard(kind="race", location="a:1", text="")
    assert between(one("fragile", hazards=(race,)), one("fragile", hazards=(race, race))) == ("fails worse", 1)


@pytest.mark.parametrize(
    ("flags", "kind"), [("--ulp 4", "new doubt"), ("--finite", "new doubt"), ("-p x -d 1", "cured"), ("'", "cured")]
)
def test_a_pass_under_other_options_is_no_cure(flags, kind):
    old, new = one("differs", command="gpuval check a"), one("same", command=f"gpuval check a {flags}")
    assert between(old, new, strict=True) == (kind, kind != "cured")


def test_a_file_is_paired_however_it_was_found():
    def report(**paths):
        return SavedReport(tuple(one("same", name, command=f"gpuval check {path}") for name, path in paths.items()))

    assert changes_between(report(typed="./s/a"), report(a="s/a")).exit_code(False) == 0
    assert changes_between(report(a="old/a"), report(a="new/a")).exit_code(False) == 0
    assert changes_between(report(typed="s/a", a="t/a"), report(a="s/a")).exit_code(False) == 1


def test_integers_that_go_further_wrong_in_real_runs(cli, tmp_path, lavapipe):
    def shader(name, value):
        (tmp_path / name).write_text(
            "#version 450\nlayout(local_size_x = 8) in; layout(binding = 0) buffer B { int tag[]; };\n"
            f"void main() {{ tag[gl_GlobalInvocationID.x] = {value}; }}"
        )

    shader("a.comp", -2_000_000_000)
    for path, value in (("old.json", -1_999_999_999), ("new.json", 2_000_000_000)):
        shader("b.comp", value)
        cli("diff", "a.comp", "b.comp", "-d", lavapipe.index, "--json", path, "--seed", len(str(value)))
    done = cli("changes", "old.json", "new.json")
    assert done.returncode == 1 and "tag is off by up to 4,000,000,000 steps, and was by 1" in done.stdout
    assert "the second run is with --seed 10, without --seed 11" in done.stdout


def test_strict_fails_on_a_new_doubt():
    assert [between(one("same"), one("intended"), strict)[1] for strict in (False, True)] == [0, 1]


def test_a_finding_is_never_lost_to_a_run_that_did_not_test_it():
    untested = ("error", "unsupported", "unstable", "unexercised", "unchanged", None)
    for old, new in product((*FINDINGS, "same", "fixed", "intended", "portable"), untested):
        assert between(one(old), new and one(new))[1] == 1


def test_two_runs_that_tested_nothing_are_not_green():
    stopped = SavedReport((one("error", "the run", ""),))
    assert changes_between(stopped, stopped).exit_code(False) == 2
    assert changes_between(SavedReport(()), SavedReport((one("same"),))).exit_code(False) == 2


def report_on(*devices):
    details = [
        DeviceDetails(name=name, model=name.split(" [")[0], driver_version=version, serial=serial)
        for name, version, serial in devices
    ]
    return SavedReport(tuple(one("same", device=each.name) for each in details), this_run(details))


@pytest.mark.parametrize(
    ("old", "new", "pairs"),
    [
        ([("pipe (LLVM 15.0)", "22", "")], [("pipe (LLVM 23.1)", "26", "")], [(0, 0)]),
        ([("pipe (15.0)", "22", ""), ("pipe (23.1)", "26", "")], [("pipe (23.1)", "26", "")], [(1, 0), (0, None)]),
        ([("Mali [32]", "32", ""), ("Mali [44]", "44", "")], [("Mali", "44", "")], [(1, 0), (0, None)]),
        ([("NAVI10", "23", "uuid")], [("RX 5700", "24", "uuid")], [(0, 0)]),
        ([("Mali-G77", "32", "")], [("Mali-G78", "32", "")], [(0, None), (None, 0)]),
        ([("adb:10.0.0.1:5", "1", "10.0.0.1:5")], [("adb:10.0.0.2:5", "1", "10.0.0.2:5")], [(0, None), (None, 0)]),
    ],
)
def test_devices_are_paired_across_a_driver_update_and_no_further(old, new, pairs):
    changes = changes_between(report_on(*old), report_on(*new))
    names = [
        tuple(None if at is None else side[at][0] for side, at in zip((old, new), pair, strict=True)) for pair in pairs
    ]
    assert [(each.before, each.after) for each in changes.devices] == names
    assert changes.exit_code(False) == (len(pairs) > 1)


def test_reports_of_the_first_release(tmp_path):
    old = read_report(VERSION_1)
    write_json(tmp_path / "new.json", [replace(each, verdict=Verdict.SAME) for each in old.results], run=this_run())
    kinds = {(each.before, each.kind) for each in changes_between(old, read_report(tmp_path / "new.json")).results}
    assert {("differs", "cured"), ("same", "as before")} <= kinds
    probe = read_report(ROOT / "tests" / "probe" / "schema-1.json")
    (device,) = changes_between(probe, probe).devices
    assert device.driver_before == probe.devices[0].driver


@pytest.mark.parametrize(
    "text", ["", "[]", '{"schema": 1}', '{"schema": 1, "results": [{}]}', '{"schema": 2}', "[" * 9999]
)
def test_what_is_no_report_is_named(tmp_path, text):
    (tmp_path / "odd.json").write_text(text)
    with pytest.raises(InputError, match=r"odd\.json: "):
        read_report(tmp_path / "odd.json")


@pytest.mark.slow
def test_a_driver_update_on_real_drivers(cli, tmp_path, lavapipe, system_lavapipe):
    copies(tmp_path / "in", 1)
    (tmp_path / "in" / "fma.comp").write_bytes((ROOT / "shaders" / "fma-residue.comp").read_bytes())
    assert cli("bless", "in", "--finite", "-d", system_lavapipe.index).returncode == 0
    for path, device in (("old.json", system_lavapipe), ("new.json", lavapipe)):
        cli("check", "in", "--tolerance", "exact", "-p", "none", "-d", device.index, "--json", path)

    done = cli("changes", "old.json", "new.json", "--json", "changes.json")
    assert done.returncode == 1 and done.stdout.endswith("FAILED: 1 newly failing, 1 as before\n")
    assert f"lavapipe {system_lavapipe.driver_version} -> lavapipe {lavapipe.driver_version}" in done.stdout
    first = json.loads((tmp_path / "changes.json").read_text())["changes"][0]
    assert (first["kind"], first["name"], first["after"]) == ("newly failing", "fma.comp", "differs")
    back = cli("changes", "new.json", "old.json")
    assert back.returncode == 0 and back.stdout.endswith("OK: 1 cured, 1 as before\n")
    assert cli("changes", "old.json", "new.json", "--json", "old.json").returncode == 2


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        (["s/a.comp"], ["/lab/s/a.comp"], ["still failing"]),
        (["/lab/a.comp", "/lab/s/a.comp"], ["a.comp", "s/a.comp"], ["still failing"] * 2),
        (["s/a.comp"], ["/lab/ts/a.comp"], ["newly failing", "gone"]),
        (["a.comp"], ["/lab/s/a.comp", "/lab/t/a.comp"], ["newly failing"] * 2 + ["gone"]),
    ],
)
def test_a_file_is_paired_with_its_absolute_path_unless_two_could_be_meant(old, new, kinds):
    reports = (
        SavedReport(tuple(one("differs", path, command=f"gpuval check {path}") for path in paths))
        for paths in (old, new)
    )
    assert [each.kind for each in changes_between(*reports).results] == kinds
