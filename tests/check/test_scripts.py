import pickle
import shlex
import subprocess
import sys

import pytest

from gpuval.cases.amber.reader import read_script
from gpuval.commands.check.scripts import preload_scripts, script_plan
from gpuval.findings.bundle import load, save
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.runtime.worker import Worker
from gpuval.spirv.tools import glsl
from gpuval.spirv.tools.sources import Input
from tests.check.pairs import replay
from tests.support import DATA

SCRIPTS = sorted((DATA / "amber").glob("*.amber"))
FLOAT = "eliminate-float-equals-zero"
ZERO_TEST = "values[0] = values[0] == 0.0 ? 1.0 : 2.0;"


def compute(body, data="0 0", then="", block="buffer", env=""):
    """The body is on line 5, and what follows the RUN on line 13."""
    return f"""#!amber
SHADER compute shader GLSL {env}
#version 450
layout(binding = 0) {block} Values {{ float values[2]; }};
void main() {{ {body} }}
END
BUFFER values DATA_TYPE float DATA {data} END
PIPELINE compute pipeline
  ATTACH shader
  BIND BUFFER values AS storage DESCRIPTOR_SET 0 BINDING 0
END
RUN pipeline 1 1 1
{then}
"""


def fragment(body, then=""):
    return f"""#!amber
SHADER vertex plain PASSTHROUGH
SHADER fragment shader GLSL
#version 450
layout(location = 0) out vec4 colour;
void main() {{ {body} }}
END
BUFFER frame FORMAT B8G8R8A8_UNORM
PIPELINE graphics pipeline
  ATTACH plain
  ATTACH shader
  BIND BUFFER frame AS color LOCATION 0
  FRAMEBUFFER_SIZE 4 4
END
RUN pipeline DRAW_RECT POS 0 0 SIZE 4 4
{then}
"""


@pytest.fixture
def check(tmp_path, pool):
    def check(text, *passes, on=pool):
        (path := tmp_path / "test.amber").write_text(text)
        prepared = pickle.dumps(script_plan(Input(path, path.name, False), Settings(passes=passes)))
        path.unlink()
        (result,) = pickle.loads(prepared).carry_out(on)
        return result

    return check


@pytest.fixture
def swapping(tmp_path):
    """A pass that turns one float constant into another."""

    def spec(old, new):
        swap = f"data.replace(struct.pack('f', {old}), struct.pack('f', {new}))"
        code = f"import struct, sys\ndata = open(sys.argv[1], 'rb').read()\nopen(sys.argv[2], 'wb').write({swap})"
        (tmp_path / "swap.py").write_text(code)
        return f"exec:{shlex.join([sys.executable, str(tmp_path / 'swap.py')])} {{in}} {{out}}"

    return spec


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
@pytest.mark.parametrize("passes", [(), ("canonicalize-ids",)])
def test_the_sample_scripts_pass_on_each_driver(check, each_pool, script, passes):
    result = check(script.read_text(), *passes, on=each_pool)
    assert result.verdict == "same", result.reason


def test_each_wrong_expectation_is_reported_with_its_line(check):
    wrong = "EXPECT values IDX 0 EQ 1 0.5\nEXPECT values IDX 0 EQ 1\nEXPECT values IDX 0 GT 1"
    result = check(compute(ZERO_TEST, then=wrong))
    assert (result.verdict, result.reason) == ("differs", "the script misses the EXPECT on lines 13, 15")
    witness = result.witness
    assert (witness.element, witness.original, witness.expected) == ("values[1]", "0.0", "0.5")
    assert witness.location == "test.amber:13"


def test_a_wrong_pixel_is_named_by_its_place_and_channel(check):
    body = "colour = vec4(gl_FragCoord.xy == vec2(2.5, 1.5), 0, 0, 1);"
    witness = check(fragment(body, "EXPECT frame IDX 1 1 SIZE 3 3 EQ_RGB 0 0 0")).witness
    assert (witness.element, witness.original, witness.differing, witness.compared) == ("frame(2, 1).r", "255", 1, 9)


def test_a_float_image_holds_what_it_was_filled_with(check):
    image = "#!amber\nIMAGE i FORMAT R32G32B32A32_SFLOAT DIM_2D WIDTH 2 HEIGHT 2 FILL 0.75\nEXPECT i IDX 48 EQ "
    assert [check(image + value).verdict for value in ("0.75", "0.0")] == ["same", "differs"]


def test_rmse_does_not_accept_nan(check):
    then = "BUFFER zeros DATA_TYPE float SIZE 2 FILL 0\nEXPECT values RMSE_BUFFER zeros TOLERANCE 1000"
    result = check(compute("values[0] = uintBitsToFloat(0x7fc00000u);", then=then))
    assert (result.verdict, result.witness.original) == ("differs", "nan")


@pytest.mark.parametrize(
    "text",
    [
        "#!amber\nBUFFER a FORMAT R8_UNORM\nBUFFER b FORMAT R8_UNORM\nEXPECT a EQ_BUFFER b",
        fragment("", "BUFFER b FORMAT B8G8R8A8_UNORM\nCOPY frame TO b\nEXPECT frame EQ_BUFFER b").replace("RUN", "#"),
        compute("", then="BUFFER b DATA_TYPE float SIZE 2 FILL 0\nEXPECT values EQ_BUFFER b").replace("1 1 1", "0 1 1"),
    ],
)
def test_buffers_are_not_equal_when_nothing_ran(check, text):
    result = check(text)
    assert (result.verdict, result.witness.original) == ("differs", "never written")


def test_a_validation_error_fails_the_run(cli, tmp_path, lavapipe, layer):
    (tmp_path / "good.amber").write_text(compute("", then="EXPECT values IDX 0 EQ 0"))
    (tmp_path / "bad.amber").write_text(compute("float x = values[0];", block="uniform"))
    assert cli("check", ".", "-d", lavapipe.index).returncode == 0
    done = cli("check", ".", "-d", lavapipe.index, "--validate", report=True)
    assert done.returncode == 1
    assert {name: result["verdict"] for name, result in done.results.items()} == {
        "bad.amber": "invalid",
        "good.amber": "same",
    }


def test_a_driver_is_not_blamed_for_a_binding_that_the_script_forgot(check):
    result = check(compute(ZERO_TEST).replace("binding = 0", "set = 1, binding = 5"))
    assert result.verdict == "error" and "DESCRIPTOR_SET 1 BINDING 5" in result.reason


def test_with_no_pass_nothing_is_rewritten(check):
    result = check(compute(ZERO_TEST, "1e-6 0", "EXPECT values IDX 0 EQ 2"))
    assert (result.verdict, result.sites) == ("same", ())


@pytest.mark.parametrize(
    ("body", "data", "then", "verdict"),
    [
        (ZERO_TEST, "0 0", "EXPECT values IDX 0 EQ 1", "same"),
        (ZERO_TEST, "1e-6 0", "EXPECT values IDX 0 EQ 1", "fixed"),
        (ZERO_TEST, "1e-6 0", "EXPECT values IDX 0 EQ 2", "differs"),
        (ZERO_TEST, "0 0", "EXPECT values IDX 0 EQ 3", "differs"),
        (ZERO_TEST, "1e-6 0", "EXPECT values IDX 0 GT 0", "differs"),  # the epsilon swallows the script's own value
        (f"values[1] += 1.0; if (values[1] > 5.0) {ZERO_TEST}", "0 0", "EXPECT values IDX 4 EQ 1", "unexercised"),
        ("if (values[0] == 0.0) values[1] = 1.0;", "3 0", "EXPECT values IDX 4 EQ 0", "unexercised"),
        ("values[0] = 1.0;", "0 0", "EXPECT values IDX 0 EQ 1", "same"),
        ("values[0] = 1.0;", "0 0", "", "unchanged"),
    ],
)
def test_both_versions_are_held_to_the_expectations(check, body, data, then, verdict):
    assert check(compute(body, data, then), FLOAT).verdict == verdict


@pytest.mark.parametrize("env", ["spv1.0", "spv1.5"])
def test_a_site_has_its_line_in_the_script_and_its_evidence(check, env):
    text = compute(ZERO_TEST, "1e-6 0", "RUN pipeline 1 1 1", env=f"TARGET_ENV {env}")
    (site,) = check(text, FLOAT).sites
    assert (site.location, site.executed, site.executions, site.flips) == ("test.amber:5", True, 2, 1)
    assert site.operands == ("inside epsilon", "outside")


@pytest.mark.parametrize(("limit", "verdict"), [(2, "same"), (9, "unexercised")])
def test_a_site_before_a_discard_counts_and_one_that_no_pixel_reaches_does_not(check, limit, verdict):
    body = f"if (gl_FragCoord.x > {limit}.0) if (gl_FragCoord.z == 0.0) discard; colour = vec4(1);"
    assert check(fragment(body), FLOAT).verdict == verdict


def test_a_rewritten_shader_that_is_never_run_is_unexercised(check):
    text = fragment("colour = vec4(1);", "CLEAR pipeline\nEXPECT frame IDX 0 EQ 0").replace("RUN", "#")
    assert check(text, "canonicalize-ids").verdict == "unexercised"


def test_a_difference_that_no_expectation_sees_is_found_and_replays(check, swapping, pool, tmp_path):
    text = fragment("colour = vec4(0.2, 0, 1, 1);", "EXPECT frame IDX 0 EQ 255")
    result = check(text, swapping(0.2, 0.4))
    assert result.verdict == "differs"
    assert (result.witness.element, result.witness.original, result.witness.rewrite) == ("frame(0, 0).r", "51", "102")
    path = save(result.bundle, result.name, tmp_path)
    assert load(path).module == "shader"
    assert replay(path, pool)[0].witness == result.witness


def test_an_epsilon_in_one_shader_does_not_excuse_another(check, swapping):
    second = compute("values[1] = 7.0;").removeprefix("#!amber").replace("BUFFER values DATA", "BUFFER more DATA")
    second = second.replace(" shader", " second").replace(" pipeline", " again")
    result = check(compute(ZERO_TEST, "1e-6 0", second), FLOAT, swapping(7.0, 8.0))
    assert (result.verdict, result.notes) == ("differs", ("the rewrite of second alone shows it",))


def test_a_script_that_does_not_repeat_itself_is_unstable(check):
    text = compute(f"{ZERO_TEST} values[1] = uintBitsToFloat(clock2x32ARB().x >> 2);")
    text = text.replace("#version 450", "#version 450\n#extension GL_ARB_shader_clock : require")
    assert check(text, FLOAT).verdict == "unstable"


def test_a_pass_that_fails_is_invalid(cli, tmp_path):
    (tmp_path / "test.amber").write_text(compute(ZERO_TEST))
    done = cli("check", "test.amber", "-p", "exec:false {in} {out}", report=True)
    assert (done.returncode, done.results["test.amber"]["verdict"]) == (1, "invalid")


def test_a_feature_that_the_device_lacks_is_unsupported(check, swiftshader):
    with DevicePool([swiftshader], Settings()) as pool:
        result = check("#!amber\nDEVICE_FEATURE shaderFloat64", on=pool)
    assert result.verdict == "unsupported" and "shaderFloat64" in result.reason


def test_the_shaders_of_many_scripts_take_one_call_of_the_compiler(tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.amber" for number in range(4)]
    for number, path in enumerate(paths):
        path.write_text(compute(f"values[0] = {number}.0;") if number else "#!amber\nSHADER compute")
    calls, start = [], subprocess.Popen
    monkeypatch.setattr(glsl, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(subprocess, "Popen", lambda line, **more: calls.append(line) or start(line, **more))
    preload_scripts(paths, "vulkan1.1")
    for path in paths[1:]:
        script_plan(Input(path, path.name, False), Settings())
    assert len(calls) == 1


def test_a_stencil_that_a_script_wrote_is_read_for_a_pass(lavapipe):
    program = read_script(DATA / "amber" / "state.amber", "vulkan1.1", for_passes=True)
    with Worker(lavapipe) as worker:
        data = worker.run(program.job).data
    by_name = {snapshot.name: data[snapshot.label] for snapshot in program.snapshots}
    assert by_name["tests.stencil"] == bytes([8] * 4 + [7] * 12)  # each pixel of the first row failed one stencil test
    assert by_name["tests"] == b"\0\0\0\x3f" * 16
