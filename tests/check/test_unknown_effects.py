"""An instruction whose effect on memory is unknown is a doubt where a change could matter to it, and nowhere else."""

import pytest

from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.guarantees import weakened_guarantees
from gpuval.pairs.modules import paired, rewritten
from tests.check.pairs import binary, compile_all, compute, fragment, sides


def locked(body):
    declarations = "layout(pixel_interlock_ordered) in; layout(binding = 0) coherent buffer B { float sum; };"
    return fragment(body, declarations, "ARB_fragment_shader_interlock")


def queried(body):
    declarations = "layout(binding = 3) uniform accelerationStructureEXT scene; shared float tile[64]; rayQueryEXT ray;"
    return compute(body, declarations, "EXT_ray_query")


BEGIN, END = "beginInvocationInterlockARB();", "endInvocationInterlockARB();"
START = "rayQueryInitializeEXT(ray, scene, 0u, 255u, p.dir, 0.0, p.dir, {});"
MATTERS = {
    "it is itself changed": (
        "OpRayQueryTerminateKHR",
        queried(START.format("9.0") + "<<rayQueryTerminateEXT(ray);|>>"),
    ),
    "a changed value reaches it": ("OpRayQueryInitializeKHR", queried(START.format("<<x + x|x * 2.0>>"))),
    "a changed branch decides it": (
        "OpRayQueryInitializeKHR",
        queried("if (<<x > 0.5|x >= 0.5>>) " + START.format("9.0")),
    ),
    "a barrier goes": ("OpRayQueryInitializeKHR", queried("tile[i % 64u] = x; <<barrier();|>>" + START.format("9.0"))),
    "a store moves past it": ("InvocationInterlockEXT", locked(f"{BEGIN} <<sum += uv.x; {END}|{END} sum += uv.x;>>")),
}
APART = {
    "other arithmetic": locked(f"{BEGIN} sum += uv.x; {END} color = vec4(<<uv.y + uv.y|uv.y * 2.0>>);"),
    "dead code": queried("if (false) { " + START.format("x") + " } dst[i] = x; <<barrier();|>>"),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*(source for _, source in MATTERS.values()), *APART.values()])


def doubts_about(modules):
    (pair,) = pairs_of(modules)
    return weakened_guarantees(pair, "main")


def pair_from(source):
    return paired("shader", *map(binary, sides(source)), ("original", "rewrite"))


@pytest.mark.parametrize("change", MATTERS)
def test_a_change_that_could_matter_is_a_doubt_with_the_instruction_and_its_line(change):
    name, source = MATTERS[change]
    line = source.text.count("\n") - 1  # that of the body
    (doubt,) = (each for each in doubts_about(pair_from(source)) if name in each.text)
    assert doubt.kind == "unobservable"
    assert f"{name} at shader.{source.stage}:{line}" in doubt.text


@pytest.mark.parametrize("change", APART)
def test_a_change_apart_from_it_is_no_doubt(change):
    modules = pair_from(APART[change])
    assert modules.rewrite.sites
    assert not [doubt for doubt in doubts_about(modules) if "Interlock" in doubt.text or "RayQuery" in doubt.text]


@pytest.mark.parametrize("change", MATTERS)
def test_renumbering_is_no_doubt(change):
    original = binary(sides(MATTERS[change][1])[0])
    modules = rewritten("shader", original, ["canonicalize-ids"])
    assert modules.changed
    assert doubts_about(modules) == []
