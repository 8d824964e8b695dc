"""What a shader needs beyond its capabilities is checked before a driver sees it, and nothing more is asked."""

import pytest
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.pool.emulation import EmulatingWorker
from gpuval.runtime.devices import select_devices
from gpuval.runtime.errors import CompileError, CrashError
from gpuval.runtime.job import Buffer, Image, Sampler, Target
from gpuval.runtime.worker import Worker
from gpuval.spirv.tools.programs import assemble, disassemble
from tests.runtime.jobs import OUT, bind, compute, draw, glsl

TYPES = "#extension GL_EXT_shader_explicit_arithmetic_types : require\n"
DATA = {"b": Buffer(bytes(64))}


def kernel(extension, declarations, body, resources=None, *bindings, env="vulkan1.1"):
    head = "".join(f"#extension GL_{name} : require\n" for name in extension.split())
    source = f"{TYPES}{head}{OUT}{declarations} void main() {{ {body} }}"
    return compute(glsl(source, env=env), 256, resources, *bindings)


def subgroup_sum(type):
    extensions = "KHR_shader_subgroup_arithmetic EXT_shader_subgroup_extended_types_int16"
    return kernel(extensions, "", f"o[0] = float(subgroupAdd({type}(o[1])));")


def atomic(type, memory):
    declarations = f"shared {type} s; layout(binding = 1) buffer B {{ {type} b; }};"
    body = f"s = {type}(0); atomicAdd({memory}, {type}(1));"
    extensions = "EXT_shader_atomic_int64 EXT_shader_atomic_float"
    return kernel(extensions, declarations, body, DATA, bind(1, "storage_buffer", "b"))


def unformatted(format):
    image, binding = {"i": Image(format, (1, 1, 1))}, bind(1, "storage_image", "i")
    body = "o[0] = imageLoad(i, ivec2(0)).x;"
    return kernel("EXT_shader_image_load_formatted", "layout(binding = 1) uniform image2D i;", body, image, binding)


def reading_a_buffer(stage, qualifier, body="vec4 v = p;"):
    source = f"layout(binding = 0) {qualifier} buffer B {{ vec4 p; vec4 q; }}; void main() {{ {body} }}"
    shaders = {"vertex": source, "fragment": "void main() {}"} if stage == "vertex" else {"fragment": source}
    return draw(resources=DATA, read="", bindings=[bind(0, "storage_buffer", "b")], **shaders)


def in_a_vertex_shader(call):
    head = "#extension GL_KHR_shader_subgroup_quad : require\n#extension GL_KHR_shader_subgroup_shuffle : require\n"
    return draw("void main() {}", {}, "", vertex=f"{head} void main() {{ gl_Position = vec4({call}); }}")


def sampling(call):
    resources = {"t": Image("R8_UNORM", (1, 1, 1)), "s": Sampler()}
    binding = bind(1, "combined_image_sampler", "t", "t", sampler="s")
    return kernel("", "layout(binding = 1) uniform sampler2D t[2];", f"o[0] = {call}.x;", resources, binding)


def matrix(type, side, env="vulkan1.3"):
    body = f"coopMatStore(coopmat<{type}, gl_ScopeSubgroup, {side}, {side}, gl_MatrixUseAccumulator>(1), o, 0, 16, 0);"
    extensions = "KHR_cooperative_matrix KHR_memory_scope_semantics"
    return kernel(extensions, "layout(local_size_x = 16) in;", body, env=env)


def matrix_product(accumulator):
    """The driver has each of these matrices, but multiplies halves only into floats."""
    declarations = "".join(
        f"coopmat<{type}, gl_ScopeSubgroup, 8, 8, gl_MatrixUse{use}> {name} = "
        f"coopmat<{type}, gl_ScopeSubgroup, 8, 8, gl_MatrixUse{use}>(1);"
        for name, type, use in (("a", "float16_t", "A"), ("b", "float16_t", "B"), ("c", accumulator, "Accumulator"))
    )
    body = f"{declarations} coopMatStore(coopMatMulAdd(a, b, c), o, 0, 8, 0);"
    extensions = "KHR_cooperative_matrix KHR_memory_scope_semantics"
    return kernel(extensions, "layout(local_size_x = 16) in;", body, env="vulkan1.3")


def image_atomic(prefix, format):
    declaration = f"layout(binding = 1, r32{'ui' if prefix == 'u' else 'i'}) uniform {prefix}image2D i;"
    image, binding = {"i": Image(format, (1, 1, 1))}, bind(1, "storage_image", "i")
    return kernel("", declaration, "imageAtomicAdd(i, ivec2(0), 1);", image, binding)


def assembled(head, body="", capabilities=""):
    """Return a Job whose module has these modes or decorations, and this code, which may use halves and floats."""
    text = f"""OpCapability Shader OpCapability Float16 OpCapability Int16 OpCapability FloatControls2
    {capabilities} OpExtension "SPV_KHR_float_controls2"
    OpMemoryModel Logical GLSL450 OpEntryPoint GLCompute %main "main" OpExecutionMode %main LocalSize 1 1 1 {head}
    %void = OpTypeVoid %function = OpTypeFunction %void %bool = OpTypeBool %uint = OpTypeInt 32 0
    %half = OpTypeFloat 16 %float = OpTypeFloat 32 %short = OpTypeInt 16 0
    %keep_all = OpConstant %uint 0 %keep_none = OpConstant %uint 7
    %a_half = OpConstant %half 1 %a_float = OpConstant %float 1 %a_short = OpConstant %short 1
    %main = OpFunction %void None %function %start = OpLabel {body} OpReturn OpFunctionEnd"""
    return compute(assemble(text, "vulkan1.2"), 1)


def rounding(other_width):
    modes = f"OpExecutionMode %main RoundingModeRTZ 16 OpExecutionMode %main RoundingModeRTE {other_width}"
    return assembled(modes, capabilities="OpCapability RoundingModeRTE OpCapability RoundingModeRTZ")


def fast_math_default(flags):
    return assembled(f"OpExecutionModeId %main FPFastMathDefault %half {flags}")


def fast_compare(value):
    return assembled("OpDecorate %less FPFastMathMode NotNaN|NSZ", f"%less = OpFOrdLessThan %bool {value} {value}")


def clock(call):
    return kernel("EXT_shader_realtime_clock ARB_shader_clock", "", f"o[0] = {call}().x;")


# By what the refusal names: a Job that the bare driver cannot run, and one like it that it can.
PAIRS = {
    "shaderSubgroupExtendedTypes": lambda: (subgroup_sum("int16_t"), subgroup_sum("int")),
    "shaderSharedInt64Atomics": lambda: (atomic("uint64_t", "s"), atomic("uint64_t", "b")),
    "shaderSharedFloat32AtomicAdd": lambda: (atomic("float", "s"), atomic("float", "b")),
    "STORAGE_READ_WITHOUT_FORMAT": lambda: (unformatted("R8G8B8A8_UNORM"), unformatted("R32_SFLOAT")),
    "vertexPipelineStoresAndAtomics": lambda: (reading_a_buffer("vertex", ""), reading_a_buffer("vertex", "readonly")),
    "fragmentStoresAndAtomics": lambda: (reading_a_buffer("fragment", ""), reading_a_buffer("fragment", "readonly")),
    "not readonly": lambda: (reading_a_buffer("vertex", "coherent"), reading_a_buffer("vertex", "", body="")),
    "quadOperationsInAllStages": lambda: (
        in_a_vertex_shader("subgroupQuadSwapVertical(1.0)"),
        in_a_vertex_shader("subgroupShuffle(1.0, 0)"),
    ),
    "shaderDeviceClock": lambda: (clock("clockRealtime2x32EXT"), clock("clock2x32ARB")),
    "atomics on R32_SINT": lambda: (image_atomic("i", "R32_SINT"), image_atomic("u", "R32_UINT")),
    "roundingModeIndependence": lambda: (rounding(64), rounding(32)),
    "SignedZeroInfNanPreserveFloat16": lambda: (fast_math_default("%keep_all"), fast_math_default("%keep_none")),
    "fast math": lambda: (fast_compare("%a_half"), fast_compare("%a_float")),
    "plus 8 by 8 Int32": lambda: (matrix_product("int"), matrix_product("float")),
    "4 by 4 Float32": lambda: (matrix("float", 4), matrix("float", 16)),
}


@pytest.fixture(scope="module")
def bare(faulty_driver):
    with pytest.MonkeyPatch.context() as patch, Worker(faulty_driver, timeout=60) as worker:
        patch.setenv("FAULT", "bare")
        yield worker


@pytest.mark.parametrize("name", PAIRS)
def test_a_missing_feature_refuses_only_the_shader_that_needs_it(bare, name):
    refused, accepted = PAIRS[name]()
    with pytest.raises(UnsupportedError, match=name):
        bare.run(refused)
    bare.run(accepted)


@pytest.mark.parametrize("extension", ["VK_KHR_maintenance8", "VK_KHR_maintenance9"])
def test_the_feature_that_makes_a_waived_rule_legal_is_enabled(faulty, extension):
    """This driver aborts when the extension is enabled."""
    if extension.endswith("8"):
        plain = sampling("textureLodOffset(t[0], vec2(0), 0, ivec2(1))")
        text = disassemble(plain.modules["cs"]).replace("ConstOffset", "Offset")
        waived = replace(plain, modules={"cs": assemble(text)})
    else:
        plain, waived = (assembled("", f"%count = OpBitCount %uint {value}") for value in ("%keep_none", "%a_short"))
    with Worker(faulty(extension), timeout=60) as worker:
        worker.run(plain)
        with pytest.raises(CrashError):
            worker.run(waived)


def test_constant_offsets_are_held_to_the_devices_limits(lavapipe):
    """The compiler itself refuses all but a gather's beyond the least limits."""
    with Worker(select_devices(["emulated-phone"])[0], timeout=60) as worker:
        worker.run(sampling("textureGatherOffset(t[0], vec2(0), ivec2(-8, 7))"))
        worker.run(sampling("textureGradOffset(t[0], vec2(9), vec2(9), vec2(9), ivec2(-8, 7))"))
        for offset in ("ivec2(0, 8)", "ivec2(-9, 0)"):
            with pytest.raises(UnsupportedError, match="TexelGatherOffset"):
                worker.run(sampling(f"textureGatherOffset(t[0], vec2(0), {offset})"))


def test_a_computed_index_into_samplers_needs_its_feature(system_lavapipe):
    with Worker(system_lavapipe, timeout=60) as worker:
        worker.run(sampling("textureLod(t[1], vec2(0), 0)"))
        with pytest.raises(UnsupportedError, match="shaderSampledImageArrayDynamicIndexing"):
            worker.run(sampling("textureLod(t[int(o[1])], vec2(0), 0)"))


def test_matrices_ask_for_full_subgroups_where_their_spirv_does_not_imply_them(faulty):
    with Worker(faulty("partial"), timeout=60) as worker:
        worker.run(matrix("float", 8, env="vulkan1.2"))
        with pytest.raises(CompileError):
            worker.run(matrix("float", 8))


def test_a_portability_driver_may_lack_the_interpolation_functions(faulty):
    fragment = "layout(location = 0) in float x; void main() { gl_FragDepth = interpolateAtCentroid(x); }"
    with (
        Worker(faulty("subset"), timeout=60) as worker,
        pytest.raises(UnsupportedError, match="InterpolationFunctions"),
    ):
        worker.run(draw(fragment, {}, ""))


def test_the_emulated_phone_clamps_a_bias_to_its_own_limit(lavapipe):
    """Each pixel covers one texel of the first level, and each level holds its own number."""
    fragment = """layout(binding = 0) uniform sampler2D t; layout(location = 0) out vec4 c;
    void main() { c = texture(t, gl_FragCoord.xy / 16, 4.0); }"""
    levels = b"".join(bytes([level]) * (16 >> level) ** 2 for level in range(5))
    resources = {"t": Image("R8_UNORM", (16, 16, 1), levels, mips=5), "s": Sampler(), "c": Image("R8_UNORM", (2, 2, 1))}
    bindings = [bind(0, "combined_image_sampler", "t", sampler="s")]
    job = draw(fragment, resources, "c", bindings=bindings, targets=[Target(0, "c")])
    with Worker(lavapipe, timeout=60) as plain, EmulatingWorker(*select_devices(["emulated-phone"])) as phone:
        assert (plain.run(job).data["c"][0], phone.run(job).data["c"][0]) == (4, 2)
        biased = replace(job, resources=resources | {"s": Sampler(lod_bias=-1)})  # the limit is on the sum
        assert (plain.run(biased).data["c"][0], phone.run(biased).data["c"][0]) == (3, 2)
