"""Writes the short text of a bundle that a user pastes into a bug report. It also heads the C reproducer."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuval.results.result import DifferenceClass, Witness
from gpuval.runtime.devices import Device
from gpuval.spirv.rules.lookup import find_precision_rules, find_rule_saying, find_rules_of_undefined
from gpuval.spirv.rules.rule import Rule

_LABEL_WIDTH = 12
_MOST_PLACES = 2  # of a rule, which may stand in a dozen VUIDs
_REORDERING, _SPECIAL_VALUES = "Without NoContraction", ("A denormal may be flushed", "may ignore the sign of a zero")


class Circumstances(NamedTuple):
    """What a report says of a finding, beside its witness."""

    device: Device
    robust: bool = True  # it ran with robust buffer access
    reason: str = ""  # as the verdict gives it
    blames_device: bool = False  # a reference device gives both modules the same values
    is_undefined: bool = False  # the rewrite's behaviour is undefined
    rules: tuple[str, ...] = ()  # where the specifications say so, as in `Rule.places`
    failed_version: str = ""  # "original" or "rewrite", if the driver crashed or hung on it
    has_cube: bool = False  # among its images, so that the rules for cubes may apply


def write_bug_report(name: str, witness: Witness, about: Circumstances) -> str:
    """Return the report as plain text: one labelled line for each fact."""
    device = about.device
    facts = [
        ("Shader", name),
        ("Finding", about.reason),
        ("Device", f"{device.model or device.name} ({device.vendor})"),
        ("Driver", f"{device.driver} {device.driver_version}, Vulkan {device.api_version}"),
        ("Robustness", f"robustBufferAccess is {'on' if about.robust else 'off'}"),
        *_list_values(witness),
        ("Source", witness.location + " (a guess)" * witness.location_is_guess),
        *_list_departure(witness),
        ("Known bug", witness.known_bug),
        *(("" if index else "Rule", line) for index, line in enumerate(_explain_rule(witness, about))),
    ]
    return "\n".join(format_fact(label, text) for label, text in facts if text)


def format_fact(label: str, text: str) -> str:
    """Return one line of the report. A user's text cannot start another line, or hold a control character."""
    start = f"{label}:" if label else ""
    return start.ljust(_LABEL_WIDTH) + "".join(each if each.isprintable() else " " for each in text)


def blames_original(witness: Witness) -> bool:
    """Tell whether the wrong value is the original's: there is no rewrite, or the rewrite has the expected value."""
    return bool(witness.expected) and witness.rewrite in ("", witness.expected)


def _list_values(witness: Witness) -> Iterator[tuple[str, str]]:
    if witness.compared > 1:
        yield "Element", f"{witness.element}; {witness.differing:,} of {witness.compared:,} differ"
    else:
        yield "Element", witness.element
    if witness.expected:
        yield "Expected", f"{witness.expected}, from {witness.expected_from or 'the reference'}"
    else:
        yield "Expected", f"{witness.original}, from the original shader on this device"
    if not blames_original(witness):
        yield "Got", witness.rewrite and f"{witness.rewrite}, from the rewritten shader"
    else:
        yield "Got", witness.original
    if witness.needs:
        yield "Needs", f"an input with {', '.join(witness.needs)}"


def _list_departure(witness: Witness) -> Iterator[tuple[str, str]]:
    if not (departure := witness.departure) or not departure.instruction:
        return
    operands = f" of {', '.join(departure.operands)}" if departure.operands else ""
    results = " and ".join(
        f"{value} in {side}" for value, side in zip(departure.results, departure.sides, strict=False)
    )
    parts = (f"{departure.instruction}{operands} at {departure.location}", results, departure.note)
    yield "Starts at", "; ".join(filter(None, parts))


def _explain_rule(witness: Witness, about: Circumstances) -> Iterator[str]:
    """Yield who is at fault as far as that is known, and then each rule that says so."""
    if about.failed_version:
        yield (
            f"The {about.failed_version} passed spirv-val, so a driver must not crash on it. "
            "A hang is the driver's fault only if the shader's loops end on this input."
        )
    elif about.is_undefined:
        yield "The rewritten shader is at fault, and not the driver: its behaviour is undefined."
        yield from _cite([rule for place in about.rules for rule in find_rules_of_undefined(place)])
    elif witness.difference is DifferenceClass.ROUNDING:
        yield "None is broken. Vulkan's rules of precision allow this difference."
    elif witness.difference is DifferenceClass.LIBERTY:
        yield "None is broken. Vulkan gives a device this freedom with special values."
        yield from _cite([find_rule_saying(words) for words in _SPECIAL_VALUES])
    else:
        yield from _explain_wrong_value(witness, about)


def _explain_wrong_value(witness: Witness, about: Circumstances) -> Iterator[str]:
    if witness.difference is None:
        yield "It is not known whether Vulkan's precision allows this difference."
    elif witness.own_bounds:
        yield f"None need be broken: Vulkan gives no bound for {', '.join(witness.own_bounds)}. It misses gpuval's own."
    else:
        yield "The difference is more than Vulkan's rules of precision allow."
    departure = witness.departure
    departs_between_devices = bool(departure and departure.sides != ("original", "rewrite"))
    is_between_devices = about.blames_device or witness.between_devices or departs_between_devices
    if not (is_between_devices or witness.expected):
        yield "Either the rewrite changes what the shader computes, or the driver compiles one of the two wrongly."
    is_guessed = witness.location_is_guess and not (departure and departure.results)
    instruction = re.match(r"\w*", departure.instruction if departure and not is_guessed else "")
    if instruction and (rules := find_precision_rules(instruction[0], about.has_cube)):
        yield from _cite(rules, f"For {instruction[0]}: ")
    elif instruction and instruction[0] and is_between_devices:
        yield f"{instruction[0]} must give the result that SPIR-V defines for it."
    elif witness.difference:
        yield from _cite([find_rule_saying(_REORDERING)], "The bound already grants this: ")


def _cite(rules: Sequence[Rule], before: str = "") -> Iterator[str]:
    for rule in rules:
        yield f"{before}{rule.says} [{rule.text.value}: {', '.join(rule.places[:_MOST_PLACES])}]"
