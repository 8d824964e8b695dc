"""Records each verdict, doubt and count of runs on many inputs, so that a change to the engine can be held to them.

Usage: python -m bench.baseline record CORPUS FOLDER [--every N] [--only SET ...]
       python -m bench.baseline compare BEFORE AFTER

Record once with the code before the change and once after it. A sampled record can be compared with a whole one.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

DATA = Path(__file__).resolve().parent.parent / "tests" / "data"
PAIRS = ("pairs", "kernel-pairs", "hard-pairs/verdicts", "hard-pairs/draws", "hard-pairs/kernels")
OPTIMISE = "exec:spirv-opt -O {in} -o {out}"


def sample(corpus, every, folder):
    """Copy every Nth module of the corpus into a folder, and return its name."""
    for path in sorted(corpus.rglob("*.spv"))[::every]:
        if path.name.endswith((".comp.spv", ".frag.spv", ".vert.spv")):
            copy = folder / path.relative_to(corpus)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    return folder.name


def commands(corpus, every, work):
    """Return the arguments of each set of inputs, by its name. The slower commands take a smaller sample."""
    shutil.copytree(DATA, work / "data")
    whole, part = sample(corpus, every, work / "corpus"), sample(corpus, 12 * every, work / "part")
    sets = {name.replace("/", "-"): ["diff", f"data/{name}/original", f"data/{name}/rewrite"] for name in PAIRS}
    sets["corpus"] = ["check", whole, "-p", "canonicalize-ids"]
    sets["optimised"] = ["check", part, "-p", OPTIMISE, "--tolerance", "vulkan"]
    sets["audit"] = ["audit", "data/audit", part]
    sets["compare"] = ["compare", part, "-d", "all", "--tolerance", "vulkan"]
    return sets


def record(corpus, folder, every, only):
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as work:
        for name, arguments in commands(corpus, every, Path(work)).items():
            if not only or name in only:
                report = folder.resolve() / f"{name}.json"
                line = [sys.executable, "-m", "gpuval", *arguments, "--timeout", "60", "--json", report]
                subprocess.run(line, cwd=work, stdout=subprocess.DEVNULL)


def summaries(report):
    """Return what must not change about each result, by its shader and its device."""
    return {
        (result["name"], result["device"]): {
            "verdict": result["verdict"],
            "doubts": sorted({doubt["kind"] for doubt in result["doubts"]}),
            "hazards": sorted(hazard["kind"] for hazard in result["hazards"]),
            "runs": result["runs"],
        }
        for result in json.loads(report.read_text())["results"]
    }


def compare(before, after):
    """Print each result that changed, and return how many changed in more than their count of runs."""
    changed = 0
    for report in sorted(after.glob("*.json")):
        old, new = summaries(before / report.name), summaries(report)
        shared = sorted(old.keys() & new.keys())
        for key in shared:
            changes = [f"{what} {old[key][what]} -> {now}" for what, now in new[key].items() if now != old[key][what]]
            if changes:
                print(f"  {key[0]} on {key[1]}: {'; '.join(changes)}")
        equal = sum(old[key] == new[key] for key in shared)
        alike = sum(old[key] | {"runs": 0} == new[key] | {"runs": 0} for key in shared)
        print(f"{report.stem}: of {len(shared)} results, {alike} have their verdict and doubts, {equal} their runs too")
        changed += len(shared) - alike
    return changed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("first", type=Path)
    parser.add_argument("second", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth module of the corpus")
    parser.add_argument("--only", nargs="*", help="record only these sets")
    options = parser.parse_args()
    if options.action == "record":
        record(options.first, options.second, options.every, options.only)
    elif compare(options.first, options.second):
        sys.exit(1)


if __name__ == "__main__":
    main()
