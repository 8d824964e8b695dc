"""Results for CI servers: a suite for each device, a case for each shader, and a class for the steps of each."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gpuval.base.files import write_output
from gpuval.report.describe import Standing, facts, standing
from gpuval.report.steps import name_shaders
from gpuval.report.text import printable, printable_lines
from gpuval.results.result import Result
from gpuval.results.run_record import RunRecord

SITES_SHOWN = 20
_TAGS = {Standing.FAILED: "failure", Standing.ERROR: "error", Standing.KNOWN: "skipped", Standing.DOUBT: "skipped"}


def write_junit(path: Path, results: Sequence[Result], *, strict: bool = False, run: RunRecord | None = None) -> None:
    by_device: dict[str, list[Result]] = {}
    for result in results:
        by_device.setdefault(result.device, []).append(result)
    root = Element("testsuites", _totals(results, strict), name="gpuval")
    for name, members in by_device.items():
        device = printable(name) or "gpuval"
        suite = SubElement(root, "testsuite", _totals(members, strict), name=device)
        if run:
            _describe(suite, run.only(name))
        by_class: dict[str, list[Element]] = {}
        for result in members:
            class_name = _name_class(result, device)
            by_class.setdefault(class_name, []).append(_case(result, class_name, strict))
        suite.extend([case for cases in by_class.values() for case in cases])
    indent(root)
    write_output(path, tostring(root, encoding="utf-8", xml_declaration=True) + b"\n")


def _describe(suite: Element, run: RunRecord) -> None:
    """Like devices of a farm share a suite, so their hosts and serials are listed with commas."""
    told = {"gpuval.version": run.version, "gpuval.build": run.build, "gpuval.command": run.command}
    for field in ("host", "serial", "model", "driver", "driver_version"):
        values = dict.fromkeys(getattr(device, field) for device in run.devices)
        told[f"device.{field}"] = ", ".join(filter(None, values))
    suite.set("timestamp", run.time.removesuffix("Z"))  # JUnit's schema allows no time zone
    suite.set("hostname", printable(told["device.host"]) or "localhost")
    properties = SubElement(suite, "properties")
    for name, value in told.items():
        SubElement(properties, "property", name=name, value=printable(value))


def _totals(results: Sequence[Result], strict: bool) -> dict[str, str]:
    tags = Counter(_TAGS.get(standing(result, strict)) for result in results)
    return {
        "tests": str(len(results)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def _name_class(result: Result, device: str) -> str:
    parts = ["gpuval", device]
    if result.step:
        parts += [printable(result.step.frame), printable(name_shaders(result.step)) or "no shader"]
    # Jenkins takes the dots in a class name for packages, and device names hold version numbers.
    return ".".join(part.replace(".", "_") for part in parts)


def _case(result: Result, class_name: str, strict: bool) -> Element:
    case = Element("testcase", classname=class_name, name=printable(result.name), time=f"{result.seconds:.3f}")
    headline = f"{result.verdict}: {result.reason}" if result.reason else str(result.verdict)
    lines = printable_lines("\n".join([headline, *(f"{label}: {text}" for label, text in facts(result, SITES_SHOWN))]))
    rank = standing(result, strict)
    if rank is Standing.PASSED:
        body = SubElement(case, "system-out")
    else:
        message = f"known failure ({printable(result.known)}): {lines[0]}" if rank is Standing.KNOWN else lines[0]
        body = SubElement(case, _TAGS[rank], message=message)
        if rank <= Standing.ERROR:
            body.set("type", str(result.verdict))
    body.text = "\n".join(lines)
    return case
