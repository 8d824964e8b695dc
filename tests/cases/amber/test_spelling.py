"""A word that AmberScript does not have is an error. One that only gpuval lacks is unsupported."""

import pytest

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.cases.amber.reader import read_script

BUFFER = "BUFFER b DATA_TYPE vec4<float> SIZE 3 FILL 0\n"
PIPELINE = f"{BUFFER}SAMPLER s\nSHADER vertex v PASSTHROUGH\nPIPELINE graphics p\nATTACH v\n"
RUN = f"{PIPELINE}VERTEX_DATA b LOCATION 0\nEND\nRUN p "


def refusal(tmp_path, text, kind):
    (tmp_path / "test.amber").write_text(f"#!amber\n{text}\n")
    with pytest.raises(kind) as raised:
        read_script(tmp_path / "test.amber", "vulkan1.1")
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "wrong", "nearest"),
    [
        (BUFFER + "{} b IDX 0 EQ 0", "expect", "EXPECT"),
        ("{} TOP_LEVEL t", "ACCELERATON_STRUCTURE", "ACCELERATION_STRUCTURE"),
        (BUFFER + "REPEAT 2\n{} b IDX 0 EQ 0\nEND", "EXPCT", "EXPECT"),
        ("REPEAT 2\n{}", "end", "END"),
        (PIPELINE + "{} v\nEND", "ATACH", "ATTACH"),
        (PIPELINE + "{}\nEND\nEND", "BLEDN", "BLEND"),
        (PIPELINE + "DEPTH\n{} on\nEND\nEND", "TSET", "TEST"),
        (PIPELINE + "DEPTH\nTEST {}\nEND\nEND", "ON", "on"),
        (PIPELINE + "ATTACH v {} main\nEND", "ENTRYPOINT", "ENTRY_POINT"),
        (PIPELINE + "BIND BUFFER b AS {} DESCRIPTOR_SET 0 BINDING 0\nEND", "storge", "storage"),
        (PIPELINE + "BIND BUFFER b AS storage DESCRIPTOR_SET 0 BINDING 0 {} 4\nEND", "OFSET", "OFFSET"),
        (BUFFER + "EXPECT b IDX 0 {} 0", "eq", "EQ"),
        (BUFFER + "EXPECT b IDX 0 {} 1 EQ 0", "TOLERENCE", "TOLERANCE"),
        (BUFFER + "EXPECT b {} b", "EQ_BUFER", "EQ_BUFFER"),
        (BUFFER + "EXPECT b IDX 0 0 SIZE 1 1 {} 0 0 0", "EQ_RBG", "EQ_RGB"),
        (BUFFER + "EXPECT b IDX 0 0 SIZE 1 1 EQ_RGB 0 0 0 {} 1", "TOLERENCE", "TOLERANCE"),
        ("BUFFER b {} float SIZE 1 FILL 0", "DATATYPE", "DATA_TYPE"),
        ("BUFFER b DATA_TYPE float SIZE 1 {} 0", "FIL", "FILL"),
        ("BUFFER b DATA_TYPE float SIZE 1 FILE {} b.bin", "BINRY", "BINARY"),
        ("SAMPLER s {} linear", "MAG_FLITER", "MAG_FILTER"),
        ("SHADER {} s GLSL\nEND", "Compute", "compute"),
        ("SHADER compute s GLSL {} spv1.3\nEND", "TARGETENV", "TARGET_ENV"),
        ("SHADER compute s GLSL TARGET_ENV {}\nEND", "vulcan1.2", "vulkan1.2"),
        (RUN + "DRAW_ARRAY AS {}", "triangle_list", "TRIANGLE_LIST"),
        (RUN + "DRAW_ARRAY AS TRIANGLE_LIST {} 3", "CONT", "COUNT"),
        ("DEVICE_FEATURE {}", "shaderFlot64", "shaderFloat64"),
        ("DEVICE_FEATURE {}", "Float16Int8Features.shaderint8", "Float16Int8Features.shaderInt8"),
        ("DEVICE_FEATURE {}", "SubgroupSupportedOperations.balot", "SubgroupSupportedOperations.ballot"),
    ],
)
def test_a_misspelt_word_is_an_error_that_names_the_nearest(tmp_path, text, wrong, nearest):
    said = refusal(tmp_path, text.format(wrong), InputError)
    assert f"{wrong!r} is no " in said and said.endswith(f"; the nearest is {nearest!r}")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("EXPCT b IDX 0 EQ 0", "test.amber: line 2: EXPCT: 'EXPCT' is no command; the nearest is 'EXPECT'"),
        (f"REPEAT 2\n{BUFFER}END", "'BUFFER' cannot be inside a REPEAT"),
        ("REPEAT 2\nACCELERATION_STRUCTURE TOP_LEVEL t\nEND\nEND", "cannot be inside a REPEAT"),
        ("BLEND\nEND", "'BLEND' belongs inside a PIPELINE"),
        ("END", "there is no block to end"),
        (f"{PIPELINE}RUN p 1 1 1", "'RUN' is no command of a PIPELINE"),
        (f"{PIPELINE}FRAMEBUFFER_SIZE 1 1 1\nEND", "'1' comes after the end of the command"),
        (f"{PIPELINE}SHADER_OPTIMIZATION v\n-O\nend\nEND", "'end' is neither a flag of spirv-opt nor END"),
        (f"{BUFFER}EXPECT b IDX 0 TOLERANCE 1 LT 0", "'LT' is no keyword here"),
        ("SAMPLER s ANISOTROPY 4", "'ANISOTROPY' is no keyword here"),
        ("BUFFER b FORMAT R5G6B5_UNROM_PACK16", "is no data type, struct or format"),
    ],
)
def test_a_word_out_of_place_is_an_error(tmp_path, text, said):
    assert said in refusal(tmp_path, text, InputError)


@pytest.mark.parametrize(
    "text",
    [
        "INSTANCE_EXTENSION VK_KHR_surface",
        "SHADER closest_hit s GLSL\nEND",
        "SHADER compute s SPIRV-ASM TARGET_ENV opencl2.0\nEND",
        "PIPELINE raytracing p\nEND",
        "BUFFER b FORMAT R8G8B8A8_UNORM FILE b.png MIP_LEVELS 2",
        f"{PIPELINE}SUBGROUP v\nEND\nEND",
        f"{PIPELINE}SET KERNEL ARG_NUMBER 0 AS int32 1\nEND",
        f"{PIPELINE}ATTACH v TYPE geometry ENTRY_POINT main\nEND",
        f"{PIPELINE}POLYGON_MODE point\nEND",
        f"{PIPELINE}BIND BUFFER b AS resolve\nEND",
        f"{PIPELINE}BIND BUFFER b KERNEL ARG_NUMBER 0\nEND",
        f"{PIPELINE}BIND SAMPLER s KERNEL ARG_NAME s\nEND",
        f"{PIPELINE}BIND ACCELERATION_STRUCTURE t DESCRIPTOR_SET 0 BINDING 0\nEND",
        f"{RUN}DRAW_ARRAY AS LINE_STRIP_WITH_ADJACENCY",
    ],
)
def test_what_only_gpuval_lacks_stays_unsupported(tmp_path, text):
    assert "outside the AmberScript that gpuval runs" in refusal(tmp_path, text, UnsupportedError)
