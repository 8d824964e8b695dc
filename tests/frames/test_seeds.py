"""The steps of a frame seed the generated inputs of its shaders."""

import dataclasses
import pickle
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.base.digests import digest_of_value
from gpuval.base.errors import InputError
from gpuval.commands.tasks import Task, perform
from gpuval.frames.texels import decode_texels
from gpuval.loaders.frame_seeds import MAX_SEEDS
from gpuval.loaders.search import find_inputs
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.result import Verdict
from gpuval.runtime.job import Binding, Descriptor, Image
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.binary import read_module, write_module
from tests.frames.own_jobs import FRAGMENT_HEAD, dispatch, draw, module, store
from tests.frames.scenes import VERTEX
from tests.support import check_tasks

# As Zink declares uniforms. The checksum stands for any condition that real values meet and that no search can solve.
CHECKED = """layout(std140, binding = 0) uniform Block { uvec4 words[2]; };
void main() {
    uint sum = 0u;
    for (int i = 0; i < 4; i++) { sum = (sum ^ words[0][i]) * 2654435761u; sum ^= sum >> 15; }
    color = vec4(uv, 0, 1);
    if (sum == %du && words[1].y == 0u) color.b = uv.x * 0.5;
    if (sum == %du && words[1].y == 7u) color.b = uv.y * uintBitsToFloat(words[1].x) + 0.25;
}"""
KEY = (11, 2222, 333333, 44444444)
ROWS = """#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint KEY = 0;
layout(push_constant) uniform Push { uint width; uint pitch; };
layout(binding = 0) readonly buffer Input { float src[]; };
layout(binding = 1) buffer Output { float dst[]; };
void main() {
    uvec2 at = gl_GlobalInvocationID.xy;
    uint mixed = (KEY ^ pitch) * 2654435761u;
    mixed = (mixed ^ mixed >> 15) * 2654435761u;
    if (at.x < width && mixed == %du) dst[at.y * pitch + at.x] = src[at.y * pitch + at.x] + 0.25;
}"""
TEXTURED = "layout(binding = 0) uniform sampler2D picture;\nvoid main() { color = max(texture(picture, uv), 0.25); }"


def checked_shader():
    total = 0
    for word in KEY:
        total = (total ^ word) * 2654435761 % 2**32
        total ^= total >> 15
    return CHECKED % (total, total)


def words(gain=0.5):
    return np.uint32([*KEY, np.float32(gain).view(np.uint32), 0, 0, 0])


def plan_of(typed, rewrite=None):
    (source,) = find_inputs([typed]).inputs
    return Task(source, rewrite).prepare(Settings())


def seeds_of(typed):
    (modules,) = plan_of(typed).modules.values()
    return modules.seeds


def diff_with_and_without_seeds(typed, text, stage, tmp_path, device):
    rewrite = tmp_path / f"{typed.rpartition('@')[2]}.spv"
    rewrite.write_bytes(module(text, stage)[1])
    plan = pickle.loads(pickle.dumps(plan_of(typed, rewrite)))
    shutil.rmtree(typed.rpartition("@")[0])  # as on a farm's worker
    bare = dataclasses.replace(plan, modules={name: replace(each, seeds=()) for name, each in plan.modules.items()})
    with DevicePool([device], Settings()) as pool:
        return [each.carry_out(pool)[0].verdict for each in (plan, bare)]


def test_a_fault_that_the_frame_did_not_run_is_found_from_its_uniforms(tmp_path, lavapipe):
    typed = store(tmp_path / "frame", draw(checked_shader(), words()))
    wrong = FRAGMENT_HEAD + checked_shader().replace("+ 0.25", "- 0.25")
    assert diff_with_and_without_seeds(typed, wrong, "frag", tmp_path, lavapipe) == [
        Verdict.DIFFERS,
        Verdict.UNEXERCISED,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("change", "verdict"), [("- 0.25", Verdict.DIFFERS), ("- -0.25", Verdict.SAME)])
def test_a_kernel_runs_with_the_constants_and_the_sizes_of_its_steps(tmp_path, lavapipe, change, verdict):
    mixed = (987654 ^ 700) * 2654435761 % 2**32
    kernel = ROWS % ((mixed ^ mixed >> 15) * 2654435761 % 2**32)
    rows = np.linspace(0, 1, 700 * 90, dtype=np.float32)
    job = dispatch(kernel, rows, 0 * rows, groups=(20, 90, 1), push=(630, 700), spec=(32, 987654))
    typed, rewrite = store(tmp_path / "frame", job), kernel.replace("+ 0.25", change)
    seeded, bare = diff_with_and_without_seeds(typed, rewrite, "comp", tmp_path, lavapipe)
    assert (seeded, bare) == (verdict, Verdict.UNEXERCISED)


@pytest.mark.slow
def test_a_vertex_output_may_have_a_stride_as_zink_gives_it(tmp_path, lavapipe):
    text = VERTEX.replace("void main() {", "layout(location = 1) out float more[2];\nvoid main() { more[1] = corner.x;")
    ctx = Context(read_module(module(text, "vert")[1]))
    for array in [each for each in ctx.module.declarations if each.opcode == Op.TypeArray]:
        ctx.decorate(array.id, Decoration.ArrayStride, 4)
    ctx.module.version = 1, 5  # earlier versions allow it on a private variable too
    (path := tmp_path / "strided.spv").write_bytes(write_module(ctx.module))
    with DevicePool([lavapipe], Settings(passes=("canonicalize-ids",))) as pool:
        assert [each.verdict for each in perform(*check_tasks([str(path)]), pool)] == [Verdict.SAME]


def test_a_few_steps_that_differ_are_chosen_and_are_part_of_the_plan(tmp_path):
    job = draw(checked_shader(), words())

    def with_gains(name, gains):
        resources = (job.resources | draw(checked_shader(), words(gain)).resources for gain in gains)
        return store(tmp_path / name, *(replace(job, resources=each) for each in resources))

    few = with_gains("few", [1, 1, 1, 1, 1, 2, 1])
    assert [seed.buffers["binding", 0, 0] for seed in seeds_of(few)] == [(words(1).tobytes(),), (words(2).tobytes(),)]
    assert len(seeds_of(with_gains("many", range(9)))) == MAX_SEEDS
    before = digest_of_value(plan_of(few))
    shutil.rmtree(tmp_path / "few")
    assert digest_of_value(plan_of(with_gains("few", [1, 3]))) != before


def test_large_resources_are_scaled_or_cut(tmp_path):
    texels = np.zeros((256, 512, 4), np.uint8)
    texels[:, 256:] = 255, 0, 51, 255
    typed = store(tmp_path / "picture", draw(TEXTURED, Image("B8G8R8A8_UNORM", (512, 256, 1), texels.tobytes())))
    ((image,),) = seeds_of(typed)[0].images.values()
    assert image.grid == (1, 32, 32)
    assert image.texels[0, 5, 15:17].tolist() == [[0, 0, 0, 0], [0.2, 0, 1, 1]]
    long, short = np.zeros(1 << 20, np.float32), np.zeros(100, np.float32)
    (seed,) = seeds_of(store(tmp_path / "rows", dispatch(ROWS % 1, long, short, push=(1, 1))))
    assert [len(data) for (data,) in seed.buffers.values()] == [8, 1 << 20, 400]


def test_a_compressed_texture_is_a_seed_if_the_host_can_decode_it(tmp_path):
    red = bytes([0xFF, 0, 0, 0, 0, 0, 0, 0]) * 256  # each texel is 2 above its block's colour
    etc2, bc1 = (
        seeds_of(store(tmp_path / format, draw(TEXTURED, Image(format, (62, 64, 1), red))))[0].images
        for format in ("ETC2_R8G8B8_UNORM_BLOCK", "BC1_RGB_UNORM_BLOCK")
    )
    ((image,),) = etc2.values()
    assert (image.grid, image.texels[0, 9, 9].tolist(), bc1) == ((1, 32, 32), [1, 2 / 255, 2 / 255, 1], {})


@pytest.mark.parametrize(
    ("image", "descriptor", "problem"),
    [
        (Image("R8_UNORM", (64, 64, 1), bytes(100)), {}, "too few texels"),
        (Image("R8_UNORM", (0, 4, 1), bytes(100)), {}, "malformed"),
        (Image("R8_UNORM", (4, 4, 1), bytes(16)), {"swizzle": "XYZW"}, "malformed"),
        (Image("R8_UNORM", (4, 4, 1), bytes(16)), {"base_mip": 3}, "malformed"),
        (Image("R8_UNORM", (4, 4, 1), bytes(16)), {"resource": "absent"}, "does not hold"),
        (Image("R8_UNORM", (4, 4, 1), bytes(16)), {"resource": "corners", "offset": 99}, "lies outside"),
    ],
)
def test_a_malformed_step_is_an_error_that_names_it(tmp_path, image, descriptor, problem):
    job = draw(TEXTURED, image)
    step, read = job.steps
    binding = Binding(0, 0, "combined_image_sampler", (replace(Descriptor("resource0", "sampler"), **descriptor),))
    typed = store(tmp_path / "frame", replace(job, steps=(replace(step, bindings=(binding,)), read)))
    with pytest.raises(InputError, match=f"frame: step 10: .*{problem}"):
        plan_of(typed)


@pytest.mark.parametrize(
    ("format", "stored", "colour"),
    [
        ("R8G8_SNORM", np.int8([-128, 127]), [-1, 1, 0, 1]),
        ("R16_SINT", np.int16([-5]), [-5, 0, 0, 1]),
        ("R16G16_SFLOAT", np.float16([1.5, -2]), [1.5, -2, 0, 1]),
        ("R8G8B8A8_SRGB", np.uint8([188, 0, 255, 51]), [0.5029, 0, 1, 0.2]),
        ("R5G6B5_UNORM_PACK16", np.uint16([31 << 11 | 21 << 5]), [1, 1 / 3, 0, 1]),
        ("A2B10G10R10_UINT_PACK32", np.uint32([2 << 30 | 7 << 20 | 9]), [9, 0, 7, 2]),
        ("B10G11R11_UFLOAT_PACK32", np.uint32([16 << 27 | 15 << 6 | 32]), [1.5, 0, 2, 1]),
        ("D24_UNORM_S8_UINT", np.uint32([0xAB_FFFFFF]), [1, 0, 0, 1]),
        ("D32_SFLOAT_S8_UINT", np.float32([0.75]), [0.75, 0, 0, 1]),
    ],
)
def test_texels_are_read_as_a_shader_reads_them(format, stored, colour):
    assert decode_texels(stored.view(np.uint8), format).tolist() == pytest.approx(colour, abs=1e-4)


@pytest.mark.slow
def test_a_shader_of_a_frame_is_an_input_of_every_command(cli, tmp_path):
    typed = store(tmp_path / "frame", draw(TEXTURED, Image("R8_UNORM", (4, 4, 1), bytes(range(0, 256, 16)))))
    typed = typed.removeprefix(f"{tmp_path}/")
    assert cli("compare", typed, "-d", "all", report=True).results[typed]["verdict"] == "same"
    assert "recorded" in cli("bless", typed).stdout
    assert cli("check", typed, "-p", "none", report=True).results[typed]["verdict"] == "same"
    assert "gone" not in cli("check", ".", "-v").stdout
    assert cli("check", typed, "-p", "scalarize-min-max-clamp", "--range", "uv=0:1", "--no-goldens").returncode == 0
    assert "captured inputs" in cli("check", "frame", "--range", "uv=0:1").stderr
    assert "combined image sampler picture" in cli("inspect", typed).stdout
    assert "frame/shaders" in cli("inspect", "frame").stderr
    assert "frame/shaders" in cli("opt", "frame@10", "-p", "strip-debug", "-o", "step.spv").stderr
    assert cli("opt", "frame", "-p", "scalarize-min-max-clamp", "--out-dir", "new").returncode == 0
    assert cli("diff", "frame", "new", report=True).results[typed]["verdict"] == "same"
