import numpy as np
import pytest

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.job import Buffer, Copy, Dispatch, Job, Read, Shader, Write
from gpuval.spirv.tools.programs import assemble
from tests.runtime.jobs import OUT, bind, compute, doubling, f32, glsl, numbers, result, u32


def test_a_dispatch_changes_its_buffer(worker):
    assert result(worker, doubling(1, -2.5, 0)) == [2, -5, 0]


def test_jobs_of_one_shape_do_not_see_each_other(worker):
    outputs = worker.run_all([doubling(n, -n) for n in range(40)])
    assert [numbers(output.data["out"]) for output in outputs] == [[2 * n, -2 * n] for n in range(40)]


def test_a_job_that_is_sent_again_starts_from_its_own_bytes(worker):
    """Bytes that the last Job had too are not sent again, though the shader has changed the buffer since."""
    same, large = doubling(1, 2), compute(OUT + "void main() {}", 1_200_000)
    outputs = worker.run_all([same, same, doubling(1, 2, 3), same, large, same, same])
    doubled = [numbers(output.data["out"][:8]) for output in outputs]
    assert doubled == [[2, 4], [2, 4], [2, 4], [2, 4], [0, 0], [2, 4], [2, 4]]


def test_a_bytearray_may_change_between_jobs(worker):
    job, data = doubling(0), bytearray(4)
    job.resources["out"] = Buffer(data)
    for value in (1, 2):
        data[:] = f32(value)
        assert result(worker, job) == [2 * value]


def test_more_shapes_than_are_kept(worker):
    for _ in range(2):
        outputs = worker.run_all([doubling(*range(n)) for n in range(1, 21)])
        assert [numbers(output.data["out"])[-1] for output in outputs] == [2 * n for n in range(20)]


def test_large_jobs_sent_together(worker):
    data = np.arange(1_200_000, dtype="f4")
    jobs = [compute(OUT + "void main() { o[0] = o[o.length() - 1]; }", (data + n).tobytes()) for n in range(3)]
    for n, output in enumerate(worker.run_all(jobs)):
        assert output.data["out"] == f32(data[-1] + n) + (data + n)[1:].tobytes()


def test_sets_with_gaps_offsets_and_arrays(worker):
    source = f"""{OUT}
    layout(set = 2, binding = 7) uniform U {{ vec4 u; }};
    layout(set = 2, binding = 3) buffer B {{ float v[]; }} b[2];
    void main() {{ o[0] = u.y; o[1] = b[0].v[0]; o[2] = b[1].v[1]; o[3] = b[1].v.length(); }}"""
    resources = {"u": Buffer(f32(1, 2, 3, 4)), "p": Buffer(f32(*range(70))), "q": Buffer(f32(*range(100, 170)))}
    bindings = bind(7, "uniform_buffer", "u", set=2), bind(3, "storage_buffer", "p", "q", set=2, offset=256, size=12)
    assert result(worker, compute(source, 4, resources, *bindings)) == [2, 64, 165, 3]


def test_push_constants_change_between_jobs_of_one_shape(worker):
    source = OUT + "layout(push_constant) uniform P { float a, b; }; void main() { o[0] = a - b; }"
    for a in (5, 7, 7, 5):
        assert result(worker, compute(source, 1, {"p": Buffer(f32(a, 1))}, push="p")) == [a - 1]


def test_specialisation_constants(worker):
    source = f"""{OUT}
    layout(local_size_x_id = 9) in;
    layout(constant_id = 4) const float scale = 1;
    layout(constant_id = 2) const bool on = false;
    void main() {{ o[gl_LocalInvocationIndex] = on ? scale : -1; }}"""
    assert result(worker, compute(source, 3)) == [-1, 0, 0]
    assert result(worker, compute(source, 3, spec=((9, u32(2)), (4, f32(0.5)), (2, u32(1))))) == [0.5, 0.5, 0]


TWO_ENTRIES = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %one "main"
OpEntryPoint GLCompute %two "other_entry"
OpExecutionMode %one LocalSize 1 1 1
OpExecutionMode %two LocalSize 1 1 1
OpDecorate %block Block
OpMemberDecorate %block 0 Offset 0
OpDecorate %out DescriptorSet 0
OpDecorate %out Binding 0
%void = OpTypeVoid
%function = OpTypeFunction %void
%uint = OpTypeInt 32 0
%block = OpTypeStruct %uint
%to_block = OpTypePointer StorageBuffer %block
%to_uint = OpTypePointer StorageBuffer %uint
%out = OpVariable %to_block StorageBuffer
%u0 = OpConstant %uint 0
%u1 = OpConstant %uint 1
%u2 = OpConstant %uint 2
%one = OpFunction %void None %function
%l1 = OpLabel
%p1 = OpAccessChain %to_uint %out %u0
OpStore %p1 %u1
OpReturn
OpFunctionEnd
%two = OpFunction %void None %function
%l2 = OpLabel
%p2 = OpAccessChain %to_uint %out %u0
OpStore %p2 %u2
OpReturn
OpFunctionEnd
"""


def test_entry_points(worker):
    module = assemble(TWO_ENTRIES)
    assert [result(worker, compute(module, 1, entry=name), "u4") for name in ("main", "other_entry")] == [[1], [2]]


def test_each_step_sees_those_before_it(worker):
    double = Dispatch(Shader("cs"), (bind(0, "storage_buffer", "a"),), (2, 1, 1))
    steps = (
        Read("a", "start"),
        double,
        double,
        Read("a", "doubled"),
        Write("a", 4, f32(10)),
        double,
        Copy("a", "b"),
        Copy("b", "short"),
        Read("b", "b"),
        Read("short", "short"),
        Read("empty", "empty"),
    )
    resources = {"a": Buffer(f32(1, 2)), "b": Buffer(f32(7, 7, 7)), "short": Buffer(f32(0)), "empty": Buffer(b"")}
    job = Job(doubling(1).modules, resources, steps)
    for output in worker.run_all([job, job]):
        values = {label: numbers(data) for label, data in output.data.items()}
        assert values == {"start": [1, 2], "doubled": [4, 8], "b": [8, 20, 7], "short": [8], "empty": []}


def test_a_job_with_nothing_in_it(worker):
    assert worker.run(Job({}, {}, ())).data == {}


def test_access_far_out_of_bounds_is_harmless(worker):
    source = OUT + "void main() { int far = int(o[0]); o[far] = 1; o[1] = 5 + 0 * o[far]; }"
    assert result(worker, compute(source, f32(2e8, 0)))[1] == 5


def test_texel_buffers(worker):
    source = f"""{OUT}
    layout(binding = 1) uniform samplerBuffer source;
    layout(binding = 2, r32ui) uniform uimageBuffer target;
    void main() {{ o[0] = texelFetch(source, 1).g; imageStore(target, 1, uvec4(9)); }}"""
    resources = {"source": Buffer(bytes([0, 0, 0, 0, 0, 255, 0, 0, 1])), "target": Buffer(u32(3, 4))}
    bindings = (
        bind(1, "uniform_texel_buffer", "source", format="R8G8B8A8_UNORM"),
        bind(2, "storage_texel_buffer", "target", format="R32_UINT"),
    )
    job = compute(source, 1, resources, *bindings)
    data = worker.run(Job(job.modules, job.resources, (*job.steps, Read("target", "target")))).data
    assert data == {"out": f32(1), "target": u32(3, 9)}


def test_device_addresses_are_filled_in_and_hidden_again(worker):
    source = """#extension GL_EXT_buffer_reference : require
    layout(buffer_reference) buffer Far { float value; };
    layout(binding = 0) buffer Out { Far near; float sum, rest; };
    layout(push_constant) uniform P { Far pushed; };
    void main() { sum = near.value + pushed.value; }"""
    resources = {
        "out": Buffer(f32(1, 2, 0, 4), ((0, "x"),)),
        "push": Buffer(bytes(8), ((0, "y"),)),
        "x": Buffer(f32(30)),
        "y": Buffer(f32(4)),
    }
    assert result(worker, compute(source, 0, resources, push="push")) == [1, 2, 34, 4]


def test_scalar_layout_needs_no_asking(worker):
    source = """#extension GL_EXT_scalar_block_layout : require
    layout(binding = 0, scalar) buffer Out { vec3 v[2]; };
    void main() { v[1] = v[0].zyx; }"""
    assert result(worker, compute(source, f32(1, 2, 3, 0, 0, 0))) == [1, 2, 3, 3, 2, 1]


def test_shared_memory_atomics_and_subgroups(worker):
    source = f"""#extension GL_KHR_shader_subgroup_arithmetic : require
    {OUT} layout(local_size_x = 32) in; shared uint total;
    void main() {{
        if (gl_LocalInvocationIndex == 0) total = 0;
        barrier();
        uint part = subgroupAdd(gl_LocalInvocationIndex);
        if (subgroupElect()) atomicAdd(total, part);
        barrier();
        if (gl_LocalInvocationIndex == 0) o[0] = total;
    }}"""
    assert result(worker, compute(source, 1)) == [sum(range(32))]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("float64_t", "f8"), ("float16_t", "f2"), ("int64_t", "i8"), ("int16_t", "i2"), ("int8_t", "i1")],
)
def test_other_widths_run_or_are_refused_by_name(worker, kind, dtype):
    source = f"""#extension GL_EXT_shader_explicit_arithmetic_types : require
    layout(binding = 0) buffer Out {{ {kind} o[]; }};
    void main() {{ o[0] = o[1] * o[2]; }}"""
    job = compute(source, np.array([0, 3, 5, 1], dtype).tobytes())
    if worker.device.driver == "SwiftShader":
        with pytest.raises(UnsupportedError, match=r"lacks (shader(Float|Int)|storageBuffer)\d"):
            worker.run(job)
    else:
        assert result(worker, job, dtype) == [15, 3, 5, 1]


def test_debug_printf_is_accepted(worker):
    source = f'#extension GL_EXT_debug_printf : require\n{OUT} void main() {{ debugPrintfEXT("%f", o[0]); o[0] = 1; }}'
    assert result(worker, compute(source, 1)) == [1]


def test_spirv_1_6(worker):
    assert result(worker, compute(glsl(OUT + "void main() { o[0] = 6; }", env="vulkan1.3"), 1)) == [6]


def test_an_extension_is_enabled_when_a_module_first_needs_it(worker):
    source = f"""#extension GL_EXT_shader_atomic_float : require
    {OUT} layout(local_size_x = 4) in; void main() {{ atomicAdd(o[0], 0.5); }}"""
    assert result(worker, doubling(1)) == [2]
    if worker.device.driver == "SwiftShader":
        with pytest.raises(UnsupportedError, match="shaderBufferFloat32AtomicAdd"):
            worker.run(compute(source, 1))
    else:
        assert result(worker, compute(source, 1)) == [2]
    assert result(worker, doubling(4)) == [8]
