import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuval.commands.bless.plan import BlessTask
from gpuval.commands.bless.policy import Policy
from gpuval.commands.tasks import Task, perform
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import BetweenDevices, Settings
from gpuval.spirv.tools.sources import Input
from tests.support import ROOT


@pytest.fixture(scope="package")
def warm_pool(lavapipe):
    with ExitStack() as stack:
        yield stack.enter_context(DevicePool([lavapipe], Settings()))


class Project:
    """A copy of the example shaders, with no goldens yet."""

    def __init__(self, pool):
        self._pool = pool
        self._usual = Settings(goldens=Path("goldens"))

    def hold_exactly(self):
        """From now on, as with `--tolerance exact`."""
        self._usual = replace(self._usual, between_devices=BetweenDevices.USER_TOLERANCE)

    def pool(self, devices=(), **settings):
        pool = self._pool.only(devices or self._pool.devices)
        settings = replace(self._usual, **settings)
        return pool.view(settings=replace(settings, goldens_required=settings.goldens is not None))

    def bless(self, name, *devices, **policy):
        task = BlessTask(Input(Path("shaders", name), name, True), policy=Policy(**policy))
        return [change.action or "failed" for change in perform(task, self.pool(devices))]

    def review(self, name, **settings):
        """Bless a shader, and return the Results that show what changed."""
        return perform(BlessTask(Input(Path("shaders", name), name, True)), self.pool(**settings))

    def check(self, name, device=None, **settings):
        (result,) = perform(Task(Input(Path("shaders", name), name, True)), self.pool(device and [device], **settings))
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
def project(tmp_path, monkeypatch, warm_pool):
    shutil.copytree(ROOT / "shaders", tmp_path / "shaders")
    monkeypatch.chdir(tmp_path)
    return Project(warm_pool)
