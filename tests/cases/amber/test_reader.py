import os
import pickle
import random
import struct

import pytest
from PIL import Image as Picture

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.cases.amber.reader import glsl_in, read_script
from gpuval.runtime.shapes import shape_of
from tests.support import DATA

SCRIPTS = sorted((DATA / "amber").glob("*.amber"))
SHADER = "SHADER compute s GLSL\n#version 450\nvoid main() {}\nEND\n"
GRAPHICS = "SHADER vertex v PASSTHROUGH\nPIPELINE graphics p\nATTACH v\n"
PAIR = "STRUCT pair\nfloat a\nfloat b\nEND\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "test.amber").write_text(f"#!amber\n{text}\n")
        return read_script(tmp_path / "test.amber", "vulkan1.1")

    return read


def missed(program):
    return [each.line for each in program.expectations if each.miss(program.given)]


@pytest.mark.parametrize(
    ("declaration", "layout", "values"),
    [
        ("vec3<float> DATA 1 2 3 4 5 6 END", "3f4x3f4x", (1, 2, 3, 4, 5, 6)),
        ("R32G32B32_SFLOAT DATA 1 2 3 END", "3f", (1, 2, 3)),
        ("mat2x2<float> DATA 1 2 3 4 END", "4f", (1, 2, 3, 4)),
        ("mat2x2<float> STD140 DATA 1 2 3 4 END", "2f8x2f8x", (1, 2, 3, 4)),
        ("mat2x3<double> DATA 1 2 3 4 5 6 END", "3d8x3d8x", (1, 2, 3, 4, 5, 6)),
        ("int32 STD140 DATA 1 -2 END", "2i", (1, -2)),
        ("int32[] STD140 DATA 1 0xffffffff END", "i12xi12x", (1, -1)),
        ("uint64 DATA 18446744073709551615 END", "Q", (2**64 - 1,)),
        ("float16 DATA 2.4 -0.0 END", "2H", (0x40CC, 0x8000)),
        ("float SIZE 2 FILL 3", "2f", (3, 3)),
        ("float SIZE 3 SERIES_FROM 1 INC_BY 0.5", "3f", (1, 1.5, 2)),
        ("uint8 SIZE 3 SERIES_FROM 1 INC_BY -1", "3B", (1, 0, 255)),
        ("nested DATA 1 2 3 4 END", "4f", (1, 2, 3, 4)),
        ("nested STD140 DATA 1 2 3 4 END", "f12x2f8xf12x", (1, 2, 3, 4)),
        ("spaced DATA 1 2 END", "B7xi4x", (1, 2)),
    ],
)
def test_data_is_laid_out(read, declaration, layout, values):
    structs = "STRUCT nested\nfloat x\npair y\nfloat z\nEND\nSTRUCT spaced STRIDE 16\nuint8 a\nint32 b OFFSET 8\nEND\n"
    program = read(f"{PAIR}{structs}BUFFER b DATA_TYPE {declaration}\nEXPECT b EQ_BUFFER b")
    assert list(program.given.values()) == [struct.pack(f"<{layout}", *values)]


@pytest.mark.parametrize(
    ("data", "expectation", "holds"),
    [
        ("float DATA 0.1 END", "IDX 0 EQ 0.1", True),
        ("float DATA 0.1 END", "IDX 0 EQ 0.10000001", False),
        ("float DATA 1 2 END", "IDX 4 NE 2", False),
        ("float DATA 101 END", "IDX 0 TOLERANCE 1 % EQ 100", True),
        ("float DATA 102 END", "IDX 0 TOLERANCE 1% EQ 100", False),
        ("vec2<float> DATA 1 1 END", "IDX 0 TOLERANCE 1 0.1 EQ 0 0", False),
        ("float DATA nan END", "IDX 0 EQ NaN", True),
        ("float DATA nan END", "IDX 0 TOLERANCE 1e30 EQ 0", False),
        ("float DATA nan END", "IDX 0 LT 1", False),
        ("float DATA nan END", "IDX 0 GE 1", False),
        ("float DATA 1 END", "IDX 0 TOLERANCE 1% EQ inf", False),
        ("int64 DATA 9007199254740993 END", "IDX 0 EQ 9007199254740992", False),
        ("int8 DATA -1 END", "IDX 0 LT 0", True),
        ("float DATA nan END", "RMSE_BUFFER b TOLERANCE 1000", False),
        ("B8G8R8A8_UNORM DATA 3 2 1 4 END", "IDX 0 0 SIZE 1 1 EQ_RGBA 1 2 3 4", True),
        ("B8G8R8A8_UNORM DATA 3 2 1 4 END", "IDX 0 0 SIZE 1 1 EQ_RGBA 1 2 3 5", False),
        ("R8G8B8A8_SRGB DATA 188 0 0 128 END", "IDX 0 0 SIZE 1 1 EQ_RGBA 128 0 0 128", True),
        ("R32_SFLOAT DATA 0 nan 0 END", "IDX 0 0 SIZE 3 1 EQ_RGB 0 0 0", False),
    ],
)
def test_expectations(read, data, expectation, holds):
    assert missed(read(f"BUFFER b DATA_TYPE {data}\nEXPECT b {expectation}")) == ([] if holds else [3])


@pytest.mark.parametrize(("limit", "holds"), [("0.26", True), ("0.24", False)])
def test_histograms_are_as_far_apart_as_their_mass_must_move(read, limit, holds):
    a, b = (
        f"BUFFER {name} DATA_TYPE R8G8B8A8_UNORM DATA 0 0 0 0 {red} 0 0 0 END\n" for name, red in ("a0", ("b", 128))
    )
    assert missed(read(f"{a}{b}EXPECT a EQ_HISTOGRAM_EMD_BUFFER b TOLERANCE {limit}")) == ([] if holds else [4])


def test_data_comes_from_files_beside_the_script(read, tmp_path):
    (tmp_path / "é t.txt").write_text("1 2 # two\r\n3 4")
    (tmp_path / "b.bin").write_bytes(bytes([1, 2, 3, 4]))
    Picture.new("RGBA", (1, 1), (1, 2, 3, 4)).save(tmp_path / "c.png")
    files = {"a": 'TEXT "é t.txt"', "b": "BINARY b.bin", "c": "PNG c.png"}
    program = read(
        "".join(f"BUFFER {n} FORMAT R8G8B8A8_UNORM FILE {f}\nEXPECT {n} IDX 0 EQ 1 2 3 4\n" for n, f in files.items())
    )
    assert len(program.expectations) == 3 and not missed(program)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\nACCELERATION_STRUCTURE TOP_LEVEL t\nEND", "line 3: ACCELERATION_STRUCTURE"),
        ("SHADER compute s OPENCL-C\nEND", "line 2: SHADER: 'OPENCL-C'"),
        ("SHADER geometry s GLSL\nEND", "line 2: SHADER: 'geometry'"),
        (f"{GRAPHICS}BLEND\nCOLOR_OP multiply\nEND\nEND", "line 6: COLOR_OP: 'multiply'"),
        (f"{GRAPHICS}DEPTH\nBOUNDS min 0.5 max 1.0\nEND\nEND", "line 6: BOUNDS"),
        (f"{GRAPHICS}SHADER_OPTIMIZATION v\n-o file\nEND\nEND", "line 5: SHADER_OPTIMIZATION: the flag '-o'"),
    ],
)
def test_what_is_outside_the_subset_is_named_with_its_line(read, text, said):
    with pytest.raises(UnsupportedError, match=said):
        read(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("RUN p 1 1 1", "line 2: RUN: there is no pipeline named 'p'"),
        ("BUFFER b DATA_TYPE float DATA 1\n2", "line 2: BUFFER: END is missing"),
        ("BUFFER b DATA_TYPE vec2<float> DATA 1 END", "not a whole number of elements"),
        ("BUFFER b DATA_TYPE uint8 DATA 256 END", "256 is not a whole number of 8 bits"),
        ("BUFFER b DATA_TYPE int32 DATA 1 END\nEXPECT b IDX 0 EQ 1 1", "line 3: EXPECT: it reaches past the end"),
        ("BUFFER b DATA_TYPE float SIZE 4000000000 FILL 0", "over the limit of 1,024 MiB"),
        (f"{GRAPHICS}END\nREPEAT 4000000000\nCLEAR p\nEND", "over the limit of 100,000 commands"),
        ("BUFFER b DATA_TYPE float SIZE 1 FILE BINARY absent.bin", "absent.bin: cannot read"),
        (SHADER.replace("{}", "{ x; }") + "PIPELINE compute p\nATTACH s\nEND", "line 4: error: 'x' : undeclared"),
    ],
)
def test_a_bad_script_names_file_line_and_cause(read, text, said):
    with pytest.raises(InputError, match=rf"test\.amber: .*{said}|test\.amber: {said}"):
        read(text)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_saved_on_windows_reads_the_same(script, tmp_path):
    (saved := tmp_path / "é x.AMBER").write_bytes(b"\xef\xbb\xbf" + script.read_bytes().replace(b"\n", b"\r\n"))
    program = read_script(saved, "vulkan1.1")
    assert pickle.loads(pickle.dumps(program)) == program == read_script(script, "vulkan1.1")


def mutate(text, rng, vocabulary):
    """Leaves the shaders' own text alone: it is the compiler's to read, and each change would cost a compile."""
    lines = [line.split(" ") for line in text.split("\n")]
    ours = [
        line for line in lines[1:] if any(word.isupper() and len(word) > 2 for word in line) and ";" not in line[-1]
    ]
    for line in rng.choices(ours, k=rng.randint(1, 3)):
        at = rng.randrange(len(line) + 1)
        line[at : at + rng.choice((0, 1, 1, 1, 9))] = rng.choices(vocabulary, k=rng.choice((0, 1, 1, 1)))
    return "\n".join(map(" ".join, lines))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_damaged_script_gives_a_job_or_one_line(script, tmp_path):
    rng, text, path = random.Random(8), script.read_text(), tmp_path / "damaged.amber"
    odd = ["0", "-1", "1e999", "nan", "4294967295", "9" * 50, "0x", '"', '""', "\\", "\0", "\n", "%", "mat4x3<int8>[]"]
    odd += ["D24_UNORM_S8_UINT", "R5G6B5_UNORM_PACK16", "SAMPLES 4", "DIM_3D", "FILE", "SIZE 1", "STD140", "multi"]
    vocabulary = sorted({word for each in SCRIPTS for word in each.read_text().split()}) + odd * 8
    accepted = 0
    for _ in range(int(os.environ.get("GPUVAL_FUZZ_ROUNDS", 150))):
        path.write_text(mutate(text, rng, vocabulary))
        list(glsl_in(path, "vulkan1.1"))
        try:
            program = read_script(path, "vulkan1.1", for_passes=True)
            shape_of(program.job)
        except GpuvalError as error:
            assert "\n" not in str(error)
            continue
        accepted += 1
        blank = {s.label: bytes(s.size[0] * s.size[1] * s.size[2] * s.type.size) for s in program.snapshots}
        for miss in filter(None, (each.miss(program.given | blank) for each in program.expectations)):
            assert miss.value_in(program.given | blank)
    assert accepted
