"""A draw with 24 bits of depth runs on a device that has only floats."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.frames.reading import open_frame
from gpuval.runtime.job import DepthBias, Image, Rasteriser, Read
from tests.check.pairs import pool_for
from tests.frames.scenes import SIDE, Quad, capture

HALF = 1 << 23  # the level of the quad's depth


@pytest.mark.parametrize("format", ["X8_D24_UNORM_PACK32", "D24_UNORM_S8_UINT"])
def test_untouched_levels_stay_and_nearer_fragments_win(format, lavapipe, swiftshader, tmp_path):
    frame = open_frame(capture(tmp_path, lavapipe, [Quad("color = p.tint;")]))
    job = frame.read_step(frame.steps[10]).job
    levels = np.random.default_rng(0).integers(0, 1 << 24, SIDE * SIDE, "<u4")
    draw = replace(job.steps[0], depth="depth", depth_test="less")
    resources = job.resources | {"depth": Image(format, (SIDE, SIDE, 1), levels.tobytes())}
    job = replace(job, resources=resources, steps=(draw, Read("depth", "depth")))
    with pool_for(swiftshader) as pool:
        after = np.frombuffer(pool.run_modules(swiftshader, job, "original")["depth"], "<u4")
        assert (after == np.minimum(levels, HALF)).all()
        biased = replace(draw, rasteriser=Rasteriser(depth_bias=DepthBias(constant=2, slope=0)))
        for refused in (replace(job, is_captured=False), replace(job, steps=(biased, job.steps[1]))):
            with pytest.raises(UnsupportedError, match=format):
                pool.run_modules(swiftshader, refused, "original")
