import json
from pathlib import Path

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.cli.main import build_app
from gpuval.runtime.errors import DeviceLostError
from gpuval.runtime.job import Buffer, Image
from gpuval.runtime.kompute.place import library_path
from gpuval.runtime.worker import Worker
from tests.runtime import test_compute
from tests.runtime.conftest import compile_stand_in, has_layer
from tests.runtime.jobs import OUT, bind, compute, doubling, draw, f32, result, u32
from tests.runtime.stateful_jobs import CASES
from tests.support import INPUTS, ROOT, missing


@pytest.fixture(scope="session")
def built():
    if not library_path().exists():
        missing("Kompute (`gpuval setup --kompute`)")


@pytest.fixture(scope="session")
def kompute(device, lavapipe, built):
    with Worker(device, backend="kompute", timeout=60, validate=has_layer(lavapipe)) as worker:
        yield worker


@pytest.mark.parametrize(
    "test",
    [
        test_compute.test_jobs_of_one_shape_do_not_see_each_other,
        test_compute.test_large_jobs_sent_together,
        test_compute.test_push_constants_change_between_jobs_of_one_shape,
        test_compute.test_specialisation_constants,
        test_compute.test_entry_points,
        test_compute.test_debug_printf_is_accepted,
        test_compute.test_each_step_sees_those_before_it,
        test_compute.test_a_job_with_nothing_in_it,
        test_compute.test_shared_memory_atomics_and_subgroups,
    ],
)
def test_kompute_gives_the_same_answers(kompute, test):
    test(kompute)


def test_an_indirect_dispatch_is_refused(kompute):
    with pytest.raises(UnsupportedError, match="Kompute has no indirect dispatch"):
        kompute.run(CASES["indirect_dispatch"]().job)


def test_sparse_bindings_other_sets_and_ranges(kompute):
    source = f"""{OUT}
    layout(set = 2, binding = 9) buffer A {{ float a[]; }};
    layout(set = 1, binding = 9) buffer B {{ float b[]; }};
    layout(set = 0, binding = 1) buffer Unused {{ float unused; }};
    layout(set = 0, binding = 5) buffer Again {{ float again[]; }};
    layout(constant_id = 0) const float left_alone = 0.5;
    layout(constant_id = 7) const uint bits = 0;
    void main() {{ o[0] = a[0] + left_alone; o[1] = b[0] + b.length(); o[2] = bits % 10; again[3] = 1; }}"""
    bindings = (
        bind(9, "storage_buffer", "x", set=2, size=8),
        bind(9, "storage_buffer", "x", set=1, offset=256),
        bind(5, "storage_buffer", "out"),
    )
    job = compute(source, 4, {"x": Buffer(f32(*range(1, 68)))}, *bindings, spec=((7, u32(0xFF80_0001)),))
    assert result(kompute, job) == [1.5, 68, 0xFF80_0001 % 10, 1]


def test_no_workgroups_and_no_bindings(kompute):
    job = doubling(3)
    assert result(kompute, replace(job, steps=(replace(job.steps[0], groups=(0, 1, 1)), job.steps[1]))) == [3]
    job = compute("void main() {}", f32(3))
    assert result(kompute, replace(job, steps=(replace(job.steps[0], bindings=()), job.steps[1]))) == [3]


NOTHING = OUT + "void main() {}"
SPARE = {"b": Buffer(bytes(512))}
DECLINED = {
    "fragment shaders": lambda: draw("void main() {}", {}, ""),
    "no images": lambda: compute(NOTHING, 1, {"t": Image("R8_UNORM", (1, 1, 1))}),
    "is a uniform buffer": lambda: compute(NOTHING, 1, SPARE, bind(1, "uniform_buffer", "b")),
    "descriptor arrays": lambda: compute(NOTHING, 1, SPARE, bind(1, "storage_buffer", "b", "b")),
    "overlapping": lambda: compute(NOTHING, 128, {}, bind(1, "storage_buffer", "out", offset=256)),
    "whole 32-bit words": lambda: compute(NOTHING, bytes(6)),
    "32-bit specialisation": lambda: compute(NOTHING, 1, spec=((0, bytes(8)),)),
    "Kompute.* lacks shaderFloat64": lambda: compute(OUT + "void main() { o[0] = float(double(o[0]) * 0.1lf); }", 1),
    "Kompute.* lacks bufferDeviceAddress": lambda: compute(NOTHING, 0, {"out": Buffer(bytes(8), ((0, "out"),))}),
    "Kompute.* lacks scalarBlockLayout": lambda: compute(NOTHING, 1, features=("scalarBlockLayout",)),
}


@pytest.mark.parametrize("reason", DECLINED)
def test_what_kompute_cannot_do_is_declined(kompute, reason):
    with pytest.raises(UnsupportedError, match=reason):
        kompute.run(DECLINED[reason]())


@pytest.mark.usefixtures("built")
def test_a_lost_device_gives_no_outputs(lavapipe, tmp_path, monkeypatch):
    manifest = json.loads(Path(lavapipe.route.icd).read_text())
    driver = Path(lavapipe.route.icd).parent / manifest["ICD"]["library_path"]
    manifest["ICD"]["library_path"] = compile_stand_in("faulty_driver", tmp_path, "DRIVER", str(driver))
    (tmp_path / "icd.json").write_text(json.dumps(manifest))
    faulty = replace(lavapipe, route=replace(lavapipe.route, icd=str(tmp_path / "icd.json")))
    for fault in ("skipped", "lost"):
        monkeypatch.setenv("FAULT", fault)
        with Worker(faulty, backend="kompute", timeout=60) as worker, pytest.raises(DeviceLostError):
            worker.run(doubling(1))


def test_a_remote_device_is_declined(kompute, over_pipe):
    with (
        Worker(over_pipe(kompute.device), backend="kompute") as worker,
        pytest.raises(UnsupportedError, match="only on"),
    ):
        worker.run(doubling(1))


def test_without_a_build_the_message_says_how_to_get_one(lavapipe, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUVAL_CACHE", str(tmp_path))
    with pytest.raises(GpuvalError, match="run `gpuval setup --kompute`"):
        Worker(lavapipe, backend="kompute")


@pytest.mark.usefixtures("built")
@pytest.mark.slow
def test_both_back_ends_give_identical_bytes_on_our_shaders(lavapipe, monkeypatch, tmp_path):
    """Every Job that `check` gets Kompute to run is run on the Vulkan back end too."""
    run_all, accepted = Worker.run_all, []

    def recording(worker, jobs):
        outputs = run_all(worker, jobs := list(jobs))
        if worker.backend == "kompute":
            accepted.extend(zip(jobs, outputs, strict=True))
        return outputs

    monkeypatch.setattr(Worker, "run_all", recording)
    monkeypatch.chdir(tmp_path)
    inputs = [str(ROOT / "shaders"), str(INPUTS / "spv"), "-p", "canonicalize-ids", "-p", "eliminate-float-equals-zero"]
    CliRunner().invoke(
        build_app(["check"]),
        ["check", *inputs, "--backend", "kompute", "-d", str(lavapipe.index), "-j", "1"],
        catch_exceptions=False,
    )
    assert len({module for job, _ in accepted for module in job.modules.values()}) >= 40
    with Worker(lavapipe, timeout=60) as vulkan:
        for job, output in accepted:
            assert vulkan.run(job).data == output.data
