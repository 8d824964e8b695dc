import json
from pathlib import Path

import msgspec
import pytest

from gpuval.base.errors import InputError
from gpuval.report.json import write_json
from gpuval.results.result import Result
from tests.report.samples import doubted, hostile, mixed, result

SAMPLE = Path(__file__).parent / "schema-1.json"


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_every_field_of_schema_1_is_still_written(tmp_path):
    write_json(tmp_path / "new" / "report.json", mixed())
    written = json.loads((tmp_path / "new" / "report.json").read_text())
    assert holds(written, json.loads(SAMPLE.read_text()))
    assert not {"rows", "pictures", "disassembly_diff"} & written["results"][-1].keys()


def test_the_sample_reads_back_as_results():
    results = msgspec.convert(json.loads(SAMPLE.read_text())["results"], list[Result])
    assert results[:-1] == mixed()[:-1]
    assert results[-1].witness == mixed()[-1].witness


def test_each_result_has_its_doubts(tmp_path):
    write_json(tmp_path / "report.json", [result("same"), doubted()])
    written = json.loads((tmp_path / "report.json").read_text())["results"]
    assert [each["doubts"] for each in written] == [[], [{"kind": "unobservable", "text": "Coherent was dropped"}]]


def test_it_is_strict_json_whatever_the_names(tmp_path):
    write_json(tmp_path / "report.json", [hostile(), result("same", seconds=float("nan"))])
    first, second = json.loads((tmp_path / "report.json").read_bytes().decode(), parse_constant=pytest.fail)["results"]
    assert first["name"].endswith("\x1b[2J\x00\n\\xff\uffff é.frag")
    assert second["seconds"] is None


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match="folder: cannot write"):
        write_json(tmp_path / "folder", mixed())
