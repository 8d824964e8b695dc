"""A Job that is written as C gives the bytes that the executor gives, on whichever device it then runs."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.job import Buffer, Clear, Copy, Image, Read, Sampler, Target, Timestamp, Write
from gpuval.runtime.vulkan.as_c import program
from gpuval.runtime.vulkan.as_c.program import CProgram
from tests.c_programs import build, run
from tests.runtime.conftest import compile_loader
from tests.runtime.jobs import OUT, RGBA32F, bind, compute, doubling, draw, f32, u32
from tests.runtime.stateful_jobs import CASES

HOSTILE = 'é */ #error "x" /* ??/\n\\'
COLOUR = "layout(location = 0) out vec4 color;\n"
TARGET = {"color": Image(RGBA32F, (2, 2, 1))}


def ramp(count):
    return np.arange(count, dtype="f4").tobytes()


def cube_with_levels():
    source = f"""{OUT} layout(binding = 1) uniform samplerCube sky;
    void main() {{ for (int i = 0; i < 4; i++) o[i] = textureLod(sky, vec3(i - 1, 1.5, 0.3), i & 1).r; }}"""
    resources = {"sky": Image("R32_SFLOAT", (2, 2, 1), ramp(30), "cube", 6, 2), "how": Sampler()}
    return compute(source, 4, resources, bind(1, "combined_image_sampler", "sky", sampler="how"))


def instances_under_a_depth_test():
    vertex = """layout(location = 0) flat out int which;
    void main() {
        which = gl_InstanceIndex;
        gl_Position = vec4(gl_VertexIndex == 1 ? 3 : -1, gl_VertexIndex == 2 ? 3 : -1, which == 3 ? 0.25 : 0.75, 1);
    }"""
    fragment = COLOUR + "layout(location = 0) flat in int which; void main() { color = vec4(which); }"
    resources = TARGET | {"z": Image("D32_SFLOAT", (2, 2, 1), f32(0.1, 0.5, 1, 1))}
    state = {"depth": "z", "depth_test": "less", "instances": 3, "first_instance": 2}
    return draw(fragment, resources, ["color", "z"], vertex=vertex, targets=[Target(0, "color")], **state)


def samples():
    resources = {"color": Image(RGBA32F, (2, 2, 1), samples=4)}
    fragment = COLOUR + "void main() { color = gl_FragCoord; }"
    return draw(fragment, resources, ["color"], targets=[Target(0, "color")])


def addresses():
    source = """#extension GL_EXT_buffer_reference : require
    layout(buffer_reference) buffer Far { float value; };
    layout(binding = 0) buffer Out { float sum; };
    layout(binding = 1) buffer In { Far near; };
    layout(push_constant) uniform P { Far pushed; };
    void main() { sum = near.value + pushed.value; }"""
    resources = {"in": Buffer(bytes(8), ((0, "x"),)), "push": Buffer(bytes(8), ((0, "y"),))}
    resources |= {"x": Buffer(f32(30)), "y": Buffer(f32(4))}
    return compute(source, 1, resources, bind(1, "storage_buffer", "in"), push="push")


def transfers():
    job = doubling(1, 2, 3)
    resources = job.resources | {HOSTILE: Image("R32_SFLOAT", (5, 1, 1)), "odd": Buffer(b"abcdefg" * 3)}
    steps = (Timestamp("start"), Read("out", HOSTILE), Write("out", 4, f32(9)), *job.steps)
    steps += (Clear(HOSTILE, (-0.5, 0, 0, 0)), Copy("out", HOSTILE), Read(HOSTILE, "image"), Read("odd", "odd"))
    return replace(job, resources=resources, steps=steps)


def sets_and_constants():
    source = f"""{OUT} layout(set = 2, binding = 1) uniform U {{ float u; }}; layout(constant_id = 7) const int K = 0;
    layout(binding = 1) uniform samplerBuffer texels; void main() {{ o[0] = u + K + texelFetch(texels, 1).r; }}"""
    bindings = (
        bind(1, "uniform_buffer", "u", set=2, offset=256),
        bind(1, "uniform_texel_buffer", "u", format="R32_SFLOAT"),
    )
    return compute(source, 1, {"u": Buffer(ramp(68))}, *bindings, spec=((7, u32(500)),))


def large_input():
    source = (
        f"{OUT} layout(binding = 1) buffer B {{ float b[]; }}; void main() {{ o[0] = b[299999] + b[b.length() - 1]; }}"
    )
    return compute(source, 1, {"b": Buffer(ramp(300_000) + bytes(64))}, bind(1, "storage_buffer", "b"))


JOBS = (cube_with_levels, instances_under_a_depth_test, samples, addresses, transfers, sets_and_constants, large_input)


def build_job(job, sizes, folder):
    """The program writes each output to a file that has its number."""
    written = CProgram({"job": job}, next(iter(job.modules)))
    saves = "".join(
        f'file = fopen("{folder}/{index}", "wb"); '
        f"fwrite(outputs[{index}], 1, {sizes.get(label, 0)}, file); fclose(file);"
        for index, label in enumerate(written.labels)
    )
    main = f"""int main(int argc, char *argv[]) {{
        char *outputs[9]; FILE *file; open_device(argc > 1 ? argv[1] : NULL, "");
        run_in_time("job", run_job, outputs); close_device(); {saves} return 0; }}"""
    return written.labels, build(written.write(HOSTILE, 60, main), folder)


@pytest.mark.parametrize("make_job", JOBS)
@pytest.mark.sampled
def test_the_program_gives_what_the_executor_gives(make_job, worker, device, tmp_path):
    try:
        expected = worker.run(make_job()).data
    except UnsupportedError:
        expected = {}
    expected.pop("start", None)
    labels, built = build_job(make_job(), {label: len(data) for label, data in expected.items()}, tmp_path)
    done = run(built, device, validate=True)
    assert done.returncode == (0 if expected else 2), done.stdout
    if expected:
        assert {label: (tmp_path / str(index)).read_bytes() for index, label in enumerate(labels)} == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_program_carries_the_state_of_a_draw(name, lavapipe, tmp_path):
    case = CASES[name]()
    labels, built = build_job(case.job, {label: values.nbytes for label, values in case.expected.items()}, tmp_path)
    done = run(built, lavapipe, validate=True)
    assert done.returncode == 0, done.stdout
    case.check({label: (tmp_path / str(index)).read_bytes() for index, label in enumerate(labels)})


@pytest.mark.slow
def test_the_program_names_the_state_that_a_device_lacks(swiftshader, tmp_path):
    done = run(build_job(CASES["wide_line"]().job, {}, tmp_path)[1], swiftshader)
    assert done.returncode == 2 and "wideLines" in done.stdout


def test_it_runs_on_a_phone_with_other_memory_and_vulkan_1_1(lavapipe, tmp_path):
    _, built = build_job(cube_with_levels(), {"out": 16}, tmp_path)
    assert run(built, lavapipe).returncode == 0
    expected = (tmp_path / "0").read_bytes()
    (tmp_path / "0").unlink()
    done = run(built, compile_loader("weak_phone", lavapipe, tmp_path))
    assert (done.returncode, "Vulkan 1.1" in done.stdout) == (0, True)
    assert (tmp_path / "0").read_bytes() == expected


@pytest.mark.parametrize(
    ("job", "lack"),
    [
        (lambda: replace(doubling(1), features=("rayTraversalPrimitiveCulling",)), "rayTraversalPrimitiveCulling"),
        (lambda: compute(f"layout(local_size_x = 1024, local_size_y = 4) in; {OUT} void main() {{}}", 1), "maxCompute"),
    ],
)
def test_a_device_that_lacks_something_is_told_so_and_is_not_blamed(job, lack, swiftshader, tmp_path):
    done = run(build_job(job(), {}, tmp_path)[1], swiftshader)
    assert (done.returncode, "CANNOT RUN" in done.stdout, lack in done.stdout) == (2, True, True)


def test_a_device_is_chosen_by_its_number_or_its_name(lavapipe, tmp_path):
    _, built = build_job(doubling(1), {}, tmp_path)
    assert [run(built, lavapipe, asked).returncode for asked in ("0", "llvmpipe", "7", "no such")] == [0, 0, 2, 2]


def test_inputs_over_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(program, "MAX_DATA_BYTES", 1 << 20)
    with pytest.raises(UnsupportedError, match="over the limit of 1 MiB"):
        CProgram({"job": large_input()}, "cs")
