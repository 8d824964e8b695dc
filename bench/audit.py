"""Audits a corpus, and draws the sample of hazards that docs/audit.md reads against the source.

Usage: python -m bench.audit CORPUS REPORT.json [--tuning]

CORPUS has a folder for each language, and in it one for each program. Every other program of `glsl` was used to tune
the audit, and `--tuning` runs just those. The sample comes from the other programs, in every language.
"""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

SAMPLE, SEED = 30, 15


def audit(paths, report):
    line = [sys.executable, "-m", "gpuval", "audit", *map(str, paths), "-j", "1", "--json", str(report)]
    subprocess.run(line, stdout=subprocess.DEVNULL, check=False)
    return json.loads(report.read_text())["results"]


def audit_sources(modules, report):
    """A module has no source lines, so its source stands in for it wherever glslc builds that."""
    results = audit([each.with_suffix("") if each.with_suffix("").exists() else each for each in modules], report)
    unbuilt = [each for each in results if each["verdict"] == "error" and not each["name"].endswith(".spv")]
    instead = audit([f"{each['name']}.spv" for each in unbuilt], report) if unbuilt else []
    results = [each for each in results if each not in unbuilt] + instead
    report.write_text(json.dumps({"results": results}, indent=1))
    return results


def main(corpus, report, tuning):
    tuned_on = sorted(each.name for each in (corpus / "glsl").iterdir() if each.is_dir())[::2]
    modules = sorted(each for stage in ("comp", "vert", "frag") for each in corpus.glob(f"*/*/*.{stage}.spv"))
    if tuning:
        modules = [each for each in modules if each.parent.name in tuned_on and each.parts[-3] == "glsl"]
    results = sorted(audit_sources(modules, report), key=lambda each: each["name"])
    hazards = [(Path(each["name"]), hazard) for each in results for hazard in each["hazards"] if not hazard["extreme"]]
    print(f"{len(results)} shaders:", dict(Counter(each["verdict"] for each in results)))
    print(f"{len(hazards)} hazards:", dict(Counter(hazard["kind"] for _, hazard in hazards)))
    held_out = [(path, hazard) for path, hazard in hazards if path.parent.name not in tuned_on]
    print(f"{len(held_out)} of them in programs that were not tuned on")
    for path, hazard in random.Random(SEED).sample(held_out, min(SAMPLE, len(held_out))):
        print(f"{path.relative_to(corpus)}  {hazard['location']}  {hazard['text']}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), "--tuning" in sys.argv[3:])
