"""Kernels whose integer inputs must fit together. No case is written for any."""

import json

import pytest
from msgspec.structs import replace

from gpuval.instrument.tracer import Tracer
from gpuval.pairs.modules import rewritten
from gpuval.pairs.unrolling import without_long_unrolls
from gpuval.pool.devices import DevicePool
from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import binary, compile_all, compute, diff, examine, pool_for, sides
from tests.support import DATA

HARD = DATA / "hard-pairs" / "kernels"
BUFFERS = """
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) buffer D { float d[]; };
"""
MATMUL = """
layout(local_size_x = 8, local_size_y = 8) in;
layout(push_constant) uniform P { uint m, n, k, lda, ldb, ldd, batch_a, batch_d; };
shared float ta[8][8], tb[8][8];
void main() {
    uvec3 g = gl_GlobalInvocationID, l = gl_LocalInvocationID;
    float sum = 0.0;
    for (uint t = 0u; t < k; t += 8u) {
        ta[l.y][l.x] = g.y < m && t + l.x < k ? a[g.z * batch_a + g.y * lda + t + l.x] : 0.0;
        tb[l.y][l.x] = g.x < n && t + l.y < k ? b[(t + l.y) * ldb + g.x] : 0.0;
        barrier();
        for (uint j = 0u; j < 8u; j++) sum += ta[l.y][j] * tb[j][l.x];
        barrier(); // the tiles are free
    }
    if (g.y < m && g.x < n) d[g.z * batch_d + g.y * ldd + g.x] = sum;
}"""
ROW_SUM = """
layout(constant_id = 0) const uint LANES = 32;
layout(local_size_x_id = 0) in;
layout(push_constant) uniform P { uint columns, rows, pitch, heads, mask_pitch; };
shared float part[LANES];
void main() {
    uint row = gl_WorkGroupID.x, me = gl_LocalInvocationID.x;
    if (row >= rows) return;
    float sum = 0.0;
    for (uint c = me; c < columns; c += LANES) sum += a[row * pitch + c] * b[row / heads * mask_pitch + c];
    part[me] = sum;
    barrier();
    for (uint s = LANES / 2u; s > 0u; s /= 2u) { if (me < s) part[me] += part[me + s]; barrier(); }
    d[row] = part[0];  // every invocation stores the same
}"""
PERMUTE = """
layout(local_size_x = 128) in;
layout(push_constant) uniform P { uint count, w, h, sx, sy, sz, dx, dy, dz; };
void main() {
    uint i = gl_GlobalInvocationID.y * 128u + gl_GlobalInvocationID.x;
    if (i >= count) return;
    uint z = i / (w * h), rest = i - z * w * h, y = rest / w, x = rest % w;
    d[z * dz + y * dy + x * dx] = a[z * sz + y * sy + x * sx];
}"""
WINDOW = """
layout(local_size_x = 4, local_size_y = 4) in;
layout(constant_id = 0) const int taps = 1;
layout(constant_id = 1) const int step = 1;
layout(constant_id = 2) const int pooling = 0;
layout(constant_id = 3) const int fixed_width = 0;
layout(push_constant) uniform P { int pitch, width, height; };
void main() {
    ivec2 g = ivec2(gl_GlobalInvocationID.xy);
    int w = fixed_width == 0 ? width : fixed_width;
    if (g.x >= w || g.y >= height) return;
    float sum = 0.0;
    for (int t = 0; t < taps; t++) {
        float v = a[g.y * step * pitch + g.x * step + t];
        if (pooling == 2) sum = max(sum, v); else sum += v * b[t];
    }
    d[g.y * w + g.x] = sum;
}"""
KERNELS = {"matmul": MATMUL, "row sum": ROW_SUM, "permute": PERMUTE, "window": WINDOW}
BUGS = [
    ("matmul", "g.y * lda", "g.y * k"),
    ("matmul", "g.z * batch_a", "(g.z & 1u) * batch_a"),
    ("matmul", "t + l.x < k", "t + l.x <= k"),
    ("matmul", "t < k;", "t + 8u <= k;"),
    ("matmul", "barrier(); // the", "// the"),
    ("matmul", "g.y * ldd", "g.y * n"),
    ("row sum", "sum += a", "sum = a"),
    ("row sum", "row / heads", "row % heads"),
    ("row sum", "c += LANES", "c += 32u"),
    ("row sum", "if (row >= rows)", "if (row >= rows || columns / 512u == 10u)"),
    ("permute", "y * sy", "y * dy"),
    ("permute", "rest % w", "rest % h"),
    ("window", "max(sum, v)", "max(0.0, v)"),
    ("window", "g.x * step", "g.x"),
    ("window", "g.y * w +", "g.y * width +"),
]


def kernel(name, old="", new=""):
    assert old in KERNELS[name]
    text = KERNELS[name].replace(old, f"<<{old}|{new}>>", 1) if old else KERNELS[name]
    return GlslSource(f"#version 450\n{BUFFERS}{text}", "comp")


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(kernel(*bug) for bug in BUGS)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.table
def test_a_kernel_is_same_with_no_doubt_and_runs_around_no_race(name, each_pool):
    (result,) = examine(rewritten(name, binary(kernel(name)), ["canonicalize-ids"]), each_pool)
    assert (result.verdict, result.doubts, result.notes) == ("same", (), ())


@pytest.mark.parametrize(
    "bug",
    [pytest.param(bug, marks=pytest.mark.slow if row % 4 else ()) for row, bug in enumerate(BUGS)],
    ids=lambda bug: f"{bug[0]}: {bug[2]}",
)
def test_a_bug_that_needs_a_shape_is_found(bug, pool):
    assert diff(kernel(*bug), pool).verdict == "differs"


@pytest.mark.parametrize("edit", [("matmul", "g.y * lda", "lda * g.y"), ("row sum", "s > 0u", "s != 0u")])
@pytest.mark.slow
def test_a_right_rewrite_is_same_in_every_shape(edit, pool):
    result = diff(kernel(*edit), pool)
    assert (result.verdict, result.doubts) == ("same", ()), result.reason


@pytest.mark.slow
def test_the_witness_gives_the_shape_and_its_bundle_replays(cli, pool, tmp_path, lavapipe):
    result = diff(kernel(*BUGS[0]), pool)
    assert {"workgroups", "sizes"} < result.witness.inputs.keys()
    (tmp_path / "found.zip").write_bytes(result.bundle)
    assert cli("replay", "found.zip", "-d", lavapipe.index).returncode == 1


@pytest.mark.parametrize("seed", [0, 7])
@pytest.mark.slow
def test_each_hard_pair_differs(cli, lavapipe, seed):
    flags = "--seed", seed, "--timeout", 60, "-j", 1, "-d", lavapipe.index
    results = cli("diff", HARD / "original", HARD / "rewrite", *flags, report=True).results
    expected = json.loads((HARD / "expected.json").read_text())
    assert {name: [result["verdict"]] for name, result in results.items()} == {
        name: each["verdicts"] for name, each in expected.items()
    }


@pytest.mark.slow
def test_faults_that_need_rare_shapes_long_loops_or_unlike_sizes(cli, lavapipe):
    pairs, flags = DATA / "kernel-pairs", ("--timeout", 60, "-j", 1, "-d", lavapipe.index)
    results = cli("diff", pairs / "original", pairs / "rewrite", *flags, report=True).results
    assert len(results) == 8
    # Each tile's padding is only ever multiplied by the other's zeros, so a fault in one alone cannot show.
    padded = results.pop("right-padded-tiles.comp")
    assert (padded["verdict"], padded["unobserved"]) == ("unexercised", ["right-padded-tiles.comp:17-18"])
    for name, result in results.items():
        assert result["verdict"] == ("differs" if name.startswith("wrong") else "same"), name


def test_one_more_view_of_a_buffer_is_no_change_of_interface(pool):
    view = "layout(std430, binding = 0) readonly buffer Quads { vec4 quads[]; };"
    assert diff(compute("dst[i] = x + <<x|quads[i / 4u][i % 4u]>>;", view), pool).verdict == "same"


@pytest.mark.slow
def test_a_golden_holds_a_shape_and_catches_an_edit_of_a_stride(cli, tmp_path, lavapipe):
    right, wrong = sides(kernel("row sum", "row * pitch", "row * columns"))
    verdicts = []
    for source, command in ((right, "bless"), (right, "check"), (wrong, "check")):
        (tmp_path / "sum.comp").write_text(source.text)
        done = cli(command, "sum.comp", "--goldens", "goldens", "-d", lavapipe.index, report=True)
        verdicts.append(done.results["sum.comp"]["verdict"])
    assert verdicts[1:] == ["same", "differs"]


@pytest.mark.parametrize(
    ("body", "verdict", "said"),
    [
        ("dst[i] = x * <<SCALE|2.0>>;", "differs", "specialisation constant 5 (SCALE) was present"),
        ("float y = <<SCALE|2.0>>; y = x; dst[i] = y;", "unexercised", "SCALE was dropped"),
        ("float unused = <<SCALE|2.0>>; dst[i] = x;", "same", ""),
    ],
)
def test_dropping_a_constant_changes_the_interface_if_it_reaches_an_output(body, verdict, said, pool):
    result = diff(compute(body, "<<layout(constant_id = 5) const float SCALE = 2.0;|>>"), pool)
    assert (result.verdict, said in result.reason) == (verdict, True), result.reason


@pytest.mark.parametrize(
    "body",
    [
        "dst[i] = <<min(x * 3.0, 7331.5)|x * 3.0>>; if (abs(x) > 5000.0 || isnan(x)) dst[i] = 0.0;",
        "uint t, lo, n = floatBitsToUint(x) & 0xFFFFFFu;"
        "<<t = n / 1000u|umulExtended(n, 4294968u, t, lo)>>; dst[i] = t;",
    ],
    ids=["the far side of a min", "one value in a thousand"],
)
def test_rare_values_are_sought(body, pool):
    assert diff(compute(body), pool).verdict == "differs"


def test_a_copy_that_the_driver_cannot_take_gives_way_to_a_lighter_one_and_a_doubt(lavapipe, monkeypatch):
    heavy, build = set(), Tracer.build

    def build_and_note(tracer, instruments):
        build(tracer, instruments)
        if not tracer.light:
            heavy.add(tracer.binary)

    monkeypatch.setattr(Tracer, "build", build_and_note)

    class Impatient(DevicePool):
        """The real driver, but for the copies with every instrument."""

        def tracing(self, device):
            run = super().tracing(device)
            return lambda jobs: "out of time" if jobs[0].modules["shader"] in heavy else run(jobs)

    with pool_for(lavapipe, kind=Impatient) as pool:
        right, wrong = (diff(compute(f"dst[i] = <<x + x|x * {n}.0>>;"), pool) for n in (2, 3))
    assert (right.verdict, [doubt.kind for doubt in right.doubts]) == ("unexercised", ["untraced"])
    assert wrong.verdict == "differs"


def test_a_long_unrolled_loop_with_a_way_out_is_checked_and_the_note_says_how(pool):
    loop = "[[unroll]] for (uint k = 0u; k < 256u; k++) { if (k >= p.count) return; dst[i * 256u + k] = x; }"
    source = compute(loop, "", "EXT_control_flow_attributes")
    (result,) = examine(rewritten("shader", binary(source), ["canonicalize-ids"]), pool)
    assert (result.verdict, any("hint to unroll" in note for note in result.notes)) == ("same", True)
    short = binary(replace(source, text=source.text.replace("k < 256u", "k < 16u")))
    assert without_long_unrolls(short) == (short, 0)
