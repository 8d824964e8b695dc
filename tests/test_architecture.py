"""The code is built as docs/architecture.md says."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import gpuval
from tests.support import ROOT

ROW = re.compile(r"^\| `(\w+)` \| [^|]+ \| ([^|]+) \|$", re.MULTILINE)
TABLE = dict(ROW.findall((ROOT / "docs" / "architecture.md").read_text().partition("## Packages")[2]))


def imports_of(package):
    for path in (ROOT / "gpuval" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_every_package_is_in_the_table():
    packages = {path.parent.name for path in (ROOT / "gpuval").glob("*/__init__.py")}
    assert packages - {"cli", "pytest_plugin"} == TABLE.keys()


@pytest.mark.parametrize("package", TABLE)
def test_a_package_imports_only_those_before_it(package):
    above = list(TABLE)[: list(TABLE).index(package)]
    allowed = above if TABLE[package] == "all above" else re.findall(r"`([\w.]+)`", TABLE[package])
    assert {name.partition(".")[0] for name in allowed} <= set(above)
    prefixes = tuple(f"gpuval.{name}." for name in ("base", package, *allowed))
    ours = {name for name in imports_of(package) if name.startswith("gpuval.")}
    assert {name for name in ours if not f"{name}.".startswith(prefixes)} == set()


SOURCES = {str(path.relative_to(ROOT)): ast.parse(path.read_text()) for path in (ROOT / "gpuval").rglob("*.py")}
PASSING = {"SAME", "PORTABLE", "FIXED", "INTENDED", "UNCHANGED"}


def nodes(kind):
    return [(path, node) for path, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def test_only_decide_makes_a_passing_verdict():
    """Other code may name one only to ask whether a verdict is that."""
    asking = {id(part) for _, compare in nodes(ast.Compare) for part in ast.walk(compare)}
    makers = {
        path
        for path, node in nodes(ast.Attribute)
        if node.attr in PASSING and ast.unparse(node.value) == "Verdict" and id(node) not in asking
    }
    assert makers == {"gpuval/verdict/decide.py", "gpuval/results/result.py"}  # the latter defines them
    by_value = [path for path, call in nodes(ast.Call) if ast.unparse(call.func) == "Verdict"]
    assert by_value == ["gpuval/report/probe.py"] * len(by_value)  # the probe asks another question


def test_nothing_branches_on_the_text_of_a_message():
    message = re.compile(r"\.reason$|(doubt|fault|cause)\.text$|^str\(error\)$")
    compares = [(path, [node.left, *node.comparators]) for path, node in nodes(ast.Compare)]
    compares += [
        (path, [call.func.value, *call.args])
        for path, call in nodes(ast.Call)
        if isinstance(call.func, ast.Attribute) and call.func.attr in ("startswith", "endswith")
    ]
    found = [
        path
        for path, sides in compares
        if any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in sides)
        and any(message.search(ast.unparse(side)) for side in sides)
    ]
    assert found == ["gpuval/runtime/kompute/backend.py"]  # Kompute tells of a lost device in no other way


def test_each_class_has_a_docstring_and_a_name_of_its_own():
    classes = nodes(ast.ClassDef)
    assert [f"{path}: {node.name}" for path, node in classes if not ast.get_docstring(node)] == []
    assert [name for name, count in Counter(node.name for _, node in classes).items() if count > 1] == []


def test_no_package_hides_a_name_of_the_public_api():
    """Importing `gpuval.x` sets the attribute `x`, which would replace a function of that name."""
    assert {Path(source).relative_to("gpuval").parts[0].removesuffix(".py") for source in SOURCES}.isdisjoint(
        gpuval.__all__
    )
