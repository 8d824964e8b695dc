"""The builds that a project file lists for its sources."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from gpuval.base.errors import InputError
from gpuval.cases.case import check_keys
from gpuval.cases.toml import BUILD_KEYS, build_options, defines_in, texts_in, typed
from gpuval.spirv.tools.languages import LONG_STAGE_NAMES
from gpuval.spirv.tools.options import BuildOptions, parse_stage

MAX_VARIANTS = 10_000  # in one project
_MATCHED = "{*}"  # in a define, stands for what the * in the file's name matched, in capitals
_MAX_LABEL = 100


def check_variant_keys(table: Mapping[str, Any]) -> None:
    check_keys(table, ("shaders", "name", "each", "entry", *BUILD_KEYS), "variants.")
    if not table.get("shaders"):
        raise InputError('each of the variants must name its files, as in shaders = "add.comp"')


def variants_of(table: Mapping[str, Any], pattern: str, file: Path, folder: Path) -> Iterator[tuple[str, BuildOptions]]:
    """With their labels: one for each of `each`, of `entry`, of `stage`, and of every list among the defines."""
    given, name = table.get("defines", {}), typed("variants.name", table.get("name", ""), str)
    lists = {key: v for key, v in given.items() if isinstance(v, list)} if isinstance(given, dict) else {}
    fixed = defines_in({key: v for key, v in given.items() if key not in lists} if lists else given)
    choices = [[defines_in(each) for each in typed("variants.each", table.get("each", [{}]), list)]]
    choices += ([defines_in({key: value}) for value in values] for key, values in lists.items())
    entries = texts_in(table, "entry") or ("",)
    stages = [parse_stage(each) for each in texts_in(table, "stage")] or [""]
    if not 0 < (count := len(entries) * len(stages) * prod(map(len, choices))) <= MAX_VARIANTS:
        raise InputError(f"{pattern} has {count:,} variants; there must be 1 to {MAX_VARIANTS:,}")
    common, matched = build_options({**table, "defines": {}, "stage": ""}, folder), _matched(pattern, file)
    for entry, stage, parts in product(entries, stages, product(*choices)):
        varied = {key: value for part in parts for key, value in part.items()}
        build = replace(common, entry=entry, stage=stage, defines=_filled({**fixed, **varied}, matched))
        # What all the variants of a table share need not tell them apart, once the table has a name.
        shown = replace(build, defines=_filled(varied, matched)) if name else build
        stage_name = LONG_STAGE_NAMES[stage] if len(stages) > 1 and stage else ""
        yield _label([name, entry, stage_name, *(macro.removesuffix("=1") for macro in shown.macros)]), build


def _matched(pattern: str, file: Path) -> str:
    found = re.fullmatch(re.escape(Path(pattern).name).replace(r"\*", "(.*)"), file.name)
    return found[1].upper() if found and found.groups() else ""


def _filled(defines: Mapping[str, str | None], matched: str) -> dict[str, str | None]:
    return {name.replace(_MATCHED, matched): v and v.replace(_MATCHED, matched) for name, v in defines.items()}


def _label(words: list[str]) -> str:
    """Fit to be part of a file's name."""
    text = ",".join(filter(None, words))
    plain = re.sub(r"[^\w=,.+-]", "_", text, flags=re.ASCII)
    if plain == text and len(text) <= _MAX_LABEL:
        return text
    return f"{plain[: _MAX_LABEL - 9]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
