"""Audits real shaders, and draws the sample of hazards that docs/figures.md reports on.

Usage: python -m bench.audit CORPUS REPORT.json [HELD_OUT]

CORPUS has a folder for each language, and in it one for each program. The audit was tuned on it. HELD_OUT is the
`shaders` folder of Vulkan-Samples. With it, its GLSL is audited instead, but for what is a near copy from CORPUS.
"""

import json
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

SAMPLE, SEED = 30, 15
STAGES = ("comp", "vert", "frag")
PHRASE, NEAR_COPY = 5, 0.5  # tokens in a row, and the share of such phrases that two sources have in common


def audit(paths, report, flags=()):
    line = [sys.executable, "-m", "gpuval", "audit", *map(str, paths), *flags, "-j", "1", "--json", str(report)]
    subprocess.run(line, stdout=subprocess.DEVNULL, check=False)
    return json.loads(report.read_text())["results"]


def audit_sources(modules, report, flags):
    """A module has no source lines, so its source stands in for it wherever glslc builds that."""
    sources = [each.with_suffix("") if each.with_suffix("").exists() else each for each in modules]
    results = audit(sources, report, flags)
    unbuilt = [each for each in results if each["verdict"] == "error" and not each["name"].endswith(".spv")]
    instead = audit([f"{each['name']}.spv" for each in unbuilt], report) if unbuilt else []
    results = [each for each in results if each not in unbuilt] + instead
    report.write_text(json.dumps({"results": results}, indent=1))
    return results


def phrases(source):
    code = re.sub(r"//[^\n]*|/\*.*?\*/", "", source.read_text(errors="replace"), flags=re.DOTALL)
    tokens = re.findall(r"\w+|\S", code.lower().replace("_", ""))
    return {tuple(tokens[at : at + PHRASE]) for at in range(len(tokens))}


def unlike(folder, corpus):
    """The modules of the GLSL in `folder` that is no near copy of any in the corpus."""
    known = [phrases(each) for stage in STAGES for each in corpus.glob(f"glsl/*/*.{stage}")]
    sources = {each: phrases(each) for stage in STAGES for each in folder.rglob(f"*.{stage}")}
    new = [each for each, own in sources.items() if all(len(own & old) < NEAR_COPY * len(own | old) for old in known)]
    print(f"{len(sources) - len(new)} of {len(sources)} sources are near copies")
    return [Path(f"{each}.spv") for each in new]


def main(corpus, report, held_out=None):
    modules = [each for stage in STAGES for each in corpus.glob(f"*/*/*.{stage}.spv")]
    flags = ["-I", str(held_out / "includes" / "glsl")] if held_out else []
    results = audit_sources(sorted(unlike(held_out, corpus) if held_out else modules), report, flags)
    results.sort(key=lambda each: each["name"])
    hazards = [(Path(each["name"]), hazard) for each in results for hazard in each["hazards"] if not hazard["extreme"]]
    print(f"{len(results)} shaders:", dict(Counter(each["verdict"] for each in results)))
    print(f"{len(hazards)} hazards:", dict(Counter(hazard["kind"] for _, hazard in hazards)))
    for path, hazard in random.Random(SEED).sample(hazards, min(SAMPLE, len(hazards))):
        print(f"{path.relative_to(held_out or corpus)}  {hazard['location']}  {hazard['text']}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
