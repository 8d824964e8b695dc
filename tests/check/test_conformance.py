"""The same planted faults go through every front. None is green, and the one harmless rewrite is."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuval
from gpuval.passes import registry
from tests.check import plant
from tests.farm.farms import Site, report

SHADER = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Input {{ uint mode; float src[]; }};
layout(binding = 1) buffer {fault} {{ float dst[]; }};
shared float tile[64];
void main() {{
    uint i = gl_GlobalInvocationID.x, l = gl_LocalInvocationID.x;
    precise float square = src[i] * 3.0 + 1.0;
    tile[l] = square;
    barrier();
    float x = tile[l ^ 1u];
    if (mode == 7331u) x = x - 2.0;
    if (mode * mode == 2u) x = x / 3.0;  // no square is 2, even after an overflow
    dst[i] = x;
}}
"""
SCRIPT = """#!amber
SHADER compute s GLSL
{shader}END
BUFFER a DATA_TYPE uint32 SIZE 65 FILL 7331
BUFFER b DATA_TYPE float SIZE 64 FILL 0.0
PIPELINE compute p
ATTACH s
BIND BUFFER a AS storage DESCRIPTOR_SET 0 BINDING 0
BIND BUFFER b AS storage DESCRIPTOR_SET 0 BINDING 1
END
RUN p 1 1 1
"""
RIGHT = {
    "Harmless": "same",
    "WrongValue": "differs",
    "NoBarrier": "differs",
    "NotPrecise": "unexercised",
    "NeverRuns": "unexercised",
}
PLANT = "-p", plant.__file__


@pytest.fixture(scope="module")
def project(tmp_path_factory, lavapipe):
    root = tmp_path_factory.mktemp("conformance")
    for fault in RIGHT:
        shader = SHADER.format(fault=fault)
        case = f'shader = "../shaders/{fault}.comp"\nrewrite = "../rewrites/{fault}.comp.spv"\n'
        texts = {"shaders/{}.comp": shader, "scripts/{}.amber": SCRIPT.format(shader=shader), "cases/{}.toml": case}
        for name, text in texts.items():
            path = root / name.format(fault)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
    for line in (
        ("opt", "shaders", *PLANT, "--out-dir", "rewrites"),
        ("opt", "shaders", "-p", "canonicalize-ids", "--out-dir", "originals"),
        ("bless", "shaders", "--goldens", "blessed", "-d", str(lavapipe.index)),
    ):
        subprocess.run([sys.executable, "-m", "gpuval", *line], cwd=root, check=True, capture_output=True)
    return root


class Fronts:
    """Each method gives the name and the verdict of every result."""

    def __init__(self, project, request):
        self.project, self.fixture = project, request.getfixturevalue
        self.device, self.other = self.fixture("lavapipe"), self.fixture("system_lavapipe")

    def _cli(self, *line):
        flags = "--strict", "--timeout", 60, "-j", 1, "-d", self.device.index
        done = self.fixture("cli")(*line, *flags, cwd=self.project, report=True)
        assert done.returncode == 1
        return [(name, result["verdict"]) for name, result in done.results.items()]

    def _api(self, passes):
        with gpuval.Gpu(self.device, timeout=60) as gpu:
            return [(path.name, gpu.check(path, passes=passes).verdict) for path in self.project.glob("shaders/*")]

    def shader(self):
        return self._cli("diff", "originals", "rewrites")

    def case(self):
        return self._cli("check", "cases")

    def golden(self):
        return self._cli("check", "shaders", *PLANT, "--goldens", "blessed")

    def script(self):
        return self._cli("check", "scripts", *PLANT)

    def reference(self):
        return self._cli("check", "shaders", *PLANT, "--reference", self.other.index)

    def compare(self):
        return self._cli("compare", "shaders", *PLANT, "--finite", "-d", self.other.index)

    def users_pass(self):
        return self._cli("check", "shaders", *PLANT)

    def chain(self):
        before, after = ("-p", "unify-const", "-p", "eliminate-float-equals-zero"), ("-p", "strip-debug")
        return self._cli("check", "shaders", *before, *PLANT, *after, "-p", "canonicalize-ids")

    def api(self):
        return self._api(plant.__file__)

    def built_in_pass(self):
        self.fixture("monkeypatch").setattr(registry, "BUILT_IN", ("plant",))
        self.fixture("monkeypatch").setitem(sys.modules, "gpuval.passes.builtin.plant", plant)
        return self._api("plant")

    def pytest(self):
        folder = shutil.copytree(self.project, self.fixture("tmp_path") / "project")
        line = [sys.executable, "-m", "pytest", "-rA", "cases", "--gpuval-strict", "--gpuval-device", self.device.name]
        text = subprocess.run(line, cwd=folder, capture_output=True, text=True).stdout
        passed = [(name, "same") for name in re.findall(r"^PASSED cases/(\w+)", text, re.MULTILINE)]
        failed = re.findall(
            r"^(differs|unexercised): .*?^repeat: gpuval check cases/(\w+)", text, re.MULTILINE | re.DOTALL
        )
        return passed + [(name, verdict) for verdict, name in failed]

    def farm(self):
        with Site(self.fixture("tmp_path")) as site:
            site.schedule()
            site.offer("one", "-d", self.device.index).says("ready")
            results = report(site.ask("check", self.project / "shaders", *PLANT, "--strict", "--timeout", 60), 1)
        return [(result["name"], result["verdict"]) for result in results]


@pytest.mark.parametrize("front", [name for name in vars(Fronts) if not name.startswith("_")])
@pytest.mark.sampled
def test_no_front_is_green_on_a_planted_fault(front, project, request):
    results = getattr(Fronts(project, request), front)()
    assert {Path(name).name.partition(".")[0]: verdict for name, verdict in results} == RIGHT
