import io
import random
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gpuval.base.errors import GpuvalError, InputError
from gpuval.cases.datafiles import read_array
from gpuval.cases.toml import read_case
from gpuval.loaders.case_binding import bind
from gpuval.loaders.search import find_inputs
from gpuval.pool.settings import Settings
from tests.support import ROOT

COMPUTE, DRAW = 'shader = "exact-zero.comp"\n', 'shader = "cutout.frag"\n'


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "shaders", tmp_path / "my shadérs")


@pytest.fixture
def bound(folder):
    def make(text):
        path = folder / "case.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return bind(read_case(path), "case.toml", Settings())

    return make


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('shadr = "x.comp"', "unknown key 'shadr'; the nearest is 'shader'"),
        ("[inputs]\n" + COMPUTE, "must name its shader"),
        ('shader = "absent.comp"', "absent.comp: cannot read"),
        (COMPUTE + "version = 2", "upgrade gpuval"),
        (COMPUTE + "dispatch = [", "not valid TOML"),
        (COMPUTE + "dispatch = [1, 0]", "dispatch must be from 1"),
        (COMPUTE + "dispatch = 4.5", "dispatch: Expected"),
        (COMPUTE + "framebuffer = [4, 4]", "framebuffer means nothing to a compute shader"),
        (COMPUTE + 'entry = "mian"', "the nearest is 'main'"),
        (COMPUTE + 'passes = ["unify"]', "unknown pass 'unify'"),
        (COMPUTE + 'passes = ["exec:touch {in} {out}"]', "cannot run a program"),
        (COMPUTE + 'passes = "unify-const:x.PY"', "cannot run a program"),
        (COMPUTE + "inputs.pair = 1", "no input 'pair'; the nearest is 'pairs'"),
        (COMPUTE + "inputs.pairs = [[1, 2, 3], [4, 5, 6]]", "'pairs' has shape (3, 2) in the shader"),
        (COMPUTE + "inputs.pairs = [[1, 2], [3]]", "inputs.pairs: its rows must all be of one length"),
        (COMPUTE + "inputs.pairs = []", "inputs.pairs: must be a number"),
        (COMPUTE + "inputs.pairs = 1e39", "cannot hold 1e+39"),
        (COMPUTE + 'inputs.pairs = "in put.txt"', "is no .npy or .png file"),
        (COMPUTE + "inputs.pairs = { random = [0, 1], sed = 1 }", "the nearest is 'inputs.pairs.seed'"),
        (COMPUTE + "inputs.pairs = { random = [1, 0] }", "finite and in order"),
        (COMPUTE + "expect.ratio = 1", "no output 'ratio'; the nearest is 'ratios'"),
        (COMPUTE + "inputs.ratios = [0, 0, 0]\nexpect.ratios = [1, 2]", "the value has shape (2,)"),
        (COMPUTE + "tolerance.ulps = 1", "the nearest is 'tolerance.ulp'"),
        (COMPUTE + "tolerance.atol = nan", "atol is out of range"),
        (COMPUTE + "tolerance.ratio.ulp = 1", "the nearest is 'ratios'"),
        (COMPUTE + "tolerance.ratios.outliers = 1", "is no image"),
        (DRAW + 'formats.color = "R8G8B8A8_UINT"', "needs a format like"),
        (DRAW + 'formats.color = "rgba8"', "unknown format 'rgba8'"),
        (DRAW + "inputs.look.tnit = 1", "the nearest is 'look.tint'"),
        (DRAW + 'inputs.look.tint = 1\ninputs."look.tint" = 2', "given twice"),
        (DRAW + 'vertex = "exact-zero.comp"', "no vertex entry point"),
        (COMPUTE + "inputs.pairs = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        (COMPUTE.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_slip_is_named(bound, text, told):
    with pytest.raises(InputError) as caught:
        bound(text)
    assert "case.toml: " in str(caught.value)
    assert told in str(caught.value)


@pytest.mark.parametrize("text", [COMPUTE + "sizes.pairs = 200000000", DRAW + "framebuffer = [100000, 100000]"])
def test_huge_sizes_are_refused(bound, text):
    with pytest.raises(GpuvalError, match="limit"):
        bound(text)


def test_a_file_saved_on_windows_reads_the_same(bound):
    text = COMPUTE + "[inputs]\npairs = [[1, 2]]\n"
    values = bound(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()).modules.pins.values
    assert values["pairs"][0].tolist() == [1, 2]


def test_the_dispatch_covers_the_longest_array(bound, folder):
    np.save(folder / "Pairs.npy", np.ones((1000, 2), ">f8", order="F"))
    pins = bound(COMPUTE + 'inputs.pairs = "Pairs.npy"').modules.pins
    assert pins.groups == (16, 1, 1)
    assert pins.values["pairs"].sum(axis=1).tolist() == [2] * 1000 + [0] * 24


def test_an_expected_png_sets_the_framebuffer_and_its_format(bound):
    made = bound(DRAW + 'expect.color = "ring.png"')
    assert (made.modules.pins.size, made.modules.pins.formats) == ((32, 32), {"color": "R8G8B8A8_UNORM"})


def test_a_float_colour_is_scaled_for_an_8_bit_image(bound):
    made = bound(DRAW + 'formats.color = "R8G8B8A8_UNORM"\nexpect.color = [1.0, 0.5, 0, 1]')
    assert made.expect[0]["color"][0, 0].tolist() == [255, 128, 0, 255]


def test_random_inputs_are_fixed_by_seed_and_name(bound):
    def drawn(seed):
        return bound(COMPUTE + f"inputs.pairs = {{ random = [2, 3], seed = {seed} }}").modules.pins.values["pairs"]

    assert drawn(1)[0].tolist() == [2.8788208961486816, 2.472257375717163]
    assert drawn(2)[0].tolist() != drawn(1)[0].tolist()
    assert 2 <= drawn(1).min() < drawn(1).max() <= 3


def test_a_folder_yields_cases_and_no_other_toml(tmp_path):
    files = {"a.toml": COMPUTE, "slip.TOML": "shadr = 'x.comp'", "pyproject.toml": "[tool.x]\nshader = 'y'\n"}
    for name, text in (files | {"known-failures.toml": "[[failure]]\nshader = 'a'", "b.toml": "shaders = []"}).items():
        (tmp_path / name).write_text(text)
    assert [source.name for source in find_inputs([str(tmp_path)]).inputs] == ["a.toml", "slip.TOML"]


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(InputError, match="pickled"):
        read_array(tmp_path / "x.npy")


def test_claimed_sizes_are_held_to_the_limit(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    Image.new("RGBA", (1, 1)).save(stream := io.BytesIO(), "PNG")
    png = bytearray(stream.getvalue())
    png[16:24] = struct.pack(">II", 10**5, 10**5)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "x.png").write_bytes(png)
    for name in ("x.npy", "x.png"):
        with pytest.raises(InputError, match="over the limit"):
            read_array(tmp_path / name)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "LA"])
def test_any_8_bit_png_becomes_rgba(tmp_path, mode):
    Image.new("RGB", (3, 2), (51, 51, 51)).convert(mode).save(tmp_path / "x.png")
    assert read_array(tmp_path / "x.png").tolist() == [[[51, 51, 51, 255]] * 3] * 2


def test_a_16_bit_png_is_refused_and_not_rounded(tmp_path):
    Image.new("I;16", (2, 2), 300).save(tmp_path / "x.png")
    with pytest.raises(InputError, match="16-bit"):
        read_array(tmp_path / "x.png")


def test_a_mangled_case_is_read_or_refused(folder):
    dice, refused = random.Random(1), 0
    text = (folder / "cutout.toml").read_text()
    for _ in range(300):
        at = dice.randrange(len(text))
        slip = dice.choice(["", "[", "0", "-", "e9", ".", '"', "\\u0000", "{}", "\n"])
        (folder / "x.toml").write_text(text[:at] + slip + text[at + dice.randrange(3) :])
        try:
            read_case(folder / "x.toml")
        except InputError as error:
            refused += "x.toml" in str(error)
    assert 50 < refused < 300
