"""What real compute kernels cost to check, one process each and with Mesa's shader cache off.

Usage: python -m bench.kernels FOLDER   (of built modules)
"""

import ctypes
import sys
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.checking import PR_SET_CHILD_SUBREAPER, check


def main(folder):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    rows = []
    with TemporaryDirectory() as scratch:
        for path in sorted(folder.rglob("*.spv")):
            _, cpu, peak, (result,) = check(Path(scratch), path, "-p", "canonicalize-ids")
            rows.append((result["verdict"], cpu, peak))
            print(f"{result['verdict']:12}{cpu:5.1f} s {peak >> 20:5} MB  {path.name}  {result['reason']}", flush=True)
    verdicts, seconds, peaks = zip(*rows, strict=True)
    print(f"{len(rows)} kernels:", dict(Counter(verdicts).most_common()))
    print(f"CPU seconds: median {median(seconds):.1f}, most {max(seconds):.1f}; memory: most {max(peaks) >> 20} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
