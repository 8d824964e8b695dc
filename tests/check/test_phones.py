"""Checks fit a device with a phone's limits, and the emulated phone computes as one does."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import gpuval
from gpuval.engine.epsilons import EpsilonSurvey
from gpuval.pairs.modules import paired
from gpuval.pool.devices import DevicePool
from gpuval.runtime.devices import select_devices
from gpuval.runtime.errors import DeviceLostError
from gpuval.spirv.tools.sources import load_shader
from tests.check.pairs import binary, compute, diff, examine, fragment, pool_for, vertex
from tests.check.test_reference import EPSILON, check
from tests.support import DATA, ROOT

PHONES = DATA / "faults" / "phones"
EXACT_PASS = f"{EPSILON}:epsilon=0"
TWO_MORE = "".join(f"layout(binding = {n}) buffer B{n} {{ float b{n}[]; }};" for n in (5, 6))
TEXTURE = "layout(binding = 0) uniform sampler2D t;"


@pytest.fixture(scope="module")
def phone(lavapipe):
    return select_devices(["emulated-phone"])[0]


@pytest.fixture(scope="module")
def on_phone(phone, layer):
    with pool_for(phone, validate=True) as pool:
        yield pool


@pytest.mark.parametrize(
    "path",
    [
        *(PHONES / name for name in ("separate-sampler.frag", "three-buffers.frag", "four-buffers.comp")),
        *(ROOT / "shaders" / name for name in ("cutout.frag", "highlight.frag")),
    ],
    ids=lambda path: path.name,
)
@pytest.mark.sampled
def test_a_shader_within_the_baseline_runs_behind_it(path, on_phone):
    result = check(load_shader(path), on_phone, EXACT_PASS)
    assert (result.verdict, result.doubts) == ("same", ()), result.reason
    assert any("looked for on" in note for note in result.notes) == (path.name == "four-buffers.comp")


@pytest.mark.parametrize(
    "source",
    [
        fragment("color = texture(t, uv + <<0.0|0.004>>);", TEXTURE),
        fragment("color = vec4(1); gl_FragDepth = fract(uv.x) * <<0.5|0.51>>;"),
        fragment("color = texelFetch(t, ivec2(gl_FragCoord), <<0|1>>);", TEXTURE.replace("2D", "2DMS")),
        compute("dst[0] += x * <<2.0|3.0>> + b5[i] + b6[i];", TWO_MORE),
    ],
    ids=["filtering", "depth", "samples", "a race on four buffers"],
)
@pytest.mark.sampled
def test_a_fault_shows_in_the_formats_that_fit(source, on_phone):
    assert diff(source, on_phone).verdict == "differs"


def test_what_is_beyond_the_baseline_is_named(on_phone):
    five = TWO_MORE + "layout(binding = 7) buffer B7 { float b7[]; };"
    result = diff(compute("dst[i] = x * <<2.0|3.0>> + b5[i] + b6[i] + b7[i];", five), on_phone)
    assert (result.verdict, "maxPerStageDescriptorStorageBuffers of 4" in result.reason) == ("unsupported", True)
    result = diff(compute("dst[i] = float(double(x) * <<2.0|3.0>>);"), on_phone)
    assert (result.verdict, "baseline lacks shaderFloat64" in result.reason) == ("unsupported", True)


@pytest.mark.parametrize(
    ("body", "given", "expected"),
    [
        ("mediump float y = x; dst[i] = y;", [0.1, 1e-5, 70000], [np.float16(0.1), 0, np.inf]),
        ("mediump vec2 v = vec2(x, 0); dst[i] = length(v);", [3, 255, 300], [3, 255, np.inf]),
        ("mediump int n = int(x); highp int m = n; dst[i] = float(m);", [-5, 32767, 40000], [-5, 32767, -25536]),
        ("dst[i] = x * 0.5;", [0.1, 2e-38, -1e-40], [0.05, 0, -0.0]),
        ("dst[i] = x == 0.0 ? 1.0 : x;", [0.1, 1e-40, 1e-30], [0.1, 1, 1e-30]),
        ("dst[i] = x;", [0.1, 1e-40, 1e30], [0.1, 1e-40, 1e30]),
    ],
)
def test_the_arithmetic_of_the_emulated_phone(body, given, expected, phone):
    values = np.resize(np.float32(given), 64)
    got = gpuval.run(binary(compute(body)), {"src": values}, device="emulated-phone")["dst"]
    assert got[:3].tobytes() == np.float32(expected).tobytes()


def test_lowering_precision_is_tested_there_and_only_doubted_elsewhere(phone, lavapipe):
    harmless, harmful = (
        compute(f"<<highp|mediump>> float y = {value}; dst[i] = y;") for value in ("x > 0.5 ? 1.0 : 0.25", "x")
    )
    with pool_for(phone) as there, pool_for(lavapipe) as here:
        assert [diff(each, there).verdict for each in (harmless, harmful)] == ["same", "differs"]
        assert [doubt.kind for doubt in diff(harmful, here).doubts][:1] == ["unobservable"]


@pytest.mark.slow
def test_sixteen_bits_are_no_fault_of_the_device(phone, lavapipe, monkeypatch):
    """The epsilon also swallows this shader's highlight, which would end the check before the phone is judged."""
    monkeypatch.setattr(EpsilonSurvey, "propose_trials", lambda *_: ())
    with pool_for(phone, reference=lavapipe) as pool:
        result = check(load_shader(PHONES / "mediump-highlight.frag"), pool, EPSILON)
    assert (result.verdict, result.workaround) == ("intended", "not needed here")


@pytest.mark.slow
def test_sixteen_bits_are_within_what_vulkan_allows(cli, lavapipe):
    names = ("mediump-highlight.frag", "mediump-fog.frag")
    devices = "-d", lavapipe.index, "-d", "emulated-phone"
    done = cli("compare", *(PHONES / name for name in names), *devices, "--tolerance", "vulkan")
    assert (done.returncode, "by special values" in done.stdout) == (0, True), done.stdout


def test_the_emulation_is_only_chosen_by_name_and_says_what_it_is(phone):
    assert not any(each.route.as_phone for each in select_devices(["lavapipe"]))
    assert ("emulation" in phone.name, select_devices([phone.name])) == (True, [phone])


def test_goldens_from_lavapipe_hold_on_a_phone(cli, tmp_path, lavapipe):
    (tmp_path / "depth.frag").write_text(fragment("color = texture(t, uv); gl_FragDepth = fract(uv.x);", TEXTURE).text)
    flags = "depth.frag", "--goldens", "goldens", "--tolerance", "vulkan"
    assert cli("bless", *flags, "-d", lavapipe.index).returncode == 0
    done = cli("check", *flags, "-p", "none", "-d", "emulated-phone", "--strict", report=True)
    assert [result["verdict"] for result in done.results.values()] == ["same"], done.stdout


class Watchdog(DevicePool):
    """The real driver, which is reported lost on the Jobs that `lose` picks."""

    def open(self, device, backend, robust):
        worker = super().open(device, backend, robust)
        run_all = worker.run_all

        def watched(jobs):
            if self.lose(jobs := list(jobs)):
                raise DeviceLostError("the device was lost")
            return run_all(jobs)

        worker.run_all = watched
        return worker


@pytest.mark.parametrize(("losses", "verdict"), [("rewrite", "crash"), ("once", "same"), ("from then on", "error")])
def test_a_lost_device_is_a_finding_only_if_the_rewrite_alone_loses_it(losses, verdict, lavapipe):
    old, new = (binary(compute(body)) for body in ("dst[i] = x + x;", "dst[i] = x * 2.0;"))
    lost = []

    def lose(jobs):
        again = bool(lost) and losses == "from then on"
        if now := any(new in job.modules.values() for job in jobs) and not (lost and losses == "once"):
            lost.append(True)
        return now or again

    with pool_for(lavapipe, kind=Watchdog) as pool:
        pool.lose = lose
        (result,) = examine(paired("shader", old, new, ("original", "rewrite")), pool)
    assert (result.verdict, bool(lost)) == (verdict, True), result.reason


def test_without_robust_access_no_input_runs_off_a_buffer(lavapipe):
    source = compute("dst[i] = src[i + (p.mode & 1u) * 100000000u] + <<x + x|2.0 * x>>;")
    with pool_for(lavapipe) as robust:
        bare = DevicePool([lavapipe], replace(robust.settings, robust=False))
        with bare:
            with_it, without = diff(source, robust), diff(source, bare)
    assert (with_it.verdict, without.verdict) == ("same", "same")
    assert 0 < without.runs <= with_it.runs
    assert not any("beyond the end" in note for note in without.notes)


def test_a_portability_driver_is_seen(cli, tmp_path, lavapipe):
    manifest = json.loads(Path(lavapipe.route.icd).read_text())
    library = os.path.join(os.path.dirname(lavapipe.route.icd), manifest["ICD"]["library_path"])
    manifest["ICD"] |= {"library_path": library, "is_portability_driver": True}
    (tmp_path / "icd.json").write_text(json.dumps(manifest | {"file_format_version": "1.0.1"}))
    environment = os.environ | {"VK_DRIVER_FILES": str(tmp_path / "icd.json")}
    done = cli("check", ROOT / "shaders/exact-zero.toml", env=environment, report=True)
    assert [result["verdict"] for result in done.results.values()] == ["same"]


def test_a_vertex_shaders_buffer_must_be_readonly_on_the_baseline(on_phone):
    source = vertex("shade = <<-v[0]|v[0] * -1.0>>;", "layout(binding = 3) buffer V { vec4 v[]; };")
    result = diff(source, on_phone)
    assert (result.verdict, "vertexPipelineStoresAndAtomics" in result.reason) == ("unsupported", True), result.reason
