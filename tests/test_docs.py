import re

import pytest

from gpuval.cli.main import COMMANDS
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_documented(command, cli):
    text = "".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    flags = set(re.findall(r"--[a-z][\w-]+", cli(command, "--help").stdout)) - {"--help"}
    assert f"gpuval {command}" in text
    assert [flag for flag in sorted(flags) if flag not in text] == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([a-z_]+/[\w/]+(?:\.py)?)`", (ROOT / "docs" / "architecture.md").read_text())
    assert named
    assert [path for path in named if not ((ROOT / "gpuval" / path).exists() or (ROOT / path).exists())] == []
