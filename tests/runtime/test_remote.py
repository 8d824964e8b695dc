"""The relay's own faults, the cost in round trips, and a device with the least that Vulkan allows."""

import struct
import subprocess

import psutil
import pytest
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.errors import CompileError, CrashError, DeviceError, FilterUnsupportedError
from gpuval.runtime.job import Buffer, Image, Sampler, Target
from gpuval.runtime.vulkan.executor import blame
from gpuval.runtime.vulkan.port import CallError
from gpuval.runtime.worker import Worker
from tests.runtime import test_compute, test_draws, test_images
from tests.runtime.jobs import OUT, RGBA32F, bind, compute, doubling, draw, f32, glsl, result


def textured_draw(side, push):
    fragment = f"""{OUT} layout(binding = 1) uniform sampler2D t; layout(push_constant) uniform P {{ float p; }};
    layout(location = 0) out vec4 colour; void main() {{ colour = texture(t, vec2(p)) + o[0]; }}"""
    resources = {
        "o": Buffer(f32(1)),
        "p": Buffer(f32(push)),
        "s": Sampler(),
        "texture": Image("R8_UNORM" if side % 2 else "R8G8_UNORM", (side, side, 1)),
        "t": Image(RGBA32F, (side, side, 1)),
    }
    bindings = bind(0, "storage_buffer", "o"), bind(1, "combined_image_sampler", "texture", sampler="s")
    return draw(fragment, resources, "to", bindings=bindings, targets=[Target(0, "t")], push="p")


@pytest.fixture(scope="module")
def weak(weak_phone):
    with Worker(weak_phone, timeout=60) as worker:
        yield worker


def test_round_trips_once_the_pipeline_exists(weak):
    weak.run_all([textured_draw(2, 0), doubling(1)])
    jobs = [textured_draw(3, 0), textured_draw(3, 1), doubling(1, 2), doubling(3, 4)]
    new_draw, same_draw, new_dispatch, same_dispatch = (output.round_trips for output in weak.run_all(jobs))
    assert max(new_draw, new_dispatch) <= 10
    assert same_draw == same_dispatch == 1


@pytest.mark.parametrize(
    "test",
    [
        test_compute.test_more_shapes_than_are_kept,
        test_compute.test_large_jobs_sent_together,
        test_compute.test_sets_with_gaps_offsets_and_arrays,
        test_compute.test_push_constants_change_between_jobs_of_one_shape,
        test_compute.test_each_step_sees_those_before_it,
        test_compute.test_texel_buffers,
        test_images.test_a_storage_image_level,
        test_images.test_copies_go_as_far_as_the_shorter,
        test_draws.test_targets_of_each_kind_with_a_gap,
        test_draws.test_points_with_attributes,
        test_draws.test_input_attachments,
        test_draws.test_a_multisampled_input_attachment,
    ],
)
def test_a_weak_phone_gives_the_same_answers(weak, test):
    test(weak)


def test_memory_is_freed_as_shapes_turn_over(weak):
    assert len(weak.run_all(textured_draw(side, 0) for side in range(2, 80))) == 78


NOTHING = OUT + "void main() {}"
FOUR = {"b": Buffer(bytes(20_000))}
LINEAR = {"t": Image(RGBA32F, (1, 1, 1)), "s": Sampler("linear")}
WIDE_INPUT = "layout(location = 15) in mat2 m; layout(location = 0) out vec4 c; void main() { c = m[1].xyxy; }"
BEYOND = {
    "maxComputeWorkGroupInvocations": lambda: compute("layout(local_size_x = 16, local_size_y = 16) in;" + NOTHING, 1),
    "maxComputeWorkGroupSize": lambda: compute(
        "layout(local_size_x_id = 0) in;" + NOTHING, 1, spec=((0, b"\0\1\0\0"),)
    ),
    "maxComputeWorkGroupCount": lambda: compute(NOTHING, 1, groups=(1, 65_536, 1)),
    "maxComputeSharedMemorySize": lambda: compute(OUT + "shared vec4 s[1025]; void main() { o[0] = s[1].x; }", 1),
    "maxBoundDescriptorSets": lambda: compute(NOTHING, 1, FOUR, bind(0, "storage_buffer", "b", set=4)),
    "maxPerStageDescriptorStorageBuffers": lambda: compute(NOTHING, 1, FOUR, bind(1, "storage_buffer", *"bbbb")),
    "maxUniformBufferRange": lambda: compute(NOTHING, 1, FOUR, bind(1, "uniform_buffer", "b")),
    "minStorageBufferOffsetAlignment": lambda: compute(NOTHING, 1, FOUR, bind(1, "storage_buffer", "b", offset=64)),
    "maxPushConstantsSize": lambda: compute(NOTHING, 1, {"p": Buffer(bytes(132))}, push="p"),
    "maxColorAttachments": lambda: draw(
        "void main() {}", {"t": Image(RGBA32F, (2, 2, 1))}, "t", targets=[Target(4, "t")]
    ),
    "maxFragmentInputComponents": lambda: draw(WIDE_INPUT, {}, ""),
    f"{RGBA32F} for a linearly": lambda: compute(
        NOTHING, 1, LINEAR, bind(1, "combined_image_sampler", "t", sampler="s")
    ),
    "texels a side": lambda: compute(NOTHING, 1, {"t": Image("R8_UNORM", (1 << 20, 1, 1))}),
    "shaderFloat64": lambda: compute(OUT + "void main() { o[0] = float(double(o[0]) * 0.1lf); }", 1),
    "bufferDeviceAddress": lambda: compute(NOTHING, 0, {"out": Buffer(bytes(8), ((0, "out"),))}),
    "Vulkan 1.2, which SPIR-V 1.5": lambda: compute(glsl(NOTHING, env="vulkan1.2"), 1),
    "VK_EXT_scalar_block_layout": lambda: compute(NOTHING, 1, extensions=("VK_EXT_scalar_block_layout",)),
    "lacks the memory": lambda: compute(NOTHING, 1, {"t": Image(RGBA32F, (4096, 2048, 1))}),
}


@pytest.mark.parametrize("name", BEYOND)
def test_what_a_weak_phone_lacks_is_named(weak, name):
    with pytest.raises(UnsupportedError, match=name):
        weak.run(BEYOND[name]())
    assert result(weak, doubling(1)) == [2]


def test_a_format_that_cannot_be_filtered_has_its_own_error(weak):
    with pytest.raises(FilterUnsupportedError, match="linearly filtered image"):
        weak.run(compute(NOTHING, 1, LINEAR, bind(1, "combined_image_sampler", "t", sampler="s")))
    with pytest.raises(UnsupportedError) as other:
        weak.run(compute(NOTHING, 1, extensions=("VK_EXT_filter_cubic",)))
    assert other.type is UnsupportedError


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        ("vkCreateComputePipelines", CompileError),
        ("vkCreateGraphicsPipelines", CompileError),
        ("vkCreatePipelineLayout", CrashError),
    ],
)
def test_a_failed_call_is_blamed_by_its_function(function, kind):
    assert type(blame(CallError(function, -3))) is kind


def test_a_lost_device(weak):
    with pytest.raises(DeviceError, match="the device was lost"):
        weak.run(compute(NOTHING, 1, groups=(4242, 1, 1)))
    assert result(weak, doubling(1)) == [2]


def test_a_dead_relay(weak):
    weak.run(doubling(1))
    (relay,) = psutil.Process(weak.pid).children()
    relay.kill()
    with pytest.raises(DeviceError, match="the relay was killed from outside with SIGKILL"):
        weak.run(doubling(1))
    assert result(weak, doubling(1)) == [2]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exit 0", "ended unexpectedly, with status 0"),
        ("echo 'cannot link' >&2; exit 1", r"with status 1 \(cannot link\)"),
        ("echo Welcome to this board, which has a banner", "not its greeting"),
        (r"printf 'gpuval\r\n\2'; head -c 23 /dev/zero", "speaks version 2, not 1; run `gpuval setup --android`"),
        ('exec "$0" /nowhere.so', "found no Vulkan loader"),
    ],
)
def test_a_relay_that_does_not_start(weak_phone, script, message):
    route = replace(weak_phone.route, relay=("sh", "-c", script, weak_phone.route.relay[0]))
    with Worker(replace(weak_phone, route=route)) as worker, pytest.raises(DeviceError, match=message):
        worker.run(doubling(1))


@pytest.mark.parametrize("request_words", [(9, 0, 0), (3, 0, 88)])
def test_the_relay_stops_at_a_request_that_it_does_not_know(weak_phone, request_words):
    done = subprocess.run(weak_phone.route.relay, input=struct.pack("<3Q", *request_words), capture_output=True)
    assert (done.returncode, len(done.stdout)) == (71, 32)


def test_an_extension_that_is_part_of_the_devices_vulkan_opens_no_new_device(lavapipe, over_pipe):
    def trips(*extensions):
        with Worker(over_pipe(lavapipe), timeout=60) as worker:
            worker.run(compute(NOTHING, 1))
            return worker.run(compute(NOTHING, 0, {"out": Buffer(bytes(8))}, extensions=extensions)).round_trips

    assert trips() == trips("VK_KHR_16bit_storage") < trips("VK_EXT_shader_atomic_float")
