"""The frame of a self-contained HTML page."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path

from gpuval.base.files import write_output
from gpuval.report.text import printable
from gpuval.results.run_record import RunRecord


def asset(name: str) -> str:
    return (files("gpuval.report") / "assets" / name).read_text(encoding="utf-8")


def markup(text: str) -> str:
    return escape(printable(text))


def stacking_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The heads are text, and the cells markup. A narrow screen shows each row as a list."""
    names = list(map(markup, heads))

    def cells(row: Sequence[str]) -> str:
        return "".join(f'<td data-head="{name}">{cell}</td>' for name, cell in zip(names, row, strict=True))

    head, body = "".join(f"<th>{name}</th>" for name in names), "".join(f"<tr>{cells(row)}</tr>" for row in rows)
    return f'<table class="grid stacks"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def run_details(run: RunRecord | None) -> str:
    """When, how and on what the run was made, folded away under its time."""
    if not run:
        return ""
    version = f"{run.version} ({run.build})" if run.build else run.version
    heads = ("device", "host", "serial", "driver", "version", "Vulkan")
    rows = [(d.name, d.host, d.serial, d.driver, d.driver_version, d.api_version) for d in run.devices]
    table = stacking_table(heads, [list(map(markup, row)) for row in rows]) if rows else ""
    summary = f"<summary>{markup(run.time.replace('T', ' ').replace('Z', ' UTC'))}, gpuval {markup(version)}</summary>"
    return f'<details id="run">{summary}<code class="command">{markup(run.command)}</code>{table}</details>'


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def write_page(folder: Path, title: str, body: str, scripts: Sequence[str] = ()) -> Path:
    """Writes folder/index.html. Its policy lets the browser run our script and style, and fetch nothing."""
    style, script = asset("report.css"), "".join(map(asset, scripts))
    policy = f"default-src 'none'; img-src data:; style-src {_allowed(style)}; script-src {_allowed(script)}"
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{markup(title)}</title>
<style>{style}</style>
</head>
<body>
{body}
<script type="module">{script}</script>
</body>
</html>
"""
    path = folder / "index.html"
    write_output(path, page.encode())
    return path
