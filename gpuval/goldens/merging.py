"""Joins the two sides of a golden that git could not merge, so that no device's record is lost.

Two branches that each bless one device conflict in golden.json. Their archives of values have different names, so
both are still there.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.goldens.recording import DeviceRecord, Recording, Scope, StoredInput, StoredOutputs

# With git's diff3 style, the common ancestor's lines stand between the two sides.
_CONFLICT = re.compile(
    r"^<{7,}.*\n(?P<ours>(?s:.*?))(?:^\|{7,}.*\n(?s:.*?))?^={7,}\r?\n(?P<theirs>(?s:.*?))^>{7,}.*\n?", re.MULTILINE
)


def has_conflict(text: str) -> bool:
    """Tell whether a text holds any of git's conflict markers."""
    return re.search(r"^(<{7}|={7}|>{7})", text, re.MULTILINE) is not None


def split_conflict(text: str) -> tuple[str, str]:
    """Return the text as each of the two branches has it."""
    return _CONFLICT.sub(r"\g<ours>", text), _CONFLICT.sub(r"\g<theirs>", text)


class Merged(NamedTuple):
    """A golden with the records of both sides."""

    golden: Recording
    outdated: list[DeviceRecord]  # those of a side that was blessed before an edit which changed the outputs
    contested: list[DeviceRecord]  # of devices for which the two sides have different values; the golden has one side's


def merge_goldens(ours: Recording, theirs: Recording, shader: str) -> Merged:
    """Join two goldens of one shader. `shader` is the hash of its source as it is now."""
    only_theirs_is_current = theirs.shader == shader and ours.shader != shader
    if not ours.samples or (theirs.samples and only_theirs_is_current):
        ours, theirs = theirs, ours  # start from the side that has values for the present source
    same_shader = (ours.shader, ours.code) == (theirs.shader, theirs.code)
    if same_shader and theirs.samples and _only_one_side_added_devices(ours, theirs):
        # git merged the line with the shader's hash into both sides. The branch that changed the values without
        # adding a device is the one that made an edit.
        ours, theirs = sorted((ours, theirs), key=lambda side: len(side.records))
        same_shader = False
    # If the two sides blessed different shaders, their records go together only if their base records agree.
    if not (same_shader or _give_same_values(ours, ours.records[0], theirs, theirs.records[0])):
        devices = {record.made_on for record in ours.records}
        outdated = [each for each in theirs.records if each.made_on not in devices and not each.failure]
        return Merged(ours, outdated, contested=[])
    known = {sample.hash for sample in ours.samples}
    samples = (*ours.samples, *(sample for sample in theirs.samples if sample.hash not in known))
    records = {record.made_on: _align(record, ours, samples) for record in ours.records}
    contested = []
    for record in theirs.records:
        if record.failure:
            continue
        own = next((each for each in ours.records if each.made_on == record.made_on), None)
        if not own:
            scope = _choose_scope(record, records.values())
            records[record.made_on] = replace(_align(record, theirs, samples), scope=scope)
        elif not _give_same_values(ours, own, theirs, record):
            contested.append(own)
    return Merged(replace(ours, samples=samples, records=tuple(records.values())), outdated=[], contested=contested)


def _only_one_side_added_devices(ours: Recording, theirs: Recording) -> bool:
    one, other = ({record.made_on for record in side.records} for side in (ours, theirs))
    return one < other or other < one


def _choose_scope(newcomer: DeviceRecord, present: Iterable[DeviceRecord]) -> Scope:
    """Return the scope for a record of the other side. It is narrowed to its own driver if its scope is taken.

    Two records of one scope cannot both serve a device.
    """
    is_taken = any(
        each.scope == newcomer.scope and each.made_on.is_like(newcomer.made_on, each.scope) for each in present
    )
    return "driver" if is_taken else newcomer.scope


def _get_answers_by_input(golden: Recording, record: DeviceRecord) -> dict[str, StoredOutputs | None]:
    return {sample.hash: answer for sample, answer in zip(golden.samples, record.answers, strict=False)}


def _align(record: DeviceRecord, golden: Recording, samples: tuple[StoredInput, ...]) -> DeviceRecord:
    """Return the record with an answer for each of these inputs, and None for those that its own golden lacked."""
    if record.failure:
        return record
    answers = _get_answers_by_input(golden, record)
    return replace(record, answers=tuple(answers.get(sample.hash) for sample in samples))


def _give_same_values(ours: Recording, first: DeviceRecord, theirs: Recording, second: DeviceRecord) -> bool:
    """Tell whether two records share an input, and are the same to the bit on all that they share."""
    one, other = _get_answers_by_input(ours, first), _get_answers_by_input(theirs, second)
    shared = one.keys() & other.keys()
    return bool(shared) and all(_digest(one[key]) == _digest(other[key]) for key in shared)


def _digest(answer: StoredOutputs | None) -> dict[str, str]:
    return {name: member.digest for name, member in answer.outputs.items()} if answer else {}
