"""spirv-val is spared only what it has passed already."""

from gpuval.base.cache import toolchain_dir
from gpuval.spirv.tools import validation
from gpuval.spirv.tools.programs import compile_glsl, run_tool


def test_only_the_same_bytes_rules_and_program_are_spared(tmp_path, monkeypatch):
    good = compile_glsl("#version 450\nvoid main() {}", "comp")
    (tmp_path / "toolchain").symlink_to(toolchain_dir())
    monkeypatch.setenv("GPUVAL_CACHE", str(tmp_path))
    runs = []
    monkeypatch.setattr(validation, "run_tool", lambda *line, data: runs.append(line) or run_tool(*line, data=data))

    def launches(check, binary, valid=True):
        runs.clear()
        assert (check(binary) is None) == valid
        return len(runs)

    assert [launches(validation.validate, good) for _ in range(2)] == [1, 0]
    assert [launches(validation.validate, good[:-4], valid=False) for _ in range(2)] == [1, 1]
    (slot,) = (tmp_path / "valid").iterdir()
    slot.write_bytes(slot.read_bytes()[:-1])
    assert launches(validation.validate, good) == 1
    assert launches(validation.validate_core, good) == 1
    monkeypatch.setattr(validation, "find_tool", lambda _: __file__)
    assert launches(validation.validate, good) == 1
