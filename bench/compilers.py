"""Compares the SPIR-V that two compilers built from ports of the same shaders, and counts the pairs that ran.

python -m bench.compilers ORIGINALS REWRITES... [--every N] [--start K] [--json FILE] [-- FLAGS OF DIFF]

A pair is a compute, vertex or fragment module that both folders have. With --every, it takes every Nth subfolder.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

STAGES = (".comp.spv", ".vert.spv", ".frag.spv")


def copy_pairs(originals, rewrites, folders, work):
    for folder in folders:
        for original in sorted(folder.rglob("*.spv")):
            name = original.relative_to(originals)
            if original.name.endswith(STAGES) and (rewrites / name).exists():
                for side, path in (("a", original), ("b", rewrites / name)):
                    target = work / side / rewrites.name / name
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, target)


def print_verdicts(results):
    """Print each result of a JSON report that is not `same`, and then how many got each verdict."""
    for result in results:
        if result["verdict"] != "same":
            print(f"{result['verdict']:12} {result['name']}: {result['reason']}")
    print(", ".join(f"{count} {verdict}" for verdict, count in Counter(each["verdict"] for each in results).items()))


def main():
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser()
    parser.add_argument("originals", type=Path)
    parser.add_argument("rewrites", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--json", type=Path)
    given = parser.parse_args(arguments[:split])
    folders = sorted(given.originals.iterdir())[given.start :: given.every]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for rewrites in given.rewrites:
            copy_pairs(given.originals, rewrites, folders, work)
        report = (given.json or work / "report.json").absolute()
        flags = ["--tolerance", "vulkan", "--json", str(report), *arguments[split + 1 :]]
        subprocess.run([sys.executable, "-m", "gpuval", "diff", "a", "b", *flags], cwd=work, stdout=subprocess.DEVNULL)
        results = json.loads(report.read_text())["results"]
    print_verdicts(results)
    ran = sum(bool(result["runs"] or (result["witness"] or {}).get("bundle")) for result in results)
    print(f"{ran} of {len(results)} pairs ran ({ran / len(results):.1%})")


if __name__ == "__main__":
    main()
