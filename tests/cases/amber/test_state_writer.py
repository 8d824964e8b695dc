"""A written script has all of a draw's state, or else the writer says what Amber lacks."""

import pytest

from gpuval.base.errors import UnsupportedError
from gpuval.cases.amber.reader import read_script
from gpuval.cases.amber.writer import ExpectedScalar, write_script
from tests.runtime.stateful_jobs import CASES, indexed

# What the writer names, by how the name of a case starts. It must write all the others.
REFUSED = {
    "indices": "way to add to each index",
    "restart": "Indices's restart",
    "indirect": "'s indirect",
    "wide_line": "line_width",
    "scissor": "scissor",
    "cull": "cull",
    "last_vertex": "last_vertex_provokes",
    "depth_from": "depth_from_minus_one",
    "depth_of_24": "stencil",
    "stencil": "stencil",
    "blend_by_constants": "blend constants",
    "write_mask": "write_mask",
    "empty_write_mask": "write_mask",
    "targets_that": "blend each target differently",
    "swizzle": "swizzle",
    "lod_bias": "lod_bias",
    "anisotropy": "anisotropy",
    "no_anisotropy": "each mip level",
    "compressed": "compressed image",
    "small_compressed": "compressed image",
}
LACKS = {name: lack for name in CASES for start, lack in REFUSED.items() if name.startswith(start)}
WRITTEN = {name: lambda name=name: CASES[name]().job for name in CASES if name not in LACKS}
WRITTEN["indices"] = lambda: indexed([0, 3, 1], "u1", first=1)


@pytest.mark.sampled
@pytest.mark.parametrize("name", LACKS)
def test_state_that_amber_lacks_is_named(name):
    with pytest.raises(UnsupportedError, match=f"Amber has no .*{LACKS[name]}"):
        write_script("", {"job": CASES[name]().job}, [])


@pytest.mark.slow
@pytest.mark.parametrize("device", ["lavapipe"], indirect=True)
@pytest.mark.parametrize("name", WRITTEN)
def test_the_script_draws_what_the_job_draws(name, worker, tmp_path):
    job = WRITTEN[name]()
    outputs = worker.run(job).data
    checks = [
        ExpectedScalar(label, at, data[at : at + 2], "")
        for label, data in outputs.items()
        for at in range(0, len(data), 2)
    ]
    (path := tmp_path / "written.amber").write_text(write_script("", {"job": job}, checks))
    program = read_script(path, "vulkan1.1")
    data = worker.run(program.job).data
    assert len(program.expectations) == len(checks)
    assert not [each.line for each in program.expectations if each.miss(data)]
