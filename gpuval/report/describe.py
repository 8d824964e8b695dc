"""Puts a Result into the words that all reports share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum

from gpuval.base.frame_step import FrameStep
from gpuval.report.steps import name_shaders
from gpuval.report.text import pasteable, plural
from gpuval.results.cures import Cost, Remedy
from gpuval.results.failures import THE_RUN
from gpuval.results.hazards import Hazard
from gpuval.results.places import list_places
from gpuval.results.result import (
    FINDINGS,
    THE_CAPTURE,
    DeparturePoint,
    DifferenceClass,
    Result,
    SiteEvidence,
    Verdict,
    Witness,
    exit_code,
    format_share,
)

Fact = tuple[str, str]  # a label and its text
_VERDICT_ORDER = {verdict: place for place, verdict in enumerate(Verdict)}
_FLAG = "--tolerance vulkan"
_GUESS = "a guess: running did not confirm it"
_PLACES_SHOWN = 12  # of the lines that never ran or were not observed; -v shows all
_CLASS_TEXTS = {
    DifferenceClass.BEYOND: "beyond what Vulkan allows",
    DifferenceClass.LIBERTY: f"loose handling of denormals, zeros, NaN or infinity, which {_FLAG} accepts",
    DifferenceClass.ROUNDING: f"rounding, which {_FLAG} accepts",
}


class Standing(IntEnum):
    """What a result does to the run, most urgent first."""

    FAILED = 0
    ERROR = 1
    KNOWN = 2
    DOUBT = 3
    PASSED = 4


def standing(result: Result, strict: bool) -> Standing:
    """Return what a result does to the run."""
    if result.fails(strict):
        return Standing.FAILED
    if not (result.verdict in FINDINGS or result.is_error or result.in_doubt):
        return Standing.PASSED
    if result.known:
        return Standing.KNOWN
    return Standing.ERROR if result.is_error else Standing.DOUBT


def by_urgency(results: Iterable[Result], strict: bool) -> list[Result]:
    """Sort results, the worst first. The wrong steps of a frame lead, in the order of their events."""

    def urgency(result: Result) -> tuple[Standing, bool, int, str, int]:
        step = result.step
        order = -1 if step and result.verdict in FINDINGS else _VERDICT_ORDER[result.verdict]
        return standing(result, strict), is_allowed(result), order, *((step.frame, step.event) if step else ("", 0))

    return sorted(results, key=urgency)


def class_of(result: Result) -> DifferenceClass | None:
    return result.witness.difference if result.witness and result.verdict is Verdict.DIFFERS else None


def is_allowed(result: Result) -> bool:
    """Tell whether it differs only as Vulkan allows."""
    return class_of(result) not in (None, DifferenceClass.BEYOND)


def classes_line(results: Sequence[Result]) -> str:
    """Count the results that differ, by class. Return "" if none has a class."""
    counts = Counter(class_of(result) for result in results if result.verdict is Verdict.DIFFERS)
    if not any(counts):
        return ""
    allowed = [
        (counts[DifferenceClass.ROUNDING], "by rounding"),
        (counts[DifferenceClass.LIBERTY], "by special values"),
    ]
    own = sum(1 for each in results if class_of(each) and each.witness and each.witness.own_bounds)
    beyond_vulkan = counts[DifferenceClass.BEYOND] - own
    parts = []
    if beyond_vulkan or not own:
        parts.append(f"{beyond_vulkan:,} beyond what Vulkan allows")
    if own:
        parts.append(f"{own:,} beyond gpuval's own bound, where Vulkan sets none")
    if counts[None]:
        parts.append(f"{counts[None]:,} not classed")
    if accepted := " and ".join(f"{count:,} {how}" for count, how in allowed if count):
        parts.append(f"{accepted}, which {_FLAG} accepts")
    return "; ".join(parts) + "."


def device_names(results: Iterable[Result]) -> list[str]:
    """Return the devices in order of appearance. A file that could not be read may have reached no device."""
    return list(dict.fromkeys(result.device for result in results if result.device))


def tally(results: Iterable[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])


def count_inputs(results: Iterable[Result], more: str = "") -> str:
    """Count what these results are about, as in "300 steps and 12 shaders". `more` goes before each noun."""
    is_step = {result.name: bool(result.step) for result in results}
    steps = sum(is_step.values())
    counts = [(count, noun) for count, noun in ((steps, "step"), (len(is_step) - steps, "shader")) if count]
    return " and ".join(plural(count, more + noun) for count, noun in counts or [(0, "shader")])


def conclusion(results: Sequence[Result], strict: bool) -> str:
    """Return the closing line, which agrees with the exit code."""
    if not results:
        return "NOTHING CHECKED: no results"
    word = ("OK", "FAILED", "ERROR")[exit_code(results, strict)]
    nothing_ran = all(
        result.verdict in (Verdict.UNSUPPORTED, Verdict.UNCHANGED, Verdict.ERROR) and not result.runs
        for result in results
    )
    # A driver that died or was lost had started on the shader, though no run came to its end.
    ending = "no run was completed" if any(result.driver_failed for result in results) else "nothing ran"
    if nothing_ran and not any(result.verdict is Verdict.ERROR for result in results):
        word = "NOTHING CHECKED" if word != "FAILED" else word
    known = sum(standing(result, strict) is Standing.KNOWN for result in results)
    inputs = count_inputs(result for result in results if result.device or result.name != THE_RUN)
    devices = device_names(results)
    where = "" if not devices else f" on {devices[0] if len(devices) == 1 else plural(len(devices), 'device')}"
    line = f"{word}: {tally(results)}{f' ({known:,} known)' if known else ''}; {inputs}{where}"
    if out_of_time := len({result.name for result in results if result.out_of_time}):
        line += f"; {out_of_time:,} ran out of time"
    return f"{line}; {ending}" if nothing_ran else line


def evidence(result: Result) -> str:
    """Say in one line how much was tested."""
    parts = []
    ran = sum(site.executed for site in result.sites)
    if result.sites and (ran or not is_cut_short(result)):  # a run that died cannot tell what it reached
        parts.append(f"{ran:,} of {plural(len(result.sites), 'site')} ran")
    if counted := [site for site in result.sites if site.flips is not None and site.executions]:
        flips = sum(site.flips or 0 for site in counted)
        parts.append(f"{flips:,} of {plural(sum(site.executions for site in counted), 'outcome')} flipped")
    if result.blocks and (result.blocks[0] or not is_cut_short(result)):
        parts.append(f"{result.blocks[0]:,} of {plural(result.blocks[1], 'block')} ran")
    if result.observed:
        parts.append(f"{result.observed[0]:,} of {plural(result.observed[1], 'value')} observed")
    if result.compared_share is not None:
        parts.append(f"{format_share(result.compared_share)} of written outputs compared")
    if result.runs:
        parts.append(plural(result.runs, "run"))
    return ", ".join(parts)


def is_cut_short(result: Result) -> bool:
    """Tell whether a run may have ended before it could tell which code it reached."""
    return result.out_of_time or result.verdict in (Verdict.CRASH, Verdict.TIMEOUT, Verdict.ERROR)


def site_line(site: SiteEvidence, cut_short: bool) -> str:
    place = f"{site.location}: {site.description}" if site.location else site.description
    if not site.executed:
        return f"{place}; {'not seen to run' if cut_short else 'never ran'}"
    parts = [f"ran {plural(site.executions, 'time')}" if site.executions else "ran"]
    if site.observed is False:
        parts.append("not observed")
    if site.operands:
        parts.append(f"operands {', '.join(site.operands)}")
    if site.outcomes:
        parts.append("both outcomes" if len(set(site.outcomes)) == 2 else f"always {str(site.outcomes[0]).lower()}")
    if site.flips is not None:
        parts.append(f"{site.flips:,} flipped")
    return "; ".join([place, *parts])


def _departure_text(departure: DeparturePoint) -> str:
    lines = []
    if departure.instruction:
        lines.append(f"{departure.instruction} at {departure.location}")
    if departure.operands:
        lines.append(f"operands {', '.join(departure.operands)}")
    lines += (f"gives {value} ({side})" for side, value in zip(departure.sides, departure.results, strict=False))
    return "\n".join(filter(None, (*lines, departure.note)))


def _assignments(inputs: dict[str, str]) -> list[str]:
    return [f"{name} = {value}" for name, value in inputs.items()]


def _hazard_text(hazard: Hazard) -> str:
    kind = f"{hazard.kind}, with extreme values" if hazard.extreme else hazard.kind
    lines = [": ".join(filter(None, (hazard.location, kind, hazard.text)))]
    lines += (f"also {place}" for place in hazard.also)
    if hazard.outputs:
        lines.append(f"reaches {', '.join(hazard.outputs)}")
    if hazard.inputs:
        lines.append(f"with {', '.join(_assignments(hazard.inputs))}")
    if hazard.fix:
        lines.append(f"fix: {hazard.fix}")
    return "\n  ".join(lines)


def _hazard_facts(hazards: Sequence[Hazard], extreme: bool) -> list[Fact]:
    shown = sorted((each for each in hazards if extreme or not each.extreme), key=lambda each: each.extreme)
    found = [("hazard", _hazard_text(hazard)) for hazard in shown]
    if left := len(hazards) - len(shown):
        found.append(("extreme", f"{plural(left, 'hazard')} with extreme values, which -v shows"))
    return found


def cost_text(cost: Cost | None) -> str:
    if not cost:
        return ""
    return cost.text or (f"{cost.ratio:.2f} times the original's time" if cost.ratio is not None else "not measured")


def _remedy_text(remedy: Remedy) -> str:
    lines = [" + ".join(remedy.passes), *(f"at {site}" for site in remedy.sites)]
    if remedy.cost:
        lines.append(f"cost: {cost_text(remedy.cost)}")
    if remedy.command:
        lines.append(pasteable(remedy.command))
    return "\n  ".join(lines)


def remedies_of(result: Result) -> list[Remedy]:
    """Return the cures, the best first, and then any cure of which only the name is known."""
    told = {remedy.passes for remedy in result.remedies}
    return [*result.remedies, *(Remedy(passes=(name,)) for name in result.cures if (name,) not in told)]


def describe_outputs(witness: Witness) -> str:
    """List the outputs that differ, one to a line. Return "" if the witness's own element tells all."""
    wrong = witness.outputs
    if len(wrong) <= 1 and sum(each.differing for each in wrong.values()) <= witness.differing:
        return ""
    return "\n".join(f"{name}: {plural(each.differing, 'element')}; {each.example}" for name, each in wrong.items())


def _class_text(witness: Witness) -> str:
    """Say what explains a difference. Where the bound that it misses is not Vulkan's, say whose it is."""
    if witness.own_bounds:
        return f"beyond gpuval's own bound; Vulkan sets none for {' or '.join(witness.own_bounds)}"
    return _CLASS_TEXTS[witness.difference] if witness.difference else ""


def witness_facts(witness: Witness) -> list[Fact]:
    extent = f"{witness.differing:,} of {plural(witness.compared, 'element')}"
    if witness.counts_all_inputs:
        extent += " over all inputs"
    if size := witness.describe_size():
        extent += f", {size}"
    if witness.discarded:
        share = "all" if witness.discarded == witness.differing else f"{witness.discarded:,}"
        extent += f"; {share} in pixels that one side discards"
    needs = f"{', '.join(witness.needs)}; Vulkan lets drivers treat such values loosely" if witness.needs else ""
    return [
        ("element", witness.element),
        ("original", witness.original),
        ("rewrite", witness.rewrite),
        ("expected", witness.expected),
        ("differing", extent if witness.compared else ""),
        ("outputs", describe_outputs(witness)),
        ("class", _class_text(witness)),
        ("source", f"{witness.location} ({_GUESS})" if witness.location_is_guess else witness.location),
        ("departs", _departure_text(witness.departure) if witness.departure else ""),
        ("known bug", witness.known_bug),
        ("inputs", "\n".join(_assignments(witness.inputs))),
        ("needs", needs),
        ("first pass", witness.first_pass),
        ("reduced", str(witness.reduced or "")),
        ("bundle", witness.bundle),
    ]


def label_sides(witness: Witness) -> dict[str, str]:
    """Return the labels for a witness's values where one of them is a frame's, by the field that each replaces."""
    if witness.original_from.startswith(THE_CAPTURE):
        return {"original": "captured", "expected": "here"}
    if witness.expected_from.startswith(THE_CAPTURE):
        return {"original": "original" if witness.rewrite else "here", "expected": "captured"}
    return {}


def _labelled_witness_facts(result: Result, witness: Witness) -> list[Fact]:
    """Return a witness's facts. Where it sets a capture against a device, say which device gave each value."""
    labels = label_sides(witness)
    # In `compare`, the result may be the capture's own, and then only the witness names the device at hand.
    at_hand = witness.expected_from if labels.get("expected") == "here" else result.device
    devices = {"captured": result.step.captured_on if result.step else "", "here": at_hand}
    found = []
    for field, text in witness_facts(witness):
        label = labels.get(field, field)
        found.append((label, f"{text}, on {devices[label]}" if text and devices.get(label) else text))
    return found


def step_facts(step: FrameStep | None) -> list[Fact]:
    """Say where a step is in its frame, in the terms of RenderDoc's event browser."""
    if not step:
        return []
    found = [("event", f"{step.event}: {step.call}"), ("markers", " > ".join(step.markers))]
    return [*found, ("shaders", name_shaders(step))]


def facts(result: Result, site_limit: int | None = None, extreme: bool = False) -> list[Fact]:
    """Return all that there is to say after the reason.

    Sites on the line at fault come first, and then those that never ran. A limit of 0 leaves sites out. Hazards that
    need extreme values are only counted, unless `extreme`.
    """
    blamed = result.witness.location if result.witness else ""
    ordered = sorted(result.sites, key=lambda site: (not blamed or site.location != blamed, site.executed))
    sites = [site_line(site, is_cut_short(result)) for site in ordered[:site_limit]]
    if sites and (more := len(result.sites) - len(sites)):
        sites.append(f"and {more:,} more")
    found = [
        *step_facts(result.step),
        *_standing_facts(result),
        *(("cure", _remedy_text(remedy)) for remedy in remedies_of(result)),
        ("cost", cost_text(result.cost)),
        *_hazard_facts(result.hazards, extreme),
        *(_labelled_witness_facts(result, result.witness) if result.witness else []),
        ("tested", evidence(result)),
        *_missed_facts(result, None if site_limit is None else _PLACES_SHOWN),
        ("sites", "\n".join(sites)),
        *(("note", note) for note in result.notes),
        ("repeat", pasteable(result.command)),
        ("accept", pasteable(result.accept)),
        ("to cure", pasteable(result.cure)),
    ]
    return [fact for fact in found if fact[1]]


def remarks(result: Result) -> list[Fact]:
    """Return the facts that have no section of their own on the page."""
    found = [*_standing_facts(result), ("tested", evidence(result)), *_missed_facts(result, _PLACES_SHOWN)]
    found += (("note", note) for note in result.notes)
    return [fact for fact in found if fact[1]]


def _missed_facts(result: Result, most: int | None) -> list[Fact]:
    """Name the lines that never ran, and those that ran unobserved. A finding ends the search, so it has neither."""
    if result.verdict in FINDINGS:
        return []
    return [("never ran", list_places(result.never_ran, most)), ("unobserved", list_places(result.unobserved, most))]


def _legal_text(witness: Witness) -> str:
    lines = [
        f"{witness.element} is {witness.original} here, and {witness.expected} by {witness.expected_from}",
        f"Vulkan allows both; {witness.differing:,} of {plural(witness.compared, 'element')} are this far apart",
    ]
    if witness.location:
        lines.append(f"decided at {witness.location}")
    return "\n".join(lines)


def _standing_facts(result: Result) -> list[Fact]:
    return [
        ("known", result.known),
        ("flaky", "the verdict changed between tries" if result.flaky else ""),
        ("workaround", result.workaround),
        ("legal", _legal_text(result.legal_difference) if result.legal_difference else ""),
        *(("doubt", doubt.text) for doubt in result.doubts if doubt.text not in result.reason),
    ]
