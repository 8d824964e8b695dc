"""Checks each pass of spirv-opt alone, and a round trip through spirv-cross and glslang.

python -m bench.optimiser WORK [--corpus FOLDER --sample N --seed N] [--only PATTERN] [--cross PROGRAM] [--others]

Without --corpus, it takes the shaders of bench/aimed.py. A pass that leaves a module as it was, or makes what an
earlier pass made, is not checked. The pairs stay in WORK/a and WORK/b, for `gpuval diff --reduce`. With --others, it
checks the passes that clean up, legalise or harden a module, in place of those that optimise it.
"""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path

from bench import aimed
from bench.compilers import print_verdicts
from gpuval.spirv.tools.programs import find_tool

STAGES = ("comp", "vert", "frag")
# These passes get the module as it was built. Those that are meant to change results or the interface are left out.
EARLY = (
    "inline-entry-points-exhaustive", "merge-return", "ssa-rewrite", "scalar-replacement",
    "convert-local-access-chains", "eliminate-local-single-block", "eliminate-local-single-store", "private-to-local",
    "copy-propagate-arrays", "wrap-opkill", "eliminate-dead-functions", "eliminate-dead-variables",
    "fix-func-call-param",
)  # fmt: skip
# These get it after PREPARE, as they do nothing before.
LATE = (
    "simplify-instructions", "ccp", "strength-reduction", "loop-unroll", "loop-unroll-partial=2", "loop-peeling",
    "loop-fusion=100", "loop-fission=1", "loop-unswitch", "loop-invariant-code-motion", "if-conversion",
    "redundancy-elimination", "local-redundancy-elimination", "eliminate-dead-branches",
    "eliminate-dead-code-aggressive", "eliminate-dead-inserts", "eliminate-dead-members", "vector-dce", "code-sink",
    "reduce-load-size", "combine-access-chains", "merge-blocks", "cfg-cleanup", "fold-spec-const-op-composite",
    "unify-const", "eliminate-dead-const", "remove-duplicates",
)  # fmt: skip
OTHERS = (
    "amd-ext-to-khr", "canonicalize-ids", "compact-ids", "convert-relaxed-to-half", "eliminate-dead-input-components",
    "eliminate-insert-extract", "eliminate-local-multi-store", "flatten-decorations", "graphics-robust-access",
    "legalize-hlsl", "remove-unused-interface-variables", "replace-desc-array-access-using-var-index",
    "replace-invalid-opcode", "spread-volatile-semantics", "strip-debug", "strip-nonsemantic", "strip-reflect",
    "trim-capabilities", "upgrade-memory-model", "workaround-1209",
)  # fmt: skip
PREPARE = (
    "freeze-spec-const", "merge-return", "inline-entry-points-exhaustive", "eliminate-dead-functions",
    "private-to-local", "ssa-rewrite", "eliminate-dead-code-aggressive", "eliminate-dead-code-aggressive",
    "eliminate-dead-const",
)  # fmt: skip


def pipe(command, data):
    """Return what the command prints, or None if it fails."""
    try:
        return subprocess.run(command, input=data, capture_output=True, timeout=20, check=True).stdout
    except subprocess.SubprocessError:
        return None


def optimise(module, passes, work):
    built = work / "built.spv"  # spirv-opt prints its warnings where `-o -` would put the module
    command = [find_tool("spirv-opt"), *(f"--{name}" for name in passes), "-", "-o", built]
    return built.read_bytes() if pipe(command, module) is not None else None


def compile_glsl(source, stage, work):
    built = work / "built.spv"
    command = [find_tool("glslang"), "--target-env", "vulkan1.1", "--stdin", "-S", stage, "-o", built]
    return built.read_bytes() if source and pipe(command, source) is not None else None


def build(path, work):
    if path.suffix == ".spvasm":
        return pipe([find_tool("spirv-as"), "--target-env", "vulkan1.1", "-", "-o", "-"], path.read_bytes())
    if path.suffix == ".comp":
        return compile_glsl(path.read_bytes(), "comp", work)
    return path.read_bytes()


def rewrite(module, stage, early, late, cross, work):
    """Yield the name of each rewrite, its input, and its output, which is None if the tool failed."""
    plain, prepared = optimise(module, [], work), optimise(module, PREPARE, work)
    if not plain or not prepared:
        yield "prepare", module, None
        return
    for original, passes in ((plain, early), (prepared, late)):
        for name in passes:
            yield name, original, optimise(original, [name], work)
    if cross:
        yield "spirv-cross", prepared, compile_glsl(pipe([cross, "-V", "--version", "460", "-"], prepared), stage, work)


def write_pairs(shaders, cross, others, work):
    for name, path in shaders.items():
        module = build(path, work)
        if module is None:
            sys.exit(f"{path} does not build")
        stage = next((stage for stage in STAGES if f".{stage}" in path.suffixes), "comp")
        early = [] if name in aimed.EXPRESSIONS else EARLY  # they would do the same to each of these
        early, late = (OTHERS, ()) if others else (early, LATE)
        seen = set()
        for tool, original, changed in rewrite(module, stage, early, late, cross, work):
            if changed is None:
                print(f"{'refused':12} {tool}/{name}")
            elif changed != original and changed not in seen:
                seen.add(changed)
                for side, data in (("a", original), ("b", changed)):
                    target = work / side / tool / f"{name}.spv"
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(data)


def choose_shaders(given):
    if not given.corpus:
        return {path.stem: path for path in aimed.write_all(given.work) if path.match(given.only)}
    paths = sorted(path for stage in STAGES for path in given.corpus.rglob(f"*.{stage}.spv"))
    sample = random.Random(given.seed).sample(paths, given.sample)
    return {"-".join(path.relative_to(given.corpus).with_suffix("").parts): path for path in sample}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("work", type=Path)
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--sample", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="*")
    parser.add_argument("--cross")
    parser.add_argument("--others", action="store_true")
    given = parser.parse_args()
    work = given.work
    work.mkdir(parents=True)
    write_pairs(choose_shaders(given), given.cross, given.others, work)
    flags = ["--tolerance", "vulkan", "--no-project", "-j", "1", "--json", "report.json"]
    with (work / "report.txt").open("w") as log:
        subprocess.run([sys.executable, "-m", "gpuval", "diff", "a", "b", *flags], cwd=work, stdout=log, stderr=log)
    print_verdicts(json.loads((work / "report.json").read_text())["results"])


if __name__ == "__main__":
    main()
