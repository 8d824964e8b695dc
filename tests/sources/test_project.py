"""The project file."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpuval.base.errors import InputError
from gpuval.cases.project import read_project
from gpuval.cases.recognise import find_project_file
from gpuval.cli.options import RunFlags
from gpuval.compare.arrays import Tolerance
from gpuval.loaders.search import find_inputs
from tests.sources.samples import GLSL, SCALED
from tests.support import DATA, ROOT

PROJECT = """inputs = ["ombré"]
exclude = ["old"]
defines = { FACTOR = 2.0 }
passes = ["canonicalize-ids"]

[[variants]]
shaders = "ombré/scale.comp"
defines = { TYPE = ["float", "int"] }
"""
NAMES = ["ombré/plain.comp", "ombré/scale.comp@TYPE=float", "ombré/scale.comp@TYPE=int"]


@pytest.fixture
def project(write):
    for name, text in {"plain.comp": GLSL, "scale.comp": SCALED, "old/broken.comp": "no"}.items():
        write(f"ombré/{name}", text)
    return write("gpuval.toml", PROJECT)


def found_by(file):
    project = read_project(file)
    return [(each.name, project.build.under(each.build).macros) for each in find_inputs([], project=project).inputs]


def test_it_reads_the_same_however_it_is_saved(project, write):
    clean = found_by(project)
    assert clean[2] == (NAMES[2], ["FACTOR=2.0", "TYPE=int"])
    assert found_by(write("gpuval.toml", "\ufeff" + PROJECT.replace("\n", "\r\n").replace("/", "\\\\"))) == clean
    project.unlink()
    write("pyproject.toml", "[tool.gpuval]\n" + PROJECT.replace("[[", "[[tool.gpuval."))
    assert found_by(find_project_file(Path("ombré"))) == clean


def test_version_1_opens_whole(write):
    for name in ("shaders/add.comp", "shaders/mul.comp", "shaders/lib/a.glsl", "tests/a.toml"):
        write(name, GLSL)
    project = read_project(write("gpuval.toml", (DATA / "project-1.toml").read_text()))
    assert (project.tolerances[""].ulp, project.ranges) == (2, {"eyePos": (-70, 70)})
    assert (project.passes, project.flags["device"]) == (("eliminate-float-equals-zero:epsilon=0",), ["lavapipe"])
    assert (project.build.macros, list(project.variants["shaders/add.comp"])) == (
        ["GROUP=64"],
        ["TYPE=float", "TYPE=float16_t"],
    )


def test_with_no_arguments_it_is_the_whole_job_from_any_folder(project, gpuval, write, monkeypatch):
    write("gpuval.toml", 'goldens = "goldens"\nstrict = true\n' + PROJECT)
    assert gpuval("bless").code == 0
    monkeypatch.chdir("ombré")
    done = gpuval("check")
    assert (done.code, done.verdicts) == (0, dict.fromkeys(NAMES, "same"))
    assert done.not_checked["ombré/old/broken.comp"]["reason"] == "excluded"
    assert done.results[NAMES[2]]["command"].startswith("gpuval check scale.comp@TYPE=int --budget")
    one = gpuval("check", "scale.comp@TYPE=int", "-p", "none", "-D", "FACTOR=3.0")
    assert one.verdicts == {"scale.comp@TYPE=int": "differs"}
    write("../gpuval.toml", PROJECT.replace(', "int"', ""))
    assert gpuval("bless", "--prune").code == 0
    assert sorted(each.name for each in Path("../goldens/ombré").iterdir()) == ["plain.comp", "scale.comp@TYPE=float"]


@pytest.mark.slow
def test_ranges_and_tolerances_hold_for_the_shaders_that_have_the_name(gpuval, write):
    write("a.comp", SCALED)
    write("b.comp", SCALED.replace("gain * FACTOR", "abs(gain) * FACTOR + 0.01"))
    write("gpuval.toml", 'defines = "TYPE=float FACTOR=2.0"\nranges.gain = [0, 9]\ntolerance.v.atol = 0.1')
    assert gpuval("diff", "a.comp", "b.comp").code == 0
    assert gpuval("diff", "a.comp", "b.comp", "--range", "gain=-1:9").code == 1


def test_its_passes_leave_a_cases_own_rewrite_alone(gpuval, write):
    write("a.comp", GLSL)
    write("b.comp", GLSL.replace(" / ", " * "))
    write("case.toml", 'shader = "a.comp"\nrewrite = "b.comp"')
    write("gpuval.toml", 'inputs = "*.toml"\npasses = "strip-debug"')
    assert gpuval("check").verdicts == {"case.toml": "differs"}


def test_a_typed_flag_wins_even_at_its_default(write):
    write("gpuval.toml", "seed = 7\ndevices = [2]\n[tolerance]\nulp = 4\natol = 0.5\nvulkan = true")
    flags = RunFlags(typed=frozenset({"seed", "ulp"})).in_project([])
    assert (flags.seed, flags.device, flags.settings().tolerance) == (0, ["2"], Tolerance(atol=0.5, vulkan=True))
    assert flags.repeating() == ["--seed", "0", "--ulp", "0"]
    assert RunFlags(no_project=True).in_project([]).settings().tolerance == Tolerance()


def test_variants_by_list_and_by_the_files_name(write):
    write("unpack_q4.comp", "")
    table = (
        '{ shaders = "unpack_*.comp", name = "n", defines = { "IS_{*}" = true, A = false }, each = ["X Y=a/b", ""] }'
    )
    first, second = found_by(write("gpuval.toml", f'defines = ["A"]\nvariants = [{table}]'))
    assert re.fullmatch(r"unpack_q4\.comp@n,X,Y=a_b-\w{8}", first[0]) and first[1] == ["IS_Q4=1", "X=1", "Y=a/b"]
    assert second == ("unpack_q4.comp@n", ["IS_Q4=1"])


@pytest.mark.parametrize(("target", "file"), [("vendor/op.comp", "{}"), ("vendor", "{}/op.comp")])
def test_two_links_to_one_source_have_their_own_variants(target, file, write):
    write("vendor/op.comp", GLSL)
    names = {op: file.format(f"{op}.comp") for op in ("abs", "floor")}
    for op in names:
        Path(f"{op}.comp").symlink_to(target)
    tables = ", ".join(f'{{ shaders = "{name}", defines = "OP={op}" }}' for op, name in names.items())
    found = found_by(write("gpuval.toml", f'inputs = "*.comp"\nvariants = [{tables}]'))
    assert [name for name, _ in found] == [f"{name}@OP={op}" for op, name in names.items()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('passes = ["exec:touch ran {in} {out}"]', "cannot run a program"),
        ('passes = "mine.PY"', "cannot run a program"),
        ('input = "a"', "the nearest is 'inputs'"),
        ('inputs = "absent/*.comp"', "nothing matches"),
        ('variants = [{ shaders = "absent.comp" }]', "nothing matches"),
        ('variants = [{ shaders = "*.toml", define = "A" }]', "the nearest is 'variants.defines'"),
        ('[[variants]]\nshaders = "*.toml"\n' + "".join(f"defines.D{n} = [0, 1]\n" for n in range(40)), "10,000"),
        ("ranges.a = [2, 1]", "in order"),
        ('defines = ["-o x"]', "cannot define"),
        ("version = 2", "upgrade gpuval"),
        ("seed = 1\r\nstrict =\u00a0true", "line 2.*NO-BREAK SPACE"),
        ("inputs = \u201ca\u201d", "LEFT DOUBLE QUOTATION MARK"),
        ("seed = 1\rstrict = true", "lines end in CR alone"),
        ("```toml\nseed = 1\n```", "in '```toml'"),
    ],
)
def test_a_mistake_is_named(text, cause, write):
    with pytest.raises(InputError, match=f"^gpuval.toml: .*{cause}"):
        found_by(write("gpuval.toml", text))


def test_any_value_under_any_key_is_read_or_named(project, write):
    rng, refused = random.Random(17), 0
    keys = [
        "inputs",
        "exclude",
        "defines",
        "includes",
        "entry",
        "waive",
        "target_env",
        "passes",
        "tolerance",
        "ranges",
        "devices",
        "goldens",
        "seed",
    ]
    values = ["1", "-1.5", "nan", "true", '""', '"ombré"', '"\\u0000"', '"\'"', "[]", "[[]]", "[1]", '["**"]', "{}"]
    values += ["{ a = [] }", "{ a = {} }", "{ a = [1, inf] }", "1979-05-27"]
    for _ in range(400):
        text = f"{rng.choice([*keys, 'variants'])} = {rng.choice(values)}"
        inner = f"{rng.choice(['name', 'each', 'entry', 'defines'])} = {rng.choice(values)}"
        try:
            found_by(write("gpuval.toml", rng.choice([text, f'[[variants]]\nshaders = "ombré/s*"\n{inner}'])))
        except InputError as error:
            refused += str(error).startswith("gpuval.toml: ") or pytest.fail(str(error))
    assert 100 < refused < 400


def test_pytest_collects_the_same_set(project, write):
    write("pytest.ini", "[pytest]\ntestpaths = tests")
    write("tests/test_mine.py", "def test_it(): pass")
    write("ombré/old/case.toml", 'shader = "absent.comp"')
    line = [sys.executable, "-m", "pytest", "-v", "-p", "no:xdist", "-p", "no:cacheprovider"]
    said = subprocess.run(line, capture_output=True, text=True, timeout=300).stdout
    assert "4 passed" in said and "scale.comp::TYPE=int on " in said and "1 excluded" in said


def test_the_guide_to_ci_shows_one_for_our_shaders(write):
    Path("shaders").symlink_to(ROOT / "shaders")
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "guide-ci.md").read_text(), re.DOTALL)
    assert "shaders/highlight.frag" in dict(found_by(write("gpuval.toml", text)))
