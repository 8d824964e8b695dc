import os

from gpuval.passes.registry import BUILT_IN
from tests.support import INPUTS

PLUGIN = '''
from gpuval.passes import Pass

class Nameless(Pass):
    """Drop every name."""
    keep: int = 0

    def apply(self, ctx):
        del ctx.module.names[self.keep:]
'''


def test_the_built_in_passes_are_listed_with_their_options(cli):
    done = cli("passes")
    assert done.returncode == 0
    assert all(name in done.stdout for name in (*BUILT_IN, "exec:COMMAND", "[:epsilon=0.0001]"))


def test_an_installed_pass_is_listed_and_runs_and_a_broken_one_is_named(cli, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    info = tmp_path / "plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gpuval.passes]\nbroken = plugin:Gone\nnameless = plugin:Nameless\n")
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = cli("passes", "plugin.py", env=env)
    assert "nameless[:keep=0]\n    Drop every name.\nplugin.py[:keep=0]" in done.stdout
    assert done.returncode == 2 and done.stderr.startswith("gpuval: broken: AttributeError")
    done = cli("opt", INPUTS / "spv" / "fz_mode_seven.spv", "-p", "nameless:keep=1", "-o", "out.spv", env=env)
    assert done.stdout == "1 rewritten; 0 sites\n"
