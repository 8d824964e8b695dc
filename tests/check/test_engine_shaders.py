"""Pairs in the manner of engines' shaders, on which plain coverage gives the wrong verdict."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "data" / "observed"
PAIRS = {
    "command-state-not-restored": ("differs", ()),  # it shows with four commands in order
    "light-loop-unswitched": ("differs", ()),  # it shows with a shadowed light and then an unshadowed one
    "srgb-select-to-lerp": ("differs", ()),  # lavapipe hides the NaN by folding the product
    "float-radius": ("same", ()),  # the rewrite is spirv-opt's --ssa-rewrite --loop-invariant-code-motion
    "ok-dead-debug-removed": ("same", ("--tolerance", "vulkan")),  # the branch that was removed cannot run
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PAIRS)
def test_a_pair_gets_its_verdict(name, cli, lavapipe):
    verdict, options = PAIRS[name]
    done = cli("diff", *sorted((FOLDER / name).iterdir()), *options, "-d", lavapipe.name, report=True)
    assert [result["verdict"] for result in done.results.values()] == [verdict], done.stdout
