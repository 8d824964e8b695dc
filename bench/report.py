"""How the CPU time for the HTML page grows with the sites of one shader. Each size is 4 times the last, so linear is 4.

It times what `--html` adds to a check: the disassembly diff, the source excerpts, and writing the page. Beside it is
difflib's diff of the same two texts.

Usage: python -m bench.report
"""

import difflib
import os
import tempfile
from pathlib import Path

from gpuval.findings.excerpts import with_excerpts
from gpuval.pairs.disassembly import disassembly_diff
from gpuval.pairs.modules import rewritten
from gpuval.report.html import write_html
from gpuval.results.result import Result, SiteEvidence, Verdict
from gpuval.spirv.tools.programs import disassemble
from gpuval.spirv.tools.sources import load_shader

SITES = (250, 1000, 4000)
DIFFLIB_UP_TO = 1000


def seconds(work, *arguments):
    """With those of spirv-dis."""
    before = sum(os.times()[:4])
    work(*arguments)
    return sum(os.times()[:4]) - before


def modules_with(sites, scratch):
    body = "\n".join(f"    s += v[{n}] == 0.0 ? 1.0 : 2.0;" for n in range(sites))
    head = "#version 450\nlayout(binding = 0) buffer B { float v[]; };\nvoid main() {\n    float s = 0.0;\n"
    (path := scratch / "many.comp").write_text(f"{head}{body}\n    v[0] = s;\n}}\n")
    return rewritten(path.name, load_shader(path), ["eliminate-float-equals-zero"])


def page(modules, scratch):
    sites = tuple(SiteEvidence(description=s.description, location=s.location) for s in modules.rewrite.sites)
    diff = disassembly_diff(modules)
    result = Result(name=modules.name, device="", verdict=Verdict.UNEXERCISED, sites=sites, disassembly_diff=diff)
    write_html(scratch, with_excerpts([result], [modules]))


def by_difflib(modules):
    list(difflib.unified_diff(*(disassemble(each).splitlines() for each in (modules.original, modules.rewrite.binary))))


def main(scratch):
    last = None
    for sites in SITES:
        modules = modules_with(sites, scratch)
        ours = min(seconds(page, modules, scratch) for _ in range(3))
        growth = f" (x{ours / last:.1f})" if last else ""
        theirs = f"; difflib alone {seconds(by_difflib, modules):.2f} s" if sites <= DIFFLIB_UP_TO else ""
        print(f"{sites:,} sites: {ours:.2f} s{growth}{theirs}", flush=True)
        last = ours


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
