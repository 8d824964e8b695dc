"""The packages import only what docs/architecture.md says they do."""

import ast
import re

import pytest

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
def test_imports(package):
    above = list(TABLE)[: list(TABLE).index(package)]
    allowed = above * TABLE[package].startswith("all above") + re.findall(r"`([\w.]+)`", TABLE[package])
    prefixes = tuple(f"gpuval.{name}." for name in ("base", package, *allowed))
    ours = {name for name in imports_of(package) if name.startswith("gpuval.")}
    assert {name for name in ours if not f"{name}.".startswith(prefixes)} == set()
