"""Makes single edits in a folder of .spv files, renumbers the ids, and counts how often alignment finds just the edit.

Usage: python -m bench.passes_alignment FOLDER [EVERY_NTH_FILE]
"""

import random
import sys
from collections import Counter
from pathlib import Path

from gpuval.passes.sites.align import compare_modules
from tests.passes.edits import EDITS, edited
from tests.spirv.modules import renumbered, rewrite


def outcome(sites, offset):
    if not any(offset in site.original for site in sites):
        return "elsewhere" if sites else "lost"
    return "exact" if len(sites) == 1 else "with more sites"


def main(paths):
    rng = random.Random(0)
    counts = {name: Counter() for name in ("no edit", *(edit.__name__ for edit in EDITS))}
    for path in paths:
        binary = path.read_bytes()
        stripped = renumbered(rewrite(binary, "strip-debug").binary, rng)
        counts["no edit"]["false sites" if compare_modules(binary, stripped).sites else "no site"] += 1
        for edit in EDITS:
            if made := edited(binary, edit, rng):
                other = renumbered(rewrite(made[0], "strip-debug").binary, rng)
                counts[edit.__name__][outcome(compare_modules(binary, other).sites, made[1])] += 1
    for name, count in counts.items():
        print(f"{name}: {dict(count)}")


if __name__ == "__main__":
    main(sorted(Path(sys.argv[1]).rglob("*.spv"))[:: int(sys.argv[2]) if sys.argv[2:] else 1])
