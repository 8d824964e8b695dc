import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from gpuval.spirv.sources import Input
from gpuval.verify.goldens.bless import Policy, bless
from gpuval.verify.lab import Lab
from gpuval.verify.settings import Settings
from gpuval.verify.tasks import Task, perform
from tests.support import ROOT


@pytest.fixture(scope="package")
def warm_lab(lavapipe):
    with ExitStack() as stack:
        yield stack.enter_context(Lab([lavapipe], Settings()))


class Project:
    """A copy of the example shaders, with no goldens yet."""

    def __init__(self, lab):
        self._lab = lab

    def lab(self, devices=(), **settings):
        lab = self._lab.only(devices or self._lab.devices)
        lab.settings = replace(Settings(goldens=Path("goldens")), **settings)
        return lab

    def bless(self, name, *devices, **policy):
        changes = bless(Input(Path("shaders", name), name, True), self.lab(devices), Policy(**policy))
        return [change.action for change in changes]

    def check(self, name, device=None, **settings):
        (result,) = perform(Task(Input(Path("shaders", name), name, True)), self.lab(device and [device], **settings))
        return result

    def write(self, name, text):
        Path("shaders", name).write_text(text)

    def edit(self, name, old, new):
        text = Path("shaders", name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def files(self):
        return {path: path.read_bytes() for path in Path("goldens").rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path, monkeypatch, warm_lab):
    shutil.copytree(ROOT / "shaders", tmp_path / "shaders")
    monkeypatch.chdir(tmp_path)
    return Project(warm_lab)
