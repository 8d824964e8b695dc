"""A barrier orders only the invocations that wait at it, and only the memory that it releases."""

import pytest

from tests.check.pairs import compile_all, compute, diff

TILE = "shared float tile[64];"
IMAGE = "layout(binding = 3, r32f) uniform image2D image;"
SUBGROUPS = "KHR_shader_subgroup_basic KHR_memory_scope_semantics"
SCOPED = "controlBarrier(gl_Scope{}, gl_Scope{}, gl_StorageSemantics{}, gl_SemanticsAcquireRelease);"


def through_buffer(between, before=""):
    """Each invocation takes its neighbour's element of the buffer."""
    return compute(f"{before} dst[i] = x; {between} float y = dst[i ^ 1u]; barrier(); dst[i] = y;", "", SUBGROUPS)


def through_tile(between, partner=1):
    return compute(f"tile[i % 64u] = x; {between} dst[i] = tile[i % 64u ^ {partner}u];", TILE, SUBGROUPS)


def through_image(between):
    store, load = "imageStore(image, ivec2(i, 0), vec4(x));", "imageLoad(image, ivec2(i ^ 1u, 0)).x"
    return compute(f"{store} {between} dst[i] = {load};", IMAGE)


def reduction(barrier, after=""):
    """Each four invocations add up their values, and fewer of them take each step."""
    return compute(
        f"""uint at = i % 64u; tile[at] = float(i); subgroupBarrier();
        for (uint step = 2u; step > 0u; step /= 2u) if (at % 4u < step) {{ tile[at] += tile[at + step]; {barrier} }}
        subgroupBarrier(); tile[at] += 1.0; subgroupBarrier(); dst[i] = tile[at & 60u] {after};""",
        TILE,
        SUBGROUPS,
    )


UNDEFINED = {
    "a buffer's fence is removed": through_buffer("<<memoryBarrierBuffer();|>> barrier();"),
    "the fence moves ahead of the store": through_buffer(
        "<<memoryBarrierBuffer();|>> barrier();", before="<<|memoryBarrierBuffer();>>"
    ),
    "the fence moves behind the barrier": through_buffer(
        "<<memoryBarrierBuffer(); barrier();|barrier(); memoryBarrierBuffer();>>"
    ),
    "only some invocations fence": through_buffer("<<|if (i % 64u != 5u)>> memoryBarrierBuffer(); barrier();"),
    "an image gets a buffer's fence": through_image("<<memoryBarrierImage|memoryBarrierBuffer>>(); barrier();"),
    "a barrier names other memory": through_tile(SCOPED.format("Workgroup", "Workgroup", "<<Shared|Buffer>>")),
    "a barrier releases to the subgroup": through_tile(
        SCOPED.format("Workgroup", "<<Workgroup|Subgroup>>", "Shared"), partner=32
    ),
    "a subgroup barrier is removed": through_tile("<<subgroupBarrier();|>>"),
    "a subgroup barrier names other memory": through_tile(SCOPED.format("Subgroup", "Subgroup", "<<Shared|Buffer>>")),
    "a subgroup barrier is to order two subgroups": through_tile("<<barrier|subgroupBarrier>>();", partner=32),
    "a subgroup barrier in a branch is removed": reduction("<<subgroupBarrier();|>>"),
    "a barrier is copied into both arms": through_tile(
        "<<barrier();|if (i % 2u == 0u) { x += 1.0; barrier(); } else barrier();>>"
    ),
}
OTHERS = {
    "a fence that is not next to its barrier": (
        through_buffer("memoryBarrierBuffer(); <<|if (x > 0.5) x += 1.0;>> barrier();"),
        "same",
    ),
    "a read and then a write need only wait": (
        compute("float y = dst[i ^ 1u]; barrier(); dst[i] = <<y * 2.0|y + y>>;"),
        "same",
    ),
    "subgroup barriers in a branch": (reduction("subgroupBarrier();", after="<<* 2.0|/ 0.5>>"), "same"),
    "a barrier is narrowed to this device's subgroup": (
        through_tile("<<barrier|subgroupBarrier>>();", partner=2),
        "unexercised",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*UNDEFINED.values(), *(source for source, _ in OTHERS.values())])


@pytest.mark.parametrize("name", UNDEFINED)
@pytest.mark.sampled
def test_only_the_rewrite_is_undefined(name, pool):
    result = diff(UNDEFINED[name], pool)
    assert result.verdict == "differs", result.reason
    assert (result.witness.original, result.witness.rewrite) == ("defined", "undefined")


@pytest.mark.parametrize("name", OTHERS)
def test_no_race_is_seen(name, pool):
    source, verdict = OTHERS[name]
    result = diff(source, pool)
    assert result.verdict == verdict, result.reason


def test_stores_outside_an_image_do_not_race(pool):
    store = "imageStore(image, i % 2u == 0u ? ivec2(i, 0) : ivec2(<<-1 - int(i)|-1>>), vec4(x));"
    result = diff(compute(store, IMAGE), pool)
    assert result.verdict in ("same", "unexercised"), result.reason
    assert {doubt.kind for doubt in result.doubts} <= {"unobserved"}  # no output shows which texel was missed


def test_a_rewrite_with_barriers_is_not_made_to_take_turns(pool):
    """The order of the original's atomics decides its output, so it could run only one invocation at a time."""
    by_workgroup = "if (i % 64u == 0u) first = atomicAdd(count, 64u); barrier(); uint at = first + i % 64u;"
    append = "layout(binding = 3) buffer Count { uint count; };"
    body = f"<<uint at = atomicAdd(count, 1u);|{by_workgroup}>> dst[at % 256u] = x;"
    result = diff(compute(body, f"{append} <<|shared uint first;>>"), pool)
    assert result.verdict in ("unstable", "unsupported"), result.reason


HANDOVER = (
    "kept[i] = x;" + SCOPED.format("Workgroup", "Workgroup", "Buffer") + "dst[i] = {};",
    "{}\nlayout(binding = 3) {} buffer Kept {{ float kept[]; }};",
)
VULKAN_MODEL = "#pragma use_vulkan_memory_model"


@pytest.mark.parametrize(
    ("value", "model", "qualifier", "verdict"),
    [
        ("<<src|kept>>[i ^ 1u]", VULKAN_MODEL, "", "differs"),
        ("<<src|kept>>[i ^ 1u]", VULKAN_MODEL, "workgroupcoherent", "same"),
        ("<<src|kept>>[i]", VULKAN_MODEL, "", "same"),
        ("<<src|kept>>[i ^ 1u]", "", "", "same"),
        ("kept[i ^ 1u] <<* 2.0|/ 0.5>>", VULKAN_MODEL, "", "same"),
        ("kept[i ^ 1u]", f"<<|{VULKAN_MODEL}>>", "", "unexercised"),
    ],
    ids=["private", "coherent", "its own element", "the older model", "private in both", "only the model changes"],
)
def test_a_barrier_does_not_order_private_accesses(value, model, qualifier, verdict, pool):
    body, declarations = HANDOVER
    result = diff(compute(body.format(value), declarations.format(model, qualifier), SUBGROUPS), pool)
    assert result.verdict == verdict, result.reason
    assert ("lack NonPrivate" in result.reason) == (verdict == "differs")
