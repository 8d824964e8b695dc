"""Reads a case from a TOML file. A case is data: it cannot name a program or a Python file to run."""

import re
import shlex
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gpuval.base.errors import InputError
from gpuval.base.files import read_text
from gpuval.cases.case import MAX_NESTING, Case, check_keys, check_tolerance, counts_of, named_values
from gpuval.compare.arrays import Tolerance
from gpuval.spirv.reflect.places import Remap
from gpuval.spirv.tools.options import BuildOptions, parse_defines, parse_stage

CASE_VERSION = 1
MAX_CASE_BYTES = 16 << 20
T = TypeVar("T")

BUILD_KEYS = ("defines", "includes", "stage", "target_env", "waive")
_Counts = int | str | tuple[int | str, ...]
_TYPES: dict[str, Any] = {
    "version": int,
    "shader": str,
    "passes": str | tuple[str, ...],
    "rewrite": str,
    "entry": str,
    "dispatch": _Counts,
    "framebuffer": _Counts,
    "vertex": str,
    "vertex_rewrite": str,
    "linked": bool,
    "remap": bool | dict,
    "vertices": int,
    "instances": int,
    "filter": str,
    "golden": bool,
    **dict.fromkeys(("inputs", "sizes", "formats", "expect", "tolerance"), dict),
}
_BOUNDS = [bound.name for bound in fields(Tolerance)]


def read_toml(path: Path, make: Callable[[dict[str, Any]], T]) -> T:
    """Every error names the file."""
    text = read_text(path, MAX_CASE_BYTES)
    try:
        return make(tomllib.loads(text))
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}{_cause(text, str(error))}") from None


def _cause(text: str, complaint: str) -> str:
    """What stands where tomllib stopped. A character that was pasted in may look like the right one."""
    if not (at := re.search(r"line (\d+), column (\d+)\)$", complaint)):
        return ""
    line = text.replace("\r\n", "\n").split("\n")[int(at[1]) - 1]
    if "\r" in line:
        return "; its lines end in CR alone, so save it with LF or CRLF"
    if not (found := line[int(at[2]) - 1 :][:1]).isascii():
        return f"; that character is U+{ord(found):04X} {unicodedata.name(found, '')}".rstrip()
    return f", in {line.strip()[:60]!r}"


def typed(key: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{key}: {str(error).replace('`$', f'`{key}')}") from None


def read_case(path: Path) -> Case:
    return read_toml(path, lambda document: _case(document, path.parent))


def _case(document: dict[str, Any], folder: Path) -> Case:
    if (version := document.pop("version", CASE_VERSION)) != CASE_VERSION:
        raise InputError(f"case version {version!r} is not one that this gpuval knows; upgrade gpuval")
    check_keys(document, (*_TYPES, *BUILD_KEYS))
    if "shader" not in document:
        raise InputError('a case must name its shader above any [table], as in shader = "blur.frag"')
    given = {key: typed(key, value, _TYPES[key]) for key, value in document.items() if key in _TYPES}
    for key in given.keys() & {"passes", "dispatch", "framebuffer"}:
        given[key] = _tuple(given[key]) if key == "passes" else counts_of(key, given[key])
    for key in given.keys() & {"shader", "rewrite", "vertex", "vertex_rewrite"}:
        if "\0" in given[key]:
            raise InputError(f"{key}: not a file's name")
        given[key] = folder / given[key]
    for key in given.keys() & {"inputs", "expect"}:
        given[key] = named_values(key, given[key], folder)
    refuse_programs(given.get("passes", ()), "a case")
    if name := next((name for name, _ in leaves(given.get("sizes", {})) if name.endswith(".sweep")), ""):
        raise InputError(f"sizes.{name}: a size is a number or a formula; give the sweep to an input")
    given["sizes"] = {
        name: counts_of(f"sizes.{name}", typed(f"sizes.{name}", size, _Counts))
        for name, size in leaves(given.get("sizes", {}))
    }
    given["formats"] = {name: typed(f"formats.{name}", text, str) for name, text in leaves(given.get("formats", {}))}
    given["remap"] = remap_in(given.get("remap", False))
    tolerances = tolerances_in(given.get("tolerance", {}))
    given["tolerance"] = tolerances.pop("", None)
    return Case(**given, build=build_options(document, folder), tolerances=tolerances)


def remap_in(given: Any) -> Remap | None:
    """Read `true`, `false`, or a table that gives each name of the rewrite a name of the original, or numbers."""
    if not isinstance(given := typed("remap", given, bool | dict), dict):
        return {} if given else None
    targets = {
        name: typed(f"remap.{name}", each, str | bool | int | float | tuple[int | float, ...])
        for name, each in leaves(given)
    }
    return {
        name: each if isinstance(each, str) else _tuple(int(each) if isinstance(each, bool) else each)
        for name, each in targets.items()
    }


def refuse_programs(passes: tuple[str, ...], what: str) -> None:
    for spec in passes:
        if "exec:" in spec or ".py" in spec.lower():
            raise InputError(f"{what} cannot run a program or a Python file; give {spec!r} with -p")


def texts_in(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    """One text, or a list of them."""
    return _tuple(typed(key, table.get(key, ()), str | tuple[str, ...]))


def paths_in(table: Mapping[str, Any], key: str) -> list[str]:
    """As they are written on Windows too."""
    if any("\0" in text for text in texts_in(table, key)):
        raise InputError(f"{key}: not a file's name")
    return [text.replace("\\", "/") for text in texts_in(table, key)]


def build_options(table: Mapping[str, Any], folder: Path) -> BuildOptions:
    """From those of BUILD_KEYS that the table has."""
    return BuildOptions(
        env=typed("target_env", table.get("target_env", ""), str),
        defines=defines_in(table.get("defines", {})),
        includes=tuple(folder / each for each in paths_in(table, "includes")),
        waived=texts_in(table, "waive"),
        stage=parse_stage(typed("stage", table.get("stage", ""), str)),
    )


def defines_in(given: Any) -> Mapping[str, str | None]:
    """A table, a list such as ["A=1", "B"], or one text such as "A=1 B". In a table, false leaves a name undefined."""
    if isinstance(given, Mapping):
        values = {name: typed(f"defines.{name}", value, str | int | float | bool) for name, value in given.items()}
        return {name: None if v is False else "1" if v is True else str(v) for name, v in values.items()}
    try:
        return parse_defines(shlex.split(given) if isinstance(given, str) else typed("defines", given, list[str]))
    except ValueError as error:
        raise InputError(f"defines: {error}") from None


def _tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads a dotted name as tables inside tables."""
    for key, value in table.items():
        if isinstance(value, dict) and prefix.count(".") < MAX_NESTING:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def tolerances_in(table: dict[str, Any]) -> dict[str, Tolerance]:
    """By output, and under "" for all."""
    bounds: dict[str, dict[str, Any]] = {}
    for key, value in leaves(table):
        name, _, bound = key.rpartition(".")
        bounds.setdefault(name, {})[bound] = value
    tolerances = {}
    for name, given in bounds.items():
        where = f"tolerance.{name}".rstrip(".")
        check_keys(given, _BOUNDS, f"{where}.")
        tolerances[name] = typed(where, given, Tolerance)
        check_tolerance(tolerances[name])
    return tolerances
