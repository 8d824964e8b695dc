"""Each piece of a draw's state, on real drivers, against values that are worked out by hand."""

import pytest
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.runtime.job import (
    Blend,
    Buffer,
    Clear,
    Equation,
    Image,
    Indices,
    Indirect,
    Job,
    Rasteriser,
    Sampler,
    StencilFace,
    Target,
    Viewport,
    Write,
)
from gpuval.runtime.shapes import shape_of
from tests.runtime.stateful_jobs import CASES, sampled


@pytest.mark.parametrize("name", CASES)
@pytest.mark.table
@pytest.mark.sampled
def test_state(worker, name):
    case = CASES[name]()
    try:
        data = worker.run(case.job).data
    except UnsupportedError as error:
        # Only a feature that Vulkan leaves optional may be lacking, and setup's lavapipe has them all.
        assert case.optional and case.optional in str(error) and "SwiftShader" in worker.device.driver
        return
    case.check(data)


def changed(name, resources=None, before=(), **fields):
    job = CASES[name]().job
    steps = (*before, replace(job.steps[0], **fields), *job.steps[1:])
    return replace(job, resources=job.resources | (resources or {}), steps=steps)


def blending(**equation):
    return changed("bgra", targets=(Target(0, "t", blend=Blend(Equation(**equation))),))


BLOCKS = Image("BC1_RGB_UNORM_BLOCK", (1, 1, 1))
BAD = {
    "unknown blend factor 'HALF'": lambda: blending(source="HALF"),
    "unknown blend operation 'MULTIPLY_EXT'": lambda: blending(operation="MULTIPLY_EXT"),
    "unknown write mask 'RR'": lambda: changed("bgra", targets=(Target(0, "t", write_mask="RR"),)),
    "blend constants must be finite": lambda: changed("bgra", blend_constants=(0, 0, 0, 1e39)),
    "unknown operation 'POP'": lambda: changed("stencil_of_the_back", stencil_faces=(StencilFace(on_fail="POP"),) * 2),
    "unknown comparison 'less'": lambda: changed("stencil_of_the_back", stencil_faces=(StencilFace("less"),) * 2),
    "has no stencil": lambda: changed("depth_never", stencil_faces=(StencilFace(),) * 2),
    "its stencil has 3 bytes": lambda: Job({}, {"d": Image("D24_UNORM_S8_UINT", (2, 1, 1), stencil=bytes(3))}, ()),
    "which D16_UNORM does not have": lambda: Job({}, {"d": Image("D16_UNORM", (1, 1, 1), stencil=bytes(1))}, ()),
    "Invalid enum value 'SIDE'": lambda: changed("bgra", rasteriser=Rasteriser(cull="SIDE")),
    "viewport must be finite": lambda: changed("bgra", rasteriser=Rasteriser(Viewport(0, 0, 1, float("nan")))),
    "scissor cannot have a negative": lambda: changed("bgra", rasteriser=Rasteriser(scissor=(-1, 0, 1, 1))),
    "indices are outside buffer 'i'": lambda: changed("indices_16", vertices=3),
    "no buffer named 't'": lambda: changed("indices_16", indices=Indices("t", "UINT16")),
    "too short for vertex 4, to which index 5 leads": lambda: changed("indices_16", first_vertex=-1),
    "index 2 leads to vertex -1": lambda: changed("indices_16", first_vertex=-3),
    "too short for vertex 65,535": lambda: changed("restart_in_a_list", indices=Indices("i", "UINT16")),
    "too short for 5 instances": lambda: changed("instance_rate", instances=4),
    "arguments are outside buffer 'a'": lambda: changed("indirect_draw", indirect=Indirect("a", 8)),
    "at a multiple of 4": lambda: changed("indirect_draw", indirect=Indirect("a", 2)),
    "are not the step's counts": lambda: changed("indirect_dispatch", groups=(3, 1, 1)),
    "cannot be an attachment": lambda: changed("bgra", {"t": BLOCKS}),
    "cannot be cleared": lambda: Job({}, {"t": BLOCKS}, (Clear("t", (0, 0, 0, 0)),)),
    "unknown swizzle 'RGB'": lambda: sampled(BLOCKS, "vec4(0)", swizzle="RGB"),
    "no stencil that a shader could sample": lambda: sampled(BLOCKS, "vec4(0)", stencil=True),
    "anisotropy of 0.5": lambda: Job({}, {"s": Sampler(anisotropy=0.5)}, ()),
}


@pytest.mark.parametrize("cause", BAD)
def test_malformed_state_is_refused_with_its_cause(cause):
    with pytest.raises(InputError, match=cause):
        shape_of(BAD[cause]())


def test_indices_that_only_the_device_knows_are_unsupported():
    with pytest.raises(UnsupportedError, match="indices in buffer 'i' may change before they are read"):
        shape_of(changed("indices_16", before=[Write("i", 4, b"\xff\xff")]))
    shape_of(changed("indices_16", before=[Write("i", 0, b"\xff\xff")]))  # the draw starts after this one


@pytest.mark.table
def test_each_job_of_one_shape_has_its_indices_checked(worker):
    case = CASES["indices_16"]()
    case.check(worker.run(case.job).data)
    with pytest.raises(InputError, match="too short for vertex 7"):
        worker.run(changed("indices_16", {"i": Buffer(bytes([0, 0, 9, 0, 2, 0]))}))


@pytest.mark.table
@pytest.mark.parametrize(
    ("lack", "make_job"),
    [
        (
            "lacks format R32_UINT for a blended target",
            lambda: changed("blend_over", {"t": Image("R32_UINT", (1, 1, 1))}),
        ),
        ("viewportBoundsRange", lambda: changed("bgra", rasteriser=Rasteriser(Viewport(-1e9, 0, 1, 1)))),
        ("maxViewportDimensions", lambda: changed("bgra", rasteriser=Rasteriser(Viewport(0, 0, 1, -1e9)))),
        ("maxSamplerLodBias", lambda: changed("lod_bias", {"s": Sampler(lod_bias=-1e4)})),
    ],
)
def test_what_a_device_lacks_is_named(worker, lack, make_job):
    with pytest.raises(UnsupportedError, match=lack):
        worker.run(make_job())
