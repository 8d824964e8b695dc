"""Results for scripts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from gpuval.base.files import write_output
from gpuval.base.not_checked import NotChecked
from gpuval.report.text import encodable
from gpuval.results.result import NOT_IN_JSON, Result
from gpuval.results.run_record import RunRecord
from gpuval.results.saved_report import SCHEMA


def plain(value: Any) -> Any:
    """Structs as dicts and lists, with text that UTF-8 can hold."""
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def write_document(path: Path, document: object) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    write_output(path, msgspec.json.format(msgspec.json.encode(plain(document)), indent=1) + b"\n")


def records_of(results: Sequence[Result]) -> list[dict[str, object]]:
    fields = [field for field in Result.__struct_fields__ if field not in NOT_IN_JSON]
    return [{field: getattr(result, field) for field in fields} for result in results]


def write_json(
    path: Path, results: Sequence[Result], not_checked: Sequence[NotChecked] = (), run: RunRecord | None = None
) -> None:
    write_document(path, {"schema": SCHEMA, "run": run, "results": records_of(results), "not_checked": not_checked})
