"""Where Amber cannot express a finding, its bundle has a C program. Every bundle has a report to paste."""

import io
import re
import zipfile

import pytest

from gpuval.findings.attachments import add_attachments
from gpuval.findings.bug_report import Circumstances, write_bug_report
from gpuval.findings.bundle import Bundle
from gpuval.instrument.faults import Fault
from gpuval.results.result import DeparturePoint, DifferenceClass, Witness
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.rules.lookup import BOUNDED_INSTRUCTIONS, BOUNDED_ON_CUBES, find_rule_saying, find_rules_of_undefined
from tests.c_programs import build, run
from tests.check.pairs import compile_all, compute, diff, fragment, pool_for, vertex
from tests.check.test_reproducer import member
from tests.runtime.jobs import endless, glsl
from tests.support import DATA

CUBE = "layout(binding = 3) uniform samplerCube sky;"
PAIRS = {
    "a cube": fragment("color = texture(sky, vec3(uv, 1)).<<rgba|bgra>>;", CUBE),
    "mip levels": fragment("color = textureLod(map, uv, <<1.0|2.0>>);", "layout(binding = 0) uniform sampler2D map;"),
    "instances": vertex("shade.x = float(gl_InstanceIndex <<* 2|* 3>>) + textureSize(sky, 0).x;", CUBE),
    "a depth test": fragment(
        "color = texture(sky, vec3(uv, 1)); gl_FragDepth = 0.0;", CUBE + "<<|layout(early_fragment_tests) in;>>"
    ),
    "compute": compute("dst[i] = textureLod(sky, vec3(x, 1, 2), 0).r <<+|->> 1.0;", CUBE),
    "integers": fragment(
        "id = texture(sky, uv.xyx).r > -9.0 ? <<-7|-8>> : 0;", CUBE + "layout(location = 1) out int id;"
    ),
    "the sign of a zero": compute(
        "dst[i] = uintBitsToFloat(uint(textureSize(sky, 0).x > 0) * <<0u|0x80000000u>>);", CUBE
    ),
}


@pytest.fixture(scope="module", autouse=True)
def compiled():
    compile_all(PAIRS.values())


def mend(source):
    """Give the rewrite's run the original's module."""
    (original,) = re.findall(r"\(uint32_t \*\)spirv_of_original, \d+", source)
    return re.sub(r"\(uint32_t \*\)spirv_of_rewrite, \d+", original, source)


@pytest.mark.parametrize(
    "name", [name if "cube" in name else pytest.param(name, marks=pytest.mark.slow) for name in PAIRS]
)
def test_the_program_shows_the_fault_on_other_drivers_too(name, lavapipe, swiftshader, system_lavapipe, tmp_path):
    with pool_for(lavapipe) as pool:
        result = diff(PAIRS[name], pool)
    source = member(result, "reproducer.c")
    program = build(source, tmp_path)
    for device in (lavapipe, swiftshader, system_lavapipe):
        done = run(program, device, validate=device is lavapipe)
        assert (done.returncode, f"running on {device.name}" in done.stdout) == (1, True), done.stdout
        assert "values are wrong" in done.stdout
        if device is lavapipe:
            line = re.search(rf"WRONG {re.escape(result.witness.element)}: expected (\S+?),? .*got (\S+)", done.stdout)
            wanted = [float(result.witness.original), float(result.witness.rewrite)]
            assert list(map(float, line.groups())) == pytest.approx(wanted)
    done = run(build(mend(source), tmp_path, "-Wno-unused"), swiftshader)
    assert (done.returncode, "WRONG" in done.stdout) == (0, False)


def test_the_report_names_the_device_the_values_and_how_to_reproduce(lavapipe):
    with pool_for(lavapipe) as pool:
        result = diff(compute("dst[i] = <<sin|cos>>(clamp(x, 0.0, 0.5));"), pool)
    facts = dict(re.findall(r"^([\w ]+): +(.*)", member(result, "report.txt"), re.MULTILINE))
    assert facts["Device"].startswith(lavapipe.name)
    assert facts["Driver"].startswith(f"lavapipe {lavapipe.driver_version}")
    assert facts["Expected"].startswith(f"{result.witness.original}, ")
    assert facts["Got"].startswith(f"{result.witness.rewrite}, ")
    assert "sin and cos are good to 2^-11" in member(result, "report.txt")
    assert facts["Reproduce"] == "amber -v 1.1 reproducer.amber"
    assert "reproducer.c" not in zipfile.ZipFile(io.BytesIO(result.bundle)).namelist()


def test_a_driver_s_bug_fails_there_and_passes_on_drivers_that_only_round_otherwise(
    lavapipe, system_lavapipe, swiftshader, tmp_path
):
    """That lavapipe gives a cube the level -63.5. The expected values are the reference's, which are not exact."""
    if not system_lavapipe.driver_version.startswith("22."):
        pytest.skip("this lavapipe does not have the bug")
    level = "textureQueryLod(sky, vec3(0.0, 0.5 * floor(gl_FragCoord.x) + 0.1, 1.0)).y"
    pair = fragment(f"color = vec4((abs({level}) < <<1e9|16.0>> ? 0.3 : 5.0) + sin(gl_FragCoord.y / 7.0));", CUBE)
    with pool_for(system_lavapipe, reference=lavapipe) as pool:
        result = diff(pair, pool)
    program = build(member(result, "reproducer.c"), tmp_path)
    assert [run(program, each).returncode for each in (system_lavapipe, lavapipe, swiftshader)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("dst[i] = float(1u << ((p.mode + 32u) & <<31u|63u>>));", "A shift by the integer's width or more"),
        pytest.param("dst[0] <<= 1.0|+= 0.0 * x + 1.0>>;", "Two invocations must not access", marks=pytest.mark.slow),
    ],
)
def test_the_report_of_an_undefined_rewrite_blames_no_driver(body, rule, lavapipe):
    with pool_for(lavapipe) as pool:
        result = diff(compute(body), pool)
    report = member(result, "report.txt")
    assert "not the driver" in report
    assert rule in report
    assert {"reproducer.c", "reproducer.amber"} & set(zipfile.ZipFile(io.BytesIO(result.bundle)).namelist())


def test_a_rewrite_that_hangs_fails_within_the_time_limit(swiftshader, tmp_path):
    hanging = endless()
    job = type(hanging)({"cs": glsl("void main() {}")}, hanging.resources, hanging.steps)
    witness = Witness(element="the run", original="ends", rewrite="does not end")
    bundle = Bundle(
        name="a */ b", device="", witness=witness, job=job, module="cs", rewrite=hanging.modules["cs"], outputs=()
    )
    bundle = add_attachments(bundle, Circumstances(swiftshader, failed_version="rewrite"), timeout=2)
    done = run(build(bundle.c_reproducer, tmp_path), swiftshader)
    assert done.returncode == 1
    assert re.search(r"FAULT: the \w+ did not end within 2 s", done.stdout)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"difference": DifferenceClass.ROUNDING}, "None is broken"),
        ({"difference": DifferenceClass.LIBERTY}, "A denormal may be flushed"),
        ({"difference": DifferenceClass.BEYOND, "own_bounds": ("sin beyond π",)}, "None need be broken"),
        ({"difference": None}, "It is not known"),
        ({"departure": DeparturePoint(sides=("a", "b"), instruction="Atan2")}, "atan is good to 4,096 ULP"),
        ({"departure": DeparturePoint(sides=("a", "b"), instruction="OpSDiv")}, "OpSDiv must give the result"),
    ],
)
def test_a_driver_is_accused_only_of_a_rule_that_it_breaks(fields, said, lavapipe):
    fields = {"difference": DifferenceClass.BEYOND} | fields
    witness = Witness(element="x\nRule: none", original="1", expected="2", between_devices=True, **fields)
    report = write_bug_report("a.frag", witness, Circumstances(lavapipe))
    assert said in report
    assert "\nRule: none" not in report


def test_each_rule_that_a_report_can_cite_is_in_the_table():
    opcodes = [f"Op{name}" for name in vars(Op)]
    for words, names in (BOUNDED_INSTRUCTIONS | BOUNDED_ON_CUBES).items():
        assert find_rule_saying(words)
        assert all(hasattr(Glsl, name) or any(each.startswith(name) for each in opcodes) for name in names.split())
    faults = [Fault(kind, "") for kind in ("index", "race", "order", "unset", "barrier", "offset", "unreachable")]
    for fault in (*faults, Fault("index", "", needs_uniform_values=True)):
        assert fault.rules
        assert all(map(find_rules_of_undefined, fault.rules))


def test_a_shader_that_misses_an_expectation_is_held_to_it(cli, lavapipe, swiftshader, tmp_path):
    """The case has no rewrite, and SwiftShader's texel at a cube's corner is wrong."""
    cli("check", DATA / "driver-bugs" / "cube-corner.toml", "-p", "none", "-d", swiftshader.index)
    (bundle,) = (tmp_path / "gpuval-findings").glob("*.zip")
    with zipfile.ZipFile(bundle) as archive:
        program = build(archive.read("reproducer.c").decode(), tmp_path)
        assert b"from the expectation" in archive.read("report.txt")
    assert [run(program, each).returncode for each in (swiftshader, lavapipe)] == [1, 0]
